"""What Arm's Compute Library would refuse, or run more slowly than it could.

The rules were read in the source, with fast math off as it is by default. Each names its file.
None was run: that takes an Arm device.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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
from atrous.schema.layers.geometry import Layout, Layout3d, NamedPadding
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, Dimensions, TensorInfo


@dataclass(frozen=True)
class _Facts:
    op: Convolution
    x: TensorInfo
    weights: TensorInfo
    kernel: Dimensions
    channels: int
    filters: int

    @classmethod
    def of(cls, resolved: Resolved) -> "_Facts":
        op, (x, weights, _), window = resolved.op, resolved.inputs, window_of(resolved)
        assert isinstance(op, Convolution)
        assert x
        assert weights
        counts = (info.shape[op.layout.channel_axis] for info in (x, resolved.outputs[0]))
        return cls(op, x, weights, window.kernel, *counts)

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
    def eight_bit_or_float(self) -> bool:
        eight_bit = self.x.dtype in (INT8, UINT8) and self.x.quantization is not None
        return eight_bit or self.x.dtype in (FLOAT16, FLOAT32)

    @property
    def per_channel(self) -> bool:
        return bool(self.weights.quantization and self.weights.quantization.axis is not None)


class _Rule(NamedTuple):
    applies: Callable[[_Facts], object]
    outcome: str
    source: str
    refuses: bool = False


def _refuses(applies: Callable[[_Facts], object], why: str, source: str) -> _Rule:
    return _Rule(applies, f"refuse it: {why}", source, refuses=True)


def _always(_: _Facts) -> bool:
    return True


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


def _not_grouped(source: str) -> _Rule:
    return _refuses(lambda f: f.grouped, "it has no groups", source)


def _typed(source: str) -> _Rule:
    why = "it takes only floats and 8-bit quantized values"
    return _refuses(lambda f: not f.eight_bit_or_float, why, source)


def _dilated(source: str, methods: str) -> _Rule:
    return _Rule(lambda f: f.dilated, f"run it by GEMM: dilation rules out {methods}", source)


def _opencl_convolution(chooser: str, gemm: str) -> list[_Rule]:
    return [
        _refuses(lambda f: f.grouped and f.op.layout is Layout.NHWC, "groups need NCHW", chooser),
        _refuses(lambda f: f.grouped and f.x.dtype == UINT8, "it has no groups on uint8", gemm),
        _typed(gemm),
        _dilated(chooser, _WITH_FFT),
    ]


def _in_3d(source: str) -> list[_Rule]:
    return [
        _refuses(lambda f: f.op.layout is not Layout3d.NDHWC, "it takes only NDHWC", source),
        _refuses(lambda f: f.dilated, "its 3-D convolution does not dilate", source),
        _typed(source),
        _refuses(lambda f: f.per_channel, "its weights must have one scale", source),
    ]


_WITH_FFT = "the direct, FFT and Winograd methods"
_NO_3D = [_refuses(_always, "it has no 3-D convolution", "src/runtime")]
_NE, _GC = "NEConvolutionLayer.cpp", "GCConvolutionLayer.cpp"
_NE_ASSEMBLY = "NEDepthwiseConvolutionAssemblyDispatch.cpp"
_NE_TRANSPOSED = "NEDeconvolutionLayer.cpp"
_GC_DEPTHWISE = "GCDepthwiseConvolutionLayer3x3Kernel.cpp"

# By release and unit. The first rule that applies decides; with none, all is well.
_RULES: dict[tuple[str, str], dict[type, list[_Rule]]] = {
    ("20.08", "NEON"): {
        Convolution2d: [
            _not_grouped(_NE),
            _typed("NEGEMMConvolutionLayer.cpp"),
            _dilated(_NE, _WITH_FFT),
        ],
        DepthwiseConvolution2d: [
            _Rule(
                lambda f: f.dilated and not _neon_assembly(f),
                "not use its assembly kernel, which dilates only evenly, at stride 1, with same or "
                "valid padding, and not on int8",
                _NE_ASSEMBLY,
            ),
            _Rule(
                lambda f: not _neon_assembly(f), "run it without its assembly kernel", _NE_ASSEMBLY
            ),
        ],
        TransposeConvolution2d: [
            _refuses(lambda f: not f.square, "the kernel is not square", _NE_TRANSPOSED),
            _typed(_NE_TRANSPOSED),
        ],
        Convolution3d: _NO_3D,
    },
    ("20.08", "OpenCL"): {
        Convolution2d: _opencl_convolution("CLConvolutionLayer.cpp", "CLGEMMConvolutionLayer.cpp"),
        Convolution3d: _NO_3D,
    },
    ("20.08", "GLES"): {
        Convolution2d: [
            _refuses(lambda f: f.x.dtype not in (FLOAT16, FLOAT32), "it takes only floats", _GC),
            _not_grouped(_GC),
            _Rule(
                lambda f: f.dilated,
                "run it by GEMM, in NCHW: the direct method does not dilate",
                _GC,
            ),
            _Rule(lambda f: f.op.layout is not Layout.NCHW, "run it only in NCHW", _GC),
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
            _Rule(
                lambda f: f.x.dtype != FLOAT16 or f.op.layout is not Layout.NCHW,
                "run it only in float16 and NCHW",
                _GC_DEPTHWISE,
            ),
        ],
        TransposeConvolution2d: [
            _refuses(_always, "it has no transposed convolution", "src/runtime/GLES_COMPUTE")
        ],
        Convolution3d: _NO_3D,
    },
    ("current", "NEON"): {
        Convolution2d: [
            _not_grouped("CpuConv2d.cpp"),
            _typed("CpuGemmConv2d.cpp"),
            _dilated("CpuConv2d.cpp", "the direct, indirect and Winograd methods"),
        ],
        DepthwiseConvolution2d: [
            _Rule(
                lambda f: not f.eight_bit_or_float,
                "not use its assembly kernels, which take only floats and 8-bit quantized values",
                "CpuDepthwiseConv2dAssemblyWrapperKernel.cpp",
            ),
        ],
        TransposeConvolution2d: [
            _not_grouped(_NE_TRANSPOSED),
            _refuses(lambda f: f.dilated, "it does not dilate", _NE_TRANSPOSED),
            _typed(_NE_TRANSPOSED),
        ],
        Convolution3d: _in_3d("CpuDirectConv3dKernel.cpp"),
    },
    ("current", "OpenCL"): {
        Convolution2d: _opencl_convolution("ClConv2d.cpp", "ClGemmConv2d.cpp"),
        Convolution3d: _in_3d("ClDirectConv3dKernel.cpp"),
    },
}


def warnings(network: Network, title: str, release: str, unit: str) -> Iterator[Problem]:
    """Refusals first, then the layers that miss a faster method."""
    found = []
    for layer_id, resolved in network.analysis.resolved.items():
        if rules := _RULES[release, unit].get(type(resolved.op)):
            facts = _Facts.of(resolved)
            if rule := next((rule for rule in rules if rule.applies(facts)), None):
                found.append((rule, layer_id))
    for rule, layer_id in sorted(found, key=lambda each: not each[0].refuses):
        yield Problem(layer_id, f"{title} would {rule.outcome} ({rule.source})", warning=True)
