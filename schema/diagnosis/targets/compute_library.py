"""What Arm's Compute Library would do with each convolution.

The rules were read in the source of release 20.08, which still has GLES, with fast math off as it
is by default. Each names its file. None was run: that takes an Arm device.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from atrous.schema.analysis.axis_mapping import window_of
from atrous.schema.ir.inference import Problem, Resolved
from atrous.schema.ir.network import Network
from atrous.schema.layers.convolution import (
    Convolution,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, Dimensions, TensorInfo

VERSION = "20.08"


@dataclass(frozen=True)
class _Facts:
    op: Convolution
    x: TensorInfo
    weights: TensorInfo
    image: Dimensions
    kernel: Dimensions
    output: Dimensions
    channels: int
    filters: int

    @classmethod
    def of(cls, resolved: Resolved) -> "_Facts":
        op, (x, weights, _), window = resolved.op, resolved.inputs, window_of(resolved)
        assert isinstance(op, Convolution)
        assert x
        assert weights
        counts = (info.shape[op.layout.channel_axis] for info in (x, resolved.outputs[0]))
        return cls(op, x, weights, window.image, window.kernel, window.output, *counts)

    @property
    def dilated(self) -> bool:
        return set(self.op.dilation) != {1}

    @property
    def grouped(self) -> bool:
        return getattr(self.op, "groups", 1) > 1

    @property
    def square(self) -> bool:
        return self.kernel[0] == self.kernel[1]

    @property
    def halves(self) -> Dimensions:
        """Half the kernel, for each side."""
        return tuple(size // 2 for size in self.kernel for _ in range(2))

    @property
    def eight_bit_or_float(self) -> bool:
        eight_bit = self.x.dtype in (INT8, UINT8) and self.x.quantization is not None
        return eight_bit or self.x.dtype in (FLOAT16, FLOAT32)

    @property
    def per_channel(self) -> bool:
        return bool(self.weights.quantization and self.weights.quantization.axis is not None)


class _Weight(IntEnum):
    REFUSAL = 0
    SLOWER = 1
    NOTE = 2


class _Rule(NamedTuple):
    applies: Callable[[_Facts], object]
    outcome: str
    source: str
    weight: _Weight = _Weight.NOTE


def _refuses(applies: Callable[[_Facts], object], why: str, source: str) -> _Rule:
    return _Rule(applies, f"refuse it: {why}", source, _Weight.REFUSAL)


def _always(_: _Facts) -> bool:
    return True


def _is_alexnet_second(f: _Facts) -> bool:
    shape = f.image, f.kernel, f.channels, f.filters, f.op.stride, f.op.padding
    return shape == ((27, 27), (5, 5), 48, 128, (1, 1), (2, 2, 2, 2))


def _is_vgg_first(f: _Facts) -> bool:
    shape = f.image, f.kernel, f.channels, f.filters, f.op.stride, f.op.padding
    return shape == ((224, 224), (3, 3), 3, 64, (1, 1), (1, 1, 1, 1))


def _takes_fft(f: _Facts) -> bool:
    fits = f.x.dtype == FLOAT32 and f.square and f.op.padding == f.halves and f.output == f.image
    return fits and f.kernel[0] > 7 and f.channels > f.filters


def _may_take_winograd(f: _Facts, lengths: tuple[int, ...]) -> bool:
    """3×3, or a row or column of one of these lengths. 5×5 would need fast math."""
    shape = f.kernel == (3, 3) or (min(f.kernel) == 1 and max(f.kernel) in lengths)
    return shape and f.x.dtype == FLOAT32 and f.op.stride == (1, 1) and f.channels >= 16


def _neon_winograd(f: _Facts) -> bool:
    sides = all(pad in (0, half) for pad, half in zip(f.op.padding, f.halves, strict=True))
    even = not f.square or len(set(f.op.padding)) == 1
    return _may_take_winograd(f, (3, 5, 7)) and sides and even


def _neon_direct(f: _Facts) -> bool:
    fits = f.x.dtype == FLOAT32 and f.square and f.op.stride[1] <= 3
    return fits and f.x.nbytes > 10**7 and f.kernel[0] > 7


def _neon_assembly(f: _Facts) -> bool:
    same = replace(f.op, padding=NamedPadding.SAME).pads(f.x.shape, f.weights.shape)
    rows, columns = f.op.dilation
    return (
        (f.x.dtype.kind == "f" or f.x.dtype == UINT8)
        and f.kernel in ((3, 3), (5, 5))
        and f.op.stride in ((1, 1), (2, 2))
        and f.op.padding in (same, (0, 0, 0, 0))
        and f.channels == f.filters
        and (not f.dilated or (rows == columns and f.op.stride == (1, 1) and not f.per_channel))
    )


def _opencl_winograd(f: _Facts) -> bool:
    lengths = (3, 5, 7) if f.op.layout is Layout.NHWC else (3, 5)
    sides = all(pad <= half for pad, half in zip(f.op.padding, f.halves, strict=True))
    return _may_take_winograd(f, lengths) and sides


def _opencl_direct(f: _Facts) -> bool:
    listed = f.op.layout is Layout.NCHW and (_is_alexnet_second(f) or _is_vgg_first(f))
    tall = min(f.image[0], f.output[0]) > 720 and f.kernel == (9, 9) and f.op.padding[0] < 3
    return listed or (tall and f.op.stride[1] <= 2 and not f.per_channel)


def _opencl_tuned_depthwise(f: _Facts) -> bool:
    nhwc_fits = f.channels == f.filters and max(f.op.padding[:2]) <= 4
    fits = f.kernel == (3, 3) and (f.op.stride[1] <= 3 if f.op.layout is Layout.NCHW else nhwc_fits)
    return fits and f.x.dtype.kind == "f"


_TYPES = "it takes only floats and 8-bit quantized values"
_DILATED = "run it by GEMM: dilation rules out the direct, FFT and Winograd methods"
_NO_3D = [_refuses(_always, "it has no 3-D convolution", "src/runtime")]
_NE, _CL, _GC = (f"{prefix}ConvolutionLayer.cpp" for prefix in ("NE", "CL", "GC"))
_NE_ASSEMBLY = "NEDepthwiseConvolutionAssemblyDispatch.cpp"
_CL_DEPTHWISE = "CLDepthwiseConvolutionLayer.cpp"
_GC_DEPTHWISE = "GCDepthwiseConvolutionLayer3x3Kernel.cpp"

# The first rule that applies decides.
_RULES: dict[str, dict[type, list[_Rule]]] = {
    "NEON": {
        Convolution2d: [
            _refuses(lambda f: f.grouped, "it has no groups", _NE),
            _refuses(lambda f: not f.eight_bit_or_float, _TYPES, "NEGEMMConvolutionLayer.cpp"),
            _Rule(lambda f: f.dilated, _DILATED, _NE, _Weight.SLOWER),
            _Rule(_neon_direct, "run it by the direct method", _NE),
            _Rule(_takes_fft, "run it by FFT", _NE),
            _Rule(_neon_winograd, "run it by Winograd", "NEWinogradConvolutionLayer.cpp"),
            _Rule(_always, "run it by GEMM", _NE),
        ],
        DepthwiseConvolution2d: [
            _Rule(_neon_assembly, "run it with its assembly kernel", _NE_ASSEMBLY),
            _Rule(
                lambda f: f.dilated,
                "not use its assembly kernel, which dilates only evenly, at stride 1, with same or "
                "valid padding, and not on int8",
                _NE_ASSEMBLY,
                _Weight.SLOWER,
            ),
            _Rule(_always, "run it without its assembly kernel", _NE_ASSEMBLY),
        ],
        TransposeConvolution2d: [
            _refuses(
                lambda f: not f.square, "the kernel is not square", "NEDeconvolutionLayer.cpp"
            ),
            _refuses(lambda f: not f.eight_bit_or_float, _TYPES, "NEDeconvolutionLayer.cpp"),
        ],
        Convolution3d: _NO_3D,
    },
    "OpenCL": {
        Convolution2d: [
            _refuses(lambda f: f.grouped and f.op.layout is Layout.NHWC, "groups need NCHW", _CL),
            _refuses(
                lambda f: f.grouped and f.x.dtype == UINT8,
                "it has no groups on uint8",
                "CLGEMMConvolutionLayer.cpp",
            ),
            _refuses(lambda f: not f.eight_bit_or_float, _TYPES, "CLGEMMConvolutionLayer.cpp"),
            _Rule(lambda f: f.dilated, _DILATED, _CL, _Weight.SLOWER),
            _Rule(_opencl_direct, "run it by the direct method", _CL),
            _Rule(_takes_fft, "run it by FFT", _CL),
            _Rule(
                lambda f: _opencl_winograd(f) and not f.grouped,
                "run it by Winograd",
                "CLWinogradConvolutionLayer.cpp",
            ),
            _Rule(_always, "run it by GEMM", _CL),
        ],
        DepthwiseConvolution2d: [
            _Rule(_opencl_tuned_depthwise, "run it with its 3×3 kernel", _CL_DEPTHWISE),
            _Rule(_always, "run it with its generic kernel, on Bifrost or later", _CL_DEPTHWISE),
        ],
        Convolution3d: _NO_3D,
    },
    "GLES": {
        Convolution2d: [
            _refuses(lambda f: f.x.dtype not in (FLOAT16, FLOAT32), "it takes only floats", _GC),
            _refuses(lambda f: f.grouped, "it has no groups", _GC),
            _Rule(
                lambda f: f.dilated,
                "run it by GEMM, in NCHW: the direct method does not dilate",
                _GC,
                _Weight.SLOWER,
            ),
            _Rule(_always, "run it by GEMM, in NCHW", _GC),
        ],
        DepthwiseConvolution2d: [
            _refuses(
                lambda f: f.dilated,
                "its depthwise convolution does not dilate",
                "GCDepthwiseConvolutionLayer.cpp",
            ),
            _refuses(lambda f: f.kernel != (3, 3), "its depthwise kernel is 3×3", _GC_DEPTHWISE),
            _refuses(lambda f: f.op.stride[1] > 3, "its stride is at most 3", _GC_DEPTHWISE),
            _refuses(lambda f: f.x.dtype.kind != "f", "it takes only float16", _GC_DEPTHWISE),
            _Rule(_always, "run it only in float16 and NCHW", _GC_DEPTHWISE),
        ],
        TransposeConvolution2d: [
            _refuses(_always, "it has no transposed convolution", "src/runtime/GLES_COMPUTE")
        ],
        Convolution3d: _NO_3D,
    },
}


def warnings(network: Network, title: str, unit: str) -> Iterator[Problem]:
    """Refusals first, then what dilation costs, then the method of every other convolution."""
    found = []
    for layer_id, resolved in network.analysis.resolved.items():
        if rules := _RULES[unit].get(type(resolved.op)):
            facts = _Facts.of(resolved)
            if rule := next((rule for rule in rules if rule.applies(facts)), None):
                found.append((rule, layer_id))
    for rule, layer_id in sorted(found, key=lambda each: each[0].weight):
        message = f"{title} would {rule.outcome} ({VERSION}, {rule.source})"
        yield Problem(layer_id, message, warning=True)
