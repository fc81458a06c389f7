"""Packing buffers into one arena, so that those which are never alive together share memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Lifetime(NamedTuple):
    size: int
    first: int  # the steps that first and last touch the buffer
    last: int


def pack_buffers(buffers: Sequence[Lifetime], alignment: int) -> tuple[list[int], int]:
    """An offset for each buffer, and the arena's size. The largest are placed first."""
    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T.copy()
    sizes = -(-sizes // alignment) * alignment
    offsets = np.zeros(len(buffers), np.int64)
    # A buffer that is not placed yet overlaps with nothing.
    placed_lasts = np.full(len(buffers), -1)
    for index in np.argsort(-sizes, kind="stable"):
        neighbours = np.flatnonzero((placed_lasts >= firsts[index]) & (firsts <= lasts[index]))
        offset, size = 0, int(sizes[index])
        taken = zip(offsets[neighbours].tolist(), sizes[neighbours].tolist(), strict=True)
        for start, length in sorted(taken):
            if start - offset >= size:
                break
            offset = max(offset, start + length)
        offsets[index], placed_lasts[index] = offset, lasts[index]
    return offsets.tolist(), int((offsets + sizes).max(initial=0))
