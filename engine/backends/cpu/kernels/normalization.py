"""The normalizations of float32 tensors that ``rows`` leaves out."""

import math
from typing import NamedTuple

from numba import float32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import exp
from atrous.engine.backends.cpu.kernels.machine import helper, read
from atrous.engine.backends.cpu.kernels.memory import filled, keep_first, load, store
from atrous.engine.backends.cpu.kernels.rows import Rows, largest_of, squared_distance
from atrous.engine.backends.cpu.kernels.simd import fma, row_totals, sqrt
from atrous.engine.backends.cpu.kernels.target import LANES

_BLOCK = 128  # pixels that are summed apart, so that a long sum stays accurate


def log_softmax() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        for row in range(a.rows):
            source, target = a.source + row * a.length * 4, a.target + row * a.length * 4
            largest, totals = largest_of(source, a.length, a.factor, scratch), filled(0.0, 1)
            for i in range(0, a.length, LANES):
                shifted = load(source, i, 1) * a.factor - largest
                totals = totals + keep_first(exp(shifted), a.length - i)
            logarithm = math.log(row_totals(totals)[0])
            for i in range(0, a.length, LANES):
                store(target, i, load(source, i, 1) * a.factor - largest - logarithm, a.length - i)

    return body


def l2_norm() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Rows, arguments)
        for row in range(a.rows):
            source, target = a.source + row * a.length * 4, a.target + row * a.length * 4
            squares = squared_distance(source, a.length, float32(0))
            share = 1 / math.sqrt(a.factor if squares < a.factor else squares)
            for i in range(0, a.length, LANES):
                store(target, i, load(source, i, 1) * share, a.length - i)

    return body


class Response(NamedTuple):
    """``x / (k + alpha * sum(x²)) ** (quarters / 4)``, over ``reach`` channels each way."""

    rows: int
    length: int
    target: int
    source: int
    reach: int
    alpha: float
    k: float
    quarters: int


def response_scratch_bytes(length: int, reach: int) -> int:
    return (length + 2 * reach + 2 * LANES) * 4


def local_response() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Response, arguments)
        for i in range(0, a.length + 2 * a.reach + LANES, LANES):
            store(scratch, i, filled(0.0, 1), LANES)
        for row in range(a.rows):
            source, target = a.source + row * a.length * 4, a.target + row * a.length * 4
            for i in range(0, a.length, LANES):
                x = load(source, i, 1)
                store(scratch, a.reach + i, x * x, a.length - i)
            for i in range(0, a.length, LANES):
                total = load(scratch, i, 1)
                for other in range(i + 1, i + 1 + 2 * a.reach):
                    total = total + load(scratch, other, 1)
                root, power = sqrt(sqrt(fma(total, a.alpha, a.k))), filled(1.0, 1)
                for _ in range(a.quarters):
                    power = power * root
                store(target, i, load(source, i, 1) / power, a.length - i)

    return body


class Instance(NamedTuple):
    """Some channels of one image."""

    pixels: int
    channels: int
    pitch: int
    target: int
    source: int
    eps: float
    gamma: float
    beta: float


def instance_scratch_bytes(channels: int) -> int:
    return 2 * (channels + LANES) * 4


@helper()
def _average(a: Instance, results: int, means: int) -> None:
    """Each channel's mean or, given those, its variance."""
    for i in range(0, a.channels, LANES):
        store(results, i, filled(0.0, 1), LANES)
    for first in range(0, a.pixels, _BLOCK):
        for i in range(0, a.channels, LANES):
            total, mean = filled(0.0, 1), load(means or results, i, 1)
            for pixel in range(first, min(first + _BLOCK, a.pixels)):
                x = load(a.source + pixel * a.pitch, i, 1)
                total = fma(x - mean, x - mean, total) if means else total + x
            store(results, i, load(results, i, 1) + total, LANES)
    for i in range(0, a.channels, LANES):
        store(results, i, load(results, i, 1) / a.pixels, LANES)


def instance_norm() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Instance, arguments)
        means, factors = scratch, scratch + (a.channels + LANES) * 4
        _average(a, means, 0)
        _average(a, factors, means)
        for i in range(0, a.channels, LANES):
            store(factors, i, a.gamma / sqrt(load(factors, i, 1) + a.eps), LANES)
        for at in range(0, a.pixels * a.pitch, a.pitch):
            for i in range(0, a.channels, LANES):
                centred = load(a.source + at, i, 1) - load(means, i, 1)
                store(a.target + at, i, fma(centred, load(factors, i, 1), a.beta), a.channels - i)

    return body
