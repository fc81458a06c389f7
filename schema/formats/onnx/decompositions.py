"""Layers that ONNX, or ONNX Runtime, has no form of, in terms of others."""

from dataclasses import replace
from functools import partial

import numpy as np

from atrous.schema.formats.onnx.export_context import NEEDS_STATIC_SHAPE
from atrous.schema.formats.onnx.export_ops.recurrent import has_native_form
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.normalization import (
    BatchNormalization,
    L2Normalization,
    LayerNormalization,
)
from atrous.schema.layers.pooling import Pooling, PoolKind, Rounding
from atrous.schema.layers.recurrent import Lstm, QuantizedLstm, UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import ChannelShuffle
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.passes.decompose import arithmetic, movement, recurrent, windows
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, Rule


def equivalents(opset: int, probe: Probe) -> Rule:
    def rule(rewriter: Rewriter) -> Result | None:
        if rewrite := _for_any_size(rewriter, opset):
            return rewrite(rewriter)
        rewrite = _for_this_size(rewriter, opset)
        if rewrite and (dynamic_axes := probe.dynamic_axes(rewriter.x) - {0}):
            if isinstance(rewriter.op, Resize):  # a tie matters less than the open size
                return None
            if isinstance(rewriter.op, ChannelShuffle) and rewriter.op.axis not in dynamic_axes:
                return movement.shuffle_by_gathering(rewriter)
            rewriter.refuse(NEEDS_STATIC_SHAPE)
        return rewrite(rewriter) if rewrite else None

    return rule


def _for_any_size(rewriter: Rewriter, opset: int) -> Rewrite | None:
    match op := rewriter.op:
        case BatchNormalization() if rewriter.info().rank == 1:
            return arithmetic.batch_normalization
        case L2Normalization():
            return arithmetic.l2_normalization
        case LayerNormalization() if opset < 17 or not _normalizes_its_own_axes(rewriter):
            return arithmetic.layer_normalization
        case BatchMatMul(channels_last=True):
            return movement.matrices_last
        case Lstm() | QuantizedLstm():
            return recurrent.unrolled_lstm
        case Resize(coordinates=Coordinates.TF_HALF_PIXEL_FOR_NN, nearest=Nearest.FLOOR) if (
            op.method is Interpolation.NEAREST
        ):
            rounded = Nearest.ROUND_PREFER_CEIL
            return partial(Rewriter.clone_with, coordinates=Coordinates.HALF_PIXEL, nearest=rounded)
    return None


def _for_this_size(rewriter: Rewriter, opset: int) -> Rewrite | None:
    match op := rewriter.op:
        case UnidirectionalSequenceLstm() if not has_native_form(op, rewriter.operands):
            return recurrent.unrolled_lstm
        case ChannelShuffle():
            return movement.channel_shuffle
        case Pooling(kind=PoolKind.L2):
            return windows.plain_pool
        case Pooling():
            return _pool_rewrite(rewriter, opset)
        case TransposeConvolution2d():
            after = windows.window_of(rewriter).after
            if any(-crop >= stride for crop, stride in zip(after, op.stride, strict=True)):
                return windows.explicit_crop
        case Pad() if op.mode is not PadMode.CONSTANT and not _pads_natively(rewriter, opset):
            return movement.pad_by_gathering
        case Resize() if not _resizes_natively(rewriter):
            return movement.resize_by_gathering
    return None


def _normalizes_its_own_axes(rewriter: Rewriter) -> bool:
    shape = rewriter.info().shape[rewriter.op.axis :]
    return all(info is None or info.shape == shape for info in rewriter.inputs[1:])


def _pool_rewrite(rewriter: Rewriter, opset: int) -> Rewrite | None:
    op, own, window = rewriter.op, rewriter.layer.op, windows.window_of(rewriter)
    assert isinstance(own, Pooling)
    if own.whole_map:
        return None
    sizes = zip(window.image, window.before, window.after, window.span, op.stride, strict=True)
    room = [(size + before + after - span) / stride for size, before, after, span, stride in sizes]
    rounded = np.ceil(room) if op.rounding is Rounding.CEILING else np.floor(room)
    if tuple(rounded + 1) != window.output:  # ONNX's shape rule keeps a window past the image
        plain = min(room) >= 0 and tuple(np.floor(room) + 1) == window.output
        return (
            partial(Rewriter.clone_with, rounding=Rounding.FLOOR) if plain else windows.plain_pool
        )
    overhangs = rounded.tolist() != np.floor(room).tolist()
    dilated = window.span != window.kernel
    wide = np.maximum(window.before, window.after) >= window.kernel
    unfit = (
        wide.any()
        or min(room) < 0
        or not op.counts(window).all()
        or (overhangs and (opset < 10 or (op.count_padding and op.kind is PoolKind.AVERAGE)))
        or (dilated and opset < (10 if op.kind is PoolKind.MAX else 19))
    )
    return windows.plain_pool if unfit else None


def _pads_natively(rewriter: Rewriter, opset: int) -> bool:
    op: Pad = rewriter.op
    if op.mode is PadMode.SYMMETRIC or (op.mode is PadMode.WRAP and opset < 19):
        return False
    pairs = zip(rewriter.info().shape, op.pairs, strict=True)
    return all(
        min(pair) >= 0 and (op.mode is PadMode.EDGE or max(pair) < size) for size, pair in pairs
    )


def _resizes_natively(rewriter: Rewriter) -> bool:
    """ONNX Runtime divides by a scale where others multiply by a ratio, which can tip a tie."""
    op: Resize = rewriter.op
    if op.coordinates is Coordinates.TF_HALF_PIXEL_FOR_NN:
        return False
    if op.method is not Interpolation.NEAREST:
        return True
    as_written = replace(op, onnx_ties=True)
    return all(
        np.array_equal(op.taps(axis, size)[0], as_written.taps(axis, size)[0])
        for axis, size in enumerate(op.layout.sizes(rewriter.info().shape)[1])
    )
