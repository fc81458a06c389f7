"""Transposing matrices of 32-bit items in registers."""

from typing import Any

from llvmlite import ir
from numba import uint32
from numba.core import cgutils
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.copy import Views
from atrous.engine.backends.cpu.kernels.machine import (
    F32,
    I8,
    I32,
    I64,
    INT,
    Typed,
    emits,
    helper,
    pointer,
    read,
    view,
)
from atrous.engine.backends.cpu.kernels.memory import store
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.kernels.tile import Tile

_BAND = 64  # rows of the source at a time, so that both sides use whole cache lines


def _shuffled(builder: Any, x: Any, y: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(I32, len(lanes))(lanes))


@intrinsic
def load_columns(_: Any, address: Any, pitch: Any) -> Typed:
    """Four columns of LANES rows, each as a row. No shuffle leaves its 128 bits."""

    def emit(builder: Any, start: Any, step: Any) -> Any:
        def quads(rows: range) -> Any:
            if len(rows) == 1:
                offset = builder.mul(step, I64(rows[0]))
                return builder.load(
                    pointer(builder, start, I8, offset, ir.VectorType(F32, 4)), align=1
                )
            halves = quads(rows[: len(rows) // 2]), quads(rows[len(rows) // 2 :])
            return _shuffled(builder, *halves, list(range(4 * len(rows))))

        def zipped(x: Any, y: Any) -> list[Any]:
            pattern = [quad + at for quad in range(0, LANES, 4) for at in (0, LANES, 1, LANES + 1)]
            return [_shuffled(builder, x, y, [at + half for at in pattern]) for half in (0, 2)]

        a, b, c, d = (quads(range(first, LANES, 4)) for first in range(4))
        pairs = zip(zipped(a, c), zipped(b, d), strict=True)
        return cgutils.pack_array(builder, [each for pair in pairs for each in zipped(*pair)])

    return emits(Tile(4, 1)(INT, INT), emit)


@helper()
def _interleave_three(target: int, source: int, plane: int, count: int) -> None:
    """Planes to RGB pixels, in a form that LLVM vectorises."""
    pixels, red = view(target, uint32), view(source, uint32)
    green, blue = view(source + plane, uint32), view(source + 2 * plane, uint32)
    for i in range(count):
        pixels[3 * i], pixels[3 * i + 1], pixels[3 * i + 2] = red[i], green[i], blue[i]


@helper()
def copy_matrix(
    rows: int, length: int, target: int, row: int, step: int, source: int, down: int, across: int
) -> None:
    """From steps of ``down`` and ``across`` bytes to those of ``row`` and ``step``."""
    if row == 4 and step != 4:
        rows, length, row, step, down, across = length, rows, step, row, across, down
    if step == 4 and down == 4 and rows >= 4 and length >= LANES:
        for band in range(0, length, _BAND):
            for each in range(0, rows, 4):
                i = min(each, rows - 4)  # the last block overlaps the one before
                for other in range(band, min(band + _BAND, length), LANES):
                    j = min(other, length - LANES)
                    at = target + i * row
                    columns = load_columns(source + i * 4 + j * across, across)
                    store((at, at + row, at + 2 * row, at + 3 * row), j, columns, LANES)
        return
    if length == 3 and step == down == 4 and row == 12:
        _interleave_three(target, source, across, rows)
        return
    if rows > length:
        rows, length, row, step, down, across = length, rows, step, row, across, down
    for i in range(rows):
        to, at = target + i * row, source + i * down
        for j in range(length):
            view(to + j * step, uint32)[0] = view(at + j * across, uint32)[0]


def transpose() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Views, arguments)
        for plane in range(a.planes):
            copy_matrix(
                a.rows,
                a.length,
                a.target + plane * a.target_plane,
                a.target_row,
                a.target_step,
                a.source + plane * a.source_plane,
                a.source_row,
                a.source_step,
            )

    return body
