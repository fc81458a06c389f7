"""How a convolution is spread over a device, and which method suits it."""

from typing import NamedTuple

from atrous.engine.opencl.device import Limits
from atrous.engine.opencl.launches import bits_for, ceil_div
from atrous.engine.opencl.libraries import TILE_DEPTH, TILE_QUADS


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
        down = ceil_div(extent.pixels, 4 * limits.group_size // TILE_QUADS)
        return ceil_div(extent.filter_quads, TILE_QUADS) * down * extent.groups * self.parts


def direct_tiling(extent: Extent, limits: Limits) -> Direct:
    bits = bits_for(limits.group_size)
    cells = extent.filter_quads * ceil_div(extent.pixels, 4) * extent.groups
    wanted = ceil_div(limits.compute_units * limits.group_size, cells)
    slice_bits = min(bits_for(wanted), bits_for(extent.depth_quads + 1) - 1, bits - 2)
    lane_bits = min(bits_for(extent.filter_quads), (bits - slice_bits + 1) // 2, 3)
    return Direct(lane_bits, bits - slice_bits - lane_bits)


def gemm_tiling(extent: Extent, limits: Limits) -> Gemm:
    tiles = Gemm.cut(extent, 1).work_groups(extent, limits)
    return Gemm.cut(extent, max(limits.compute_units // tiles, 1))


def best_method(extent: Extent, limits: Limits) -> tuple[str, str]:
    if extent.filter_quads >= TILE_QUADS and extent.inner_quads >= 32 and extent.taps > 1:
        return "gemm", "deep"
    return "direct", "shallow"
