import numpy as np
import pytest

from atrous.schema import ModelError, load
from atrous.schema.edits import Editor, Replace
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.passes.recognize import composites
from atrous.schema.tensors import INT8, UINT8
from support.composites import gelu, network_of, silu, torch_layer_norm
from support.editing import (
    assert_exports_rightly,
    assert_same_results,
    edited,
    op_of,
    residual_network,
    run,
    shape_of,
    types,
    value_of,
)
from support.networks import SeededBuilder, small_classifier
from support.random_networks import quantized
from support.shared import SHARED, needs_shared


def notes(network, command):
    edits = []
    Editor(network, on_edit=edits.append).apply(command)
    return edits[0].report.lines()


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("SiLU", silu),
        ("SWISH", silu),
        ("silu", lambda x: x.activation("SiLU")),
        ("gelu", gelu),
        ("GELU", lambda x: x.activation("GeluTanh")),
        ("hard_swish", lambda x: x * (x + 3).activation("BoundedReLu", 6, 0) / 6),
        ("LayerNorm", torch_layer_norm),
        ("exp", lambda x: x.unary("Exp")),
        ("Div", lambda x: x / 3),
    ],
)
def test_layers_and_composites_are_replaced_by_any_of_their_names(name, formula):
    network = network_of(lambda x: formula(formula(x) - 0.5))
    expected = network_of(lambda x: (x.activation("ReLu") - 0.5).activation("ReLu"))

    replaced = Replace(name, "relu").apply(network)

    assert sorted(types(replaced)) == sorted(types(expected))
    assert_same_results(expected, replaced, float32=0)
    assert notes(network, Replace(name, "relu")) == [f"Replaced 2 {name} by relu."]


def test_only_the_selection_is_replaced_and_keeps_its_names():
    network = edited(small_classifier(), "replace ReLu6 LeakyReLu stem* depthwise_relu a=0.25")
    assert op_of(network, "stem_relu") == Activation(Function.LEAKY_RELU, 0.25, 0)
    assert op_of(network, "depthwise_relu") == op_of(network, "stem_relu")
    assert op_of(network, "expand_relu").clamp == (0, 6)


def test_any_part_selects_a_composite():
    network = network_of(lambda x: silu(silu(x)))
    assert len(composites(edited(network, "replace SiLU ReLu @1"))) == 1


def test_windows_keep_their_geometry():
    original = residual_network()
    network = edited(
        original, "replace AveragePool MaxPool", "replace conv DepthwiseConvolution2d a_down"
    )
    assert (op_of(network, "pool").kind, op_of(network, "pool").size) == ("Max", (4, 4))
    assert shape_of(network, "a_down") == shape_of(original, "a_down")
    np.testing.assert_array_equal(
        value_of(network, "pool").ravel(), value_of(network, "b_add").max((0, 1, 2))
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replace SiLU ReLu", "the network has no SiLU to replace; it has Add, .*ReLu6"),
        ("replace ReLu6 ReLu stem", "the selection has no ReLu6"),
        ("replace ReLu6 Rellu", "did you mean ReLu"),
        ("replace Add ReLu", "add.*it reads 2, and ReLu takes 1"),
        ("replace ReLu6 Input", "cannot stand between"),
        ("replace ReLu6 ReLu slope=2", "no parameter 'slope'"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(ModelError, match=message):
        edited(small_classifier(), line)


@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize("new", ["ReLu", "HardSwish", "LeakyReLu", "Sigmoid", "TanH"])
@pytest.mark.parametrize("old", ["Sigmoid", "ReLu6"])
def test_a_quantized_network_follows_its_float_twin(old, new, dtype, tmp_path):
    net = SeededBuilder()
    x = net.relu6(net.conv(net.input((1, 8, 8, 3), name="x"), 3, 4, name="first"), "act")
    real = edited(net.returning(x), f"replace ReLu6 {old}")
    network = edited(quantized(real, dtype), f"replace {old} {new}")
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 8, 8, 3)).astype(np.float32)
    given, result = (network.info(find_layer(network, name).port()) for name in ("x", "act"))

    [y] = run(network, [given.from_real(x)])

    [expected] = run(edited(real, f"replace {old} {new}"), [x])
    np.testing.assert_allclose(result.to_real(y), expected, atol=0.06)
    assert_exports_rightly(network, tmp_path / "m.tflite")


@needs_shared
@pytest.mark.parametrize("name", ["yolov8n.onnx", "yolov8n_int8_224.tflite"])
def test_a_yolo_loses_every_silu_in_one_edit(name):
    network = load(SHARED / "zoo" / name)
    replaced = Replace("silu", "relu").apply(network)
    assert notes(network, Replace("silu", "relu"))[0] == "Replaced 57 silu by relu."
    assert len(replaced.listed) == len(network.listed) - 57
    assert not composites(replaced)
    assert not replaced.analysis.problems
