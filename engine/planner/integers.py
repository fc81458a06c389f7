"""Dynamic quantization, which a network spells out in casts and int32 arithmetic.

ONNX's DynamicQuantizeLinear, MatMulInteger and ConvInteger have scales and zero points that are
known only during a run, so their tensors are plain integers. Here they become one node each again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from atrous.engine.planner.fusion import per_channel
from atrous.engine.planner.nodes import Node, Plan, Value, constant
from atrous.engine.planner.substitution import Substitute, substituted
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.conversion import Cast, Quantize
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.tensors import FLOAT32, INT8, INT32, UINT8, DType, Quantization, TensorInfo

_EXACT_DEPTH = 2**24 // 255**2  # of a sum of products of bytes that float32 holds exactly


@dataclass(frozen=True, eq=False)
class IntegerProduct(Node):
    """``((x - zero) ∗ weights) * scale + bias`` as float32, or the bare int32 sums.

    Its inputs are x, weights, bias, zero and scale. The zero is one number of x's type, and the
    scale one number or one for each channel; both may be computed.
    """


@dataclass(frozen=True, eq=False)
class ProductOfBytes(Node):
    """A product of int32 tensors whose numbers are so small that float32 can stand in."""


@dataclass(frozen=True, eq=False)
class ComputedQuantize(Node):
    """``round(x / scale) + zero``, then its clamp, as bytes. Those three inputs are float32."""


def fuse_integers(plan: Plan, has_kernel: Callable[[Node], bool]) -> Plan:
    """The plan with those nodes, wherever they have a kernel."""
    if not any(isinstance(node.op, Cast) for node in plan.nodes):
        return plan
    finder, substitutes = _Finder(plan), {}
    for node in plan.nodes:
        for last, substitute in (*finder.products(node), *finder.quantizers(node)):
            if all(map(has_kernel, substitute.nodes)):
                substitutes[last] = substitute
                break
    return substituted(plan, substitutes)


class _Centred(NamedTuple):
    """An int32 tensor as ``codes - zero``, perhaps transposed after that."""

    codes: Value
    zero: Value | None
    nodes: list[Node]


_Found = list[tuple[Node, Substitute]]  # the best first, each with the node whose place it takes


def _is_plain(value: Value, *types: DType) -> bool:
    return value.info.dtype in types and not value.info.quantization


def _as_bytes(weights: Value, *, transposed: bool) -> Value | None:
    """Constant integers as 8-bit weights of scale 1, if their range allows."""
    array = weights.array
    low, high = map(int, derived("range", [array], lambda: np.array([array.min(), array.max()])))
    kind, zero = (INT8, 0) if low >= -128 and high <= 127 else (UINT8, max(-low, 0))
    if max(high, 0) + zero > 255:
        return None
    stored = derived(
        ("bytes", transposed),
        [array],
        lambda: ((array.T if transposed else array) + zero).astype(kind, order="C"),
    )
    return constant(stored, TensorInfo(stored.shape, kind, Quantization.per_tensor(1, zero)))


class _Finder:
    def __init__(self, plan: Plan) -> None:
        self._makers = {y: node for node in plan.nodes for y in node.outputs}
        self._readers = {
            x: node for node in plan.nodes for x in node.operands if plan.readers[x] == 1
        }

    def products(self, node: Node) -> _Found:
        kinds = BatchMatMul | Convolution2d | DepthwiseConvolution2d
        if not isinstance(node.op, kinds) or node.has_epilogue or any(node.inputs[2:]):
            return []
        if not all(_is_plain(each, INT32) and each.info.size for each in (*node.operands, node.y)):
            return []
        x = self._centred(node.x)
        return [*self._on_bytes(node, x), *self._in_floats(node)] if x else []

    def quantizers(self, node: Node) -> _Found:
        if not isinstance(node.op, Cast) or not _is_plain(node.y, INT8, UINT8):
            return []
        add = self._maker(node.x, ElementwiseBinary(Binary.ADD), clamped=True)
        rounding = add and self._maker(add.x, ElementwiseUnary(Unary.ROUND))
        division = rounding and self._maker(rounding.x, ElementwiseBinary(Binary.DIV))
        if not (add and rounding and division and add.activation and add.activation.clamp):
            return []
        inputs = x, scale, zero = division.x, division.operand(1), add.operand(1)
        limits, (low, high) = np.iinfo(node.y.info.dtype), add.activation.clamp
        if not (
            all(_is_plain(each, FLOAT32) for each in (*inputs, division.y, rounding.y, add.y))
            and scale.info.size == zero.info.size == 1
            and x.info.size == node.y.info.size
            and self._widened_byte(zero)
            and limits.min <= low <= high <= limits.max
            and low % 1 == high % 1 == 0
        ):
            return []
        fused = ComputedQuantize(
            Quantize(ties_to_even=True), inputs, node.outputs, node.layers, None, add.activation
        )
        return [(node, Substitute([fused], [division, rounding, add]))]

    def _maker(self, value: Value, op: Operation, *, clamped: bool = False) -> Node | None:
        node = self._makers.get(value.storage)
        return node if node and node.op == op and (clamped or not node.has_epilogue) else None

    def _widened_byte(self, value: Value) -> Value | None:
        """The plain bytes that a value was cast from, or that a constant fits in."""
        if value.is_constant:
            fits = (
                kind for kind in (UINT8, INT8) if (value.array.astype(kind) == value.array).all()
            )
            return next((constant(value.array.astype(kind)) for kind in fits), None)
        cast = self._maker(value, Cast())
        return cast.x.reshaped(value.shape) if cast and _is_plain(cast.x, INT8, UINT8) else None

    def _centred(self, value: Value) -> _Centred | None:
        nodes, zero = [], None
        mover = self._makers.get(value.storage)
        if mover and isinstance(mover.op, Transpose):
            nodes, value = [mover], mover.x
        if subtraction := self._maker(value, ElementwiseBinary(Binary.SUB)):
            zero = self._widened_byte(subtraction.operand(1))
            if not zero or subtraction.x.info.size != value.info.size:
                return None
            casts = self._maker(subtraction.operand(1), Cast())
            nodes += [subtraction, *filter(None, [casts])]
            value = subtraction.x
        cast = self._maker(value, Cast())
        if not cast or not _is_plain(cast.x, INT8, UINT8) or not _is_plain(cast.y, INT32):
            return None
        if zero and zero.is_constant:  # padding needs it in the type of the codes
            narrow = zero.array.astype(cast.x.info.dtype)
            zero = constant(narrow) if (narrow == zero.array).all() else zero
        if zero and zero.info.dtype != cast.x.info.dtype:
            return None
        return _Centred(cast.x, zero, [*nodes, cast])

    def _on_bytes(self, node: Node, x: _Centred) -> _Found:
        op, right = node.op, node.operand(1)
        if not right.is_constant or (x.zero and x.zero.info.size > 1):
            return []
        if isinstance(op, BatchMatMul):
            if not op.is_plain or op.transpose_x or len(right.shape) != 2:
                return []
            weights, op = _as_bytes(right, transposed=not op.transpose_y), FullyConnected(True)
        else:
            weights = _as_bytes(right, transposed=False)
        if not weights:
            return []
        codes, before = x.codes, []
        if isinstance((mover := x.nodes[0]).op, Transpose):
            moved = Value(codes.info.with_shape(mover.y.shape))
            before = [Node(mover.op, (codes.reshaped(mover.x.shape),), (moved,), ())]
            codes = moved
        found: _Found = []
        inputs = codes.reshaped(node.x.shape), weights, None, x.zero, None
        product = IntegerProduct(op, inputs, node.outputs, node.layers)
        last, bypassed = node, x.nodes
        while True:
            found.insert(0, (last, Substitute([*before, product], bypassed)))
            reader = self._readers.get(last.y)
            longer = _followed_by(product, reader) if reader else None
            if not (reader and longer):
                return found
            product = replace(longer, outputs=reader.outputs, layers=product.layers + reader.layers)
            last, bypassed = reader, [*bypassed, last]

    def _in_floats(self, node: Node) -> _Found:
        """Deep sums may round, but only where a cast to float32 would round them next."""
        right = node.operand(1)
        is_small = np.abs(right.array).max() <= 255 if right.is_constant else self._centred(right)
        if isinstance(node.op, Convolution2d) or not is_small:
            return []
        product = ProductOfBytes(node.op, node.inputs, node.outputs, node.layers)
        cast = self._readers.get(node.y)
        if cast and cast.op == Cast() and _is_plain(cast.y, FLOAT32):
            fused = replace(product, outputs=cast.outputs, layers=node.layers + cast.layers)
            return [(cast, Substitute([fused], [node]))]
        is_exact = node.macs // node.y.info.size <= _EXACT_DEPTH
        return [(node, Substitute([product], []))] if is_exact else []


def _followed_by(product: IntegerProduct, node: Node) -> IntegerProduct | None:
    """With a cast, a scale, a bias or an activation, which must come in that order."""
    if product.has_epilogue or node.y.shape != product.y.shape or not _is_plain(node.y, FLOAT32):
        return None
    if node.post_op or node.residual or node.slope is not None:
        return None
    if product.y.info.dtype == INT32:
        return product if node.op == Cast() else None
    if isinstance(node.op, Activation):
        return replace(product, activation=node.op)
    x, weights, bias, zero, scale = product.inputs
    if not isinstance(node.op, ElementwiseBinary) or bias:
        return None
    other, channels = node.operand(1) if node.x is product.y else node.x, node.y.shape[-1]
    if not _is_plain(other, FLOAT32) or other.info.size not in (1, *other.shape[-1:]):
        return None
    if node.op.operation is Binary.MUL and not scale:
        scale = other
    elif node.op.operation is Binary.ADD and (shift := per_channel(other, channels)) is not None:
        bias = constant(shift)
    else:
        return None
    return replace(product, inputs=(x, weights, bias, zero, scale), activation=node.activation)
