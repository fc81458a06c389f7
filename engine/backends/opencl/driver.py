"""The device contract on pyopencl. Only this module and ``native`` import it."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import numpy as np
import pyopencl as cl

from atrous.engine.backends.gpu.device import (
    Binding,
    Buffer,
    Device,
    Enqueue,
    Event,
    GroupTooLargeError,
    Library,
    Limits,
    Queue,
    build_failure,
    distinct_names,
    failure,
    group_size_within,
)
from atrous.engine.backends.gpu.lowering.definitions import preamble
from atrous.engine.backends.opencl import native
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

_LAYER_FILES = ("common", "elementwise", "movement", "sampling", "reduction", "matrices")
_PRODUCT_FILES = ("common", "products", "direct", "gemm", "depthwise")
_NO_BUFFER = np.uintp(0).tobytes()  # pyopencl refuses None in its releases of 2024 and 2025
_OUT_OF_MEMORY = ("ALLOCATION_FAILURE", "OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY")


@functools.cache
def all_devices() -> list[Device]:
    """Every OpenCL device: GPUs first, the widest leading. Names that repeat get a number."""
    found = []
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):  # a driver whose hardware is absent
                found += platform.get_devices()
    usable = [each for each in found if each.available and each.compiler_available]
    usable.sort(key=lambda each: (_is_cpu(each), each.host_unified_memory, -each.max_compute_units))
    names = distinct_names([handle.name.strip() for handle in usable])
    return list(map(OpenClDevice, usable, names))


def source(library: Library, limits: Limits) -> str:
    """A library's OpenCL C."""
    folder = resources.files("atrous.engine.backends.opencl") / "kernels"
    names = _LAYER_FILES if library is Library.LAYERS else _PRODUCT_FILES
    files = (
        f'#line 1 "{name}.cl"\n' + (folder / f"{name}.cl").read_text("utf-8") for name in names
    )
    return preamble(library, limits) + "".join(files)


def _is_cpu(handle: Any) -> bool:
    return not handle.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR)


class OpenClDevice(Device):
    """An OpenCL device, with its context and built libraries."""

    backend = "opencl"

    def __init__(self, handle: Any, name: str) -> None:
        self.handle, self.name = handle, name
        items = min(handle.max_work_group_size, handle.max_work_item_sizes[0])
        self.limits = Limits(
            compute_units=handle.max_compute_units,
            group_size=group_size_within(items, handle.local_mem_size),
            largest_buffer=handle.max_mem_alloc_size,
            memory=handle.global_mem_size,
            native_half="cl_khr_fp16" in handle.extensions.split(),
            has_local_memory=handle.local_mem_type == cl.device_local_mem_type.LOCAL,
        )
        self._context: Any = None
        self._programs: dict[tuple[Library, int], Any] = {}
        self._lock = threading.RLock()

    @property
    def context(self) -> Any:
        """Made on first use: listing devices should not wake them."""
        with self._lock:
            self._context = self._context or cl.Context([self.handle])
            return self._context

    def allocate(self, size: int) -> Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def constant(self, contents: Array) -> Buffer:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=np.ascontiguousarray(contents))

    def pinned(self, size: int) -> Array:
        buffer = native.host_only_buffer(self.context, self.handle, size)
        if buffer is None:
            buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapped: Array
        mapped, _ = cl.enqueue_map_buffer(self._mapping_queue, buffer, access, 0, size, np.uint8)
        return mapped

    @functools.cached_property
    def _mapping_queue(self) -> Any:
        return cl.CommandQueue(self.context)

    def queue(self, *, timed: bool) -> Queue:
        properties = cl.command_queue_properties.PROFILING_ENABLE if timed else 0
        return OpenClQueue(self, cl.CommandQueue(self.context, properties=properties), timed)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            is_full = any(word in str(error) for word in _OUT_OF_MEMORY)
            raise failure(self, "OpenCL", str(error), is_full=is_full) from error
        except OSError as error:
            raise ModelError(
                f"pyopencl cannot write its cache ({error}): set XDG_CACHE_HOME to a folder that "
                "it may write to, or PYOPENCL_NO_CACHE=1"
            ) from error

    def kernel(self, library: Library, name: str) -> Any:
        with self._lock:
            key = library, self.limits.group_size
            if key not in self._programs:
                self._programs[key] = self._build(library)
            return cl.Kernel(self._programs[key], name)

    def _build(self, library: Library) -> Any:
        size = self.limits.group_size
        options = ["-cl-std=CL1.2", "-w"]
        if self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        text = source(library, self.limits)
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self.context, text).build(options)
        except cl.Error as error:
            raise build_failure(self, "OpenCL C 1.2", str(error)) from error
        # What a kernel allows depends on the registers that this compiler gave it.
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        allowed = min(k.get_work_group_info(query, self.handle) for k in program.all_kernels())
        if allowed < size:
            self.limits = replace(self.limits, group_size=group_size_within(allowed))
            raise GroupTooLargeError
        return program


def _flattened(arguments: Sequence[Binding | bytes]) -> Iterator[Buffer | bytes]:
    """Each buffer makes a launch dearer, so one that repeats goes as a null pointer."""
    for each in arguments:
        if isinstance(each, bytes):
            yield each
        else:
            yield _NO_BUFFER if each.repeated else each.buffer
            if each.storage:
                yield each.storage


class OpenClQueue(Queue):
    """An in-order OpenCL command queue."""

    def __init__(self, device: OpenClDevice, handle: Any, timed: bool) -> None:
        self._device, self._handle, self._timed = device, handle, timed

    def launcher(
        self, library: Library, kernel: str, groups: int, arguments: Sequence[Binding | bytes]
    ) -> Enqueue:
        bound = self._device.kernel(library, kernel)
        for index, argument in enumerate(_flattened(arguments)):
            bound.set_arg(index, argument)
        size = self._device.limits.group_size
        with_event: Enqueue = functools.partial(
            cl.enqueue_nd_range_kernel, self._handle, bound, (groups * size,), (size,)
        )
        without = native.launcher_without_event(self._handle, bound, groups * size, size)
        if self._timed or without is None:
            return with_event
        # After a failure, pyopencl tries again and raises its own error.
        return lambda: with_event() if without() else None

    def upload(self, buffer: Buffer, offset: int, source: Array) -> Event:
        return cl.enqueue_copy(self._handle, buffer, source, dst_offset=offset, is_blocking=False)

    def download(self, buffer: Buffer, offset: int, target: Array) -> Event:
        return cl.enqueue_copy(self._handle, target, buffer, src_offset=offset, is_blocking=False)

    def finish(self) -> None:
        self._handle.finish()

    def interval(self, event: Event) -> tuple[int, int]:
        return (
            event.get_profiling_info(cl.profiling_info.START),
            event.get_profiling_info(cl.profiling_info.END),
        )
