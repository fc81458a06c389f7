"""Kernels that do nothing but arithmetic, or nothing but reading, to find the machine's peaks."""

from typing import NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import peek_several, read
from atrous.engine.backends.cpu.kernels.memory import load, splat, store
from atrous.engine.backends.cpu.kernels.simd import dot, fma
from atrous.engine.backends.cpu.kernels.target import LANES

_ROWS = 6
PRODUCTS = 2 * _ROWS  # registers of them in each step
_STREAMS = 8


class Probe(NamedTuple):
    data: int
    steps: int


def arithmetic(quantized: bool) -> Body:
    """``data`` is a table of six addresses of zeros."""

    def body(arguments: int, scratch: int) -> None:
        a = read(Probe, arguments)
        rows = peek_several(a.data, 0, _ROWS)
        sums = load(rows, 0, 2)
        weights = load(rows[0], 2 * LANES, 2)
        for step in range(a.steps):
            if quantized:  # or LLVM would multiply once and only add in the loop
                sums = dot(splat(rows, step & 63, 1), weights, sums)
            else:
                sums = fma(weights, weights, sums)
        store(rows, 0, sums, 2 * LANES)

    return body


def stream() -> Body:
    """Reads ``steps`` floats."""

    def body(arguments: int, scratch: int) -> None:
        a = read(Probe, arguments)
        sums = load(a.data, 0, _STREAMS)
        for index in range(0, a.steps, _STREAMS * LANES):
            sums = sums + load(a.data, index, _STREAMS)
        store(scratch, 0, sums, _STREAMS * LANES)

    return body
