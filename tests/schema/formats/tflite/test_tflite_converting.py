"""Networks from elsewhere, written as TFLite and judged by LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from atrous.schema import ModelError, load, save
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, Comparison, ElementwiseBinary
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode
from atrous.schema.layers.normalization import L2Normalization, Softmax
from atrous.schema.layers.reduction import ArgMinMax, Mean, Reduce
from atrous.schema.layers.reshaping import ReverseV2, Transpose
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import INT8, INT16, UINT8, Quantization, symbol_names
from support import armnn_cases, random_networks
from support.networks import SeededBuilder, small_classifier
from support.onnx_models import model_of, run_in_onnxruntime, stored
from support.shared import CORPUS, needs_shared, stored_arrays
from support.tflite_models import assert_written_rightly, normal, operator_counts, operators

NO_DECOMPOSITION = ("function=Max", "function=Min", "function=Mul")


def has_no_decomposition(case):
    return "adjoint" in case or (case.startswith("ScatterNd") and case.endswith(NO_DECOMPOSITION))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8", "int16"])
# The detection case has anchors of negative size, which LiteRT rejects.
@pytest.mark.parametrize("case", [each for each in armnn_cases.CASES if "Detection" not in each])
def test_every_layer_is_written_or_refused_by_name(case, dtype, folder):
    network, inputs = armnn_cases.build(case, dtype)
    if has_no_decomposition(case):
        with pytest.raises(ModelError, match=r"layer 'subject'.* cannot be written"):
            save(network, folder / "refused.tflite")
        assert not (folder / "refused.tflite").exists()
    else:
        assert_written_rightly(network, folder, inputs, float32=1e-4, steps=2)


@pytest.mark.parametrize("numbers", random_networks.NUMBERS)
# After a conversion to a coarser scale, one step of rounding is several of the next.
@pytest.mark.parametrize("kind", sorted(random_networks.KINDS.keys() - {"conversion"}))
def test_random_geometries(kind, numbers, tmp_path):
    for seed in range(6):
        network, inputs = random_networks.random_case(kind, seed, numbers)
        assert_written_rightly(network, tmp_path, inputs, float32=1e-4, steps=2)


@needs_shared
@pytest.mark.parametrize("model", sorted(CORPUS.glob("*.armnn")), ids=lambda path: path.stem)
def test_the_armnn_corpus_gives_arm_nns_outputs_in_litert(model, folder):
    network = load(model)
    if any(word in model.stem for word in ("_qlstm", "standin", "switch")):
        with pytest.raises(ModelError, match=r"\((QLstm|StandIn|Switch), @"):
            save(network, folder / "refused.tflite")
    else:
        known = model.with_suffix(".out.npz").exists()
        expected = stored_arrays(model, "out", network.outputs) if known else None
        assert_written_rightly(
            network, folder, stored_arrays(model, "in", network.inputs), expected
        )


SEVEN = (2, 3, 2, 1, 2, 3, 2)
MANY_AXES = {
    "transpose": (Transpose((6, 0, 2, 1, 5, 4, 3)), SEVEN),
    "slice": (Slice((0, 1, 0, 0, 1, 0, 0), (2, 2, 2, 1, 1, 2, 2)), SEVEN),
    "strided slice": (StridedSlice((2, 0), (0, 3), (-1, 2), (1, 5)), SEVEN),
    "pad": (Pad((0, 1, 0, 0, 2, 0, 0, 0, 0, 0, 1, 1, 0, 0)), SEVEN),
    "mirror": (Pad((0, 1, 0, 0, 1, 0, 0, 0, 1, 1), mode=PadMode.REFLECT), SEVEN[:5]),
    "mean": (Mean((1, 5)), SEVEN),
    "sum": (Reduce((0, 4)), SEVEN),
    "arg max": (ArgMinMax(axis=1), SEVEN),
    "softmax": (Softmax(), SEVEN),
    "softmax within": (Softmax(axis=1), SEVEN),
    "unit length": (L2Normalization(), SEVEN),
    "reverse": (ReverseV2((1, 5)), SEVEN),
    "tile": (Tile((1, 2, 1, 3, 1, 1, 1)), SEVEN),
    "broadcast": (BroadcastTo((2, 3, 2, 4, 2, 3, 2)), SEVEN),
    "concat": (Concat(4), SEVEN, SEVEN),
    "matrix product": (BatchMatMul(transpose_y=True), SEVEN, (3, 1, 1, 2, 4, 2)),
    "empty": (Comparison(), (0, *SEVEN[1:]), (3, 2)),
    "slope": (Prelu(), SEVEN, (3, 2)),
    "comparison": (Comparison(), SEVEN, (3, 2)),
    **{each: (ElementwiseBinary(each), SEVEN, (2, 3, 1)) for each in Binary if each != "Power"},
    **{
        f"{each} 5": (ElementwiseBinary(each), (2, 1, 2, 1, 2), (1, 3, 1, 3, 1))
        for each in (Binary.DIV, Binary.SUB, Binary.MAXIMUM)
    },
}


@pytest.mark.parametrize("case", MANY_AXES)
def test_more_axes_than_a_kernel_takes(case, tmp_path):
    (op, *shapes), net = MANY_AXES[case], SeededBuilder()
    assert_written_rightly(net.returning(net.add(op, *map(net.input, shapes))), tmp_path)


@pytest.mark.parametrize(
    "op", [StridedSlice((0, 1), (0, 3), (1, 1)), StridedSlice((2,), (1,)), Slice((0, 0), (0, 2))]
)
def test_an_empty_slice_is_empty_under_the_default_delegate(op, tmp_path):
    net = SeededBuilder()
    assert_written_rightly(net.returning(net.add(op, net.input((3, 4)))), tmp_path)


def test_an_empty_constant_runs_under_the_default_delegate(tmp_path):
    net = SeededBuilder()
    y = net.add(ElementwiseBinary(), net.constant(np.zeros((0, 4), np.float32)), net.input((1, 4)))
    assert operators(assert_written_rightly(net.returning(y), tmp_path)) == ["FILL", "ADD"]


@pytest.mark.parametrize("dtype", [INT8, INT16])
@pytest.mark.parametrize("op", [ElementwiseBinary(), Convolution2d()], ids=["add", "convolution"])
def test_scales_too_far_apart_for_the_kernel_are_computed_in_floats(op, dtype, tmp_path):
    net, coarse = SeededBuilder(), Quantization.per_tensor(1)
    x = net.input((1, 2, 2, 3), dtype, coarse)
    other = (
        net.constant(np.ones((1, 1, 1, 3), INT8), coarse) if op.slots[1].name == "weights" else x
    )
    fine = Quantization.per_tensor(1e-6 if dtype == INT8 else 5e-5)
    y = net.add(op, x, other, tensor=Tensor("", dtype, fine))
    assert "DEQUANTIZE" in operators(assert_written_rightly(net.returning(y), tmp_path))


def test_layouts_are_converted_once_and_activations_fused(tmp_path):
    plain = operators(assert_written_rightly(small_classifier(), tmp_path))
    assert "RELU6" not in plain
    other = convert_layout(small_classifier(), Layout.NCHW)
    assert operators(assert_written_rightly(other, tmp_path)) == plain


def test_the_signature_names_inputs_and_outputs(tmp_path):
    net = SeededBuilder()
    x = net.input((2, 3), name="x")
    y = net.add(Activation(), x, name="x")
    for name, port in (("y", y), ("same", y), ("echo", x), ("fixed", net.weights(2))):
        net.output(port, name=name)
    path = assert_written_rightly(net.finish(), tmp_path)
    assert [each.name for each in load(path).outputs] == ["y", "same", "echo", "fixed"]
    results = Interpreter(str(path)).get_signature_runner()(x=normal(2, 3))
    np.testing.assert_array_equal(results["same"], np.maximum(normal(2, 3), 0))


def from_onnx(folder, graph, **constants):
    return load(stored(folder, model_of(graph, **constants)))


def test_a_dynamic_batch_stays_dynamic_through_a_computed_reshape(tmp_path):
    network = from_onnx(
        tmp_path,
        """(float[N,3,4,4] x) => (float[N,8] y) {
            c = Conv<strides=[2,2]>(x, w)  s = Shape(c)  n = Gather(s, first)
            target = Concat<axis=0>(n, rest)  y = Reshape(c, target) }""",
        w=normal(2, 3, 2, 2),
        first=[0],
        rest=[-1],
    )
    assert "LiteRT can resize" in " ".join(save(network, tmp_path / "noted.tflite"))
    path = assert_written_rightly(network, tmp_path, [normal(5, 3, 4, 4)])
    assert "SHAPE" not in operators(path)


def test_a_batch_that_cannot_stay_dynamic_becomes_one(tmp_path):
    graph = "(float[N,3,4,4] x) => (float[N,2,5,5] y) { y = ConvTranspose(x, w) }"
    network = from_onnx(tmp_path, graph, w=normal(3, 2, 2, 2))
    assert "fixed at 1" in " ".join(save(network, tmp_path / "noted.tflite"))
    assert not any(symbol_names(load(assert_written_rightly(network, tmp_path)).inputs[0].shape))


def test_computed_indices_from_onnx_may_be_negative(tmp_path):
    graph = "(float[4,2] x, int64[3] at) => (float[3,2] y) { y = Gather(x, at) }"
    inputs = [normal(4, 2), np.array([-1, 0, -4])]
    assert_written_rightly(from_onnx(tmp_path, graph), tmp_path, inputs, [inputs[0][[3, 0, 0]]])


@pytest.mark.parametrize("activations", [np.uint8, np.int8])
def test_a_qdq_model_runs_in_integers(activations, tmp_path):
    lowest = np.iinfo(activations).min
    source = stored(
        tmp_path,
        model_of(
            """(float[1,3,6,6] x) => (float[1,4,1,1] y) {
                xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
                w = DequantizeLinear<axis=0>(wq, ws, wz)
                c = Conv<pads=[1,1,1,1], strides=[2,2]>(xd, w, b)  r = Relu(c)
                rq = QuantizeLinear(r, t, low)  rd = DequantizeLinear(rq, t, low)
                p = GlobalAveragePool(rd)
                pq = QuantizeLinear(p, s, low)  y = DequantizeLinear(pq, s, low) }""",
            s=0.02,
            t=0.03,
            z=activations(lowest + 120),
            low=activations(lowest),
            wq=(normal(4, 3, 3, 3) * 30).astype(np.int8),
            ws=np.float32([0.01, 0.004, 0.007, 0.002]),
            wz=np.zeros(4, np.int8),
            b=normal(4),
        ),
    )
    inputs = [normal(1, 3, 6, 6)]
    (expected,) = run_in_onnxruntime(source, inputs)
    one_step = 0.0201 / expected.max()
    path = assert_written_rightly(load(source), tmp_path, inputs, [expected], float32=one_step)
    counts = operator_counts(path)
    assert (counts["QUANTIZE"], counts["DEQUANTIZE"], counts["RELU"]) == (1, 1, 0)


def test_unsigned_ends_keep_their_type_around_signed_weights(tmp_path):
    net, grid = SeededBuilder(), Quantization.per_tensor(0.05, 100)
    weights = net.constant(
        (normal(2, 1, 1, 3) * 40).astype(INT8), Quantization((0.01, 0.02), (0,), 0)
    )
    x = net.input((1, 4, 4, 3), UINT8, grid)
    network = net.returning(net.add(Convolution2d(), x, weights, tensor=Tensor("", UINT8, grid)))
    assert operators(assert_written_rightly(network, tmp_path)) == [
        "QUANTIZE",
        "CONV_2D",
        "QUANTIZE",
    ]
