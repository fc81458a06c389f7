"""How a layer's parameters follow when its inputs arrive with their axes in another order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import (
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    LogicalBinary,
    Select,
)
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.indexing import Gather, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import LogSoftmax, Softmax
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.layers.reshaping import ChannelShuffle, ExpandDims, ReverseV2, Squeeze
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Tile
from atrous.schema.tensors import Dimensions

# An argument for numpy.transpose. The empty order leaves a tensor of any rank as it is.
Order = Dimensions

POINTWISE = (Activation, ElementwiseUnary, Floor, Cast, Quantize, Dequantize)
BROADCASTING = (ElementwiseBinary, Comparison, LogicalBinary, Select, Prelu)
ALONG_ONE_AXIS = (Concat, Splitter, Softmax, LogSoftmax, ChannelShuffle)
_OTHERS = (Reducing, ArgMinMax, Squeeze, ReverseV2, Pad, Tile, Slice, StridedSlice, Gather)
FOLLOWERS = (*POINTWISE, *BROADCASTING, *ALONG_ONE_AXIS, *_OTHERS, ExpandDims)


class Following(NamedTuple):
    parameters: dict[str, Any]
    order: Order  # on the layer's other side


def simplified(order: Sequence[int]) -> Order:
    return () if list(order) == sorted(order) else tuple(order)


def chained(first: Order, second: Order) -> Order:
    """The order of ``x.transpose(first).transpose(second)``."""
    return simplified(permuted(first, second) if first else second)


def permuted(values: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(values[axis] for axis in order) if order else tuple(values)


def moving_channels(rank: int, *, to_first: bool) -> Order:
    if rank < 3:
        return ()
    return (0, rank - 1, *range(1, rank - 1)) if to_first else (0, *range(2, rank), 1)


def moves_channels(order: Order) -> bool:
    return bool(order) and any(
        order == moving_channels(len(order), to_first=to_first) for to_first in (True, False)
    )


def operand_count(resolved: Resolved) -> int:
    """How many leading inputs are reordered together."""
    return len(resolved.inputs) if isinstance(resolved.op, (*BROADCASTING, Concat)) else 1


def follow(resolved: Resolved, order: Order) -> Following | None:
    """What makes the layer work on operands transposed by ``order``; None if nothing does."""
    op, x = resolved.op, resolved.inputs[0]
    assert x
    if isinstance(op, POINTWISE + BROADCASTING):
        return Following({}, order) if resolved.outputs[0].rank == len(order) else None
    if x.rank != len(order):
        return None
    if isinstance(op, ALONG_ONE_AXIS):
        return Following({"axis": order.index(op.axis % x.rank)}, order)
    match op:
        case Reducing():
            after = order if op.keep_dims else _without(order, op.axes)
            return Following({"axes": _moved(op.axes, order)}, after)
        case ArgMinMax():
            axis = op.axis % x.rank
            after = order if op.keep_dims else _without(order, (axis,))
            return Following({"axis": order.index(axis)}, after)
        case Squeeze():
            ones = [axis for axis, size in enumerate(x.shape) if size == 1]
            axes = [axis % x.rank for axis in op.axes]
            after = _without(order, axes or ones)
            return Following({"axes": _moved(axes, order)}, after)
        case ReverseV2():
            return Following({"axes": _moved(op.axes, order)}, order)
        case Pad():
            return Following({"pads": sum(permuted(op.pairs, order), ())}, order)
        case Tile():
            return Following({"multiples": permuted(op.multiples, order)}, order)
        case Slice():
            box = {"begin": permuted(op.begin, order), "size": permuted(op.size, order)}
            return Following(box, order)
        case StridedSlice():
            return _follow_subscript(op, x.shape, order)
        case Gather() if resolved.inputs[1] and resolved.inputs[1].rank <= 1:
            after = order if resolved.inputs[1].rank else _without(order, (op.axis,))
            return Following({"axis": order.index(op.axis)}, after)
    return None


def before_expansion(resolved: Resolved, order: Order) -> Following:
    """What makes an ExpandDims give its output in ``order``, and the order that it then takes."""
    assert isinstance(resolved.op, ExpandDims)
    added = [axis % len(order) for axis in resolved.op.axes]
    return Following({"axes": _moved(added, order)}, _without(order, added))


def _moved(axes: Sequence[int], order: Order) -> Dimensions:
    return tuple(sorted(order.index(axis) for axis in axes))


def _without(order: Order, dropped: Sequence[int]) -> Order:
    kept = [axis for axis in order if axis not in dropped]
    return simplified([sorted(kept).index(axis) for axis in kept])


def _follow_subscript(op: StridedSlice, shape: Dimensions, order: Order) -> Following | None:
    parts = op.subscript(shape)
    if None in parts:
        return None
    if op.axes:
        dropped = [axis for axis, part in enumerate(parts) if isinstance(part, int)]
        axes = tuple(order.index(axis % len(shape)) for axis in op.axes)
        return Following({"axes": axes}, _without(order, dropped))
    return Following(
        subscript_parameters(permuted(parts, order)),
        _without(order, [axis for axis, part in enumerate(parts) if isinstance(part, int)]),
    )


def subscript_parameters(parts: Sequence[slice | int]) -> dict[str, Any]:
    """The parameters of a StridedSlice that applies this subscript, one part to an axis."""
    slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in parts]

    def mask(bits: Sequence[bool]) -> int:
        return sum(bit << axis for axis, bit in enumerate(bits))

    return {
        "begin": tuple(each.start or 0 for each in slices),
        "end": tuple(each.stop or 0 for each in slices),
        "stride": tuple(each.step or 1 for each in slices),
        "axes": (),
        "begin_mask": mask([each.start is None for each in slices]),
        "end_mask": mask([each.stop is None for each in slices]),
        "shrink_axis_mask": mask([isinstance(part, int) for part in parts]),
        "ellipsis_mask": 0,
    }


def spatial_axes(op: Sliding | Resize) -> Dimensions:
    axes: Dimensions = op.layout.sizes(tuple(range(len(op.layout.value))))[1]
    return axes
