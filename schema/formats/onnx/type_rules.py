"""The number types that ONNX Runtime has kernels for."""

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.patterns import Op, Value
from atrous.schema.tensors import INT8, UINT8


def has_quantized_kernel(op: Operation) -> bool:
    """Whether it runs on integers between DequantizeLinear and QuantizeLinear, at any scales."""
    computing = Weighted | BatchMatMul | ElementwiseBinary | Activation | Prelu | Softmax
    return isinstance(op, computing | Pooling | Reducing | Resize | Concat | Pad)


def lacks_float64(op: Operation) -> bool:
    """Whether it has no kernel for float64."""
    if isinstance(op, Activation):
        return not op.clamp and op.function not in (Function.SIGMOID, Function.TANH)
    computes = op.category is Category.NORMALIZATION and not isinstance(op, Softmax)
    return computes or isinstance(op, Sliding | Resize) or op == ElementwiseUnary(Unary.ERF)


def moves_any_type(op: Operation) -> bool:
    """Whether its operator takes quantized elements as they are stored."""
    return isinstance(op, Reshaping | Reordering | Splitter)


def _is_8_bit(graph: Graph, port: Port) -> bool:
    info = graph.info(port)
    return bool(info and info.dtype in (INT8, UINT8) and not info.quantization)


_BYTES, _ZERO_POINT, _OFFSET = Value(_is_8_bit), Value(_is_8_bit), Value()
_COMPUTED_OFFSET = Op(Reshaping, Op(Cast, _ZERO_POINT)) | Op(Cast, _ZERO_POINT)
_WIDENED = Op(Cast, _BYTES) - (_COMPUTED_OFFSET | _OFFSET) | Op(Cast, _BYTES)


def as_8_bit(network: Network, port: Port | None) -> tuple[Port, Port | None] | None:
    """The 8-bit tensor and zero point behind an int32 one, as the Integer operators take them."""
    if not (match := _WIDENED.match(network, port)):
        return None
    dtype = match.info(_BYTES).dtype
    if _ZERO_POINT in match.ports:
        fits = (match.info(_ZERO_POINT).dtype, match.info(_ZERO_POINT).size) == (dtype, 1)
        return (match.port(_BYTES), match.port(_ZERO_POINT)) if fits else None
    if _OFFSET in match.ports:
        value, limits = match.info(_OFFSET).value, np.iinfo(dtype)
        fits = value is not None and value.size == 1 and limits.min <= value.item() <= limits.max
        return (match.port(_BYTES), match.port(_OFFSET)) if fits else None
    return match.port(_BYTES), None
