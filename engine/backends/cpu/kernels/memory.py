"""Loading and storing tiles.

Wherever an address is taken, a tuple of them gives a row each. Indices count elements, not bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.machine import (
    F32,
    I8,
    I16,
    I32,
    I64,
    INT,
    VOID,
    Typed,
    call_llvm,
    emits,
    pointer,
)
from atrous.engine.backends.cpu.kernels.target import DOT, LANES, Dot
from atrous.engine.backends.cpu.kernels.tile import (
    FLOATS,
    INTS,
    Tile,
    nearest_integers,
    pick,
    spread,
)

CODES = ir.VectorType(I8, LANES)  # a quantized value for each lane
PACK_STEP = 16  # the bytes that `pack_codes` reads


def _address_type(addresses: Any) -> tuple[Any, int]:
    if isinstance(addresses, types.BaseTuple):
        return types.UniTuple(INT, len(addresses)), len(addresses)
    return INT, 1


def _cell_pointer(
    builder: Any, addresses: Any, index: Any, cell: tuple[int, int], kind: Any
) -> Any:
    row, register = cell
    is_tuple = isinstance(addresses.type, ir.ArrayType)
    address = builder.extract_value(addresses, row) if is_tuple else addresses
    return pointer(builder, address, kind.element, builder.add(index, I64(register * LANES)), kind)


def _loading(addresses: Any, registers: int, fetch: Callable[..., Any], *more: Any) -> Typed:
    """``fetch(builder, pointer_to, *values_of_more)`` gives each register."""
    kind, rows = _address_type(addresses)
    result = Tile(rows, registers)

    def emit(builder: Any, at: Any, index: Any, *rest: Any) -> Any:
        def vector(cell: tuple[int, int]) -> Any:
            return fetch(builder, lambda to: _cell_pointer(builder, at, index, cell, to), *rest)

        return cgutils.pack_array(builder, [vector(cell) for cell in result.cells])

    return emits(result(kind, INT, *more), emit)


@intrinsic(prefer_literal=True)
def load(_: Any, addresses: Any, index: Any, registers: Any) -> Typed:
    def fetch(builder: Any, pointer_to: Any, _: Any) -> Any:
        return builder.load(pointer_to(FLOATS), align=1)

    return _loading(addresses, registers.literal_value, fetch, registers)


@intrinsic(prefer_literal=True)
def splat(_: Any, addresses: Any, index: Any, registers: Any) -> Typed:
    """One 32-bit element in every lane."""
    kind, rows = _address_type(addresses)
    result = Tile(rows, registers.literal_value)

    def emit(builder: Any, at: Any, position: Any, _: Any) -> Any:
        cells = ((row, 0) for row, _ in result.cells)
        pointers = (_cell_pointer(builder, at, position, cell, FLOATS) for cell in cells)
        scalars = (
            builder.load(builder.bitcast(each, F32.as_pointer()), align=1) for each in pointers
        )
        return cgutils.pack_array(builder, [spread(builder, scalar) for scalar in scalars])

    return emits(result(kind, INT, registers), emit)


@intrinsic(prefer_literal=True)
def filled(_: Any, number: Any, registers: Any) -> Typed:
    """A row with the number in every lane."""
    result = Tile(1, registers.literal_value)

    def emit(builder: Any, value: Any, _: Any) -> Any:
        return cgutils.pack_array(builder, [spread(builder, value)] * result.registers)

    return emits(result(types.float32, registers), emit)


@intrinsic(prefer_literal=True)
def load_codes(_: Any, addresses: Any, index: Any, registers: Any, flip: Any, zero: Any) -> Typed:
    """Bytes as floats: ``(byte ^ flip) - zero``. A flip of 0x80 makes signed bytes unsigned."""

    def fetch(builder: Any, pointer_to: Any, _: Any, mask: Any, offset: Any) -> Any:
        # The bits of 2²³ with the byte as their mantissa are the float 2²³ + byte.
        magic = builder.or_(builder.trunc(mask, I32), I32(0x4B000000))
        codes = builder.zext(builder.load(pointer_to(CODES), align=1), INTS)
        shifted = builder.bitcast(builder.xor(codes, spread(builder, magic)), FLOATS)
        return builder.fsub(shifted, spread(builder, builder.fadd(offset, F32(2.0**23))))

    return _loading(addresses, registers.literal_value, fetch, registers, INT, types.float32)


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = spread(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", INTS(list(range(LANES))), limit)


@intrinsic
def keep_first(_: Any, tile: Any, count: Any) -> Typed:
    """Zeros in place of all but the first ``count`` lanes of each row."""

    def emit(builder: Any, value: Any, lanes: Any) -> Any:
        vectors = []
        for row, register in tile.cells:
            mask = _first_lanes(builder, builder.sub(lanes, I64(register * LANES)))
            vector = tile.cell(builder, value, row, register)
            vectors.append(builder.select(mask, vector, FLOATS(None)))
        return cgutils.pack_array(builder, vectors)

    return emits(tile(tile, INT), emit)


def _store_part(builder: Any, vectors: list[Any], pointers: list[Any], count: Any) -> None:
    element = vectors[0].type.element
    if LANES == 16:
        name = f"llvm.masked.store.v16{'f32' if element == F32 else 'i8'}.p0"
        mask = _first_lanes(builder, count)
        for vector, target in zip(vectors, pointers, strict=True):
            call_llvm(builder, name, ir.VoidType(), vector, target, I32(1), mask)
        return
    # Masked stores are slow or missing elsewhere: store a half, a quarter and so on.
    done, piece = I64(0), LANES // 2
    while piece:
        wanted = builder.and_(count, I64(piece))
        is_wanted = builder.icmp_unsigned("!=", wanted, I64(0))
        lows = [pick(builder, vector, range(piece)) for vector in vectors]
        with builder.if_then(is_wanted):
            for low, target in zip(lows, pointers, strict=True):
                start = builder.gep(builder.bitcast(target, element.as_pointer()), [done])
                builder.store(low, builder.bitcast(start, low.type.as_pointer()), align=1)
        highs = [pick(builder, vector, range(piece, 2 * piece)) for vector in vectors]
        vectors = [builder.select(is_wanted, *pair) for pair in zip(highs, lows, strict=True)]
        done, piece = builder.add(done, wanted), piece // 2


def _storing(addresses: Any, tile: Tile, encode: Callable[..., Any], *more: Any) -> Typed:
    def emit(builder: Any, at: Any, index: Any, value: Any, count: Any, *rest: Any) -> None:
        for register in range(tile.registers):
            cells = [(row, register) for row in range(tile.rows)]
            vectors = [encode(builder, tile.cell(builder, value, *cell), *rest) for cell in cells]
            pointers = [_cell_pointer(builder, at, index, cell, vectors[0].type) for cell in cells]
            left = builder.sub(count, I64(register * LANES))
            is_whole = builder.icmp_signed(">=", left, I64(LANES))
            with builder.if_else(is_whole, likely=True) as (whole, part):
                with whole:
                    for vector, target in zip(vectors, pointers, strict=True):
                        builder.store(vector, target, align=1)
                with part, builder.if_then(builder.icmp_signed(">", left, I64(0))):
                    _store_part(builder, vectors, pointers, left)

    return emits(VOID(_address_type(addresses)[0], INT, tile, INT, *more), emit)


@intrinsic
def store(_: Any, addresses: Any, index: Any, tile: Any, count: Any) -> Typed:
    """At most ``count`` lanes of each row."""
    return _storing(addresses, tile, lambda _, vector: vector)


@intrinsic
def store_codes(_: Any, addresses: Any, index: Any, tile: Any, count: Any, zero: Any) -> Typed:
    """Floats as bytes, signed or not: ``round(x) + zero``, which the caller keeps in range."""

    def encode(builder: Any, vector: Any, offset: Any) -> Any:
        codes = builder.trunc(nearest_integers(builder, vector), CODES)
        return builder.add(codes, spread(builder, builder.trunc(offset, I8)))

    return _storing(addresses, tile, encode, INT)


@intrinsic
def pack_codes(_: Any, target: Any, source: Any, index: Any, flip: Any) -> Typed:
    """Copy PACK_STEP bytes from ``index`` on, flipped and as wide as ``dot`` takes them."""
    octets = ir.VectorType(I8, PACK_STEP)

    def emit(builder: Any, to: Any, start: Any, position: Any, mask: Any) -> None:
        codes = builder.load(pointer(builder, start, I8, position, octets), align=1)
        codes = builder.xor(codes, spread(builder, builder.trunc(mask, I8), PACK_STEP))
        if DOT is Dot.WIDENED:
            codes = builder.zext(codes, ir.VectorType(I16, PACK_STEP))
        builder.store(
            codes, pointer(builder, to, codes.type.element, position, codes.type), align=1
        )

    return emits(VOID(INT, INT, INT, INT), emit)


@intrinsic
def sum_codes(_: Any, address: Any, count: Any, flip: Any) -> Typed:
    """The sum of ``byte ^ flip`` over ``count`` bytes."""
    octets, words = ir.VectorType(I8, PACK_STEP), ir.VectorType(I32, PACK_STEP)

    def emit(builder: Any, start: Any, size: Any, mask: Any) -> Any:
        total = cgutils.alloca_once_value(builder, words(None))
        flips = spread(builder, builder.trunc(mask, I8), PACK_STEP)
        with cgutils.for_range_slice(builder, I64(0), size, I64(PACK_STEP)) as (index, _):
            codes = builder.load(pointer(builder, start, I8, index, octets), align=1)
            left = spread(builder, builder.trunc(builder.sub(size, index), I32), PACK_STEP)
            is_wanted = builder.icmp_signed("<", words(list(range(PACK_STEP))), left)
            wide = builder.zext(builder.xor(codes, flips), words)
            wanted = builder.select(is_wanted, wide, words(None))
            builder.store(builder.add(builder.load(total), wanted), total)
        name = f"llvm.vector.reduce.add.v{PACK_STEP}i32"
        return builder.zext(call_llvm(builder, name, I32, builder.load(total)), I64)

    return emits(INT(INT, INT, INT), emit)


@intrinsic(prefer_literal=True)
def write_addresses(_: Any, table: Any, base: Any, offsets: Any, count: Any, spare: Any) -> Typed:
    """Fill a table with ``base + offsets[i]``, or with ``spare`` where an offset is negative.

    It works in whole vectors, and so may write a few entries more than ``count``.
    """
    lanes = LANES // 2
    kind = ir.VectorType(I64, lanes)

    def emit(builder: Any, to: Any, origin: Any, start: Any, _: Any, other: Any) -> None:
        for first in range(0, count.literal_value, lanes):
            shifts = builder.load(pointer(builder, start, I64, I64(first), kind), align=8)
            inside = builder.add(spread(builder, origin, lanes), shifts)
            is_outside = builder.icmp_signed("<", shifts, kind(None))
            chosen = builder.select(is_outside, spread(builder, other, lanes), inside)
            builder.store(chosen, pointer(builder, to, I64, I64(first), kind), align=8)

    return emits(VOID(INT, INT, INT, count, INT), emit)
