"""Decompositions that hold at every size of the dynamic dimensions.

They count from an axis's end, or compute with the sizes at run time, in int32.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema.ir.graph import Port
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.elementwise import Binary, Floor, Unary
from atrous.schema.layers.geometry import NamedPadding, Sliding, Window
from atrous.schema.layers.indexing import Gather, Indexing, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter
from atrous.schema.layers.operation import Elementwise, Operation
from atrous.schema.layers.pooling import Pooling, Pooling2d, PoolKind, Rounding
from atrous.schema.layers.reduction import ArgMinMax, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Flatten, Reshape, Reshaping
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape
from atrous.schema.passes.decompose import windows
from atrous.schema.passes.decompose.arithmetic import ADD, DIV, MUL, SUB
from atrous.schema.passes.decompose.types import converted, is_encoded
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, INT32, Array, DType, TensorInfo

_FAR = 2**30  # past the end of any axis, with room to add in int32
_TIE = 1e-6  # by which a position that is a half in theory may miss it
_REAL = TensorInfo((), FLOAT32)


def _dtype(rw: Rewriter[Operation], x: Port) -> DType:
    info = rw.builder.info(x)
    assert info
    return info.dtype


def _apply(rw: Rewriter[Operation], x: Port, *steps: tuple[Binary, Port | ArrayLike]) -> Port:
    """Element-wise operations in turn. Numbers become constants of the type of ``x``."""
    dtype = _dtype(rw, x)
    for operation, y in steps:
        operand = y if isinstance(y, Port) else rw.constant(np.asarray(y, dtype))
        x = rw.binary(operation, x, operand)
    return x


def cast(rw: Rewriter[Operation], x: Port, dtype: DType = INT32) -> Port:
    """The tensor in this type."""
    if _dtype(rw, x) == dtype:
        return x
    return rw.add(Cast(), x, like=TensorInfo((), dtype))


def _sizes(rw: Rewriter[Operation], axes: ArrayLike | None = None) -> Port:
    """The first input's sizes on these axes, or on all."""
    shape = rw.add(Shape(), rw.x)
    return shape if axes is None else _picked(rw, axes, shape)


def size_of(rw: Rewriter[Operation], x: Port, axis: int) -> Port:
    """A tensor's size on one axis, as a vector of one entry."""
    return _picked(rw, [axis], rw.add(Shape(), x))


def zeros(rw: Rewriter[Operation], sizes: Sequence[Port | int], like: TensorInfo) -> Port:
    """A tensor of zeros, some of whose sizes are computed, each as a vector of one entry."""
    if not any(isinstance(each, Port) for each in sizes):
        return rw.add(Fill(tuple(each for each in sizes if isinstance(each, int))), like=like)
    parts = (n if isinstance(n, Port) else rw.constant(np.array([n], INT32)) for n in sizes)
    return rw.add(Fill(()), rw.add(Concat(0), *parts), like=like)


def _picked(rw: Rewriter[Operation], indices: ArrayLike, *vectors: Port) -> Port:
    """These entries of the vectors, laid end to end."""
    joined = rw.add(Concat(0), *vectors) if len(vectors) > 1 else vectors[0]
    return rw.add(Gather(), joined, rw.constant(np.asarray(indices, INT32)))


def dynamic_port(rw: Rewriter[Operation], name: str) -> Port | None:
    """The tensor that computes a parameter, if one does."""
    return rw.layer.input([slot.name for slot in rw.op.slots].index(name))


def parameter(rw: Rewriter[Operation], name: str, dtype: DType = INT32) -> Port:
    """A list parameter as a vector, whether it is computed or constant."""
    port = dynamic_port(rw, name)
    if port is None:
        return rw.constant(np.array(getattr(rw.edited, name), dtype))
    info = rw.builder.info(port)
    vector = port if info and info.rank == 1 else rw.add(Reshape((-1,)), port)
    return cast(rw, vector, dtype)


def reshape(rw: Rewriter[Reshaping]) -> Port:
    """A Reshape, Flatten or Identity -> a Reshape to a computed shape."""
    op = rw.op
    if isinstance(op, Flatten):
        leading = _sizes(rw, range(rw.info().rank)[: op.axis])
        rows = rw.add(Reduce((0,), True, Reduction.PROD), leading)
        shape = rw.add(Concat(0), rows, rw.constant(np.array([-1], INT32)))
    elif not isinstance(op, Reshape):
        shape = _sizes(rw)
    else:
        shape, count = parameter(rw, "shape"), len(op.shape)
        if op.zero_copies and 0 in op.shape:
            entries = [axis + count * (size == 0) for axis, size in enumerate(op.shape)]
            shape = _picked(rw, entries, shape, _sizes(rw))
    return rw.add(Reshape(), rw.x, shape)


def expand_each_axis(rw: Rewriter[ExpandDims]) -> Port:
    """An ExpandDims -> one for each axis."""
    return _expanded(rw, rw.x, [at % rw.output.rank for at in rw.op.axes])


def _expanded(rw: Rewriter[Operation], x: Port, axes: Sequence[int]) -> Port:
    return functools.reduce(lambda y, axis: rw.add(ExpandDims((axis,)), y), sorted(axes), x)


def arg_extreme(rw: Rewriter[ArgMinMax]) -> Port:
    """An ArgMinMax that keeps its axis -> one that drops it, and an ExpandDims."""
    axis = rw.op.axis % rw.info().rank
    return _expanded(rw, rw.clone_with(keep_dims=False), [axis])


def broadcast(rw: Rewriter[BroadcastTo]) -> Port:
    """A BroadcastTo -> one that is given the whole shape of its output."""
    x, count = rw.info().shape, len(rw.op.shape)
    entries = [
        count + len(x) + axis
        if -axis > count or (-axis <= len(x) and x[axis] != 1)
        else count + axis
        for axis in range(-rw.output.rank, 0)
    ]
    shape = _picked(rw, entries, parameter(rw, "shape"), _sizes(rw))
    return rw.add(BroadcastTo(), rw.x, shape)


def on_flat_operands(rw: Rewriter[Elementwise]) -> Port:
    """An element-wise layer of many axes -> the same on vectors, each broadcast beforehand."""
    ports = [port for port in rw.operands if port]
    shapes = [info.shape for info in rw.inputs if info]
    ends = list(itertools.accumulate(map(len, shapes)))
    entries = [
        next(
            end + axis
            for shape, end in zip(shapes, ends, strict=True)
            if -axis <= len(shape) and shape[axis] == rw.output.shape[axis]
        )
        for axis in range(-rw.output.rank, 0)
    ]
    whole = _picked(rw, entries, *(rw.add(Shape(), port) for port in ports))
    flat = (rw.add(Reshape((-1,)), rw.add(BroadcastTo(), x, whole)) for x in ports)
    return rw.add(Reshape(), rw.add(rw.op, *flat, like=rw.output), whole)


def strided_slice(rw: Rewriter[StridedSlice]) -> Port:
    """A StridedSlice -> one with an entry for each axis, and an ExpandDims for each new one."""
    op, rank = rw.op, rw.info().rank
    subscript = op.subscript(rw.info().shape)
    begin, end, stride = [0] * rank, [0] * rank, [1] * rank
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, part in enumerate(each for each in subscript if each is not None):
        if isinstance(part, slice):
            bounds = (part.start or 0, part.stop or 0, part.step or 1)
            begin[axis], end[axis], stride[axis] = (max(min(n, _FAR), -_FAR) for n in bounds)
            masks["begin_mask"] |= (part.start is None) << axis
            masks["end_mask"] |= (part.stop is None) << axis
        else:
            begin[axis], end[axis] = part, part + 1
            masks["shrink_axis_mask"] |= 1 << axis
    computed = [_slice_bounds(rw, name) for name in ("begin", "end")]
    begin, end = ([0] * rank if port else n for port, n in zip(computed, (begin, end), strict=True))
    explicit = StridedSlice(tuple(begin), tuple(end), tuple(stride), (), **masks)
    sliced = rw.add(explicit, rw.x, *(computed if any(computed) else ()))
    remaining = (part for part in subscript if not isinstance(part, int))
    return _expanded(rw, sliced, [at for at, part in enumerate(remaining) if part is None])


def _slice_bounds(rw: Rewriter[StridedSlice], name: str) -> Port | None:
    """A computed ``begin`` or ``end``, with an entry for each axis."""
    op, rank, port = rw.op, rw.info().rank, dynamic_port(rw, name)
    if port is None:
        return None
    if op.ellipsis_mask or op.new_axis_mask:
        rw.refuse("its bounds are computed, and it has an ellipsis or new axes")
    vector = parameter(rw, name, _dtype(rw, port))
    bounds = cast(rw, _apply(rw, vector, (Binary.MINIMUM, _FAR), (Binary.MAXIMUM, -_FAR)))
    entries = {axis % rank: entry for entry, axis in enumerate(op.axes or range(len(op.begin)))}
    return _picked(rw, [entries.get(axis, 0) for axis in range(rank)], bounds)


def split(rw: Rewriter[Splitter]) -> list[Port]:
    """A Splitter -> a Slice for each piece, of a computed size."""
    op, count = rw.op, len(rw.outputs)
    length = _sizes(rw, [op.axis])
    if dynamic_port(rw, "sizes") or rw.edited.sizes:
        given = parameter(rw, "sizes")
    else:
        each = _apply(rw, length, (ADD, count - 1), (DIV, count))
        given = _picked(rw, [0] * (count - 1) + [1], each, rw.constant(np.full(1, -1, INT32)))
    # Where a size is -1, the shortfall is what it lacks. Without one, that is 0.
    shortfall = _apply(rw, length, (SUB, rw.add(Reduce((0,), True), given)))
    is_rest = _apply(rw, given, (Binary.MINIMUM, 0))
    sizes = _apply(rw, given, (SUB, _apply(rw, is_rest, (MUL, shortfall))))
    on_axis = np.arange(rw.info().rank) == op.axis
    begin, pieces = rw.constant(np.zeros(len(on_axis), INT32)), []
    for index, info in enumerate(rw.outputs):
        step = _apply(rw, _picked(rw, [index], sizes), (MUL, on_axis))
        size = _apply(rw, step, (SUB, ~on_axis))
        pieces.append(rw.add(Slice(), rw.x, begin, size, like=info))
        begin = _apply(rw, begin, (ADD, step))
    return pieces


def indices_from_start(rw: Rewriter[Indexing]) -> Port:
    """A gather or scatter with negative indices -> one whose indices count from the start."""
    op = rw.op
    axes = op.axis if isinstance(op, Gather) else range(rw.info(1).shape[-1])
    indices = cast(rw, rw.port(1))
    wrapped = _apply(rw, indices, (Binary.FLOOR_MOD, _sizes(rw, axes)))
    return rw.add(replace(op, negative_indices=False), rw.x, wrapped, *rw.operands[2:])


def crop_then_pad(rw: Rewriter[Pad]) -> Port:
    """A Pad with negative amounts -> slices that count from the ends, and a Pad."""
    x = rw.x
    for axis, (before, after) in enumerate(rw.op.pairs):
        if min(before, after) < 0:
            x = rw.slice(x, axis, max(-before, 0), after if after < 0 else _FAR)
    pads = tuple(max(amount, 0) for amount in rw.op.pads)
    return rw.clone_with(x, pads=pads) if any(pads) else x


def pad_by_joining(rw: Rewriter[Pad]) -> Port:
    """A Pad that repeats the edge or wraps round -> a Concat of slices, for each axis."""
    x = rw.x
    for axis, (before, after) in enumerate(rw.op.pairs):
        if not (before or after):
            continue
        if rw.op.mode is PadMode.EDGE:
            head = [rw.slice(x, axis, 0, 1)] * before
            tail = [rw.slice(x, axis, -1, _FAR)] * after
        else:
            head = [rw.slice(x, axis, -before, _FAR)] * bool(before)
            tail = [rw.slice(x, axis, 0, after)] * bool(after)
        x = rw.add(Concat(axis), *head, x, *tail)
    return x


def _padded(
    rw: Rewriter[Sliding], x: Port, window: Window, value: float, *, overhang: bool = False
) -> Port:
    """An image with the layer's padding, which for SAME follows the size.

    ``overhang`` adds what a pool that rounds up may reach past that.
    """
    padding, stride, span = rw.edited.padding, np.array(window.stride), np.array(window.span)
    if padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER) and stride.max() > 1:
        image = _sizes(rw, _image_axes(rw))
        short = _apply(rw, image, (SUB, 1), (Binary.FLOOR_MOD, stride), (MUL, -1))
        total = _apply(rw, short, (ADD, span - 1), (Binary.MAXIMUM, 0))
        before = _apply(rw, total, (ADD, padding is NamedPadding.SAME_LOWER), (DIV, 2))
        after, zero = _apply(rw, total, (SUB, before)), rw.constant(np.zeros(1, INT32))
        starts = np.arange(1, 1 + len(span))
        rows = _margins(rw, starts, starts + len(span))
        return rw.add(Pad((), value), x, _picked(rw, rows, zero, before, after))
    ends = _overhang(window) + window.after if overhang else window.after
    pads = tuple(_margins(rw, window.before, ends).ravel().tolist())
    return rw.add(Pad(pads, value), x) if any(pads) else x


def _image_axes(rw: Rewriter[Sliding]) -> list[int]:
    return list(rw.op.layout.sizes(tuple(range(rw.info().rank)))[1])


def _margins(rw: Rewriter[Sliding], before: ArrayLike, after: ArrayLike) -> Array:
    """A row for each axis, with these numbers for the image's and zeros for the others."""
    rows = np.zeros((rw.info().rank, 2), int)
    rows[_image_axes(rw), 0], rows[_image_axes(rw), 1] = before, after
    return rows


def _overhang(window: Window) -> Array:
    """How far past the padding a window may reach, if it starts before the image's end."""
    room = np.array(window.span) - 1 - window.after
    return np.asarray(np.clip(room, 0, np.array(window.stride) - 1))


def explicit_pad(rw: Rewriter[Convolution]) -> Port:
    """A convolution -> a Pad, and one without padding."""
    padded = _padded(rw, rw.x, windows.window_of(rw), 0.0)
    return rw.clone_with(padded, padding=NamedPadding.VALID)


def pool(rw: Rewriter[Pooling]) -> Port:
    """A pool -> a Pad, and a pool that neither pads nor rounds up.

    Where windows differ in how many elements count, the average is divided by that of ones.
    """
    op, window = rw.op, windows.window_of(rw)
    fits = rw.edited.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER)
    overhang, is_max = op.rounding is Rounding.CEILING and not fits, op.kind is PoolKind.MAX
    counts_all = op.count_padding and not overhang and windows.is_contiguous(window)
    if is_max or (counts_all and op.kind is PoolKind.AVERAGE):
        value = windows.lowest(rw) if is_max else 0.0
        return _pooled(rw, _padded(rw, rw.x, window, value, overhang=overhang), window)
    x = converted(rw, rw.x, rw.info(), _REAL)
    spatial = _margins(rw, 1, 1)[:, 0]
    shape = _apply(rw, _sizes(rw), (MUL, spatial), (ADD, 1 - spatial))
    ones = _padded(rw, rw.add(Fill((), 1), shape), window, float(op.count_padding))
    if overhang:
        pads = _margins(rw, 0, _overhang(window))
        ones = rw.add(Pad(tuple(pads.ravel().tolist())), ones)
    x = rw.binary(MUL, x, x) if op.kind is PoolKind.L2 else x
    total = _pooled(rw, _padded(rw, x, window, 0.0, overhang=overhang), window)
    # A window of padding alone gives 0.
    counts = _apply(rw, _pooled(rw, ones, window), (Binary.MAXIMUM, 1e-30))
    mean = rw.binary(DIV, total, counts)
    mean = rw.unary(Unary.SQRT, mean) if op.kind is PoolKind.L2 else mean
    return converted(rw, mean, _REAL, rw.output)


def _pooled(rw: Rewriter[Pooling], x: Port, window: Window) -> Port:
    """The pool without padding. A dilated or 3-D one is made of slices, and gives sums."""
    op = rw.op
    if windows.is_contiguous(window):
        kind = PoolKind.MAX if op.kind is PoolKind.MAX else PoolKind.AVERAGE
        return rw.add(Pooling2d(op.stride, layout=op.layout, kind=kind, size=op.size), x)
    combine = functools.partial(rw.binary, Binary.MAXIMUM if op.kind is PoolKind.MAX else ADD)
    for side, axis in enumerate(_image_axes(rw)):
        span, step = window.span[side], window.stride[side]
        starts = range(0, span, window.dilation[side])
        taps = [rw.slice(x, axis, at, (at + 1 - span) or _FAR, step) for at in starts]
        x = functools.reduce(combine, taps)
    return x


def resized_size(rw: Rewriter[Resize]) -> Port:
    """The height and width that a channels-last Resize gives."""
    factors = rw.op.scale
    if not any(factors):
        return parameter(rw, "size")
    image = cast(rw, _sizes(rw, (1, 2)), FLOAT32)
    scaled = cast(rw, _apply(rw, image, (MUL, parameter(rw, "scale", FLOAT32))))
    if all(factors):
        return scaled
    entries = [side if factor else 2 + side for side, factor in enumerate(factors)]
    return _picked(rw, entries, scaled, parameter(rw, "size"))


def resize_by_gathering(rw: Rewriter[Resize]) -> Port:
    """A channels-last Resize -> rows, and then columns, gathered at computed positions."""
    op, info = rw.op, rw.info()
    if op.antialias or op.exclude_outside or op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC:
        rw.refuse("its sampling has no form that follows a dynamic dimension")
    blends = op.method is not Interpolation.NEAREST
    inner = _REAL if blends and (is_encoded(info) or info.dtype != FLOAT32) else info
    x, size = converted(rw, rw.x, info, inner), resized_size(rw)
    for axis in (1, 2):
        length = _sizes(rw, axis)
        where = _positions(rw, axis - 1, length, _picked(rw, axis - 1, size))
        indices, weights = _taps(rw, where) if blends else (_nearest(rw, where), None)
        last = _apply(rw, length, (SUB, 1))
        within = _apply(rw, cast(rw, indices), (Binary.MAXIMUM, 0), (Binary.MINIMUM, last))
        x = rw.add(Gather(axis), x, within)
        if weights:
            shares = _expanded(rw, weights, range(2, 5 - axis))
            x = rw.add(Reduce((axis + 1,)), rw.binary(MUL, x, shares))
    return converted(rw, x, TensorInfo((), inner.dtype, inner.quantization), rw.output)


def _positions(rw: Rewriter[Resize], side: int, length: Port, count: Port) -> Port:
    """Where each output lies in the input, as ``Resize`` defines it."""
    mode = rw.op.coordinates
    length, count = cast(rw, length, FLOAT32), cast(rw, count, FLOAT32)
    outputs = rw.add(Range(), None, count)
    gaps = _apply(rw, count, (SUB, 1))
    if mode is Coordinates.ALIGN_CORNERS:
        reach, steps = (_apply(rw, length, (SUB, 1)), _apply(rw, gaps, (Binary.MAXIMUM, 1)))
        return _apply(rw, outputs, (MUL, reach), (DIV, steps))
    if rw.op.scale[side]:
        factor = _picked(rw, side, parameter(rw, "scale", FLOAT32))
    else:
        factor = _apply(rw, count, (DIV, length))
    if mode is Coordinates.ASYMMETRIC:
        return _apply(rw, outputs, (DIV, factor))
    where = _apply(rw, outputs, (ADD, 0.5), (DIV, factor))
    if mode is Coordinates.TF_HALF_PIXEL_FOR_NN:
        return where
    where = _apply(rw, where, (SUB, 0.5))
    if mode is Coordinates.PYTORCH_HALF_PIXEL:
        return _apply(rw, where, (MUL, _apply(rw, gaps, (Binary.MINIMUM, 1))))
    return where


def _nearest(rw: Rewriter[Resize], where: Port) -> Port:
    nearest = rw.op.nearest
    sign = -1 if nearest in (Nearest.CEIL, Nearest.ROUND_PREFER_FLOOR) else 1
    shift = 0 if nearest in (Nearest.CEIL, Nearest.FLOOR) else 0.5 + _TIE * rw.op.onnx_ties
    whole = rw.add(Floor(), _apply(rw, where, (MUL, sign), (ADD, shift)))
    return _apply(rw, whole, (MUL, sign))


def _taps(rw: Rewriter[Resize], where: Port) -> tuple[Port, Port]:
    """The indices and weights of each output's taps. A weight is a polynomial in the fraction."""
    degree, middle = 1 if rw.op.method is Interpolation.BILINEAR else 3, 2
    fractions = np.arange(degree + 1) / (degree + 1)
    indices, samples = rw.op.taps_at(middle + fractions, 4 * middle, 1.0)
    highest, *others = np.polyfit(fractions, samples.astype(np.float64), degree)
    column = _expanded(rw, where, [1])
    whole = rw.add(Floor(), column)
    fraction = _apply(rw, column, (SUB, whole))
    weights = rw.constant(highest.astype(FLOAT32))
    for coefficient in others:
        weights = _apply(rw, weights, (MUL, fraction), (ADD, coefficient))
    return _apply(rw, whole, (ADD, indices[0] - middle)), weights
