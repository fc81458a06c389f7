"""How a convolution is spread over a device, and which method suits it."""

from typing import NamedTuple

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.lowering.launches import bits_for, ceil_div

TILE_QUADS = 16  # a GEMM tile's width, in quads of filters
TILE_DEPTH = 4  # and its depth, in quads of input channels
ITEM_PIXELS = 8  # what each of its work-items makes
ATTENTION_SLICES = 32  # the most work-items that share one of its sums over the keys

_TILES_PER_UNIT = 2  # as many as a compute unit has registers for
_MOST_LANE_BITS = 3  # eight quads of weights make a cache line
_MOST_SLICE_BITS = 5  # one work-item adds up all the slices

# Costs count the multiply-accumulates that a compute unit does in that time in a full GEMM tile.
# These were measured on an H200.
_DIRECT_COST = 2.4  # of one multiply-accumulate
_LONE_TILE_COST = 1.3  # with no second tile on the unit to work while it waits
_TILE_OUTPUT_COST = 120_000
_LAUNCH_COST = 700_000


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

    @property
    def output_quads(self) -> int:
        return self.pixels * self.groups * self.filter_quads


class Direct(NamedTuple):
    """The shape of a work-group of the direct method, as exponents of two."""

    lane_bits: int
    row_bits: int

    def work_groups(self, extent: Extent, limits: Limits) -> int:
        across = ceil_div(extent.filter_quads, 1 << self.lane_bits)
        return across * ceil_div(extent.pixels, 4 << self.row_bits) * extent.groups


class Gemm(NamedTuple):
    """The number and size of the parts into which GEMM cuts the inner dimension."""

    parts: int
    part_quads: int

    @classmethod
    def cut(cls, extent: Extent, at_most: int) -> "Gemm":
        part_quads = ceil_div(extent.inner_quads, at_most * TILE_DEPTH) * TILE_DEPTH
        return cls(ceil_div(extent.inner_quads, part_quads), part_quads)

    def work_groups(self, extent: Extent, limits: Limits) -> int:
        down = ceil_div(extent.pixels, ITEM_PIXELS * limits.group_size // TILE_QUADS)
        return ceil_div(extent.filter_quads, TILE_QUADS) * down * extent.groups * self.parts

    def cost(self, extent: Extent, limits: Limits) -> float:
        turns = ceil_div(self.work_groups(extent, limits), limits.compute_units)
        tile = 16 * ITEM_PIXELS * limits.group_size * self.part_quads + _TILE_OUTPUT_COST
        return max(turns, _LONE_TILE_COST) * tile + _LAUNCH_COST * (self.parts > 1)


def is_too_long(extent: Extent, limits: Limits) -> bool:
    """Whether no tiling keeps each work-item's loops within the device's limit."""
    return extent.taps > limits.longest_walk or _least_parts(extent, limits) > 1 << _MOST_SLICE_BITS


def _least_parts(extent: Extent, limits: Limits) -> int:
    return ceil_div(extent.inner_quads, limits.longest_walk)


def direct_tiling(extent: Extent, limits: Limits) -> Direct:
    """The direct method's tiling, with as many slices as leave each work-group a place."""
    bits = bits_for(limits.group_size)
    most_slice_bits = min(bits_for(extent.inner_quads), _MOST_SLICE_BITS, bits - 1)
    shapes = [_squarish(extent, bits - slice_bits) for slice_bits in range(most_slice_bits + 1)]
    shapes = shapes[bits_for(_least_parts(extent, limits)) :]
    room = limits.direct_groups * limits.compute_units
    fitting = [shape for shape in shapes if shape.work_groups(extent, limits) <= room]
    return fitting[-1] if fitting else shapes[0]


def _squarish(extent: Extent, cell_bits: int) -> Direct:
    lane_bits = min(bits_for(extent.filter_quads), _MOST_LANE_BITS, cell_bits)
    row_bits = min(cell_bits - lane_bits, bits_for(ceil_div(extent.pixels, 4)))
    return Direct(cell_bits - row_bits, row_bits)


def gemm_tiling(extent: Extent, limits: Limits) -> Gemm:
    """GEMM's tiling: fewest parts, or as many as fill the device and fit the scratch memory."""
    least = _least_parts(extent, limits)
    whole = Gemm.cut(extent, least)
    filling = _TILES_PER_UNIT * limits.compute_units // whole.work_groups(extent, limits)
    fitting = limits.scratch_bytes // (16 * extent.output_quads)
    cuts = whole, Gemm.cut(extent, max(min(least * filling, fitting), least))
    return min(cuts, key=lambda cut: cut.cost(extent, limits))


def best_method(extent: Extent, limits: Limits) -> tuple[str, str]:
    """The method, and the reason for it."""
    if not limits.has_local_memory:
        return "direct", "the device has no local memory of its own to hold GEMM tiles"
    direct = _DIRECT_COST * 16 * extent.output_quads * extent.inner_quads / limits.compute_units
    cut = gemm_tiling(extent, limits)
    spread = f"{cut.work_groups(extent, limits)} tiles for {limits.compute_units} compute units"
    if cut.cost(extent, limits) < direct:
        return "gemm", f"it is large enough to repay loading tiles into local memory ({spread})"
    return "direct", f"it is too small or too narrow to repay GEMM's tiles ({spread})"
