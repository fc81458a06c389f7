"""Keeping glibc's allocator from holding on to freed memory. With another, these do nothing."""

import ctypes
import platform
import sys

_M_ARENA_MAX = -8
_glibc = (
    ctypes.CDLL(None) if sys.platform == "linux" and platform.libc_ver()[0] == "glibc" else None
)


def share_one_arena() -> None:
    """Let threads reuse each other's memory. Call it before they start.

    Each of some thirty workers would otherwise keep as much as its largest job needed.
    """
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)


def release_free_pages() -> None:
    """Give the system the holes in the heap too, and not only its end."""
    if _glibc:
        _glibc.malloc_trim(ctypes.c_size_t(0))
