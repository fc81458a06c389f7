"""The rarer functions of numbers: transcendental, bitwise, spectral and random."""

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.formats.onnx.protos import dtype_of, is_native
from atrous.schema.ir.graph import Port
from atrous.schema.layers.bitwise import Bits, Bitwise, BitwiseNot
from atrous.schema.layers.random import Distribution, Multinomial, Random
from atrous.schema.layers.spectral import Dft, Stft
from atrous.schema.layers.transcendental import Curve, Transcendental
from atrous.schema.tensors import DType


@imports(*Curve)
def _transcendental(node: ImportContext) -> Port:
    return node.add(Transcendental(Curve(node.operator)), node.input())


@imports("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift")
def _bitwise(node: ImportContext) -> Port:
    if node.operator == "BitShift":
        function = node.choice(
            "direction", "", {"LEFT": Bits.SHIFT_LEFT, "RIGHT": Bits.SHIFT_RIGHT}
        )
    else:
        function = Bits(node.operator.removeprefix("Bitwise"))
    return node.add(Bitwise(function), node.input(0), node.input(1))


@imports("BitwiseNot")
def _bitwise_not(node: ImportContext) -> Port:
    return node.add(BitwiseNot(), node.input())


@imports("DFT")
def _dft(node: ImportContext) -> Port:
    axis = int(node.scalar(2, node.integer("axis", 1 if node.opset < 20 else -2)))
    op = Dft(int(node.scalar(1, 0)), node.flag("onesided"), axis, node.flag("inverse"))
    return node.add(op, *map(node.optional, range(3)))


@imports("STFT")
def _stft(node: ImportContext) -> Port:
    op = Stft(int(node.scalar(3, 0)), node.flag("onesided", True), int(node.scalar(1, 1)))
    x, step, window, length = map(node.optional, range(4))
    return node.add(op, x, window, step, length)


@imports("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli")
def _random(node: ImportContext) -> Port:
    kind = Distribution(node.operator.removeprefix("Random").removesuffix("Like"))
    if kind is Distribution.NORMAL:
        scale, offset = node.number("scale", 1.0), node.number("mean", 0.0)
    else:
        offset = node.number("low", 0.0)
        scale = node.number("high", 1.0) - offset
    op = Random(node.number("seed", 0.0), kind, node.integers("shape", ()), scale, offset)
    return node.add(op, node.optional(0), dtype=_stated_type(node))


@imports("Multinomial")
def _multinomial(node: ImportContext) -> Port:
    op = Multinomial(node.number("seed", 0.0), node.integer("sample_size", 1))
    return node.add(op, node.input(), dtype=_stated_type(node))


def _stated_type(node: ImportContext) -> DType | None:
    dtype = dtype_of(node.integer("dtype")) if node.states("dtype") else None
    if dtype is not None and not is_native(dtype):
        raise UnsupportedError("no layer computes with its type")
    return dtype
