"""Element-wise kernels that write bytes: tables, sums, and quantizing by a computed scale."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import uint8
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import round_to_even
from atrous.engine.backends.cpu.kernels.machine import (
    I8,
    I32,
    I64,
    INT,
    VOID,
    Typed,
    call_llvm,
    emits,
    pointer,
    read,
    view,
)
from atrous.engine.backends.cpu.kernels.memory import load, splat, store_codes
from atrous.engine.backends.cpu.kernels.simd import clamp
from atrous.engine.backends.cpu.kernels.target import FEATURES, IS_ARM, LANES
from atrous.engine.backends.cpu.kernels.tile import pick, spread

_WIDE, _NARROW = 4 * LANES, 16  # bytes at a time
_SHUFFLES = IS_ARM or "+ssse3" in FEATURES
_PSHUFB = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


def _by_tbl(builder: Any, rows: list[Any], codes: Any) -> Any:
    """``tbl`` looks into 64 bytes, and gives 0 beyond them."""
    found = codes.type(None)
    for first in range(0, 16, 4):
        within = builder.sub(codes, spread(builder, I8(first * 16), 16))
        quarter = rows[first : first + 4]
        part = call_llvm(builder, "llvm.aarch64.neon.tbl4.v16i8", codes.type, *quarter, within)
        found = builder.or_(found, part)
    return found


def _by_pshufb(builder: Any, rows: list[Any], codes: Any) -> Any:
    """``pshufb`` goes by the low four bits, and gives 0 if the top one is set."""
    width = codes.type.count
    upper = builder.xor(codes, spread(builder, I8(0x80), width))

    def shuffled(row: int, indices: Any) -> Any:
        repeated = pick(builder, rows[row], [lane % 16 for lane in range(width)])
        return call_llvm(builder, f"llvm.x86.{_PSHUFB[width]}", codes.type, repeated, indices)

    def among(first: int, bit: int) -> Any:
        if bit < 4:
            return builder.or_(shuffled(first, codes), shuffled(first + 8, upper))
        on_top = builder.shl(codes, spread(builder, I8(7 - bit), width))
        choices = among(first + (1 << bit - 4), bit - 1), among(first, bit - 1)
        return builder.select(builder.icmp_signed("<", on_top, codes.type(None)), *choices)

    return among(0, 6)


@intrinsic(prefer_literal=True)
def _look_up(_: Any, target: Any, source: Any, table: Any, width: Any) -> Typed:
    kind, row = ir.VectorType(I8, width.literal_value), ir.VectorType(I8, 16)

    def emit(builder: Any, to: Any, start: Any, entries: Any, _: Any) -> None:
        codes = builder.load(pointer(builder, start, kind), align=1)
        rows = [builder.load(pointer(builder, entries, row, I64(i)), align=1) for i in range(16)]
        found = (_by_tbl if IS_ARM else _by_pshufb)(builder, rows, codes)
        builder.store(found, pointer(builder, to, kind), align=1)

    return emits(VOID(INT, INT, INT, width), emit)


class Lookup(NamedTuple):
    length: int
    target: int
    source: int
    table: int
    rows: int = 1
    target_row: int = 0
    source_row: int = 0


def lookup(shuffles: bool = _SHUFFLES) -> Body:
    """Any function of a byte, from a table of 256. It may work in place."""

    def body(arguments: int, scratch: int) -> None:
        a = read(Lookup, arguments)
        for row in range(a.rows):
            target, source, done = a.target + row * a.target_row, a.source + row * a.source_row, 0
            if shuffles:
                while done + _WIDE <= a.length:
                    _look_up(target + done, source + done, a.table, _WIDE)
                    done += _WIDE
                while done + _NARROW <= a.length:
                    _look_up(target + done, source + done, a.table, _NARROW)
                    done += _NARROW
            for i in range(done, a.length):
                view(target, uint8)[i] = view(a.table, uint8)[view(source, uint8)[i]]

    return body


class Sum(NamedTuple):
    """``(start + x * x_factor + y * y_factor) >> shift``, on flipped bytes."""

    length: int
    target: int
    x: int
    y: int
    x_flip: int
    y_flip: int
    x_factor: int
    y_factor: int
    start: int
    shift: int
    lowest: int
    highest: int
    target_zero: int


@intrinsic(prefer_literal=True)
def _add(_: Any, record: Any, index: Any, width: Any) -> Typed:
    lanes = width.literal_value
    octets, words = ir.VectorType(I8, lanes), ir.VectorType(I32, lanes)

    def emit(builder: Any, fields: Any, position: Any, _: Any) -> None:
        a = Sum._make(builder.extract_value(fields, each) for each in range(len(Sum._fields)))

        def everywhere(number: Any, kind: Any = I32) -> Any:
            return spread(builder, builder.trunc(number, kind), lanes)

        total = everywhere(a.start)
        for at, flip, factor in ((a.x, a.x_flip, a.x_factor), (a.y, a.y_flip, a.y_factor)):
            codes = builder.load(pointer(builder, at, I8, position, octets), align=1)
            wide = builder.zext(builder.xor(codes, everywhere(flip, I8)), words)
            total = builder.add(total, builder.mul(wide, everywhere(factor)))
        steps = builder.ashr(total, everywhere(a.shift))
        for relation, limit in (("<", everywhere(a.lowest)), (">", everywhere(a.highest))):
            steps = builder.select(builder.icmp_signed(relation, steps, limit), limit, steps)
        codes = builder.add(builder.trunc(steps, octets), everywhere(a.target_zero, I8))
        builder.store(codes, pointer(builder, a.target, I8, position, octets), align=1)

    return emits(VOID(record, INT, width), emit)


def add_codes() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Sum, arguments)
        whole = a.length - a.length % _NARROW
        for i in range(0, whole, _NARROW):
            _add(a, i, _NARROW)
        for i in range(whole, a.length):
            _add(a, i, 1)

    return body


class Rounding(NamedTuple):
    """``round(x / scale) + zero``, clamped. The last two are addresses of a float32 each."""

    length: int
    target: int
    source: int
    scale: int
    zero: int
    lowest: float
    highest: float


def quantize() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rounding, arguments)
        scale, zero = splat(a.scale, 0, 1), splat(a.zero, 0, 1)
        for i in range(0, a.length, 2 * LANES):
            steps = round_to_even(load(a.source, i, 2) / scale) + zero
            store_codes(a.target, i, clamp(steps, a.lowest, a.highest), a.length - i, 0)

    return body
