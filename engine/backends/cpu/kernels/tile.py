"""Explicit SIMD for Numba: tiles of vector registers, which broadcast like NumPy arrays.

A tile has a row for each pixel and a few registers of channels in each row. ``simd`` computes with
tiles, and ``memory`` loads and stores them.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from atrous.engine.backends.cpu.kernels.machine import (
    F32,
    I16,
    I32,
    call_llvm,
)
from atrous.engine.backends.cpu.kernels.target import IS_X86, LANES

FLOATS, INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)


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


def spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(None)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


def pick(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def on_floats(builder: Any, name: str, *vectors: Any) -> Any:
    return call_llvm(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *vectors)


def nearest_integers(builder: Any, vector: Any) -> Any:
    if IS_X86 and LANES == 16:
        rest = INTS(None), I16(-1), I32(4)  # no mask, and the current rounding mode
        return call_llvm(builder, "llvm.x86.avx512.mask.cvtps2dq.512", INTS, vector, *rest)
    if IS_X86:
        name = "llvm.x86.avx.cvt.ps2dq.256" if LANES == 8 else "llvm.x86.sse2.cvtps2dq"
        return call_llvm(builder, name, INTS, vector)
    return call_llvm(
        builder, "llvm.fptosi.sat.v4i32.v4f32", INTS, on_floats(builder, "rint", vector)
    )
