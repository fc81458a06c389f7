"""3×3 convolutions of stride 1 by Winograd's F(4×4, 3×3): a quarter of the multiplications."""

import math
import sys

import numpy as np

from atrous.engine.backends.cpu.kernels import address, dense, winograd
from atrous.engine.backends.cpu.kernels.dense import Product
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.kernels.winograd import Tiles
from atrous.engine.backends.cpu.lowering import weights
from atrous.engine.backends.cpu.lowering.codes import bounds, is_float
from atrous.engine.backends.cpu.lowering.dense import best_tile, lookahead
from atrous.engine.backends.cpu.lowering.epilogue import Epilogue
from atrous.engine.backends.cpu.lowering.images import Geometry, by_phase, column_offsets, extended
from atrous.engine.backends.cpu.schedule import Call, Schedule, calls_for, cuts
from atrous.engine.planner import Node
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.geometry import Window
from atrous.schema.tensors import Array

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_TRANSFORM = np.kron(_G, _G).astype(np.float32)
_BATCH = 24  # tiles that a thread transforms and multiplies at a time
_CACHED_WEIGHTS = 256 << 10
_TRANSFORM_CYCLES = 170  # of a tile, per register of channels
_BYTES_PER_CYCLE = 5  # at which weights, four times as large as before, arrive from memory


def is_possible(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, Convolution2d)
        and (op.stride, op.groups, node.operand(1).shape[1:3]) == ((1, 1), 1, (3, 3))
        and is_float(node.x)
    )


def _tiles_along(window: Window, axis: int) -> tuple[Array, Array]:
    """Positions [tile, 6] of the inputs, and [tile, 4] of the outputs."""
    ways = (_tiled(*by_phase(window, axis, alternate=each)) for each in (False, True))
    return min(ways, key=lambda way: len(way[0]))


def _tiled(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Each tile starts at a wanted output, so a gap between phases is free where tiles meet."""
    starts: list[int] = []
    for position in np.flatnonzero(outputs >= 0).tolist():
        if not starts or position >= starts[-1] + 4:
            starts.append(position)
    at, length = np.array(starts)[:, None] + np.arange(6), starts[-1] + 6
    return extended(inputs, length)[at], extended(outputs, length)[at[:, :4]]


def cycles(geometry: Geometry) -> float:
    down, across = (len(_tiles_along(geometry.window, axis)[0]) for axis in (0, 1))
    tiles, inputs, outputs = geometry.batch * down * across, geometry.inputs, geometry.outputs
    products = 36 * best_tile(min(tiles, _BATCH), outputs, inputs).cycles(tiles, outputs, inputs)
    registers = math.ceil(inputs / LANES) + math.ceil(outputs / LANES)
    fetching = 36 * inputs * outputs * 4 / _BYTES_PER_CYCLE
    return max(products, fetching) + fetching / 4 + tiles * (registers * _TRANSFORM_CYCLES + 300)


class _Winograd:
    def __init__(self, schedule: Schedule, node: Node, geometry: Geometry) -> None:
        self.schedule, self.node, self.geometry = schedule, node, geometry
        window = geometry.window
        (in_rows, out_rows), (in_columns, out_columns) = (_tiles_along(window, a) for a in (0, 1))
        self.tiles = geometry.batch * len(in_rows) * len(in_columns)
        self.target = geometry.target(schedule, node.y)
        source = geometry.source(schedule, node.x)
        lowest, highest = bounds(node.y.info, node.activation)
        self.forward = self._side(in_rows, in_columns, window.image, geometry.inputs)._replace(
            image=source.address,
            pitch=source.pitch,
            padding=schedule.hold(np.zeros(geometry.inputs, np.float32)),
        )
        self.back = self._side(out_rows, out_columns, window.output, geometry.outputs)._replace(
            image=self.target.address,
            pitch=self.target.pitch,
            bias=schedule.hold(weights.real_bias(node)),
            residual=schedule.address(node.residual) if node.residual else 0,
            residual_channels=node.residual.shape[-1] if node.residual else 0,
            lowest=lowest,
            highest=highest,
        )
        self.epilogue = Epilogue.of(schedule, node)
        if self.epilogue:
            self.pixels, self.pixels_before = self._pixels_by_tile(out_rows, out_columns)
        room = self._room()
        # With few tiles, the threads share them and divide the 36 products.
        self.is_shared = self.tiles <= min(max(12 * schedule.threads, _BATCH), room)
        self.batch = self.tiles if self.is_shared else min(max(room // schedule.threads, 6), _BATCH)
        self.tile = best_tile(self.batch, self.back.padded_channels, geometry.inputs)
        self.product = self._product()
        schedule.need_scratch(winograd.SCRATCH_BYTES)

    def stage(self) -> None:
        schedule, work = self.schedule, cycles(self.geometry)
        parts = schedule.tasks_for(work)
        if self.is_shared:
            inputs, outputs = self._buffers()
            ranges = cuts(0, self.tiles, parts)
            schedule.stage([[self._transform(True, *each, inputs, each[0])] for each in ranges])
            schedule.stage(
                [
                    [
                        self._multiply(self.tiles, inputs, outputs, *part)
                        for part in cuts(*task, calls_for(work))
                    ]
                    for task in cuts(0, 36, parts)
                ]
            )
            schedule.stage([self._outputs(*each, outputs, each[0]) for each in ranges])
            return
        tasks = []
        for first, last in cuts(0, self.tiles, parts):
            inputs, outputs = self._buffers()
            task = []
            for start, stop in cuts(first, last, math.ceil((last - first) / self.batch)):
                task.append(self._transform(True, start, stop, inputs))
                task.append(self._multiply(stop - start, inputs, outputs, 0, 36))
                task += self._outputs(start, stop, outputs)
            tasks.append(task)
        schedule.stage(tasks)

    def _outputs(self, first: int, last: int, buffer: int, skipped: int = 0) -> list[Call]:
        calls = [self._transform(False, first, last, buffer, skipped)]
        if self.epilogue:
            entries = self.pixels_before[first], self.pixels_before[last]
            calls.append(self.epilogue.listed(self.target, self.pixels, *entries))
        return calls

    def _pixels_by_tile(self, rows: Array, columns: Array) -> tuple[int, Array]:
        """A table of the output's pixels, tile by tile, and where each tile starts in it."""
        height, width = self.geometry.window.output
        ys, xs = self.geometry.row_numbers(rows, height)[:, None, :, None], columns[:, None]
        inside = (ys >= 0) & (xs >= 0)
        starts = np.concatenate([[0], inside.sum((2, 3)).cumsum()])
        return self.schedule.table((np.maximum(ys, 0) * width + xs)[inside]), starts

    def _room(self) -> int:
        """How many transformed tiles may be in memory at once."""
        if 36 * self.geometry.inputs * self.geometry.outputs * 4 > _CACHED_WEIGHTS:
            return sys.maxsize  # smaller batches would each fetch the weights again
        spare = self.schedule.spare_bytes.get(self.node.layers[0], 0)
        return spare // (self.forward.tile_bytes + self.back.tile_bytes)

    def _side(self, rows: Array, columns: Array, size: tuple[int, ...], channels: int) -> Tiles:
        numbers = self.geometry.row_numbers(rows, size[0])
        padded = channels + -channels % LANES
        return Tiles(
            first=0,
            last=0,
            across=len(columns),
            image=0,
            pitch=0,
            rows=self.schedule.table(
                np.where(numbers < 0, numbers, np.maximum(numbers, 0) * size[1])
            ),
            columns=self.schedule.table(column_offsets(columns, size[1], 1)),
            channels=channels,
            transformed=0,
            tile_bytes=36 * padded * 4 + 64,  # the extra line keeps tiles in different cache sets
            padded_channels=padded,
        )

    def _buffers(self) -> tuple[int, int]:
        inputs, outputs = (self.batch * side.tile_bytes for side in (self.forward, self.back))
        return self.schedule.temporary(inputs), self.schedule.temporary(outputs)

    def _transform(self, forward: bool, first: int, last: int, buffer: int, slot: int = 0) -> Call:
        side = self.forward if forward else self.back
        kernel = winograd.winograd_input if forward else winograd.winograd_output
        tiles = side._replace(first=first, last=last, transformed=buffer + slot * side.tile_bytes)
        return self.schedule.call(address(kernel), tiles)

    def _multiply(self, tiles: int, inputs: int, outputs: int, first: int, last: int) -> Call:
        whole = self.product
        part = whole._replace(
            last=tiles,
            groups=last - first,
            source=inputs + first * whole.group_depth * 4,
            target=outputs + first * whole.channels * 4,
            weights=whole.weights + first * whole.panels * self.tile.width * whole.depth * 4,
        )
        return self.schedule.call(address(dense.convolve), part)

    def _product(self) -> Product:
        """A 1×1 convolution in 36 groups, over a row of tiles."""
        schedule, tile, real = self.schedule, self.tile, self.node.operand(1).real()
        outputs = self.back.padded_channels

        def transformed() -> Array:
            taps = np.pad(real, [(0, outputs - len(real)), (0, 0), (0, 0), (0, 0)])
            products = _TRANSFORM @ taps.transpose(1, 2, 0, 3).reshape(9, -1)
            return weights.in_panels(products.reshape(36 * outputs, -1), 36, tile.width)

        panels = math.ceil(outputs / tile.width)
        block = math.ceil(self.batch / tile.rows) * tile.rows
        schedule.need_scratch(dense.scratch_bytes(block))
        origin = schedule.table(np.zeros(1))
        return Product(
            multiply=address(dense.multiply, *tile, False),
            tile_rows=tile.rows,
            block=block,
            width=self.batch,
            rows=origin,
            columns=schedule.table(np.arange(self.batch) * self.forward.tile_bytes),
            target_rows=origin,
            target_pitch=self.back.tile_bytes,
            last_channel=outputs,
            channels=outputs,
            depth=self.geometry.inputs,
            group_depth=self.forward.padded_channels,
            weights=schedule.share(derived(("winograd", tile.width), [real], transformed)),
            panels=panels,
            bias=schedule.hold(np.zeros(36 * panels * tile.width, np.float32)),
            lookahead=lookahead(tile, block),
        )


def lower(schedule: Schedule, node: Node) -> None:
    _Winograd(schedule, node, Geometry.of(node)).stage()
