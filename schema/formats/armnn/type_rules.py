"""Type rules: the data types that each release's reference backend takes, and workarounds."""

import numpy as np

from atrous.schema.formats.armnn.origin import origin_of
from atrous.schema.formats.armnn.quirks import Quirk
from atrous.schema.formats.armnn.records import NEW, OLD
from atrous.schema.formats.armnn.tensors import SOFTMAX_QUANTIZATION, is_plain_narrow
from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.conversion import Cast, Conversion, Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution2d, Convolution3d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Relation,
    Unary,
)
from atrous.schema.layers.indexing import Indexing
from atrous.schema.layers.joining import Concat, Pad, PadMode
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling, PoolKind
from atrous.schema.layers.recurrent import Recurrent
from atrous.schema.layers.reduction import ArgMinMax, Reduce, Reduction
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.layers.views import ViewConcat
from atrous.schema.layers.weighted import Weighted, bias_quantization
from atrous.schema.passes import constants
from atrous.schema.passes.decompose import elementary, movement, types
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, is_a
from atrous.schema.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    INT64,
    UINT8,
    Quantization,
    TensorInfo,
)

_ANY_TYPE = {"Shape", "Rank", "LogicalBinary", "QLstm", "QuantizedLstm"}
_FLOAT_ONLY = {"Floor", "InstanceNormalization", "LogSoftmax", "Normalization"}
_FLOAT_ONLY |= {"Lstm", "UnidirectionalSequenceLstm"}
_TAKE_INT32 = {
    OLD: {"ArgMinMax", "Comparison", "ElementwiseBinary", "ElementwiseUnary", "Fill", "Gather"}
    | {"Reshape"}
}
_TAKE_INT32[NEW] = _TAKE_INT32[OLD] | {"Concat", "GatherNd", "Reduce", "ReverseV2", "Slice"}
_TAKE_INT32[NEW] |= {"Stack", "Tile", "ViewConcat"}
_BIAS_SCALE_TOLERANCE = 1e-6  # 20.08's
_REAL = TensorInfo((), FLOAT32)


def in_types(rw: Rewriter, release: str) -> Quirk | None:
    """The quirk that the layer meets because of its tensors' types or scales."""
    op = rw.op
    if any(_is_boolean_constant(rw, slot) for slot in range(len(rw.inputs))):
        return Quirk("has no Boolean constants", elementary.through_masks)
    if op.type_name in _ANY_TYPE or op == ElementwiseUnary(Unary.LOGICAL_NOT):
        return None
    if isinstance(op, Conversion):
        return _in_conversion(rw, release)
    if is_plain_narrow(rw.output) and not _gives_whole_numbers(op):
        fault = f"has no {op.type_name} that gives {rw.output.dtype} without a scale"
        # Sums of products overflow, and Arm NN would clamp them where Atrous wraps.
        return Quirk(fault, None if isinstance(op, Weighted | BatchMatMul) else types.in_float)
    if is_a(rw, Weighted):
        return _in_weights(rw, release)
    inputs = list(types.numeric_inputs(rw).values())
    infos = [*inputs, *types.numeric_outputs(rw)]
    if isinstance(op, Indexing) and rw.info(1).dtype != INT32:
        return Quirk("takes only int32 indices", movement.with_int32_indices)
    if rw.output.dtype == INT64 and (release == OLD or not isinstance(op, ArgMinMax)):
        return Quirk(f"has no {op.type_name} that gives int64")
    if isinstance(op, Recurrent) and origin_of(rw.layer) and rw.info().dtype == FLOAT32:
        return None  # its weights may be 8-bit
    if isinstance(op, DetectionPostProcess):
        infos = inputs
    if not _computes_in(rw, infos, release):
        names = " and ".join(dict.fromkeys(info.dtype.name for info in infos))
        workaround = elementary.through_masks if infos[-1].dtype == BOOL else types.in_float
        return Quirk(f"has no {op.type_name} for {names} values", workaround)
    return _in_scales(rw, infos)


def _gives_whole_numbers(op: Operation) -> bool:
    """Whether integers give no fractions, which Arm NN would round and Atrous drops."""
    match op:
        case ElementwiseBinary():
            return op.operation not in (Binary.DIV, Binary.POWER)
        case ElementwiseUnary():
            return op.operation in (Unary.ABS, Unary.NEG)
        case Activation():
            return op.clamp is not None and all(np.floor(each) == each for each in op.clamp)
        case Pooling():
            return op.kind is PoolKind.MAX
        case Resize():
            return op.method is Interpolation.NEAREST
        case Reduce():
            return op.operation is not Reduction.MEAN
    return op.category in (Category.MOVEMENT, Category.SHAPE)


def _is_boolean_constant(rw: Rewriter, slot: int) -> bool:
    value = rw.constant_value(slot)
    return value is not None and value.dtype == BOOL and rw.output.dtype == BOOL


def _computes_in(rw: Rewriter, infos: list[TensorInfo], release: str) -> bool:
    dtype, kind = infos[0].dtype, rw.op.type_name
    if any(info.dtype != dtype or _is_per_axis(info) for info in infos) or dtype == INT64:
        return False
    if dtype == BOOL:
        return kind == "Comparison" or (kind == "Reshape" and release == NEW)
    if dtype == INT32:
        return kind in _TAKE_INT32[release] and not any(info.quantization for info in infos)
    return dtype.kind == "f" or kind not in _FLOAT_ONLY


def _is_per_axis(info: TensorInfo) -> bool:
    return info.quantization is not None and info.quantization.axis is not None


def _in_scales(rw: Rewriter, infos: list[TensorInfo]) -> Quirk | None:
    op = rw.op
    is_forced = isinstance(op, Softmax) and rw.output.dtype == UINT8
    if is_forced and rw.output.quantization != SOFTMAX_QUANTIZATION:
        return Quirk("forces the scale of a QAsymmU8 Softmax to 1/256", types.in_float)
    moves = op.category is Category.MOVEMENT and op.scale_rule is ScaleRule.KEPT
    copies = moves and not isinstance(op, Concat | ViewConcat)  # those requantize their inputs
    if copies and len({info.quantization for info in infos}) > 1:
        workaround = types.in_float if op.variadic else _with_quantize
        return Quirk(f"cannot change the scale in a {op.type_name}", workaround)
    return None


def _with_quantize(rw: Rewriter) -> Result:
    """A copy and then a Quantize; the other way round if the first would change a Pad's value."""
    x, y = rw.info(), rw.output
    if isinstance(rw.op, Pad) and rw.op.mode is PadMode.CONSTANT:
        value = np.array(rw.op.value, FLOAT32)
        if y.from_real(x.to_real(x.from_real(value))) != y.from_real(value):
            return types.in_type(rw, y)
    return types.in_type(rw, x)


def _in_conversion(rw: Rewriter, release: str) -> Quirk | None:
    source, target = rw.info(), rw.output
    if isinstance(rw.op, StoredCast):
        return Quirk("has no Cast layer") if release == OLD else None
    is_stored = rw.constant_value(0) is not None
    if is_stored and release == NEW and isinstance(rw.op, Dequantize) and not reads_back(source):
        return Quirk(f"misreads a Dequantize of a {source.dtype} constant", constants.folded)
    widens = isinstance(rw.op, Dequantize) and (source.dtype, release) == (FLOAT16, NEW)
    if (widens and target.dtype.kind == "f") or type(rw.op) is _converter(source, target, release):
        return None
    fault = f"has no {rw.op.type_name} from {source.dtype} to {target.dtype}"
    return Quirk(fault, constants.folded if is_stored else _other_conversion(rw, release))


def reads_back(constant: TensorInfo) -> bool:
    """Whether 23.08 gets the right numbers from such a constant behind a Dequantize."""
    return constant.dtype == FLOAT16 or (constant.dtype == INT8 and not _is_per_axis(constant))


def _converter(source: TensorInfo, target: TensorInfo, release: str) -> type | None:
    """The one layer that converts correctly between these types. Cast ignores scales."""
    if any(_is_per_axis(info) or info.dtype in (BOOL, INT64) for info in (source, target)):
        return None
    is_narrow = source.dtype.kind in "iu" and source.dtype != INT32
    if target.quantization:
        return Quantize if source.dtype != INT32 and target.dtype != INT32 else None
    if is_narrow and source.quantization:
        return Dequantize if target.dtype.kind == "f" else None
    if release == OLD:
        return Dequantize if is_narrow and target.dtype.kind == "f" else None
    rounds = source.dtype.kind == "f" and target.dtype.kind in "iu" and target.dtype != INT32
    return None if source.quantization or rounds else Cast


def _other_conversion(rw: Rewriter, release: str) -> Rewrite | None:
    source, target = rw.info(), rw.output
    if (source.dtype, source.quantization) == (target.dtype, target.quantization):
        return movement.plain_reshape
    if source.dtype == BOOL:
        return elementary.cast_of_booleans
    if target.dtype == BOOL:
        return _as_comparison
    if {source.dtype, target.dtype} == {FLOAT16, FLOAT32} and release == OLD:
        return _times_one
    is_plain_int32 = source.dtype == INT32 and not source.quantization
    if is_plain_int32 and release == OLD and (target.dtype.kind == "f" or target.quantization):
        return elementary.cast_by_lookup
    if direct := _converter(source, target, release):
        return lambda rw: rw.add(direct(), rw.x)
    for middle in (_REAL, TensorInfo((), INT32)):
        if _converter(source, middle, release) and _converter(middle, target, release):
            return lambda rw: rw.add(Cast(), rw.add(Cast(), rw.x, like=middle))
    return None


def _times_one(rw: Rewriter) -> Port:
    """A Cast between float types, as a FullyConnected by 1, whose output may have the other."""
    column, one = (rw.reshape(rw.x, (rw.output.size, 1)), np.ones((1, 1), rw.info().dtype))
    product = rw.add(FullyConnected(), column, rw.constant(one), like=rw.output)
    return rw.reshape(product, rw.output.shape)


def _as_comparison(rw: Rewriter) -> Port:
    source = rw.info()
    zero = rw.constant(source.from_real(np.zeros((), FLOAT32)), source.quantization)
    return rw.add(Comparison(Relation.NOT_EQUAL), rw.x, zero)


def _in_weights(rw: Rewriter[Weighted], release: str) -> Quirk | None:
    x, weights, bias, op = rw.info(), rw.info(1), rw.inputs[2], rw.op
    fault = f"has no {op.type_name} for {x.dtype} values with these weights and outputs"
    if x.dtype.kind == "f":
        may_differ = isinstance(op, Convolution2d | FullyConnected) and rw.output.dtype.kind == "f"
        same = {info.dtype for info in (weights, bias or x, x if may_differ else rw.output)}
        if same != {x.dtype}:
            return Quirk(fault, types.in_float)
    elif not _takes_quantized(rw):
        is_eight_bit = {x.dtype, weights.dtype} <= {INT8, UINT8}
        as_convolution = isinstance(op, FullyConnected) and is_eight_bit
        fits = as_convolution and rw.constant_value(1) is not None
        return Quirk(fault, _as_convolution if fits else types.in_float)
    elif bias and not _is_usable_bias(rw, bias, release):
        workaround = types.in_float if bias.value is None else _with_usual_bias
        return Quirk("takes only an int32 bias of scale input × weight, and no offset", workaround)
    if bias and bias.rank != 1:
        return Quirk("takes a bias only as a vector", _with_flat_bias)
    return None


def _takes_quantized(rw: Rewriter[Weighted]) -> bool:
    x, weights, op = rw.info(), rw.info(1), rw.op
    if not (x.quantization and weights.quantization and rw.output.quantization):
        return False
    if x.dtype != rw.output.dtype or x.dtype == INT32 or _is_per_axis(x):
        return False
    if isinstance(op, FullyConnected | Convolution3d) or x.dtype.itemsize > 1:
        return weights.dtype == x.dtype and not _is_per_axis(weights)
    by_output = weights.dtype == INT8 and weights.quantization.axis == op.filter_axis
    return by_output or (weights.dtype.itemsize == 1 and not _is_per_axis(weights))


def _bias_quantization(rw: Rewriter) -> Quantization:
    x, weights = rw.info().quantization, rw.info(1).quantization
    assert x
    assert weights
    return bias_quantization(x, weights)


def _is_usable_bias(rw: Rewriter, bias: TensorInfo, release: str) -> bool:
    given, usual = bias.quantization, _bias_quantization(rw)
    if bias.dtype != INT32 or given is None or any(given.zero_points):
        return False
    if (len(given.scales), given.axis is None) != (len(usual.scales), usual.axis is None):
        return False
    return release == NEW or np.allclose(given.scales, usual.scales, 0, _BIAS_SCALE_TOLERANCE)


def _with_usual_bias(rw: Rewriter) -> Port:
    bias, usual = rw.info(2), _bias_quantization(rw)
    assert bias.value is not None
    value = usual.quantize(bias.to_real(bias.value).ravel(), INT32)
    return rw.add(rw.op, rw.x, rw.port(1), rw.constant(value, usual))


def _with_flat_bias(rw: Rewriter) -> Port:
    if rw.info(2).quantization and rw.info(2).value is not None:
        return _with_usual_bias(rw)
    return rw.add(rw.op, rw.x, rw.port(1), rw.reshape(rw.port(2), (rw.info(2).size,)))


def _as_convolution(rw: Rewriter) -> Port:
    """A FullyConnected as a 1×1 convolution, which takes per-axis scales and mixed signs."""
    weights, matrix = rw.info(1), rw.constant_value(1)
    assert matrix is not None
    if weights.quantization and weights.quantization.axis:
        rw.refuse("its weights' scales are not by output")
    kernel = rw.constant(matrix[:, None, None], weights.quantization)
    image = rw.reshape(rw.x, (rw.output.shape[0], 1, 1, matrix.shape[1]))
    product = rw.add(Convolution2d(), image, kernel, rw.operands[2], like=rw.output)
    return rw.reshape(product, rw.output.shape)
