"""GridSample and RoiAlign, as weighted sums of gathered pixels."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.elementwise import Binary, Comparison, Floor, Relation, Unary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.permutation import moving_channels
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from atrous.schema.layers.resize import Interpolation
from atrous.schema.layers.sampling import KERNELS, GridSample, Outside, RoiAlign, Taps
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB, clamped, linear
from atrous.schema.passes.decompose.transcendental import polynomial
from atrous.schema.passes.decompose.types import computes_fractions, converted
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import INT32, TensorInfo

_INDEX = TensorInfo((), INT32)


def _blended(rw: Rewriter, items: Port, taps: Sequence[Taps[Port]], combine: Binary = ADD) -> Port:
    """The first input's channels at each point, which are the last axis. Pixels are floats."""
    _, channels, *image = shape = rw.info().shape
    pixels = rw.add(Transpose(moving_channels(len(shape), to_first=False)), rw.x)
    table = rw.add(Reshape((-1, int(channels))), pixels)

    def spaced(index: Port, axis: int) -> Port:
        return rw.binary(MUL, index, rw.constant(np.array(math.prod(image[axis:]), INT32)))

    offsets = [
        [(spaced(rw.add(Cast(), at, like=_INDEX), axis), share) for at, share in own]
        for axis, own in enumerate(taps, 1)
    ]
    start, terms = spaced(items, 0), []
    for combination in itertools.product(*offsets):
        steps, shares = zip(*combination, strict=True)
        rows = functools.reduce(functools.partial(rw.binary, ADD), steps, start)
        share = rw.add(
            ExpandDims((-1,)), functools.reduce(functools.partial(rw.binary, MUL), shares)
        )
        terms.append(rw.binary(MUL, rw.add(Gather(), table, rows), share))
    return functools.reduce(functools.partial(rw.binary, combine), terms)


@computes_fractions
def grid_sample(rw: Rewriter[GridSample]) -> Port:
    """A GridSample of any method and rank."""
    batch, _, *image = rw.info().shape
    points = rw.add(Reshape((int(batch), -1, len(image))), rw.port(1))
    taps = [
        _grid_taps(rw, rw.add(Squeeze((2,)), rw.slice(points, 2, at, at + 1)), size)
        for at, size in zip(range(len(image))[::-1], image, strict=True)
    ]
    blended = _blended(rw, rw.constant(np.arange(batch, dtype=INT32)[:, None]), taps)
    return rw.reshape(rw.add(Transpose((0, 2, 1)), blended), rw.output.shape)


def _grid_taps(rw: Rewriter[GridSample], point: Port, size: int) -> Taps[Port]:
    op, shifted = rw.op, linear(rw, point, 1, 1)
    at = (
        linear(rw, shifted, (size - 1) / 2)
        if op.align_corners
        else linear(rw, shifted, size / 2, -0.5)
    )
    before = (
        rw.unary(Unary.ROUND, at) if op.method is Interpolation.NEAREST else rw.add(Floor(), at)
    )
    past, taps = rw.binary(SUB, at, before), []
    for offset, coefficients in KERNELS[op.method].items():
        pixel, share = linear(rw, before, 1, offset), polynomial(rw, past, coefficients)
        if op.outside is Outside.REFLECTION:
            period, pair = op.mirror(size)
            pixel = rw.binary(Binary.FLOOR_MOD, pixel, period)
            pixel = rw.binary(Binary.MINIMUM, pixel, rw.binary(SUB, pair, pixel))
        within = clamped(rw, pixel, 0, size - 1)
        if op.outside is Outside.ZEROS:
            distance = rw.unary(Unary.ABS, rw.binary(SUB, pixel, within))
            share = rw.binary(
                MUL, share, rw.add(Activation(Function.RELU), rw.binary(SUB, 1, distance))
            )
        taps.append((within, share))
    return taps


@computes_fractions
def roi_align(rw: Rewriter[RoiAlign]) -> Port:
    """A RoiAlign -> an image of each region's points, and a pool."""
    op = rw.op
    if not op.samples:
        rw.refuse("it has no RoiAlign, and the number of samples follows each region: set samples")
    corners = rw.add(ExpandDims((1,)), linear(rw, rw.port(1), op.scale, -op.half_pixel / 2))
    items = rw.add(Reshape((-1, 1, 1)), converted(rw, rw.port(2), rw.info(2), _INDEX))
    taps = [_region_taps(rw, corners, side) for side in (0, 1)]
    points = _blended(rw, items, taps, Binary.MAXIMUM if op.largest else ADD)
    window, kind = (op.samples, op.samples), PoolKind.MAX if op.largest else PoolKind.AVERAGE
    return rw.add(
        Transpose((0, 3, 1, 2)), rw.add(Pooling2d(window, kind=kind, size=window), points)
    )


def _region_taps(rw: Rewriter[RoiAlign], corners: Port, side: int) -> Taps[Port]:
    """The taps of the rows (side 0), as [regions, rows, 1], or those of the columns."""
    op, size = rw.op, rw.info().shape[2 + side]
    start, end = (rw.slice(corners, 2, at - side, at - side + 1) for at in (1, 3))
    width, count = rw.binary(SUB, end, start), op.size[side] * op.samples
    width = width if op.half_pixel else rw.binary(Binary.MAXIMUM, width, 1)
    steps = ((np.arange(count) + 0.5) / count).reshape((1, 1, -1) if side else (1, -1, 1))
    at = rw.binary(ADD, start, rw.binary(MUL, width, steps))
    is_near = rw.add(Comparison(Relation.EQUAL), at, clamped(rw, at, -1, size))
    inside, at = rw.add(Cast(), is_near, like=rw.output), clamped(rw, at, 0, size - 1)
    before = rw.add(Floor(), at)
    past = rw.binary(MUL, rw.binary(SUB, at, before), inside)
    after = rw.binary(Binary.MINIMUM, linear(rw, before, 1, 1), size - 1)
    return [(before, rw.binary(SUB, inside, past)), (after, past)]
