"""Decompositions: the rewrite that each layer needs before it is a TFLite operator."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from atrous.schema.formats.tflite import operators, quirks
from atrous.schema.formats.tflite.export_ops import operator_for
from atrous.schema.formats.tflite.origin import FileOrigin
from atrous.schema.formats.tflite.type_rules import with_kernel_types
from atrous.schema.ir.queries import has_dynamic_dims, ports_in
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.bitwise import Bitwise, BitwiseNot
from atrous.schema.layers.blocks import DepthToSpace
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import (
    Convolution,
    Convolution2d,
    Convolution3d,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.data_dependent import Compress, NonZero, Unique
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.indexing import (
    Indexing,
    Scatter,
    ScatterElements,
    ScatterNd,
    Slicing,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Neighbourhood,
    Normalization,
    Softmax,
)
from atrous.schema.layers.operation import Elementwise, Operation, Role
from atrous.schema.layers.pooling import Pooling, Pooling2d, PoolKind
from atrous.schema.layers.random import Random
from atrous.schema.layers.recurrent import QLstm, Recurrent
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Reducing
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    ExpandDims,
    Reordering,
    Reshape,
    Reshaping,
    ReverseV2,
    Squeeze,
)
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.sampling import GridSample, RoiAlign
from atrous.schema.layers.scans import Cumulative
from atrous.schema.layers.sequences import SequenceLayer
from atrous.schema.layers.shapes import Fill
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.spectral import Dft, Stft
from atrous.schema.layers.suppression import NonMaxSuppression
from atrous.schema.layers.transcendental import Atan2, Transcendental
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.passes.decompose import (
    arithmetic,
    axes,
    bitwise,
    data_dependent,
    indexing,
    movement,
    random,
    recurrent,
    resizable,
    sampling,
    sequences,
    sorting,
    spectral,
    transcendental,
    volumes,
    windows,
)
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, is_a
from atrous.schema.tensors import INT32, INT64, TensorInfo

_ALWAYS: Mapping[type, Rewrite] = {
    BatchNormalization: arithmetic.batch_normalization,
    ChannelShuffle: movement.channel_shuffle,
    Compress: data_dependent.compress,
    Dft: spectral.dft_as_dense,
    GridSample: sampling.grid_sample,
    InstanceNormalization: arithmetic.instance_normalization,
    LayerNormalization: arithmetic.layer_normalization,
    NonMaxSuppression: data_dependent.suppression_by_class,
    RoiAlign: sampling.roi_align,
    ScatterElements: indexing.scatter_by_coordinates,
    Stft: spectral.stft_as_convolution,
    Transcendental: transcendental.transcendental,
    Unique: data_dependent.unique_by_comparing,
    ViewConcat: movement.concat_by_gathering,
    ViewSplitter: movement.split_by_slicing,
}
_MOST_AXES = 5  # of a slice, a pad or a matrix product
_MOST_DELEGATED_AXES = 6  # past this, XNNPACK fails instead of declining
# How many axes an element-wise kernel can broadcast over, where that is more than four.
_BROADCAST_AXES: Mapping[Binary, int] = {
    **dict.fromkeys((Binary.ADD, Binary.MUL), 6),
    **dict.fromkeys((Binary.SUB, Binary.DIV, Binary.MAXIMUM, Binary.MINIMUM), 5),
}
_UNARY = {Unary.ERF: arithmetic.erf, Unary.RECIPROCAL: arithmetic.reciprocal}


@dataclass(frozen=True)
class Decompositions:
    """The rule that makes each layer of a channels-last network an operator."""

    file: FileOrigin | None  # if the network was read from TFLite
    # Whether the result must hold at other sizes. Its dynamic parameters are then in TFLite's form.
    resizable: bool = False

    def __call__(self, rw: Rewriter[Operation]) -> Result | None:
        if rewrite := self._rewrite(rw):
            return rewrite(rw)
        name = operator_for(rw.op, rw.inputs)
        if name is None:
            rw.refuse("it has no such operator")
        was = self.file.resolved_as_read(rw.layer) if self.file else None
        if was and operator_for(was.op, was.inputs) != name:
            was = None
        if result := with_kernel_types(rw, name, was):
            return result
        if result := quirks.empty_constants(rw):
            return result
        if is_a(rw, StridedSlice):
            return quirks.empty_slice(rw)
        if is_a(rw, Indexing) and movement.may_count_from_the_end(rw):
            return movement.indices_from_start(rw)
        return None

    def _rewrite(self, rw: Rewriter[Operation]) -> Rewrite | None:
        layer = rw.layer
        stays_dynamic = self.resizable or (self.file and self.file.keeps_dynamic_parameters(layer))
        if ports_in(layer, Role.DYNAMIC) and not stays_dynamic:
            return movement.with_static_parameters
        if _lacks_an_axis(rw):
            return movement.then_reshape
        if isinstance(rw.op, Indexing) and rw.info(1).dtype not in (INT32, INT64):
            return movement.with_int32_indices
        return (
            (_for_any_size(rw) if self.resizable else None)
            or _ALWAYS.get(type(rw.op))
            or _for_many_axes(rw)
            or _for_windows(rw)
            or _for_others(rw)
        )


def _lacks_an_axis(rw: Rewriter[Operation]) -> bool:
    """Whether the layer declares [1] for what an operator gives as a scalar."""
    if not (rw.layer.outputs[0].at_least_1d and rw.output.shape == (1,)):
        return False
    derived = rw.op.infer(*rw.inputs)
    return isinstance(derived, TensorInfo) and not derived.shape


def _for_any_size(rw: Rewriter[Operation]) -> Rewrite | None:
    """What takes the place of a decomposition that would store sizes."""
    op, is_static = rw.op, not ports_in(rw.layer, Role.DYNAMIC)
    match op:
        case StridedSlice() if is_static and rw.info().rank:
            return None if _is_explicit(op, rw.info().rank) else resizable.strided_slice
        case Pad() if is_static and min(op.pads, default=0) < 0:
            return resizable.crop_then_pad
        case _ if not has_dynamic_dims(rw.network, first_axis=1):
            return None  # a batch alone follows the -1 of a Reshape
        case Pad(mode=PadMode.EDGE | PadMode.WRAP) if is_static and any(op.pads):
            return resizable.pad_by_joining
        case Elementwise() if len(op.slots) > 1 and rw.output.rank > _most_broadcast_axes(op):
            return resizable.on_flat_operands
        case ScatterNd():
            return _for_scatter(rw, op, computed_shapes=True)
        case ChannelShuffle():
            return movement.shuffle_by_gathering
        case ArgMinMax(keep_dims=True):
            return resizable.arg_extreme
        case ExpandDims() if len(op.axes) > 1:
            return resizable.expand_each_axis
    return None


def _most_broadcast_axes(op: Elementwise) -> int:
    return _BROADCAST_AXES.get(op.operation, 4) if isinstance(op, ElementwiseBinary) else 4


def _for_many_axes(rw: Rewriter[Operation]) -> Rewrite | None:
    op, rank = rw.op, max(info.rank for info in (*rw.inputs, *rw.outputs) if info)
    if isinstance(op, Elementwise) and len(op.slots) > 1:
        most = _most_broadcast_axes(op)
        return partial(axes.merged_broadcast, most=most) if rank > most else None
    if rank > _MOST_DELEGATED_AXES:
        if isinstance(op, Reordering):
            return axes.transpose_in_steps
        if isinstance(op, Reducing):
            return axes.reduce_axis_by_axis
        if isinstance(op, Concat | Softmax | Splitter):
            return axes.on_middle_axis
    if rank <= _MOST_AXES:
        return None
    if isinstance(op, BatchMatMul):
        return movement.matrices_last if op.channels_last else axes.matmul_on_three_axes
    if isinstance(op, Slicing):
        return partial(axes.plain_slices, most=_MOST_AXES)
    return axes.pad_axis_by_axis if isinstance(op, Pad) else None


def _for_windows(rw: Rewriter[Operation]) -> Rewrite | None:
    if is_a(rw, TransposeConvolution2d):
        return _for_transposed(rw)
    if is_a(rw, TransposeConvolution3d):
        if rw.op.groups > 1 or max(rw.op.dilation) > 1:
            return volumes.on_spread_input
        return (
            volumes.uncropped_then_padded if any((*rw.op.padding, *rw.op.output_padding)) else None
        )
    if isinstance(rw.op, Convolution3d) and rw.op.groups > 1:
        return volumes.one_per_group
    if is_a(rw, Pooling):
        return _for_pool(rw)
    if not is_a(rw, Convolution):
        return None
    op = rw.op
    if isinstance(op, Convolution2d) and 1 < op.groups == rw.info().shape[-1] and rw.stored(1):
        return windows.as_depthwise
    return windows.explicit_pad if any(op.padding) and not _is_same(rw) else None


def _is_same(rw: Rewriter[Sliding]) -> bool:
    """Whether the padding is SAME. With a stride, numbers may equal it only at this size."""
    if rw.edited.padding is NamedPadding.SAME:
        return True
    follows_size = max(rw.op.stride) > 1 and has_dynamic_dims(rw.network, first_axis=1)
    return not follows_size and operators.is_same_padding(windows.window_of(rw))


def _for_transposed(rw: Rewriter[TransposeConvolution2d]) -> Rewrite | None:
    if rw.op.groups > 1:
        return windows.one_per_group
    window = windows.window_of(rw)
    if window.span != window.kernel:
        return windows.spread_kernel
    pairs = zip(window.after, window.stride, strict=True)
    valid = not any(window.before) and all(-stride < after <= 0 for after, stride in pairs)
    return None if valid or operators.is_transposed_same(window) else windows.explicit_crop


def _for_pool(rw: Rewriter[Pooling]) -> Rewrite | None:
    op, window = rw.op, windows.window_of(rw)
    padded = any(window.before) or any(windows.reach_after(window))
    planar = isinstance(op, Pooling2d) and window.span == window.kernel
    if op.kind is not PoolKind.L2 and window.kernel == window.image and not padded:
        is_dynamic = has_dynamic_dims(rw.network, first_axis=1)
        rescales = rw.info().quantization != rw.output.quantization
        if (rw.edited.whole_map and is_dynamic) or rescales or not planar:
            return windows.pool_as_reduction
    counts_padding = op.count_padding and op.kind is not PoolKind.MAX and any(op.padding)
    native = planar and (not padded or (_is_same(rw) and not counts_padding))
    return None if native else windows.plain_pool


def _for_others(rw: Rewriter[Operation]) -> Rewrite | None:
    op, rank = rw.op, rw.inputs[0].rank if rw.inputs and rw.inputs[0] else 0
    match op:
        case Activation() if not operators.plain_name(op) or _clamps_integers(op, rw.info()):
            return arithmetic.activation
        case ElementwiseUnary():
            return _UNARY.get(op.operation)
        case Softmax() | LogSoftmax() if op.axis % rank != rank - 1:
            return movement.on_last_axis
        case LogSoftmax() if op.beta != 1:
            return arithmetic.unit_beta
        case Softmax() if op.beta <= 0:  # the kernel subtracts the maximum before it multiplies
            return arithmetic.unit_beta
        case L2Normalization() if not operators.plain_name(op) or rank > 4:
            return arithmetic.l2_normalization
        case Normalization(neighbourhood=Neighbourhood.WITHIN):
            return arithmetic.normalization_within_channel
        case Recurrent() if not isinstance(op, QLstm):
            return recurrent.unrolled_lstm
        case SequenceLayer():
            return sequences.unrolled
        case TopK():
            form = op.axis, op.function, rw.outputs[1].dtype
            return None if form == (rank - 1, Extreme.MAX, INT32) else sorting.largest_on_last_axis
        case BatchMatMul():
            return _for_matmul(rw, op)
        case ArgMinMax(keep_dims=True):
            return partial(movement.then_reshape, keep_dims=False)
        case Reducing() if not rank:
            return movement.plain_reshape
        case Resize() if operators.resize_mode(op, rw.info().shape[1:3]) is None:
            return movement.resize_by_gathering
        case Pad():
            return _for_pad(op, rw.info())
        case ScatterNd():
            return _for_scatter(rw, op)
    return _for_rarer_functions(rw) or _for_movers(rw)


def _for_rarer_functions(rw: Rewriter[Operation]) -> Rewrite | None:
    match rw.op:
        case Atan2() if rw.info(0).shape != rw.info(1).shape:  # the operator does not broadcast
            return transcendental.atan2_by_series
        case Bitwise() | BitwiseNot():
            if rw.output.dtype.itemsize > 4:
                rw.refuse("it has no bitwise operators of 64 bits")
            return None if operators.plain_name(rw.op) else bitwise.by_xor_and_arithmetic
        case Cumulative(product=True):
            return indexing.scan_by_doubling
        case NonZero(count_first=False):
            return data_dependent.with_count_first
    if is_a(rw, Random) and not random.is_standard(rw):
        return random.from_standard
    return None


def _clamps_integers(op: Activation, x: TensorInfo) -> bool:
    return bool(op.clamp) and x.dtype.kind in "iu" and not x.quantization


def _for_movers(rw: Rewriter[Operation]) -> Rewrite | None:
    op = rw.op
    match op:
        case Reshape():
            return movement.plain_reshape if op.zero_copies and 0 in op.shape else None
        case Reshaping() if not isinstance(op, Squeeze | ExpandDims):
            return movement.plain_reshape
        case ExpandDims() if len(op.axes) != 1:
            return movement.plain_reshape
        case DepthToSpace(channel_major=True):
            return movement.block_major
        case ReverseV2() if len(op.axes) != 1:
            return movement.reverse_each_axis
        case StridedSlice() if not ports_in(rw.layer, Role.DYNAMIC):
            return None if _is_explicit(op, rw.info().rank) else movement.slice_every_axis
    return None


def _is_explicit(op: StridedSlice, rank: int) -> bool:
    """Whether it has one entry for each axis and nothing else, all within int32."""
    if op.axes or op.ellipsis_mask or op.new_axis_mask:
        return False
    largest = max(map(abs, (0, *op.begin, *op.end, *op.stride)))
    return len(op.begin) == len(op.stride) == rank > 0 and largest < 2**31


def _for_matmul(rw: Rewriter[Operation], op: BatchMatMul) -> Rewrite | None:
    if op.adjoint_x or op.adjoint_y:
        rw.refuse("it has no operator for the adjugate of a matrix")
    if op.channels_last:
        return movement.matrices_last
    weights = rw.builder[rw.port(1).layer].op
    by_weights = rw.info(1).rank == 2 and isinstance(weights, Constant)
    return movement.matmul_as_dense if by_weights and not op.transpose_x else None


def _for_pad(op: Pad, x: TensorInfo) -> Rewrite | None:
    if min(op.pads, default=-1) < 0:
        return movement.crop_then_pad
    if op.mode is PadMode.CONSTANT:
        return None
    room = (size - (op.mode is PadMode.REFLECT) for size in x.shape)
    fits = all(max(pair) <= size for pair, size in zip(op.pairs, room, strict=True))
    mirrors = op.mode in (PadMode.REFLECT, PadMode.SYMMETRIC)
    return None if mirrors and fits else movement.pad_by_gathering


def _for_scatter(
    rw: Rewriter[Operation], op: ScatterNd, *, computed_shapes: bool = False
) -> Rewrite | None:
    """None only for a scatter that adds its updates to zeros, as the operator does."""
    base = rw.builder[rw.x.layer].op
    if rw.info(1).dtype != INT32:
        return movement.with_int32_indices
    if op.function is Scatter.ADD and isinstance(base, Fill) and base.value == 0:
        return None
    return partial(movement.scatter_onto_zeros, computed_shapes=computed_shapes)
