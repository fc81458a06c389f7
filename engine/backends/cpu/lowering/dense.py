"""Convolutions, dense layers and transposed convolutions, as tiled matrix products."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels import TILES, address, dense
from atrous.engine.backends.cpu.kernels.dense import Product
from atrous.engine.backends.cpu.kernels.target import DOT_DEPTH, LANES
from atrous.engine.backends.cpu.lowering import weights
from atrous.engine.backends.cpu.lowering.codes import bounds, codec, is_byte, zeros
from atrous.engine.backends.cpu.lowering.epilogue import Epilogue
from atrous.engine.backends.cpu.lowering.images import (
    OUTSIDE,
    Geometry,
    Image,
    column_offsets,
    inside,
    row_offsets,
    share_inside,
    transposed_positions,
)
from atrous.engine.backends.cpu.lowering.views import side_by_side
from atrous.engine.backends.cpu.schedule import Call, Schedule, Task, calls_for, cuts
from atrous.engine.planner import Node
from atrous.schema.layers.geometry import Window
from atrous.schema.tensors import Array

_FIRST_LEVEL = 16 << 10  # bytes of activations in a block, when the weights are small
_SECOND_LEVEL = 192 << 10
_BYTES_PER_CYCLE = 10  # from the shared cache
_LARGEST_PANEL = 600 << 10  # bytes of weights; it and the next must fit the second-level cache
_MOST_REGIONS = 9  # each has its own copy of the weights

# Along one axis: some outputs, the taps that reach them, and the input under each pair.
_Part = tuple[Array, Array, Array]


class Tile(NamedTuple):
    """The sums that a product keeps in registers."""

    rows: int
    registers: int

    @property
    def width(self) -> int:
        return self.registers * LANES

    def cycles(self, pixels: int, channels: int, steps: int) -> float:
        """Two multiply-adds or two loads a cycle, four cycles' latency, and the tile's two ends."""
        sums = self.rows * self.registers
        step = max(sums / 2, (self.rows + self.registers + 1) / 2, 4) + 0.25
        if steps * self.width * 4 > _LARGEST_PANEL:
            step = max(step, self.width * 4 / _BYTES_PER_CYCLE)
        tiles = math.ceil(pixels / self.rows) * math.ceil(channels / self.width)
        return tiles * (steps * step + 1.5 * sums + 16)


@functools.lru_cache(4096)
def best_tile(pixels: int, channels: int, steps: int) -> Tile:
    return min(map(Tile._make, TILES), key=lambda tile: tile.cycles(pixels, channels, steps))


def block_size(tile: Tile, pixels: int, pixel_bytes: int, weight_bytes: int) -> int:
    """Every block reads all the weights, so large weights call for large blocks."""
    budget = min(max(2 * weight_bytes, _FIRST_LEVEL), _SECOND_LEVEL)
    most = min(max(budget // pixel_bytes, 4 * tile.rows), 256)
    return math.ceil(pixels / math.ceil(pixels / most) / tile.rows) * tile.rows


def lookahead(tile: Tile, block: int) -> int:
    """The next panel of weights arrives while this one is in use."""
    return math.ceil(tile.width * 4 * tile.rows / block)


class Taps(NamedTuple):
    """What a product reads for each output pixel."""

    source: Image
    rows: Array  # numbers [output row, kernel row]
    columns: Array  # positions [output column, kernel column]
    channels: int  # read at each tap
    selection: weights.Selection = weights.ALL_TAPS


class Convolution:
    """One matrix product, which can be asked for any part of its output."""

    def __init__(
        self, schedule: Schedule, node: Node, taps: Taps, target: Image, pixels_per_call: int
    ) -> None:
        self.schedule, self.node, self.target = schedule, node, target
        self.step = len(schedule.steps) - 1
        self.groups: int = getattr(node.op, "groups", 1)
        self.channels = node.y.shape[-1] // self.groups
        self.pixels: int = len(taps.rows) * len(taps.columns)
        self.epilogue = Epilogue.of(schedule, node)
        count = taps.rows.shape[1] * taps.columns.shape[1]
        forced_gemm = schedule.methods.get(node.layers[0]) == "gemm" and count > 1
        self.packs = is_byte(node.x) or forced_gemm
        self.steps = math.ceil(count * taps.channels / (DOT_DEPTH if is_byte(node.x) else 1))
        self.tile: Tile = best_tile(pixels_per_call, self.channels, self.steps)
        self.depth = taps.channels
        self.has_few = self._has_few_filters(taps)
        if self.has_few:
            self.tile = Tile(dense.FEW_ROWS, 1)
        self.weight_bytes: int = self.steps * self.channels * 4
        self.input_bytes: int = self.steps * 4 if self.packs else taps.source.pitch
        self.template = self._template(taps, pixels_per_call)

    @property
    def cycles(self) -> float:
        return self.groups * self.tile.cycles(self.pixels, self.channels, self.steps)

    def calls(self, first: int, last: int, low: int, high: int, **changes: int) -> Iterator[Call]:
        """For these pixels, and the channels from ``low`` to ``high`` of each group."""
        base = self.template._replace(
            first=first, last=last, first_channel=low, last_channel=high, **changes
        )
        for part in (
            map(functools.partial(self._group, base), range(self.groups)) if self.packs else [base]
        ):
            yield self.schedule.call(address(dense.convolve), part, self.step)

    def rows(self, first: int, last: int, source: int, target: int) -> Iterator[Call]:
        width = self.target.width
        yield from self.calls(
            first * width, last * width, 0, self.channels, source=source, target=target
        )
        if self.epilogue:
            yield from self.epilogue.rows(self.target._replace(address=target), first, last)

    def tasks(self, *, finished: bool = True) -> list[Task]:
        pixel_parts, channel_parts = self._best_split()
        pixel_ranges = cuts(0, self.pixels, pixel_parts, self.tile.rows)
        channel_ranges = cuts(0, self.channels, channel_parts, self.tile.width)
        pieces = calls_for(self.cycles / (len(pixel_ranges) * len(channel_ranges)))
        if self.epilogue:
            pieces = max(pieces, self.node.y.info.nbytes // (_SECOND_LEVEL * pixel_parts))
        tasks = []
        for pixels, (low, high) in itertools.product(pixel_ranges, channel_ranges):
            task: Task = []
            for first, last in cuts(*pixels, pieces, self.template.block):
                task += self.calls(first, last, low, high)
                if self.epilogue and finished:
                    end = high * self.groups
                    task += self.epilogue.pixels(self.target, first, last, low, end)
            tasks.append(task)
        return tasks

    def _has_few_filters(self, taps: Taps) -> bool:
        """Whether vectors of input channels beat vectors that the filters would barely fill."""
        if (
            self.packs
            or self.groups > 1
            or self.node.residual
            or self.pixels < 256
            or not self.steps
        ):
            return False
        vectors = self.steps // taps.channels * math.ceil(taps.channels / LANES)
        return self.channels < LANES and self.channels * (2 * vectors + 6) < self.steps + 4

    def _best_split(self) -> tuple[int, int]:
        """Dividing the pixels, each thread reads all weights; dividing channels, all inputs."""
        parts = self.schedule.tasks_for(self.cycles)

        def cycles(split: tuple[int, int]) -> float:
            pixels, channels = (
                math.ceil(self.pixels / split[0]),
                math.ceil(self.channels / split[1]),
            )
            traffic = self.weight_bytes / split[1] + 2 * pixels * self.input_bytes
            return self.tile.cycles(pixels, channels, self.steps) + traffic / _BYTES_PER_CYCLE

        most = parts if self.groups == 1 else 1
        return min(((parts // each, each) for each in range(1, most + 1)), key=cycles)

    def _group(self, base: Product, group: int) -> Product:
        """Packed inputs hold one group, so each group is a product of its own."""
        filters = group * base.panels * self.tile.width * 4
        return base._replace(
            source=base.source + group * base.tap_bytes,
            target=base.target + group * self.channels * self.node.y.info.dtype.itemsize,
            weights=base.weights + filters * self.steps,
            bias=base.bias + filters,
            scale=base.scale + filters,
            shift=base.shift + filters,
        )

    def _template(self, taps: Taps, pixels_per_call: int) -> Product:
        schedule, node, tile = self.schedule, self.node, self.tile
        count = taps.rows.shape[1] * taps.columns.shape[1]
        tap_bytes = taps.channels * node.x.info.dtype.itemsize
        packed_bytes = max(self.steps * 4, 4) if self.packs else 0
        pixel_bytes = self.input_bytes + node.y.shape[-1] * node.y.info.dtype.itemsize
        block = block_size(tile, pixels_per_call, pixel_bytes, self.weight_bytes)
        edges = self._edges(taps, tap_bytes)
        copied = tap_bytes if edges else 0
        schedule.need_scratch(dense.scratch_bytes(block, max(count, 1), copied, packed_bytes))
        lowest, highest = bounds(node.result, node.activation)
        columns = column_offsets(taps.columns.T, taps.source.width, taps.source.pitch)
        fields = self.numbers(taps.selection)
        if "padding" not in fields:
            fields["padding"] = schedule.hold(zeros(node.x.info, taps.channels * self.groups))
        return Product(
            tile_rows=tile.rows,
            block=block,
            width=len(taps.columns),
            source=taps.source.address,
            rows=schedule.table(row_offsets(taps.source, taps.rows)),
            columns=schedule.table(columns),
            kernel_height=taps.rows.shape[1],
            kernel_width=taps.columns.shape[1],
            tap_bytes=tap_bytes,
            packed_bytes=packed_bytes,
            target=self.target.address,
            target_rows=schedule.table(self.target.rows),
            target_pitch=self.target.pitch,
            residual=schedule.address(node.residual) if node.residual else 0,
            residual_channels=node.residual.shape[-1] if node.residual else 0,
            groups=1 if self.packs else self.groups,
            group_depth=taps.channels,
            last_channel=self.channels,
            channels=self.channels,
            taps=1 if self.packs else count,
            depth=self.steps if self.packs else taps.channels,
            panels=math.ceil(self.channels / tile.width),
            lookahead=lookahead(tile, block),
            lowest=lowest,
            highest=highest,
            **edges,
            **fields,
        )

    def _edges(self, taps: Taps, tap_bytes: int) -> dict[str, int]:
        source = taps.source
        if tap_bytes <= source.pitch:
            return {}
        starts, row_bytes = taps.columns[:, 0] * source.pitch, source.width * source.pitch
        return {
            "starts": self.schedule.table(starts),
            "inside_from": int((starts < 0).sum()),
            "inside_to": int((starts + tap_bytes <= row_bytes).sum()),
            "row_bytes": row_bytes,
        }

    def numbers(self, selection: weights.Selection) -> dict[str, int]:
        """The arguments that depend on the types: the tile kernel, and its weights."""
        schedule, node, width = self.schedule, self.node, self.tile.width
        if self.has_few:
            return {
                "multiply": address(dense.multiply_few),
                "weights": schedule.hold(weights.in_vectors(node, selection, self.depth)),
                "bias": schedule.hold(weights.real_bias(node)),
            }
        if not is_byte(node.x):
            bias = weights.per_filter(weights.real_bias(node), self.groups, width)
            panels = weights.float_panels(node, self.groups, width, selection)
            return {
                "multiply": address(dense.multiply, *self.tile, False),
                "weights": schedule.share(panels),
                "bias": schedule.hold(bias),
            }
        integers = weights.integer_panels(node, self.groups, width, selection)
        return {
            "multiply": address(dense.multiply, *self.tile, True),
            "weights": schedule.share(integers.panels),
            "bias": schedule.hold(integers.start),
            "scale": schedule.hold(integers.scale),
            "shift": schedule.hold(integers.shift),
            "weight_offset": integers.offset,
            "quantized": 1,
            "source_flip": codec(node.x.info).flip,
            "target_zero": codec(node.result).zero_point,
        }


def taps_of(geometry: Geometry, source: Image) -> Taps:
    """With few channels, as in RGB, a whole kernel row is read as one deep tap."""
    window, depth = geometry.window, geometry.inputs // geometry.groups
    rows, columns = geometry.input_rows(), window.positions(1)
    if geometry.groups == 1 and source.pitch < 16 and window.dilation[1] == 1:
        return Taps(source, rows, columns[:, :1], depth * window.kernel[1])
    return Taps(source, rows, columns, depth)


def lower(schedule: Schedule, node: Node, geometry: Geometry | None = None) -> None:
    geometry = geometry or Geometry.of(node)
    taps = taps_of(geometry, geometry.source(schedule, node.x))
    target = geometry.target(schedule, node.y)
    if not (is_byte(node.x) and _pays_in_regions(geometry, taps)):
        schedule.stage(Convolution(schedule, node, taps, target, geometry.pixels).tasks())
        return
    down, across = (_regions(geometry.window, axis) for axis in (0, 1))
    _in_parts(schedule, node, itertools.product(down, across), 1)


def share_of_taps(window: Window) -> float:
    """Roughly how many of its taps the float kernel computes. It skips whole tiles only."""
    across = share_inside(window, 1)
    across = min(across + (across < 1) * 3 / window.output[1], 1)
    return max(share_inside(window, 0) * across, 1e-3)


def _pays_in_regions(geometry: Geometry, taps: Taps) -> bool:
    """Packed inputs cannot skip a tap, so each region of the output takes only those it reads."""
    window = geometry.window
    if max(window.dilation) == 1 or geometry.pixels < 64 or taps.channels < 16:
        return False
    if not all(inside(window, axis).any(1).all() for axis in (0, 1)):
        return False
    is_sparse = share_inside(window, 0) * share_inside(window, 1) < 0.85
    return is_sparse and len(_regions(window, 0)) * len(_regions(window, 1)) <= _MOST_REGIONS


def _regions(window: Window, axis: int) -> list[_Part]:
    """The runs of outputs whose taps in the image are the same."""
    reads, positions = inside(window, axis), window.positions(axis)
    runs = np.split(np.arange(len(reads)), np.flatnonzero(np.diff(reads, axis=0).any(1)) + 1)
    return [(run, np.flatnonzero(reads[run[0]]), positions[run][:, reads[run[0]]]) for run in runs]


def lower_transposed(schedule: Schedule, node: Node) -> None:
    """Each phase of the output is an ordinary convolution with some of the taps."""
    window = Geometry.of(node).window
    phases = itertools.product(_phases(window, 0), _phases(window, 1))
    _in_parts(schedule, node, phases, window.stride[1])


def _in_parts(
    schedule: Schedule, node: Node, parts: Iterable[tuple[_Part, _Part]], column_step: int
) -> None:
    """A product for each pair of a part of the rows and a part of the columns."""
    geometry = Geometry.of(node)
    window = geometry.window
    source, whole = geometry.source(schedule, node.x), geometry.target(schedule, node.y)
    groups = []
    for (rows, kernel_rows, reads), (columns, kernel_columns, positions) in parts:

        def select(kernel: Array, ys: Array = kernel_rows, xs: Array = kernel_columns) -> Array:
            return kernel[:, ys][:, :, xs]

        selection = ((kernel_rows.tobytes(), kernel_columns.tobytes()), select)
        numbers = geometry.row_numbers(reads, window.image[0])
        taps = Taps(source, numbers, positions, geometry.inputs // geometry.groups, selection)
        target = Image(
            whole.address + int(columns[0]) * whole.pitch,
            whole.rows[geometry.row_numbers(rows, window.output[0])],
            len(columns),
            whole.pitch * column_step,
        )
        phase = Convolution(schedule, node, taps, target, len(numbers) * len(columns))
        groups.append(phase.tasks(finished=False))
    schedule.stage(side_by_side(groups))
    if epilogue := Epilogue.of(schedule, node):
        epilogue.whole(whole, whole)


def _phases(window: Window, axis: int) -> list[_Part]:
    """Outputs that are a stride apart."""
    stride, positions = window.stride[axis], transposed_positions(window, axis)
    phases = []
    for first in range(min(stride, window.output[axis])):
        outputs = np.arange(first, window.output[axis], stride)
        reaching = np.flatnonzero(positions[first] != OUTSIDE)
        phases.append((outputs, reaching, positions[outputs][:, reaching]))
    return phases
