"""Each operator means to us what it means to LiteRT, and is written back, as read and afresh."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from flatbuffers import flexbuffers

from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from atrous.schema.formats.tflite.import_context import IMPORTERS
from support import editing
from support.compare import assert_outputs_close
from support.operator_cases import TFLITE_CASES
from support.tflite_models import (
    RELU,
    RELU6,
    SAME,
    VALID,
    Model,
    assert_written_rightly,
    ints,
    normal,
    record,
    run,
    run_in_litert,
    tree,
    unpacked,
)


class Case(NamedTuple):
    inputs: list  # a shape is a float input, (shape, type) any other, and an array a constant
    options: object = None
    outputs: tuple = ("float32",)
    version: int = 1


BOX, IMAGE, FLAGS = (2, 3, 4), (2, 7, 6, 4), ((2, 3, 4), "bool")
UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOG_SOFTMAX LOGISTIC NEG RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE"""
BINARY = "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW PRELU SQUARED_DIFFERENCE"
RELATIONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
POSITIVE = ("LOG", "RSQRT", "SQRT", "POW")
BOOL, INT32 = ("bool",), ("int32",)


def sliding(table, stride=(1, 1), **fields):
    return record(f"{table}Options", strideH=stride[0], strideW=stride[1], **fields)


def pool(padding):
    return Case([IMAGE], sliding("Pool2D", (2, 1), padding=padding, filterHeight=4, filterWidth=2))


def transposed(size, padding, kernel=3, **fields):
    options = sliding("TransposeConv", (2, 3), padding=padding, **fields)
    inputs = [ints(2, *size, 5), normal(5, kernel, kernel, 4), IMAGE, normal(5)]
    return Case(inputs, options, version=4)


def resizes(name, table):
    modes = {"plain": {}, "corners": {"alignCorners": 1}, "centres": {"halfPixelCenters": 1}}
    return {
        f"{name} {mode}": Case([IMAGE, ints(10, 4)], record(table, **fields), version=3)
        for mode, fields in modes.items()
    }


def strided(begin, end, stride, **masks):
    return Case(
        [IMAGE, ints(*begin), ints(*end), ints(*stride)], record("StridedSliceOptions", **masks)
    )


CASES = {
    **{name: Case([BOX]) for name in UNARY.split()},
    **{name: Case([BOX, (3, 1)]) for name in BINARY.split()},
    **{name: Case([(BOX, "int32"), ((4,), "int32")], None, BOOL) for name in RELATIONS.split()},
    **{
        name.upper(): Case([BOX, (4,)], record(f"{name}Options", fusedActivationFunction=RELU))
        for name in ("Add", "Sub", "Mul", "Div")
    },
    **{
        f"{name} {keep}": Case([BOX, ints(0, -1)], record("ReducerOptions", keepDims=keep))
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        for keep in (False, True)
    },
    **{
        f"{name}_POOL_2D {padding}": pool(padding)
        for name in ("MAX", "AVERAGE", "L2")
        for padding in (SAME, VALID)
    },
    **resizes("RESIZE_BILINEAR", "ResizeBilinearOptions"),
    **resizes("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
    "ADD_N": Case([BOX, BOX, BOX]),
    "ARG_MAX": Case([BOX, ints(1)], record("ArgMaxOptions", outputType=4), ("int64",)),
    "ARG_MIN": Case([BOX, np.int32(-1)], record("ArgMinOptions", outputType=2), INT32),
    "BATCH_MATMUL": Case([BOX, (4, 5)], record("BatchMatMulOptions")),
    "BATCH_MATMUL adjoint": Case([BOX, (1, 5, 3)], record("BatchMatMulOptions", adjX=1, adjY=1)),
    "BATCH_TO_SPACE_ND": Case([(6, 3, 2, 4), ints(2, 3), ints([0, 1], [2, 0])]),
    "BATCH_TO_SPACE_ND 1-D": Case([(4, 3, 2), ints(2), ints([1, 0])], version=3),
    "BROADCAST_TO": Case([(3, 1), ints(2, 3, 5)], version=2),
    "CAST": Case([BOX], None, INT32),
    "CONCATENATION": Case(
        [BOX, (2, 1, 4), normal(2, 2, 4)], record("ConcatenationOptions", axis=-2)
    ),
    "CONV_2D": Case(
        [IMAGE, normal(5, 3, 2, 4), normal(5)],
        sliding("Conv2D", (2, 1), dilationWFactor=3, fusedActivationFunction=RELU6),
    ),
    "CONV_2D grouped": Case([IMAGE, normal(6, 3, 3, 2), normal(6)], sliding("Conv2D"), version=6),
    "CONV_3D": Case(
        [(1, 5, 6, 7, 2), normal(2, 3, 2, 2, 3), normal(3)],
        sliding("Conv3D", (1, 2), strideD=2, dilationHFactor=2),
    ),
    "DEPTH_TO_SPACE": Case([(1, 2, 3, 8)], record("DepthToSpaceOptions", blockSize=2)),
    "DEPTHWISE_CONV_2D": Case(
        [IMAGE, normal(1, 3, 2, 8), normal(8)],
        sliding("DepthwiseConv2D", padding=VALID, depthMultiplier=2, dilationHFactor=2),
        version=2,
    ),
    "DEQUANTIZE": Case([(BOX, "int8", 0.1, 3)], version=2),
    "DEQUANTIZE half": Case([(BOX, "float16")], version=3),
    "EMBEDDING_LOOKUP": Case([((5,), "int32"), normal(3, 4)]),
    "EXPAND_DIMS": Case([BOX, np.int32(-2)]),
    "FILL": Case([ints(2, 3), np.float32(1.5)]),
    "FILL computed": Case([ints(2, 3), ()]),
    "FULLY_CONNECTED": Case([BOX, normal(5, 12), normal(5)], record("FullyConnectedOptions")),
    "FULLY_CONNECTED rows": Case([BOX, normal(5, 4), -1], record("FullyConnectedOptions")),
    "FULLY_CONNECTED keep": Case(
        [BOX, normal(5, 4), normal(5)], record("FullyConnectedOptions", keepNumDims=1), version=5
    ),
    "GATHER": Case([BOX, ints([2, 0], [1, 1])], record("GatherOptions", axis=1)),
    "GATHER_ND": Case([BOX, ints([1, 2], [0, 1])]),
    "GELU": Case([BOX], record("GeluOptions")),
    "GELU tanh": Case([BOX], record("GeluOptions", approximate=True)),
    "L2_NORMALIZATION": Case([BOX], record("L2NormOptions")),
    "LEAKY_RELU": Case([BOX], record("LeakyReluOptions", alpha=0.2)),
    "LOCAL_RESPONSE_NORMALIZATION": Case(
        [IMAGE], record("LocalResponseNormalizationOptions", radius=1, bias=2, alpha=0.3, beta=0.6)
    ),
    "LOGICAL_AND": Case([FLAGS, FLAGS], None, BOOL),
    "LOGICAL_NOT": Case([FLAGS], None, BOOL),
    "LOGICAL_OR": Case([FLAGS, FLAGS], None, BOOL),
    "MIRROR_PAD reflect": Case([BOX, ints([0, 0], [2, 1], [0, 3])], record("MirrorPadOptions")),
    "MIRROR_PAD": Case([BOX, ints([1, 0], [3, 1], [0, 2])], record("MirrorPadOptions", mode=1)),
    "ONE_HOT": Case(
        [((2, 3), "int32"), np.int32(4), np.float32(5), np.float32(-1)],
        record("OneHotOptions", axis=1),
    ),
    "PACK": Case([BOX, BOX], record("PackOptions", valuesCount=2, axis=-1)),
    "PAD": Case([BOX, ints([0, 1], [2, 0], [1, 1])]),
    "PADV2": Case([BOX, ints([0, 1], [2, 0], [1, 1]), np.float32(-2)]),
    "QUANTIZE": Case([BOX], None, (("uint8", 0.01, 100),)),
    "RANGE": Case([np.int32(7), np.int32(-2), np.int32(-3)], None, INT32),
    "RANK": Case([BOX], None, INT32),
    "REDUCE_ALL": Case([FLAGS, ints(0)], record("ReducerOptions"), BOOL),
    "REDUCE_ANY": Case([FLAGS, ints(0)], record("ReducerOptions"), BOOL),
    "RESHAPE": Case([BOX, ints(-1, 6)]),
    "RESHAPE by options": Case([BOX], record("ReshapeOptions", newShape=[4, 6])),
    "REVERSE_V2": Case([BOX, ints(1)]),
    "SCATTER_ND": Case([ints([2], [0], [2]), (3, 4), ints(5, 4)]),
    "SELECT": Case([((2,), "bool"), BOX, BOX]),
    "SELECT_V2": Case([((3, 1), "bool"), BOX, (4,)]),
    "SHAPE": Case([BOX], record("ShapeOptions", outType=2), INT32),
    "SLICE": Case([BOX, ints(1, 0, 1), ints(1, -1, 2)]),
    "SOFTMAX": Case([BOX], record("SoftmaxOptions", beta=2)),
    "SPACE_TO_BATCH_ND": Case([IMAGE, ints(2, 3), ints([1, 0], [1, 2])]),
    "SPACE_TO_BATCH_ND 1-D": Case([BOX, ints(2), ints([1, 2])], version=3),
    "SPACE_TO_DEPTH": Case([(1, 4, 6, 3)], record("SpaceToDepthOptions", blockSize=2)),
    "SPLIT": Case([np.int32(-1), BOX], record("SplitOptions", numSplits=2), ("float32",) * 2),
    "SPLIT_V": Case(
        [BOX, ints(1, -1), np.int32(2)], record("SplitVOptions", numSplits=2), ("float32",) * 2
    ),
    "SQUEEZE": Case([(1, 3, 1, 2)], record("SqueezeOptions", squeezeDims=[2])),
    "STRIDED_SLICE": strided(
        (0, -2, 1, 0), (2, 0, 2, 0), (1, -2, 1, 2), endMask=8, shrinkAxisMask=4
    ),
    "STRIDED_SLICE ellipsis": strided(
        (0, 0, 1), (0, 0, 3), (1, 1, 1), ellipsisMask=2, newAxisMask=1
    ),
    "SUM no axes": Case([BOX, np.zeros(0, np.int32)], record("ReducerOptions")),
    "TILE": Case([BOX, ints(1, 2, 3)]),
    "TRANSPOSE": Case([BOX, ints(2, 0, 1)]),
    "TRANSPOSE_CONV same": transposed((14, 18), SAME, fusedActivationFunction=RELU),
    "TRANSPOSE_CONV same, smaller": transposed((13, 16), SAME, 4),
    "TRANSPOSE_CONV same, small kernel": transposed((14, 18), SAME, 1),
    "TRANSPOSE_CONV valid": transposed((15, 18), VALID),
    "TRANSPOSE_CONV valid, larger": transposed((16, 20), VALID),
    "UNPACK": Case([BOX], record("UnpackOptions", num=3, axis=1), ("float32",) * 3),
}


def check(path, folder, positive=False):
    network = load(path)
    inputs = [
        np.asarray(each * 4) if each.dtype.kind == "f" else each for each in sample_inputs(network)
    ]
    inputs = list(map(np.abs, inputs)) if positive else inputs
    expected = run_in_litert(path, inputs)
    assert_outputs_close(run(network, inputs), expected)
    save(network, folder / "again.tflite")
    assert tree(unpacked(folder / "again.tflite")) == tree(unpacked(path))
    assert_written_rightly(replace(network, source=None), folder, inputs, expected)


@pytest.mark.parametrize("case", CASES)
def test_operator(case, tmp_path):
    (name, *_), (specs, options, types, version) = case.split(), CASES[case]
    model = Model()

    def operand(spec):
        if not isinstance(spec, tuple):
            return spec
        return model.input(*spec) if spec and isinstance(spec[0], tuple) else model.input(spec)

    outputs = [model.tensor(None, *each if isinstance(each, tuple) else [each]) for each in types]
    model.add(name, list(map(operand, specs)), options, to=outputs, version=version)
    check(model.saved(tmp_path, *outputs), tmp_path, name in POSITIVE)


def test_every_operator_that_is_read_has_a_case():
    apart = {"LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "DENSIFY", "TFLite_Detection_PostProcess"}
    apart |= {name for name, *_ in TFLITE_CASES} | {
        "CONV_3D_TRANSPOSE",
        "Convolution2DTransposeBias",
    }
    apart |= {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
    apart |= {"RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"}
    apart |= {"BIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM"}
    apart |= {"UNIQUE", "IF", "WHILE", "STABLEHLO_COMPOSITE"}
    apart |= {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
    assert {case.split()[0] for case in CASES} | apart == set(IMPORTERS)


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.parametrize("edit", ["", "input-shape 9"])
@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_unique(index_type, edit, suffix, tmp_path):
    model, kind = Model(), {"int32": 2, "int64": 4}[index_type]
    values, places = model.tensor([1], shapeSignature=[-1]), model.tensor([7], index_type)
    options = record("UniqueOptions", idxOutType=kind)
    model.add("UNIQUE", [model.input([7])], options, to=[values, places])
    path = model.saved(tmp_path, model.add("NEG", [values]), places)
    network = editing.edited(load(path), *filter(None, [edit]))
    x = [np.float32([3, 1, 3, 2, 1, 7, 2, 0, 3][: network.inputs[0].shape[0]])]
    expected = [-np.float32([3, 1, 2, 7, 0][: 4 + bool(edit)])]
    expected.append(np.array([0, 1, 0, 2, 1, 3, 2, 4, 0][: len(x[0])], index_type))
    save(network, written := tmp_path / f"written{suffix}")
    for results in (editing.run(network, x), editing.run_in_own_runtime(written, x)):
        assert_outputs_close(results, expected)


@pytest.mark.parametrize("variant", ["plain", "time-major", "one step", "everything"])
def test_lstm(variant, tmp_path):
    model, rich = Model(), variant == "everything"
    size = 3 if rich else 4
    shape = {"time-major": (5, 2, 6), "one step": (2, 6)}.get(variant, (2, 5, 6))
    matrices = [normal(4, columns, seed=gate) / 3 for columns in (6, size) for gate in range(4)]
    peepholes, biases, norms = (
        [normal(4, seed=seed + gate) for gate in range(count)]
        for seed, count in ((10, 3), (20, 4), (30, 4))
    )
    states = [model.tensor((2, each), isVariable=True) for each in (size, 4)]
    if rich:
        inputs = [*matrices, *peepholes, *biases, normal(3, 4), normal(3), *states, *norms]
    else:
        inputs = [*matrices, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    fields = {"fusedActivationFunction": 4, "cellClip": 0.8, "projClip": float(rich)}
    if variant == "one step":
        name, options = "LSTM", record("LSTMOptions", **fields)
    else:
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        options = record("UnidirectionalSequenceLSTMOptions", timeMajor=shape[0] == 5, **fields)
    y = model.add(name, [model.input(shape), *inputs], options)
    check(model.saved(tmp_path, y), tmp_path)


@pytest.mark.parametrize("regular", [False, True])
def test_detection(regular, tmp_path):
    model = Model()
    settings = {"max_detections": 4, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.4, "use_regular_nms": regular}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [model.input((1, 30, 4)), model.input((1, 30, 4)), np.abs(normal(30, 4))]
    outputs = [model.tensor([]) for _ in range(4)]
    custom = list(flexbuffers.Dumps(settings))
    model.add("TFLite_Detection_PostProcess", inputs, to=outputs, customOptions=custom)
    check(model.saved(tmp_path, *outputs), tmp_path)


def test_sparse_weights_in_blocks(tmp_path):
    model, blocks = Model(), normal(3, 2, 2)

    def vector(*values):
        return record("Int32Vector", values=ints(*values))

    rows = {"arraySegments": vector(0, 2, 3), "arrayIndices": vector(0, 2, 1)}
    compressed = record(
        "DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1, **rows
    )
    dense = record("DimensionMetadata", denseSize=2)
    layout = record("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1])
    layout.dimMetadata = [dense, compressed, dense, dense]
    sparse = model.tensor((4, 6), buffer=model.buffer(blocks.tobytes()), sparsity=layout)
    weights = model.add("DENSIFY", [sparse], to=model.tensor((4, 6)))
    y = model.add("MUL", [model.input((4, 6)), weights], record("MulOptions"))
    check(model.saved(tmp_path, y), tmp_path)


def test_four_bit_weights(tmp_path):
    model, packed = Model(), np.random.default_rng(0).bytes(16)
    weights = model.tensor((4, 8), "int4", 0.05, buffer=model.buffer(packed))
    x, y = model.input((2, 8), "int8", 0.02), model.tensor(None, "int8", 0.03)
    model.add(
        "FULLY_CONNECTED", [x, weights, -1], record("FullyConnectedOptions"), to=y, version=10
    )
    path = model.saved(tmp_path, y)
    network = load(path)
    inputs = sample_inputs(network)
    assert_outputs_close(run(network, inputs), run_in_litert(path, inputs))
    assert_written_rightly(replace(network, source=None), tmp_path)


def test_a_computed_shape_follows_the_batch(tmp_path):
    model = Model()
    x = model.input((-1, 3, 4))
    shape = model.add(
        "SHAPE", [x], record("ShapeOptions", outType=2), to=model.tensor([3], "int32")
    )
    first = record("StridedSliceOptions", shrinkAxisMask=1)
    batch = model.tensor([], "int32")
    model.add("STRIDED_SLICE", [shape, ints(0), ints(1), ints(1)], first, to=batch)
    target = model.tensor([2], "int32")
    model.add("PACK", [batch, np.int32(12)], record("PackOptions", valuesCount=2), to=target)
    network = load(model.saved(tmp_path, model.add("RESHAPE", [x, target])))
    given = normal(5, 3, 4)
    assert_written_rightly(network, tmp_path, [given], [given.reshape(5, 12)])


def test_shapes_that_the_file_lacks_are_derived(tmp_path):
    model = Model()
    x = model.conv(model.add("ABS", [model.input((1, 4, 4, 6))]), normal(4, 1, 1, 3), version=6)
    sizes = model.add(
        "SHAPE", [x], record("ShapeOptions", outType=2), to=model.tensor(None, "int32")
    )
    wanted = model.add(
        "ADD", [sizes, ints(0, 3, 4, 0)], record("AddOptions"), to=model.tensor(None, "int32")
    )
    y = model.add(
        "TRANSPOSE_CONV", [wanted, normal(4, 3, 3, 4), x], sliding("TransposeConv", (2, 2))
    )
    check(model.saved(tmp_path, y), tmp_path)
