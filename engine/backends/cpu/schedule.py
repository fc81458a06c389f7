"""What lowering produces: stages of kernel calls, with NumPy steps between them.

Tensors have symbolic addresses until the schedule is linked. Linking sees which stages mention
each of them, so a tensor that was fused away takes no memory, and the others share an arena.
"""

import functools
import itertools
import struct
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels.target import OVERREAD
from atrous.engine.planner import Node, Value
from atrous.engine.program import Step
from atrous.schema.ir.graph import LayerId
from atrous.schema.tensors import Array

ALIGNMENT = 64
SYMBOLIC = 1 << 62  # plus the buffer's number, shifted, plus an offset
OFFSET_BITS = 38

_SMALLEST_TASK = 4000  # cycles; less work does not pay for the wait at the end of a stage
_LONGEST_CALL = 20_000_000  # cycles; a run can be cancelled between calls


class Call(NamedTuple):
    """One call of a kernel."""

    step: int
    record: bytes  # the kernel's address, room for its time, and its arguments


Task = list[Call]


class NumpyStage(NamedTuple):
    """A step that NumPy runs."""

    step: int
    node: Node


class Placement(NamedTuple):
    """A tensor that is written straight into a concatenation."""

    whole: Value
    offset: int
    pitch: int | None  # bytes from pixel to pixel, if its channels are a part of the whole's


def aligned_bytes(size: int) -> Array:
    raw = np.zeros(size + ALIGNMENT + OVERREAD, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def aligned(array: Array) -> Array:
    """A copy that kernels may read: contiguous, aligned and with room behind it."""
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def encode(arguments: tuple[int | float, ...]) -> bytes:
    """A kernel's NamedTuple, as ``machine.read`` expects it."""
    return _layout(type(arguments)).pack(*arguments)


@functools.cache
def _layout(record: type) -> struct.Struct:
    hints = typing.get_type_hints(record).values()
    return struct.Struct("=" + "".join("f4x" if hint is float else "q" for hint in hints))


def cuts(first: int, last: int, parts: int, step: int = 1) -> list[tuple[int, int]]:
    """At most ``parts`` ranges of nearly equal length, cut at multiples of ``step``."""
    units = -(-(last - first) // step)
    edges = [min(first + -(-units * part // parts) * step, last) for part in range(parts + 1)]
    return [(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]


def calls_for(cycles: float) -> int:
    return int(cycles // _LONGEST_CALL) + 1


@dataclass
class Schedule:
    """A plan's kernel calls, as they are lowered."""

    threads: int
    methods: Mapping[LayerId, str] = field(default_factory=dict)
    placements: dict[Value, Placement] = field(default_factory=dict)
    spare_bytes: Mapping[LayerId, int] = field(default_factory=dict)  # for a layer's workspace
    steps: list[Step] = field(default_factory=list)
    stages: list[list[Task] | NumpyStage] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of each buffer
    held: list[Array] = field(default_factory=list)
    scratch_bytes: int = 0
    faults: list[tuple[LayerId, str]] = field(default_factory=list)  # that kernels may report
    fault: Array = field(default_factory=lambda: np.zeros(1, np.int64))  # the first one's number
    _addresses: dict[Value, int] = field(default_factory=dict)

    def begin(self, step: Step) -> int:
        """Calls made from now on belong to this step."""
        self.steps.append(step)
        return len(self.steps) - 1

    def address(self, value: Value) -> int:
        storage, offset = value.storage, 0
        while storage in self.placements:
            offset += self.placements[storage].offset
            storage = self.placements[storage].whole
        if storage not in self._addresses:
            is_constant = storage.is_constant
            found = self.hold(storage.array) if is_constant else self.temporary(storage.info.nbytes)
            self._addresses[storage] = found
        return self._addresses[storage] + offset

    def pitch(self, value: Value) -> int:
        """Bytes from one pixel to the next."""
        placement = self.placements.get(value.storage)
        return (placement and placement.pitch) or value.shape[-1] * value.info.dtype.itemsize

    def temporary(self, size: int) -> int:
        self.sizes.append(size)
        return SYMBOLIC + ((len(self.sizes) - 1) << OFFSET_BITS)

    def hold(self, array: Array) -> int:
        return self.share(aligned(array))

    def share(self, array: Array) -> int:
        """The address of an array from ``aligned``, which other plans may use too."""
        self.held.append(array)
        return int(array.ctypes.data)

    def table(self, offsets: Array) -> int:
        return self.hold(offsets.astype(np.int64, copy=False))

    def need_scratch(self, size: int) -> None:
        self.scratch_bytes = max(self.scratch_bytes, size)

    def possible_fault(self, layer: LayerId, message: str) -> int:
        """The number that a kernel writes into ``fault``, to end the run with this error."""
        self.faults.append((layer, message))
        return len(self.faults)

    def call(self, kernel: int, arguments: tuple[int | float, ...], step: int = -1) -> Call:
        record = struct.pack("=qq", kernel, 0) + encode(arguments)
        return Call(step % len(self.steps), record)

    def stage(self, tasks: Sequence[Task]) -> None:
        """Tasks that may run at the same time, after all earlier stages."""
        self.stages.append([task for task in tasks if task])

    def tasks_for(self, cycles: float) -> int:
        return int(min(max(cycles // _SMALLEST_TASK, 1), self.threads))

    def shares(self, count: int, cycles: float, step: int = 1) -> list[list[tuple[int, int]]]:
        """``range(count)``, which takes ``cycles`` in all, cut into tasks and those into calls."""
        tasks = cuts(0, count, self.tasks_for(cycles), step)
        return [cuts(*task, calls_for(cycles / len(tasks)), step) for task in tasks]

    def spread(
        self,
        kernel: int,
        part: Callable[[int, int], tuple[int | float, ...]],
        count: int,
        cycles: float,
        step: int = 1,
    ) -> None:
        """A stage of one kernel, whose arguments for each of those ranges come from ``part``."""
        shares = self.shares(count, cycles, step)
        self.stage([[self.call(kernel, part(*each)) for each in task] for task in shares])
