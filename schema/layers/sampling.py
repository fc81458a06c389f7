"""Layers that read an image, whose channels come first, at computed positions."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, TypeVar

import numpy as np

from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.operation import Operation, Shapes, Slot, require, require_rank
from atrous.schema.layers.parameters import Bounds, Pair
from atrous.schema.layers.resize import Interpolation
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, TensorInfo, format_shape

T = TypeVar("T")
Taps = Sequence[tuple[T, T]]  # along one axis: the pixels that are blended, each with its weight

# For each method: where its taps lie from the pixel before a position, and the coefficients of
# their weights as polynomials in the distance from that pixel. Cubic is Keys's, with a = -0.75.
KERNELS: dict[Interpolation, dict[int, tuple[float, ...]]] = {
    Interpolation.NEAREST: {0: (1,)},
    Interpolation.BILINEAR: {0: (-1, 1), 1: (1, 0)},
    Interpolation.BICUBIC: {
        -1: (-0.75, 1.5, -0.75, 0),
        0: (1.25, -2.25, 0, 1),
        1: (-1.25, 1.5, 0.75, 0),
        2: (0.75, -0.75, 0, 0),
    },
}
_MOST_SAMPLES = 2**12  # along one side of a region


class Outside(StrEnum):
    """What lies beyond an image's edge."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


def _terms(read: Callable[[tuple[Array, ...]], Array], taps: Sequence[Taps[Array]]) -> list[Array]:
    """The weighted pixels for each combination of the axes' taps."""
    combinations = (zip(*each, strict=True) for each in itertools.product(*taps))
    return [read(pixels) * math.prod(weights) for pixels, weights in combinations]


@dataclass(frozen=True)
class _Sampling(Operation):
    abstract = True
    permutable = False
    category = Category.POOLING
    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True


@dataclass(frozen=True)
class GridSample(_Sampling):
    """Interpolates [batch, channels, height, width] at the points of [batch, rows, columns, 2].

    A point is (x, y), each from -1 to 1 across the image. Volumes have a third axis in both.
    """

    slots = (Slot("x"), Slot("grid"))
    method: Interpolation = Interpolation.BILINEAR
    outside: Outside = Outside.ZEROS
    align_corners: bool = False  # -1 and 1 are the centres of the outer pixels, not their edges

    def infer(self, x: TensorInfo, grid: TensorInfo) -> TensorInfo:
        fits = x.rank == grid.rank > 2 and (x.shape[0], x.rank - 2) == grid.shape[:: x.rank - 1]
        sizes = format_shape(grid.shape), format_shape(x.shape)
        require(fits and all(x.shape[2:]), "a grid of {} does not address {}".format(*sizes))
        return x.with_shape((*x.shape[:2], *grid.shape[1:-1]))

    def evaluate(self, x: Array, grid: Array) -> Array:
        image = np.moveaxis(x, 1, -1)
        items = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
        taps = list(map(self._taps, np.moveaxis(grid, -1, 0)[::-1], x.shape[2:]))
        total = functools.reduce(np.add, _terms(lambda pixels: image[items, *pixels], taps))
        return np.moveaxis(total, -1, 1)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        spatial = range(2, len(inputs[0]))
        return [
            *(AxisMap(0, 0), AxisMap(1, 1), AxisMap(0, 0, slot=1)),
            *(AxisMap(axis, None, Effect.MIXED) for axis in spatial),
            *(AxisMap(axis - 1, axis, slot=1) for axis in spatial),
        ]

    def mirror(self, size: int) -> tuple[int, int]:
        """The period of a reflected axis, and the sum of two pixels that mirror each other."""
        return (
            (max(2 * size - 2, 1), 2 * size - 2) if self.align_corners else (2 * size, 2 * size - 1)
        )

    def _taps(self, point: Array, size: int) -> Taps[Array]:
        at = (point + 1) / 2 * (size - 1) if self.align_corners else ((point + 1) * size - 1) / 2
        before = np.rint(at) if self.method is Interpolation.NEAREST else np.floor(at)
        taps = []
        for offset, coefficients in KERNELS[self.method].items():
            pixel = np.nan_to_num(before) + offset
            weight = np.polyval(np.array(coefficients, at.dtype), at - before)
            if self.outside is Outside.REFLECTION:
                period, pair = self.mirror(size)
                pixel = np.minimum(pixel % period, pair - pixel % period)
            elif self.outside is Outside.ZEROS:
                weight = np.where((pixel >= 0) & (pixel < size), weight, 0)
            taps.append((pixel.clip(0, size - 1).astype(int), weight[..., None]))
        return taps


@dataclass(frozen=True)
class RoiAlign(_Sampling):
    """Pools regions of [batch, channels, height, width] to one ``size``, between pixels too.

    A region is (left, top, right, bottom), times ``scale``, in the image that ``items`` names. Each
    bin has ``samples`` points a side; 0 means one for each pixel.
    """

    slots = (Slot("x"), Slot("regions"), Slot("items", is_index=True))
    size: Pair = (1, 1)
    samples: Annotated[int, Bounds(0, _MOST_SAMPLES)] = 0
    scale: float = 1.0
    half_pixel: bool = True  # coordinates are of pixels' edges, not their centres
    largest: bool = False  # a bin gives its largest weighted pixel, not the average

    def infer(self, x: TensorInfo, regions: TensorInfo, items: TensorInfo) -> TensorInfo:
        require_rank(x, 4)
        require(x.size, "its input is empty")
        sizes = format_shape(regions.shape), format_shape(items.shape)
        fits = items.rank == 1 and regions.shape == (items.size, 4) and items.dtype.kind in "iu"
        require(fits, "regions of {} do not go with items of {}".format(*sizes))
        return x.with_shape((regions.shape[0], x.shape[1], *self.size))

    def evaluate(self, x: Array, regions: Array, items: Array) -> Array:
        require(((items >= 0) & (items < len(x))).all(), "an item is outside the batch")
        result = np.zeros((len(regions), x.shape[1], *self.size), x.dtype)
        corners = regions * self.scale - self.half_pixel / 2
        for pooled, item, (left, top, right, bottom) in zip(result, items, corners, strict=True):
            rows, columns = map(self._taps, (top, left), (bottom, right), self.size, x.shape[2:])
            rows = [(pixel[..., None, None], share[..., None, None]) for pixel, share in rows]
            terms = np.array(_terms(lambda at, image=x[item]: image[:, *at], (rows, columns)))  # type: ignore[misc]
            if terms.size:
                pooled[:] = terms.max((0, 3, 5)) if self.largest else terms.sum(0).mean((2, 4))
        return result

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        mixed = (AxisMap(axis, None, Effect.MIXED) for axis in (0, 2, 3))
        return [*mixed, AxisMap(1, 1), AxisMap(0, 0, slot=1), AxisMap(0, 0, slot=2)]

    def _taps(self, start: float, end: float, bins: int, size: int) -> Taps[Array]:
        """Both taps of the points of one side of a region, as [bins, points in a bin]."""
        width = (end - start if self.half_pixel else max(end - start, 1)) / bins
        require(self.samples or abs(width) < _MOST_SAMPLES, "a region is far larger than the image")
        count = self.samples or max(math.ceil(width), 0)
        steps = np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
        at = start + steps.astype(np.float32) * width
        inside, at = (at >= -1) & (at <= size), np.nan_to_num(at).clip(0, size - 1)
        before, past = at.astype(int), at % 1
        return [(before, inside * (1 - past)), (np.minimum(before + 1, size - 1), inside * past)]
