"""The device contract on OpenGL ES 3.1."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator

import numpy as np
import psutil
from OpenGL import GLES3
from OpenGL.error import Error
from OpenGL.GLES2.EXT import disjoint_timer_query as timers

from atrous.engine.backends.gles import context as egl
from atrous.engine.backends.gles.buffers import GlBuffer, pinned_array
from atrous.engine.backends.gles.context import Context, unchecked
from atrous.engine.backends.gles.queue import GlesQueue, HostTimedQueue, TimestampQueue
from atrous.engine.backends.gles.sources import sources
from atrous.engine.backends.gpu.device import (
    Buffer,
    Device,
    Library,
    Limits,
    Queue,
    build_failure,
    distinct_names,
    failure,
    group_size_within,
)
from atrous.engine.host import usable_cores
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

# llvmpipe silently ends an invocation's loops after 65,535 turns in all. No shader takes as many as
# eight for each term that it walks over.
_LONGEST_WALK = 8000
_ASSUMED_COMPUTE_UNITS = 8  # OpenGL ES has no query for them; phones and laptops have 2 to 16
_SM_COUNT_NV = 0x933B
_SOFTWARE = ("llvmpipe", "softpipe", "SwiftShader")
_SHARED_MEMORY_IN_CACHE = (*_SOFTWARE, "Mali", "V3D")
_NO_DEVICE = (
    "EGL finds no device with OpenGL ES 3.1{}. Install or update the GPU's driver, or install "
    "Mesa (on Debian, libegl-mesa0 and libgl1-mesa-dri) to run on the CPU. "
    "Or choose the cpu backend"
)

_opened: list["GlesDevice"] = []
_opening = threading.Lock()


def all_devices() -> list[Device]:
    """Every device with OpenGL ES 3.1: GPUs first, the widest leading. A lost one is made anew."""
    with _opening:
        if not _opened or any(device.context.is_lost for device in _opened):
            _opened[:] = _open_devices()
        return list(_opened)


def _open_devices() -> list["GlesDevice"]:
    found = [device for device in _opened if not device.context.is_lost]
    lost = [device.context.display for device in _opened if device.context.is_lost]
    problem = ""
    try:
        displays = lost or egl.displays()
    except Error as error:
        displays, problem = [], f" ({_describe(error)})"
    for display in displays:
        try:
            found.append(GlesDevice(Context(display)))
        except Error as error:
            problem = f" ({_describe(error)})"
    if not found:
        raise ModelError(_NO_DEVICE.format(problem))
    found.sort(key=lambda each: (each.is_one_of(_SOFTWARE), -each.limits.compute_units))
    for device, name in zip(found, distinct_names([each.renderer for each in found]), strict=True):
        device.name = name
    return found


def _describe(error: Error) -> str:
    call = getattr(getattr(error, "baseOperation", None), "__name__", None)
    return f"{call} gave {error.err!r}" if call else str(error)


def _integer(name: int) -> int:
    value = ctypes.c_int64()
    unchecked("glGetInteger64v", int(name), ctypes.byref(value))()
    GLES3.glGetError()  # a query that the driver lacks leaves 0
    return value.value


class GlesDevice(Device):
    """An OpenGL ES context, with its linked shaders."""

    backend = "gles"

    def __init__(self, context: Context) -> None:
        self.context = context
        self._programs: dict[tuple[Library, int, int], dict[str, int]] = {}
        context.call(self._inspect)

    def is_one_of(self, renderers: tuple[str, ...]) -> bool:
        """Whether its name holds one of these words."""
        return any(word in self.renderer for word in renderers)

    def _inspect(self) -> None:
        self.name = self.renderer = GLES3.glGetString(GLES3.GL_RENDERER).decode()
        widest = int(GLES3.glGetIntegeri_v(GLES3.GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0)[0])
        items = min(widest, _integer(GLES3.GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS))
        units = _integer(_SM_COUNT_NV) or _ASSUMED_COMPUTE_UNITS
        self.limits = Limits(
            compute_units=usable_cores() if self.is_one_of(_SOFTWARE) else units,
            group_size=group_size_within(items, _integer(GLES3.GL_MAX_COMPUTE_SHARED_MEMORY_SIZE)),
            largest_buffer=min(_integer(GLES3.GL_MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1),
            memory=psutil.virtual_memory().total,  # a driver moves to the host what does not fit
            native_half=False,
            has_local_memory=not self.is_one_of(_SHARED_MEMORY_IN_CACHE),
            direct_groups=3,
            takes_integers=False,
            bindings=min(_integer(GLES3.GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS), Limits.bindings),
            longest_walk=_LONGEST_WALK,
        )
        bits = ctypes.c_int()
        if "GL_EXT_disjoint_timer_query" in self.context.extensions:
            query = map(int, (timers.GL_TIMESTAMP_EXT, timers.GL_QUERY_COUNTER_BITS_EXT))
            unchecked("glGetQueryivEXT", *query, ctypes.byref(bits))()
        self.has_clock = bits.value > 0

    def allocate(self, size: int) -> Buffer:
        return self.context.call(functools.partial(GlBuffer.empty, self.context, size))

    def constant(self, contents: Array) -> Buffer:
        return self.context.call(functools.partial(GlBuffer.holding, self.context, contents))

    def pinned(self, size: int) -> Array:
        if "GL_EXT_buffer_storage" not in self.context.extensions:
            return np.empty(size, np.uint8)
        return self.context.call(functools.partial(pinned_array, self.context, size))

    def queue(self, *, timed: bool) -> Queue:
        kind = (TimestampQueue if self.has_clock else HostTimedQueue) if timed else GlesQueue
        return kind(self.context, self._program, self.limits.bindings)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if self.context.is_lost:
                raise ModelError(
                    f"{self.name} was reset and lost its context, as when a step outlasts the "
                    "driver's patience. Try again with a new session or a smaller input, or choose "
                    "another device or the cpu backend"
                ) from error
            is_full = getattr(error, "err", None) == GLES3.GL_OUT_OF_MEMORY
            raise failure(self, "OpenGL ES", _describe(error), is_full=is_full) from error

    def _program(self, library: Library, kernel: str) -> int:
        """A whole library is linked at its first use, so that no later edit has to."""
        key = library, self.limits.group_size, self.limits.bindings

        def link_all() -> None:
            if key not in self._programs:
                texts = sources(library, self.limits)
                self._programs[key] = {name: self._link(text) for name, text in texts.items()}

        if key not in self._programs:
            self.context.call(link_all)
        return self._programs[key][kernel]

    def _link(self, text: str) -> int:
        shader, program = GLES3.glCreateShader(GLES3.GL_COMPUTE_SHADER), GLES3.glCreateProgram()
        GLES3.glShaderSource(shader, text)
        GLES3.glCompileShader(shader)
        GLES3.glAttachShader(program, shader)
        GLES3.glLinkProgram(program)
        GLES3.glDeleteShader(shader)  # once its program is
        if not GLES3.glGetProgramiv(program, GLES3.GL_LINK_STATUS):
            log = GLES3.glGetShaderInfoLog(shader) or GLES3.glGetProgramInfoLog(program) or b""
            GLES3.glDeleteProgram(program)
            raise build_failure(self, "GLSL ES 3.10", log.decode(errors="replace"))
        return int(program)
