"""Replacing every layer of a type or function, or every composite of a kind."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.layout import guess_layout
from atrous.schema.edits.palette import Entry, palette, suited
from atrous.schema.edits.parameters import as_settings, configured, settings_of, split_settings
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.lineage import edit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, ports_in, with_replacements
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.operation import Operation, Role, shapes_of
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantization import follow_types, real_range, spanning
from atrous.schema.passes.recognize import Kind, composites
from atrous.schema.tensors import Array, TensorInfo

# What frameworks and formats call them.
_SYNONYMS = {
    "swish": "silu",
    "hswish": "hardswish",
    "logistic": "sigmoid",
    "softplus": "softrelu",
    "layernorm": "layernormalization",
    "batchnorm": "batchnormalization",
    "conv": "convolution2d",
    "conv2d": "convolution2d",
    "depthwiseconv2d": "depthwiseconvolution2d",
    "avgpool": "averagepool",
}
_CLAMPS = {(0.0, math.inf): "ReLu", (0.0, 6.0): "ReLu6"}
_SATURATION = 0.02  # of a range: less than this is not worth a new scale for the readers
_PROBES = 1025


class Match(NamedTuple):
    """A layer or a composite that can be replaced."""

    names: tuple[str, ...]  # the most particular first
    layers: tuple[LayerId, ...]  # the last gives the result
    inputs: tuple[Port, ...]


def replaceable(network: Network, within: Collection[LayerId] = ()) -> Iterator[Match]:
    """The composites and then the layers: all, or those that ``within`` has a part of."""
    chosen = set(within or network.layers)
    for each in composites(network):
        if each.kind is not Kind.COMPRESSED_WEIGHTS and not chosen.isdisjoint(each.layers):
            yield Match((each.kind.value,), each.layers, each.inputs)
    chosen -= constant_layers(network)
    for layer in network.listed:
        inputs = tuple(ports_in(layer, Role.DATA))
        if layer.id in chosen and inputs and len(layer.outputs) == 1:
            yield Match(_names(layer.op), (layer.id,), inputs)


def find_matches(network: Network, name: str, within: Collection[LayerId] = ()) -> list[Match]:
    """What goes by this name, in any letter case. ModelError if nothing does."""
    candidates, key = list(replaceable(network, within)), _key(name)
    if found := [each for each in candidates if key in map(_key, each.names)]:
        parts = {part for each in found for part in each.layers[:-1]}
        return [each for each in found if each.layers[-1] not in parts]
    present = ", ".join(sorted({each.names[0] for each in candidates}, key=str.lower))
    where = "the selection" if within else "the network"
    raise ModelError(f"{where} has no {name} to replace; it has {present or 'no layers'}")


@edit
def replace_layers(
    network: Network, matches: Sequence[Match], kind: str, settings: Sequence[str] = ()
) -> Network:
    """Put a layer from the palette in each place, named as the one that gave the result."""
    entry, texts, constants = _entry(kind), split_settings(settings), constant_layers(network)
    changed: dict[LayerId, Layer] = {}
    for match in matches:
        old = network[match.layers[-1]]
        inputs = _inputs_for(network, match, entry, constants)
        op = suited(entry.op, network.info(inputs[0]), guess_layout(network, inputs[0]))
        new = replace(old, op=op, inputs=inputs, origin=None)
        kept = _geometry(network, old, new) if len(match.layers) == 1 else {}
        *weights, new = configured(network, new, {**kept, **texts})
        if (new.op, new.inputs) != (old.op, old.inputs):
            made = (*weights, *_with_ranges(network, match, new))
            changed |= {x.id: x for x in made if x.id not in changed}
    return follow_types(network, with_replacements(network, changed.values()))


def _key(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", name).lower()
    return _SYNONYMS.get(plain, plain)


def _names(op: Operation) -> tuple[str, ...]:
    names: list[object] = [getattr(op, "operation", None), op.type_name]
    if isinstance(op, Activation):
        gelu = Function.GELU if op.function is Function.GELU_TANH else None
        names[:0] = op.clamp and _CLAMPS.get(op.clamp), op.function, gelu
    elif isinstance(op, Pooling):
        names[:0] = op.whole_map and f"Global{op.kind}Pool", f"{op.kind}Pool"
    return tuple(str(name) for name in names if name)


def _entry(name: str) -> Entry:
    entries = {_key(key): entry for key, entry in palette().items()}
    if _key(name) in entries:
        return entries[_key(name)]
    similar = difflib.get_close_matches(_key(name), entries, n=1, cutoff=0.5)
    hint = f"; did you mean {entries[similar[0]].name}?" if similar else ""
    raise ModelError(f"there is no layer type '{name}' to put in{hint}")


def _inputs_for(
    network: Network, match: Match, entry: Entry, constants: Collection[LayerId]
) -> tuple[Port, ...]:
    op = entry.op
    wanted = sum(slot.role is Role.DATA and not slot.optional for slot in op.slots)
    if op.category is Category.BOUNDARY or not wanted:
        raise ModelError(f"{entry.name} cannot stand between two layers")
    computed = tuple(port for port in match.inputs if port.layer not in constants)
    for inputs in (match.inputs, computed):
        if len(inputs) == wanted or op.variadic:
            return inputs
    counts = f"it reads {len(computed)}, and {entry.name} takes {wanted}"
    raise network.error(match.layers[-1], f"the numbers of inputs differ: {counts}")


def _geometry(network: Network, old: Layer, new: Layer) -> Mapping[str, str]:
    """The settings that let the new layer read and write what the old one did."""
    resolved, values = network.resolved(old.id), dict[str, object]()
    if isinstance(new.op, Pooling) and new.op.whole_map:
        return {}
    for name in ("stride", "dilation", "padding", "rounding", "whole_map", "axis"):
        if hasattr(old.op, name):
            values[name] = getattr(old.op, name)
    if resolved and isinstance(resolved.op, Sliding) and not values.get("whole_map"):
        x, weights, *_ = *shapes_of(resolved.inputs), ()
        values["kernel"] = values["size"] = tuple(map(int, resolved.op.kernel(x, weights)))
    if resolved and isinstance(resolved.op, Weighted):
        values["filters"] = int(resolved.outputs[0].shape[resolved.op.channel_axis])
    known = settings_of(new)
    return split_settings(as_settings({key: x for key, x in values.items() if key in known}))


def _with_ranges(network: Network, match: Match, new: Layer) -> list[Layer]:
    """The new layer with a quantized range that suits it, after its producer if that changes."""
    source = new.inputs[0]
    x, y = network.info(source), network.info(new.port())
    if not (source and x and y and x.quantization and y.quantization):
        return [new]
    if new.op.scale_rule is ScaleRule.KEPT:
        return [_typed(new, x)]
    fixed = new.op.fixed_quantization(y.dtype)
    if not isinstance(new.op, Activation):
        return [_typed(new, replace(y, quantization=fixed or y.quantization))]
    producer, (low, high) = network[source.layer], real_range(x)
    is_free = (
        producer.op.scale_rule is ScaleRule.FREE
        and len(producer.outputs) == 1
        and all(use.layer in match.layers for use in network.readers(source))
    )
    old = network[new.id].op
    # A clamp that was fused has left its range on the tensor before it.
    if is_free and low == 0 and isinstance(old, Activation) and old.clamp:
        low = -high
        x = replace(x, quantization=spanning(low, high, x.dtype))
    with np.errstate(all="ignore"):
        results = new.op.evaluate(np.linspace(low, high, _PROBES))
    y = replace(y, quantization=fixed) if fixed else _covering(y, results[np.isfinite(results)])
    if new.op.clamp and x.dtype == y.dtype:
        x = y  # so that runtimes fuse the two
    return [*[_typed(producer, x)] * is_free, _typed(new, y)]


def _covering(info: TensorInfo, values: Array) -> TensorInfo:
    low, high = real_range(info)
    lowest, highest = float(values.min(initial=low)), float(values.max(initial=high))
    if highest - lowest <= (high - low) * (1 + _SATURATION):
        return info
    return replace(info, quantization=spanning(lowest, highest, info.dtype))


def _typed(layer: Layer, like: TensorInfo) -> Layer:
    tensor = replace(layer.outputs[0], dtype=like.dtype, quantization=like.quantization)
    return replace(layer, outputs=(tensor,))
