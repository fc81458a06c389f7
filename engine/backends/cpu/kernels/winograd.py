"""The two transforms of Winograd's F(4×4, 3×3). The 36 products between them are ``dense``'s."""

from typing import Any, NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import helper, peek, poke, read
from atrous.engine.backends.cpu.kernels.memory import keep_first, load, store
from atrous.engine.backends.cpu.kernels.simd import clamp, fma
from atrous.engine.backends.cpu.kernels.target import LANES

_ADDRESSES = 40 * 8
_HALFWAY = 36 * LANES * 4  # a tile, transformed along one axis


class Tiles(NamedTuple):
    first: int
    last: int
    across: int  # tiles in a row
    image: int
    pitch: int
    rows: int  # pixel numbers [tile row, 6 inputs or 4 outputs]; negative outside the image
    columns: int
    channels: int
    transformed: int  # [tile from `first` on, 36, `padded_channels`]
    tile_bytes: int
    padded_channels: int
    padding: int = 0
    bias: int = 0
    residual: int = 0
    residual_channels: int = 0
    lowest: float = 0.0
    highest: float = 0.0


SCRATCH_BYTES = _ADDRESSES + _HALFWAY


@helper(inline="always")
def _spread(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, target: int, step: int) -> None:
    p, q, r, s = fma(-4, c, e), fma(-4, b, d), e - c, d - b
    store(target, 0, fma(4, a, fma(-5, c, e)), LANES)
    store(target, step, p + q, LANES)
    store(target, 2 * step, p - q, LANES)
    store(target, 3 * step, fma(2, s, r), LANES)
    store(target, 4 * step, fma(-2, s, r), LANES)
    store(target, 5 * step, fma(4, b, fma(-5, d, f)), LANES)


@helper(inline="always")
def _six(source: int, step: int) -> Any:
    return (
        load(source, 0, 1),
        load(source, step, 1),
        load(source, 2 * step, 1),
        load(source, 3 * step, 1),
        load(source, 4 * step, 1),
        load(source, 5 * step, 1),
    )


@helper(inline="always")
def _gather(source: int, step: int) -> Any:
    a, b, c, d, e, f = _six(source, step)
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, fma(2, s, q), fma(4, r, p), fma(8, s, q) + f


@helper()
def _number_pixels(a: Tiles, tile: int, side: int, table: int) -> None:
    row, column = divmod(tile, a.across)
    for y in range(side):
        for x in range(side):
            poke(
                table,
                y * side + x,
                peek(a.rows, row * side + y) + peek(a.columns, column * side + x),
            )


def winograd_input() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Tiles, arguments)
        halfway = scratch + _ADDRESSES
        for tile in range(a.first, a.last):
            _number_pixels(a, tile, 6, scratch)
            for i in range(36):
                pixel = peek(scratch, i)
                poke(scratch, i, a.padding if pixel < 0 else a.image + pixel * a.pitch)
            target = a.transformed + (tile - a.first) * a.tile_bytes
            for channel in range(0, a.channels, LANES):
                for x in range(6):
                    _spread(
                        load(peek(scratch, x), channel, 1),
                        load(peek(scratch, x + 6), channel, 1),
                        load(peek(scratch, x + 12), channel, 1),
                        load(peek(scratch, x + 18), channel, 1),
                        load(peek(scratch, x + 24), channel, 1),
                        load(peek(scratch, x + 30), channel, 1),
                        halfway + x * LANES * 4,
                        6 * LANES,
                    )
                for y in range(6):
                    p, q, r, s, t, u = _six(halfway + y * 6 * LANES * 4, LANES)
                    row = target + (y * 6 * a.padded_channels + channel) * 4
                    _spread(p, q, r, s, t, u, row, a.padded_channels)

    return body


def winograd_output() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Tiles, arguments)
        halfway = scratch + _ADDRESSES
        for tile in range(a.first, a.last):
            _number_pixels(a, tile, 4, scratch)
            source = a.transformed + (tile - a.first) * a.tile_bytes
            for channel in range(0, a.channels, LANES):
                for x in range(6):
                    column = source + (x * a.padded_channels + channel) * 4
                    values = _gather(column, 6 * a.padded_channels)
                    for y in range(4):
                        store(halfway, (y * 6 + x) * LANES, values[y], LANES)
                bias = load(a.bias, channel, 1)
                for y in range(4):
                    values = _gather(halfway + y * 6 * LANES * 4, LANES)
                    for x in range(4):
                        pixel = peek(scratch, y * 4 + x)
                        if pixel < 0:
                            continue
                        total = values[x] + bias
                        if channel < a.residual_channels:
                            residual = load(a.residual, pixel * a.residual_channels + channel, 1)
                            total = total + keep_first(residual, a.residual_channels - channel)
                        result = clamp(total, a.lowest, a.highest)
                        store(a.image + pixel * a.pitch, channel, result, a.channels - channel)

    return body
