"""Depthwise convolution, a strip of output pixels at a time.

A kernel row slides along a sequence of input columns, so each input is loaded once per row. With
dilation the sequence visits the columns phase by phase, and the kernel cannot tell the difference.
"""

from typing import NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import (
    flush_denormals,
    peek,
    peek_several,
    poke,
    read,
    restore_denormals,
)
from atrous.engine.backends.cpu.kernels.memory import (
    load,
    load_codes,
    store,
    store_codes,
    write_addresses,
)
from atrous.engine.backends.cpu.kernels.simd import clamp, repeat, slide
from atrous.engine.backends.cpu.kernels.target import LANES

_TABLE = 24 * 8  # bytes for the addresses of one run of inputs or outputs


class Strips(NamedTuple):
    first_row: int
    last_row: int
    strips: int  # in a row
    channels: int
    source: int
    rows: int  # offsets [output row, kernel row]; negative in the padding
    columns: int  # offsets [pass, position in the sequence]
    kernel_height: int
    passes: int  # per kernel row: 1, or the kernel's width if it goes one tap at a time
    sequence_length: int
    padding: int  # a pixel of real zeros
    target: int
    target_rows: int
    target_columns: int  # offsets by position in the sequence; negative between phases
    weights: int  # [register of channels; the bias, each tap, then the scale if 8-bit; lane]
    lowest: float
    highest: float
    source_flip: int = 0
    source_zero: float = 0.0
    target_zero: int = 0


def scratch_bytes(runs: int, channels: int) -> int:
    return (runs + 1) * (_TABLE + 8) + channels * 4


def depthwise(taps: int, stride: int, length: int, quantized: bool) -> Body:
    """Strips of ``length`` outputs, for kernel rows of ``taps`` weights."""
    inputs = (length - 1) * stride + taps

    def body(arguments: int, scratch: int) -> None:
        a = read(Strips, arguments)
        if not quantized:
            mode = flush_denormals()
        most = a.kernel_height * a.passes
        sources = scratch + _TABLE
        weight_indices = sources + most * _TABLE
        unwanted = weight_indices + most * 8
        for row in range(a.first_row, a.last_row):
            target = a.target + peek(a.target_rows, row)
            for strip in range(a.strips):
                outputs = a.target_columns + strip * length * 8
                write_addresses(scratch, target, outputs, length, unwanted)
                runs = 0
                for y in range(a.kernel_height):
                    offset = peek(a.rows, row * a.kernel_height + y)
                    for x in range(a.passes if offset >= 0 else 0):
                        columns = a.columns + (x * a.sequence_length + strip * length * stride) * 8
                        if taps == 1 and max(peek_several(columns, 0, inputs)) < 0:
                            continue  # all in the padding
                        table = sources + runs * _TABLE
                        write_addresses(table, a.source + offset, columns, inputs, a.padding)
                        poke(weight_indices, runs, (1 + (y * a.passes + x) * taps) * LANES)
                        runs += 1

                weights = a.weights
                for channel in range(0, a.channels, LANES):
                    sums = repeat(load(weights, 0, 1), length)
                    for run in range(runs):
                        kernel_row = load(weights, peek(weight_indices, run), taps)
                        at = peek_several(sources + run * _TABLE, 0, inputs)
                        if quantized:
                            pixels = load_codes(at, channel, 1, a.source_flip, a.source_zero)
                        else:
                            pixels = load(at, channel, 1)
                        sums = slide(sums, pixels, kernel_row, stride)
                    targets = peek_several(scratch, 0, length)
                    weights += (1 + most * taps) * LANES * 4
                    if quantized:
                        codes = clamp(sums * load(weights, 0, 1), a.lowest, a.highest)
                        store_codes(targets, channel, codes, a.channels - channel, a.target_zero)
                        weights += LANES * 4
                    else:
                        store(
                            targets, channel, clamp(sums, a.lowest, a.highest), a.channels - channel
                        )
        if not quantized:
            restore_denormals(mode)

    return body
