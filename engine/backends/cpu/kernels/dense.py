"""Convolution as a matrix product, over a table of pixel addresses.

``convolve`` fills the table for a block of output pixels, then calls one of the ``multiply``
kernels on it. Stride, dilation and padding exist only in the offsets that the table is made from.
A tile of floats skips a tap that lies in the padding for all its pixels.
"""

import math
from typing import NamedTuple

from numba import float32, int32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import (
    call,
    copy_bytes,
    flush_denormals,
    helper,
    peek,
    peek_several,
    poke,
    prefetch,
    read,
    restore_denormals,
    view,
)
from atrous.engine.backends.cpu.kernels.memory import (
    PACK_STEP,
    filled,
    keep_first,
    load,
    pack_codes,
    splat,
    store,
    store_codes,
    sum_codes,
    write_addresses,
)
from atrous.engine.backends.cpu.kernels.simd import (
    add_integers,
    clamp,
    dot,
    fma,
    if_less,
    repeat,
    row_totals,
    to_float,
)
from atrous.engine.backends.cpu.kernels.target import DOT, DOT_DEPTH, LANES, Dot

PACKED_BYTES = 4 // DOT_DEPTH  # of a packed 8-bit value
FEW_ROWS = 8  # pixels in a tile of `multiply_few`
_RUN = 8  # addresses written at a time
_SIGN = 0x80 if DOT is Dot.SDOT else 0


class Product(NamedTuple):
    multiply: int  # the tile kernel
    tile_rows: int
    block: int  # pixels at a time, a multiple of tile_rows
    width: int  # of the output
    rows: int  # offsets [output row, kernel row]; negative in the padding
    columns: int  # offsets [kernel column, output column]
    target_rows: int  # offsets
    target_pitch: int
    channels: int  # of a group
    depth: int  # 32-bit steps in a tap
    weights: int  # [group, panel, tap, step, channel in the panel]
    panels: int  # of a group
    bias: int  # [group, panel, channel in the panel], like scale and shift
    last_channel: int  # within each group
    first_channel: int = 0
    first: int = 0  # output pixels, row by row
    last: int = 0
    source: int = 0
    target: int = 0
    kernel_height: int = 1
    kernel_width: int = 1
    taps: int = 1  # that `multiply` sees
    padding: int = 0  # a pixel of real zeros
    tap_bytes: int = 0
    packed_bytes: int = 0  # of a pixel's taps, if they are first copied together
    # A tap may be a whole kernel row. Output columns outside [inside_from, inside_to) then overhang
    # the image, and `starts` says at which byte of the row each of them begins.
    starts: int = 0
    inside_from: int = 0
    inside_to: int = 0
    row_bytes: int = 0
    groups: int = 1
    group_depth: int = 0  # steps from one group's inputs to the next's
    residual: int = 0
    residual_channels: int = 0
    lookahead: int = 0  # bytes of the next panel to prefetch per step
    lowest: float = -math.inf
    highest: float = math.inf
    # 8-bit only: the sum starts from an integer bias, and becomes sum * scale + shift.
    quantized: int = 0
    scale: int = 0
    shift: int = 0
    source_flip: int = 0
    target_zero: int = 0
    weight_offset: int = 0  # times the sum of a pixel's inputs, where weights do not fit 8 bits
    keeps_sums: int = 0  # whether a wide result is the int32 sum itself


# The scratch memory is a series of tables, with an entry for each pixel of the block.
_COUNT, _TARGETS, _RESIDUALS, _SUMS, _SUM_ADDRESSES, _SOURCES = range(6)


def scratch_bytes(block: int, taps: int = 1, tap_bytes: int = 0, packed_bytes: int = 0) -> int:
    """The tables, then copies of overhanging taps, then packed pixels."""
    copies = block * taps * tap_bytes + 64
    return (_SOURCES + taps) * (block + _RUN) * 8 + copies + block * (packed_bytes + 64) + 64


@helper(inline="always")
def _table(scratch: int, block: int, number: int) -> int:
    return scratch + number * (block + _RUN) * 8


@helper()
def _locate(a: Product, scratch: int, first: int, count: int) -> None:
    """Write the addresses of each pixel's taps, result and residual."""
    targets, residuals = _table(scratch, a.block, _TARGETS), _table(scratch, a.block, _RESIDUALS)
    row, column = divmod(first, a.width)
    done = 0
    while done < count:
        run = min(count - done, a.width - column)
        for y in range(a.kernel_height):
            offset = peek(a.rows, row * a.kernel_height + y)
            for x in range(a.kernel_width):
                table = _table(scratch, a.block, _SOURCES + y * a.kernel_width + x) + done * 8
                columns = a.columns + (x * a.width + column) * 8
                if offset < 0:
                    for i in range(run):
                        poke(table, i, a.padding)
                else:
                    for i in range(0, run * 8, _RUN * 8):
                        write_addresses(table + i, a.source + offset, columns + i, _RUN, a.padding)
        target = a.target + peek(a.target_rows, row) + column * a.target_pitch
        for i in range(run):
            poke(targets, done + i, target + i * a.target_pitch)
        done, row, column = done + run, row + 1, 0
    if a.residual:
        for i in range(count):
            poke(residuals, i, a.residual + (first + i) * a.residual_channels * 4)


@helper()
def _mend_edges(a: Product, scratch: int, first: int, count: int) -> None:
    """Point each kernel row that overhangs the image at a padded copy of it."""
    copy = _table(scratch, a.block, _SOURCES + a.kernel_height)
    pixel = first
    while pixel < first + count:
        row, column = divmod(pixel, a.width)
        if a.inside_from <= column < a.inside_to:
            pixel += a.inside_to - column
            continue
        start = peek(a.starts, column)
        low, high = max(start, 0), min(start + a.tap_bytes, a.row_bytes)
        for y in range(a.kernel_height):
            offset = peek(a.rows, row * a.kernel_height + y)
            if offset >= 0 and low < high:
                copy_bytes(copy, a.padding, a.tap_bytes)
                copy_bytes(copy + low - start, a.source + offset + low, high - low)
                poke(_table(scratch, a.block, _SOURCES + y), pixel - first, copy)
                copy += a.tap_bytes
        pixel += 1


@helper()
def _pack(a: Product, scratch: int, count: int) -> None:
    """Copy each pixel's taps together, and point the first table of taps at the copies."""
    taps = a.kernel_height * a.kernel_width
    sources = _table(scratch, a.block, _SOURCES)
    after_copies = _table(sources, a.block, taps) + (
        a.block * taps * a.tap_bytes if a.starts else 0
    )
    packed = -(-after_copies // 64) * 64
    pitch = a.packed_bytes + PACK_STEP * PACKED_BYTES  # the last piece may spill over
    flip = a.source_flip ^ _SIGN
    for tap in range(taps):
        table, target = _table(sources, a.block, tap), packed + tap * a.tap_bytes * PACKED_BYTES
        if not a.quantized:
            for pixel in range(count):
                copy_bytes(
                    packed + tap * a.tap_bytes + pixel * pitch, peek(table, pixel), a.tap_bytes
                )
        else:
            for i in range(0, a.tap_bytes, PACK_STEP):
                for pixel in range(count):
                    pack_codes(target + pixel * pitch, peek(table, pixel), i, flip)
    for pixel in range(count):
        poke(sources, pixel, packed + pixel * pitch)
    if a.weight_offset:
        sums = _table(scratch, a.block, _SUMS)
        for pixel in range(count):
            total = sum_codes(packed + pixel * pitch, taps * a.tap_bytes, _SIGN)
            view(sums, int32)[pixel] = total * a.weight_offset
            poke(_table(scratch, a.block, _SUM_ADDRESSES), pixel, sums + pixel * 4)


@helper(forceinline=True)
def _all_same(addresses: tuple[int, ...]) -> bool:
    return min(addresses) == max(addresses)


def convolve() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Product, arguments)
        for first in range(a.first, a.last, a.block):
            count = min(a.block, a.last - first)
            _locate(a, scratch, first, count)
            if a.starts:
                _mend_edges(a, scratch, first, count)
            if a.packed_bytes:
                _pack(a, scratch, count)
            # The last tile computes the last pixel several times.
            for pixel in range(count, count + -count % a.tile_rows):
                for number in range(_TARGETS, _SOURCES + a.taps):
                    if number != _SUMS:
                        table = _table(scratch, a.block, number)
                        poke(table, pixel, peek(table, count - 1))
            poke(scratch, _COUNT, count)
            if a.quantized:
                call(a.multiply, arguments, scratch)
            else:
                mode = flush_denormals()
                call(a.multiply, arguments, scratch)
                restore_denormals(mode)

    return body


def multiply(rows: int, registers: int, quantized: bool, wide: bool = False) -> Body:
    """Tiles of ``rows`` pixels by one panel of ``registers`` registers of channels.

    A ``wide`` product of bytes gives float32 or int32, and not bytes.
    """
    panel_width = registers * LANES

    def body(arguments: int, scratch: int) -> None:
        a = read(Product, arguments)
        count = peek(scratch, _COUNT)
        panel_bytes = a.taps * a.depth * panel_width * 4
        for group in range(a.groups):
            first_step = group * a.group_depth
            for channel in range(a.first_channel, a.last_channel, panel_width):
                panel = group * a.panels + channel // panel_width
                upcoming = a.weights + (panel + 1) * panel_bytes
                for pixel in range(0, count, rows):
                    weights = a.weights + panel * panel_bytes
                    sums = repeat(load(a.bias, panel * panel_width, registers), rows)
                    if quantized and a.weight_offset:
                        at = peek_several(_table(scratch, a.block, _SUM_ADDRESSES), pixel, rows)
                        sums = add_integers(sums, splat(at, 0, 1))
                    for tap in range(a.taps):
                        sources = peek_several(
                            _table(scratch, a.block, _SOURCES + tap), pixel, rows
                        )
                        if not quantized and sources[0] == a.padding and _all_same(sources):
                            weights += a.depth * panel_width * 4
                            continue
                        for step in range(first_step, first_step + a.depth):
                            column = load(weights, 0, registers)
                            if quantized:
                                sums = dot(splat(sources, step, 1), column, sums)
                            else:
                                sums = fma(splat(sources, step, 1), column, sums)
                            weights += panel_width * 4
                            prefetch(upcoming)
                            upcoming += a.lookahead

                    index, left = group * a.channels + channel, a.channels - channel
                    targets = peek_several(_table(scratch, a.block, _TARGETS), pixel, rows)
                    if quantized:
                        scale = load(a.scale, panel * panel_width, registers)
                        shift = load(a.shift, panel * panel_width, registers)
                        codes = clamp(fma(to_float(sums), scale, shift), a.lowest, a.highest)
                        if wide:
                            store(targets, index, sums if a.keeps_sums else codes, left)
                        else:
                            store_codes(targets, index, codes, left, a.target_zero)
                    else:
                        if index < a.residual_channels:
                            at = peek_several(_table(scratch, a.block, _RESIDUALS), pixel, rows)
                            residual = load(at, index, registers)
                            sums = sums + keep_first(residual, a.residual_channels - index)
                        if a.highest < math.inf:
                            sums = clamp(sums, a.lowest, a.highest)
                        elif a.lowest > -math.inf:
                            sums = if_less(sums, a.lowest, a.lowest, sums)
                        store(targets, index, sums, left)

    return body


def multiply_few() -> Body:
    """For one or two filters, as in a mask's last layer. Here the lanes hold input channels.

    The weights are [filter, tap, channel], each tap filled with zeros to whole vectors.
    """

    def body(arguments: int, scratch: int) -> None:
        a = read(Product, arguments)
        whole = a.depth - a.depth % LANES
        for pixel in range(0, peek(scratch, _COUNT), FEW_ROWS):
            targets = peek_several(_table(scratch, a.block, _TARGETS), pixel, FEW_ROWS)
            weights = a.weights
            for channel in range(a.channels):
                sums = repeat(filled(0.0, 1), FEW_ROWS)
                for tap in range(a.taps):
                    at = peek_several(_table(scratch, a.block, _SOURCES + tap), pixel, FEW_ROWS)
                    for i in range(0, whole, LANES):
                        sums = fma(load(at, i, 1), load(weights, i, 1), sums)
                    weights += whole * 4
                    if whole < a.depth:
                        rest = keep_first(load(at, whole, 1), a.depth - whole)
                        sums = fma(rest, load(weights, 0, 1), sums)
                        weights += LANES * 4
                totals, bias = row_totals(sums), view(a.bias, float32)[channel]
                for row in range(FEW_ROWS):
                    total = totals[row] + bias
                    total = a.lowest if total < a.lowest else total
                    view(targets[row], float32)[channel] = a.highest if total > a.highest else total

    return body
