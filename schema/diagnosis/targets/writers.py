"""What a runtime would refuse. Each writer holds those rules, so a trial save asks it."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from atrous.schema.errors import ModelError
from atrous.schema.formats import save
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.lineage import has_errors
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.passes.rewriter import recording_equivalents

MAX_REFUSALS = 20  # each costs another trial

_LABEL = re.compile(r", @([0-9]+)\):?(?: cannot be written (?:as|for|to) [^:]*:)? ?")


def warnings(
    network: Network, title: str, suffix: str, release: str | None = None
) -> Iterator[Problem]:
    """The layers that cannot be written, and then those that can only as several others.

    A writer stops at the first layer that it refuses, so that is cut out for the next trial.
    """
    if has_errors(network) or not network.output_layers:
        return
    trial: Network | None = network
    for _ in range(MAX_REFUSALS):
        if trial is None:
            return
        try:
            equivalents = _try_saving(trial, suffix, release)
        except ModelError as error:
            layer, reason = _blamed(trial, str(error))
            if layer and layer.id in network.layers:
                yield Problem(layer.id, f"{title} would refuse it: {reason}", warning=True)
            elif trial is network:
                message = f"{title} would refuse the network: {reason}"
                yield Problem(network.output_layers[0].id, message, warning=True)
            trial = _without(trial, layer) if layer else None
        else:
            yield from _roundabout(network, title, equivalents)
            return


def _try_saving(network: Network, suffix: str, release: str | None) -> dict[LayerId, list[str]]:
    with tempfile.TemporaryDirectory(prefix="atrous-") as folder, recording_equivalents() as found:
        path = Path(folder, f"trial.{suffix}")
        try:
            save(network, path, release)
        except ModelError as error:
            raise ModelError(str(error).removeprefix(f"{path}: ")) from error
    return found


def _roundabout(
    network: Network, title: str, equivalents: dict[LayerId, list[str]]
) -> Iterator[Problem]:
    for layer in network.listed:
        if len(kinds := equivalents.get(layer.id, ())) > 1:
            written = f"{len(kinds)} layers: {', '.join(dict.fromkeys(kinds))}"
            message = f"{title} cannot take it as it is, so it would be written as {written}"
            yield Problem(layer.id, message, warning=True)


def _blamed(network: Network, message: str) -> tuple[Layer | None, str]:
    for match in _LABEL.finditer(message):
        for layer in network.listed[int(match[1]) :][:1]:
            if message.startswith(network.label(layer.id)):
                return layer, message[match.end() :]
    return None, message


def _without(network: Network, layer: Layer) -> Network | None:
    """The network with outputs where the layer began, and inputs where it ended."""
    if isinstance(layer.op, Input | Output):
        return None
    builder = Builder(network)
    for port in layer.ports:
        info = network.info(port)
        if info is None:
            return None
        if builder.uses(port):
            name = f"cut {layer.id} {port.output}"
            builder.redirect(
                port, builder.input(info.shape, info.dtype, info.quantization, name=name)
            )
    builder.remove(layer.id)
    for source in dict.fromkeys(port for port in layer.inputs if port):
        if network[source.layer].inputs and not builder.uses(source):
            builder.output(source, name=f"end {source.layer} {source.output}")
    builder.prune(layer.inputs)
    return builder.finish()
