"""What a runtime would refuse. Each writer holds those rules, so a trial save asks it."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from atrous.schema.analysis import Problem
from atrous.schema.draft import Draft
from atrous.schema.errors import ModelError
from atrous.schema.formats import save
from atrous.schema.graph import Layer
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.network import Network

MAX_REFUSALS = 20  # each costs another trial

_LABEL = re.compile(r", @([0-9]+)\):?(?: cannot be written (?:as|for|to) [^:]*:)? ?")


def refusals(
    network: Network, title: str, suffix: str, release: str | None = None
) -> Iterator[Problem]:
    """A writer stops at the first layer that it refuses, so that is cut out for the next trial."""
    if not network.output_layers or any(not each.warning for each in network.analysis.problems):
        return
    trial: Network | None = network
    for _ in range(MAX_REFUSALS):
        message = trial and _refusal(trial, suffix, release)
        if not (trial and message):
            return
        layer, reason = _blamed(trial, message)
        if layer is None or layer.id not in network.layers:
            if trial is network:
                whole = f"{title} would refuse the network: {reason}"
                yield Problem(network.output_layers[0].id, whole, warning=True)
            return
        yield Problem(layer.id, f"{title} would refuse it: {reason}", warning=True)
        trial = _without(trial, layer)


def _refusal(network: Network, suffix: str, release: str | None) -> str | None:
    with tempfile.TemporaryDirectory(prefix="atrous-") as folder:
        path = Path(folder, f"trial.{suffix}")
        try:
            save(network, path, release)
        except ModelError as error:
            return str(error).removeprefix(f"{path}: ")
    return None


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
    draft = Draft(network)
    for port in layer.ports:
        info = network.info(port)
        if info is None:
            return None
        if draft.uses(port):
            name = f"cut {layer.id} {port.output}"
            draft.redirect(port, draft.input(info.shape, info.dtype, info.quantization, name=name))
    draft.remove(layer.id)
    for source in dict.fromkeys(port for port in layer.inputs if port):
        if network[source.layer].inputs and not draft.uses(source):
            draft.output(source, name=f"end {source.layer} {source.output}")
    draft.prune(layer.inputs)
    return draft.finish()
