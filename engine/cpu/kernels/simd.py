"""Explicit SIMD for Numba: tiles of vector registers, which broadcast like NumPy arrays.

A tile has a row for each pixel and a few registers of channels in each row. Its lanes are float32;
``dot``, ``add_integers`` and ``to_float`` read the same bits as int32. Wherever an address is
taken, a tuple of them gives a row each. Indices count elements, not bytes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from atrous.engine.cpu.kernels.machine import (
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
from atrous.engine.cpu.kernels.target import DOT, IS_X86, LANES, Dot

FLOATS, INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
CODES = ir.VectorType(I8, LANES)  # a quantized value for each lane
PACK_STEP = 16  # the bytes that `pack_codes` reads


class Tile(types.Type):
    """An array of native vectors. One long LLVM vector of the same size is many times slower."""

    def __init__(self, rows: int, registers: int) -> None:
        self.rows, self.registers = rows, registers
        super().__init__(f"Tile({rows}, {registers})")

    @property
    def cells(self) -> list[tuple[int, int]]:
        return [(row, register) for row in range(self.rows) for register in range(self.registers)]

    def cell(self, builder: Any, value: Any, row: int, register: int) -> Any:
        index = row % self.rows * self.registers + register % self.registers
        return builder.extract_value(value, index)


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(FLOATS, tile.rows * tile.registers))


def _spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(None)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def _pick(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def _on_floats(builder: Any, name: str, *vectors: Any) -> Any:
    return call_llvm(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *vectors)


# Arithmetic


def _common_tile(*kinds: Any) -> Tile | None:
    tiles = [kind for kind in kinds if isinstance(kind, Tile)]
    if not tiles:
        return None
    return Tile(max(tile.rows for tile in tiles), max(tile.registers for tile in tiles))


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Typed:
    """``emit(builder, *vectors)`` for each register. Plain numbers fill every lane."""
    result = _common_tile(*kinds)
    assert result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def vector(kind: Any, value: Any, cell: tuple[int, int]) -> Any:
            if isinstance(kind, Tile):
                return kind.cell(builder, value, *cell)
            return _spread(builder, context.cast(builder, value, kind, types.float32))

        given = list(zip(signature.args, values, strict=True))
        vectors = [emit(builder, *(vector(*each, cell) for each in given)) for cell in result.cells]
        return cgutils.pack_array(builder, vectors)

    return result(*kinds), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, lower = _lanewise(lambda b, x, y: getattr(b, instruction)(x, y), *signature.args)
        return lower(context, builder, signature, values)

    type_callable(symbol)(lambda _: lambda x, y: _common_tile(x, y))
    for kinds in ((Tile, Tile), (Tile, types.Number), (types.Number, Tile)):
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Typed:
    """x * y + z"""
    return _lanewise(lambda b, *vectors: _on_floats(b, "fmuladd", *vectors), x, y, z)


@intrinsic
def if_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Typed:
    def emit(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _lanewise(emit, x, y, then, otherwise)


@intrinsic
def clamp(_: Any, x: Any, lowest: Any, highest: Any) -> Typed:
    """NaN stays NaN."""

    def emit(builder: Any, vector: Any, low: Any, high: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", low, vector), low, vector)
        return builder.select(builder.fcmp_ordered("<", high, raised), high, raised)

    return _lanewise(emit, x, lowest, highest)


@intrinsic
def copysign(_: Any, magnitude: Any, sign: Any) -> Typed:
    return _lanewise(lambda b, *vectors: _on_floats(b, "copysign", *vectors), magnitude, sign)


@intrinsic
def sqrt(_: Any, x: Any) -> Typed:
    return _lanewise(lambda b, vector: _on_floats(b, "sqrt", vector), x)


@intrinsic
def truncate(_: Any, x: Any) -> Typed:
    return _lanewise(lambda b, vector: _on_floats(b, "trunc", vector), x)


def _nearest_integers(builder: Any, vector: Any) -> Any:
    if IS_X86 and LANES == 16:
        rest = INTS(None), I16(-1), I32(4)  # no mask, and the current rounding mode
        return call_llvm(builder, "llvm.x86.avx512.mask.cvtps2dq.512", INTS, vector, *rest)
    if IS_X86:
        name = "llvm.x86.avx.cvt.ps2dq.256" if LANES == 8 else "llvm.x86.sse2.cvtps2dq"
        return call_llvm(builder, name, INTS, vector)
    return call_llvm(
        builder, "llvm.fptosi.sat.v4i32.v4f32", INTS, _on_floats(builder, "rint", vector)
    )


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Typed:
    """For whole exponents from -126 to 127."""

    def emit(builder: Any, vector: Any) -> Any:
        biased = builder.add(_nearest_integers(builder, vector), INTS([127] * LANES))
        return builder.bitcast(builder.shl(biased, INTS([23] * LANES)), FLOATS)

    return _lanewise(emit, exponent)


@intrinsic(prefer_literal=True)
def repeat(_: Any, row: Any, rows: Any) -> Typed:
    result = Tile(rows.literal_value, row.registers)

    def emit(builder: Any, value: Any, _: Any) -> Any:
        return cgutils.pack_array(builder, [row.cell(builder, value, *at) for at in result.cells])

    return emits(result(row, rows), emit)


@intrinsic(prefer_literal=True)
def slide(_: Any, sums: Any, pixels: Any, weights: Any, stride: Any) -> Typed:
    """A 1-D convolution: ``sums[i] += pixels[i * stride + tap] * weights[tap]`` for each tap.

    The taps are the registers of ``weights``. Each pixel is used up before the next is touched.
    """

    def emit(builder: Any, totals: Any, inputs: Any, taps: Any, _: Any) -> Any:
        results = [sums.cell(builder, totals, *at) for at in sums.cells]
        for position in range(pixels.rows):
            x = pixels.cell(builder, inputs, position, 0)
            for tap in range(weights.registers):
                row, between = divmod(position - tap, stride.literal_value)
                if not between and 0 <= row < sums.rows:
                    weight = weights.cell(builder, taps, 0, tap)
                    results[row] = _on_floats(builder, "fmuladd", x, weight, results[row])
        return cgutils.pack_array(builder, results)

    return emits(sums(sums, pixels, weights, stride), emit)


# Integer arithmetic


def _dot(builder: Any, x: Any, weights: Any, total: Any) -> Any:
    if DOT is Dot.VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{LANES * 32}"
        return call_llvm(builder, name, INTS, total, x, weights)
    if DOT is Dot.SDOT:
        octets = (builder.bitcast(each, ir.VectorType(I8, 16)) for each in (x, weights))
        return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, total, *octets)
    pairs = [builder.bitcast(each, ir.VectorType(I16, 2 * LANES)) for each in (x, weights)]
    if IS_X86:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[LANES]
        return builder.add(total, call_llvm(builder, f"llvm.x86.{name}", INTS, *pairs))
    products = builder.mul(*(builder.sext(each, ir.VectorType(I32, 2 * LANES)) for each in pairs))
    even, odd = (_pick(builder, products, range(first, 2 * LANES, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _on_integers(emit: Callable[..., Any], *kinds: Any) -> Typed:
    def reinterpreted(builder: Any, *vectors: Any) -> Any:
        result = emit(builder, *(builder.bitcast(each, INTS) for each in vectors))
        return builder.bitcast(result, FLOATS)

    return _lanewise(reinterpreted, *kinds)


@intrinsic
def dot(_: Any, x: Any, weights: Any, total: Any) -> Typed:
    """Add to each lane the dot product of the DOT_DEPTH numbers in that lane of x and weights."""
    return _on_integers(_dot, x, weights, total)


@intrinsic
def add_integers(_: Any, x: Any, y: Any) -> Typed:
    return _on_integers(lambda b, left, right: b.add(left, right), x, y)


@intrinsic
def to_float(_: Any, x: Any) -> Typed:
    return _on_integers(lambda b, vector: b.sitofp(vector, FLOATS), x)


# Memory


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
        return cgutils.pack_array(builder, [_spread(builder, scalar) for scalar in scalars])

    return emits(result(kind, INT, registers), emit)


@intrinsic(prefer_literal=True)
def load_codes(_: Any, addresses: Any, index: Any, registers: Any, flip: Any, zero: Any) -> Typed:
    """Bytes as floats: ``(byte ^ flip) - zero``. A flip of 0x80 makes signed bytes unsigned."""

    def fetch(builder: Any, pointer_to: Any, _: Any, mask: Any, offset: Any) -> Any:
        # The bits of 2²³ with the byte as their mantissa are the float 2²³ + byte.
        magic = builder.or_(builder.trunc(mask, I32), I32(0x4B000000))
        codes = builder.zext(builder.load(pointer_to(CODES), align=1), INTS)
        shifted = builder.bitcast(builder.xor(codes, _spread(builder, magic)), FLOATS)
        return builder.fsub(shifted, _spread(builder, builder.fadd(offset, F32(2.0**23))))

    return _loading(addresses, registers.literal_value, fetch, registers, INT, types.float32)


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _spread(builder, builder.trunc(count, I32))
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
        lows = [_pick(builder, vector, range(piece)) for vector in vectors]
        with builder.if_then(is_wanted):
            for low, target in zip(lows, pointers, strict=True):
                start = builder.gep(builder.bitcast(target, element.as_pointer()), [done])
                builder.store(low, builder.bitcast(start, low.type.as_pointer()), align=1)
        highs = [_pick(builder, vector, range(piece, 2 * piece)) for vector in vectors]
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
        codes = builder.trunc(_nearest_integers(builder, vector), CODES)
        return builder.add(codes, _spread(builder, builder.trunc(offset, I8)))

    return _storing(addresses, tile, encode, INT)


@intrinsic
def pack_codes(_: Any, target: Any, source: Any, index: Any, flip: Any) -> Typed:
    """Copy PACK_STEP bytes from ``index`` on, flipped and as wide as ``dot`` takes them."""
    octets = ir.VectorType(I8, PACK_STEP)

    def emit(builder: Any, to: Any, start: Any, position: Any, mask: Any) -> None:
        codes = builder.load(pointer(builder, start, I8, position, octets), align=1)
        codes = builder.xor(codes, _spread(builder, builder.trunc(mask, I8), PACK_STEP))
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
        flips = _spread(builder, builder.trunc(mask, I8), PACK_STEP)
        with cgutils.for_range_slice(builder, I64(0), size, I64(PACK_STEP)) as (index, _):
            codes = builder.load(pointer(builder, start, I8, index, octets), align=1)
            left = _spread(builder, builder.trunc(builder.sub(size, index), I32), PACK_STEP)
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
            inside = builder.add(_spread(builder, origin, lanes), shifts)
            is_outside = builder.icmp_signed("<", shifts, kind(None))
            chosen = builder.select(is_outside, _spread(builder, other, lanes), inside)
            builder.store(chosen, pointer(builder, to, I64, I64(first), kind), align=8)

    return emits(VOID(INT, INT, INT, count, INT), emit)
