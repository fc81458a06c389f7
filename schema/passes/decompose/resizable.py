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


def _dtype(rewriter: Rewriter[Operation], x: Port) -> DType:
    info = rewriter.builder.info(x)
    assert info
    return info.dtype


def _apply(rewriter: Rewriter[Operation], x: Port, *steps: tuple[Binary, Port | ArrayLike]) -> Port:
    """Element-wise operations in turn. Numbers become constants of the type of ``x``."""
    dtype = _dtype(rewriter, x)
    for operation, y in steps:
        operand = y if isinstance(y, Port) else rewriter.constant(np.asarray(y, dtype))
        x = rewriter.binary(operation, x, operand)
    return x


def cast(rewriter: Rewriter[Operation], x: Port, dtype: DType = INT32) -> Port:
    """The tensor in this type."""
    if _dtype(rewriter, x) == dtype:
        return x
    return rewriter.add(Cast(), x, like=TensorInfo((), dtype))


def _sizes(rewriter: Rewriter[Operation], axes: ArrayLike | None = None) -> Port:
    """The first input's sizes on these axes, or on all."""
    shape = rewriter.add(Shape(), rewriter.x)
    return shape if axes is None else _picked(rewriter, axes, shape)


def _picked(rewriter: Rewriter[Operation], indices: ArrayLike, *vectors: Port) -> Port:
    """These entries of the vectors, laid end to end."""
    joined = rewriter.add(Concat(0), *vectors) if len(vectors) > 1 else vectors[0]
    return rewriter.add(Gather(), joined, rewriter.constant(np.asarray(indices, INT32)))


def dynamic_port(rewriter: Rewriter[Operation], name: str) -> Port | None:
    """The tensor that computes a parameter, if one does."""
    return rewriter.layer.input([slot.name for slot in rewriter.op.slots].index(name))


def parameter(rewriter: Rewriter[Operation], name: str, dtype: DType = INT32) -> Port:
    """A list parameter as a vector, whether it is computed or constant."""
    port = dynamic_port(rewriter, name)
    if port is None:
        return rewriter.constant(np.array(getattr(rewriter.edited, name), dtype))
    info = rewriter.builder.info(port)
    vector = port if info and info.rank == 1 else rewriter.add(Reshape((-1,)), port)
    return cast(rewriter, vector, dtype)


def reshape(rewriter: Rewriter[Reshaping]) -> Port:
    """A Reshape, Flatten or Identity -> a Reshape to a computed shape."""
    op = rewriter.op
    if isinstance(op, Flatten):
        leading = _sizes(rewriter, range(rewriter.info().rank)[: op.axis])
        rows = rewriter.add(Reduce((0,), True, Reduction.PROD), leading)
        shape = rewriter.add(Concat(0), rows, rewriter.constant(np.array([-1], INT32)))
    elif not isinstance(op, Reshape):
        shape = _sizes(rewriter)
    else:
        shape, count = parameter(rewriter, "shape"), len(op.shape)
        if op.zero_copies and 0 in op.shape:
            entries = [axis + count * (size == 0) for axis, size in enumerate(op.shape)]
            shape = _picked(rewriter, entries, shape, _sizes(rewriter))
    return rewriter.add(Reshape(), rewriter.x, shape)


def expand_each_axis(rewriter: Rewriter[ExpandDims]) -> Port:
    """An ExpandDims -> one for each axis."""
    return _expanded(rewriter, rewriter.x, [at % rewriter.output.rank for at in rewriter.op.axes])


def _expanded(rewriter: Rewriter[Operation], x: Port, axes: Sequence[int]) -> Port:
    return functools.reduce(lambda y, axis: rewriter.add(ExpandDims((axis,)), y), sorted(axes), x)


def arg_extreme(rewriter: Rewriter[ArgMinMax]) -> Port:
    """An ArgMinMax that keeps its axis -> one that drops it, and an ExpandDims."""
    axis = rewriter.op.axis % rewriter.info().rank
    return _expanded(rewriter, rewriter.clone_with(keep_dims=False), [axis])


def broadcast(rewriter: Rewriter[BroadcastTo]) -> Port:
    """A BroadcastTo -> one that is given the whole shape of its output."""
    x, count = rewriter.info().shape, len(rewriter.op.shape)
    entries = [
        count + len(x) + axis
        if -axis > count or (-axis <= len(x) and x[axis] != 1)
        else count + axis
        for axis in range(-rewriter.output.rank, 0)
    ]
    shape = _picked(rewriter, entries, parameter(rewriter, "shape"), _sizes(rewriter))
    return rewriter.add(BroadcastTo(), rewriter.x, shape)


def on_flat_operands(rewriter: Rewriter[Elementwise]) -> Port:
    """An element-wise layer of many axes -> the same on vectors, each broadcast beforehand."""
    ports = [port for port in rewriter.operands if port]
    shapes = [info.shape for info in rewriter.inputs if info]
    ends = list(itertools.accumulate(map(len, shapes)))
    entries = [
        next(
            end + axis
            for shape, end in zip(shapes, ends, strict=True)
            if -axis <= len(shape) and shape[axis] == rewriter.output.shape[axis]
        )
        for axis in range(-rewriter.output.rank, 0)
    ]
    whole = _picked(rewriter, entries, *(rewriter.add(Shape(), port) for port in ports))
    flat = (rewriter.add(Reshape((-1,)), rewriter.add(BroadcastTo(), x, whole)) for x in ports)
    return rewriter.add(Reshape(), rewriter.add(rewriter.op, *flat, like=rewriter.output), whole)


def strided_slice(rewriter: Rewriter[StridedSlice]) -> Port:
    """A StridedSlice -> one with an entry for each axis, and an ExpandDims for each new one."""
    op, rank = rewriter.op, rewriter.info().rank
    subscript = op.subscript(rewriter.info().shape)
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
    computed = [_slice_bounds(rewriter, name) for name in ("begin", "end")]
    begin, end = ([0] * rank if port else n for port, n in zip(computed, (begin, end), strict=True))
    explicit = StridedSlice(tuple(begin), tuple(end), tuple(stride), (), **masks)
    sliced = rewriter.add(explicit, rewriter.x, *(computed if any(computed) else ()))
    remaining = (part for part in subscript if not isinstance(part, int))
    return _expanded(rewriter, sliced, [at for at, part in enumerate(remaining) if part is None])


def _slice_bounds(rewriter: Rewriter[StridedSlice], name: str) -> Port | None:
    """A computed ``begin`` or ``end``, with an entry for each axis."""
    op, rank, port = rewriter.op, rewriter.info().rank, dynamic_port(rewriter, name)
    if port is None:
        return None
    if op.ellipsis_mask or op.new_axis_mask:
        rewriter.refuse("its bounds are computed, and it has an ellipsis or new axes")
    vector = parameter(rewriter, name, _dtype(rewriter, port))
    bounds = cast(
        rewriter, _apply(rewriter, vector, (Binary.MINIMUM, _FAR), (Binary.MAXIMUM, -_FAR))
    )
    entries = {axis % rank: entry for entry, axis in enumerate(op.axes or range(len(op.begin)))}
    return _picked(rewriter, [entries.get(axis, 0) for axis in range(rank)], bounds)


def split(rewriter: Rewriter[Splitter]) -> list[Port]:
    """A Splitter -> a Slice for each piece, of a computed size."""
    op, count = rewriter.op, len(rewriter.outputs)
    length = _sizes(rewriter, [op.axis])
    if dynamic_port(rewriter, "sizes") or rewriter.edited.sizes:
        given = parameter(rewriter, "sizes")
    else:
        each = _apply(rewriter, length, (ADD, count - 1), (DIV, count))
        given = _picked(
            rewriter, [0] * (count - 1) + [1], each, rewriter.constant(np.full(1, -1, INT32))
        )
    # Where a size is -1, the shortfall is what it lacks. Without one, that is 0.
    shortfall = _apply(rewriter, length, (SUB, rewriter.add(Reduce((0,), True), given)))
    is_rest = _apply(rewriter, given, (Binary.MINIMUM, 0))
    sizes = _apply(rewriter, given, (SUB, _apply(rewriter, is_rest, (MUL, shortfall))))
    on_axis = np.arange(rewriter.info().rank) == op.axis
    begin, pieces = rewriter.constant(np.zeros(len(on_axis), INT32)), []
    for index, info in enumerate(rewriter.outputs):
        step = _apply(rewriter, _picked(rewriter, [index], sizes), (MUL, on_axis))
        size = _apply(rewriter, step, (SUB, ~on_axis))
        pieces.append(rewriter.add(Slice(), rewriter.x, begin, size, like=info))
        begin = _apply(rewriter, begin, (ADD, step))
    return pieces


def indices_from_start(rewriter: Rewriter[Indexing]) -> Port:
    """A gather or scatter with negative indices -> one whose indices count from the start."""
    op = rewriter.op
    axes = op.axis if isinstance(op, Gather) else range(rewriter.info(1).shape[-1])
    indices = cast(rewriter, rewriter.port(1))
    wrapped = _apply(rewriter, indices, (Binary.FLOOR_MOD, _sizes(rewriter, axes)))
    return rewriter.add(
        replace(op, negative_indices=False), rewriter.x, wrapped, *rewriter.operands[2:]
    )


def crop_then_pad(rewriter: Rewriter[Pad]) -> Port:
    """A Pad with negative amounts -> slices that count from the ends, and a Pad."""
    x = rewriter.x
    for axis, (before, after) in enumerate(rewriter.op.pairs):
        if min(before, after) < 0:
            x = rewriter.slice(x, axis, max(-before, 0), after if after < 0 else _FAR)
    pads = tuple(max(amount, 0) for amount in rewriter.op.pads)
    return rewriter.clone_with(x, pads=pads) if any(pads) else x


def pad_by_joining(rewriter: Rewriter[Pad]) -> Port:
    """A Pad that repeats the edge or wraps round -> a Concat of slices, for each axis."""
    x = rewriter.x
    for axis, (before, after) in enumerate(rewriter.op.pairs):
        if not (before or after):
            continue
        if rewriter.op.mode is PadMode.EDGE:
            head = [rewriter.slice(x, axis, 0, 1)] * before
            tail = [rewriter.slice(x, axis, -1, _FAR)] * after
        else:
            head = [rewriter.slice(x, axis, -before, _FAR)] * bool(before)
            tail = [rewriter.slice(x, axis, 0, after)] * bool(after)
        x = rewriter.add(Concat(axis), *head, x, *tail)
    return x


def _padded(
    rewriter: Rewriter[Sliding], x: Port, window: Window, value: float, *, overhang: bool = False
) -> Port:
    """An image with the layer's padding, which for SAME follows the size.

    ``overhang`` adds what a pool that rounds up may reach past that.
    """
    padding, stride, span = rewriter.edited.padding, np.array(window.stride), np.array(window.span)
    if padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER) and stride.max() > 1:
        image = _sizes(rewriter, _image_axes(rewriter))
        short = _apply(rewriter, image, (SUB, 1), (Binary.FLOOR_MOD, stride), (MUL, -1))
        total = _apply(rewriter, short, (ADD, span - 1), (Binary.MAXIMUM, 0))
        before = _apply(rewriter, total, (ADD, padding is NamedPadding.SAME_LOWER), (DIV, 2))
        after, zero = _apply(rewriter, total, (SUB, before)), rewriter.constant(np.zeros(1, INT32))
        starts = np.arange(1, 1 + len(span))
        rows = _margins(rewriter, starts, starts + len(span))
        return rewriter.add(Pad((), value), x, _picked(rewriter, rows, zero, before, after))
    ends = _overhang(window) + window.after if overhang else window.after
    pads = tuple(_margins(rewriter, window.before, ends).ravel().tolist())
    return rewriter.add(Pad(pads, value), x) if any(pads) else x


def _image_axes(rewriter: Rewriter[Sliding]) -> list[int]:
    return list(rewriter.op.layout.sizes(tuple(range(rewriter.info().rank)))[1])


def _margins(rewriter: Rewriter[Sliding], before: ArrayLike, after: ArrayLike) -> Array:
    """A row for each axis, with these numbers for the image's and zeros for the others."""
    rows = np.zeros((rewriter.info().rank, 2), int)
    rows[_image_axes(rewriter), 0], rows[_image_axes(rewriter), 1] = before, after
    return rows


def _overhang(window: Window) -> Array:
    """How far past the padding a window may reach, if it starts before the image's end."""
    room = np.array(window.span) - 1 - window.after
    return np.asarray(np.clip(room, 0, np.array(window.stride) - 1))


def explicit_pad(rewriter: Rewriter[Convolution]) -> Port:
    """A convolution -> a Pad, and one without padding."""
    padded = _padded(rewriter, rewriter.x, windows.window_of(rewriter), 0.0)
    return rewriter.clone_with(padded, padding=NamedPadding.VALID)


def pool(rewriter: Rewriter[Pooling]) -> Port:
    """A pool -> a Pad, and a pool that neither pads nor rounds up.

    Where windows differ in how many elements count, the average is divided by that of ones.
    """
    op, window = rewriter.op, windows.window_of(rewriter)
    fits = rewriter.edited.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER)
    overhang, is_max = op.rounding is Rounding.CEILING and not fits, op.kind is PoolKind.MAX
    counts_all = op.count_padding and not overhang and windows.is_contiguous(window)
    if is_max or (counts_all and op.kind is PoolKind.AVERAGE):
        value = windows.lowest(rewriter) if is_max else 0.0
        return _pooled(
            rewriter, _padded(rewriter, rewriter.x, window, value, overhang=overhang), window
        )
    x = converted(rewriter, rewriter.x, rewriter.info(), _REAL)
    spatial = _margins(rewriter, 1, 1)[:, 0]
    shape = _apply(rewriter, _sizes(rewriter), (MUL, spatial), (ADD, 1 - spatial))
    ones = _padded(rewriter, rewriter.add(Fill((), 1), shape), window, float(op.count_padding))
    if overhang:
        pads = _margins(rewriter, 0, _overhang(window))
        ones = rewriter.add(Pad(tuple(pads.ravel().tolist())), ones)
    x = rewriter.binary(MUL, x, x) if op.kind is PoolKind.L2 else x
    total = _pooled(rewriter, _padded(rewriter, x, window, 0.0, overhang=overhang), window)
    # A window of padding alone gives 0.
    counts = _apply(rewriter, _pooled(rewriter, ones, window), (Binary.MAXIMUM, 1e-30))
    mean = rewriter.binary(DIV, total, counts)
    mean = rewriter.unary(Unary.SQRT, mean) if op.kind is PoolKind.L2 else mean
    return converted(rewriter, mean, _REAL, rewriter.output)


def _pooled(rewriter: Rewriter[Pooling], x: Port, window: Window) -> Port:
    """The pool without padding. A dilated or 3-D one is made of slices, and gives sums."""
    op = rewriter.op
    if windows.is_contiguous(window):
        kind = PoolKind.MAX if op.kind is PoolKind.MAX else PoolKind.AVERAGE
        return rewriter.add(Pooling2d(op.stride, layout=op.layout, kind=kind, size=op.size), x)
    combine = functools.partial(rewriter.binary, Binary.MAXIMUM if op.kind is PoolKind.MAX else ADD)
    for side, axis in enumerate(_image_axes(rewriter)):
        span, step = window.span[side], window.stride[side]
        starts = range(0, span, window.dilation[side])
        taps = [rewriter.slice(x, axis, at, (at + 1 - span) or _FAR, step) for at in starts]
        x = functools.reduce(combine, taps)
    return x


def resized_size(rewriter: Rewriter[Resize]) -> Port:
    """The height and width that a channels-last Resize gives."""
    factors = rewriter.op.scale
    if not any(factors):
        return parameter(rewriter, "size")
    image = cast(rewriter, _sizes(rewriter, (1, 2)), FLOAT32)
    scaled = cast(rewriter, _apply(rewriter, image, (MUL, parameter(rewriter, "scale", FLOAT32))))
    if all(factors):
        return scaled
    entries = [side if factor else 2 + side for side, factor in enumerate(factors)]
    return _picked(rewriter, entries, scaled, parameter(rewriter, "size"))


def resize_by_gathering(rewriter: Rewriter[Resize]) -> Port:
    """A channels-last Resize -> rows, and then columns, gathered at computed positions."""
    op, info = rewriter.op, rewriter.info()
    if op.antialias or op.exclude_outside or op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC:
        rewriter.refuse("its sampling has no form that follows a dynamic dimension")
    blends = op.method is not Interpolation.NEAREST
    inner = _REAL if blends and (is_encoded(info) or info.dtype != FLOAT32) else info
    x, size = converted(rewriter, rewriter.x, info, inner), resized_size(rewriter)
    for axis in (1, 2):
        length = _sizes(rewriter, axis)
        where = _positions(rewriter, axis - 1, length, _picked(rewriter, axis - 1, size))
        indices, weights = _taps(rewriter, where) if blends else (_nearest(rewriter, where), None)
        last = _apply(rewriter, length, (SUB, 1))
        within = _apply(
            rewriter, cast(rewriter, indices), (Binary.MAXIMUM, 0), (Binary.MINIMUM, last)
        )
        x = rewriter.add(Gather(axis), x, within)
        if weights:
            shares = _expanded(rewriter, weights, range(2, 5 - axis))
            x = rewriter.add(Reduce((axis + 1,)), rewriter.binary(MUL, x, shares))
    return converted(rewriter, x, TensorInfo((), inner.dtype, inner.quantization), rewriter.output)


def _positions(rewriter: Rewriter[Resize], side: int, length: Port, count: Port) -> Port:
    """Where each output lies in the input, as ``Resize`` defines it."""
    mode = rewriter.op.coordinates
    length, count = cast(rewriter, length, FLOAT32), cast(rewriter, count, FLOAT32)
    outputs = rewriter.add(Range(), None, count)
    gaps = _apply(rewriter, count, (SUB, 1))
    if mode is Coordinates.ALIGN_CORNERS:
        reach, steps = (
            _apply(rewriter, length, (SUB, 1)),
            _apply(rewriter, gaps, (Binary.MAXIMUM, 1)),
        )
        return _apply(rewriter, outputs, (MUL, reach), (DIV, steps))
    if rewriter.op.scale[side]:
        factor = _picked(rewriter, side, parameter(rewriter, "scale", FLOAT32))
    else:
        factor = _apply(rewriter, count, (DIV, length))
    if mode is Coordinates.ASYMMETRIC:
        return _apply(rewriter, outputs, (DIV, factor))
    where = _apply(rewriter, outputs, (ADD, 0.5), (DIV, factor))
    if mode is Coordinates.TF_HALF_PIXEL_FOR_NN:
        return where
    where = _apply(rewriter, where, (SUB, 0.5))
    if mode is Coordinates.PYTORCH_HALF_PIXEL:
        return _apply(rewriter, where, (MUL, _apply(rewriter, gaps, (Binary.MINIMUM, 1))))
    return where


def _nearest(rewriter: Rewriter[Resize], where: Port) -> Port:
    nearest = rewriter.op.nearest
    sign = -1 if nearest in (Nearest.CEIL, Nearest.ROUND_PREFER_FLOOR) else 1
    shift = 0 if nearest in (Nearest.CEIL, Nearest.FLOOR) else 0.5 + _TIE * rewriter.op.onnx_ties
    whole = rewriter.add(Floor(), _apply(rewriter, where, (MUL, sign), (ADD, shift)))
    return _apply(rewriter, whole, (MUL, sign))


def _taps(rewriter: Rewriter[Resize], where: Port) -> tuple[Port, Port]:
    """The indices and weights of each output's taps. A weight is a polynomial in the fraction."""
    degree, middle = 1 if rewriter.op.method is Interpolation.BILINEAR else 3, 2
    fractions = np.arange(degree + 1) / (degree + 1)
    indices, samples = rewriter.op.taps_at(middle + fractions, 4 * middle, 1.0)
    highest, *others = np.polyfit(fractions, samples.astype(np.float64), degree)
    column = _expanded(rewriter, where, [1])
    whole = rewriter.add(Floor(), column)
    fraction = _apply(rewriter, column, (SUB, whole))
    weights = rewriter.constant(highest.astype(FLOAT32))
    for coefficient in others:
        weights = _apply(rewriter, weights, (MUL, fraction), (ADD, coefficient))
    return _apply(rewriter, whole, (ADD, indices[0] - middle)), weights
