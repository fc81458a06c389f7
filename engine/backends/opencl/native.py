"""Two calls that pyopencl lacks, made straight to the OpenCL loader that it is linked with.

On Windows, which cannot look up symbols through a library, both give None.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

_loader = ctypes.CDLL(cl._cl.__file__)
_Pointer, _Flags = ctypes.c_void_p, ctypes.c_uint64
_CreateBuffer = ctypes.CFUNCTYPE(
    _Pointer, _Pointer, _Flags, _Flags, ctypes.c_size_t, *[_Pointer] * 2
)
_LOCATION_HOST = 1  # CL_MEM_LOCATION_HOST_NV


def launcher_without_event(
    queue: Any, kernel: Any, items: int, group: int
) -> Callable[[], int] | None:
    """A launch that asks for no event. pyopencl's always do, which nearly doubles their cost.

    The call returns OpenCL's status. The caller keeps the queue and the kernel alive.
    """
    if not hasattr(_loader, "clEnqueueNDRangeKernel"):
        return None
    handles = _Pointer(queue.int_ptr), _Pointer(kernel.int_ptr)
    ranges = (ctypes.byref(ctypes.c_size_t(each)) for each in (items, group))
    enqueue = _loader.clEnqueueNDRangeKernel
    return functools.partial(enqueue, *handles, 1, None, *ranges, 0, None, None)


def host_only_buffer(context: Any, device: Any, size: int) -> Any | None:
    """A pinned buffer without the twin on the device that NVIDIA gives an ordinary one."""
    find = getattr(_loader, "clGetExtensionFunctionAddressForPlatform", None)
    if find is None or "cl_nv_create_buffer" not in device.extensions.split():
        return None
    find.restype = _Pointer
    create = _CreateBuffer(find(_Pointer(device.platform.int_ptr), b"clCreateBufferNV"))
    handle = create(context.int_ptr, cl.mem_flags.READ_WRITE, _LOCATION_HOST, size, None, None)
    return cl.Buffer.from_int_ptr(handle, retain=False) if handle else None
