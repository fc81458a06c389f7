"""The maximum, minimum or product of an axis, and where its maximum or minimum is.

They read [plane, length, inner] and write [plane, inner]. A minimum is the maximum of negated
numbers. NaN wins, as in NumPy.
"""

import math
from typing import Any, NamedTuple

from numba import float32, int32
from numba.extending import intrinsic

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import Typed, helper, poke, read, view
from atrous.engine.backends.cpu.kernels.memory import load, load_codes, store
from atrous.engine.backends.cpu.kernels.simd import if_less, lanewise
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.kernels.tile import pick

SCRATCH_BYTES = 4 * LANES
_HALVINGS = LANES.bit_length() - 1


class Axis(NamedTuple):
    first: int  # planes
    last: int
    length: int
    inner: int
    source: int
    item_bytes: int  # 4 for float32; bytes are read as `byte ^ flip`
    flip: int
    sign: float
    lanes: int  # the float32 numbers 0, 1, 2 and so on
    target: int  # float32, or indices
    index_bytes: int = 0


@intrinsic
def _if_beats(_: Any, x: Any, best: Any, then: Any, otherwise: Any) -> Typed:
    def emit(builder: Any, new: Any, old: Any, *choices: Any) -> Any:
        is_open = builder.fcmp_ordered("ord", old, old)
        return builder.select(
            builder.and_(builder.fcmp_unordered(">", new, old), is_open), *choices
        )

    return lanewise(emit, x, best, then, otherwise)


def _across(combine: Any) -> Any:
    """An intrinsic that puts all lanes, combined, into each lane."""

    def emit(builder: Any, vector: Any) -> Any:
        for bit in range(_HALVINGS):
            other = pick(builder, vector, [lane ^ 1 << bit for lane in range(LANES)])
            vector = combine(builder, vector, other)
        return vector

    def across(_: Any, tile: Any) -> Typed:
        return lanewise(emit, tile)

    return intrinsic(across)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    larger = builder.select(builder.fcmp_ordered(">", x, y), x, y)
    return builder.select(builder.fcmp_unordered("uno", x, x), x, larger)


_largest = _across(_larger)
_smallest = _across(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_product = _across(lambda b, x, y: b.fmul(x, y))


@intrinsic
def _maximum(_: Any, x: Any, y: Any) -> Typed:
    return lanewise(_larger, x, y)


@helper(forceinline=True)
def _fetch(a: Axis, index: int) -> Any:
    if a.item_bytes == 1:
        return load_codes(a.source, index, 1, a.flip, 0.0) * a.sign
    return load(a.source, index, 1) * a.sign


@helper(forceinline=True)
def _joined(x: Any, y: Any, multiplies: bool) -> Any:
    return x * y if multiplies else _maximum(x, y)


def extreme(multiplies: bool) -> Body:
    neutral = 1.0 if multiplies else -math.inf

    def body(arguments: int, scratch: int) -> None:
        a = read(Axis, arguments)
        lanes = load(a.lanes, 0, 1)
        for plane in range(a.first, a.last):
            start = plane * a.length * a.inner
            if a.inner > 1:
                for column in range(0, a.inner, LANES):
                    total = _fetch(a, start + column)
                    for index in range(1, a.length):
                        x = _fetch(a, start + index * a.inner + column)
                        total = _joined(x, total, multiplies)
                    store(a.target, plane * a.inner + column, total * a.sign, a.inner - column)
                continue
            total, whole = lanes * 0.0 + neutral, a.length - a.length % (4 * LANES)
            for at in range(start, start + whole, 4 * LANES):
                low = _joined(_fetch(a, at), _fetch(a, at + LANES), multiplies)
                high = _joined(_fetch(a, at + 2 * LANES), _fetch(a, at + 3 * LANES), multiplies)
                total = _joined(_joined(low, high, multiplies), total, multiplies)
            for index in range(whole, a.length, LANES):
                x = if_less(lanes, a.length - index, _fetch(a, start + index), neutral)
                total = _joined(x, total, multiplies)
            store(a.target, plane, (_product(total) if multiplies else _largest(total)) * a.sign, 1)

    return body


@helper(forceinline=True)
def _store_indices(a: Axis, first: int, places: Any, count: int, scratch: int) -> None:
    store(scratch, 0, places, LANES)
    for i in range(count):
        index = int32(view(scratch, float32)[i])
        if a.index_bytes == 4:
            view(a.target, int32)[first + i] = index
        else:
            poke(a.target, first + i, index)


def locate() -> Body:
    """The first among equals. Places are counted in float32, so up to 2²⁴."""

    def body(arguments: int, scratch: int) -> None:
        a = read(Axis, arguments)
        lanes = load(a.lanes, 0, 1)
        for plane in range(a.first, a.last):
            start = plane * a.length * a.inner
            if a.inner > 1:
                for column in range(0, a.inner, LANES):
                    best, places = _fetch(a, start + column), lanes * 0.0
                    for index in range(1, a.length):
                        x = _fetch(a, start + index * a.inner + column)
                        best, places = _maximum(x, best), _if_beats(x, best, index, places)
                    count = min(a.inner - column, LANES)
                    _store_indices(a, plane * a.inner + column, places, count, scratch)
                continue
            best, places, here = lanes * 0.0 - math.inf, lanes, lanes
            for index in range(0, a.length, LANES):
                x = if_less(here, a.length, _fetch(a, start + index), -math.inf)
                best, places = _maximum(x, best), _if_beats(x, best, here, places)
                here = here + LANES
            winners = _if_beats(_largest(best), best, math.inf, places)
            _store_indices(a, plane, _smallest(winners), 1, scratch)

    return body
