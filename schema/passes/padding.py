"""Naming a padding that an edit has worked out, so that it follows later edits."""

from collections.abc import Sequence
from dataclasses import replace

from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.tensors import Dimensions


def padding_for(
    network: Network, op: Sliding, x: Dimensions, weights: Dimensions, pads: Sequence[int]
) -> NamedPadding | Dimensions:
    """A name that gives these numbers (the layer's own, if that does), or else the numbers."""
    names = [NamedPadding.SAME, NamedPadding.CENTRED]
    if network.source and network.source.format == "onnx":
        names.reverse()
    if max(op.stride) > 1 and has_dynamic_dims(network, first_axis=1):
        names.remove(NamedPadding.SAME)  # at other sizes it would give other numbers
    own = [op.padding] if isinstance(op.padding, NamedPadding) else []
    numbers = tuple(map(int, pads))
    candidates = (*own, NamedPadding.VALID, *names)
    fitting = (name for name in candidates if replace(op, padding=name).pads(x, weights) == numbers)
    return next(fitting, numbers)
