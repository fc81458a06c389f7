"""Sizes that a model leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input
from atrous.schema.tensors import Dimensions, Symbol, format_shape


def dynamic_dims(network: Network) -> dict[str, int]:
    """The symbols in the inputs' shapes, with the values that stand in for them."""
    return {
        size.name: int(size)
        for layer in network.input_layers
        if isinstance(layer.op, Input)
        for size in layer.op.shape
        if isinstance(size, Symbol)
    }


def bind(network: Network, values: Mapping[str, int], *, fix: bool = False) -> Network:
    """Let other values stand in for these symbols or, with ``fix``, replace them for good."""

    def bound(size: int) -> int:
        if not isinstance(size, Symbol) or size.name not in values:
            return size
        return values[size.name] if fix else Symbol(size.name, values[size.name])

    changed = [
        replace(layer, op=replace(layer.op, shape=shape))
        for layer in network.input_layers
        if isinstance(layer.op, Input)
        and repr(shape := tuple(map(bound, layer.op.shape))) != repr(layer.op.shape)
    ]
    return network.with_layers(*changed) if changed else network


def bind_to_shapes(network: Network, shapes: Sequence[Dimensions]) -> Network:
    """Give the symbols their values from the shapes of the arrays that are about to be run."""
    values: dict[str, int] = {}
    for layer, given in zip(network.input_layers, shapes, strict=True):
        assert isinstance(layer.op, Input)
        wanted = layer.op.shape
        if len(given) != len(wanted) or any(
            size != (values.setdefault(each.name, size) if isinstance(each, Symbol) else each)
            for size, each in zip(given, wanted, strict=True)
        ):
            raise ModelError(
                f"{network.label(layer.id)} takes shape {format_shape(wanted)}, "
                f"not {format_shape(given)}"
            )
    return bind(network, values)
