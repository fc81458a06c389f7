"""Each output pixel is a weighted sum, or the maximum, of a grid of input pixels.

That is a pool, a resize, or a reduction over any axes but the last.
"""

from typing import NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import round_away
from atrous.engine.backends.cpu.kernels.machine import peek, read
from atrous.engine.backends.cpu.kernels.memory import load, load_codes, splat, store, store_codes
from atrous.engine.backends.cpu.kernels.simd import clamp, fma, if_less
from atrous.engine.backends.cpu.kernels.target import LANES

REGISTERS = 4


class Grid(NamedTuple):
    first_row: int
    last_row: int
    width: int
    channels: int
    source: int
    rows: int  # offsets [output row, tap]
    row_weights: int
    row_taps: int
    columns: int  # offsets [output column, tap]
    column_weights: int
    column_taps: int
    start: int  # REGISTERS registers of what the sum or maximum starts from
    target: int
    target_row: int  # bytes
    target_pitch: int
    source_quantized: int
    source_zero: float
    source_flip: int
    target_quantized: int
    target_zero: int
    lowest: float  # in steps from that zero
    highest: float
    factor: float  # from the source's steps to the target's, or to real numbers


def blend(maximum: bool) -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Grid, arguments)
        for row in range(a.first_row, a.last_row):
            for column in range(a.width):
                target = a.target + row * a.target_row + column * a.target_pitch
                for channel in range(0, a.channels, REGISTERS * LANES):
                    total = load(a.start, 0, REGISTERS)
                    for y in range(row * a.row_taps, (row + 1) * a.row_taps):
                        line = a.source + peek(a.rows, y)
                        part = load(a.start, 0, REGISTERS)
                        for x in range(column * a.column_taps, (column + 1) * a.column_taps):
                            at = line + peek(a.columns, x)
                            if a.source_quantized:
                                pixel = load_codes(
                                    at, channel, REGISTERS, a.source_flip, a.source_zero
                                )
                            else:
                                pixel = load(at, channel, REGISTERS)
                            if maximum:
                                total = if_less(pixel, total, total, pixel)
                            else:
                                part = fma(pixel, splat(a.column_weights, x, 1), part)
                        if not maximum:
                            total = fma(part, splat(a.row_weights, y, 1), total)
                    total = total * a.factor
                    if a.target_quantized:
                        codes = clamp(round_away(total), a.lowest, a.highest)
                        store_codes(target, channel, codes, a.channels - channel, a.target_zero)
                    else:
                        store(target, channel, total, a.channels - channel)

    return body
