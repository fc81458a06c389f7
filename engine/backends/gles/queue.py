"""Queues. Commands gather on the caller's thread, and cross to the context's together."""

import ctypes
import functools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from OpenGL import GLES3
from OpenGL.GLES2.EXT import disjoint_timer_query as timers

from atrous.engine.backends.gles.buffers import GlBuffer, pinned_buffer
from atrous.engine.backends.gles.context import Context, unchecked
from atrous.engine.backends.gpu.device import Binding, Buffer, Enqueue, Event, Library, Queue
from atrous.schema.tensors import Array

_Command = Callable[[], None]

_MOST_GROUPS = 65535  # of one dispatch, on any device
_FIRST_BATCH = 2  # commands; batches then double, so the GPU starts soon and flushes stay few
_STRUCTURE = 16  # std140 aligns and pads a structure to this many bytes

_flush = unchecked("glFlush")
_before_transfer = unchecked("glMemoryBarrier", int(GLES3.GL_BUFFER_UPDATE_BARRIER_BIT))
_SOURCE, _TARGET = int(GLES3.GL_COPY_READ_BUFFER), int(GLES3.GL_COPY_WRITE_BUFFER)
_bind_source, _bind_target = (unchecked("glBindBuffer", each) for each in (_SOURCE, _TARGET))
_copy_bound = unchecked("glCopyBufferSubData", _SOURCE, _TARGET)
_after_dispatch = unchecked("glMemoryBarrier", int(GLES3.GL_SHADER_STORAGE_BARRIER_BIT))


@dataclass
class _Interval:
    start: int = 0
    end: int = 0


def uniform_block(first_group: int, arguments: Sequence[Binding | bytes]) -> Array:
    """The bytes of a shader's ``args``, laid out by std140."""
    block = bytearray(np.int32(first_group).tobytes())
    for argument in arguments:
        member = argument if isinstance(argument, bytes) else argument.storage
        if len(member) > 4:
            member = bytes(-len(block) % _STRUCTURE) + member + bytes(-len(member) % _STRUCTURE)
        block += member
    return np.frombuffer(block + bytes(-len(block) % _STRUCTURE), np.uint8)


class GlesQueue(Queue):
    """A queue that records no events. ``program`` gives a kernel's linked program."""

    def __init__(
        self, context: Context, program: Callable[[Library, str], int], bindings: int
    ) -> None:
        self._context, self._program, self._bindings = context, program, bindings
        self._pending: list[_Command] = []
        self._state: dict[int, int] = {}  # the buffer at each binding, and at -1 the program

    def launcher(
        self, library: Library, kernel: str, groups: int, arguments: Sequence[Binding | bytes]
    ) -> Enqueue:
        program, storage = self._program(library, kernel), int(GLES3.GL_SHADER_STORAGE_BUFFER)
        buffers = [each.buffer for each in arguments if isinstance(each, Binding)]
        settings = [(-1, program, unchecked("glUseProgram", program))] + [
            (slot, buffer.name, unchecked("glBindBufferBase", storage, slot, buffer.name))
            for slot, buffer in enumerate(buffers[: self._bindings])
        ]
        calls = []
        for first in range(0, groups, _MOST_GROUPS):
            hold = functools.partial(
                GlBuffer.holding, self._context, uniform_block(first, arguments)
            )
            buffers.append(block := self._context.call(hold))
            calls.append(unchecked("glBindBufferBase", int(GLES3.GL_UNIFORM_BUFFER), 0, block.name))
            calls.append(unchecked("glDispatchCompute", min(groups - first, _MOST_GROUPS), 1, 1))
        dispatch = _Dispatch(self._state, settings, [*calls, _after_dispatch], buffers)
        return functools.partial(self._enqueue, dispatch.issue)

    def upload(self, buffer: Buffer, offset: int, source: Array) -> Event:
        def issue() -> None:
            _before_transfer()
            if staged := pinned_buffer(source):
                _copy(staged, 0, buffer, offset, source.nbytes)
            else:
                buffer.write(offset, source)

        return self._enqueue(issue)

    def download(self, buffer: Buffer, offset: int, target: Array) -> Event:
        def issue() -> None:
            _before_transfer()
            if staged := pinned_buffer(target):
                _copy(buffer, offset, staged, 0, target.nbytes)
            else:
                buffer.read(offset, target)

        return self._enqueue(issue)

    def finish(self) -> None:
        commands, self._pending = self._pending, []
        if commands:
            with self._context.on_this_core():
                self._context.call(functools.partial(self._issue, commands))

    def interval(self, event: Event) -> tuple[int, int]:
        return event.start, event.end

    def _enqueue(self, command: _Command) -> Event:
        self._pending.append(command)

    def _issue(self, commands: Sequence[_Command]) -> None:
        self._state.clear()  # another queue may have used the context
        start, stop = 0, _FIRST_BATCH
        while start < len(commands):
            _in_turn(commands[start:stop])
            _flush()
            start, stop = stop, 2 * stop + _FIRST_BATCH
        self._context.check()


class HostTimedQueue(GlesQueue):
    """A queue that waits for each command, and reads the host's clock."""

    def _enqueue(self, command: _Command) -> Event:
        event = _Interval()

        def issue() -> None:
            event.start = time.perf_counter_ns()
            command()
            GLES3.glFinish()
            event.end = time.perf_counter_ns()

        self._pending.append(issue)
        return event


class TimestampQueue(GlesQueue):
    """A queue that asks for the device's time before and after each command."""

    def __init__(
        self, context: Context, program: Callable[[Library, str], int], bindings: int
    ) -> None:
        super().__init__(context, program, bindings)
        self._events: list[_Interval] = []

    def _enqueue(self, command: _Command) -> Event:
        self._pending.append(command)
        self._events.append(event := _Interval())
        return event

    def _issue(self, commands: Sequence[_Command]) -> None:
        events, self._events = self._events, []
        names = (ctypes.c_uint * (2 * len(commands)))()
        unchecked("glGenQueries", len(names), names)()
        try:
            stamps = [
                unchecked("glQueryCounterEXT", n, int(timers.GL_TIMESTAMP_EXT)) for n in names
            ]
            timed = zip(stamps[::2], commands, stamps[1::2], strict=True)
            super()._issue([functools.partial(_in_turn, calls) for calls in timed])
            for event, start, end in zip(events, names[::2], names[1::2], strict=True):
                event.start, event.end = _timestamp(start), _timestamp(end)
        finally:
            unchecked("glDeleteQueries", len(names), names)()


@dataclass(frozen=True, slots=True)
class _Dispatch:
    state: dict[int, int]  # its queue's
    settings: list[tuple[int, int, _Command]]  # each with its key and value in the state
    calls: list[_Command]
    buffers: list[GlBuffer]  # kept alive

    def issue(self) -> None:
        state = self.state
        for key, value, call in self.settings:
            if state.get(key) != value:
                state[key] = value
                call()
        _in_turn(self.calls)


def _in_turn(calls: Iterable[_Command]) -> None:
    for call in calls:
        call()


def _copy(source: GlBuffer, start: int, target: GlBuffer, offset: int, size: int) -> None:
    _bind_source(source.name)
    _bind_target(target.name)
    _copy_bound(*map(ctypes.c_ssize_t, (start, offset, size)))


def _timestamp(query: int) -> int:
    ticks = ctypes.c_uint64()
    unchecked("glGetQueryObjectui64vEXT", query, int(GLES3.GL_QUERY_RESULT), ctypes.byref(ticks))()
    return ticks.value
