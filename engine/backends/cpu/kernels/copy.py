"""A copy between two strided views: every transpose, slice, concatenation and padding."""

from typing import Any, NamedTuple

from numba import uint8, uint16, uint32, uint64

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import copy_bytes, helper, read, view

_BLOCK = 128  # elements of each row at a time, so that a transpose reuses its cache lines


class Views(NamedTuple):
    """Steps are in bytes."""

    planes: int
    rows: int
    length: int
    target: int
    target_plane: int
    target_row: int
    target_step: int
    source: int
    source_plane: int
    source_row: int
    source_step: int
    item_bytes: int


@helper(inline="always")
def _copy_items(a: Views, target: int, source: int, count: int, kind: Any) -> None:
    for i in range(count):
        view(target + i * a.target_step, kind)[0] = view(source + i * a.source_step, kind)[0]


def copy() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Views, arguments)
        is_dense = a.target_step == a.item_bytes and a.source_step == a.item_bytes
        block = a.length if is_dense else _BLOCK
        for plane in range(a.planes):
            for first in range(0, a.length, block):
                count = min(block, a.length - first)
                target = a.target + plane * a.target_plane + first * a.target_step
                source = a.source + plane * a.source_plane + first * a.source_step
                for _ in range(a.rows):
                    if is_dense:
                        copy_bytes(target, source, count * a.item_bytes)
                    elif a.item_bytes == 4:
                        _copy_items(a, target, source, count, uint32)
                    elif a.item_bytes == 1:
                        _copy_items(a, target, source, count, uint8)
                    elif a.item_bytes == 2:
                        _copy_items(a, target, source, count, uint16)
                    else:
                        _copy_items(a, target, source, count, uint64)
                    target += a.target_row
                    source += a.source_row

    return body
