"""Running a schedule: everything is enqueued without waiting.

An event costs about as much as a launch, so a plain run records none, and steps are timed in
traced runs of their own.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.gpu import lowering
from atrous.engine.backends.gpu.clock import tick_seconds
from atrous.engine.backends.gpu.device import Device, Event, Limits, Queue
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

_NOTE = "The total is from plain runs. Steps are timed apart, {}."
_BY_EVENTS = "by the device's clock, and include the cost of reading it"
_BY_HOST = "by the host's clock as the device has none, and include a wait for the device"


class _Recording(NamedTuple):
    """A run, bound to a queue."""

    queue: Queue
    actions: list[_Action]
    owners: list[int]  # each action's step


class DeviceProgram(Program):
    """A network planned for one GPU."""

    def __init__(self, network: Network, options: Options, device: Device, limits: Limits) -> None:
        self._network, self._device = network, device
        self._plan = plan = make_plan(
            network, options.keep, lambda node: not lowering.refusal(node, limits), strided=True
        )
        self._tasks = tasks = schedule(network, plan, limits, device.backend, options.methods)
        kept = {placed.value.storage for placed in plan.kept.values()}
        self._memory = DeviceMemory(device, tasks, kept)
        self._on_host: dict[Value, Array] = {}
        self._cancelled = False
        self._downloaded = {task.value for task in tasks if task.step.kind is StepKind.DOWNLOAD}
        self._kept_on_host = [v for v in kept if not v.is_constant and v not in self._memory.places]
        self._staging = {
            task.value: Staging(device, task.value.info) for task in tasks if task.value
        }
        self._last_inputs: Sequence[Array] | None = None
        self._traces: list[Array] = []
        self._lock = threading.Lock()
        self._plain = self._record(timed=False)
        self.steps = [*(task.step for task in tasks), Step((), "launch gaps", StepKind.GAP)]
        self.removed = removed_layers(network, self.steps)
        self.device = device.name
        self.notes = (_NOTE.format(_BY_EVENTS if device.has_clock else _BY_HOST),)
        self.activation_bytes = self._memory.activation_bytes
        self.device_bytes = self._memory.total_bytes

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._lock, self._device.explaining():
            # Repeating the run for its times must not change the kept tensors.
            self._last_inputs = [each.copy() for each in inputs] if self._plan.kept else inputs
            self._play(self._plain, inputs)
            return self._hand_over()

    def step_seconds(self) -> Array:
        """Of a further, traced run on the last inputs."""
        if self._last_inputs is None:
            return np.zeros(len(self.steps))
        self.trace_run(self._last_inputs)
        return self._traces.pop()

    def trace_run(self, inputs: Sequence[Array]) -> None:
        """Run with an event for each command, and remember the steps' times."""
        with self._lock, self._device.explaining():
            records = self._play(self._timed, inputs)
            self._hand_over()
            self._traces.append(self._seconds(records))

    def end_trace(self) -> Array:
        """The steps' seconds, with a row for each traced run."""
        traces, self._traces = self._traces, []
        return np.array(traces)

    def tensor(self, port: Port) -> Array:
        placed = self._plan.kept[port]
        value = placed.value.storage
        if value not in self._memory.places:
            return placed.restore(self._host_array(value))
        stored = np.empty(value.shape, value.info.dtype)
        with self._lock, self._device.explaining():
            self._plain.queue.download(*self._memory.places[value], stored)
            self._plain.queue.finish()
        return placed.restore(stored)

    def cancel(self) -> None:
        self._cancelled = True

    def _play(self, recording: _Recording, inputs: Sequence[Array]) -> list[Event | float | None]:
        self._cancelled = False
        self._on_host = dict(zip(self._plan.inputs, inputs, strict=True))
        records = []
        try:
            for action in recording.actions:
                records.append(action())
        finally:
            recording.queue.finish()  # before any array that a transfer uses can be dropped
        if self._cancelled:
            raise Cancelled
        return records

    def _seconds(self, records: Sequence[Event | float | None]) -> Array:
        """Each step's. A gap is time between two commands that no NumPy step explains."""
        seconds, tick = [0.0] * len(self.steps), tick_seconds(self._device)
        idle_since, on_host = None, 0.0
        for step, record in zip(self._timed.owners, records, strict=True):
            if isinstance(record, float):
                seconds[step] += record
                on_host += record
            elif record is not None:
                start, end = self._timed.queue.interval(record)
                seconds[step] += max(end - start, 0) * tick
                if idle_since is not None:
                    seconds[-1] += max((start - idle_since) * tick - on_host, 0)
                idle_since, on_host = end, 0.0
        return np.array(seconds)

    @functools.cached_property
    def _timed(self) -> _Recording:
        return self._record(timed=True)

    def _record(self, *, timed: bool) -> _Recording:
        queue, actions, owners = recording = _Recording(self._device.queue(timed=timed), [], [])
        dying = _dying_on_host(self._tasks, self._plan.results)
        work, budget = 0, _WORK_BETWEEN_PAUSES * self._device.limits.compute_units
        for index, task in enumerate(self._tasks):
            actions += self._actions_for(queue, task, dying[index])
            work += _work(task.node) if task.node else 0
            if work > budget:
                work = 0
                actions.append(functools.partial(self._pause, queue))
            owners += [index] * (len(actions) - len(owners))
        return recording

    def _actions_for(self, queue: Queue, task: Task, dying: list[Value]) -> list[_Action]:
        if task.value:
            transfer = self._upload if task.step.kind is StepKind.UPLOAD else self._download
            return [functools.partial(transfer, queue, task.value)]
        if task.node and not task.launches:
            evaluate = functools.partial(self._evaluate, task.node, dying)
            return [functools.partial(self._pause, queue), evaluate]
        return [
            queue.launcher(library, kernel, groups, list(map(self._memory.bind, arguments)))
            for kernel, groups, arguments, library in task.launches
        ]

    def _pause(self, queue: Queue) -> None:
        queue.finish()
        if self._cancelled:
            raise Cancelled

    def _upload(self, queue: Queue, value: Value) -> Event:
        staged = self._staging[value].take()
        np.copyto(staged, self._on_host[value])
        return queue.upload(*self._memory.places[value], staged)

    def _download(self, queue: Queue, value: Value) -> Event:
        self._on_host[value] = target = self._staging[value].take()
        return queue.download(*self._memory.places[value], target)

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
    return node.macs + _WORK_PER_OUTPUT * sum(value.info.size for value in node.outputs)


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
