"""OpenGL ES contexts without a display, each on a thread of its own.

A context serves only the thread that it is current on, and Qt may have its own on the caller's.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from OpenGL import EGL, GLES3, dispatch
from OpenGL.EGL.EXT import create_context_robustness as robustness
from OpenGL.EGL.EXT import device_base, platform_base, platform_device
from OpenGL.error import Error
from OpenGL.platform import PLATFORM

from atrous.schema.errors import ModelError

_Result = TypeVar("_Result")
_Reply = SimpleQueue[tuple[Any, Exception | None]]  # quicker than a Future
_Job = tuple[Callable[[], Any], _Reply]
_MOST_DEVICES = 32
_PLATFORM_SURFACELESS_MESA = 0x31DD
_VERSION = (EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1)
_REPORT_RESETS = (
    robustness.EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
    robustness.EGL_LOSE_CONTEXT_ON_RESET_EXT,
)
_FORKED = "the gles backend does not work after a fork: start processes by 'spawn' instead"

_current_core = ctypes.CDLL(None).sched_getcpu if sys.platform == "linux" else None


def displays() -> list[Any]:
    """An EGL display for each GPU that EGL lists, or else for its default one."""
    offered = (EGL.eglQueryString(EGL.EGL_NO_DISPLAY, EGL.EGL_EXTENSIONS) or b"").split()
    platforms = []
    if b"EGL_EXT_platform_device" in offered:
        handles, count = (EGL.EGLDeviceEXT * _MOST_DEVICES)(), EGL.EGLint()
        device_base.eglQueryDevicesEXT(_MOST_DEVICES, handles, count)
        kind = platform_device.EGL_PLATFORM_DEVICE_EXT
        platforms = [(kind, handle) for handle in handles[: count.value]]
    if not platforms and b"EGL_MESA_platform_surfaceless" in offered:
        platforms = [(_PLATFORM_SURFACELESS_MESA, None)]
    found = [platform_base.eglGetPlatformDisplayEXT(*each, None) for each in platforms]
    return found or [EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)]


def unchecked(name: str, *arguments: Any) -> Callable[..., None]:
    """A call that starts with these arguments, at a third of PyOpenGL's cost.

    ``Context.check`` sees its errors. An int goes as 32 bits, so offsets and sizes must be
    ``ctypes.c_ssize_t``.
    """
    return functools.partial(_entry_point(name), *arguments)


@functools.cache
def _entry_point(name: str, returns: Any = None) -> Any:
    function = ctypes.CFUNCTYPE(returns)(EGL.eglGetProcAddress(name.encode()) or 0)
    function.argtypes = None  # type: ignore[assignment]
    return function


class ContextLostError(Error):  # type: ignore[misc]
    """The GPU was reset, and all that the context held is gone."""


class Context:
    """An OpenGL ES 3.1 context. Making one raises PyOpenGL's ``Error`` if the display has none."""

    def __init__(self, display: Any) -> None:
        self.display, self.is_lost = display, False
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._process = os.getpid()
        # It lasts as long as the process. An executor could not take work from a finalizer.
        self._thread = threading.Thread(target=self._serve, name="OpenGL ES", daemon=True)
        self._thread.start()
        try:
            self.call(self._open)
        except Error:
            self._jobs.put(None)
            raise

    def call(self, function: Callable[[], _Result]) -> _Result:
        """Run a function on the context's thread, and return its result."""
        if os.getpid() != self._process:
            raise ModelError(_FORKED)
        if self.is_lost:
            raise ContextLostError
        self._jobs.put((function, reply := _Reply()))
        result, error = reply.get()
        if error:
            raise error
        return cast(_Result, result)

    @contextlib.contextmanager
    def on_this_core(self) -> Iterator[None]:
        """Keep the context's thread and the calling one, which waits for it, on the same core.

        Waking a sleeping core, once each way, would add a fifth to a run of half a millisecond.
        """
        allowed = os.sched_getaffinity(0) if _current_core else set()
        try:
            self._move_to({_current_core()} if _current_core else set())
            yield
        finally:
            self._move_to(allowed)

    def _move_to(self, cores: set[int]) -> None:
        if cores and os.getpid() == self._process:
            with contextlib.suppress(OSError, ValueError):  # a sandbox may forbid it
                os.sched_setaffinity(self._thread.native_id or 0, cores)
                os.sched_setaffinity(0, cores)

    def call_later(self, function: Callable[[], object]) -> None:
        """As ``call``, without waiting. A finalizer may use it, on any thread."""
        if not self.is_lost:
            self._jobs.put((function, _Reply()))

    def check(self) -> None:
        """On the context's thread: wait for the GPU, and raise what ``unchecked`` calls left."""
        GLES3.glFinish()
        if self._reset_status and self._reset_status():
            raise ContextLostError

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._run(*job)
            del job  # or it would keep its buffers alive while the thread waits

    def _run(self, function: Callable[[], Any], reply: _Reply) -> None:
        try:
            reply.put((function(), None))
        except Exception as error:
            is_reset = getattr(error, "err", None) == GLES3.GL_CONTEXT_LOST
            self.is_lost |= is_reset or isinstance(error, ContextLostError)
            reply.put((None, error))

    def _open(self) -> None:
        display = self.display
        EGL.eglInitialize(display, None, None)
        EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
        wanted = EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_ES3_BIT, EGL.EGL_SURFACE_TYPE, 0
        config, count = EGL.EGLConfig(), EGL.EGLint()
        # If none is found, the null that remains asks for a context without one.
        EGL.eglChooseConfig(display, [*wanted, EGL.EGL_NONE], ctypes.pointer(config), 1, count)

        def create(*attributes: int) -> Any:
            return EGL.eglCreateContext(display, config, None, [*attributes, EGL.EGL_NONE])

        try:
            handle, reports_resets = create(*_VERSION, *_REPORT_RESETS), True
        except Error:
            handle, reports_resets = create(*_VERSION), False
        EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, handle)
        dispatch.make_current(PLATFORM.GetCurrentContext(), "GLES3")
        self.extensions = set(GLES3.glGetString(GLES3.GL_EXTENSIONS).decode().split())
        self._reset_status = None
        for suffix in ("KHR", "EXT") if reports_resets else ():
            if f"GL_{suffix}_robustness" in self.extensions:
                self._reset_status = _entry_point(
                    f"glGetGraphicsResetStatus{suffix}", ctypes.c_uint
                )
