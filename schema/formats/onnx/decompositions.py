"""Decompositions of the layers that ONNX, or ONNX Runtime, has no form for."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from atrous.schema.formats.onnx.export_context import NEEDS_STATIC_SHAPE
from atrous.schema.formats.onnx.export_ops.recurrent import has_native_form
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.formats.onnx.quirks import breaks_auto_pad, pads_follow_size
from atrous.schema.layers.convolution import (
    Convolution,
    TransposeConvolution,
    TransposeConvolution3d,
)
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.geometry import Layout, Sliding
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.normalization import (
    BatchNormalization,
    L2Normalization,
    LayerNormalization,
)
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling, Pooling2d, PoolKind, Rounding
from atrous.schema.layers.recurrent import Lstm, QuantizedLstm, UnidirectionalSequenceLstm
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import ChannelShuffle, Squeeze
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.layers.scans import Cumulative
from atrous.schema.layers.transcendental import Atan2, Curve, Transcendental
from atrous.schema.passes.decompose import (
    arithmetic,
    indexing,
    movement,
    recurrent,
    resizable,
    transcendental,
    volumes,
    windows,
)
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter, is_a


class Decompositions:
    """The rule that picks a layer's decomposition for an opset, if it needs one."""

    def __init__(self, opset: int) -> None:
        self._opset, self._probe = opset, lru_cache(1)(Probe)

    def __call__(self, rw: Rewriter[Operation]) -> Result | None:
        rewrite = self._for_any_size(rw) or self._by_size(rw)
        return rewrite(rw) if rewrite else None

    def _dynamic_axes(self, rw: Rewriter[Operation]) -> set[int]:
        x = rw.network[rw.layer.id].inputs[0]
        return self._probe(rw.network).dynamic_axes(x) - {0} if x else set()

    def _for_any_size(self, rw: Rewriter[Operation]) -> Rewrite | None:
        match op := rw.op:
            case BatchNormalization() if rw.info().rank == 1:
                return arithmetic.batch_normalization
            case Mean(axes=(2, 3)) if rw.info().rank == 4 and _is_8_bit(rw):
                return _mean_as_pool
            case L2Normalization():
                return arithmetic.l2_normalization
            case LayerNormalization():
                shapes = {info.shape for info in rw.inputs[1:] if info}
                if self._opset < 17 or shapes - {rw.info().shape[op.axis :]}:
                    return arithmetic.layer_normalization
            case BatchMatMul(channels_last=True):
                return movement.matrices_last
            case Lstm() | QuantizedLstm():
                return recurrent.unrolled_lstm
            case Resize(coordinates=Coordinates.TF_HALF_PIXEL_FOR_NN, nearest=Nearest.FLOOR) if (
                op.method is Interpolation.NEAREST
            ):
                same = {"coordinates": Coordinates.HALF_PIXEL, "nearest": Nearest.ROUND_PREFER_CEIL}
                return lambda each: each.update(op=replace(each.edited, **same))
            case Atan2():
                return transcendental.atan2_by_series
            case Transcendental(function=Curve.EXPM1 | Curve.LOG1P) if self._opset < 29:
                return transcendental.transcendental
            case Cumulative(product=True) if self._opset < 26:
                return indexing.scan_by_doubling
            case TransposeConvolution():
                after = op.window(rw.info().shape, rw.info(1).shape).after
                if any(-crop >= stride for crop, stride in zip(after, op.stride, strict=True)):
                    is_3d = isinstance(op, TransposeConvolution3d)
                    return volumes.uncropped_then_padded if is_3d else windows.explicit_crop
        return None

    def _by_size(self, rw: Rewriter[Operation]) -> Rewrite | None:
        """The decompositions whose need, or whose form, depends on the size of the input."""
        op, rewrite = rw.op, None
        if is_a(rw, Convolution) and not isinstance(op, TransposeConvolution):
            needed = _lacks_auto_pad(rw) and self._dynamic_axes(rw) - {1}
            return resizable.explicit_pad if needed else None
        if is_a(rw, Pooling):
            if self._dynamic_axes(rw) - {1}:
                return _for_dynamic_pool(rw)
            return _for_static_pool(rw, self._opset)
        if isinstance(op, UnidirectionalSequenceLstm) and not has_native_form(op, rw.operands):
            rewrite = recurrent.unrolled_lstm
        elif isinstance(op, ChannelShuffle):
            dynamic = self._dynamic_axes(rw)
            if dynamic and op.axis not in dynamic:
                return movement.shuffle_by_gathering
            rewrite = movement.channel_shuffle
        elif is_a(rw, Pad) and not self._pads_natively(rw):
            rewrite = movement.pad_by_gathering
        elif is_a(rw, Resize) and not _resizes_natively(rw):
            # A tie matters less than a dynamic dimension.
            return None if self._dynamic_axes(rw) else movement.resize_by_gathering
        if rewrite and self._dynamic_axes(rw):
            rw.refuse(NEEDS_STATIC_SHAPE)
        return rewrite

    def _pads_natively(self, rw: Rewriter[Pad]) -> bool:
        op = rw.op
        if op.mode in (PadMode.CONSTANT, PadMode.SYMMETRIC):
            return op.mode is PadMode.CONSTANT
        dynamic, sizes = self._dynamic_axes(rw), rw.info().shape
        return (op.mode is not PadMode.WRAP or self._opset >= 19 or bool(dynamic)) and all(
            min(pair) >= 0 and (op.mode is PadMode.EDGE or axis in dynamic or max(pair) < size)
            for axis, (size, pair) in enumerate(zip(sizes, op.pairs, strict=True))
        )


def _is_8_bit(rw: Rewriter[Operation]) -> bool:
    return all(info.quantization and info.dtype.itemsize == 1 for info in (rw.info(), rw.output))


def _mean_as_pool(rw: Rewriter[Mean]) -> Result:
    """Mean(image) -> GlobalAveragePool, for which ONNX Runtime has an integer kernel."""
    pool = Pooling2d(kind=PoolKind.AVERAGE, layout=Layout.NCHW, whole_map=True)
    pooled = rw.add(pool, rw.x, like=rw.output)
    return pooled if rw.op.keep_dims else rw.add(Squeeze((2, 3)), pooled)


def _for_static_pool(rw: Rewriter[Pooling], opset: int) -> Rewrite | None:
    op, window = rw.op, windows.window_of(rw)
    if op.kind is PoolKind.L2:
        return windows.plain_pool
    if rw.edited.whole_map:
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
    unfit = (
        _pads_too_widely(rw)
        or min(room) < 0
        or (overhangs and (opset < 10 or (op.count_padding and op.kind is PoolKind.AVERAGE)))
        or (dilated and opset < (10 if op.kind is PoolKind.MAX else 19))
    )
    return windows.plain_pool if unfit else None


def _for_dynamic_pool(rw: Rewriter[Pooling]) -> Rewrite | None:
    op, window = rw.edited, windows.window_of(rw)
    is_l2 = op.kind is PoolKind.L2
    if op.whole_map and not is_l2:
        return None
    # A window of padding alone gives 0, or is dropped if it is the last.
    misses_image = (np.maximum(window.before, window.after) >= window.span).any()
    if op.whole_map or not all(op.stride) or misses_image:
        rw.refuse(NEEDS_STATIC_SHAPE)
    # ONNX Runtime fuses it into a QLinearAveragePool, which would count the overhang too.
    counts = op.kind is PoolKind.AVERAGE and op.count_padding and rw.info().quantization
    miscounts = counts and op.rounding is Rounding.CEILING and max(op.stride) > 1
    unfit = is_l2 or miscounts or _lacks_auto_pad(rw) or _pads_too_widely(rw)
    return resizable.pool if unfit else None


def _pads_too_widely(rw: Rewriter[Pooling]) -> bool:
    window = windows.window_of(rw)
    wide = np.maximum(window.before, window.after) >= window.kernel
    return bool(wide.any() or not rw.op.counts(window).all())


def _lacks_auto_pad(rw: Rewriter[Sliding]) -> bool:
    """Whether its pads follow the image's size, in a way that ONNX Runtime has no name for."""
    op, span = rw.edited, windows.window_of(rw).span
    return pads_follow_size(op, span) and breaks_auto_pad(op, span)


def _resizes_natively(rw: Rewriter[Resize]) -> bool:
    """Whether ONNX Runtime picks the same pixels. It divides by a scale, which can tip a tie."""
    op = rw.op
    if op.coordinates is Coordinates.TF_HALF_PIXEL_FOR_NN:
        return False
    if op.method is not Interpolation.NEAREST:
        return True
    as_written = replace(op, onnx_ties=True)
    return all(
        np.array_equal(op.taps(axis, size)[0], as_written.taps(axis, size)[0])
        for axis, size in enumerate(op.layout.sizes(rw.info().shape)[1])
    )
