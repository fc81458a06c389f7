"""Text that names a layer in another process too, and in a retrained copy of the model.

A layer is known by its name. Where that is empty or repeated, it is known by its place among the
layers of the same type and name: ``Activation(2/3):relu``, or ``Activation(2/3)``.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.selection import find_layer, find_layers
from atrous.schema.layers.boundary import Output
from atrous.schema.layers.operation import Role

SETTING = re.compile(r"\s*[A-Za-z_][\w -]*=.*", re.DOTALL)
_BY_PLACE = re.compile(r"(.+?)\(([0-9]{1,9})/([0-9]{1,9})\)(?::(.*))?", re.DOTALL)
_WITH_OUTPUT = re.compile(r"(.+)#([0-9]{1,9})", re.DOTALL)


def references(network: Network, layer_ids: Iterable[LayerId]) -> tuple[str, ...]:
    """The text that names each of these layers."""
    named, peers = _named(network), functools.cache(lambda: _peers(network))

    def describe(layer: Layer) -> str:
        name = layer.name
        ambiguous = SETTING.fullmatch(name) or _BY_PLACE.fullmatch(name)
        if name and named.get(name) == [layer] and not ambiguous:
            return name
        group = peers()[layer.op.type_name, name]
        place = f"{layer.op.type_name}({group[layer.id] + 1}/{len(group)})"
        return f"{place}:{name}" if name else place

    return tuple(describe(network[layer_id]) for layer_id in layer_ids)


def reference(network: Network, layer_id: LayerId) -> str:
    """The text that names a layer."""
    return references(network, [layer_id])[0]


def tensor_reference(network: Network, port: Port) -> str:
    """A layer's reference, with ``#N`` for any output but the first."""
    return reference(network, port.layer) + (f"#{port.output}" if port.output else "")


def resolve_all(network: Network, texts: Iterable[str]) -> list[Layer]:
    """The layers that references, or the command line's names, globs and positions, stand for."""
    named = _named(network)
    peers = functools.cache(lambda: {key: list(ids) for key, ids in _peers(network).items()})
    found: list[Layer] = []
    for text in texts:
        match = _BY_PLACE.fullmatch(text)
        kind, place, count, name = match.groups("") if match else ("", "0", "0", "")
        group = peers().get((kind, name), []) if match else []
        if 1 <= int(place) <= len(group) == int(count):
            found.append(network[group[int(place) - 1]])
        elif text in named:
            found += named[text]
        elif match:
            called = f"named '{name}'" if name else "with no name"
            raise ModelError(f"no layer is {text}: there are {len(group)} {kind} {called}")
        else:
            found += find_layers(network, text)
    return list(dict.fromkeys(found))


def resolve(network: Network, text: str) -> Layer:
    """The one layer that the text stands for."""
    found = resolve_all(network, [text])
    return found[0] if len(found) == 1 else find_layer(network, text)


def resolve_tensor(network: Network, text: str) -> Port:
    """The tensor that the text stands for: a layer's first output, or with ``#N`` another."""
    try:
        layer, output = resolve(network, text), 0
    except ModelError:
        match = _WITH_OUTPUT.fullmatch(text)
        if match is None:
            raise
        layer, output = resolve(network, match[1]), int(match[2])
    if output >= len(layer.outputs):
        raise network.error(layer.id, f"it has {len(layer.outputs) or 'no'} outputs")
    return layer.port(output)


def _named(network: Network) -> dict[str, list[Layer]]:
    """The layers by name. An output often has the name of the layer before it, which wins."""
    named: dict[str, list[Layer]] = {}
    outputs: dict[str, list[Layer]] = {}
    for layer in network.listed:
        (outputs if isinstance(layer.op, Output) else named).setdefault(layer.name, []).append(
            layer
        )
    return outputs | named


def _peers(network: Network) -> dict[tuple[str, str], dict[LayerId, int]]:
    peers: defaultdict[tuple[str, str], dict[LayerId, int]] = defaultdict(dict)
    for layer in network.order:
        group = peers[layer.op.type_name, layer.name]
        group[layer.id] = len(group)
    return peers


def slot_index(network: Network, layer: Layer, text: str) -> int:
    """An input by name or number. With no text: the first that is free, else the only one."""
    op = layer.op
    count = len(layer.inputs) + 1 if op.variadic else len(op.slots)
    names = [slot.name for slot in op.slots]
    if re.fullmatch("[0-9]{1,9}", text) and int(text) < count:
        return int(text)
    if text in names:
        return names.index(text)
    data = [slot for slot in range(count) if op.slot(slot).role is Role.DATA]
    free = [slot for slot in data if layer.input(slot) is None]
    if not text and (free or len(data) == 1):
        return (free or data)[0]
    known = f"0 to {count - 1}" if op.variadic else ", ".join(names) or "none"
    wrong = f"has no input '{text}'" if text or not names else "has no free input"
    raise network.error(layer.id, f"it {wrong}; it has {known}")
