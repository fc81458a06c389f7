"""What follows a product, on float32 results that are still in the cache.

A function such as SiLU is a long chain of dependent instructions, so four rows go side by side.
"""

import math
from typing import Any, NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.elementwise import Code, activated
from atrous.engine.backends.cpu.kernels.machine import (
    flush_denormals,
    helper,
    peek,
    read,
    restore_denormals,
)
from atrous.engine.backends.cpu.kernels.memory import load, store
from atrous.engine.backends.cpu.kernels.simd import clamp, fma, if_less
from atrous.engine.backends.cpu.kernels.target import LANES

ROWS = 4


class Finish(NamedTuple):
    """``function(source * scale + shift)``, clamped, and then plus or times ``operand``."""

    first: int = 0  # rows
    last: int = 0
    numbers: int = 0  # a table of the rows, if they are not consecutive
    length: int = 0
    target: int = 0
    target_pitch: int = 0
    source: int = 0
    source_pitch: int = 0
    scale: int = 0  # a row of them, like shift and slope
    shift: int = 0
    slope: int = 0
    code: int = Code.IDENTITY
    a: float = 0.0
    b: float = 0.0
    lowest: float = -math.inf
    highest: float = math.inf
    operand: int = 0
    operand_pitch: int = 0
    multiplies: int = 0


@helper(forceinline=True)
def _addresses(start: int, pitch: int, rows: Any) -> Any:
    p, q, r, s = rows
    return start + p * pitch, start + q * pitch, start + r * pitch, start + s * pitch


def epilogue() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Finish, arguments)
        clamps, end = a.lowest > -math.inf or a.highest < math.inf, a.last - 1
        table, mode = a.numbers, flush_denormals()
        for row in range(a.first, a.last, ROWS):
            # The last row may come several times: all are read before any is written.
            p, q, r, s = row, min(row + 1, end), min(row + 2, end), min(row + 3, end)
            if table:
                p, q, r, s = peek(table, p), peek(table, q), peek(table, r), peek(table, s)
            sources = _addresses(a.source, a.source_pitch, (p, q, r, s))
            targets = _addresses(a.target, a.target_pitch, (p, q, r, s))
            for i in range(0, a.length, LANES):
                x = load(sources, i, 1)
                if a.scale:
                    x = fma(x, load(a.scale, i, 1), load(a.shift, i, 1))
                if a.slope:
                    x = if_less(x, 0.0, x * load(a.slope, i, 1), x)
                else:
                    x = activated(a.code, x, a.a, a.b)
                if clamps:
                    x = clamp(x, a.lowest, a.highest)
                if a.operand:
                    other = load(_addresses(a.operand, a.operand_pitch, (p, q, r, s)), i, 1)
                    x = x * other if a.multiplies else x + other
                store(targets, i, x, a.length - i)
        restore_denormals(mode)

    return body
