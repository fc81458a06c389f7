"""Faults that users have reported of other editors."""

import onnx
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from atrous.schema.diagnosis import apply_fix, find_problems
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.structure import remove_layers
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.passes.fold import fold
from support.compare import assert_outputs_close
from support.editing import assert_exports_rightly, run_in_own_runtime, through, types
from support.networks import SeededBuilder
from support.onnx_models import model_of, normal, stored


def test_space_to_batch_folds_into_one_dilated_convolution(tmp_path):
    net = SeededBuilder()
    x = net.add(SpaceToBatchNd(block=(2, 2), pads=(2, 2, 2, 2)), net.input((1, 12, 12, 3)))
    x = net.add(BatchToSpaceNd(block=(2, 2)), net.add(Convolution2d(), x, net.weights(4, 3, 3, 3)))
    x = net.add(Activation(), net.add(ElementwiseBinary(), x, net.weights(4)))
    before, after = tmp_path / "before.tflite", tmp_path / "after.tflite"
    original = through(net.returning(x), before)

    folded = through(fold(original), after)

    assert types(folded) == ["Input", "Convolution2d", "Activation", "Output"]
    op = folded.listed[1].op
    assert (op.dilation, op.padding) == ((2, 2), NamedPadding.SAME)
    assert folded.outputs[0].shape == (1, 12, 12, 4)
    inputs = sample_inputs(original)
    assert_outputs_close(run_in_own_runtime(after, inputs), run_in_own_runtime(before, inputs))
    assert types(through(original, after)) == types(load(before))


def test_stored_shapes_follow_the_removal_of_a_pool(tmp_path):
    graph = """(float[1,3,32,32] x) => (float[1,4,16,16] y) {
        pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        mixed = Conv<pads=[1,1,1,1]>(pooled, w)
        y = Relu(mixed)
    }"""
    model = onnx.shape_inference.infer_shapes(model_of(graph, w=normal(4, 3, 3, 3)))
    assert len(model.graph.value_info) == 2
    network = load(stored(tmp_path, model))

    network = remove_layers(network, [network.listed[1].id])

    assert network.outputs[0].shape == (1, 4, 32, 32)
    assert_exports_rightly(network, tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    graph = onnx.load(tmp_path / "out.onnx").graph
    for record in (*graph.value_info, *graph.output):
        assert [size.dim_value for size in record.type.tensor_type.shape.dim] == [1, 4, 32, 32]


def test_a_constant_reshape_is_flagged_when_the_input_shrinks(tmp_path):
    net = SeededBuilder()
    x = net.conv(net.input((1, 32, 32, 3)), 3, 4, stride=(2, 2))
    network = through(net.returning(net.add(Reshape((1, 256, 4)), x)), tmp_path / "in.tflite")

    smaller = set_input_shapes(network, ["1,24,24,3"])

    [problem] = find_problems(smaller)
    assert isinstance(smaller[problem.layer].op, Reshape)
    assert (problem.warning, problem.fix.label) == (False, "Reshape to [1,144,4]")
    with pytest.raises(ModelError, match="Reshape"):
        save(smaller, tmp_path / "out.tflite")
    fixed = apply_fix(smaller, problem.fix)
    assert fixed.outputs[0].shape == (1, 144, 4)
    assert_exports_rightly(fixed, tmp_path / "out.tflite")
