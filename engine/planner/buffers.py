"""Packing buffers into one arena, so that those which are never alive together share memory."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MOST_HOPS = 100  # over taken ranges, in search of a gap; then a buffer goes on top of them all

# Ranges of addresses, as their sorted starts and ends in turn. Those that touch are merged.
_Ranges = list[int]
# The steps from ``index << level`` up to ``index + 1 << level``, as (level, index).
_Span = tuple[int, int]


class Lifetime(NamedTuple):
    """A buffer's size, and the steps that first and last touch it."""

    size: int
    first: int
    last: int


def pack_buffers(buffers: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """An offset for each buffer, and the arena's size. Largest first, each takes the lowest gap.

    A segment tree over the steps holds the addresses that are taken, so that placing a buffer
    costs the logarithm of the longest life, however many buffers are alive.
    """
    sizes = [-(-int(each.size) // alignment) * alignment for each in buffers]
    lives = [(int(each.first), int(each.last)) for each in buffers]
    levels = max((last - first + 1 for first, last in lives), default=0).bit_length()
    throughout: defaultdict[_Span, _Ranges] = defaultdict(list)  # taken at each of its steps
    within: defaultdict[_Span, _Ranges] = defaultdict(list)  # taken at some of them
    offsets, total = [0] * len(buffers), 0
    for index in sorted(range(len(buffers)), key=lambda index: -sizes[index]):
        if not (size := sizes[index]):
            break
        whole = list(_tiling(*lives[index]))
        at_ends = {(level, step >> level) for level in range(levels) for step in lives[index]}
        taken = [*map(within.get, whole), *map(throughout.get, at_ends)]
        start = offsets[index] = _lowest_gap(list(filter(None, taken)), size)
        for span in whole:
            _take(throughout[span], start, start + size)
        for span in at_ends.union(whole):
            _take(within[span], start, start + size)
        total = max(total, start + size)
    return offsets, total


def _tiling(first: int, last: int) -> Iterator[_Span]:
    """The fewest spans that make up these steps."""
    level, end = 0, last + 1
    while first < end:
        if first % 2:
            yield level, first
        if end % 2:
            yield level, end - 1
        level, first, end = level + 1, (first + 1) // 2, end // 2


def _lowest_gap(taken: list[_Ranges], size: int) -> int:
    start = 0
    for _ in range(_MOST_HOPS):
        for ranges in taken:
            at = bisect_right(ranges, start)
            if at % 2 or (at < len(ranges) and ranges[at] < start + size):
                start = ranges[at | 1]
                break
        else:
            return start
    return max(ranges[-1] for ranges in taken)


def _take(ranges: _Ranges, start: int, end: int) -> None:
    low, high = bisect_left(ranges, start), bisect_right(ranges, end)
    ranges[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)
