"""Decompositions of the layers that the format cannot hold, whichever release reads it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from atrous.schema.formats.armnn import weights
from atrous.schema.formats.armnn.operators import RESIZE_MODES
from atrous.schema.formats.armnn.origin import Adapter, origin_of
from atrous.schema.formats.armnn.records import WEIGHTS_AS_INPUTS
from atrous.schema.formats.armnn.tensors import MAX_RANK, SCALAR, can_store
from atrous.schema.ir.graph import Port
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.blocks import DepthToSpace
from atrous.schema.layers.conversion import Conversion
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import (
    Binary,
    ElementwiseBinary,
    ElementwiseUnary,
    Select,
    Unary,
)
from atrous.schema.layers.indexing import (
    BatchGather,
    Gather,
    Indexing,
    ScatterElements,
    Slicing,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import (
    BatchNormalization,
    LayerNormalization,
    LogSoftmax,
    Softmax,
)
from atrous.schema.layers.operation import Elementwise, Role
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.recurrent import QLstm, Recurrent
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, Reshape, Reshaping, ReverseV2
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.sampling import GridSample, RoiAlign
from atrous.schema.layers.scans import Cumulative, ReverseSequence
from atrous.schema.layers.sequences import DynamicQuantizedLstm, Gru, Rnn, SequenceLstm
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Tile
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.spectral import Dft, Stft
from atrous.schema.layers.transcendental import Atan2, Transcendental
from atrous.schema.passes import constants
from atrous.schema.passes.decompose import (
    arithmetic,
    axes,
    elementary,
    indexing,
    movement,
    recurrent,
    sampling,
    sequences,
    sorting,
    spectral,
    transcendental,
    types,
    volumes,
    windows,
)
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, is_a
from atrous.schema.tensors import INT64

_ALWAYS: Mapping[type, Rewrite] = {
    Atan2: transcendental.atan2_by_series,
    BatchGather: indexing.gather_without_batch,
    BroadcastTo: axes.broadcast_as_tile,
    Cumulative: indexing.scan_by_doubling,
    Dft: spectral.dft_as_dense,
    GridSample: sampling.grid_sample,
    LayerNormalization: arithmetic.layer_normalization,
    Range: constants.folded,
    ReverseSequence: indexing.reverse_by_gathering,
    RoiAlign: sampling.roi_align,
    ScatterElements: indexing.scatter_by_coordinates,
    Select: elementary.select,
    Stft: spectral.stft_as_convolution,
    Transcendental: transcendental.transcendental,
    TransposeConvolution3d: volumes.on_spread_input,
    TopK: sorting.top_k_by_elimination,
    **dict.fromkeys((Rnn, Gru, SequenceLstm, DynamicQuantizedLstm), sequences.unrolled),
}
_UNARY: Mapping[Unary, Rewrite] = {
    Unary.ERF: arithmetic.erf,
    Unary.RECIPROCAL: arithmetic.reciprocal,
    **dict.fromkeys((Unary.COS, Unary.ROUND, Unary.SIGN), elementary.unary),
}
_SLICE_RANK = 4


def decomposition(rw: Rewriter) -> Rewrite | None:
    """The rewrite for a layer that the format cannot hold; None for one that it can."""
    if not all(info.size for info in (*rw.inputs, *rw.outputs) if info):
        return _without_empty_tensors
    is_own = origin_of(rw.layer) or rw.layer.origin is Adapter.ZEROS
    stays_dynamic = isinstance(rw.op, Fill | ReverseV2) and is_own
    if ports_in(rw.layer, Role.DYNAMIC) and not stays_dynamic:
        return movement.with_static_parameters
    if not all(can_store(info) for info in (*rw.inputs, *rw.outputs) if info):
        return _in_storable_types
    return (
        _ALWAYS.get(type(rw.op))
        or _for_scalars(rw)
        or _for_weights(rw)
        or _for_parameters(rw)
        or _for_high_ranks(rw)
    )


def _without_empty_tensors(rw: Rewriter) -> Result:
    """An empty result as a constant, which a Concat then leaves out and other readers fold."""
    if not any(info.size for info in rw.outputs):
        return [
            rw.constant(np.empty(info.shape, info.dtype), info.quantization) for info in rw.outputs
        ]
    if is_a(rw, Splitter):
        return movement.split_by_slicing(rw)
    if not isinstance(rw.op, Concat):
        rw.refuse("it has no empty tensors")
    filled = [rw.port(slot) for slot, info in enumerate(rw.inputs) if info and info.size]
    return rw.add(rw.op, *filled)


def _in_storable_types(rw: Rewriter) -> Result:
    if constants.is_foldable(rw) and all(map(can_store, rw.outputs)):
        return constants.folded(rw)
    if isinstance(rw.op, Conversion):
        info = next(each for each in (rw.info(), rw.output) if not can_store(each))
        with_zeros = " with a zero point for each channel" if info.quantization else ""
        rw.refuse(f"the format has no {info.dtype}{with_zeros}")
    return types.in_float(rw)


def _is_stored_as_vector(rw: Rewriter, slot: int) -> bool:
    """Whether this input is a scalar that the file will hold with shape [1]."""
    port = rw.port(slot)
    origin = origin_of(rw.network[port.layer]) if port.layer in rw.network.layers else None
    stored = origin.outputs[port.output :] if origin else ()
    return not rw.info(slot).shape and not (stored and stored[0].info["dimensionality"] == SCALAR)


def _for_scalars(rw: Rewriter) -> Rewrite | None:
    match rw.op:
        case Gather() if _is_stored_as_vector(rw, 1):
            return axes.gather_flat
        case Stack() if not rw.info().shape:
            return axes.stack_as_concat
        case Reordering() | Reducing() | Slicing() | Pad() | Tile() if not rw.info().shape:
            return movement.plain_reshape
    return None


def _for_weights(rw: Rewriter) -> Rewrite | None:
    """The rewrite for computed weights in a kind of record that can only embed them."""
    slots = [slot for slot in weights.embeddable(rw.op) if rw.inputs[slot]]
    if rw.op.type_name in WEIGHTS_AS_INPUTS or all(
        rw.constant_value(slot) is not None for slot in slots
    ):
        return None
    if isinstance(rw.op, BatchNormalization):
        return arithmetic.batch_normalization
    if isinstance(rw.op, Recurrent) and not isinstance(rw.op, QLstm):
        return recurrent.unrolled_lstm
    return rw.refuse("its weights must be constants")


def _for_parameters(rw: Rewriter) -> Rewrite | None:
    op = rw.op
    match op:
        case Activation(function=Function.HARD_SIGMOID | Function.GELU_TANH):
            return elementary.activation
        case Activation(function=Function.SILU):
            return arithmetic.activation
        case ElementwiseUnary():
            return _UNARY.get(op.operation)
        case ElementwiseBinary(operation=Binary.FLOOR_MOD):
            return elementary.binary
        case Convolution2d() if op.groups > 1:
            is_depthwise = rw.info(1).shape[3] == 1
            return windows.as_depthwise if is_depthwise else windows.one_per_group
        case Convolution3d() if op.groups > 1:
            return volumes.one_per_group
        case FullyConnected(keep_dims=True):
            return dense_on_rows
        case ArgMinMax(keep_dims=True):
            return _without_kept_axis
        case DepthToSpace(channel_major=True):
            return movement.block_major
        case Reshaping() if not isinstance(op, Reshape) or op.zero_copies:
            return movement.plain_reshape
        case StridedSlice() if not _fits_descriptor(op):
            return plain_slices
        case Pad() if min(op.pads) < 0:
            return movement.crop_then_pad
        case Pad(mode=PadMode.EDGE | PadMode.WRAP):
            return movement.pad_by_gathering
    if is_a(rw, TransposeConvolution2d):
        return _for_transposed(rw)
    if is_a(rw, Pooling):
        return _for_pooling(rw)
    if is_a(rw, Resize):
        return _for_resize(rw)
    if is_a(rw, Indexing) and rw.info(1).value is None:
        return movement.indices_from_start if movement.may_count_from_the_end(rw) else None
    return None


def _for_pooling(rw: Rewriter[Pooling]) -> Rewrite | None:
    if rw.edited.whole_map:
        return Rewriter.clone_with
    return windows.plain_pool if max(rw.edited.dilation) > 1 else None


def _without_kept_axis(rw: Rewriter[ArgMinMax]) -> Port:
    """An ArgMinMax without keep_dims. As int64 cannot be reshaped, its input gets the axis."""
    if rw.output.dtype != INT64:
        return movement.then_reshape(rw, keep_dims=False)
    shape, axis = rw.info().shape, rw.op.axis % rw.info().rank
    x = rw.reshape(rw.x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    return rw.clone_with(x, axis=axis, keep_dims=False)


def plain_slices(rw: Rewriter[Slicing]) -> Port:
    """Any slicing, as slices of few enough axes with an explicit range for each."""
    return axes.plain_slices(rw, _SLICE_RANK)


def _fits_descriptor(op: StridedSlice) -> bool:
    numbers = (*op.begin, *op.end, *op.stride)
    return not op.axes and bool(op.stride) and all(-(2**31) <= each < 2**31 for each in numbers)


def dense_on_rows(rw: Rewriter[FullyConnected]) -> Port:
    """A FullyConnected of a matrix, between Reshapes."""
    depth = rw.info(1).shape[1]
    matrix = rw.info().size // depth, depth
    if rw.info().shape == matrix:
        return rw.clone_with(keep_dims=False)
    product = rw.clone_with(rw.reshape(rw.x, matrix), keep_dims=False)
    return product if rw.output.rank == 2 else rw.reshape(product, rw.output.shape)


def _for_transposed(rw: Rewriter[TransposeConvolution2d]) -> Rewrite | None:
    op, window = rw.op, windows.window_of(rw)
    if op.groups > 1:
        return windows.one_per_group
    if max(op.dilation) > 1:
        return windows.spread_kernel
    if min(window.after) < 0:
        return _with_longer_kernel
    padding = tuple(itertools.chain(*zip(window.before, window.after, strict=True)))
    return (
        partial(Rewriter.clone_with, padding=padding, output_padding=(0, 0))
        if any(op.output_padding)
        else None
    )


def _with_longer_kernel(rw: Rewriter[TransposeConvolution2d]) -> Port:
    """A transposed convolution with zeros at its kernel's end, for rows past the full result."""
    window, stored = windows.window_of(rw), rw.info(1)
    rows, columns = (max(-after, 0) for after in window.after)
    longer = rw.add(Pad((0, 0, 0, rows, 0, columns, 0, 0)), rw.port(1), like=stored)
    padding = window.before[0], window.after[0] + rows, window.before[1], window.after[1] + columns
    op = replace(rw.op, padding=padding, output_padding=(0, 0))
    return rw.add(op, rw.x, longer, rw.operands[2])


def _for_resize(rw: Rewriter[Resize]) -> Rewrite | None:
    op = rw.op
    native = [
        Resize(op.size, method=method, coordinates=coordinates, nearest=nearest, layout=op.layout)
        for (method, _, _), (coordinates, nearest) in RESIZE_MODES.items()
    ]
    if rw.edited in native:
        return None
    image = op.layout.sizes(rw.info().shape)[1]
    for candidate in sorted(native, key=lambda each: each.coordinates is not op.coordinates):
        if candidate.method is op.method and all(
            _samples_alike(op, candidate, axis, length) for axis, length in enumerate(image)
        ):
            return lambda rw: rw.add(candidate, rw.x)
    return movement.resize_by_gathering


def _samples_alike(one: Resize, other: Resize, axis: int, length: int) -> bool:
    line = np.random.default_rng(0).random(length)
    first, second = (
        (line[indices] * shares).sum(1)
        for indices, shares in (one.taps(axis, length), other.taps(axis, length))
    )
    return bool(np.allclose(first, second, rtol=0, atol=1e-5))


def _for_high_ranks(rw: Rewriter) -> Rewrite | None:
    """The rewrite for tensors past the rank limit, which are stored flat for Reshapes alone."""
    op, rank = rw.op, max(info.rank for info in (*rw.inputs, *rw.outputs) if info)
    if rank <= MAX_RANK or isinstance(op, Reshape):
        return None
    if isinstance(op, Elementwise):
        return partial(axes.merged_broadcast, most=MAX_RANK)
    if isinstance(op, Concat | Splitter | Softmax | LogSoftmax | ArgMinMax | ChannelShuffle):
        return axes.on_middle_axis
    if isinstance(op, BatchMatMul) and not op.channels_last and _batches_merge(rw):
        return _with_one_batch_axis
    for kind, rewrite in (
        (Reordering, axes.transpose_in_steps),
        (Slicing, plain_slices),
        (ReverseV2, axes.reverse_by_slicing),
        (Reducing, axes.reduce_axis_by_axis),
        (Pad, axes.pad_axis_by_axis),
        (Gather, axes.gather_flat),
        (Stack, axes.stack_as_concat),
        (Tile, axes.tile_by_gathering),
    ):
        if isinstance(op, kind):
            return rewrite
    return rw.refuse(f"it has a tensor of rank {rank}, and the limit there is {MAX_RANK}")


def _batches_merge(rw: Rewriter) -> bool:
    """Whether each input of a BatchMatMul has either one matrix, or one for each result."""
    count = math.prod(rw.output.shape[:-2])
    return all(math.prod(rw.info(slot).shape[:-2]) in (1, count) for slot in (0, 1))


def _with_one_batch_axis(rw: Rewriter[BatchMatMul]) -> Port:
    shapes = (rw.info(slot).shape for slot in (0, 1))
    x, y = (
        rw.reshape(rw.port(slot), (math.prod(shape[:-2]), *shape[-2:]))
        for slot, shape in enumerate(shapes)
    )
    product = rw.add(rw.op, x, y, like=rw.output)
    return rw.reshape(product, rw.output.shape)
