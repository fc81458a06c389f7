"""A quantized network obeys its target's rules, as the real runtimes judge them."""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from atrous.engine import RunConfig, Session, Workload
from atrous.engine.accuracy import Samples, evaluate
from atrous.engine.compress import Precision, quantize
from atrous.engine.export import export
from atrous.engine.profiling import profile
from atrous.schema import load, save
from atrous.schema.edits import ConvertLayout
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reduction import Mean
from support.calibration import real_outputs, samples_for, small_detector, sqnr
from support.devices import needs_micro, needs_vela
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, SHARED, needs_shared, run_in_armnn


def awkward():
    """Layers that no integer kernel takes as they stand, and a join of a fixed scale."""
    net = SeededBuilder()
    x = net.input((1, 8, 8, 3), name="input")
    x = net.add(ElementwiseBinary(Binary.DIV), x, net.constant(np.float32(2)))
    x = net.add(Activation(), net.conv(x, 3, 8))
    statistics = (net.constant(net.random.uniform(0.5, 1, 8).astype(np.float32)) for _ in range(4))
    x = net.add(BatchNormalization(), net.add(Pooling2d(), x), *statistics)
    gate = net.conv(net.add(Mean((1, 2), keep_dims=True), x), 8, 8, 1)
    gate = net.add(Activation(Function.HARD_SIGMOID, 1 / 6, 0.5), gate)
    x = net.add(Activation(Function.SILU), net.add(ElementwiseBinary(Binary.MUL), x, gate))
    x = net.add(Concat(-1), net.add(Activation(Function.SIGMOID), x), x)
    return net.returning(net.add(Activation(Function.BOUNDED_RELU, 2, -0.5), net.conv(x, 16, 4)))


NETWORKS = {
    "classifier": small_classifier(16),
    "channels first": ConvertLayout("NCHW").apply(small_classifier(16)),
    "awkward": awkward(),
    "detector": small_detector(1),
}


@pytest.fixture(scope="module", params=NETWORKS)
def case(request, tmp_path_factory):
    network = NETWORKS[request.param]
    samples = samples_for(tmp_path_factory.mktemp("calibration"), network, 12)
    return network, quantize(network, "int8", samples).network, samples


def float_operators(path):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=plain)
    floats = {x["index"] for x in interpreter.get_tensor_details() if x["dtype"] == np.float32}
    operators = interpreter._get_ops_details()
    return [x["op_name"] for x in operators if floats & {*x["inputs"], *x["outputs"]}]


def optimized_operators(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = optimized = str(path.with_suffix(".optimized.onnx"))
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(optimized).graph.node)


def test_as_tflite_only_its_ends_are_float(case, tmp_path):
    network, quantized, samples = case
    save(quantized, tmp_path / "q.tflite")
    assert float_operators(tmp_path / "q.tflite") == ["QUANTIZE", "DEQUANTIZE"]
    found = real_outputs(quantized, samples, Session(quantized, "litert", 1).run)
    assert sqnr(real_outputs(network, samples), found) > 25


@needs_micro
def test_tflite_micro_runs_it(case, tmp_path):
    from tflite_micro import runtime

    network, quantized, samples = case
    save(quantized, tmp_path / "q.tflite")
    interpreter = runtime.Interpreter.from_file(str(tmp_path / "q.tflite"), arena_size=2**20)

    def run(inputs):
        interpreter.set_input(inputs[0], 0)
        interpreter.invoke()
        return [interpreter.get_output(0).copy()]

    assert sqnr(real_outputs(network, samples), real_outputs(quantized, samples, run)) > 25


@needs_vela
def test_vela_puts_all_but_its_ends_on_the_npu(case):
    _, quantized, _ = case
    found = profile(Workload(quantized, RunConfig("ethos-u", device="u55-128")))
    left = [quantized[each.layer].op.type_name for each in found.fallbacks]
    assert sorted(left) == ["Dequantize", "Quantize"]


def test_onnx_runtime_fuses_it(case, tmp_path):
    network, quantized, samples = case
    save(quantized, tmp_path / "q.onnx")
    operators = optimized_operators(tmp_path / "q.onnx")
    in_float = {"Conv", "Gemm", "MatMul", "Add", "Mul", "Sigmoid", "Softmax", "ReduceMean", "Relu"}
    assert in_float.isdisjoint(operators), operators
    assert operators["QLinearConv"] >= 3
    found = real_outputs(quantized, samples, Session(quantized, "onnxruntime", 1).run)
    assert sqnr(real_outputs(network, samples), found) > 25


def test_weights_that_meet_large_codes_do_not_saturate_in_a_default_session(tmp_path):
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 16)), 16, 16, name="first")
    x = net.relu6(net.conv(x, 16, 16, name="after_signed"))
    network = net.returning(net.conv(x, 16, 16, name="after_relu"))
    samples = samples_for(tmp_path / "samples", network)
    quantized = quantize(network, Precision.INT8, samples).network
    save(quantized, path := tmp_path / "q.onnx")
    written = load(path)
    weights = (each.input(1) for each in written.listed if each.op.type_name == "Convolution2d")
    assert [written.info(each).dtype.name for each in weights] == ["uint8", "uint8", "int8"]
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    found = real_outputs(quantized, samples, lambda inputs: session.run(None, {name: inputs[0]}))
    assert sqnr(real_outputs(quantized, samples), found) > 35


@needs_shared
def test_onnx_runtime_fuses_a_converted_mobilenet(tmp_path):
    save(load(MODELS / "mobilenet_v2_int8.tflite"), tmp_path / "q.onnx")
    operators = optimized_operators(tmp_path / "q.onnx")
    assert (operators["QLinearConv"], operators["QLinearAdd"]) == (53, 10)
    others = {name for name in operators if not name.startswith("QLinear")}
    assert others <= {"Transpose", "Reshape", "QuantizeLinear", "DequantizeLinear"}
    assert operators["QuantizeLinear"] + operators["DequantizeLinear"] <= 4


@needs_shared
@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_the_real_arm_nn_runs_it(case, release, tmp_path):
    network, quantized, samples = case
    save(quantized, tmp_path / "q.armnn", release)
    one = samples.only(samples.names[:1])

    def run(inputs):
        return run_in_armnn(tmp_path / "q.armnn", release, load(tmp_path / "q.armnn"), inputs)

    assert sqnr(real_outputs(network, one), real_outputs(quantized, one, run)) > 25


@pytest.mark.parametrize("suffix", [".tflite", ".onnx", ".armnn"])
@pytest.mark.parametrize("precision", Precision)
def test_each_precision_goes_from_each_format_to_a_verified_file(precision, suffix, tmp_path):
    save(NETWORKS["classifier"], source := tmp_path / f"float{suffix}")
    if suffix == ".onnx":  # as exporters write it, with the type of every tensor
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load(source)), source)
    network = load(source)
    samples = samples_for(tmp_path / "calibration", network, 6)
    report = export(quantize(network, precision, samples).network, path := tmp_path / f"q{suffix}")
    assert report.verified, report.lines()
    written = load(path)
    assert [x.name for x in (*written.inputs, *written.outputs)] == ["input", "output"]
    assert sqnr(real_outputs(network, samples), real_outputs(written, samples)) > 28
    if suffix == ".armnn" and SHARED.is_dir():
        one = samples.only(samples.names[:1])
        found = real_outputs(written, one, partial(run_in_armnn, path, "23.08", written))
        assert sqnr(real_outputs(network, one), found) > 28
    if suffix == ".tflite" and precision.activations is not None:
        assert float_operators(path) == ["QUANTIZE", "DEQUANTIZE"]


@needs_shared
def test_resnet8_keeps_its_accuracy_in_litert():
    network = load(MODELS / "tiny_resnet8_f32.tflite")
    calibration, _ = Samples(SHARED / "data" / "cifar10-calibration", network, "raw").split(64)
    quantized = quantize(network, "int8", calibration).network
    test, _ = Samples(SHARED / "data" / "cifar10-test", network, "raw").split(300)
    found = evaluate(Workload(quantized, RunConfig("litert", 1)), test, reference=network)
    assert found.score > 0.97
