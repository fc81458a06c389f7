"""Tables of bytes, dynamic quantization, and the products of streaming and 16x8 models."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu.lowering import chains
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema import load
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Concat
from atrous.schema.tensors import FLOAT32, INT8, INT16, INT64, UINT8, Quantization
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.onnx_models import integers, model_of, normal, run_in_onnxruntime, stored
from support.random_networks import quantized

EVERY_BYTE = np.arange(1003).astype(np.uint8)


def kernels(session):
    assert StepKind.NUMPY not in {step.kind for step in session.program.steps}
    return [step.kernel for step in session.program.steps if step.layers]


def silu(net, x):
    return net.add(ElementwiseBinary(Binary.MUL), x, net.add(Activation(Function.SIGMOID), x))


@pytest.mark.parametrize("kind", [INT8, UINT8])
def test_a_chain_through_floats_is_one_table(kind):
    net, quantization = SeededBuilder(), Quantization.per_tensor(0.03, 9)
    x = net.add(Dequantize(), net.input((1003,), kind, quantization), tensor=Tensor("", FLOAT32))
    y = net.add(ElementwiseBinary(Binary.SUB), net.constant(np.float32([0.3])), silu(net, x))
    network = net.returning(net.add(Quantize(), y, tensor=Tensor("", kind, quantization)))
    session, inputs = Session(network), [EVERY_BYTE.view(kind)]
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs), steps=0)
    assert kernels(session) == ["look-up 8-bit"]
    assert not session.program.removed


def test_a_product_of_two_tensors_is_no_table():
    net = SeededBuilder()
    x, y = net.input((40,)), net.input((40,))
    network = quantized(
        net.returning(net.add(ElementwiseBinary(Binary.MUL), silu(net, x), y)), INT8
    )
    session, inputs = Session(network), sample_inputs(network)
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
    assert kernels(session) == ["look-up 8-bit", "element-wise 8-bit"]


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("kind", [INT8, UINT8])
def test_a_table_after_a_product_changes_no_bit(kind, by_rows, monkeypatch):
    monkeypatch.setattr(chains, "pays", lambda *_: by_rows)
    monkeypatch.setattr(chains, "_BAND", 4096)
    net = SeededBuilder()
    wide = silu(net, net.conv(net.input((1, 31, 17, 5)), 5, 70, 1))
    middle = net.add(Activation(Function.HARD_SWISH), net.depthwise(wide, 70))
    parts = [silu(net, net.conv(middle, 70, 150, 1))]
    parts.append(silu(net, net.conv(parts[0], 150, 19, 1)))
    network = quantized(net.returning(net.add(Concat(3), *parts)), kind)
    # The last part is written straight into the whole, whose scale it has.
    last, whole = network[parts[1].layer], network.output_layers[0].inputs[0]
    network = network.with_layers(replace(last, outputs=network[whole.layer].outputs))
    inputs = sample_inputs(network)
    apart = Session(network, keep=[port for layer in network.order for port in layer.ports])
    for threads in (1, 3):
        session = Session(network, threads=threads)
        assert_outputs_close(session.run(inputs), apart.run(inputs), steps=0)
        assert len(kernels(session)) == 5
        assert sum("by rows" in each for each in kernels(session)) == 3 * by_rows


def matching_onnxruntime(folder, graph, inputs, **constants):
    """The kernels that ran."""
    path = stored(folder, model_of(graph, 20, **constants))
    expected = Session(load(path), "reference").run(inputs)
    # Without VNNI, ONNX Runtime's sums of unsigned times signed bytes saturate.
    if "w" not in constants or constants["w"].dtype == UINT8:
        assert_outputs_close(expected, run_in_onnxruntime(path, inputs))
    for threads in (1, 3):
        session = Session(load(path), threads=threads)
        session.run([~each if each.dtype.kind in "iu" else -each for each in inputs])
        assert_outputs_close(session.run(inputs), expected)
    return kernels(session)


@pytest.mark.parametrize("weight_type", [INT8, UINT8])
@pytest.mark.parametrize("seed", range(6))
def test_a_dynamically_quantized_dense_layer_is_one_product(tmp_path, seed, weight_type):
    rows, depth, units = np.random.default_rng(seed).integers(1, (60, 400, 90))
    each = (units,) if seed % 2 else ()
    used = matching_onnxruntime(
        tmp_path,
        f"""(float[2,{rows},{depth}] x) => (float[2,{rows},{units}] y) {{
            codes, scale, zero = DynamicQuantizeLinear (x)
            sums = MatMulInteger (codes, w, zero, w0)
            real = Cast <to = 1> (sums)
            both = Mul (scale, s)
            scaled = Mul (real, both)
            biased = Add (b, scaled)
            y = {("Relu", "Gelu", "Identity")[seed % 3]} (biased)
        }}""",
        [normal(2, rows, depth) + seed - 2],
        w=integers(weight_type, depth, units),
        w0=np.full(each, 0 if weight_type == INT8 else 101, weight_type),
        s=np.asarray(np.abs(normal(*each)) / 500),
        b=normal(units),
    )
    assert used[-1].startswith("gemm, dynamic 8-bit")
    assert used.count("dynamic 8-bit") == 1


@pytest.mark.parametrize(("name", "kind"), [("uint8", UINT8), ("int8", INT8)])
def test_integer_sums_are_exact(tmp_path, name, kind):
    """These are too large for float32."""
    x, w = integers(kind, 7, 3001) | 0x70, integers(INT8, 3001, 33) & 0x7F
    graph = f"({name}[7,3001] x, {name} z) => (int32[7,33] y) {{ y = MatMulInteger (x, w, z) }}"
    (used,) = matching_onnxruntime(tmp_path, graph, [x, np.array(5, kind)], w=w)
    assert used.startswith("gemm, dynamic 8-bit")


def test_a_product_of_two_computed_tensors_of_bytes(tmp_path):
    graph = """(uint8[3,9,258] a, uint8[3,258,20] b, uint8 z) => (int32[3,9,20] y)
        { y = MatMulInteger (a, b, z, z) }"""
    inputs = [integers(UINT8, 3, 9, 258), integers(UINT8, 3, 258, 20), np.array(1, UINT8)]
    assert matching_onnxruntime(tmp_path, graph, inputs)[-1] == "gemm, through float32"


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (40, 1), (12, 2), (24, 24)])
def test_integer_convolutions_pad_with_the_computed_zero_point(tmp_path, channels, groups):
    used = matching_onnxruntime(
        tmp_path,
        f"""(float[1,{channels},19,14] x) => (float[1,24,10,7] y) {{
            codes, scale, zero = DynamicQuantizeLinear (x)
            sums = ConvInteger <group = {groups}, pads = [1,1,1,1], strides = [2,2]>
                (codes, w, zero, w0)
            real = Cast <to = 1> (sums)
            both = Mul (scale, s)
            y = Mul (real, both)
        }}""",
        [normal(1, channels, 19, 14) + 1],
        w=integers(UINT8, 24, channels // groups, 3, 3),
        w0=np.uint8(140),
        s=np.abs(normal(24, 1, 1)),
    )
    wanted = "depthwise, through float32" if groups == channels else "gemm, dynamic 8-bit"
    assert any(each.startswith(wanted) for each in used)


@pytest.mark.parametrize("numbers", [FLOAT32, INT8])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "pads"),
    [
        (3, 1, 1, (1, 1)),
        (5, 2, 1, (0, 3)),
        (3, 1, 4, (8, 0)),
        (10, 1, 1, (0, 0)),
        (23, 1, 1, (0, 0)),
    ],
)
def test_a_depthwise_convolution_down_one_column(kernel, stride, dilation, pads, numbers):
    net = SeededBuilder()
    op = DepthwiseConvolution2d((stride, 1), (dilation, 1), (*pads, 0, 0))
    weights = net.weights(1, kernel, 1, 43, fan_in=kernel)
    network = net.returning(net.add(op, net.input((2, 23, 1, 43)), weights, net.weights(43)))
    network = network if numbers == FLOAT32 else quantized(network, numbers)
    session, inputs = Session(network, threads=2), sample_inputs(network)
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
    assert [each.split()[0] for each in kernels(session)] == ["depthwise"]


def test_sixteen_bit_activations_with_eight_bit_weights():
    net, steps = SeededBuilder(), Quantization.per_tensor(2**-12)
    scales = np.linspace(0.001, 0.002, 20, dtype=np.float32)

    def constant(array, scales):
        quantization = Quantization(tuple(scales.tolist()), (0,) * 20, 0)
        return net.add(Constant(array), tensor=Tensor("", array.dtype, quantization))

    weights = constant(integers(INT8, 20, 3, 3, 7), scales)
    bias = constant(integers(INT64, 20) * 1000, scales * steps.scale)
    x = net.input((1, 9, 9, 7), INT16, steps)
    y = net.add(Convolution2d(), x, weights, bias, tensor=Tensor("", INT16, steps))
    network = net.returning(net.add(Activation(Function.RELU), y))
    session, inputs = Session(network), [integers(INT16, 1, 9, 9, 7) * 8]
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
    assert [each.split(", ")[1] for each in kernels(session)] == ["through float32"]
