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

_LARGEST_COPIED = 64 << 10  # bytes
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
    """Kernels read the caller's large arrays, and write large results, where they are.

    Small ones are copied, which is quicker than finding their addresses.
    """

    def __init__(self, network: Network, plan: Plan, schedule: Schedule) -> None:
        self._network, self._plan, self._schedule = network, plan, schedule
        produced = (value.storage for value in plan.outputs if not value.is_constant)
        fresh = list(dict.fromkeys(each for each in produced if each not in plan.inputs))
        kept = (placed.value for placed in plan.kept.values() if not placed.value.is_constant)
        external = [*plan.inputs, *fresh]
        self._linked = Linked(
            schedule,
            external=[self._buffer(value) for value in external],
            lasting=[self._buffer(value) for value in kept],
        )
        self._large: dict[int, Value] = {}
        for position, value in enumerate(external):
            if value.info.nbytes > _LARGEST_COPIED:
                self._large[position] = value
            else:
                room = aligned(np.zeros(value.shape, value.info.dtype))
                self._linked.bind(position, room, room.ctypes.data)
        small_inputs = (each for each in range(len(plan.inputs)) if each not in self._large)
        self._rooms = [(position, self._linked.bound[position]) for position in small_inputs]
        large = {value: position for position, value in self._large.items()}
        # Where each output lies, if that never changes.
        self._results = [None if y.storage in large else self._view(y) for y in plan.outputs]
        # An output that is an input or an earlier output has no array of its own, and is copied.
        own = {value: large[value] for value in fresh if value in large}
        self._owners = [own.pop(value.storage, None) for value in plan.outputs]
        self.steps = [*schedule.steps, Step((), "entering and leaving", StepKind.GAP)]
        self.removed = removed_layers(network, self.steps)
        self.device = device_name()
        self.activation_bytes = self._linked.arena.nbytes
        self._feeds: list[tuple[memoryview, memoryview]] = []
        self._kept: dict[Port, Array] = {}
        self._numpy_seconds = np.zeros(len(self.steps))
        self._total_seconds = 0.0
        self._crowding = threads.Crowding()
        self._prepare_runner()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        start = time.perf_counter()
        for position, room in self._rooms:
            room[...] = inputs[position]
        if self._large:
            outputs = self._run_with_large(inputs, start)
        else:
            self._run_segments(start)
            outputs = list(map(np.ndarray.copy, self._results))  # type: ignore[arg-type]
        for variable, result in self._feeds:
            variable[:] = result
        self._total_seconds = time.perf_counter() - start
        return outputs

    def keep_state(self, count: int, feeds: Sequence[int]) -> list[Array] | None:
        plan, bound = self._plan, self._linked.bound
        first, given = len(plan.inputs) - count, len(plan.outputs) - len(feeds)
        pairs = [(first + feed, y) for feed, y in zip(feeds, plan.outputs[given:], strict=True)]
        if any(each.info.nbytes > _LARGEST_COPIED for each in plan.inputs[first:]) or any(
            y.storage in plan.inputs[first:]  # it could be replaced before it is copied
            or y.storage in self._large.values()
            or y.is_constant
            or (y.shape, y.info.dtype) != (bound[position].shape, bound[position].dtype)
            for position, y in pairs
        ):
            return None
        self._feeds = [(_octets(bound[position]), _octets(self._view(y))) for position, y in pairs]
        self._rooms = [each for each in self._rooms if each[0] < first]
        del self._results[given:]
        return bound[first : first + count]

    def _run_with_large(self, inputs: Sequence[Array], start: float) -> list[Array]:
        linked = self._linked
        try:
            for position, value in self._large.items():
                is_input = position < len(self._plan.inputs)
                array = inputs[position] if is_input else _blank(value)
                address = array.ctypes.data
                if is_input and not _is_readable(array, address):
                    array = aligned(array)
                    address = array.ctypes.data
                linked.bind(position, array, address)
            self._run_segments(start)
            return [
                (self._view(value) if view is None else view).copy()
                if owner is None
                else linked.bound[owner].reshape(value.shape)
                for value, view, owner in zip(
                    self._plan.outputs, self._results, self._owners, strict=False
                )
            ]
        finally:
            linked.unbind(self._large)

    def _run_segments(self, start: float) -> None:
        state, schedule = self._state_bytes, self._schedule
        state[:] = self._zeros
        for segment in self._segments:
            if isinstance(segment, NumpyStage):
                self._run_in_numpy(segment)
            elif segment.threads == 1:
                threads.alone()(segment.table, 0)
            else:
                self._run_kernels(segment, start)
            if schedule.faults and (fault := schedule.fault.item()):
                schedule.fault.fill(0)
                raise self._network.error(*schedule.faults[fault - 1])
            if state[0]:
                raise Cancelled
        if kept := self._plan.kept:
            self._kept = {at: each.restore(self._view(each.value)) for at, each in kept.items()}

    def step_seconds(self) -> Array:
        """Each stage's time on the wall is shared among its calls, by the time that each took."""
        linked, stages = self._linked, len(self._linked.stages)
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
        self._state_bytes[0] = 1

    def _prepare_runner(self) -> None:
        schedule, linked = self._schedule, self._linked
        stages = len(linked.stages)
        # A cache line each: the cancel flag, stages' finishes, segments' starts, tasks' claims.
        lines = 1 + 2 * stages + int(linked.stage_starts[-1])
        self._state = aligned(np.zeros((lines, CACHE_LINE // 8), np.int64))
        self._state_bytes, self._zeros = _octets(self._state), bytes(self._state.nbytes)
        most = min(schedule.threads, threads.pool_size())
        scratch_bytes = -(-(schedule.scratch_bytes + OVERREAD) // ALIGNMENT) * ALIGNMENT
        scratch = schedule.share(aligned_bytes(most * scratch_bytes))
        self._segments: list[NumpyStage | _Segment] = []
        self._first_stages: list[int] = []
        state = self._state.ctypes.data
        kinds = [each if isinstance(each, NumpyStage) else None for each in linked.stages]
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
            widest = max(len(linked.stages[index]) for index in indices)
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


def _octets(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _blank(value: Value) -> Array:
    """Room for a result. As NumPy aligns it, every other vector could straddle two cache lines."""
    size = value.info.nbytes
    raw = np.empty(size + ALIGNMENT + OVERREAD, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(value.info.dtype)


def _is_readable(array: Array, address: int) -> bool:
    """Whether kernels can use it as it is. Reading a little past its end must stay on its page."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and -(address + array.nbytes) % _PAGE >= OVERREAD
