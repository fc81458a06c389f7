"""Changing the shapes of a network's inputs. Diagnosis then finds the constants left behind."""

import re
from collections.abc import Iterable
from dataclasses import replace

from atrous.schema.analysis.baked_size import at_baked_size
from atrous.schema.analysis.layout import layout_from_shape
from atrous.schema.diagnosis.sizes import repair_shapes
from atrous.schema.errors import ModelError
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.lineage import inherit, with_caveats
from atrous.schema.ir.network import Network
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.tensors import Dimensions, Symbol, format_shape


def set_input_shapes(network: Network, shapes: Iterable[str]) -> Network:
    """The network with these input shapes: ``1,320,320,3`` or, of several, ``NAME=1,320,320,3``.

    A size of -1 stays as it is, and dynamic if it was. A word makes a size dynamic.
    """
    changed, symbols = [], dynamic_dims(network)
    for text in shapes:
        name, _, sizes = text.rpartition("=")
        layer = _find_input(network, name)
        assert isinstance(layer.op, Input)
        shape = _parse_shape(sizes, layer.op.shape, network.label(layer.id), symbols)
        if repr(shape) != repr(layer.op.shape):
            changed.append(replace(layer, op=replace(layer.op, shape=shape)))
    if not changed:
        return network
    # The warnings that are derived from sizes will be derived anew.
    derived = repair_shapes(network)[1] if network.lineage.caveats else {}
    before = with_caveats(network, dict.fromkeys(derived, ""))
    return inherit(at_baked_size(before), before.with_layers(*changed))


def _find_input(network: Network, name: str) -> Layer:
    inputs = network.input_layers
    known = ", ".join(f"'{layer.name}'" for layer in inputs) or "none"
    if not name:
        if len(inputs) != 1:
            raise ModelError(f"say which input to change, as in NAME=1,320,320,3: it has {known}")
        return inputs[0]
    for wanted in (name, name.strip()):
        for layer in inputs:
            assert isinstance(layer.op, Input)
            if wanted in (layer.name, layer.outputs[0].name):
                return layer
    by_id = (each for each in network.inputs if str(each.binding_id) == name.strip())
    if binding := next(by_id, None):
        return network[binding.layer]
    try:
        layer = find_layer(network, name)
    except ModelError:
        raise ModelError(f"the network has no input '{name}': it has {known}") from None
    if layer not in inputs:
        raise network.error(layer.id, f"it is no input: the network has {known}")
    return layer


def _parse_shape(text: str, old: Dimensions, label: str, symbols: dict[str, int]) -> Dimensions:
    entries = _entries(text)
    names = {axis: each for axis, each in enumerate(entries) if each.isidentifier()}
    numbers = ",".join("-1" if axis in names else each for axis, each in enumerate(entries))
    try:
        sizes: Dimensions = parameters_of(Input)["shape"].parse(numbers)
    except ModelError:
        raise ModelError(f"{label}: each size is a whole number or a name, not '{text}'") from None
    if len(sizes) != len(old):
        raise ModelError(f"{label} is {format_shape(old)}: give {len(old)} sizes, not '{text}'")
    if any(size < 1 and size != -1 for size in sizes):
        raise ModelError(f"{label}: each size must be at least 1, not '{text}'")
    shape = tuple(
        Symbol(names[axis], symbols.setdefault(names[axis], int(was)))
        if axis in names
        else (was if size == -1 else size)
        for axis, (size, was) in enumerate(zip(sizes, old, strict=True))
    )
    own, given = layout_from_shape(old), layout_from_shape(sizes)
    if own and given and own != given and old[own.channel_axis] == sizes[given.channel_axis]:
        order = own.shape(*given.sizes(tuple(range(len(old)))))
        where = "first" if own.channels_first else "last"
        hint = f"did you mean {','.join(entries[axis] for axis in order)}?"
        if old[own.channel_axis] != sizes[own.channel_axis]:
            raise ModelError(f"{label} is {format_shape(old)}, with its channels {where}; {hint}")
    return shape


def _entries(text: str) -> list[str]:
    """The sizes and names in a shape. An x separates them, unless it is part of a name."""
    words = re.findall(r"[^\s,;×]+", text.strip().strip("[]()"))
    entries = []
    for word in words:
        is_name = len(words) > 1 and word.isidentifier() and word.lower() != "x"
        entries += [word] if is_name else re.findall("[^xX]+", word)
    return entries
