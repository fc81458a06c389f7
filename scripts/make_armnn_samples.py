"""Remakes tests/schema/formats/armnn/samples: small networks as the real Arm NN writes them.

The networks are built here, with seeded random weights. Arm NN parses each from a TFLite or .armnn
file and serializes it anew, and its reference backend computes the outputs. This needs the oracle
of the acceptance data, in ../shared/armnn.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from support.armnn_cases import build, operation
from support.armnn_files import SAMPLES, side_by_side
from support.networks import SeededBuilder
from support.random_networks import quantized
from support.shared import ARMNN, run_in_armnn

OLD, NEW = "20.08", "23.08"


def classifier():
    net = SeededBuilder(1)
    x = net.relu6(net.conv(net.input((1, 8, 8, 3), name="image"), 3, 4, stride=(2, 2)))
    y = net.relu6(net.depthwise(net.relu6(net.conv(x, 4, 8, 1)), 8))
    x = net.add(operation("ElementwiseBinary"), x, net.conv(y, 8, 4, 1))
    x = net.add(operation("Pooling2d kind=Average size=2 stride=2"), x)
    x = net.add(operation("Reshape shape=1,16"), x)
    return net.returning(
        net.add(operation("FullyConnected"), x, net.weights(5, 16), net.weights(5))
    )


def segmenter():
    net = SeededBuilder(2)
    x = net.conv(net.input((1, 8, 6, 2), name="image"), 2, 3, stride=(2, 2))
    branches = net.conv(x, 3, 2, dilation=(2, 2)), net.depthwise(x, 6, 2)
    x = net.conv(net.add(operation("Concat axis=3"), *branches), 8, 3, 1)
    return net.returning(net.add(operation("Resize size=8,6"), x))


def decoder():
    net = SeededBuilder(3)
    x = net.add(operation("Pad pads=0,0,1,0,0,1,0,0"), net.input((1, 2, 3, 2), name="code"))
    x = net.add(operation("TransposeConvolution2d stride=2"), x, net.weights(3, 2, 2, 2))
    x = net.add(operation("Activation function=Sigmoid"), x)
    x = net.add(operation("Mean axes=1,2"), x)
    return net.returning(net.add(operation("Softmax"), x))


# Whole networks, which Arm NN's TFLite parser reads: the release, the network and its number type.
PARSED = [
    (OLD, classifier, "float32"),
    (OLD, classifier, "uint8"),
    (OLD, segmenter, "int8"),
    (OLD, segmenter, "float32"),
    (OLD, segmenter, "uint8"),
    (OLD, decoder, "float32"),
    (NEW, classifier, "float32"),
    (NEW, classifier, "uint8"),
    (NEW, decoder, "int8"),
    (NEW, segmenter, "int8"),
    (NEW, decoder, "float32"),
]
# Cases of tests/support/armnn_cases.py, which stand side by side in one file.
FAMILIES = {
    "arithmetic": [
        "Activation function=BoundedReLu a=0.7 b=-0.4",
        "Activation function=TanH a=0.7 b=-0.4",
        "ElementwiseBinary operation=Sub scalar=1",
        "ElementwiseBinary operation=Div",
        "ElementwiseBinary operation=Maximum",
        "Floor",
        "Prelu",
    ],
    "windows": [
        "Convolution2d dilation=2 padding=centred layout=NCHW",
        "DepthwiseConvolution2d dilation=2,1",
        "TransposeConvolution2d stride=2 padding=1,0,0,1",
        "Pooling2d kind=Max size=3 padding=same",
        "Resize method=NearestNeighbor size=9,7",
    ],
    "normalization": [
        "BatchNormalization",
        "InstanceNormalization gamma=2 beta=0.5",
        "L2Normalization",
        "Normalization size=3 alpha=0.2",
        "LogSoftmax axis=1",
    ],
    "movement": [
        "Permute axes=2,0,1",
        "Transpose axes=2,0,1",
        "Slice begin=1,0,1 size=1,-1,2",
        "StridedSlice begin=0,2,3 end=2,0,0 stride=1,-1,-2 end_mask=4",
        "Gather",
        "Stack axis=-1",
        "Pad mode=Constant pads=0,1,2,1,0,2 value=0.5",
    ],
    "blocks": [
        "SpaceToBatchNd pads=0,0,1,0",
        "BatchToSpaceNd crops=0,1,1,0",
        "SpaceToDepth",
        "DepthToSpace",
    ],
    "lstm": ["Lstm cell_clip=0.5"],
    "sequence": ["UnidirectionalSequenceLstm"],
    "volumes": [
        "Convolution3d stride=1,2,1 padding=same",
        "Pooling3d kind=Average stride=1,2,1 padding=1,0,0,1,0,0",
        "BatchMatMul transpose_x=true transpose_y=true",
        "Reduce operation=Max axes=1",
    ],
    "assorted": [
        "ArgMinMax axis=1",
        "ElementwiseUnary operation=Rsqrt",
        "Comparison operation=Less",
        "LogicalBinary operation=LogicalOr",
        "GatherNd",
        "ChannelShuffle",
        "ReverseV2 axes=0,-1",
        "Tile multiples=2,1,3",
        "Shape",
    ],
    "detection": ["DetectionPostProcess classes=2 max_detections=4"],
}
RESAVED = [
    (OLD, "arithmetic", "float32"),
    (OLD, "windows", "uint8"),
    (OLD, "normalization", "float32"),
    (OLD, "movement", "uint8"),
    (OLD, "lstm", "float32"),
    (NEW, "arithmetic", "int16"),
    (NEW, "windows", "float32"),
    (NEW, "normalization", "float16"),
    (NEW, "movement", "float32"),
    (NEW, "blocks", "int8"),
    (NEW, "sequence", "float32"),
    (NEW, "volumes", "float32"),
    (NEW, "assorted", "float32"),
    (NEW, "detection", "float32"),
]


def make(name, release, dtype, source, inputs):
    """Let a release write the network in `source`, and store its inputs and outputs beside it."""
    path = SAMPLES / f"{release.replace('.', '')}-{name}-{dtype}.armnn"
    command = "from-tflite" if source.suffix == ".tflite" else "resave"
    oracle = [sys.executable, ARMNN / "oracle", "--release", "old" if release == OLD else "new"]
    subprocess.run([*oracle, command, source, path], check=True, stdout=subprocess.DEVNULL)
    written = load(path)
    order = sorted(written.inputs, key=lambda binding: binding.binding_id)
    fed = [inputs[order.index(binding)].reshape(binding.shape) for binding in written.inputs]
    outputs = run_in_armnn(path, release, written, fed)
    for kind, bindings, arrays in (("in", written.inputs, fed), ("out", written.outputs, outputs)):
        keys = (str(binding.binding_id) for binding in bindings)
        np.savez_compressed(
            path.with_suffix(f".{kind}.npz"), **dict(zip(keys, arrays, strict=True))
        )


def main():
    SAMPLES.mkdir(exist_ok=True)
    for stale in SAMPLES.iterdir():
        stale.unlink()
    with tempfile.TemporaryDirectory() as folder:
        for release, maker, dtype in PARSED:
            network = maker() if dtype == "float32" else quantized(maker(), np.dtype(dtype))
            save(network, source := Path(folder, "source.tflite"))
            make(maker.__name__, release, dtype, source, sample_inputs(network))
        for release, family, dtype in RESAVED:
            networks, inputs = zip(*(build(case, dtype) for case in FAMILIES[family]), strict=True)
            save(side_by_side(networks), source := Path(folder, "source.armnn"), release)
            make(family, release, dtype, source, [array for each in inputs for array in each])


if __name__ == "__main__":
    main()
