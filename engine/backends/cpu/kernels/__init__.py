"""The closed set of kernels. Geometry is an argument to them, so an edit compiles nothing.

Kernels see only addresses and numbers, and check no bounds.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from atrous.engine.backends.cpu.kernels import (
    attention,
    blend,
    bytewise,
    copy,
    dense,
    depthwise,
    detection,
    elementwise,
    epilogue,
    extremes,
    indexing,
    normalization,
    probes,
    recurrent,
    rows,
    runner,
    scalars,
    transposing,
    winograd,
)
from atrous.engine.backends.cpu.kernels.cache import compile_cached
from atrous.engine.backends.cpu.kernels.target import LANES, REGISTERS

# (pixels, registers of channels): the sums and a row of weights must fit in the registers.
if REGISTERS == 32:
    TILES = [(6, 4), (5, 4), (4, 5), (7, 3), (10, 2), (8, 1), (1, 4)]
elif LANES == 8:
    TILES = [(6, 2), (5, 2), (4, 3), (8, 1), (1, 4)]
else:  # without a fused multiply-add, a product needs a register too
    TILES = [(5, 2), (3, 3), (8, 1), (1, 4)]
# (taps in a kernel row, stride, outputs). One tap at a time serves any geometry.
STRIPS = [(3, 1, 7), (3, 1, 8), (3, 1, 6), (3, 2, 7), (3, 2, 4), (5, 1, 7), (5, 2, 7), (1, 1, 7)]
LONE_PIXEL = (1, 1, 1)  # for an output that is one pixel wide, as in a streaming model


class Kernel(NamedTuple):
    """A kernel to compile: the function that makes it, and its arguments."""

    factory: Callable[..., Callable[..., None]]
    variant: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return "_".join([self.factory.__name__, *(str(int(each)) for each in self.variant)])


@functools.cache
def compiled(kernel: Kernel) -> Any:
    body = kernel.factory(*kernel.variant)
    return compile_cached(kernel.name, body, parallel=kernel.factory is runner.team)


_noted: ContextVar[dict[Kernel, None] | None] = ContextVar("noted kernels", default=None)


def prepared(kernel: Kernel) -> Any:
    """The kernel, which is compiled now if it never was; None while kernels are only noted."""
    if (noted := _noted.get()) is None:
        return compiled(kernel)
    noted[kernel] = None
    return None


def address(factory: Callable[..., Callable[..., None]], *variant: int) -> int:
    function = prepared(Kernel(factory, variant))
    return int(function.address) if function else 0


@contextmanager
def noting_kernels() -> Iterator[dict[Kernel, None]]:
    """Meanwhile planning compiles nothing, and only notes the kernels that it asks for."""
    noted: dict[Kernel, None] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def _typed(quantized: bool) -> list[Kernel]:
    return [
        *(Kernel(dense.multiply, (*tile, quantized)) for tile in TILES),
        *(Kernel(depthwise.depthwise, (*strip, quantized)) for strip in STRIPS),
    ]


FOR_ALL = [
    *map(Kernel, (runner.work, runner.clock, dense.convolve, copy.copy, probes.stream)),
    *map(Kernel, (winograd.winograd_input, winograd.winograd_output)),
    *map(Kernel, (rows.softmax, rows.row_sums)),
    *(Kernel(elementwise.elementwise, (operands,)) for operands in (1, 2)),
    *(Kernel(blend.blend, (maximum,)) for maximum in (False, True)),
    *(Kernel(probes.arithmetic, (integers,)) for integers in (False, True)),
    Kernel(runner.team),
    *_typed(False),
]
FOR_BYTES = [*_typed(True), Kernel(bytewise.lookup), Kernel(bytewise.add_codes)]
FOR_DETECTORS = [Kernel(detection.detect)]
# Compiled when a plan first needs them, or before that by a window that has nothing to run.
ON_DEMAND = [
    *(Kernel(depthwise.depthwise, (*LONE_PIXEL, quantized)) for quantized in (False, True)),
    *map(Kernel, (epilogue.epilogue, transposing.transpose, attention.attention)),
    *map(Kernel, (attention.short_softmax, recurrent.recur, dense.multiply_few)),
    *map(Kernel, (rows.layer_norm, normalization.log_softmax, normalization.l2_norm)),
    *map(Kernel, (normalization.local_response, normalization.instance_norm)),
    *(Kernel(scalars.compute, (on_floats,)) for on_floats in (True, False)),
    *(Kernel(extremes.extreme, (multiplies,)) for multiplies in (False, True)),
    *map(Kernel, (extremes.locate, indexing.gather, indexing.top_k, bytewise.quantize)),
    *(Kernel(dense.multiply, (*tile, True, True)) for tile in TILES),
]
EVERY_KERNEL = [*FOR_ALL, *FOR_BYTES, *FOR_DETECTORS, *ON_DEMAND]
