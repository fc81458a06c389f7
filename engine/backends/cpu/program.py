"""Running a linked schedule."""

import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu import threads
from atrous.engine.backends.cpu.kernels.runner import CACHE_LINE, Table
from atrous.engine.backends.cpu.kernels.target import NAME, OVERREAD
from atrous.engine.backends.cpu.linking import Linked, split_address
from atrous.engine.backends.cpu.schedule import (
    ALIGNMENT,
    NumpyStage,
    Schedule,
    aligned,
    aligned_bytes,
    encode,
)
from atrous.engine.host import cpu_name
from atrous.engine.planner import Plan, Value
from atrous.engine.planner.nodes import removed_layers
from atrous.engine.program import Cancelled, Program, Step, StepKind
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_PAGE = 4096  # the smallest that any system has


class _Segment(NamedTuple):
    """Stages with no NumPy step between them."""

    table: int
    threads: int
    start: Array  # the runner's notes on the segment, and on its last stage
    finish: Array


def device_name() -> str:
    return f"{cpu_name()} ({NAME})"


class CpuProgram(Program):
    """Kernels read the caller's arrays, and write the results, where they are."""

    def __init__(self, network: Network, plan: Plan, schedule: Schedule) -> None:
        self._network, self._plan, self._schedule = network, plan, schedule
        produced = (value.storage for value in plan.outputs if not value.is_constant)
        fresh = list(dict.fromkeys(each for each in produced if each not in plan.inputs))
        self._sizes = [(value.info.size, value.info.dtype) for value in fresh]
        # An output that is an input, a constant or an earlier output has no array, and is copied.
        positions = {value: index for index, value in enumerate(fresh, len(plan.inputs))}
        self._results = [(value, positions.pop(value.storage, None)) for value in plan.outputs]
        kept = (placed.value for placed in plan.kept.values() if not placed.value.is_constant)
        self._linked = Linked(
            schedule,
            external=[self._buffer(value) for value in (*plan.inputs, *fresh)],
            lasting=[self._buffer(value) for value in kept],
        )
        self.steps = [*schedule.steps, Step((), "entering and leaving", StepKind.GAP)]
        self.removed = removed_layers(network, self.steps)
        self.device = device_name()
        self.activation_bytes = self._linked.arena.nbytes
        self._kept: dict[Port, Array] = {}
        self._numpy_seconds = np.zeros(len(self.steps))
        self._total_seconds = 0.0
        self._crowding = threads.Crowding()
        self._prepare_runner()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        start = time.perf_counter()
        self._state.fill(0)
        arrays = [*inputs, *(np.empty(size + OVERREAD, kind)[:size] for size, kind in self._sizes)]
        addresses = [array.ctypes.data for array in arrays]
        for index, array in enumerate(inputs):
            if not _is_readable(array, addresses[index]):
                arrays[index] = aligned(array)
                addresses[index] = arrays[index].ctypes.data
        self._linked.bind(arrays, addresses)
        try:
            for segment in self._segments:
                if isinstance(segment, NumpyStage):
                    self._run_in_numpy(segment)
                else:
                    self._run_kernels(segment, start)
                if self._state[0, 0]:
                    raise Cancelled
            for port, placed in self._plan.kept.items():
                self._kept[port] = placed.restore(self._view(placed.value))
            outputs = [
                self._view(value).copy() if index is None else arrays[index].reshape(value.shape)
                for value, index in self._results
            ]
        finally:
            self._linked.unbind()
        self._total_seconds = time.perf_counter() - start
        return outputs

    def step_seconds(self) -> Array:
        """Each stage's time on the wall is shared among its calls, by the time that each took."""
        linked, stages = self._linked, len(self._schedule.stages)
        ends = self._state[1 : 1 + stages, 1]
        starts = np.roll(ends, 1)
        starts[self._first_stages] = self._state[1 + stages :][: len(self._first_stages), 1]
        ticks = np.maximum(linked.records[linked.time_cells], 1)
        busy = np.bincount(linked.call_stages, ticks, stages)
        shares = ticks * np.maximum(ends - starts, 0)[linked.call_stages] / busy[linked.call_stages]
        in_kernels = np.bincount(linked.call_steps, shares, len(self.steps))
        seconds = in_kernels * threads.seconds_per_tick() + self._numpy_seconds
        seconds[-1] = max(self._total_seconds - seconds.sum(), 0)
        return seconds

    def tensor(self, port: Port) -> Array:
        return self._kept[port]

    def cancel(self) -> None:
        self._state[0, 0] = 1

    def _prepare_runner(self) -> None:
        schedule, linked = self._schedule, self._linked
        stages = len(schedule.stages)
        # A cache line each: the cancel flag, stages' finishes, segments' starts, tasks' claims.
        lines = 1 + 2 * stages + int(linked.stage_starts[-1])
        self._state = aligned(np.zeros((lines, CACHE_LINE // 8), np.int64))
        most = min(schedule.threads, threads.pool_size())
        scratch_bytes = -(-(schedule.scratch_bytes + OVERREAD) // ALIGNMENT) * ALIGNMENT
        scratch = schedule.share(aligned_bytes(most * scratch_bytes))
        self._segments: list[NumpyStage | _Segment] = []
        self._first_stages: list[int] = []
        state = self._state.ctypes.data
        kinds = [each if isinstance(each, NumpyStage) else None for each in schedule.stages]
        for in_numpy, group in itertools.groupby(range(stages), kinds.__getitem__):
            if in_numpy:
                self._segments.append(in_numpy)
                continue
            indices = list(group)
            table = Table(
                first_stage=indices[0],
                last_stage=indices[-1] + 1,
                stages=linked.stage_starts.ctypes.data,
                tasks=linked.task_starts.ctypes.data,
                calls=linked.call_addresses.ctypes.data,
                claims=state + (1 + 2 * stages) * CACHE_LINE,
                finishes=state + CACHE_LINE,
                started=state + (1 + stages + len(self._first_stages)) * CACHE_LINE,
                cancelled=state,
                scratch=scratch,
                scratch_bytes=scratch_bytes,
                yield_core=threads.yield_function(),
            )
            widest = max(len(schedule.stages[index]) for index in indices)
            address = schedule.hold(np.frombuffer(encode(table), np.int64))
            start, finish = (
                self._state[1 + stages + len(self._first_stages)],
                self._state[1 + indices[-1]],
            )
            self._segments.append(_Segment(address, max(min(widest, most), 1), start, finish))
            self._first_stages.append(indices[0])

    def _run_kernels(self, segment: _Segment, now: float) -> None:
        count = self._crowding.threads(segment.threads, now)
        threads.run_table(segment.table, count)
        if count > 1 and not self._state[0, 0]:
            working = segment.finish.item(1) - segment.start.item(1)
            tick = threads.seconds_per_tick()
            self._crowding.note(working * tick, (segment.start.item(2) - working) * tick, now)

    def _run_in_numpy(self, stage: NumpyStage) -> None:
        start, node = time.perf_counter(), stage.node
        arrays = [self._view(value) if value else None for value in node.inputs]
        for value, result in zip(node.outputs, node.evaluate(self._network, arrays), strict=True):
            self._view(value)[...] = result
        self._numpy_seconds[stage.step] = time.perf_counter() - start

    def _buffer(self, value: Value) -> int:
        return split_address(self._schedule.address(value))[0]

    def _view(self, value: Value) -> Array:
        if value.is_constant:
            return value.array
        memory = self._linked.memory(self._schedule.address(value), value.info.nbytes)
        return memory.view(value.info.dtype).reshape(value.shape)


def _is_readable(array: Array, address: int) -> bool:
    """Whether kernels can use it as it is. Reading a little past its end must stay on its page."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and -(address + array.nbytes) % _PAGE >= OVERREAD
