"""Running a schedule: everything is enqueued without waiting, and timed by the device's events.

An event costs about as much as a launch, so a program records none until it is asked for times.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from atrous.engine.backends.gpu.device import Device, Event, Limits
from atrous.engine.backends.gpu.launches import Lowering
from atrous.engine.backends.gpu.memory import DeviceMemory, Staging
from atrous.engine.backends.gpu.schedule import Task, schedule
from atrous.engine.planner import Node, Value, make_plan
from atrous.engine.planner.nodes import removed_layers
from atrous.engine.program import Cancelled, Options, Program, Step, StepKind
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

# What has been enqueued cannot be cancelled, so a run pauses after this many multiply-accumulates
# for each compute unit: some milliseconds of work.
_WORK_BETWEEN_PAUSES = 10**8
_WORK_PER_OUTPUT = 20

# A part of a step. It leaves a device's event, the seconds that it took on the host, or nothing.
_Action = Callable[[], Event | float | None]


class DeviceProgram(Program):
    """A network planned for one GPU."""

    def __init__(
        self, network: Network, options: Options, device: Device, limits: Limits, lowering: Lowering
    ) -> None:
        self._network, self._device = network, device
        self._plan = plan = make_plan(network, options.keep, lowering.has_kernel)
        self._tasks = tasks = schedule(network, plan, limits, lowering, options.methods)
        kept = {placed.value.storage for placed in plan.kept.values()}
        self._memory = DeviceMemory(device, tasks, kept, lowering)
        self._on_host: dict[Value, Array] = {}
        self._cancelled = False
        self._downloaded = {task.value for task in tasks if task.step.kind is StepKind.DOWNLOAD}
        self._kept_on_host = [v for v in kept if not v.is_constant and v not in self._memory.places]
        self._staging = {
            task.value: Staging(device, task.value.info) for task in tasks if task.value
        }
        self._records: list[Event | float | None] = []
        self._untimed_inputs: Sequence[Array] | None = None
        self._lock = threading.Lock()
        # Repeating a run for its times might change the kept tensors under their reader.
        self._prepare(timed=bool(kept))
        self.steps = [*(task.step for task in tasks), Step((), "launch gaps", StepKind.GAP)]
        self.removed = removed_layers(network, self.steps)
        self.device = device.name
        self.activation_bytes = self._memory.activation_bytes
        self.device_bytes = self._memory.total_bytes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._lock, self._device.explaining():
            return self._run(inputs)

    def step_seconds(self) -> Array:
        """The first call repeats the last run with events, and all later runs have them too."""
        with self._lock, self._device.explaining():
            if not self._timed:
                self._prepare(timed=True)
                if self._untimed_inputs is not None:
                    self._run(self._untimed_inputs)
            return self._read_records()

    def tensor(self, port: Port) -> Array:
        placed = self._plan.kept[port]
        value = placed.value.storage
        if value not in self._memory.places:
            return placed.restore(self._host_array(value))
        stored = np.empty(value.shape, value.info.dtype)
        with self._lock, self._device.explaining():
            self._queue.download(*self._memory.places[value], stored)
            self._queue.finish()
        return placed.restore(stored)

    def cancel(self) -> None:
        self._cancelled = True

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        self._cancelled, self._records = False, []
        self._on_host = dict(zip(self._plan.inputs, inputs, strict=True))
        records = []
        try:
            for action in self._actions:
                records.append(action())
        finally:
            self._queue.finish()  # before any array that a transfer uses can be dropped
        if self._cancelled:
            raise Cancelled
        self._records, self._untimed_inputs = records, None if self._timed else inputs
        return self._hand_over()

    def _read_records(self) -> Array:
        """Each step's seconds. A gap is time between two commands that no NumPy step explains."""
        seconds = [0.0] * len(self.steps)
        idle_since, on_host = None, 0.0
        for step, record in zip(self._owners, self._records, strict=False):
            if isinstance(record, float):
                seconds[step] += record
                on_host += record
            elif record is not None:
                start, end = self._queue.interval(record)
                seconds[step] += (end - start) * 1e-9
                if idle_since is not None:
                    seconds[-1] += max((start - idle_since) * 1e-9 - on_host, 0)
                idle_since, on_host = end, 0.0
        return np.array(seconds)

    def _prepare(self, *, timed: bool) -> None:
        self._timed, self._queue = timed, self._device.queue(timed=timed)
        self._actions: list[_Action] = []
        self._owners: list[int] = []  # each action's step
        dying = _dying_on_host(self._tasks, self._plan.results)
        work, budget = 0, _WORK_BETWEEN_PAUSES * self._device.limits.compute_units
        for index, task in enumerate(self._tasks):
            actions = self._actions_for(task, dying[index])
            work += _work(task.node) if task.node else 0
            if work > budget:
                work, actions = 0, [*actions, self._pause]
            self._actions += actions
            self._owners += [index] * len(actions)

    def _actions_for(self, task: Task, dying: list[Value]) -> list[_Action]:
        if task.value:
            transfer = self._upload if task.step.kind is StepKind.UPLOAD else self._download
            return [functools.partial(transfer, task.value)]
        if task.node and not task.launches:
            return [self._pause, functools.partial(self._evaluate, task.node, dying)]
        actions: list[_Action] = []
        for kernel, groups, arguments, library in task.launches:
            bound = [each for argument in arguments for each in self._memory.bind(argument)]
            actions.append(self._queue.launcher(library, kernel, groups, bound))
        return actions

    def _pause(self) -> None:
        self._queue.finish()
        if self._cancelled:
            raise Cancelled

    def _upload(self, value: Value) -> Event:
        staged = self._staging[value].take()
        np.copyto(staged, self._on_host[value])
        return self._queue.upload(*self._memory.places[value], staged)

    def _download(self, value: Value) -> Event:
        self._on_host[value] = target = self._staging[value].take()
        return self._queue.download(*self._memory.places[value], target)

    def _evaluate(self, node: Node, dying: list[Value]) -> float:
        start = time.perf_counter()
        arrays = [self._host_array(value) if value else None for value in node.inputs]
        self._on_host.update(zip(node.outputs, node.evaluate(self._network, arrays), strict=True))
        for value in dying:
            del self._on_host[value]
        return time.perf_counter() - start

    def _host_array(self, value: Value) -> Array:
        if value.is_constant:
            return value.array
        return self._on_host[value.storage].reshape(value.shape)

    def _hand_over(self) -> list[Array]:
        """The outputs. A download is given away once; other arrays may be shared, so are copied."""
        outputs, ours = [], set(self._downloaded)
        for value in self._plan.outputs:
            array = self._host_array(value)
            outputs.append(array if value.storage in ours else np.array(array, order="C"))
            ours.discard(value.storage)
        self._on_host = {value: np.array(self._on_host[value]) for value in self._kept_on_host}
        return outputs


def _work(node: Node) -> int:
    outputs = [value.info for value in node.outputs]
    macs = node.op.macs([value.info if value else None for value in node.inputs], outputs)
    return macs + _WORK_PER_OUTPUT * sum(info.size for info in outputs)


def _dying_on_host(tasks: Sequence[Task], results: Iterable[Value]) -> list[list[Value]]:
    """For each task, the host arrays that no later one needs. Only NumPy steps drop them."""
    needed = {value.storage for value in results}
    dying: list[list[Value]] = []
    for task in reversed(tasks):
        read = [task.value] if task.value else []
        if task.node and not task.launches:
            read = [value.storage for value in task.node.operands if not value.is_constant]
        dying.append(list(set(read) - needed))
        needed.update(read)
    return dying[::-1]
