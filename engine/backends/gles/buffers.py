"""OpenGL buffers, on the device and in pinned host memory."""

import ctypes
import functools
import weakref

import numpy as np
from OpenGL import GLES3
from OpenGL.GLES2.EXT import buffer_storage

from atrous.engine.backends.gles.context import Context
from atrous.schema.tensors import Array

_MAPPED = (
    GLES3.GL_MAP_READ_BIT
    | GLES3.GL_MAP_WRITE_BIT
    | buffer_storage.GL_MAP_PERSISTENT_BIT_EXT
    | buffer_storage.GL_MAP_COHERENT_BIT_EXT
)
_TARGET = GLES3.GL_COPY_WRITE_BUFFER

# By the addresses that they are mapped at.
_pinned: weakref.WeakValueDictionary[int, "GlBuffer"] = weakref.WeakValueDictionary()


class GlBuffer:
    """A buffer object, which is deleted with its last reference. Use it on the context's thread."""

    def __init__(self, context: Context) -> None:
        self.context, self.name = context, int(GLES3.glGenBuffers(1))
        delete = functools.partial(GLES3.glDeleteBuffers, 1, [self.name])
        weakref.finalize(self, context.call_later, delete).atexit = False
        GLES3.glBindBuffer(_TARGET, self.name)

    @classmethod
    def empty(cls, context: Context, size: int) -> "GlBuffer":
        """Device memory that shaders write."""
        buffer = cls(context)
        GLES3.glBufferData(_TARGET, size, None, GLES3.GL_STATIC_COPY)
        return buffer

    @classmethod
    def holding(cls, context: Context, contents: Array) -> "GlBuffer":
        """Device memory that shaders only read."""
        buffer, dense = cls(context), np.ascontiguousarray(contents)
        GLES3.glBufferData(_TARGET, dense.nbytes, _pointer(dense), GLES3.GL_STATIC_DRAW)
        return buffer

    def write(self, offset: int, source: Array) -> None:
        """Copy a contiguous array in."""
        GLES3.glBindBuffer(_TARGET, self.name)
        GLES3.glBufferSubData(_TARGET, offset, source.nbytes, _pointer(source))

    def read(self, offset: int, target: Array) -> None:
        """Fill a contiguous array, which waits for the GPU."""
        GLES3.glBindBuffer(_TARGET, self.name)
        address = _mapped(offset, target.nbytes, GLES3.GL_MAP_READ_BIT)
        ctypes.memmove(_pointer(target), address, target.nbytes)
        GLES3.glUnmapBuffer(_TARGET)


def pinned_array(context: Context, size: int) -> Array:
    """Bytes of a buffer in host memory, which stays mapped for as long as they are in use."""
    buffer = GlBuffer(context)
    flags = _MAPPED | buffer_storage.GL_CLIENT_STORAGE_BIT_EXT
    buffer_storage.glBufferStorageEXT(_TARGET, size, None, flags)
    address = _mapped(0, size, _MAPPED)
    memory = (ctypes.c_uint8 * size).from_address(address)
    memory.owner = _pinned[address] = buffer  # type: ignore[attr-defined]
    return np.ctypeslib.as_array(memory)


def pinned_buffer(array: Array) -> GlBuffer | None:
    """The buffer that an array starts, if it is pinned."""
    return _pinned.get(array.ctypes.data)


def _mapped(offset: int, size: int, access: int) -> int:
    address = GLES3.glMapBufferRange(_TARGET, offset, size, access)
    assert address  # PyOpenGL has raised if it failed
    return int(address)


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)
