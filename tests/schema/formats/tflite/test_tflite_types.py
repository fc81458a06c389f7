"""Edits and conversions keep number types, and the file's versions say what it needs."""

import pickle

import numpy as np
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from atrous.schema.diagnosis.targets import target_warnings
from atrous.schema.edits import commands
from atrous.schema.formats.tflite import legalize
from atrous.schema.layers.boundary import Opaque
from support.compare import assert_outputs_close
from support.onnx_models import model_of, run_in_onnxruntime, stored
from support.tflite_models import (
    Model,
    assert_written_rightly,
    edited,
    metadata,
    normal,
    operators,
    record,
    run,
    run_in_litert,
    schema,
    tree,
    unpacked,
    versions,
)

SCALES = np.linspace(0.001, 0.002, 16, dtype=np.float32)
WEIGHTED = {
    "CONV_2D": ("Conv2DOptions", (16, 3, 3, 16), 0),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", (1, 3, 3, 16), 3),
    "FULLY_CONNECTED": ("FullyConnectedOptions", (16, 576), 0),
}
EDITS = [
    ("CONV_2D", "filters=8"),
    ("CONV_2D", "kernel=5"),
    ("CONV_2D", "padding=0,2,1,0"),
    ("DEPTHWISE_CONV_2D", "depth_multiplier=2"),
    ("DEPTHWISE_CONV_2D", "padding=0,2,1,0"),
    ("FULLY_CONNECTED", "filters=8"),
]


def with_int8_weights(name, dtype, bias_type="int64", zero=0, **options):
    """One layer, 'layer', whose data is int16 or float32."""
    (table, shape, axis), model = WEIGHTED[name], Model()
    scale = 2**-12 if dtype == "int16" else None
    values = (normal(*shape) * 30).clip(-127, 127).astype(np.int8)
    weights = model.constant(values, scale=SCALES, axis=axis)
    if scale:
        bias = model.constant((normal(16) * 1e5).astype(bias_type), scale=SCALES * scale)
    else:
        bias = model.constant(normal(16))
    if "CONV" in name:
        options |= {"strideH": 1, "strideW": 1}
    x = model.input((1, 6, 6, 16), dtype, scale, zero)
    y = model.tensor(None, dtype, scale and 2**-10, name="layer")
    model.main.outputs.append(model.add(name, [x, weights, bias], record(table, **options), to=y))
    return model


def tensor_types(path):
    names = {number: name for name, number in vars(schema.TensorType).items()}
    return {names[each.type] for each in unpacked(path).subgraphs[0].tensors}


@pytest.mark.parametrize(("name", "setting"), EDITS)
def test_an_edited_16x8_layer_stays_16x8(name, setting, tmp_path):
    network = edited(load(with_int8_weights(name, "int16").saved(tmp_path)), "layer", setting)
    saved = assert_written_rightly(network, tmp_path)
    assert "FLOAT32" not in tensor_types(saved)
    assert not legalize(network).notes
    wanted = {"CONV_2D": 4, "DEPTHWISE_CONV_2D": 5, "FULLY_CONNECTED": 7, "PAD": 3}
    assert versions(saved).items() <= wanted.items()


def test_the_option_for_the_bias_type_follows_a_new_bias(tmp_path):
    model = with_int8_weights(
        "CONV_2D", "int16", "int32", quantizedBiasType=schema.TensorType.INT32
    )
    network = edited(load(model.saved(tmp_path)), "layer", "filters=8")
    (operator,) = unpacked(assert_written_rightly(network, tmp_path)).subgraphs[0].operators
    assert operator.builtinOptions.quantizedBiasType == schema.TensorType.INT64


@pytest.mark.parametrize(("name", "setting"), EDITS)
def test_an_edited_dynamic_range_layer_keeps_int8_weights(name, setting, tmp_path):
    given, saved = with_int8_weights(name, "float32").saved(tmp_path), tmp_path / "saved.tflite"
    network = edited(load(given), "layer", setting)
    assert save(network, saved) == []
    assert set(operators(saved)) - {"PAD"} == {name}
    assert "INT8" in tensor_types(saved)
    wanted = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 12}
    assert versions(saved)[name] == wanted[name]
    assert setting != "filters=8" or saved.stat().st_size < 0.7 * given.stat().st_size
    inputs = sample_inputs(network)  # which LiteRT rounds to 8 bits
    assert_outputs_close(run_in_litert(saved, inputs), run(network, inputs), float32=0.02)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_compressed_weights_stay_compressed(dtype, tmp_path):
    model, scale = Model(), 0.01 if dtype == "int8" else None
    weights = model.constant((normal(32, 3, 3, 16) * 20).astype(dtype), scale=scale)
    inputs = [model.input((1, 6, 6, 16)), model.add("DEQUANTIZE", [weights], version=3), normal(32)]
    options = record("Conv2DOptions", strideH=1, strideW=1)
    given = model.saved(tmp_path, model.add("CONV_2D", inputs, options, to=model.tensor(name="c")))
    saved = assert_written_rightly(edited(load(given), "c", "filters=16"), tmp_path)
    assert operators(saved) == ["DEQUANTIZE", "CONV_2D"]
    assert saved.stat().st_size < 0.7 * given.stat().st_size


def test_a_layer_without_an_integer_kernel_is_named(tmp_path):
    network = load(with_int8_weights("CONV_2D", "int16").saved(tmp_path))
    network = commands.Insert("Elu", "layer").apply(network)
    (note,) = legalize(network).notes
    assert "float32" in note
    assert "(Activation, @2)" in note
    assert "CONV_2D" in operators(assert_written_rightly(network, tmp_path))[0]


def test_widened_4_bit_weights_are_named(tmp_path):
    model = with_int8_weights("CONV_2D", "float32")
    model.main.tensors[0].type = schema.TensorType.INT4
    network = load(model.saved(tmp_path))
    assert not legalize(edited(network, "layer", "stride=2")).notes
    assert "4-bit" in legalize(edited(network, "layer", "filters=8")).notes[0]


@pytest.mark.parametrize(
    ("setting", "wanted"), [("stride=2", "1.14.0"), ("dilation=2", "1.12.0"), (None, "1.14.0")]
)
def test_the_oldest_runtime_follows_the_operators(setting, wanted, tmp_path):
    model = Model()
    options = record("DepthwiseConv2DOptions", strideH=1, strideW=1, depthMultiplier=1)
    inputs = [model.input((1, 8, 8, 3)), normal(1, 3, 3, 3), normal(3)]
    y = model.add("DEPTHWISE_CONV_2D", inputs, options, to=model.tensor(name="layer"))
    stated = model.buffer(b"1.14.0".ljust(16, b"\0"))
    model.root.metadata = [record("Metadata", name="min_runtime_version", buffer=stated)]
    network = load(model.saved(tmp_path, y))
    saved = assert_written_rightly(
        edited(network, "layer", setting) if setting else network, tmp_path
    )
    assert metadata(saved) == {"min_runtime_version": wanted.encode().ljust(16, b"\0")}


def test_a_newer_operator_raises_the_oldest_runtime(tmp_path):
    model = with_int8_weights("CONV_2D", "int16")
    stated = model.buffer(b"2.3.0")
    model.root.metadata = [record("Metadata", name="min_runtime_version", buffer=stated)]
    network = edited(load(model.saved(tmp_path)), "layer", "padding=0,2,1,0")
    assert (
        metadata(assert_written_rightly(network, tmp_path))["min_runtime_version"][:6] == b"2.4.0\0"
    )


@pytest.mark.parametrize("zero", [np.int16(0), np.int16(-3000), np.int16(-32768), np.uint16(9000)])
def test_16_bit_zero_points_round_and_saturate_as_in_onnx(zero, tmp_path):
    graph = """(float[1,2,4,4] x) => (float[1,2,4,4] y) {
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
        w = DequantizeLinear(wq, ws)  c = Conv(xd, w)
        cq = QuantizeLinear(c, s, z)  y = DequantizeLinear(cq, s, z) }"""
    weights = np.int8([-25, 119, -20, -17]).reshape(2, 2, 1, 1)
    source = stored(tmp_path, model_of(graph, opset=21, s=5e-5, z=zero, wq=weights, ws=0.005))
    inputs = [normal(1, 2, 4, 4)]
    expected = run_in_onnxruntime(source, inputs)
    two_steps = 1.01e-4 / np.abs(expected[0]).max()
    assert_written_rightly(load(source), tmp_path, inputs, expected, float32=two_steps)
    assert ("float32" in " ".join(legalize(load(source)).notes)) == bool(zero)


def test_an_int16_input_keeps_its_integers_and_says_what_became_of_its_zero_point(tmp_path):
    network = load(with_int8_weights("CONV_2D", "int16", zero=500).saved(tmp_path))
    assert list(legalize(network).warnings.values()) == [
        "it takes int16 tensors only with zero point 0"
    ]
    network = edited(network, "layer", "filters=8")
    assert "zero point as 0, not 500" in " ".join(legalize(network).notes)
    assert_written_rightly(network, tmp_path)


def test_a_scalar_uint8_constant_becomes_int8(tmp_path):
    graph = """(float[1,3,4,4] x) => (float[1,2,4,4] y) {
        xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
        w = DequantizeLinear(wq, s)  c = Conv(xd, w)
        cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
        k = DequantizeLinear(kq, s, z)  m = Mul(cd, k)
        mq = QuantizeLinear(m, s, z)  y = DequantizeLinear(mq, s, z) }"""
    weights = (normal(2, 3, 1, 1) * 20).astype(np.int8)
    source = stored(
        tmp_path, model_of(graph, s=0.03, z=np.uint8(120), wq=weights, kq=np.uint8(140))
    )
    inputs = [normal(1, 3, 4, 4)]
    (expected,) = run_in_onnxruntime(source, inputs)
    one_step = 0.0301 / np.abs(expected).max()
    assert_written_rightly(load(source), tmp_path, inputs, [expected], float32=one_step)


def compiled_by_vela():
    model = Model()
    stream, scratch = model.constant(np.arange(8, dtype=np.uint8)), model.tensor((64,), "uint8")
    x, y = model.input((1, 4), "int8", 0.1), model.tensor((1, 4), "int8", 0.1, name="y")
    model.main.outputs.append(model.add("ethos-u", [stream, scratch, scratch, x], to=y))
    return model


def test_an_ethos_u_operator_is_opaque_and_keeps_its_scratch_memory(tmp_path):
    given, saved = compiled_by_vela().saved(tmp_path), tmp_path / "saved.tflite"
    network = load(given)
    assert [each.op.kind for each in network.order if isinstance(each.op, Opaque)] == ["ethos-u"]
    assert "'ethos-u' needs its own delegate" in target_warnings(network, "litert")[0].message
    save(network, saved)
    assert tree(unpacked(saved)) == tree(unpacked(given))
    save(commands.Insert("ReLu", "@2").apply(network), saved)
    assert operators(saved) == ["CUSTOM", "RELU"]
    assert unpacked(saved).subgraphs[0].operators[0].inputs.tolist() == [0, 1, 1, 2]


def test_a_pickled_network_saves_the_same(tmp_path):
    network = load(with_int8_weights("CONV_2D", "float32").saved(tmp_path))
    for name, each in (("first", network), ("second", pickle.loads(pickle.dumps(network)))):
        save(edited(each, "layer", "filters=8"), tmp_path / f"{name}.tflite")
    assert (tmp_path / "first.tflite").read_bytes() == (tmp_path / "second.tflite").read_bytes()
