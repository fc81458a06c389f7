"""Finding layers by what users type."""

import difflib
import fnmatch
import re

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Output


def find_layers(network: Network, pattern: str) -> list[Layer]:
    """The layers with this name, else at position ``@N``, else whose names match the glob."""
    listed = network.listed
    if named := [layer for layer in listed if layer.name == pattern]:
        return _without_outputs(named)
    if re.fullmatch(r"@[0-9]{1,18}", pattern):
        if int(pattern[1:]) >= len(listed):
            raise ModelError(f"there is no layer {pattern}: the last is @{len(listed) - 1}")
        return [listed[int(pattern[1:])]]
    if matched := [layer for layer in listed if fnmatch.fnmatchcase(layer.name, pattern)]:
        return _without_outputs(matched)
    similar = difflib.get_close_matches(pattern, [layer.name for layer in listed], n=1)
    hint = f"; did you mean '{similar[0]}'?" if similar else ""
    raise ModelError(f"no layer matches '{pattern}'{hint}")


def _without_outputs(layers: list[Layer]) -> list[Layer]:
    """An Output often has the name of the layer that feeds it, which is the one that is meant."""
    return [layer for layer in layers if not isinstance(layer.op, Output)] or layers


def find_layer(network: Network, pattern: str) -> Layer:
    """The one layer that ``find_layers`` gives; ModelError if there are several."""
    first, *others = find_layers(network, pattern)
    if others:
        example = f"@{network.positions[first.id]}"
        raise ModelError(f"'{pattern}' matches {len(others) + 1} layers: pick one, as in {example}")
    return first
