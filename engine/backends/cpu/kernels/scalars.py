"""Element-wise work on any storage type: casts, comparisons, selection and integer arithmetic.

A piece of each operand is read into float32 or int64 numbers, combined, and written in the
target's type. Each of those is a plain loop, which LLVM vectorises.
"""

import math
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import float32, int8, int16, int32, int64, uint8, uint16, uint32
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import (
    F32,
    I16,
    Typed,
    emits,
    helper,
    peek,
    read,
    view,
)
from atrous.engine.backends.cpu.kernels.target import FEATURES, IS_ARM

_PIECE = 512  # elements
_ROOM = _PIECE * 8
SCRATCH_BYTES = 5 * _ROOM
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
_LN2 = math.log(2)
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


class Storage(IntEnum):
    """Named as NumPy's types are."""

    BOOL = auto()
    UINT8 = auto()
    INT8 = auto()
    UINT16 = auto()
    INT16 = auto()
    UINT32 = auto()
    INT32 = auto()
    INT64 = auto()
    FLOAT16 = auto()
    FLOAT32 = auto()


class Rule(IntEnum):
    """For both kinds of number, up to FLOOR_MOD; then for floats alone."""

    IDENTITY = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_OR_EQUAL = auto()
    SELECT = auto()
    ABS = auto()
    SIGN = auto()
    DIV = auto()
    FLOOR_DIV = auto()
    FLOOR_MOD = auto()

    ROUND = auto()
    FLOOR = auto()
    CEIL = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    LOG1P = auto()
    POWER = auto()


class Format(NamedTuple):
    """How a tensor's numbers are stored."""

    storage: int
    quantized: int = 0
    scale: float = 1.0
    zero: float = 0.0
    lowest: float = 0.0  # of a quantized target, in steps from its zero
    highest: float = 0.0
    ties_to_even: int = 0


_FORMAT_BYTES = 8 * len(Format._fields)


class Walk(NamedTuple):
    rule: int
    operands: int
    formats: int  # of the target, then of each operand
    planes: int
    rows: int
    length: int
    # An address and three steps in bytes, for the same. The last step is an element's size, or 0.
    target: int
    target_plane: int
    target_row: int
    target_step: int
    x: int
    x_plane: int
    x_row: int
    x_step: int
    y: int = 0
    y_plane: int = 0
    y_row: int = 0
    y_step: int = 0
    z: int = 0
    z_plane: int = 0
    z_row: int = 0
    z_step: int = 0


_VIEWS = Walk._fields.index("target")


@helper(forceinline=True)
def _bits(x: Any) -> Any:
    return np.float32(x).view(np.int32)


@helper(forceinline=True)
def _with_bits(bits: Any) -> Any:
    return np.int32(bits).view(np.float32)


@intrinsic
def _extended(_: Any, half: Any) -> Typed:
    return emits(float32(uint16), lambda b, bits: b.fpext(b.bitcast(bits, ir.HalfType()), F32))


@intrinsic
def _shortened(_: Any, x: Any) -> Typed:
    return emits(uint16(float32), lambda b, real: b.bitcast(b.fptrunc(real, ir.HalfType()), I16))


@helper(forceinline=True)
def _from_half_bits(half: int) -> Any:
    """For a CPU that cannot convert float16. On integers, since denormal floats are slow."""
    size = int32(half & 0x7FFF)
    bias = int32(224 << 23) if size >= 0x7C00 else int32(112 << 23)
    bits = _bits(float32(size) * float32(2.0**-24)) if size < 0x400 else int32((size << 13) + bias)
    return _with_bits(bits | ((half & 0x8000) << 16))


@helper(forceinline=True)
def _to_half_bits(x: Any) -> Any:
    """To the nearest, with ties to even."""
    size = int32(_bits(x) & 0x7FFFFFFF)
    normal = int32(int32(size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13)
    small = int32(_bits(abs(x) + float32(0.5)) - 0x3F000000)  # a half's last bit is 2⁻²⁴
    half = small if size < (113 << 23) else min(normal, int32(0x7C00))
    return uint16((int32(0x7E00) if size > 0x7F800000 else half) | ((_bits(x) >> 16) & 0x8000))


_CONVERTS_HALVES = IS_ARM or "+f16c" in FEATURES
_from_half: Any = _extended if _CONVERTS_HALVES else _from_half_bits
_to_half: Any = _shortened if _CONVERTS_HALVES else _to_half_bits


@helper(forceinline=True)
def _log(x: Any) -> Any:
    """x is 2ⁿ times an m near 1, and ln m is twice the series of atanh((m - 1) / (m + 1))."""
    is_tiny = x < float32(_SMALLEST_NORMAL)
    bits = _bits(x * float32(2.0**24) if is_tiny else x)
    twos = int32(int32(bits - _ROOT_HALF_BITS) >> 23)
    m = _with_bits(bits - (twos << 23))
    t = (m - float32(1)) / (m + float32(1))
    s = t * t
    series = ((float32(2 / 9) * s + float32(2 / 7)) * s + float32(2 / 5)) * s + float32(2 / 3)
    power = float32(twos) - (float32(24) if is_tiny else float32(0))
    usual = power * float32(_LN2) + (series * s + float32(2)) * t
    special = float32(-math.inf) if x == 0 else float32(math.nan) if x < 0 else x
    return usual if (x > 0) & (x < float32(math.inf)) else special


@helper()
def _cast(target: int, to: Any, source: int, of: Any, count: int) -> None:
    results, values = view(target, to), view(source, of)
    for i in range(count):
        results[i] = values[i]


@helper()
def _read(form: Format, source: int, count: int, room: int, number: Any) -> None:
    storage, values = form.storage, view(room, number)
    if storage <= Storage.UINT8:
        _cast(room, number, source, uint8, count)
    elif storage == Storage.INT8:
        _cast(room, number, source, int8, count)
    elif storage == Storage.UINT16:
        _cast(room, number, source, uint16, count)
    elif storage == Storage.INT16:
        _cast(room, number, source, int16, count)
    elif storage == Storage.UINT32:
        _cast(room, number, source, uint32, count)
    elif storage == Storage.INT32:
        _cast(room, number, source, int32, count)
    elif storage == Storage.INT64:
        _cast(room, number, source, int64, count)
    elif storage == Storage.FLOAT32:
        _cast(room, number, source, float32, count)
    else:
        halves = view(source, uint16)
        for i in range(count):
            values[i] = _from_half(halves[i])
    if form.quantized:
        for i in range(count):
            values[i] = (values[i] - form.zero) * form.scale


@helper()
def _write(storage: int, target: int, count: int, source: int, number: Any) -> None:
    """Integers wrap around, and floats become integers by dropping the fraction."""
    values = view(source, number)
    if storage == Storage.BOOL:
        for i in range(count):
            view(target, uint8)[i] = values[i] != 0
    elif storage <= Storage.INT8:
        for i in range(count):
            view(target, int8)[i] = int32(values[i])
    elif storage <= Storage.INT16:
        for i in range(count):
            view(target, int16)[i] = int32(values[i])
    elif storage == Storage.UINT32:
        for i in range(count):
            view(target, int32)[i] = int64(values[i])
    elif storage == Storage.INT32:
        _cast(target, int32, source, number, count)
    elif storage == Storage.INT64:
        _cast(target, int64, source, number, count)
    elif storage == Storage.FLOAT32:
        _cast(target, float32, source, number, count)
    else:
        for i in range(count):
            view(target, uint16)[i] = _to_half(float32(values[i]))


@helper()
def _quantize(form: Format, target: int, source: int, count: int) -> None:
    codes, values = view(target, float32), view(source, float32)
    for i in range(count):
        steps = values[i] / form.scale
        steps = min(max(steps if steps == steps else float32(0), form.lowest), form.highest)
        away = float32(int32(steps + np.copysign(float32(0.49999997), steps)))
        even = (steps + float32(1.5 * 2**23)) - float32(1.5 * 2**23)
        codes[i] = (even if form.ties_to_even else away) + form.zero


@helper()
def _of_any(rule: int, out: Any, x: Any, y: Any, z: Any, count: int) -> None:
    if rule == Rule.ADD:
        for i in range(count):
            out[i] = x[i] + y[i]
    elif rule == Rule.SUB:
        for i in range(count):
            out[i] = x[i] - y[i]
    elif rule == Rule.MUL:
        for i in range(count):
            out[i] = x[i] * y[i]
    elif rule == Rule.MAXIMUM:
        for i in range(count):
            out[i] = np.maximum(x[i], y[i])
    elif rule == Rule.MINIMUM:
        for i in range(count):
            out[i] = np.minimum(x[i], y[i])
    elif rule in (Rule.EQUAL, Rule.NOT_EQUAL):
        for i in range(count):
            out[i] = (x[i] == y[i]) == (rule == Rule.EQUAL)
    elif rule in (Rule.LESS, Rule.LESS_OR_EQUAL):
        for i in range(count):
            out[i] = (x[i] < y[i]) | ((x[i] == y[i]) & (rule == Rule.LESS_OR_EQUAL))
    elif rule == Rule.SELECT:
        for i in range(count):
            chosen, other = y[i], z[i]
            out[i] = chosen if x[i] != 0 else other
    elif rule == Rule.ABS:
        for i in range(count):
            out[i] = abs(x[i])
    else:
        for i in range(count):
            out[i] = np.sign(x[i])


@helper()
def _of_floats(rule: int, out: Any, x: Any, y: Any, count: int) -> None:
    if rule == Rule.DIV:
        for i in range(count):
            out[i] = x[i] / y[i]
    elif rule <= Rule.FLOOR_MOD:
        for i in range(count):
            rest = np.fmod(x[i], y[i])
            wraps = rest != 0 and (rest < 0) != (y[i] < 0)
            if rule == Rule.FLOOR_MOD:
                out[i] = rest + y[i] if wraps else rest
            else:
                out[i] = np.rint((x[i] - rest) / y[i]) - wraps if y[i] else x[i] / y[i]
    elif rule == Rule.ROUND:
        for i in range(count):
            out[i] = np.rint(x[i])
    elif rule in (Rule.FLOOR, Rule.CEIL):
        sign = float32(1 if rule == Rule.FLOOR else -1)
        for i in range(count):
            out[i] = np.floor(x[i] * sign) * sign
    elif rule == Rule.LOG:
        for i in range(count):
            out[i] = _log(x[i])
    else:
        for i in range(count):
            if rule == Rule.SIN:
                out[i] = math.sin(x[i])
            elif rule == Rule.COS:
                out[i] = math.cos(x[i])
            elif rule == Rule.LOG1P:
                out[i] = math.log1p(x[i])
            else:
                out[i] = np.power(x[i], y[i])


@helper()
def _divide_integers(rule: int, out: Any, x: Any, y: Any, count: int) -> None:
    """By zero, all three give 0."""
    for i in range(count):
        quotient = np.floor_divide(x[i], y[i]) if y[i] != -1 else -x[i]
        rest = x[i] - quotient * y[i] if y[i] else 0
        if rule == Rule.FLOOR_MOD:
            out[i] = rest
        else:
            out[i] = quotient + (rule == Rule.DIV and quotient < 0 and rest != 0)


@helper(forceinline=True)
def _position(arguments: int, tensor: int, plane: int, row: int, first: int) -> int:
    at = arguments + (_VIEWS + 4 * tensor) * 8
    return int(peek(at, 0) + plane * peek(at, 1) + row * peek(at, 2) + first * peek(at, 3))


def compute(on_floats: bool) -> Body:
    number = float32 if on_floats else int64
    native = int(Storage.FLOAT32 if on_floats else Storage.INT64)

    def body(arguments: int, scratch: int) -> None:
        a = read(Walk, arguments)
        form, pieces = read(Format, a.formats), view(scratch + 4 * _ROOM, int64)
        is_native = form.storage == native and not form.quantized
        for line in range(a.planes * a.rows):
            plane, row = divmod(line, a.rows)
            for first in range(0, a.length, _PIECE):
                count = min(_PIECE, a.length - first)
                target = _position(arguments, 0, plane, row, first)
                result = target if is_native else scratch
                for tensor in range(1, a.operands + 1):
                    source = _position(arguments, tensor, plane, row, first)
                    given = read(Format, a.formats + tensor * _FORMAT_BYTES)
                    room = result if a.rule == Rule.IDENTITY else scratch + tensor * _ROOM
                    pieces[tensor] = room
                    if not peek(arguments, _VIEWS + 4 * tensor + 3):
                        _read(given, source, min(count, 1), room, number)
                        value = view(room, number)[0]
                        for i in range(count):
                            view(room, number)[i] = value
                    elif given.storage != native or given.quantized or room == target:
                        _read(given, source, count, room, number)
                    else:
                        pieces[tensor] = source

                out, x, y = view(result, number), view(pieces[1], number), view(pieces[2], number)
                if a.rule == Rule.IDENTITY:
                    result = pieces[1]
                elif a.rule <= Rule.SIGN:
                    _of_any(a.rule, out, x, y, view(pieces[3], number), count)
                elif on_floats:
                    _of_floats(a.rule, out, x, y, count)
                else:
                    _divide_integers(a.rule, out, x, y, count)
                if form.quantized:
                    _quantize(form, scratch + _ROOM, result, count)
                    result = scratch + _ROOM
                if not is_native:
                    _write(form.storage, target, count, result, number)

    return body
