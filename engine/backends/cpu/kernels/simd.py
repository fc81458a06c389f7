"""Arithmetic on tiles.

Lanes are float32; ``dot``, ``add_integers`` and ``to_float`` read the same bits as int32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from atrous.engine.backends.cpu.kernels.machine import (
    I8,
    I16,
    I32,
    Typed,
    call_llvm,
    emits,
)
from atrous.engine.backends.cpu.kernels.target import DOT, IS_X86, LANES, Dot
from atrous.engine.backends.cpu.kernels.tile import (
    FLOATS,
    INTS,
    Tile,
    on_floats,
    pick,
    spread,
)


def _common_tile(*kinds: Any) -> Tile | None:
    tiles = [kind for kind in kinds if isinstance(kind, Tile)]
    if not tiles:
        return None
    return Tile(max(tile.rows for tile in tiles), max(tile.registers for tile in tiles))


def lanewise(emit: Callable[..., Any], *kinds: Any) -> Typed:
    """``emit(builder, *vectors)`` for each register. Plain numbers fill every lane."""
    result = _common_tile(*kinds)
    assert result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def vector(kind: Any, value: Any, cell: tuple[int, int]) -> Any:
            if isinstance(kind, Tile):
                return kind.cell(builder, value, *cell)
            return spread(builder, context.cast(builder, value, kind, types.float32))

        given = list(zip(signature.args, values, strict=True))
        vectors = [emit(builder, *(vector(*each, cell) for each in given)) for cell in result.cells]
        return cgutils.pack_array(builder, vectors)

    return result(*kinds), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, lower = lanewise(lambda b, x, y: getattr(b, instruction)(x, y), *signature.args)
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
    return lanewise(lambda b, *vectors: on_floats(b, "fmuladd", *vectors), x, y, z)


@intrinsic
def if_less(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Typed:
    def emit(builder: Any, left: Any, right: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return lanewise(emit, x, y, then, otherwise)


@intrinsic
def clamp(_: Any, x: Any, lowest: Any, highest: Any) -> Typed:
    """NaN stays NaN."""

    def emit(builder: Any, vector: Any, low: Any, high: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", low, vector), low, vector)
        return builder.select(builder.fcmp_ordered("<", high, raised), high, raised)

    return lanewise(emit, x, lowest, highest)


@intrinsic
def copysign(_: Any, magnitude: Any, sign: Any) -> Typed:
    return lanewise(lambda b, *vectors: on_floats(b, "copysign", *vectors), magnitude, sign)


@intrinsic
def sqrt(_: Any, x: Any) -> Typed:
    return lanewise(lambda b, vector: on_floats(b, "sqrt", vector), x)


@intrinsic
def truncate(_: Any, x: Any) -> Typed:
    return lanewise(lambda b, vector: on_floats(b, "trunc", vector), x)


@intrinsic
def as_exponent(_: Any, x: Any) -> Typed:
    """The power of two whose exponent field is the low bits of ``x``."""
    return _on_integers(lambda b, vector: b.shl(vector, INTS([23] * LANES)), x)


@intrinsic
def row_totals(_: Any, tile: Any) -> Typed:
    """The sum of the lanes in each row's one register, as a tuple."""

    def emit(builder: Any, value: Any) -> Any:
        totals = []
        for row in range(tile.rows):
            vector, half = tile.cell(builder, value, row, 0), LANES // 2
            while half:
                halves = (pick(builder, vector, range(at, at + half)) for at in (0, half))
                vector, half = builder.fadd(*halves), half // 2
            totals.append(builder.extract_element(vector, I32(0)))
        return cgutils.pack_array(builder, totals)

    return emits(types.UniTuple(types.float32, tile.rows)(tile), emit)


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
                    results[row] = on_floats(builder, "fmuladd", x, weight, results[row])
        return cgutils.pack_array(builder, results)

    return emits(sums(sums, pixels, weights, stride), emit)


def _dot(builder: Any, x: Any, weights: Any, total: Any) -> Any:
    if DOT is Dot.VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{LANES * 32}"
        return call_llvm(builder, name, INTS, total, x, weights)
    if DOT is Dot.SDOT:
        # LLVM allows it only on CPUs that it knows by name, and llvmlite lacks this attribute.
        set.add(builder.function.attributes, '"target-features"="+neon,+dotprod"')
        octets = (builder.bitcast(each, ir.VectorType(I8, 16)) for each in (x, weights))
        return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, total, *octets)
    pairs = [builder.bitcast(each, ir.VectorType(I16, 2 * LANES)) for each in (x, weights)]
    if IS_X86:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[LANES]
        return builder.add(total, call_llvm(builder, f"llvm.x86.{name}", INTS, *pairs))
    products = builder.mul(*(builder.sext(each, ir.VectorType(I32, 2 * LANES)) for each in pairs))
    even, odd = (pick(builder, products, range(first, 2 * LANES, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _on_integers(emit: Callable[..., Any], *kinds: Any) -> Typed:
    def reinterpreted(builder: Any, *vectors: Any) -> Any:
        result = emit(builder, *(builder.bitcast(each, INTS) for each in vectors))
        return builder.bitcast(result, FLOATS)

    return lanewise(reinterpreted, *kinds)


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
