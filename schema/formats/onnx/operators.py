"""ONNX's names for the layers' settings, which import and export share."""

from collections.abc import Mapping
from typing import TypeVar

from atrous.schema.layers.activation import Function
from atrous.schema.layers.elementwise import Binary, Logic, Relation, Unary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Scatter
from atrous.schema.layers.joining import PadMode
from atrous.schema.layers.reduction import Reduction
from atrous.schema.layers.resize import Interpolation

Meaning = TypeVar("Meaning")

UNARY = {
    "Not" if each is Unary.LOGICAL_NOT else each.value: each
    for each in Unary
    if each is not Unary.RSQRT
}
BINARY = {
    "Add": Binary.ADD,
    "Sub": Binary.SUB,
    "Mul": Binary.MUL,
    "Div": Binary.DIV,
    "Max": Binary.MAXIMUM,
    "Min": Binary.MINIMUM,
    "Pow": Binary.POWER,
}
RELATIONS = {each.value: each for each in Relation if each is not Relation.NOT_EQUAL}
LOGIC = {"And": Logic.AND, "Or": Logic.OR}
REDUCTIONS = {f"Reduce{each.value}": each for each in Reduction}
PAD_MODES = {each.lower(): each for each in PadMode if each is not PadMode.SYMMETRIC}
SCATTERS = {
    "none" if each is Scatter.UPDATE else each.lower(): each
    for each in Scatter
    if each is not Scatter.SUB
}
INTERPOLATIONS = {
    "nearest": Interpolation.NEAREST,
    "linear": Interpolation.BILINEAR,
    "cubic": Interpolation.BICUBIC,
}
GRID_MODES = INTERPOLATIONS | {"bilinear": Interpolation.BILINEAR, "bicubic": Interpolation.BICUBIC}
AUTO_PADS = {
    "VALID": NamedPadding.VALID,
    "SAME_UPPER": NamedPadding.SAME,
    "SAME_LOWER": NamedPadding.SAME_LOWER,
}
LSTM_GATES = ("input", "output", "forget", "cell")  # in the order of ONNX's weights
# The activations of recurrent operators, with the defaults of the constants that each takes.
CELL_FUNCTIONS: dict[str, tuple[Function, tuple[float, ...]]] = {
    "Relu": (Function.RELU, ()),
    "Sigmoid": (Function.SIGMOID, ()),
    "Softplus": (Function.SOFT_RELU, ()),
    "Tanh": (Function.TANH, ()),
    "ScaledTanh": (Function.TANH, (1.0, 1.0)),
    "Affine": (Function.LINEAR, (1.0, 0.0)),
    "HardSigmoid": (Function.HARD_SIGMOID, (0.2, 0.5)),
    "LeakyRelu": (Function.LEAKY_RELU, (0.01,)),
    "Elu": (Function.ELU, (1.0,)),
}
# From ONNX's order of the weights' axes to each layer's.
WEIGHT_ORDERS = {
    "Convolution2d": (0, 2, 3, 1),
    "DepthwiseConvolution2d": (1, 2, 3, 0),
    "TransposeConvolution2d": (1, 2, 3, 0),
    "Convolution3d": (2, 3, 4, 1, 0),
    "TransposeConvolution3d": (2, 3, 4, 1, 0),
}


def onnx_name(table: Mapping[str, Meaning], meaning: Meaning) -> str:
    """The name under which a table has this setting."""
    return next(name for name, each in table.items() if each == meaning)
