"""Kernels that reduce along the last axis of a float32 tensor."""

import math
from typing import NamedTuple

from numba import float32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import exp
from atrous.engine.backends.cpu.kernels.machine import helper, read, view
from atrous.engine.backends.cpu.kernels.memory import load, store
from atrous.engine.backends.cpu.kernels.simd import fma, if_less
from atrous.engine.backends.cpu.kernels.target import LANES

_ANY_ORDER = {"reassoc", "nsz", "contract"}  # lets LLVM vectorise a sum
_BATCH = 2048  # elements


class Rows(NamedTuple):
    rows: int
    length: int
    target: int
    source: int
    factor: float  # a softmax's beta, a normalization's epsilon, or what multiplies a sum
    gamma: int = 0
    beta: int = 0


@helper(fastmath=_ANY_ORDER)
def sum_of(row: int, length: int) -> float:
    values, total = view(row, float32), float32(0)
    for i in range(length):
        total += values[i]
    return float32(total)  # type: ignore[no-any-return]


@helper(fastmath=_ANY_ORDER)
def squared_distance(row: int, length: int, centre: float) -> float:
    values, total = view(row, float32), float32(0)
    for i in range(length):
        total += (values[i] - centre) * (values[i] - centre)
    return float32(total)  # type: ignore[no-any-return]


@helper()
def largest_of(row: int, length: int, factor: float, scratch: int) -> float:
    """Of the row times the factor."""
    if length >= LANES:
        lanes = load(row, length - LANES, 1) * factor
        for i in range(0, length - LANES, LANES):
            x = load(row, i, 1) * factor
            lanes = if_less(lanes, x, x, lanes)
        store(scratch, 0, lanes, LANES)
        row, length, factor = scratch, LANES, float32(1)
    values = view(row, float32)
    largest = values[0] * factor
    for i in range(1, length):
        largest = max(largest, values[i] * factor)
    return float32(largest)  # type: ignore[no-any-return]


def softmax() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        # Short rows go in batches, so that the exponentials still fill whole vectors.
        batch = max(_BATCH // a.length, 1)
        for first in range(0, a.rows, batch):
            size = min(batch, a.rows - first) * a.length
            at = a.target + first * a.length * 4
            source, target = view(a.source + first * a.length * 4, float32), view(at, float32)
            for start in range(0, size, a.length):
                row = a.source + (first * a.length + start) * 4
                largest = largest_of(row, a.length, a.factor, scratch)
                for i in range(start, start + a.length):
                    target[i] = source[i] * a.factor - largest
            for i in range(0, size, LANES):
                store(at, i, exp(load(at, i, 1)), size - i)
            for start in range(0, size, a.length):
                share = float32(1) / sum_of(at + start * 4, a.length)
                for i in range(start, start + a.length):
                    target[i] *= share

    return body


def layer_norm() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        for row in range(a.rows):
            source, target = a.source + row * a.length * 4, a.target + row * a.length * 4
            mean = float32(sum_of(source, a.length) / a.length)
            variance = squared_distance(source, a.length, mean) / a.length
            factor = 1 / math.sqrt(variance + a.factor)
            for i in range(0, a.length, LANES):
                standard = (load(source, i, 1) - mean) * factor
                store(
                    target, i, fma(standard, load(a.gamma, i, 1), load(a.beta, i, 1)), a.length - i
                )

    return body


def row_sums() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        for row in range(a.rows):
            view(a.target, float32)[row] = (
                sum_of(a.source + row * a.length * 4, a.length) * a.factor
            )

    return body
