"""What a runtime would refuse, or take only as several layers. Its format's legalization knows."""

from collections.abc import Iterator

from atrous.schema.errors import ModelError
from atrous.schema.formats import legalize
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network


def warnings(
    network: Network, title: str, suffix: str, release: str | None = None
) -> Iterator[Problem]:
    """The layers that the runtime would refuse, and then those that would be decomposed."""
    if network.has_errors or not network.output_layers:
        return
    try:
        legalization = legalize(network, suffix, release)
    except ModelError as error:
        message = f"{title} would refuse the network: {error.reason}"
        yield Problem(network.output_layers[0].id, message, warning=True)
        return
    refused = legalization.warnings | legalization.refusals
    for layer in network.order:
        if layer.id in refused:
            yield Problem(layer.id, f"{title} would refuse it: {refused[layer.id]}", warning=True)
    decomposed = legalization.decomposed
    for layer in network.listed:
        if layer.id not in refused and len(kinds := decomposed.get(layer.id, ())) > 1:
            written = f"{len(kinds)} layers: {', '.join(dict.fromkeys(kinds))}"
            message = f"{title} cannot take it as it is, so it would be written as {written}"
            yield Problem(layer.id, message, warning=True)
