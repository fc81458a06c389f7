"""ONNX Runtime's fused operators and Col2Im, each defined by a graph of standard ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper

from atrous.schema.formats.onnx.import_context import ImportContext
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.formats.onnx.protos import code_of, operator_of
from atrous.schema.tensors import Array

OPSET = 20
_MOST_TAPS = 1024  # in a block of Col2Im, whose filters have the square of that
_NORMALIZATION_EPSILON = 1e-12
# The activations that are fused, with the attributes that their parameters stand for.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


class _Definition:
    """The graph that defines one node. Calling it adds a standard node, and gives its output."""

    def __init__(self, node: ImportContext) -> None:
        self.node, self.graph = node, GraphProto(name=node.operator)
        present = filter(node.has, range(len(node.proto.input)))
        self.graph.input.extend(ValueInfoProto(name=f"input{index}") for index in present)

    def __getitem__(self, index: int) -> str:
        """An input of the node, or "" if it is absent."""
        return f"input{index}" if self.node.has(index) else ""

    def __call__(self, operator: str, *inputs: str | float | list[int], **attributes: Any) -> str:
        """A number becomes a constant of the first input's type, and a list one of int64."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        while names and not names[-1]:
            names.pop()
        output = f"{operator}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def as_node(self, operator: str, *inputs: str) -> str:
        """The standard operator, with the attributes of the node."""
        output = self(operator, *inputs)
        self.graph.node[-1].attribute.extend(self.node.proto.attribute)
        return output

    def plus(self, x: str, *terms: str) -> str:
        """``x`` plus those of the terms that are present."""
        for term in filter(None, terms):
            x = self("Add", x, term)
        return x

    def refuse_inputs(self, first: int, last: int, what: str) -> None:
        if any(map(self.node.has, range(first, last + 1))):
            raise UnsupportedError(f"it has {what}")

    def size(self, index: int, axis: int) -> int:
        """A size of an input that follows from the weights, such as its features."""
        info = self.node.info(index)
        if info is None or not -info.rank <= axis < info.rank:
            raise UnsupportedError(f"its input {index} has too few axes")
        return int(info.shape[axis])

    def constant(self, value: float | list[int] | Array) -> str:
        reals = (
            self.node.dtype(at) for at in range(len(self.node.proto.input)) if self.node.has(at)
        )
        real = next((dtype for dtype in reals if dtype.kind == "f"), np.float32)
        name = f"constant{len(self.graph.initializer)}"
        array = np.array(value, np.int64 if isinstance(value, list) else real)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


Define = Callable[[_Definition], str | Sequence[str]]
FUSED: dict[str, Define] = {}


def define(node: ImportContext) -> GraphProto:
    """The graph that computes a fused node's outputs from those inputs that it has."""
    definition = _Definition(node)
    results = FUSED[operator_of(node.proto)](definition)
    names = [results] if isinstance(results, str) else list(results)
    if any(node.proto.output[len(names) :]):
        raise UnsupportedError("an optional output is in use")
    names += names[:1] * len(node.proto.output)
    definition.graph.output.extend(
        ValueInfoProto(name=each) for each in names[: len(node.proto.output)]
    )
    return definition.graph


def _defines(*operators: str, domain: str = "com.microsoft.") -> Callable[[Define], Define]:
    def register(function: Define) -> Define:
        FUSED.update({domain + operator: function for operator in operators})
        return function

    return register


def _activated(g: _Definition, x: str, parameters: Sequence[float]) -> str:
    name = g.node.text("activation", "")
    if name == "Clip":
        return g("Clip", x, *parameters)
    if name and name not in _ACTIVATIONS:
        raise UnsupportedError(f"its activation is '{name}'")
    return g(name, x, **dict(zip(_ACTIVATIONS[name], parameters, strict=False))) if name else x


@_defines("FusedConv")
def _convolution(g: _Definition) -> str:
    parameters = g.node.attribute("activation_params", AttributeProto.FLOATS, ())
    return _activated(g, g.plus(g.as_node("Conv", g[0], g[1], g[2]), g[3]), parameters)


@_defines("FusedGemm")
def _gemm(g: _Definition) -> str:
    defaults = {"LeakyRelu": (0.01,), "HardSigmoid": (0.2, 0.5), "Selu": (1.6732632, 1.050701)}
    name = g.node.text("activation", "")
    pairs = zip(_ACTIVATIONS.get(name, ()), defaults.get(name, (1.0,)), strict=False)
    parameters = [g.node.number(f"activation_{each}", default) for each, default in pairs]
    return _activated(g, g.as_node("Gemm", g[0], g[1], g[2]), parameters)


@_defines("FusedMatMul", "TransposeMatMul")
def _matmul(g: _Definition) -> str:
    operands = []
    for index, letter in enumerate("AB"):
        order = axes = list(range(g.node.rank(index)))
        if g.node.flag(f"transBatch{letter}") and len(axes) > 2:
            order = [*axes[1:-1], 0, axes[-1]]
        if g.node.flag(f"trans{letter}"):
            order = [*order[:-2], *order[:-3:-1]]
        operands.append(g[index] if order == axes else g("Transpose", g[index], perm=order))
    product, alpha = g("MatMul", *operands), g.node.number("alpha", 1)
    return product if alpha == 1 else g("Mul", product, alpha)


@_defines("BiasGelu", "FastGelu")
def _gelu(g: _Definition) -> str:
    approximate = "tanh" if g.node.operator == "FastGelu" else "none"
    return g("Gelu", g.plus(g[0], g[1]), approximate=approximate)


@_defines("QuickGelu")
def _quick_gelu(g: _Definition) -> str:
    alpha = g.node.number("alpha", 1.702)
    return g("Mul", g[0], g("Sigmoid", g[0] if alpha == 1 else g("Mul", g[0], alpha)))


def _root_mean_square(g: _Definition, x: str, axes: list[int], epsilon: float) -> str:
    return g("Sqrt", g("Add", g("ReduceMean", g("Mul", x, x), axes), epsilon))


@_defines("SimplifiedLayerNormalization", domain="")
def _rms_normalization(g: _Definition) -> str:
    rank = g.node.rank()
    axes = list(range(g.node.axis(g.node.integer("axis", -1), rank), rank))
    root = _root_mean_square(g, g[0], axes, g.node.number("epsilon", 1e-5))
    return g("Mul", g("Div", g[0], root), g[1])


@_defines("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_normalization(g: _Definition) -> list[str]:
    epsilon = g.node.number("epsilon", _NORMALIZATION_EPSILON)
    if "Simplified" in g.node.operator:
        total = g.plus(g[0], g[3], g[1])
        y = g("Mul", g("Div", total, _root_mean_square(g, total, [-1], epsilon)), g[2])
    else:
        total = g.plus(g[0], g[4], g[1])
        y = g("LayerNormalization", total, g[2], g[3], epsilon=epsilon)
    if any(g.node.proto.output[1:3]):
        raise UnsupportedError("it gives its statistics, which only training does")
    return [y, y, y, total]


@_defines("EmbedLayerNormalization")
def _embedding(g: _Definition) -> list[str]:
    if g[8]:
        positions = g("Gather", g[3], g[8])
    else:
        positions = g("Slice", g[3], [0], g("Shape", g[0], start=1, end=2), [0])
    total = g.plus(g("Gather", g[2], g[0]), positions, g[1] and g("Gather", g[4], g[1]))
    epsilon = g.node.number("epsilon", _NORMALIZATION_EPSILON)
    y = g("LayerNormalization", total, g[5], g[6], epsilon=epsilon)
    mask = g[7] or g("Sub", g[0], g[0])
    return [y, g("ReduceSum", mask, [1], keepdims=0), total]


@_defines("Attention")
def _attention(g: _Definition) -> str:
    g.refuse_inputs(4, 4, "a past state")
    if g.node.flag("do_rotary"):
        raise UnsupportedError("it has rotary positions")
    sizes = g.node.integers("qkv_hidden_sizes", ()) or (g.size(1, 1) // 3,) * 3
    if len(sizes) != 3:
        raise UnsupportedError("its qkv_hidden_sizes are not three")
    joined, starts = g.plus(g("MatMul", g[0], g[1]), g[2]), np.cumsum([0, *sizes]).tolist()
    parts = [g("Slice", joined, [starts[at]], [starts[at + 1]], [2]) for at in range(3)]
    return _attend(g, parts, sizes[0], mask=3, bias=g[5])


@_defines("MultiHeadAttention")
def _multi_head_attention(g: _Definition) -> str:
    g.refuse_inputs(6, 9, "a past state")
    if not all(g[index] and g.node.rank(index) == 3 for index in range(3)):
        raise UnsupportedError("its inputs are packed")
    starts = np.cumsum([0, *(g.size(index, 2) for index in range(3))]).tolist()
    parts = [
        g.plus(g[at], g[3] and g("Slice", g[3], [starts[at]], [starts[at + 1]])) for at in range(3)
    ]
    return _attend(g, parts, g.size(0, 2), mask=4, bias=g[5])


def _attend(g: _Definition, parts: list[str], features: int, *, mask: int, bias: str) -> str:
    """Attention of queries, keys and values that are each [batch, tokens, features]."""
    heads = g.node.integer("num_heads")
    if heads < 1 or features < heads:
        raise UnsupportedError(f"it has {heads} heads")
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    queries, keys, values = (
        g("Transpose", g("Reshape", part, [0, 0, heads, -1]), perm=order)
        for part, order in zip(parts, orders, strict=True)
    )
    scale = g.node.number("scale", 0) or 1 / math.sqrt(features // heads)
    scores = g.plus(g("Mul", g("MatMul", queries, keys), scale), bias)

    def positions(x: str) -> str:
        return g(
            "Range",
            g("Squeeze", [0]),
            g("Squeeze", g("Shape", x, start=1, end=2)),
            g("Squeeze", [1]),
        )

    def masked(scores: str, hidden: str, filler: float) -> str:
        return g("Add", scores, g("Mul", g("Cast", hidden, to=code_of(g.node.dtype())), filler))

    filler = g.node.number("mask_filter_value", -10000)
    if g[mask]:
        rank, given = g.node.rank(mask), g("Cast", g[mask], to=TensorProto.INT64)
        if rank == 1 and g.size(mask, 0) == g.size(0, 0):  # how many tokens each item has
            hidden = g("GreaterOrEqual", positions(parts[1]), g("Reshape", given, [-1, 1, 1, 1]))
        elif rank in (2, 3):
            hidden = g("Unsqueeze", g("LessOrEqual", given, [0]), [1, 2][: 4 - rank])
        else:
            raise UnsupportedError("its mask is of a rare form")
        scores = masked(scores, hidden, filler)
    if g.node.flag("unidirectional"):
        later = g("Greater", positions(parts[1]), g("Unsqueeze", positions(parts[0]), [1]))
        scores = masked(scores, later, float(np.finfo(g.node.dtype()).min) / 2)
    mixed = g("MatMul", g("Softmax", scores), values)
    return g("Reshape", g("Transpose", mixed, perm=orders[0]), [0, 0, -1])


@_defines("MatMulIntegerToFloat")
def _integer_matmul(g: _Definition) -> str:
    return _scaled_product(g, g("MatMulInteger", g[0], g[1], g[4], g[5]), g[2], g[3], g[6])


@_defines("DynamicQuantizeMatMul")
def _dynamic_matmul(g: _Definition) -> str:
    codes = g("DynamicQuantizeLinear", g[0])
    g.graph.node[-1].output.extend(["scale", "zero_point"])
    return _scaled_product(
        g, g("MatMulInteger", codes, g[1], "zero_point", g[3]), "scale", g[2], g[4]
    )


def _scaled_product(g: _Definition, sums: str, scale: str, other_scale: str, bias: str) -> str:
    return g.plus(
        g("Mul", g("Cast", sums, to=TensorProto.FLOAT), g("Mul", scale, other_scale)), bias
    )


@_defines("Col2Im", domain="")
def _fold(g: _Definition) -> str:
    """A transposed convolution, each of whose filters puts one row at its place in the block."""
    image, block = (g.node.known(at, "shapes").ravel().tolist() for at in (1, 2))
    axes, taps = len(image), math.prod(block)
    strides, rates = (g.node.integers(name, ()) or (1,) * axes for name in ("strides", "dilations"))
    pads = g.node.integers("pads", ()) or (0, 0) * axes
    if not (1 <= axes == len(block) == len(strides) == len(rates) == len(pads) / 2 <= 3):
        raise UnsupportedError("it needs the same one to three axes in all its parameters")
    if min(*block, *strides) < 1 or taps > _MOST_TAPS or g.size(0, 1) % taps:
        raise UnsupportedError("its blocks are empty, very large, or do not go with its input")
    room = np.add(image, pads[:axes]) + pads[axes:] - np.subtract(block, 1) * rates - 1
    counts, spare = (each.tolist() for each in np.divmod(room, strides))
    grid, channels = [count + 1 for count in counts], g.size(0, 1) // taps
    # The first reshape takes only as many blocks as the image has; the second alone would take any.
    blocks = g("Reshape", g("Reshape", g[0], [0, channels * taps, *grid]), [-1, taps, *grid])
    filters = g("Reshape", g.constant(np.eye(taps)), [taps, 1, *block])
    geometry = {"strides": strides, "dilations": rates, "pads": pads, "output_padding": spare}
    return g("Reshape", g("ConvTranspose", blocks, filters, **geometry), [-1, channels, *image])
