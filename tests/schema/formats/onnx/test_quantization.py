import numpy as np
import onnx
import pytest

from atrous.schema import load, save
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.tensors import INT8, UINT8
from support.onnx_models import (
    assert_read_rightly,
    assert_written_rightly,
    integers,
    layer_named,
    layer_types,
    model_of,
    normal,
    operators,
    stored,
)

SCALES = np.float32([0.011, 0.007, 3e-8, 0.004])
CONSTANTS = {
    "s": 0.02,
    "z": np.int8(-3),
    "t": 0.11,
    "u": np.int8(-20),
    "w": integers(np.int8, 4, 3, 3, 3),
    "ws": SCALES,
    "wz": np.zeros(4, np.int8),
    "b": integers(np.int32, 4),
    "bs": SCALES * np.float32(0.02),
    "real_w": normal(4, 3, 3, 3) / 4,
    "real_b": normal(4),
    "shape": [1, -1],
}
ENDS = "(int8[1,3,8,8] x) => (int8[?,?,?,?] y)"
QDQ = f"""{ENDS} {{
    wf = DequantizeLinear <axis=0> (w, ws, wz)
    bf = DequantizeLinear <axis=0> (b, bs)
    xf = DequantizeLinear (x, s, z)
    [conv] c = Conv <pads=[1,1,1,1]> (xf, wf, bf)
    [relu] r = Relu (c)
    y = QuantizeLinear (r, t, u)
}}"""


def path_of(folder, graph, opset=17, **more):
    return stored(folder, model_of(graph, opset, **(CONSTANTS | more)))


def test_qdq_becomes_an_8_bit_convolution(tmp_path):
    network = assert_read_rightly(path_of(tmp_path, QDQ))
    assert layer_types(network) == ["Convolution2d", "Activation"]
    resolved = network.analysis.resolved[layer_named(network, "conv").id]
    x, weights, bias = resolved.inputs
    assert (x.dtype, x.quantization.zero_point, network.inputs[0].zero_point) == (INT8, -3, -3)
    assert weights.quantization.scales == tuple(SCALES)
    assert (weights.quantization.axis, bias.dtype) == (0, np.int32)
    assert resolved.outputs[0].quantization.scale == np.float32(0.11)


@pytest.mark.parametrize(
    ("body", "types"),
    [
        ("y = QLinearConv (x, s, z, w, ws, wz, t, u, b)", ["Convolution2d"]),
        ("y = com.microsoft.QLinearAdd (x, s, z, x, s, z, t, u)", ["ElementwiseBinary"]),
        ("y = com.microsoft.QLinearGlobalAveragePool (x, s, z, s, u)", ["Pooling2d"]),
        ("y = com.microsoft.QLinearSigmoid (x, s, z, s, u)", ["Activation"]),
        ("y = com.microsoft.QLinearConcat <axis=1> (t, u, x, s, z, x, s, z)", ["Concat"]),
        (  # as training-aware exports have it
            """q = QuantizeLinear <axis=0> (real_w, ws, wz)
            wf = DequantizeLinear <axis=0> (q, ws, wz)
            xf = DequantizeLinear (x, s, z)  c = Conv (xf, wf, real_b)
            y = QuantizeLinear (c, t, u)""",
            ["Convolution2d"],
        ),
        (
            """m = Transpose <perm=[0,1,3,2]> (x)  f = DequantizeLinear (m, s, z)
            p = MaxPool <kernel_shape=[2,2]> (f)  y = QuantizeLinear (p, s, z)""",
            ["Transpose", "Pooling2d"],
        ),
    ],
)
def test_other_forms_become_quantized_layers(body, types, tmp_path):
    network = assert_read_rightly(path_of(tmp_path, f"{ENDS} {{ {body} }}"))
    assert layer_types(network) == types
    assert all(network.info(layer.port()).quantization for layer in network.listed[:-1])
    assert_written_rightly(network, tmp_path / "saved.onnx")


def test_a_1d_convolution_is_quantized_too(tmp_path):
    graph = """(int8[1,3,8] x) => (int8[1,4,?] y) {
        wf = DequantizeLinear <axis=0> (w, ws, wz)  xf = DequantizeLinear (x, s, z)
        [conv] c = Conv (xf, wf)  r = Relu (c)  y = QuantizeLinear (r, t, u)
    }"""
    network = assert_read_rightly(path_of(tmp_path, graph, w=integers(np.int8, 4, 3, 3)))
    assert layer_types(network) == ["ExpandDims", "Convolution2d", "Squeeze", "Activation"]
    edited = set_parameters(network, layer_named(network, "conv").id, dilation=(1, 2))
    assert "Unsqueeze" not in operators(assert_written_rightly(edited, tmp_path / "edited.onnx"))


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, t, u)",
        "q = QuantizeLinear (x, s, z)  y = Cast <to=1> (q)",
        "q = QuantizeLinear (x, s, z)  c = Clip (q, u, z)  y = DequantizeLinear (c, s, z)",
        "q, scale, zero = DynamicQuantizeLinear (x)  y = DequantizeLinear (q, scale, zero)",
    ],
)
def test_integers_that_are_read_as_they_are_carry_no_scale(body, tmp_path):
    network = assert_read_rightly(
        path_of(tmp_path, f"(float[3,8] x) => (float[3,8] y) {{ {body} }}")
    )
    assert not any(info.quantization for info in network.analysis.tensors.values())


def test_a_float_layer_between_conversions_stays_float(tmp_path):
    graph = """(float[1,3,8,8] x) => (float[1,4,6,6] y) {
        q = QuantizeLinear (x, s)  f = DequantizeLinear (q, s)
        wf = DequantizeLinear <axis=0> (w, ws, wz)  y = Conv (f, wf)
    }"""
    network = assert_read_rightly(path_of(tmp_path, graph))
    assert sorted(layer_types(network)) == ["Convolution2d", "Dequantize", "Dequantize", "Quantize"]
    assert network.info(layer_named(network, "q").port()).dtype == UINT8


def test_float16_weights_stay_float16(tmp_path):
    graph = "(float[1,3,8,8] x) => (float[1,4,?,?] y) { wf = Cast <to=1> (h)  y = Conv (x, wf) }"
    path = stored(tmp_path, model_of(graph, h=normal(4, 3, 3, 3).astype(np.float16)))
    network = assert_read_rightly(path)
    edited = set_parameters(network, layer_named(network, "y").id, stride=(2, 2))
    written = assert_written_rightly(edited, tmp_path / "edited.onnx")
    assert written.graph.initializer == onnx.load(path).graph.initializer


def test_an_unedited_save_adds_nothing(tmp_path):
    path = path_of(tmp_path, QDQ)
    save(load(path), tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == path.read_bytes()


def test_an_edit_changes_one_node_and_keeps_every_scale(tmp_path):
    path = path_of(tmp_path, QDQ)
    network, before = load(path), onnx.load(path)
    edited = set_parameters(network, layer_named(network, "conv").id, dilation=(2, 3))
    after = assert_written_rightly(edited, tmp_path / "edited.onnx")
    assert [node.name for node in after.graph.node if node not in before.graph.node] == ["conv"]
    assert operators(after) == operators(before)
    assert after.graph.initializer == before.graph.initializer
    assert not after.graph.value_info


def test_a_dequantized_tensor_may_feed_quantized_and_float_layers(tmp_path):
    graph = """(int8[1,3,8,8] x) => (int8[?,?,?,?] y, float[1,3,8,8] e) {
        xf = DequantizeLinear (x, s, z)
        [pool] p = AveragePool <kernel_shape=[3,3]> (xf)
        y = QuantizeLinear (p, t, u)
        e = Exp (xf)
    }"""
    path = path_of(tmp_path, graph)
    network = assert_read_rightly(path)
    assert assert_written_rightly(network, tmp_path / "saved.onnx") == onnx.load(path)
    edited = set_parameters(network, layer_named(network, "pool").id, stride=(2, 2))
    after = assert_written_rightly(edited, tmp_path / "edited.onnx")
    assert operators(after) == operators(onnx.load(path))
