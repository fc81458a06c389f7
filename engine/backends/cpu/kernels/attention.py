"""Attention, and softmax over many short rows.

Both turn WIDTH rows on their side, one in each lane, so that nothing is summed across a vector.
Keys and values are then read a number at a time, through any strides, and need no packing.
"""

import math
from typing import NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import power_of_half
from atrous.engine.backends.cpu.kernels.machine import helper, peek_several, read
from atrous.engine.backends.cpu.kernels.memory import filled, load, splat, store
from atrous.engine.backends.cpu.kernels.rows import Rows
from atrous.engine.backends.cpu.kernels.simd import fma, if_less, repeat
from atrous.engine.backends.cpu.kernels.target import IS_ARM, LANES
from atrous.engine.backends.cpu.kernels.transposing import copy_matrix

_REGISTERS = 4 if IS_ARM else 2
WIDTH = _REGISTERS * LANES
_LINE = WIDTH * 4  # bytes of one number for each row
_SPARE = 4  # lines that a product may write beyond its result
_LOG2_E = math.log2(math.e)


class Heads(NamedTuple):
    """``softmax(scale * queries @ keys + mask) @ values``. Steps are in bytes."""

    first: int  # blocks of WIDTH queries, head by head
    last: int
    offsets: int  # [head; of the queries, keys, values, mask and target]
    query_count: int  # of a head
    depth: int
    length: int  # how many keys
    value_depth: int
    scale: float
    queries: int
    query_row: int
    query_step: int
    keys: int
    key_step: int
    key_row: int
    values: int
    value_row: int
    value_step: int
    mask: int
    mask_row: int
    mask_step: int
    target: int
    target_row: int
    target_step: int


def scratch_bytes(length: int, depth: int = 0, masked: bool = False) -> int:
    return (length * (1 + masked) + depth + 2 * _SPARE) * _LINE


@helper()
def _turn(lines: int, source: int, row: int, step: int, rows: int, length: int) -> None:
    """Put each of the rows in a lane, and zeros in the others."""
    for i in range(length if rows < WIDTH else 0):
        store(lines, i * WIDTH, filled(0.0, _REGISTERS), WIDTH)
    copy_matrix(length, rows, lines, _LINE, 4, source, step, row)


@helper()
def _scale(lines: int, count: int, factor: float) -> None:
    for i in range(0, count * WIDTH, WIDTH):
        store(lines, i, load(lines, i, _REGISTERS) * factor, WIDTH)


@helper()
def _multiply(
    target: int, rows: int, matrix: int, row: int, step: int, depth: int, lines: int
) -> None:
    """``target = matrix @ lines``, in tiles of six rows and, to end evenly, of four."""
    done, last = 0, matrix + (rows - 1) * row
    while done < rows:
        left, p, to = rows - done, matrix + done * row, target + done * _LINE
        q = p + row if left > 1 else last
        r = q + row if left > 2 else last
        s = r + row if left > 3 else last
        if left <= 4 or 7 <= left <= 8:
            four = repeat(filled(0.0, _REGISTERS), 4)
            for k in range(depth):
                at = k * step
                numbers = splat((p + at, q + at, r + at, s + at), 0, 1)
                four = fma(numbers, load(lines, k * WIDTH, _REGISTERS), four)
            store((to, to + _LINE, to + 2 * _LINE, to + 3 * _LINE), 0, four, WIDTH)
            done += 4
        else:
            t = s + row
            u = t + row if left > 5 else last
            six = repeat(filled(0.0, _REGISTERS), 6)
            for k in range(depth):
                at = k * step
                more = splat((p + at, q + at, r + at, s + at, t + at, u + at), 0, 1)
                six = fma(more, load(lines, k * WIDTH, _REGISTERS), six)
            half = to + 3 * _LINE
            targets = to, to + _LINE, to + 2 * _LINE, half, half + _LINE, half + 2 * _LINE
            store(targets, 0, six, WIDTH)
            done += 6


@helper()
def _exponentiate(lines: int, count: int, totals: int) -> None:
    """A softmax down each lane, but for the division by the totals."""
    store(lines, count * WIDTH, filled(-math.inf, _REGISTERS), WIDTH)  # they go in pairs
    largest, total = filled(-math.inf, _REGISTERS), filled(0.0, _REGISTERS)
    for i in range(0, count * WIDTH, 2 * WIDTH):
        x, y = load(lines, i, _REGISTERS), load(lines + _LINE, i, _REGISTERS)
        larger = if_less(x, y, y, x)
        largest = if_less(largest, larger, larger, largest)
    for i in range(0, count * WIDTH, 2 * WIDTH):
        pair = lines, lines + _LINE
        store(pair, i, power_of_half((largest - load(pair, i, _REGISTERS)) * _LOG2_E), WIDTH)
        total = total + (load(lines, i, _REGISTERS) + load(lines + _LINE, i, _REGISTERS))
    store(totals, 0, total, WIDTH)


@helper()
def _divide(lines: int, count: int, totals: int) -> None:
    share = 1.0 / load(totals, 0, _REGISTERS)
    for i in range(0, count * WIDTH, WIDTH):
        store(lines, i, load(lines, i, _REGISTERS) * share, WIDTH)


def attention() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Heads, arguments)
        totals, narrow = scratch, scratch + _LINE  # the queries, and later the results
        scores = narrow + (max(a.depth, a.value_depth) + _SPARE - 1) * _LINE
        masks = scores + (a.length + _SPARE) * _LINE
        for block in range(a.first, a.last):
            head, number = divmod(block, -(-a.query_count // WIDTH))
            first = number * WIDTH
            rows = min(WIDTH, a.query_count - first)
            query, key, value, mask, target = peek_several(a.offsets, head * 5, 5)
            query += a.queries + first * a.query_row
            _turn(narrow, query, a.query_row, a.query_step, rows, a.depth)
            _scale(narrow, a.depth, a.scale)
            _multiply(scores, a.length, a.keys + key, a.key_row, a.key_step, a.depth, narrow)
            if a.mask:
                mask += a.mask + first * a.mask_row
                if a.mask_row:
                    _turn(masks, mask, a.mask_row, a.mask_step, rows, a.length)
                for i in range(a.length):
                    if a.mask_row:
                        term = load(masks, i * WIDTH, _REGISTERS)
                    else:
                        term = splat(mask + i * a.mask_step, 0, _REGISTERS)
                    store(scores, i * WIDTH, load(scores, i * WIDTH, _REGISTERS) + term, WIDTH)
            _exponentiate(scores, a.length, totals)
            value += a.values
            _multiply(narrow, a.value_depth, value, a.value_step, a.value_row, a.length, scores)
            _divide(narrow, a.value_depth, totals)
            target += a.target + first * a.target_row
            copy_matrix(rows, a.value_depth, target, a.target_row, a.target_step, narrow, 4, _LINE)

    return body


def short_softmax() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        lines, pitch = scratch + _LINE, a.length * 4
        for first in range(0, a.rows, WIDTH):
            rows = min(WIDTH, a.rows - first)
            _turn(lines, a.source + first * pitch, pitch, 4, rows, a.length)
            if a.factor != 1:
                _scale(lines, a.length, a.factor)
            _exponentiate(lines, a.length, scratch)
            _divide(lines, a.length, scratch)
            copy_matrix(rows, a.length, a.target + first * pitch, pitch, 4, lines, 4, _LINE)

    return body
