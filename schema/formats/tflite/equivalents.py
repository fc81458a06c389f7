"""The rewrite that each layer needs before it is a TFLite operator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from atrous.schema.edits.rewiring import has_open_sizes, ports_in
from atrous.schema.formats.lowering import arithmetic, axes, movement, recurrent, types, windows
from atrous.schema.formats.lowering.site import Result, Rewrite, Site
from atrous.schema.formats.tflite import operators
from atrous.schema.formats.tflite.kernels import with_kernel_types
from atrous.schema.formats.tflite.origin import FileOrigin
from atrous.schema.formats.tflite.write_operators import operator_for
from atrous.schema.graph import LayerId, Port
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.blocks import DepthToSpace
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import Convolution, Convolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    LogicalBinary,
    Select,
    Unary,
)
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import (
    Gather,
    GatherNd,
    Scatter,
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
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling, Pooling2d, PoolKind
from atrous.schema.layers.recurrent import QLstm, Recurrent
from atrous.schema.layers.reduction import ArgMinMax, Reducing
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
from atrous.schema.layers.shapes import Fill
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.tensors import FLOAT32, INT32, INT64, UINT8, TensorInfo

_ALWAYS: Mapping[type, Rewrite] = {
    BatchNormalization: arithmetic.batch_normalization,
    ChannelShuffle: movement.channel_shuffle,
    InstanceNormalization: arithmetic.instance_normalization,
    LayerNormalization: arithmetic.layer_normalization,
    ViewConcat: movement.concat_by_gathering,
    ViewSplitter: movement.split_by_slicing,
}
_INDEXING = Gather | GatherNd | ScatterNd
_MOST_AXES = 5  # of a slice, a pad or a matrix product
_MOST_DELEGATED_AXES = 6  # past this, XNNPACK fails instead of declining
# How many axes an element-wise kernel can broadcast over, where that is more than four.
_BROADCAST_AXES: Mapping[object, int] = {
    **dict.fromkeys((Binary.ADD, Binary.MUL), 6),
    **dict.fromkeys((Binary.SUB, Binary.DIV, Binary.MAXIMUM, Binary.MINIMUM), 5),
}
_UNARY = {Unary.ERF: arithmetic.erf, Unary.RECIPROCAL: arithmetic.reciprocal}


@dataclass(frozen=True)
class Equivalents:
    """A lowering rule for networks whose channels are last."""

    file: FileOrigin | None  # if the network was read from TFLite
    negative_indices: bool  # whether computed indices may count from the end
    _wrapped: set[LayerId] = field(default_factory=set)

    def __call__(self, site: Site) -> Result | None:
        if rewrite := self._rewrite(site):
            return rewrite(site)
        name = operator_for(site.op, site.inputs)
        if name is None:
            site.refuse("it has no such operator")
        if self._has_types_as_read(site, name):
            return None
        if isinstance(site.op, DetectionPostProcess):
            return _with_detection_types(site)
        result = with_kernel_types(site, name)
        if result is None and isinstance(site.op, _INDEXING) and self._counts_from_the_end(site):
            self._wrapped.add(site.layer.id)
            return movement.indices_from_start(site)
        return result

    def _rewrite(self, site: Site) -> Rewrite | None:
        if ports_in(site.layer, Role.WIRED) and not self._keeps_wires(site):
            return movement.without_wires
        if _lacks_an_axis(site):
            return movement.then_reshape
        if isinstance(site.op, _INDEXING) and site.info(1).dtype not in (INT32, INT64):
            return _with_int32_indices
        return (
            _ALWAYS.get(type(site.op))
            or _for_many_axes(site)
            or _for_windows(site)
            or _for_others(site)
        )

    def _keeps_wires(self, site: Site) -> bool:
        """Only a TFLite file's own computed parameters are in the form that its operators take."""
        was = self.file.as_read(site.layer) if self.file else None
        return was is not None and ports_in(was, Role.WIRED) == ports_in(site.layer, Role.WIRED)

    def _counts_from_the_end(self, site: Site) -> bool:
        indices, producer = site.info(1).value, site.draft[site.port(1).layer].op
        if indices is not None:
            return bool((indices < 0).any())
        wrapped = site.layer.id in self._wrapped
        return self.negative_indices and not wrapped and not isinstance(producer, ArgMinMax)

    def _has_types_as_read(self, site: Site, name: str) -> bool:
        """The file knows kernels that are not listed here, such as hybrid and 16-bit ones."""
        was = self.file and self.file.resolved_as_read(site.layer)
        if not was or operator_for(was.op, was.inputs) != name:
            return False
        before, now = (
            [info and (info.dtype, info.quantization) for info in (*each.inputs, *each.outputs)]
            for each in (was, site)
        )
        return before == now


def _lacks_an_axis(site: Site) -> bool:
    """Whether the layer declares [1] for what an operator gives as a scalar."""
    if not (site.layer.outputs[0].at_least_1d and site.output.shape == (1,)):
        return False
    derived = site.op.infer(*site.inputs)
    return isinstance(derived, TensorInfo) and not derived.shape


def _for_many_axes(site: Site) -> Rewrite | None:
    op, rank = site.op, max(info.rank for info in (*site.inputs, *site.outputs) if info)
    if isinstance(op, ElementwiseBinary | Comparison | LogicalBinary | Prelu | Select):
        most = _BROADCAST_AXES.get(getattr(op, "operation", None), 4)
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
        site.refuse(f"its matrix product takes at most {_MOST_AXES} axes, not {rank}")
    if isinstance(op, Slicing):
        return partial(axes.plain_slices, most=_MOST_AXES)
    return axes.pad_axis_by_axis if isinstance(op, Pad) else None


def _for_windows(site: Site) -> Rewrite | None:
    op = site.op
    if isinstance(op, TransposeConvolution2d):
        return _for_transposed(site)
    if isinstance(op, Pooling):
        return _for_pool(site)
    if not isinstance(op, Convolution):
        return None
    if isinstance(op, Convolution2d) and 1 < op.groups == site.info().shape[-1] and site.stored(1):
        return windows.as_depthwise
    return windows.explicit_pad if any(op.padding) and not _is_same(site) else None


def _is_same(site: Site) -> bool:
    """With a stride, numbers that equal SAME's at this size would not at another."""
    if site.edited.padding is NamedPadding.SAME:
        return True
    follows_size = max(site.op.stride) > 1 and has_open_sizes(site.network, first_axis=1)
    return not follows_size and operators.is_same_padding(windows.window_of(site))


def _for_transposed(site: Site) -> Rewrite | None:
    if site.op.groups > 1:
        return windows.one_per_group
    window = windows.window_of(site)
    if window.span != window.kernel:
        return windows.spread_kernel
    pairs = zip(window.after, window.stride, strict=True)
    valid = not any(window.before) and all(-stride < after <= 0 for after, stride in pairs)
    return None if valid or operators.is_transposed_same(window) else windows.explicit_crop


def _for_pool(site: Site) -> Rewrite | None:
    op, window = site.op, windows.window_of(site)
    padded = any(window.before) or any(windows.reach_after(window))
    planar = isinstance(op, Pooling2d) and window.span == window.kernel
    if op.kind is not PoolKind.L2 and window.kernel == window.image and not padded:
        follows_size = site.edited.whole_map and has_open_sizes(site.network, first_axis=1)
        rescales = site.info().quantization != site.output.quantization
        if follows_size or rescales or not planar:
            return windows.pool_as_reduction
    counts_padding = op.count_padding and op.kind is not PoolKind.MAX and any(op.padding)
    native = planar and (not padded or (_is_same(site) and not counts_padding))
    return None if native else windows.plain_pool


def _for_others(site: Site) -> Rewrite | None:
    op, rank = site.op, site.inputs[0].rank if site.inputs and site.inputs[0] else 0
    match op:
        case Activation() if not operators.plain_name(op) or _clamps_integers(site):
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
        case BatchMatMul():
            return _for_matmul(site)
        case ArgMinMax(keep_dims=True):
            return lambda site: movement.then_reshape(site, keep_dims=False)
        case Reducing() if not rank:
            return movement.plain_reshape
        case Resize() if operators.resize_options(op, site.info().shape[1:3]) is None:
            return movement.resize_by_gathering
        case Pad():
            return _for_pad(site)
        case ScatterNd():
            return _for_scatter(site)
    return _for_movers(site)


def _clamps_integers(site: Site) -> bool:
    return bool(site.op.clamp) and site.info().dtype.kind in "iu" and not site.info().quantization


def _for_movers(site: Site) -> Rewrite | None:
    op = site.op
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
        case StridedSlice() if not ports_in(site.layer, Role.WIRED):
            spelled_out = not op.axes and len(op.begin) == len(op.stride) == site.info().rank > 0
            small = max(map(abs, (0, *op.begin, *op.end, *op.stride))) < 2**31
            plain = spelled_out and small and not (op.ellipsis_mask or op.new_axis_mask)
            return None if plain else movement.slice_every_axis
    return None


def _for_matmul(site: Site) -> Rewrite | None:
    op = site.op
    if op.adjoint_x or op.adjoint_y:
        site.refuse("it has no operator for the adjugate of a matrix")
    if op.channels_last:
        return movement.matrices_last
    by_weights = site.info(1).rank == 2 and isinstance(site.draft[site.port(1).layer].op, Constant)
    return movement.matmul_as_dense if by_weights and not op.transpose_x else None


def _for_pad(site: Site) -> Rewrite | None:
    op = site.op
    if min(op.pads, default=-1) < 0:
        return movement.crop_then_pad
    if op.mode is PadMode.CONSTANT:
        return None
    room = (size - (op.mode is PadMode.REFLECT) for size in site.info().shape)
    fits = all(max(pair) <= size for pair, size in zip(op.pairs, room, strict=True))
    mirrors = op.mode in (PadMode.REFLECT, PadMode.SYMMETRIC)
    return None if mirrors and fits else movement.pad_by_gathering


def _for_scatter(site: Site) -> Rewrite | None:
    """The operator adds its updates to zeros."""
    base = site.draft[site.x.layer].op
    if site.info(1).dtype != INT32:
        return _with_int32_indices
    if site.op.function is Scatter.ADD and isinstance(base, Fill) and base.value == 0:
        return None
    return movement.scatter_onto_zeros


def _with_int32_indices(site: Site) -> Port:
    indices = types.converted(site, site.port(1), site.info(1), TensorInfo((), INT32))
    return site.add(site.op, site.x, indices, *site.operands[2:])


def _with_detection_types(site: Site) -> Result | None:
    """The kernel takes floats throughout, or uint8 throughout."""
    if any(info.dtype != FLOAT32 for info in site.outputs):
        return types.in_float(site)
    dtypes = {info.dtype for info in site.inputs if info}
    quantized = dtypes == {UINT8} and all(info and info.quantization for info in site.inputs)
    if not quantized and dtypes != {FLOAT32}:
        return types.in_float(site)
    if site.info(2).rank == 2:
        return None
    anchors = site.add(Reshape((-1, 4)), site.port(2))
    return site.add_several(site.op, site.x, site.port(1), anchors, like=site.outputs)
