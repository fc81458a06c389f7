"""Writing networks that came from elsewhere."""

import numpy as np
import pytest
from onnx import TensorProto

from atrous.schema import ModelError, load, save
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.joining import Pad, PadMode, Stack
from atrous.schema.layers.recurrent import GATES, Lstm, UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Coordinates, Resize
from atrous.schema.layers.shapes import Shape
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, Quantization, Symbol
from support.networks import SeededBuilder, small_classifier
from support.onnx_models import assert_written_rightly, attributes, layer_types, normal, operators
from support.random_networks import KINDS, NUMBERS, random_case


@pytest.fixture
def out(tmp_path):
    return tmp_path / "converted.onnx"


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(kind, numbers, out):
    for seed in range(12 if numbers == "float32" else 3):
        network, inputs = random_case(kind, seed, numbers)
        assert_written_rightly(network, out, inputs, float32=5e-5)


def test_the_layout_is_converted_once(out):
    model = assert_written_rightly(small_classifier(), out)
    assert operators(model).count("Transpose") == 1
    assert [each.name for each in (*model.graph.input, *model.graph.output)] == ["input", "output"]
    assert {"stem", "depthwise", "dense"} <= {node.name for node in model.graph.node}


def test_uneven_dilations_are_not_swapped(out):
    net = SeededBuilder()
    op = Convolution2d(dilation=(2, 4), padding=NamedPadding.SAME)
    y = net.add(op, net.input((1, 11, 11, 1)), net.constant(np.ones((1, 3, 3, 1), np.float32)))
    x, expected = np.zeros((2, 1, 11, 11, 1), np.float32)
    x[0, 5, 5] = expected[0, 3:8:2, 1:10:4] = 1
    model = assert_written_rightly(net.returning(y), out, [x], [expected])
    (node,) = (node for node in model.graph.node if node.op_type == "Conv")
    assert attributes(node)["pads"] == [2, 4, 2, 4]


@pytest.mark.parametrize(
    ("coordinates", "expected"),
    [
        (Coordinates.ASYMMETRIC, [0, 2, 4, 4]),
        (Coordinates.HALF_PIXEL, [0, 1, 3, 4]),
        (Coordinates.ALIGN_CORNERS, [0, 4 / 3, 8 / 3, 4]),
    ],
)
def test_the_resize_mode_is_kept(coordinates, expected, out):
    net = SeededBuilder()
    y = net.add(Resize((1, 4), coordinates=coordinates), net.input((1, 1, 2, 1)))
    row, result = (np.float32(each).reshape(1, 1, -1, 1) for each in ([0, 4], expected))
    assert_written_rightly(net.returning(y), out, [row], [result])


def test_dynamic_dimensions_stay_dynamic(out):
    net = SeededBuilder()
    x = net.input((Symbol("batch"), Symbol("height", 8), Symbol("width", 8), 3))
    y = net.conv(x, 3, 4, stride=(2, 2))
    batch = net.add(StridedSlice((0,), (1,), shrink_axis_mask=1), net.add(Shape(), y))
    y = net.add(Reshape(), y, net.add(Stack(), batch, net.constant(np.int32(-1))))
    assert_written_rightly(net.returning(y), out, [normal(3, 9, 6, 3)])


def test_a_decomposition_that_needs_numbers_asks_for_them(out):
    net = SeededBuilder()
    x = net.input((1, Symbol("height", 8), 8, 3))
    network = net.returning(net.add(Pad(mode=PadMode.SYMMETRIC), x, name="mirror"))
    with pytest.raises(ModelError, match=r"'mirror'.*--input-shape"):
        save(network, out)


def test_float16_stays_float16(out):
    net = SeededBuilder()
    weights = net.constant(normal(4, 3, 3, 3).astype(FLOAT16))
    network = net.returning(net.add(Convolution2d(), net.input((1, 6, 6, 3), FLOAT16), weights))
    assert "Cast" not in operators(assert_written_rightly(network, out))


@pytest.mark.parametrize("threshold", [0.0, 0.6, 2.0])
@pytest.mark.parametrize(("regular", "labels"), [(False, 1), (False, 2), (True, 1)])
def test_detection_survives_a_round_trip(regular, labels, threshold, out):
    net, random = SeededBuilder(), np.random.default_rng(1)
    op = DetectionPostProcess(6, labels, 4, threshold, 0.4, 3, regular)
    anchors = net.constant(random.uniform(0.2, 0.6, (40, 4)).astype(np.float32))
    ports = (net.input((1, 40, 4)), net.input((1, 40, 4)), anchors)
    network = net.returning(*net.put(Layer("boxes", op, ports, (Tensor(),) * 4)).ports)
    assert_written_rightly(network, out, [normal(1, 40, 4), random.random((1, 40, 4), np.float32)])
    assert layer_types(load(out)) == ["DetectionPostProcess"]


@pytest.mark.parametrize(
    ("op", "shape", "native"),
    [
        (UnidirectionalSequenceLstm(), (2, 5, 3), True),
        (UnidirectionalSequenceLstm(time_major=True), (5, 2, 3), True),
        (UnidirectionalSequenceLstm(cell_clip=0.3), (2, 5, 3), False),
        (Lstm(), (2, 3), False),
    ],
)
def test_an_lstm_is_onnxs_own_or_unrolled(op, shape, native, out):
    net = SeededBuilder()
    given = {
        "x": net.input(shape),
        "output_state": net.input((2, 4)),
        "cell_state": net.input((2, 4)),
    }
    for gate in GATES:
        given[f"input_to_{gate}"], given[f"recurrent_to_{gate}"] = (
            net.weights(4, 3),
            net.weights(4, 4),
        )
        given[f"{gate}_bias"] = net.weights(4)
        given[f"cell_to_{gate}"] = net.weights(4) if gate != "cell" else None
    outputs = (Tensor(),) * (4 if isinstance(op, Lstm) else 3)
    layer = net.put(Layer("lstm", op, tuple(given.get(slot.name) for slot in op.slots), outputs))
    model = assert_written_rightly(net.returning(*layer.ports), out)
    assert ("LSTM" in operators(model)) == native


def test_a_cast_of_stored_numbers_ignores_their_scales(out):
    net = SeededBuilder()
    x = net.input((4,), INT8, Quantization.per_tensor(0.3, 5))
    unsigned = Tensor("", UINT8, Quantization.per_tensor(0.7, 9))
    casts = (net.add(StoredCast(), x, tensor=each) for each in (unsigned, Tensor("", FLOAT32)))
    expected = [np.uint8([0, 0, 7, 127]), np.float32([-128, 0, 7, 127])]
    assert_written_rightly(
        net.returning(*casts), out, [np.int8([-128, 0, 7, 127])], expected, steps=0
    )


def test_a_cast_of_stored_numbers_keeps_its_types_among_unsigned_layers(out):
    net = SeededBuilder()
    signed = Tensor("", INT8, Quantization.per_tensor(0.05, 5))
    x = net.add(StoredCast(), net.input((1, 4)), tensor=signed)
    weights = net.constant(np.eye(4, dtype=INT8), Quantization.per_tensor(1))
    y = net.add(FullyConnected(), x, weights, tensor=signed)
    network = net.returning(net.add(StoredCast(), y, tensor=Tensor("", FLOAT32)))
    codes = [np.float32([[-128, -3, 7, 127]])]
    model = assert_written_rightly(network, out, codes, codes)
    assert any(each.data_type == TensorProto.UINT8 for each in model.graph.initializer)


def test_an_input_may_be_an_output_twice(out):
    net = SeededBuilder()
    x = net.input((2,), name="same")
    net.output(x, name="same")
    net.output(x, name="same")
    assert len(assert_written_rightly(net.finish(), out).graph.output) == 2


def test_another_formats_operator_is_refused_by_name(out):
    net = SeededBuilder()
    network = net.returning(net.add(Opaque("StandIn"), net.input((2,)), name="custom"))
    with pytest.raises(ModelError, match=r"'custom' \(StandIn"):
        save(network, out)
    assert not list(out.parent.iterdir())
