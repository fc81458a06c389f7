"""What the format itself cannot hold, whichever release reads it, and what to write instead."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from atrous.schema.edits.rewiring import ports_in
from atrous.schema.formats.armnn import weights
from atrous.schema.formats.armnn.records import Adapter
from atrous.schema.formats.armnn.spellings import RESIZE_MODES
from atrous.schema.formats.armnn.tensors import MAX_RANK, SCALAR, can_store
from atrous.schema.formats.armnn.writer import origin_of
from atrous.schema.formats.lowering import (
    arithmetic,
    axes,
    constants,
    elementary,
    movement,
    recurrent,
    types,
    windows,
)
from atrous.schema.formats.lowering.site import Rewrite, Site
from atrous.schema.graph import Port
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.blocks import DepthToSpace
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    LogicalBinary,
    Select,
    Unary,
)
from atrous.schema.layers.indexing import Gather, Slicing, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import (
    BatchNormalization,
    LayerNormalization,
    LogSoftmax,
    Softmax,
)
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.recurrent import QLstm, Recurrent
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, Reshape, Reshaping, ReverseV2
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Tile
from atrous.schema.tensors import INT64

_ALWAYS: Mapping[type, Rewrite] = {
    BroadcastTo: axes.broadcast_as_tile,
    LayerNormalization: arithmetic.layer_normalization,
    Range: constants.folded,
    Select: elementary.select,
}
_UNARY: Mapping[Unary, Rewrite] = {
    Unary.ERF: arithmetic.erf,
    Unary.RECIPROCAL: arithmetic.reciprocal,
    **dict.fromkeys((Unary.COS, Unary.ROUND, Unary.SIGN), elementary.unary),
}
_ELEMENTWISE = (
    *(Activation, Cast, Comparison, Dequantize, ElementwiseBinary, ElementwiseUnary, Floor),
    *(LogicalBinary, Prelu, Quantize),
)
_SLICE_RANK = 4


def equivalent(site: Site) -> Rewrite | None:
    if not all(info.size for info in (*site.inputs, *site.outputs) if info):
        return _without_empty_parts
    is_own = origin_of(site.layer) or site.layer.origin is Adapter.ZEROS
    keeps_wires = isinstance(site.op, Fill | ReverseV2) and is_own
    if ports_in(site.layer, Role.WIRED) and not keeps_wires:
        return _with_parameters_inside
    if not all(can_store(info) for info in (*site.inputs, *site.outputs) if info):
        return _in_storable_types
    return (
        _ALWAYS.get(type(site.op))
        or _for_scalars(site)
        or _for_weights(site)
        or _for_parameters(site)
        or _for_high_ranks(site)
    )


def _without_empty_parts(site: Site) -> Port:
    if not (isinstance(site.op, Concat) and site.output.size):
        site.refuse("it has no empty tensors")
    filled = [site.port(slot) for slot, info in enumerate(site.inputs) if info and info.size]
    return site.add(site.op, *filled)


def _with_parameters_inside(site: Site) -> Port | list[Port]:
    if isinstance(site.op, Reshaping):
        return movement.plain_reshape(site)
    ports = site.add_several(site.op, *site.operands, like=site.outputs)
    return ports[0] if len(ports) == 1 else ports


def _in_storable_types(site: Site) -> Port | list[Port]:
    if constants.is_foldable(site) and all(map(can_store, site.outputs)):
        return constants.folded(site)
    if isinstance(site.op, Cast | Dequantize | Quantize):
        info = next(each for each in (site.info(), site.output) if not can_store(each))
        with_zeros = " with a zero point for each channel" if info.quantization else ""
        site.refuse(f"the format has no {info.dtype}{with_zeros}")
    return types.in_float(site)


def _is_stored_as_vector(site: Site, slot: int) -> bool:
    """Whether this input is a scalar that the file will hold with shape [1]."""
    port = site.port(slot)
    origin = origin_of(site.network[port.layer]) if port.layer in site.network.layers else None
    spelt = origin.outputs[port.output :] if origin else ()
    return not site.info(slot).shape and not (spelt and spelt[0].info["dimensionality"] == SCALAR)


def _for_scalars(site: Site) -> Rewrite | None:
    match site.op:
        case Gather() if _is_stored_as_vector(site, 1):
            return axes.gather_flat
        case Stack() if not site.info().shape:
            return axes.stack_as_concat
        case Reordering() | Reducing() | Slicing() | Pad() | Tile() if not site.info().shape:
            return movement.plain_reshape
    return None


def _for_weights(site: Site) -> Rewrite | None:
    """Most kinds can only embed their weights."""
    slots = [slot for slot in weights.embeddable(site.op) if site.inputs[slot]]
    if site.op.type_name in weights.WIRABLE or all(
        constants.stored_value(site, slot) is not None for slot in slots
    ):
        return None
    if isinstance(site.op, BatchNormalization):
        return arithmetic.batch_normalization
    if isinstance(site.op, Recurrent) and not isinstance(site.op, QLstm):
        return recurrent.unrolled_lstm
    return site.refuse("its weights must be constants")


def _for_parameters(site: Site) -> Rewrite | None:
    op = site.op
    match op:
        case Activation(function=Function.HARD_SIGMOID | Function.GELU_TANH):
            return elementary.activation
        case ElementwiseUnary():
            return _UNARY.get(op.operation)
        case ElementwiseBinary(operation=Binary.FLOOR_MOD):
            return elementary.binary
        case Convolution2d() if op.groups > 1:
            is_depthwise = site.info(1).shape[3] == 1
            return windows.as_depthwise if is_depthwise else windows.one_per_group
        case TransposeConvolution2d():
            return _for_transposed(site)
        case Pooling() if site.edited.whole_map:
            return Site.again
        case Pooling() if max(site.edited.dilation) > 1:
            return windows.plain_pool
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
        case Resize():
            return _for_resize(site)
    return None


def _without_kept_axis(site: Site) -> Port:
    """An int64 result cannot be reshaped, so there the input gets the extra axis."""
    if site.output.dtype != INT64:
        return movement.then_reshape(site, keep_dims=False)
    shape, axis = site.info().shape, site.op.axis % site.info().rank
    x = site.reshape(site.x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    return site.again(x, axis=axis, keep_dims=False)


def plain_slices(site: Site) -> Port:
    return axes.plain_slices(site, _SLICE_RANK)


def _fits_descriptor(op: StridedSlice) -> bool:
    numbers = (*op.begin, *op.end, *op.stride)
    return not op.axes and bool(op.stride) and all(-(2**31) <= each < 2**31 for each in numbers)


def dense_on_rows(site: Site) -> Port:
    depth = site.info(1).shape[1]
    matrix = site.info().size // depth, depth
    if site.info().shape == matrix:
        return site.again(keep_dims=False)
    product = site.again(site.reshape(site.x, matrix), keep_dims=False)
    return product if site.output.rank == 2 else site.reshape(product, site.output.shape)


def _for_transposed(site: Site) -> Rewrite | None:
    op, window = site.op, windows.window_of(site)
    if op.groups > 1:
        return windows.one_per_group
    if max(op.dilation) > 1:
        return windows.spread_kernel
    if min(window.after) < 0:
        return _with_longer_kernel
    padding = tuple(itertools.chain(*zip(window.before, window.after, strict=True)))
    return (
        partial(Site.again, padding=padding, output_padding=(0, 0))
        if any(op.output_padding)
        else None
    )


def _with_longer_kernel(site: Site) -> Port:
    """Rows past the full result come from rows of zeros at the kernel's end."""
    window, stored = windows.window_of(site), site.info(1)
    rows, columns = (max(-after, 0) for after in window.after)
    longer = site.add(Pad((0, 0, 0, rows, 0, columns, 0, 0)), site.port(1), like=stored)
    padding = window.before[0], window.after[0] + rows, window.before[1], window.after[1] + columns
    op = replace(site.op, padding=padding, output_padding=(0, 0))
    return site.add(op, site.x, longer, site.operands[2])


def _for_resize(site: Site) -> Rewrite | None:
    op = site.op
    native = [
        Resize(op.size, method=method, coordinates=coordinates, nearest=nearest, layout=op.layout)
        for (method, _, _), (coordinates, nearest) in RESIZE_MODES.items()
    ]
    if site.edited in native:
        return None
    image = op.layout.sizes(site.info().shape)[1]
    for candidate in sorted(native, key=lambda each: each.coordinates is not op.coordinates):
        if candidate.method is op.method and all(
            _samples_alike(op, candidate, axis, length) for axis, length in enumerate(image)
        ):
            return lambda site: site.add(candidate, site.x)
    return movement.resize_by_gathering


def _samples_alike(one: Resize, other: Resize, axis: int, length: int) -> bool:
    line = np.random.default_rng(0).random(length)
    first, second = (
        (line[indices] * shares).sum(1)
        for indices, shares in (one.taps(axis, length), other.taps(axis, length))
    )
    return bool(np.allclose(first, second, rtol=0, atol=1e-5))


def _for_high_ranks(site: Site) -> Rewrite | None:
    """Such tensors are stored flat, so only a Reshape may touch them."""
    op, rank = site.op, max(info.rank for info in (*site.inputs, *site.outputs) if info)
    if rank <= MAX_RANK or isinstance(op, Reshape):
        return None
    if isinstance(op, _ELEMENTWISE):
        return partial(axes.merged_broadcast, most=MAX_RANK)
    if isinstance(op, Concat | Splitter | Softmax | LogSoftmax | ArgMinMax | ChannelShuffle):
        return axes.on_middle_axis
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
    return site.refuse(f"it has a tensor of rank {rank}, and the limit there is {MAX_RANK}")
