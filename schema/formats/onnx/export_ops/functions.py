"""The rarer functions of numbers: transcendental, bitwise, cumulative, spectral and random."""

from typing import Any

import numpy as np

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.export_ops.arithmetic import scaled
from atrous.schema.formats.onnx.protos import code_of
from atrous.schema.layers.bitwise import Bits, Bitwise, BitwiseNot
from atrous.schema.layers.random import Distribution, Multinomial, Random
from atrous.schema.layers.scans import Cumulative
from atrous.schema.layers.spectral import Dft, Stft
from atrous.schema.layers.transcendental import Transcendental
from atrous.schema.tensors import FLOAT32, INT64

_UINT64 = np.dtype(np.uint64)


@exports
def _transcendental(context: ExportContext[Transcendental]) -> str:
    context.dtype = FLOAT32
    return context.node(context.op.function.value, context.x())


@exports
def _bitwise(context: ExportContext[Bitwise]) -> str:
    function = context.op.function
    if function not in (Bits.SHIFT_LEFT, Bits.SHIFT_RIGHT):
        return context.node(f"Bitwise{function}", *context.xs())
    # The operator takes unsigned numbers. A signed one is flipped around a shift to the right.
    signs = ""
    if context.dtype.kind == "i" and function is Bits.SHIFT_RIGHT:
        is_negative = context.node("Less", context.typed(0, INT64), context.constant(0, INT64))
        minus_one = context.node("Neg", context.node("Cast", is_negative, to=code_of(INT64)))
        signs = context.node("Cast", minus_one, to=code_of(_UINT64))
    context.dtype = _UINT64

    def flipped(x: str) -> str:
        return context.node("BitwiseXor", x, signs) if signs else x

    direction = function.removeprefix("Shift").upper()
    return flipped(
        context.node("BitShift", flipped(context.x()), context.x(1), direction=direction)
    )


@exports
def _bitwise_not(context: ExportContext[BitwiseNot]) -> str:
    return context.node("BitwiseNot", context.x())


@exports
def _cumulative(context: ExportContext[Cumulative]) -> str:
    op = context.op
    if context.dtype.itemsize < 4 or context.dtype.kind == "u":
        context.dtype = FLOAT32 if context.dtype.kind == "f" else INT64
    return context.node(
        "CumProd" if op.product else "CumSum",
        context.x(),
        context.scalar("axis"),
        exclusive=unless(int(op.exclusive), 0),
        reverse=unless(int(op.reverse), 0),
    )


@exports
def _dft(context: ExportContext[Dft]) -> str:
    op, context.dtype = context.op, FLOAT32
    is_stated = context.edited.length or context.layer.input(1)
    inputs = [context.x(), context.scalar("length") if is_stated else ""]
    flags = {"inverse": int(op.inverse), "onesided": int(op.one_sided)}
    if context.opset >= 20:
        return context.node("DFT", *inputs, context.scalar("axis"), **flags)
    return context.node("DFT", *inputs, axis=op.axis, **flags)


@exports
def _stft(context: ExportContext[Stft]) -> str:
    context.dtype = FLOAT32
    x = (
        context.x()
        if context.info().rank == 3
        else context.over_axes("Unsqueeze", context.x(), (2,))
    )
    inputs = x, context.scalar("step"), context.x(1), context.scalar("length")
    return context.node("STFT", *inputs, onesided=int(context.op.one_sided))


@exports
def _random(context: ExportContext[Random]) -> str:
    op, context.dtype = context.op, FLOAT32
    name = "RandomNormal" if op.distribution is Distribution.NORMAL else "RandomUniform"
    attributes: dict[str, Any] = {"seed": float(op.seed) or None}
    like = context.x()
    if not like and (context.dynamic("shape") or not op.shape):
        like = context.node("ConstantOfShape", context.listed("shape"))
    if like:
        drawn = context.node(f"{name}Like", like, **attributes)
    else:
        drawn = context.node(name, shape=op.shape, **attributes)
    if op.distribution is Distribution.BERNOULLI:
        drawn = context.node("Cast", context.node("Less", drawn, like), to=code_of(FLOAT32))
    return scaled(context, drawn, op.scale, op.offset)


@exports
def _multinomial(context: ExportContext[Multinomial]) -> str:
    op, context.dtype = context.settled(), INT64
    attributes = {"sample_size": op.samples, "seed": float(op.seed) or None}
    return context.node(
        "Multinomial", context.typed(0, FLOAT32), dtype=code_of(INT64), **attributes
    )
