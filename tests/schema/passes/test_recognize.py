from collections import Counter

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema import load, save
from atrous.schema.drawing.captions import caption
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.normalization import LayerNormalization
from atrous.schema.passes.recognize import Kind, composites
from atrous.schema.tensors import FLOAT32
from support.compare import assert_outputs_close
from support.composites import (
    BETA,
    GAMMA,
    attention,
    flax_layer_norm,
    gelu,
    keras_layer_norm,
    network_of,
    silu,
    torch_layer_norm,
)
from support.editing import run
from support.networks import SeededBuilder
from support.shared import SHARED, needs_shared


def relu6(x):
    return x.activation("BoundedReLu", 6.0, 0.0)


def tanh_gelu(x):
    return x * 0.5 * (((x + x**3 * 0.044715) * (2 / np.pi) ** 0.5).activation("TanH") + 1)


def channel_norm(x):
    return torch_layer_norm(x, 1, GAMMA[:5, None], BETA[:5, None])


# The formula, what it is, and whether one layer computes the same.
FORMS = [
    (silu, Kind.SILU, True),
    (lambda x: x / (x.unary("Neg").unary("Exp") + 1), Kind.SILU, True),
    (gelu, Kind.GELU, True),
    (lambda x: x * 0.5 + x * 0.5 * (x * 0.5**0.5).unary("Erf"), Kind.GELU, True),
    (tanh_gelu, Kind.GELU, True),
    (lambda x: x * relu6(x + 3) / 6, Kind.HARD_SWISH, True),
    (lambda x: x.activation("HardSigmoid", 1 / 6, 0.5) * x, Kind.HARD_SWISH, True),
    (lambda x: relu6(x + 3) * 0.1667 * x, Kind.HARD_SWISH, False),
    (torch_layer_norm, Kind.LAYER_NORM, True),
    (keras_layer_norm, Kind.LAYER_NORM, True),
    (flax_layer_norm, Kind.LAYER_NORM, True),
    (channel_norm, Kind.LAYER_NORM, False),
    (attention, Kind.ATTENTION, False),
]


def planned_steps(network, **options):
    session = Session(network, "cpu", threads=1, **options)
    inputs = sample_inputs(network)
    assert_outputs_close(session.run(inputs), run(network, inputs))
    return [step for step in session.program.steps if step.kind is not StepKind.GAP]


@pytest.mark.parametrize(("formula", "kind", "is_one_layer"), FORMS)
def test_a_composite_is_found_however_it_is_written(formula, kind, is_one_layer):
    network = network_of(formula)
    (found,) = composites(network)
    assert (found.kind, found.op is not None) == (kind, is_one_layer)
    assert found.result == network.output_layers[0].inputs[0]
    assert all(f"in {kind}" in caption(network, each).detail for each in found.layers)
    steps = planned_steps(network)
    # Attention is no layer, but the planner fuses its nodes.
    assert (len(steps) == 1) == (is_one_layer or kind is Kind.ATTENTION)
    assert {layer for step in steps for layer in step.layers} >= set(found.layers)


def unbiased(x):
    centred = x - x.mean()
    return centred / ((centred * centred).mean() * (8 / 7) + 1e-5).unary("Sqrt")


def eps_outside(x):
    centred = x - x.mean()
    return centred / ((centred * centred).mean().unary("Sqrt") + 1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x * (x * 1.702).activation("Sigmoid"),
        lambda x: x * x.activation("HardSigmoid", 0.2, 0.5),
        lambda x: x.activation("BoundedReLu", 1e4, -1e4) * x.activation("Sigmoid"),
        lambda x: x * (x * np.linspace(1, 1.1, 8)).activation("Sigmoid"),
        lambda x: [x * (gate := x.activation("Sigmoid")), gate],
        lambda x: x * ((x * x).mean() + 1e-5).unary("Rsqrt"),
        unbiased,
        eps_outside,
    ],
)
def test_what_only_looks_like_a_composite_is_none(formula):
    assert composites(network_of(formula)) == []


def test_a_kept_tensor_stops_its_composite_from_running_as_one_layer():
    network = network_of(gelu)
    inner = network[composites(network)[0].layers[1]].port()
    assert len(planned_steps(network, keep=[inner])) > 1


def test_a_new_gamma_is_noticed():
    network = network_of(torch_layer_norm)
    assert len(planned_steps(network)) == 1
    gamma = network[network[composites(network)[0].layers[-2]].inputs[1].layer]
    other = type(gamma)(gamma.name, type(gamma.op)(gamma.op.value * 2), id=gamma.id)
    assert len(planned_steps(network.with_layers(other))) == 1


@pytest.mark.parametrize("name", ["saved.tflite", "saved.armnn", "saved.onnx"])
def test_what_an_export_decomposes_is_recognized_again(name, tmp_path):
    def block(x):
        normal = x.then(LayerNormalization(), GAMMA, BETA)
        return attention(normal.then(Activation(Function.GELU))) + x

    network = network_of(block)
    save(network, tmp_path / name)
    read = load(tmp_path / name)
    assert Kind.ATTENTION in {each.kind for each in composites(read)}
    assert len(planned_steps(read)) <= len(planned_steps(network)) + 1


def test_compressed_weights_are_found():
    net = SeededBuilder()
    stored = net.constant(np.ones((4, 1, 1, 3), np.float16))
    weights = net.add(Dequantize(), stored, tensor=Tensor("", FLOAT32))
    network = net.returning(net.add(Convolution2d(), net.input((1, 4, 4, 3)), weights))
    (found,) = composites(network)
    assert (found.kind, found.inputs, found.result) == (Kind.COMPRESSED_WEIGHTS, (stored,), weights)


@needs_shared
@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("zoo/yolov8n.onnx", Kind.SILU, 57),
        ("zoo/yolov8n_int8_416.tflite", Kind.SILU, 57),
        ("zoo/deit_tiny.onnx", Kind.ATTENTION, 12),
        ("zoo/mobilevit_xxs.onnx", Kind.ATTENTION, 9),
        ("models/blazeface_fp16.tflite", Kind.COMPRESSED_WEIGHTS, 74),
        ("models/blazeface_fp16-armnn.armnn", Kind.COMPRESSED_WEIGHTS, 74),
    ],
)
def test_published_models(name, kind, count):
    assert Counter(each.kind for each in composites(load(SHARED / name)))[kind] == count
