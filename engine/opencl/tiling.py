"""How a convolution is spread over a device, and which method suits it."""

from typing import NamedTuple

from atrous.engine.opencl.device import Limits
from atrous.engine.opencl.launches import bits_for, ceil_div
from atrous.engine.opencl.libraries import ITEM_PIXELS, TILE_DEPTH, TILE_QUADS

_GROUPS_PER_UNIT = 2  # as many as a compute unit has registers for
_MOST_LANE_BITS = 3  # eight quads of weights make a cache line
_MOST_SLICE_BITS = 6  # one work-item adds up all the slices


class Extent(NamedTuple):
    """A convolution as matrix products, one for each group. Channels count in quads."""

    pixels: int
    groups: int
    filter_quads: int
    depth_quads: int
    taps: int

    @property
    def inner_quads(self) -> int:
        return self.taps * self.depth_quads


class Direct(NamedTuple):
    """The shape of a work-group, as exponents of two: see direct.cl."""

    lane_bits: int
    row_bits: int

    def work_groups(self, extent: Extent, limits: Limits) -> int:
        across = ceil_div(extent.filter_quads, 1 << self.lane_bits)
        return across * ceil_div(extent.pixels, 4 << self.row_bits) * extent.groups


class Gemm(NamedTuple):
    """Into how many parts the inner dimension is cut, and their size: see gemm.cl."""

    parts: int
    part_quads: int

    @classmethod
    def cut(cls, extent: Extent, at_most: int) -> "Gemm":
        part_quads = ceil_div(extent.inner_quads, at_most * TILE_DEPTH) * TILE_DEPTH
        return cls(ceil_div(extent.inner_quads, part_quads), part_quads)

    def work_groups(self, extent: Extent, limits: Limits) -> int:
        down = ceil_div(extent.pixels, ITEM_PIXELS * limits.group_size // TILE_QUADS)
        return ceil_div(extent.filter_quads, TILE_QUADS) * down * extent.groups * self.parts


def direct_tiling(extent: Extent, limits: Limits) -> Direct:
    """With as many slices as leave every work-group a place on the device."""
    bits = bits_for(limits.group_size)
    most_slice_bits = min(bits_for(extent.depth_quads), _MOST_SLICE_BITS, bits - 1)
    shapes = [_squarish(extent, bits - slice_bits) for slice_bits in range(most_slice_bits + 1)]
    room = _GROUPS_PER_UNIT * limits.compute_units
    fitting = [shape for shape in shapes if shape.work_groups(extent, limits) <= room]
    return fitting[-1] if fitting else shapes[0]


def _squarish(extent: Extent, cell_bits: int) -> Direct:
    lane_bits = min(bits_for(extent.filter_quads), _MOST_LANE_BITS, cell_bits)
    row_bits = min(cell_bits - lane_bits, bits_for(ceil_div(extent.pixels, 4)))
    return Direct(cell_bits - row_bits, row_bits)


def gemm_tiling(extent: Extent, limits: Limits) -> Gemm:
    tiles = Gemm.cut(extent, 1).work_groups(extent, limits)
    return Gemm.cut(extent, max(_GROUPS_PER_UNIT * limits.compute_units // tiles, 1))


def best_method(extent: Extent, limits: Limits) -> tuple[str, str]:
    """The method, and the reason for it."""
    if limits.is_cpu:
        return "direct", "on a CPU, copying tiles to local memory gains nothing"
    if 4 * extent.filter_quads < 3 * TILE_QUADS:
        return "direct", "it has too few filters to fill a GEMM tile"
    if extent.inner_quads < 4 * TILE_DEPTH:
        return "direct", "its sums are too short to repay loading GEMM tiles"
    tiles, units = Gemm.cut(extent, 1).work_groups(extent, limits), limits.compute_units
    if tiles < units:
        return "direct", f"its GEMM tiles would occupy only {tiles} of {units} compute units"
    return "gemm", f"its {tiles} tiles fill the device, and each reuses its loads"
