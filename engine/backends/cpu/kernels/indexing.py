"""Kernels that pick elements: by their coordinates, or the best few of an axis."""

from typing import NamedTuple

from numba import int32, int64, uint8, uint32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.detection import rank_of, sift_down
from atrous.engine.backends.cpu.kernels.machine import copy_bytes, helper, peek, poke, read, view

_LOW_HALF = 0xFFFFFFFF
_INFINITY_BITS = 0x7F800000


@helper(forceinline=True)
def _copy_run(target: int, source: int, size: int) -> None:
    if size == 4:
        view(target, uint32)[0] = view(source, uint32)[0]
    elif size == 1:
        view(target, uint8)[0] = view(source, uint8)[0]
    else:
        copy_bytes(target, source, size)


class Picks(NamedTuple):
    """From [plane, addressed axes, run] to [plane, pick, run]."""

    first: int  # of all planes' picks, counted through
    last: int
    picks: int  # of a plane
    target: int
    source: int
    plane_bytes: int
    run_bytes: int
    indices: int  # [set, pick, addressed axis]
    index_bytes: int  # 4 or 8
    planes_per_set: int
    axes: int
    sizes: int  # of the addressed axes
    fault: int  # where `fault_number` goes if an index is outside its axis
    fault_number: int


def gather() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Picks, arguments)
        for plane in range(a.first // a.picks, -(-a.last // a.picks)):
            start, source = plane * a.picks, a.source + plane * a.plane_bytes
            own = plane // a.planes_per_set * a.picks
            for pick in range(max(a.first - start, 0), min(a.last - start, a.picks)):
                run = 0
                for axis in range(a.axes):
                    at, size = (own + pick) * a.axes + axis, peek(a.sizes, axis)
                    narrow = a.index_bytes == 4
                    index = int64(view(a.indices, int32)[at]) if narrow else peek(a.indices, at)
                    index += size if index < 0 else 0
                    if not 0 <= index < size:
                        poke(a.fault, 0, peek(a.fault, 0) or a.fault_number)
                        index = 0
                    run = run * size + index
                target = a.target + (start + pick) * a.run_bytes
                _copy_run(target, source + run * a.run_bytes, a.run_bytes)

    return body


class Ranking(NamedTuple):
    """From [plane, length, inner] to [plane, k, inner]."""

    first: int  # of all planes' columns, counted through
    last: int
    length: int
    inner: int
    k: int
    source: int
    item_bytes: int  # 1 or 4
    is_float: int
    flip: int  # what makes a byte unsigned
    largest: int
    values: int
    indices: int
    index_bytes: int


@helper(forceinline=True)
def _key(a: Ranking, column: int, index: int) -> int:
    """Lower is better: the order in the high half, and the index in the low one. NaN is last."""
    if a.item_bytes == 1:
        order = int64(view(column, uint8)[index * a.inner]) ^ a.flip
    else:
        order = int64(view(column, int32)[index * a.inner])
    size = order & 0x7FFFFFFF
    if a.is_float:
        order = rank_of(order) if size else 0
    order = ~order if a.largest else order
    return int((2**31 - 1 if a.is_float and size > _INFINITY_BITS else order) << 32) + index


def top_k() -> Body:
    """The scratch memory is a heap of the best so far, with the worst of them on top."""

    def body(arguments: int, scratch: int) -> None:
        a = read(Ranking, arguments)
        for number in range(a.first, a.last):
            plane, offset = divmod(number, a.inner)
            column = a.source + (plane * a.length * a.inner + offset) * a.item_bytes
            for index in range(a.k):
                poke(scratch, index, _key(a, column, index))
            for parent in range(a.k // 2 - 1, -1, -1):
                sift_down(scratch, a.k, parent)
            for index in range(a.k, a.length):
                key = _key(a, column, index)
                if key < peek(scratch, 0):
                    poke(scratch, 0, key)
                    sift_down(scratch, a.k, 0)
            for place in range(a.k - 1, -1, -1):
                index, at = peek(scratch, 0) & _LOW_HALF, (plane * a.k + place) * a.inner + offset
                poke(scratch, 0, peek(scratch, place))
                sift_down(scratch, place, 0)
                found = column + index * a.inner * a.item_bytes
                _copy_run(a.values + at * a.item_bytes, found, a.item_bytes)
                if a.index_bytes == 4:
                    view(a.indices, int32)[at] = index
                else:
                    poke(a.indices, at, index)

    return body
