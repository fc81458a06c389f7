"""From a schedule to the tables that the runner reads, and the memory that they point into."""

import itertools
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from atrous.engine.backends.cpu.schedule import (
    ALIGNMENT,
    OFFSET_BITS,
    SYMBOLIC,
    NumpyStage,
    Schedule,
    Task,
    aligned_bytes,
)
from atrous.engine.planner.buffers import Lifetime, pack_buffers
from atrous.schema.tensors import Array


def split_address(symbolic: int) -> tuple[int, int]:
    """The buffer's number, and the offset into it."""
    return divmod(symbolic - SYMBOLIC, 1 << OFFSET_BITS)


def _starts(lengths: Sequence[int]) -> Array:
    return np.array([0, *itertools.accumulate(lengths)], np.int64)


def _tasks(stages: Sequence[list[Task] | NumpyStage]) -> list[list[Task]]:
    return [[] if isinstance(each, NumpyStage) else each for each in stages]


def _joined(stages: Sequence[list[Task] | NumpyStage]) -> list[list[Task] | NumpyStage]:
    """Stages of one task that follow each other are one: there is nobody to wait for."""
    joined: list[list[Task] | NumpyStage] = []
    for alone, run in itertools.groupby(stages, lambda x: isinstance(x, list) and len(x) <= 1):
        if alone:
            joined.append(
                [[call for stage in _tasks(list(run)) for task in stage for call in task]]
            )
        else:
            joined += run
    return joined


class Linked:
    """``external`` buffers are the inputs and results, whose arrays ``bind`` supplies.

    ``lasting`` buffers keep their contents until the end of a run.
    """

    def __init__(
        self, schedule: Schedule, external: Sequence[int], lasting: Collection[int]
    ) -> None:
        self.stages = _joined(schedule.stages)
        stages = _tasks(self.stages)
        tasks = [task for stage in stages for task in stage]
        calls = [call for task in tasks for call in task]
        self.records = np.frombuffer(bytearray().join(call.record for call in calls), np.int64)
        starts = _starts([len(call.record) // 8 for call in calls])
        self.stage_starts = _starts([len(stage) for stage in stages])
        self.task_starts = _starts([len(task) for task in tasks])
        self.call_addresses = self.records.ctypes.data + starts[:-1] * 8
        self.time_cells = starts[:-1] + 1
        self.call_steps = np.array([call.step for call in calls], np.int64)
        calls_per_stage = np.diff(self.task_starts[self.stage_starts])
        self.call_stages = np.repeat(np.arange(len(stages)), calls_per_stage)

        cells = np.flatnonzero(self.records >= SYMBOLIC)
        buffers, offsets = np.divmod(self.records[cells] - SYMBOLIC, 1 << OFFSET_BITS)
        planned = [sum(map(len, stage)) for stage in _tasks(schedule.stages)]
        moments = np.repeat(np.arange(len(planned)), planned)  # of each call, before joining
        mentions = moments[np.searchsorted(starts, cells, "right") - 1]
        self._allocate(schedule, buffers, mentions, external, lasting)
        self.records[cells] = self.arena.ctypes.data + self._offsets[buffers] + offsets

        self._external = {buffer: position for position, buffer in enumerate(external)}
        self.bound: list[Array] = [self.arena[:0]] * len(external)
        self._addresses = [0] * len(external)
        self._patches = [(cells[buffers == each], offsets[buffers == each]) for each in external]

    def bind(self, position: int, array: Array, address: int) -> None:
        self.bound[position] = array
        if address != self._addresses[position]:  # the allocator tends to give the same again
            cells, offsets = self._patches[position]
            self.records[cells] = offsets + address
            self._addresses[position] = address

    def unbind(self, positions: Iterable[int]) -> None:
        for position in positions:
            self.bound[position] = self.arena[:0]

    def memory(self, symbolic: int, size: int) -> Array:
        buffer, offset = split_address(symbolic)
        if buffer in self._external:
            return self.bound[self._external[buffer]].reshape(-1).view(np.uint8)[offset:][:size]
        start = self._offsets[buffer] + offset
        return self.arena[start : start + size]

    def _allocate(
        self,
        schedule: Schedule,
        buffers: Array,
        mentions: Array,
        external: Sequence[int],
        lasting: Collection[int],
    ) -> None:
        end = len(schedule.stages)
        touched = [(buffer, end) for buffer in lasting] + [
            (split_address(schedule.address(value))[0], index)
            for index, stage in enumerate(schedule.stages)
            if isinstance(stage, NumpyStage)
            for value in (*stage.node.operands, *stage.node.outputs)
            if not value.is_constant
        ]
        pairs = np.vstack([np.column_stack([buffers, mentions]), np.reshape(touched, (-1, 2))])
        which, when = pairs.astype(np.int64).T
        first, last = np.full(len(schedule.sizes), end), np.full(len(schedule.sizes), -1)
        np.minimum.at(first, which, when)
        np.maximum.at(last, which, when)
        last[list(external)] = -1
        used = np.flatnonzero(last >= 0)
        lifetimes = [Lifetime(schedule.sizes[each], first[each], last[each]) for each in used]
        self._offsets = np.zeros(len(schedule.sizes), np.int64)
        self._offsets[used], size = pack_buffers(lifetimes, ALIGNMENT)
        self.arena = aligned_bytes(size)
