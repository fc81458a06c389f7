"""Strided views of symbolic memory, and the loops that walk several of them in step."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from atrous.engine.backends.cpu.kernels import address
from atrous.engine.backends.cpu.kernels.copy import Views, copy
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.kernels.transposing import transpose
from atrous.engine.backends.cpu.schedule import Call, Schedule, Task
from atrous.engine.planner import Value
from atrous.engine.planner.matrices import Strided
from atrous.schema.tensors import Dimensions

_WORTH_TRANSPOSING = 4096  # elements


class View(NamedTuple):
    """A strided array at an address."""

    address: int
    shape: Dimensions
    steps: Dimensions  # in bytes
    item_bytes: int

    @classmethod
    def dense(cls, address: int, shape: Dimensions, item_bytes: int) -> "View":
        steps = tuple(math.prod(shape[axis + 1 :]) * item_bytes for axis in range(len(shape)))
        return cls(address, shape, steps, item_bytes)

    @classmethod
    def of(cls, schedule: Schedule, value: Value) -> "View":
        return cls.dense(schedule.address(value), value.shape, value.info.dtype.itemsize)

    @classmethod
    def strided(cls, schedule: Schedule, value: Value, part: Strided) -> "View":
        item = value.info.dtype.itemsize
        steps = tuple(stride * item for stride in part.strides)
        return cls(schedule.address(value) + part.offset * item, part.shape, steps, item)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cut(self, axis: int, part: slice) -> "View":
        taken = range(self.shape[axis])[part]
        shape, steps = list(self.shape), list(self.steps)
        shape[axis], steps[axis] = len(taken), steps[axis] * (taken.step if len(taken) > 1 else 1)
        start = self.address + (taken.start * self.steps[axis] if taken else 0)
        return View(start, tuple(shape), tuple(steps), self.item_bytes)

    def transposed(self, order: Dimensions) -> "View":
        shape, steps = (tuple(each[axis] for axis in order) for each in (self.shape, self.steps))
        return self._replace(shape=shape, steps=steps)

    def broadcast(self, shape: Dimensions) -> "View":
        own = (0 if size == 1 else step for size, step in zip(self.shape, self.steps, strict=True))
        return self._replace(shape=shape, steps=(*[0] * (len(shape) - len(self.shape)), *own))


class Axis(NamedTuple):
    """An axis that several views walk together."""

    size: int
    steps: Dimensions  # one for each view


# Takes the three sizes, then each view's address and three steps, and makes the call.
MakeCall = Callable[[Sequence[int]], Call]


def merged_axes(views: Sequence[View]) -> list[Axis]:
    """The views' common axes, without those of size 1, and joined wherever all views allow it."""
    axes: list[Axis] = []
    for size, *steps in zip(views[0].shape, *(view.steps for view in views), strict=True):
        if size == 1:
            continue
        if axes and axes[-1].steps == tuple(step * size for step in steps):
            size *= axes.pop().size
        axes.append(Axis(size, tuple(steps)))
    return axes or [Axis(1, tuple(view.item_bytes for view in views))]


def walk(
    schedule: Schedule,
    views: Sequence[View],
    axes: list[Axis],
    cycles: float,
    make: MakeCall,
    rows: Axis | None = None,
) -> list[Task]:
    """Tasks that cover the axes. A kernel loops over the last one and the two longest others.

    The second of its loops is over ``rows``, if those are given beside the axes.
    """
    *others, inner = axes
    by_length = sorted(range(len(others)), key=lambda index: others[index].size)
    fixed = [rows, inner] if rows else [inner]
    outside = [others[index] for index in by_length[: len(fixed) - 3]]
    loops = [*(others[index] for index in sorted(by_length[len(fixed) - 3 :])), *fixed]
    loops = [Axis(1, (0,) * len(views))] * (3 - len(loops)) + loops
    wanted = 4 * schedule.tasks_for(cycles)
    shared = max(range(3), key=lambda index: min(loops[index].size, wanted))
    tasks = []
    for ranges in schedule.shares(loops[shared].size, cycles, 64 if shared == 2 else 1):
        task = []
        positions = itertools.product(*(range(axis.size) for axis in outside))
        for where, (first, last) in itertools.product(positions, ranges):
            numbers = [last - first if index == shared else loops[index].size for index in range(3)]
            for index, view in enumerate(views):
                skipped = sum(
                    at * axis.steps[index] for at, axis in zip(where, outside, strict=True)
                )
                start = view.address + skipped + first * loops[shared].steps[index]
                numbers += [start, *(axis.steps[index] for axis in loops)]
            task.append(make(numbers))
        tasks.append(task)
    return tasks


def copy_tasks(schedule: Schedule, target: View, source: View) -> list[Task]:
    if not target.size:
        return []
    views, item = (target, source), target.item_bytes
    axes = merged_axes(views)
    is_dense = axes[-1].steps == (item, item) and axes[-1].size * item >= 16
    rows = _transposed_rows(axes) if item == 4 and target.size >= _WORTH_TRANSPOSING else None
    if rows:
        axes.remove(rows)
    elif not is_dense and axes[-1].size < 16:  # as from planes to RGB: walk along the pixels
        axes.sort(key=lambda axis: axis.size)
    cycles = target.size * (item / 12 + 8 / axes[-1].size if is_dense else 1.5)

    def make(numbers: Sequence[int]) -> Call:
        return schedule.call(address(transpose if rows else copy), Views._make((*numbers, item)))

    return walk(schedule, views, axes, cycles / 2 if rows else cycles, make, rows)


def _transposed_rows(axes: list[Axis]) -> Axis | None:
    """The axis that is contiguous on one side, if the last is so on the other and both are long."""
    last = axes[-1]
    for side in (0, 1):
        for axis in axes[:-1]:
            down, across = (axis, last) if side else (last, axis)
            crossed = axis.steps[side] == last.steps[1 - side] == 4 != last.steps[side]
            if crossed and down.size >= 4 and (across.size >= LANES or across.size == 3):
                return axis
    return None


def side_by_side(groups: Sequence[list[Task]]) -> list[Task]:
    """Independent lists of tasks, as one stage."""
    return [list(itertools.chain(*each)) for each in itertools.zip_longest(*groups, fillvalue=[])]
