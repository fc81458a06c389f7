"""One-layer networks in any storage type: every layer type, in forms Arm NN has and lacks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.engine import Session
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers import catalogue
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.layers.recurrent import GATES
from atrous.schema.tensors import Quantization, TensorInfo


class Fixed(NamedTuple):
    """A constant of random values."""

    shape: tuple


class Given(NamedTuple):
    """An input whose type is its own, fed with these values."""

    value: np.ndarray


def fixed(*shape):
    return Fixed(shape)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def lstm_weights(inputs=3, units=4, outputs=4, *, cifg=False, peephole=False, norm=False):
    gates = GATES[cifg:]
    shapes = {f"input_to_{gate}": (units, inputs) for gate in gates}
    shapes |= {f"recurrent_to_{gate}": (units, outputs) for gate in gates}
    shapes |= {f"{gate}_bias": (units,) for gate in gates}
    shapes |= {f"cell_to_{gate}": (units,) for gate in gates if peephole and gate != "cell"}
    shapes |= {f"{gate}_norm": (units,) for gate in gates if norm}
    if outputs != units:
        shapes |= {"projection": (outputs, units), "projection_bias": (outputs,)}
    names = [slot.name for slot in catalogue()["Lstm"].slots[3:]]
    return [Fixed(shapes[name]) if name in shapes else None for name in names]


IMAGE, PLANAR, CUBE, BOX = (1, 6, 5, 4), (1, 4, 6, 5), (1, 4, 5, 4, 2), (2, 3, 4)
TRUTH = Given(np.arange(24).reshape(BOX) % 3 == 0)
STATES = (2, 4), (2, 4)
POSITIVE = ("Sqrt", "Rsqrt", "Log", "Power", "Reciprocal", "Div", "Mod", "BatchNorm", "Detect")


def _each(kind, parameter, *inputs, rest="", without=()):
    choices = parameters_of(catalogue()[kind])[parameter].choices
    return {
        f"{kind} {parameter}={choice} {rest}".strip(): inputs
        for choice in choices
        if choice not in without
    }


# The layer type with its settings, and its inputs: shapes, constants, or None for an absent one.
CASES = {
    **_each("Activation", "function", BOX, rest="a=0.7 b=-0.4"),
    **_each("ElementwiseUnary", "operation", BOX, without=["LogicalNot"]),
    **_each("ElementwiseBinary", "operation", BOX, BOX),
    **_each("Comparison", "operation", BOX, (4,)),
    **_each("LogicalBinary", "operation", TRUTH, Given(np.arange(4) < 2)),
    **_each("Reduce", "operation", BOX, rest="axes=1"),
    **_each("Pooling2d", "kind", IMAGE, rest="size=3 padding=same"),
    **_each("Pooling2d", "kind", PLANAR, rest="layout=NCHW stride=1 dilation=2,1 padding=1"),
    **_each("Pooling2d", "kind", IMAGE, rest="whole_map=true"),
    **_each("Pooling2d", "kind", IMAGE, rest="size=2 stride=1 padding=0,3,0,0"),
    **_each("Pooling3d", "kind", CUBE, rest="stride=1,2,1 padding=1,0,0,1,0,0"),
    **_each("Pad", "mode", BOX, rest="pads=0,1,2,1,0,2 value=0.5"),
    **_each("Resize", "method", IMAGE, rest="size=9,7"),
    **_each("Resize", "coordinates", PLANAR, rest="size=9,3 layout=NCHW"),
    **_each("Resize", "coordinates", IMAGE, rest="size=9,3 method=NearestNeighbor"),
    **_each(
        "Resize", "nearest", IMAGE, rest="scale=2 method=NearestNeighbor coordinates=half_pixel"
    ),
    **_each("ScatterNd", "function", BOX, ints([1], [0]), BOX),
    **_each("Lstm", "activation", (2, 3), *STATES, *lstm_weights(peephole=True)),
    "Resize size=3,2 antialias=true coordinates=half_pixel": (IMAGE,),
    "Resize scale=1.5 coordinates=half_pixel": (IMAGE,),
    "Resize": (IMAGE, ints(4, 8)),
    "ElementwiseUnary operation=LogicalNot": (TRUTH,),
    "ElementwiseBinary operation=Mul rank=1": (IMAGE, fixed(4)),
    "ElementwiseBinary operation=Sub scalar=1": (fixed(), BOX),
    "ElementwiseBinary operation=Add rank=5": (CUBE, (2,)),
    "ElementwiseBinary operation=Power square=1": (BOX, np.array(2, np.float32)),
    "Floor": (BOX,),
    "Prelu": (IMAGE, fixed(4)),
    "Select": (TRUTH, BOX, (4,)),
    "Convolution2d stride=2,1 padding=same": (IMAGE, fixed(3, 3, 2, 4), fixed(3)),
    "Convolution2d dilation=2 padding=centred layout=NCHW": (PLANAR, fixed(3, 3, 3, 4)),
    "Convolution2d groups=2 layout=NCHW": (PLANAR, fixed(6, 3, 3, 2), fixed(6)),
    "Convolution2d groups=4": (IMAGE, fixed(8, 3, 3, 1), fixed(8)),
    "Convolution2d layout=NCHW computed=1": (PLANAR, (3, 2, 2, 4)),
    "DepthwiseConvolution2d dilation=2,1": (IMAGE, fixed(1, 2, 3, 8), fixed(8)),
    "DepthwiseConvolution2d layout=NCHW": (PLANAR, fixed(1, 3, 2, 4)),
    "TransposeConvolution2d stride=2 padding=1,0,0,1": (IMAGE, fixed(3, 3, 3, 4), fixed(3)),
    "TransposeConvolution2d stride=2 padding=1 output_padding=1": (IMAGE, fixed(3, 3, 3, 4)),
    "TransposeConvolution2d stride=3 padding=same": (IMAGE, fixed(3, 2, 2, 4), fixed(3)),
    "TransposeConvolution2d dilation=2 groups=2 layout=NCHW": (PLANAR, fixed(4, 2, 2, 2)),
    "Convolution3d stride=1,2,1 padding=same": (CUBE, fixed(2, 3, 2, 2, 3), fixed(3)),
    "FullyConnected": (BOX, fixed(5, 12), fixed(5)),
    "FullyConnected keep_dims=true": (BOX, fixed(5, 4)),
    "FullyConnected computed=1": ((2, 4), (5, 4)),
    "BatchMatMul": (BOX, (2, 4, 5)),
    "BatchMatMul constant=1": (BOX, fixed(4, 5)),
    "BatchMatMul transpose_x=true transpose_y=true": ((2, 1, 4, 3), (3, 5, 4)),
    "BatchMatMul channels_last=true": ((1, 3, 4, 2), (1, 4, 5, 2)),
    "BatchMatMul adjoint_x=true adjoint_y=true": ((2, 3, 3), (2, 3, 3)),
    "BatchNormalization": (IMAGE, *[fixed(4)] * 4),
    "BatchNormalization layout=NCHW": (BOX, *[fixed(3)] * 4),
    "InstanceNormalization gamma=2 beta=0.5": (IMAGE,),
    "InstanceNormalization layout=NCHW": (BOX,),
    "L2Normalization": (IMAGE,),
    "L2Normalization rank=2": ((3, 4),),
    "LayerNormalization": (BOX, fixed(4), fixed(4)),
    "Normalization size=3 alpha=0.2": (IMAGE,),
    "Normalization size=4 alpha=0.2 layout=NCHW": (PLANAR,),
    "Normalization size=3 alpha=0.2 neighbourhood=Within": (IMAGE,),
    "Softmax beta=2": (BOX,),
    "Softmax axis=1": (BOX,),
    "LogSoftmax axis=1": (BOX,),
    "Mean axes=-1,0": (BOX,),
    "Mean": (BOX,),
    "Mean axes=1,2 keep_dims=true": (CUBE,),
    "Reduce": (BOX, ints(0, 2)),
    "ArgMinMax axis=1": (BOX,),
    "ArgMinMax function=Min keep_dims=true": (BOX,),
    "Reshape shape=0,-1 zero_copies=true": (BOX,),
    "Reshape": (BOX, ints(4, 6, dtype=np.int64)),
    "Flatten": (BOX,),
    "Squeeze": (IMAGE,),
    "ExpandDims axes=1": (BOX,),
    "Identity": (BOX,),
    "Transpose axes=2,0,1": (BOX,),
    "Permute axes=2,0,1": (BOX,),
    "ChannelShuffle": (IMAGE,),
    "ReverseV2 axes=0,-1": (BOX,),
    "Slice begin=1,0,1 size=1,-1,2": (BOX,),
    "StridedSlice begin=0,2,3 end=2,0,0 stride=1,-1,-2 end_mask=4": (BOX,),
    "StridedSlice begin=1,0 end=2,0 shrink_axis_mask=1 new_axis_mask=2": (BOX,),
    "StridedSlice begin=1 end=9 axes=2": (CUBE,),
    "Gather": (BOX, ints(1, 1, 0)),
    "Gather axis=-1": (BOX, ints([3, -1], [0, 2], dtype=np.int64)),
    "Gather axis=1": (BOX, np.array(2, np.int32)),
    "Gather computed=1": (BOX, Given(ints(1, 0, 1))),
    "GatherNd": (BOX, ints([1, 2], [0, -1])),
    "Concat axis=1": (BOX, (2, 1, 4)),
    "Concat rank=5": (CUBE, CUBE),
    "Stack axis=-1": (BOX, BOX),
    "Stack scalar=1": ((), ()),
    "Splitter sizes=1,-1": (BOX,),
    "ViewConcat origins=0,2,0,0,1,0": ((2, 1), (1, 2), (1, 2)),
    "ViewSplitter origins=1,1,0,0 sizes=1,2,2,2": ((3, 3),),
    "Pad pads=0,0,-1,1,1,-2": (BOX,),
    "Pad pads=0,0,1,0,0,0,0,2,1,1": (CUBE,),
    "Pad pads=0,0,4,0,0,0 mode=Reflect": (BOX,),
    "SpaceToBatchNd pads=0,0,1,0": (IMAGE,),
    "BatchToSpaceNd crops=0,1,1,0": ((4, 2, 3, 2),),
    "SpaceToDepth": ((1, 4, 6, 2),),
    "DepthToSpace": (IMAGE,),
    "DepthToSpace channel_major=true layout=NCHW": ((1, 8, 2, 3),),
    "Tile multiples=2,1,3": (BOX,),
    "BroadcastTo shape=2,3,4": ((3, 1),),
    "Shape": (BOX,),
    "Rank": (BOX,),
    "Fill shape=9,8 value=0.25": (),
    "Range limit=70": (),
    "Lstm cell_clip=0.5": ((2, 3), *STATES, *lstm_weights()),
    "Lstm projection_clip=0.3": (
        (2, 3),
        (2, 2),
        (2, 4),
        *lstm_weights(3, 4, 2, cifg=True, norm=True),
    ),
    "UnidirectionalSequenceLstm": ((2, 5, 3), *STATES, *lstm_weights()),
    "UnidirectionalSequenceLstm time_major=true": ((5, 2, 3), *STATES, *lstm_weights(cifg=True)),
    "DetectionPostProcess classes=2 max_detections=4": ((1, 12, 4), (1, 12, 3), fixed(12, 4)),
}
# Words that only tell two cases apart.
_REMARKS = ("rank", "scalar", "computed", "constant", "square")
_OUTPUT_COUNTS = {"Splitter": 2, "ViewSplitter": 2, "UnidirectionalSequenceLstm": 3}
_OUTPUT_COUNTS |= {"Lstm": 4, "DetectionPostProcess": 4}


def operation(case):
    name, *settings = case.split()
    kind = catalogue()[name]
    pairs = (setting.split("=") for setting in settings)
    return kind(**{k: parameters_of(kind)[k].parse(v) for k, v in pairs if k not in _REMARKS})


def build(case, dtype=np.float32):
    """A network whose layer 'subject' computes in this type, and inputs for it."""
    dtype, op = np.dtype(dtype), operation(case)
    random = np.random.default_rng(0)
    lowest = 0.25 if any(word in case for word in POSITIVE) else -2
    builder, ports, arrays, scales = Builder(), [], [], []
    for slot, spec in enumerate(CASES[case]):
        if spec is None or isinstance(spec, np.ndarray):
            ports.append(None if spec is None else builder.constant(spec))
            continue
        if isinstance(spec, Given):
            info, value = TensorInfo(spec.value.shape, spec.value.dtype), spec.value
        else:
            real = np.asarray(random.uniform(lowest, 2, getattr(spec, "shape", spec)), np.float32)
            info = _typed(real.shape, dtype, lowest, 2)
            if info.quantization and op.slot(slot).name == "bias":
                info = TensorInfo(real.shape, np.dtype(np.int32), _grid(scales[0] * scales[1]))
            value = info.from_real(real if info.quantization or dtype.kind == "f" else real * 4)
            scales.append(info.quantization and info.quantization.scale)
        if isinstance(spec, Fixed):
            ports.append(builder.constant(value, info.quantization))
        else:
            ports.append(builder.input(info.shape, info.dtype, info.quantization, name=f"x{slot}"))
            arrays.append(value)
    outputs = (Tensor(),) * _OUTPUT_COUNTS.get(op.type_name, 1)
    layer = builder.put(Layer("subject", op, tuple(ports), outputs))
    for port in layer.ports[-1:] if "Sequence" in case else layer.ports:
        builder.output(port, name=f"y{port.output}")
    network = builder.finish()
    return (network if op.moves_data else _calibrated(network, layer, arrays)), arrays


def _grid(scale, zero_point=0):
    return Quantization.per_tensor(np.float32(scale), zero_point)


def _typed(shape, dtype, lowest, highest):
    if dtype.kind == "f" or dtype.itemsize > 2:
        return TensorInfo(shape, dtype)
    if dtype == np.int16:
        return TensorInfo(shape, dtype, _grid(max(-lowest, highest, 1e-3) / 2000))
    lowest, scale = min(lowest, 0), (max(highest, 1e-3) - min(lowest, 0)) / 255
    return TensorInfo(shape, dtype, _grid(scale, round(-lowest / scale) + np.iinfo(dtype).min))


def _calibrated(network, layer, arrays):
    """Give a quantized result the range that it needs."""
    network.require_valid()
    result = network.info(layer.port())
    if not result.quantization or len(layer.outputs) > 1:
        return network
    in_float = network.with_layers(replace(layer, outputs=(Tensor(dtype=np.dtype(np.float32)),)))
    [real] = Session(in_float, "reference").run(arrays)
    info = _typed(result.shape, result.dtype, float(real.min()), float(real.max()))
    return network.with_layers(replace(layer, outputs=(Tensor("", info.dtype, info.quantization),)))
