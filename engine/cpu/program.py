"""Running a linked schedule."""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from atrous.engine.cpu import threads
from atrous.engine.cpu.kernels.runner import CACHE_LINE, Table
from atrous.engine.cpu.kernels.target import NAME, OVERREAD
from atrous.engine.cpu.linking import Linked, split_address
from atrous.engine.cpu.schedule import (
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
from atrous.schema.graph import Port
from atrous.schema.network import Network
from atrous.schema.tensors import Array

_PAGE = 4096  # the smallest that any system has


def device_name() -> str:
    return f"{cpu_name()} ({NAME})"


class CpuProgram(Program):
    """Kernels read the caller's arrays, and write the results, where they are."""

    def __init__(self, network: Network, plan: Plan, schedule: Schedule) -> None:
        self._network, self._plan, self._schedule = network, plan, schedule
        produced = (value.storage for value in plan.outputs if not value.is_constant)
        self._fresh = list(dict.fromkeys(each for each in produced if each not in plan.inputs))
        kept = (placed.value for placed in plan.kept.values() if not placed.value.is_constant)
        self._linked = Linked(
            schedule,
            external=[self._buffer(value) for value in (*plan.inputs, *self._fresh)],
            lasting=[self._buffer(value) for value in kept],
        )
        self.steps = [*schedule.steps, Step((), "arrays in and out", StepKind.CONVERSION)]
        self.removed = removed_layers(network, self.steps)
        self.device = device_name()
        self.activation_bytes = self._linked.arena.nbytes
        self._kept: dict[Port, Array] = {}
        self._python_seconds = np.zeros(len(self.steps))
        self._prepare_runner()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        start = time.perf_counter()
        self._state.fill(0)
        results = {value: _new_array(value) for value in self._fresh}
        self._linked.bind([*map(_readable, inputs), *results.values()])
        try:
            working = time.perf_counter()
            for segment in self._segments:
                if isinstance(segment, NumpyStage):
                    self._run_in_numpy(segment)
                else:
                    threads.run_table(*segment)
                if self._state[0, 0]:
                    raise Cancelled
            done = time.perf_counter()
            kept = self._plan.kept.items()
            self._kept = {port: placed.restore(self._view(placed.value)) for port, placed in kept}
            outputs = [
                results.pop(value.storage).reshape(value.shape)
                if value.storage in results
                else self._view(value).copy()
                for value in self._plan.outputs
            ]
        finally:
            self._linked.unbind()
        self._python_seconds[-1] = working - start + time.perf_counter() - done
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
        return in_kernels * threads.seconds_per_tick() + self._python_seconds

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
        self._segments: list[NumpyStage | tuple[int, int]] = []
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
            self._segments.append((address, max(min(widest, most), 1)))
            self._first_stages.append(indices[0])

    def _run_in_numpy(self, stage: NumpyStage) -> None:
        start, node = time.perf_counter(), stage.node
        arrays = [self._view(value) if value else None for value in node.inputs]
        for value, result in zip(node.outputs, node.evaluate(self._network, arrays), strict=True):
            self._view(value)[...] = result
        self._python_seconds[stage.step] = time.perf_counter() - start

    def _buffer(self, value: Value) -> int:
        return split_address(self._schedule.address(value))[0]

    def _view(self, value: Value) -> Array:
        if value.is_constant:
            return value.array
        memory = self._linked.memory(self._schedule.address(value), value.info.nbytes)
        return memory.view(value.info.dtype).reshape(value.shape)


def _new_array(value: Value) -> Array:
    return np.empty(value.info.size + OVERREAD, value.info.dtype)[: value.info.size]


def _readable(array: Array) -> Array:
    """The array itself, if reading a little past its end stays within its last page."""
    room = -(array.ctypes.data + array.nbytes) % _PAGE
    usable = array.flags.c_contiguous and array.flags.aligned and room >= OVERREAD
    return array if usable else aligned(array)
