"""Saving to ONNX what was read from it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

from atrous.schema import load, save
from atrous.schema.diagnosis import fix_all
from atrous.schema.edits import structure
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.formats.onnx import container
from atrous.schema.formats.onnx.protos import stored_shape
from atrous.schema.ir.graph import Use
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.fold import fold
from atrous.schema.passes.layout.convert import convert_layout
from support.compare import assert_outputs_close
from support.onnx_models import (
    assert_written_rightly,
    attributes,
    layer_named,
    model_of,
    normal,
    operators,
    run,
    run_in_onnxruntime,
    stored,
)

CLASSIFIER = """(float[{batch},3,{side},{side}] x) => (float[{batch},5] y) {{
    [pool] p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x)
    [conv] c = Conv <dilations=[1,1], pads=[1,1,1,1]> (p, w, b)
    [norm] n = BatchNormalization (c, b, b, b, variance)
    [relu] r = Relu (n)
    [mean] g = GlobalAveragePool (r)
    [flatten] f = Flatten (g)
    [product] m = MatMul (f, dense)
    [bias] d = Add (m, offset)
    [softmax] y = Softmax (d)
}}"""


def classifier(batch=1, side=32, opset=17):
    model = model_of(
        CLASSIFIER.format(batch=batch, side=side),
        opset,
        w=normal(4, 3, 3, 3),
        b=normal(4),
        variance=normal(4) ** 2 + 1,
        dense=normal(4, 5),
        offset=normal(5),
        unused=normal(2),
    )
    model.doc_string, model.producer_name = "About the model", "a framework"
    model.graph.node[1].doc_string = "About the node"
    helper.set_model_props(model, {"labels": "cat,dog"})
    return onnx.shape_inference.infer_shapes(model)


def edited(network, name, *settings):
    return apply_settings(network, layer_named(network, name).id, settings)


def shapes(model):
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    return {each.name: stored_shape(each.type) for each in values}


def changed_nodes(before, after):
    return [node for node in after.graph.node if node not in before.graph.node]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "saved.onnx"


@pytest.mark.parametrize("sizes", [(1, 32), ("N", "side"), ("?", 32)])
def test_an_unedited_save_is_the_same_file(sizes, tmp_path, out):
    path = stored(tmp_path, classifier(*sizes))
    assert save(load(path), out) == []
    assert out.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 21])
def test_an_edit_patches_its_node_alone(opset, tmp_path, out):
    before = classifier(opset=opset)
    after = assert_written_rightly(
        edited(load(stored(tmp_path, before)), "conv", "dilation=3,2"), out
    )
    (node,) = changed_nodes(before, after)
    assert (node.name, node.doc_string, node.input) == ("conv", "About the node", ["p", "w", "b"])
    assert attributes(node) == {"dilations": [3, 2], "pads": [3, 2, 3, 2]}
    before.graph.node[1].CopyFrom(node)
    assert after == before


def test_removing_a_pool_updates_the_stored_shapes(tmp_path, out):
    network = load(stored(tmp_path, classifier()))
    assert shapes(classifier())["c"] == (1, 4, 16, 16)
    after = assert_written_rightly(
        structure.remove_layers(network, [layer_named(network, "pool").id]), out
    )
    assert shapes(after)["c"] == (1, 4, 32, 32)
    assert "p" not in shapes(after)


def test_dynamic_dimensions_stay_dynamic_after_an_edit(tmp_path, out):
    network = edited(load(stored(tmp_path, classifier("N", "side"))), "conv", "stride=2")
    stated = shapes(assert_written_rightly(network, out, [normal(3, 3, 18, 18)]))
    assert (stated["x"], stated["y"]) == (("N", 3, "side", "side"), ("N", 5))
    assert [isinstance(size, str) for size in stated["c"]] == [True, False, True, True]


def test_fixing_dynamic_dimensions_fixes_the_stored_shapes(tmp_path, out):
    network = set_input_shapes(load(stored(tmp_path, classifier("N", "side"))), ["2,3,20,20"])
    stated = shapes(assert_written_rightly(network, out))
    assert (stated["x"], stated["c"], stated["y"]) == ((2, 3, 20, 20), (2, 4, 10, 10), (2, 5))


def test_a_named_padding_follows_the_input_size_into_the_file(tmp_path, out):
    graph = """(float[1,3,8,8] x) => (float[1,4,4,4] y) {
        y = Conv <strides=[2,2], pads=[0,0,1,1]> (x, w)
    }"""
    network = load(stored(tmp_path, model_of(graph, w=normal(4, 3, 3, 3))))
    after = assert_written_rightly(set_input_shapes(network, ["1,3,9,9"]), out)
    assert attributes(after.graph.node[0])["pads"] == [1, 1, 1, 1]


def test_dilating_a_same_convolution_writes_explicit_pads(tmp_path, out):
    graph = (
        '(float[1,1,19,14] x) => (float[1,1,19,14] y) { y = Conv <auto_pad="SAME_UPPER"> (x, w) }'
    )
    network = load(stored(tmp_path, model_of(graph, w=normal(1, 1, 3, 3))))
    after = assert_written_rightly(edited(network, "y", "dilation=3,2"), out)
    assert attributes(after.graph.node[0]) == {"dilations": [3, 2], "pads": [3, 2, 3, 2]}
    strided = assert_written_rightly(edited(network, "y", "stride=2"), out)
    assert attributes(strided.graph.node[0])["auto_pad"] == b"SAME_UPPER"


def test_a_1d_convolution_stays_1d(tmp_path, out):
    graph = "(float[1,3,20] x) => (float[1,4,20] y) { [conv] y = Conv <pads=[1,1]> (x, w) }"
    network = load(stored(tmp_path, model_of(graph, w=normal(4, 3, 3))))
    (node,) = assert_written_rightly(edited(network, "conv", "dilation=4"), out).graph.node
    assert (node.input, attributes(node)) == (["x", "w"], {"dilations": [4], "pads": [4, 4]})


def test_edited_weights_keep_their_name_and_place(tmp_path, out):
    before = classifier()
    network = load(stored(tmp_path, before))
    weights = network[layer_named(network, "product").inputs[1].layer]
    doubled = replace(weights, op=Constant(weights.op.value * 2))
    after = assert_written_rightly(network.with_layers(doubled), out)
    assert after.graph.node == before.graph.node
    assert [each.name for each in after.graph.initializer] == [
        each.name for each in before.graph.initializer
    ]
    assert after.graph.initializer[3] != before.graph.initializer[3]


def test_folding_drops_the_weights_that_it_used_up(tmp_path, out):
    after = assert_written_rightly(fold(load(stored(tmp_path, classifier()))), out)
    names = {each.name for each in after.graph.initializer}
    assert "BatchNormalization" not in operators(after)
    assert ("unused" in names, "variance" in names) == (True, False)


def test_the_other_layout_is_not_stored(tmp_path, out):
    before = classifier()
    network = load(stored(tmp_path, before))
    for turned in (convert_layout(network, Layout.NHWC), edited(network, "conv", "layout=NHWC")):
        assert "NCHW" in save(turned, out)[0]
        assert operators(assert_written_rightly(turned, out)) == operators(before)


def test_renaming(tmp_path, out):
    network = load(stored(tmp_path, classifier()))
    network = structure.rename(network, layer_named(network, "relu").id, "gate")
    network = structure.rename(network, network.input_layers[0].id, "c")
    network = structure.rename(network, network.output_layers[0].id, "scores")
    after = assert_written_rightly(network, out)
    assert (after.graph.input[0].name, after.graph.output[0].name) == ("c", "scores")
    assert after.graph.node[3].name == "gate"


def test_outputs_keep_their_names_when_the_last_layer_goes(tmp_path, out):
    network = load(stored(tmp_path, classifier()))
    network = structure.mark_output(network, layer_named(network, "relu").port())
    network = structure.remove_layers(network, [layer_named(network, "softmax").id])
    after = assert_written_rightly(network, out)
    assert after.graph.output[0].name == "y"
    assert not {"Softmax", "Identity"} & set(operators(after))


def test_the_opset_rises_only_for_a_layer_that_needs_it(tmp_path, out):
    graph = """(float[1,2,5,5] x) => (float[1,2,?,?] y) {
        c = Clip <min=-0.5> (x)  s = Softmax (c)  [up] y = Upsample (s, scales)
    }"""
    network = load(stored(tmp_path, model_of(graph, 9, scales=np.float32([1, 1, 2, 2]))))
    assert (
        assert_written_rightly(edited(network, "up", "scale=3"), out).opset_import[0].version == 9
    )
    cubic = edited(network, "up", "method=Bicubic")
    assert "from 9 to 11" in save(cubic, out)[0]
    assert_written_rightly(cubic, out)


def test_functions_are_decomposed_when_the_opset_rises(tmp_path, out):
    function = """<domain: "custom", opset_import: ["": 17]>
        Rows (a) => (c) { c = ReduceMax <axes=[2]> (a) }"""
    graph = """(float[1,2,8,8] x) => (float[?,?,?,?] y) {
        [down] r = Resize <mode="linear"> (x, "", scales)  y = custom.Rows (r)
    }"""
    model = model_of(graph, 17, function, scales=np.float32([1, 1, 0.5, 0.5]))
    after = assert_written_rightly(
        edited(load(stored(tmp_path, model)), "down", "antialias=true"), out
    )
    assert (operators(after), list(after.functions)) == (["Resize", "ReduceMax"], [])


def test_initializers_are_listed_as_inputs_before_ir_4(tmp_path, out):
    graph = "(float[2,6] x, int64[2] shape) => (float[?,?] y) { y = Reshape (x, shape) }"
    model = model_of(graph, 8, shape=[3, 4])
    model.ir_version = 3
    network = load(stored(tmp_path, model))
    assert [each.name for each in network.inputs] == ["x"]
    after = assert_written_rightly(edited(network, "y", "shape=4,3"), out)
    assert [each.name for each in after.graph.input][1:] == [after.graph.initializer[0].name]


def test_layers_around_an_opaque_one_stay_editable(tmp_path, out):
    graph = """(float[1,3,9,9] x) => (float[?,?,?,?] y) {
        [first] a = Conv (x, w)
        m = custom.Magic <level=3> (a, "", extra)
        [second] c = Conv <pads=[1,1,1,1]> (m, v)
        [relu] y = Relu (c)
    }"""
    before = model_of(graph, w=normal(4, 3, 3, 3), v=normal(2, 4, 3, 3), extra=normal(3))
    network = edited(
        edited(load(stored(tmp_path, before)), "first", "stride=2"), "second", "dilation=2"
    )
    save(edited(network, "relu", "function=Sigmoid"), out)
    after = onnx.load(out)
    assert after.graph.node[1] == before.graph.node[1]
    assert attributes(after.graph.node[2]) == {"dilations": [2, 2], "pads": [1, 1, 1, 1]}
    assert operators(after) == ["Conv", "Magic", "Conv", "Sigmoid"]


def test_shapes_follow_an_edit_through_an_opaque_standard_operator(tmp_path, out):
    graph = """(float[1,3,9,9] x) => (float[1,4,7,7] y) {
        [conv] c = Conv (x, w)  a = Hardmax (c)  y = Relu (a)
    }"""
    save(
        edited(load(stored(tmp_path, model_of(graph, w=normal(4, 3, 3, 3)))), "conv", "stride=2"),
        out,
    )
    onnx.checker.check_model(out, full_check=True)
    assert shapes(onnx.load(out))["y"] == (1, 4, 4, 4)


def test_sizes_behind_a_custom_operator_are_left_dynamic_once_its_input_changes(tmp_path, out):
    graph = """(float[1,3,9,9] x) => (float[1,4,7,7] y) <float[1,4,7,7] m> {
        [conv] c = Conv (x, w)  m = custom.Magic (c)  [last] y = Relu (m)
    }"""
    network = load(stored(tmp_path, model_of(graph, w=normal(4, 3, 3, 3))))
    save(edited(network, "last", "function=Sigmoid"), out)
    assert shapes(onnx.load(out))["y"] == (1, 4, 7, 7)
    save(edited(network, "conv", "stride=2"), out)
    assert shapes(onnx.load(out))["y"] == ("",) * 4


def test_a_resize_to_fixed_sizes_follows_the_batch(tmp_path, out):
    graph = '(float[1,2,3,3] x) => (float[1,2,6,6] y) { y = Resize (x, "", "", sizes) }'
    network = load(stored(tmp_path, model_of(graph, sizes=[1, 2, 6, 6])))
    after = assert_written_rightly(set_input_shapes(network, ["3,2,3,3"]), out)
    assert [each.name for each in after.graph.initializer] == ["sizes"]


def test_a_subgraph_follows_the_tensor_that_it_captures(tmp_path, out):
    graph = """(float[2] x, bool c) => (float[2] y) {
        n = Neg (x)
        r = Relu (n)
        y = If (c) <then_branch = t () => (float[2] a) { a = Add (r, one) },
                    else_branch = e () => (float[2] b) { b = Abs (r) }>
    }"""
    network = load(stored(tmp_path, model_of(graph, one=1.0)))
    save(structure.remove_layers(network, [layer_named(network, "r").id]), out)
    onnx.checker.check_model(out, full_check=True)
    assert run_in_onnxruntime(out, [np.float32([3, -4]), True])[0].tolist() == [-2, 5]


def test_a_function_call_survives_until_it_is_edited(tmp_path, out):
    function = """<domain: "custom", opset_import: ["": 17]>
        Block (a, k) => (c) { s = Conv (a, k)  c = Relu (s) }"""
    graph = (
        "(float[1,3,9,9] x) => (float[1,4,?,?] y) { n = Neg (x)  [block] y = custom.Block (n, w) }"
    )
    network = load(stored(tmp_path, model_of(graph, 17, function, w=normal(4, 3, 3, 3))))
    call = layer_named(network, "block")
    rewired = structure.connect(network, network.input_layers[0].port(), Use(call.id, 0))
    assert operators(assert_written_rightly(rewired, out)) == ["Neg", "Block"]
    after = assert_written_rightly(edited(network, "block", "stride=2"), out)
    assert operators(after) == ["Neg", "Conv", "Relu"]


def test_a_constant_shape_is_fixed_after_a_new_input_size(tmp_path, out):
    graph = """(float[1,3,32,32] x) => (float[1,4,256] y) {
        c = Conv <strides=[2,2], pads=[1,1,1,1]> (x, w)
        shape = Constant <value = int64[3] {1, 4, 256}> ()
        y = Reshape (c, shape)
    }"""
    network = load(stored(tmp_path, model_of(graph, w=normal(4, 3, 3, 3))))
    after = assert_written_rightly(fix_all(set_input_shapes(network, ["1,3,24,24"])), out)
    assert (shapes(after)["y"], operators(after)) == ((1, 4, 144), ["Conv", "Reshape"])


def test_external_data_stays_external_under_the_new_name(tmp_path, out):
    path = tmp_path / "model.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="weights", size_threshold=64)
    original, network = (tmp_path / "weights").read_bytes(), load(path)
    assert "saved.onnx.data" in save(network, out)[0]
    assert_written_rightly(network, out)
    assert (tmp_path / "weights").read_bytes() == original
    tensors = onnx.load(out, load_external_data=False).graph.initializer
    assert [each.name for each in tensors if each.external_data] == ["w", "dense"]
    assert_written_rightly(edited(load(out), "conv", "stride=2"), out)  # over its own weights


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, out, monkeypatch):
    model = model_of("(float[1,64] x) => (float[1,64] y) { y = MatMul (x, w) }", w=normal(64, 64))
    network = load(stored(tmp_path, model))
    monkeypatch.setattr(container, "MAX_PROTOBUF_BYTES", 4096)
    save(network, out)
    assert out.stat().st_size < 4096
    inputs = [normal(1, 64)]
    assert_outputs_close(run_in_onnxruntime(out, inputs), run(load(out), inputs))
