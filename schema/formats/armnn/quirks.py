"""Quirks: what a release of Arm NN refuses or gets wrong, although the format can hold it.

Every entry was found by running that release's reference backend.
"""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from atrous.schema.formats.armnn import weights
from atrous.schema.formats.armnn.decompositions import dense_on_rows, plain_slices
from atrous.schema.formats.armnn.origin import Adapter, stored_record
from atrous.schema.formats.armnn.records import OLD
from atrous.schema.ir.graph import Port
from atrous.schema.ir.queries import same_type, stored_constant
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    LogicalBinary,
    Unary,
)
from atrous.schema.layers.geometry import NCHW_TO_NHWC, NHWC_TO_NCHW, Layout
from atrous.schema.layers.indexing import (
    Gather,
    GatherNd,
    Indexing,
    Scatter,
    ScatterNd,
    Slice,
    Slicing,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    Neighbourhood,
    Normalization,
    Softmax,
)
from atrous.schema.layers.pooling import Pooling, Pooling2d, Pooling3d, PoolKind
from atrous.schema.layers.recurrent import Lstm, QLstm, Recurrent, UnidirectionalSequenceLstm
from atrous.schema.layers.reduction import Reduce, Reducing
from atrous.schema.layers.reshaping import ChannelShuffle, Reshape, ReverseV2, Transpose
from atrous.schema.layers.shapes import Fill, Rank, Shape, Tile
from atrous.schema.layers.views import ViewSplitter
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes import constants
from atrous.schema.passes.decompose import (
    arithmetic,
    axes,
    elementary,
    movement,
    recurrent,
    windows,
)
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, is_a
from atrous.schema.tensors import FLOAT32, INT32, TensorInfo


class Quirk(NamedTuple):
    """A fault of a release, and the rewrite that avoids it, if there is one."""

    fault: str  # continues "Arm NN 20.08 ..."
    workaround: Rewrite | None = None


def _shape_from_rank(rw: Rewriter) -> Port:
    """A Shape, as a constant plus a Rank, since Arm NN drops an input that nothing reads."""
    rest = rw.constant(np.array(rw.info().shape, INT32) - rw.info().rank)
    return rw.add(ElementwiseBinary(Binary.ADD), rest, rw.add(Rank(), rw.x))


_NEWER_THAN_OLD: dict[type, Rewrite | None] = {
    ChannelShuffle: movement.channel_shuffle,
    Convolution3d: None,
    GatherNd: axes.gather_nd_as_gather,
    LogicalBinary: elementary.through_masks,
    Pooling3d: windows.plain_pool,
    Reduce: axes.reduce_without_reduce,
    ReverseV2: axes.reverse_by_slicing,
    Shape: _shape_from_rank,
    Tile: axes.tile_by_gathering,
    UnidirectionalSequenceLstm: recurrent.unrolled_lstm,
}


def in_function(rw: Rewriter, release: str) -> Quirk | None:
    """The quirk that the layer meets in any data type."""
    old = _in_old_release(rw) if release == OLD else None
    in_itself = old or _in_arithmetic(rw) or _in_ranks(rw) or _in_movers(rw)
    return in_itself or _in_lstm(rw) or _in_fusion(rw, release) or _in_source(rw)


def in_encoding(rw: Rewriter, release: str) -> Quirk | None:
    """The quirk that lies in how the file stored the layer, which only a faithful save keeps."""
    stored = stored_record(rw.layer)
    if release == OLD and stored.kind in ("ElementwiseUnary", "ElementwiseBinary"):
        return Quirk(f"cannot read an {stored.kind}")
    if stored.kind == "UnidirectionalSequenceLstm" and len(stored.outputs) == 1:
        return Quirk(f"refuses a {stored.kind} that has one output")
    if isinstance(rw.op, Convolution2d) and rw.op.layout.channels_first:
        adapter = rw.builder[rw.port(1).layer]
        source = adapter.input(0) if adapter.origin is Adapter.WEIGHT_ORDER else None
        if (
            source
            and rw.builder[source.layer].op == Dequantize()
            and stored_constant(rw.builder, source)
        ):
            return Quirk("refuses an NCHW convolution whose weights are a dequantized constant")
    return None


def _in_fusion(rw: Rewriter, release: str) -> Quirk | None:
    """The quirk of two layers that Arm NN's optimizer merges although it should not."""
    op = rw.op
    if not isinstance(op, Convolution2d | DepthwiseConvolution2d | Pooling2d | BatchNormalization):
        return None
    producer = rw.builder[rw.x.layer]
    if isinstance(op, BatchNormalization):
        fuses = release != OLD and isinstance(producer.op, Convolution2d | DepthwiseConvolution2d)
        if fuses and not all(_is_own_constant(rw, port) for port in producer.inputs[1:] if port):
            return Quirk("folds a normalization into shared or computed weights", _kept_apart)
    elif isinstance(pad := producer.op, Pad) and len(pad.pads) == 8:
        batch, _, channels = op.layout.sizes(tuple(map(any, pad.pairs)))
        is_unusual = isinstance(op, Convolution2d) and any(
            (pad.value, batch, channels, *op.padding)
        )
        if is_unusual if release == OLD else pad.mode is not PadMode.CONSTANT:
            return Quirk("merges the Pad before it into its own padding, wrongly", _kept_apart)
    return None


def _in_source(rw: Rewriter) -> Quirk | None:
    """The quirk of a layer that the deserializer checks against its source's first output."""
    op = rw.edited
    if not isinstance(op, Stack | Reshape):
        return None
    for port, given in zip(rw.operands, rw.inputs, strict=True):
        first = rw.builder.info(Port(port.layer)) if port and port.output else None
        if first is None or given is None:
            continue
        fault = f"takes the input of a {op.type_name} to be the first output of its source"
        if isinstance(op, Stack):
            if first.shape != given.shape:
                return Quirk(fault, axes.stack_as_concat)
        elif not same_type(first, given):
            return Quirk(fault, _behind_copy)
        elif -1 in op.shape and first.size != given.size:
            return Quirk(fault, movement.plain_reshape)
    return None


def _behind_copy(rw: Rewriter[Reshape]) -> Port:
    whole = rw.info().shape
    return rw.clone_with(rw.add(Slice((0,) * len(whole), whole), rw.x))


def _is_own_constant(rw: Rewriter, port: Port) -> bool:
    return isinstance(rw.builder[port.layer].op, Constant) and len(rw.builder.readers(port)) == 1


def _kept_apart(rw: Rewriter) -> Port:
    return rw.clone_with(rw.add(Activation(Function.LINEAR, 1.0, 0.0), rw.x))


def _in_old_release(rw: Rewriter) -> Quirk | None:
    op = rw.op
    if type(op) in _NEWER_THAN_OLD:
        return Quirk(f"has no {op.type_name} layer", _NEWER_THAN_OLD[type(op)])
    if is_a(rw, BatchMatMul):
        return Quirk("has no BatchMatMul layer", _without_matmul(rw))
    match op:
        case ElementwiseUnary(operation=Unary.LOGICAL_NOT):
            return Quirk("has no LogicalNot", elementary.through_masks)
        case ElementwiseUnary() if op.operation not in (Unary.ABS, Unary.RSQRT):
            workaround = None if op.operation in (Unary.LOG, Unary.SIN) else elementary.unary
            return Quirk(f"cannot read an ElementwiseUnary, so has no {op.operation}", workaround)
        case ElementwiseBinary(operation=Binary.SQUARED_DIFFERENCE | Binary.POWER):
            return Quirk(f"has no {op.operation}", elementary.binary)
        case ElementwiseBinary() | Prelu() if _ranks_differ(rw):
            return Quirk("broadcasts only between equal ranks", axes.same_rank)
        case Pooling(kind=PoolKind.L2):
            return Quirk("aborts on L2 pooling", windows.plain_pool)
        case Fill() if op.value != 1:
            return Quirk("reads every Fill value as 1", _scaled_ones)
        case Softmax() if op.axis not in (-1, rw.info().rank - 1):
            return Quirk("ignores a Softmax's axis", movement.on_last_axis)
        case Pad() if op.mode is not PadMode.CONSTANT:
            return Quirk("ignores a Pad's mode", movement.pad_by_gathering)
        case Gather() if op.axis:
            return Quirk("gathers on axis 0 only", partial(axes.gather_flat, first_axis=True))
        case Gather() if rw.edited != op:
            return Quirk("gathers on axis 0 only", Rewriter.clone_with)
        case DetectionPostProcess() if op.iou_threshold < 1 and op.max_detections > 1:
            return Quirk("lets boxes that are already suppressed suppress others")
        case TransposeConvolution2d() if rw.info().shape[0] > 1:
            return Quirk("takes only a batch of 1 in a TransposeConvolution2d", _item_by_item)
        case Weighted() if _has_computed_weights(rw):
            workaround = elementary.dense_as_matmul if isinstance(op, FullyConnected) else None
            return Quirk("takes only constant weights", workaround)
    return None


def _item_by_item(rw: Rewriter) -> Port:
    items = (rw.slice(rw.x, 0, index, index + 1) for index in range(rw.info().shape[0]))
    return rw.add(Concat(0), *map(rw.clone_with, items))


def _scaled_ones(rw: Rewriter[Fill]) -> Result:
    if rw.output.dtype.kind != "f":
        return constants.folded(rw)
    ones = rw.add(replace(rw.op, value=1.0), *rw.layer.inputs, like=rw.output)
    return rw.add(Activation(Function.LINEAR, 0.0, rw.op.value), ones)


def _has_computed_weights(rw: Rewriter) -> bool:
    slots = (slot for slot in weights.embeddable(rw.op) if rw.inputs[slot])
    return any(rw.constant_value(slot) is None for slot in slots)


def _ranks_differ(rw: Rewriter) -> bool:
    return max(rw.info(0).rank, 1) != max(rw.info(1).rank, 1)


def _multiplies_by_weights(rw: Rewriter[BatchMatMul]) -> bool:
    is_matrix = rw.info(1).rank == 2 and rw.info(1).value is not None
    return bool(is_matrix and rw.op.is_plain and not rw.op.transpose_x)


def _without_matmul(rw: Rewriter[BatchMatMul]) -> Rewrite | None:
    if rw.op.adjoint_x or rw.op.adjoint_y:
        return None
    if rw.op.channels_last:
        return movement.matrices_last
    by_weights = _multiplies_by_weights(rw)
    return movement.matmul_as_dense if by_weights else elementary.matmul_by_broadcasting


def _in_arithmetic(rw: Rewriter) -> Quirk | None:
    op = rw.op
    match op:
        case Activation(function=Function.SOFT_RELU | Function.GELU):
            return Quirk(f"reads {op.function} as Sigmoid", elementary.activation)
        case ElementwiseBinary(operation=Binary.FLOOR_DIV):
            return Quirk("has no FloorDiv", elementary.binary)
        case Normalization(neighbourhood=Neighbourhood.WITHIN, layout=Layout.NHWC):
            return Quirk("normalizes within a channel correctly only in NCHW", _in_nchw)
        case Pooling() if is_a(rw, Pooling) and _has_window_past_the_end(rw):
            return Quirk("mishandles a window that lies in the end padding", windows.plain_pool)
        case DetectionPostProcess() if _has_other_columns(rw, op):
            return Quirk("takes four encodings a box, and a background score", _with_usual_columns)
    return None


def _in_nchw(rw: Rewriter) -> Port:
    planar = rw.clone_with(rw.add(Transpose(NHWC_TO_NCHW), rw.x), layout=Layout.NCHW)
    return rw.add(Transpose(NCHW_TO_NHWC), planar)


def _has_window_past_the_end(rw: Rewriter[Pooling]) -> bool:
    window = windows.window_of(rw)
    fields = zip(window.output, window.stride, window.before, window.image, strict=True)
    return any((count - 1) * step - before >= size for count, step, before, size in fields)


def _has_other_columns(rw: Rewriter, op: DetectionPostProcess) -> bool:
    columns = rw.info(0).shape[2], rw.info(1).shape[2], rw.info(2).shape[1:]
    return columns != (4, op.classes + 1, (4,))


def _with_usual_columns(rw: Rewriter[DetectionPostProcess]) -> list[Port]:
    missing = rw.op.classes + 1 - rw.info(1).shape[2]
    encodings = rw.slice(rw.x, 2, 0, 4)
    scores = rw.add(Pad((0, 0, 0, 0, missing, 0)), rw.port(1))
    anchors = rw.reshape(rw.port(2), (-1, 4))
    return rw.add_several(rw.op, encodings, scores, anchors, like=rw.outputs)


def _in_ranks(rw: Rewriter) -> Quirk | None:
    op, rank = rw.op, rw.inputs[0].rank if rw.inputs and rw.inputs[0] else 0
    workaround: Rewrite
    match op:
        case Comparison() | LogicalBinary() | BatchMatMul() if _ranks_differ(rw):
            by_weights = is_a(rw, BatchMatMul) and _multiplies_by_weights(rw)
            workaround = movement.matmul_as_dense if by_weights else axes.same_rank
            return Quirk(f"needs equal ranks in a {op.type_name}", workaround)
        case FullyConnected() if rank not in (2, 4):
            workaround = dense_on_rows
        case BatchNormalization() if {rw.info(slot).rank for slot in range(1, 5)} != {1}:
            return Quirk("takes statistics as vectors", arithmetic.batch_normalization)
        case BatchNormalization() if rank != 4:
            workaround = arithmetic.batch_normalization
        case InstanceNormalization() if rank != 4:
            workaround = arithmetic.instance_normalization
        case L2Normalization() if rank > 4 or (rank < 4 and op.layout.channels_first):
            workaround = arithmetic.l2_normalization
        case Reducing() if rank > 4:
            workaround = axes.reduce_axis_by_axis
        case Pad() if rank > 4:
            workaround = axes.pad_axis_by_axis
        case Slicing() if rank > 4:
            workaround = plain_slices
        case ReverseV2() if rank > 4:
            workaround = axes.reverse_by_slicing
        case Tile() if rank > 4:
            workaround = axes.tile_by_gathering
        case _:
            return None
    return Quirk(f"cannot run a {op.type_name} of rank {rank}", workaround)


def _in_movers(rw: Rewriter) -> Quirk | None:
    op = rw.op
    match op:
        case ScatterNd():
            overwrites = op.function is Scatter.UPDATE
            return Quirk("has no ScatterNd layer", axes.scatter_as_gather if overwrites else None)
        case StridedSlice() if not _is_explicit(op, rw.info().rank):
            return Quirk("needs a StridedSlice's range for each axis", plain_slices)
        case Pad() if op.mode is not PadMode.CONSTANT and _mirrors_twice(op, rw.info()):
            return Quirk("cannot mirror more than the whole tensor", movement.pad_by_gathering)
        case Indexing() if is_a(rw, Indexing) and movement.may_count_from_the_end(rw):
            return Quirk("takes no negative indices", movement.indices_from_start)
        case Splitter() | ViewSplitter() if _has_overwriting_output(rw):
            return Quirk(
                "lets a Splitter's unread output overwrite another", movement.split_by_slicing
            )
        case ViewSplitter() if _views_overlap(rw, op):
            return Quirk("fills only one of two overlapping views", movement.split_by_slicing)
    return None


def _is_explicit(op: StridedSlice, rank: int) -> bool:
    if len(op.begin) != rank or op.ellipsis_mask or op.new_axis_mask:
        return False
    shrunk = (axis for axis in range(rank) if op.shrink_axis_mask >> axis & 1)
    masked = (op.begin_mask | op.end_mask) & op.shrink_axis_mask
    return not masked and all(op.end[at] - op.begin[at] == op.stride[at] == 1 for at in shrunk)


def _mirrors_twice(op: Pad, x: TensorInfo) -> bool:
    room = (size - (op.mode is PadMode.REFLECT) for size in x.shape)
    return any(max(pair) > size for pair, size in zip(op.pairs, room, strict=True))


def _views_overlap(rw: Rewriter, op: ViewSplitter) -> bool:
    covered = np.zeros(rw.info().shape, bool)
    for view in op.evaluate(covered):
        view[...] = True
    return int(covered.sum()) < sum(info.size for info in rw.outputs)


def _has_overwriting_output(rw: Rewriter) -> bool:
    """Whether an unread output, which shares its memory with a later one, overwrites that."""
    if isinstance(rw.op, Splitter) and math.prod(rw.info().shape[: rw.op.axis]) == 1:
        return False
    read = [bool(rw.builder.readers(port)) for port in rw.layer.ports]
    return read != sorted(read, reverse=True) and len({info.shape for info in rw.outputs}) > 1


def _in_lstm(rw: Rewriter) -> Quirk | None:
    op = rw.op
    if not isinstance(op, Recurrent):
        return None
    given = op.by_slot(rw.inputs)
    if isinstance(op, Lstm) and "input_to_input" in given and "cell_to_input" not in given:
        names = [f"cell_to_{gate}" for gate in ("input", "forget", "output")]
        fault = "cannot load an Lstm that has neither CIFG nor peepholes"
        return Quirk(fault, partial(_with_zeros, names=names, like="cell_bias"))
    if not isinstance(op, QLstm) and "projection" in given and "projection_bias" not in given:
        workaround = partial(_with_zeros, names=["projection_bias"], like="projection")
        return Quirk("cannot load a projection without a bias", workaround)
    if not isinstance(op, UnidirectionalSequenceLstm):
        return None
    if any(port in rw.network.uses for port in rw.layer.ports[:2]):
        return Quirk("never writes a sequence's last states", recurrent.unrolled_lstm)
    if not op.time_major and len(rw.builder.readers(rw.x)) > 1:
        return Quirk(
            "reorders a batch-major sequence in place, under its other readers", _time_major
        )
    return None


def _with_zeros(rw: Rewriter[Recurrent], names: list[str], like: str) -> list[Port]:
    """The LSTM with zeros for these vectors, as long as ``like`` has rows."""
    rows, operands = rw.op.by_slot(rw.inputs)[like].shape[0], rw.operands
    zeros = rw.info().from_real(np.zeros(rows, FLOAT32))
    for slot in itertools.compress(itertools.count(), (s.name in names for s in rw.op.slots)):
        operands[slot] = rw.constant(zeros, rw.info().quantization)
    return rw.add_several(rw.op, *operands, like=rw.outputs)


def _time_major(rw: Rewriter[UnidirectionalSequenceLstm]) -> list[Port]:
    swap, op = Transpose((1, 0, 2)), replace(rw.op, time_major=True)
    *states, sequence = rw.add_several(op, rw.add(swap, rw.x), *rw.operands[1:], like=rw.outputs)
    return [*states, rw.add(swap, sequence)]
