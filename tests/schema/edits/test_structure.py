import numpy as np
import pytest

from atrous.schema import ModelError, load
from atrous.schema.analysis.diff import diff_networks
from atrous.schema.diagnosis import find_problems, fix_all, require_sound
from atrous.schema.edits.clipboard import copy_layers, paste
from atrous.schema.edits.palette import palette
from atrous.schema.edits.structure import empty_network
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.initialization import is_untrained
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import INT8, UINT8
from support.compare import assert_outputs_close
from support.editing import (
    assert_exports_rightly,
    assert_same_results,
    edited,
    id_of,
    op_of,
    problems_by_name,
    residual_network,
    run,
    shape_of,
    types,
    value_of,
)
from support.networks import small_classifier
from support.random_networks import quantized

# What needs another rank, a second input or other values than an image has.
UNSUITED = {
    *("Convolution3d", "TransposeConvolution3d", "Pooling3d", "BatchToSpaceNd"),
    *("BitwiseNot", "Dft", "Multinomial", "Stft"),
}


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("name", palette())
def test_every_palette_entry_can_be_added(name, layout):
    op = palette()[name].op
    network = convert_layout(small_classifier(8), layout)
    data = [slot for slot in op.slots if slot.role.value == "data" and not slot.optional]
    added = edited(network, f"add {name} {'stem' if data else ''} name=new")
    assert palette()[name].summary
    assert type(op_of(added, "new")) is type(op)
    if len(data) <= 1 and name not in UNSUITED:
        sized_by_data = {each.layer for each in added.analysis.problems if each.runs}
        assert id_of(added, "new") in added.analysis.resolved.keys() | sized_by_data


def test_a_network_from_nothing(tmp_path):
    network = edited(
        empty_network(),
        "add Input name=image shape=1,8,8,3",
        "add convolution2d image name=conv filters=5 kernel=1,3 stride=2",
        "add ReLu6 conv name=relu",
        "add Add relu name=sum",
        "connect conv sum",
        "add FullyConnected sum name=dense filters=2",
    )
    assert problems_by_name(network)["dense"].warning
    with pytest.raises(ModelError, match="no output"):
        require_sound(network)
    network = fix_all(network)
    assert (shape_of(network, "sum"), network.outputs[0].shape) == ((1, 4, 4, 5), (1, 2))
    assert [each.message for each in find_problems(network)] == ["its weights are untrained"] * 2
    assert_exports_rightly(network, tmp_path / "new.tflite")


def test_an_empty_network_is_not_sound():
    with pytest.raises(ModelError, match="no output"):
        require_sound(empty_network())


def test_initial_weights_keep_the_size_of_values_and_are_the_same_each_time():
    network = small_classifier()
    first, second = (edited(network, "insert Convolution2d expand name=new") for _ in range(2))
    assert is_untrained(first, find_layer(first, "new"))
    assert not is_untrained(first, find_layer(first, "expand"))
    assert 0.7 < value_of(first, "new").std() / value_of(first, "expand").std() < 2
    assert_same_results(first, second, float32=0)


def test_a_loose_layer_gets_weights_that_fit_once_it_is_connected():
    network = edited(
        small_classifier(), "add Convolution2d name=new filters=7", "connect expand new"
    )
    assert shape_of(network, "new") == (1, 16, 16, 7)


def test_untrained_weights_are_offered_anew_but_trained_ones_are_not():
    network = edited(
        small_classifier(), "insert Convolution2d reduce_relu name=new", "set reduce filters=4"
    )
    assert problems_by_name(network)["new"].message == "its weights are untrained"
    assert fix_all(network).outputs[0].shape == (1, 10)
    network = edited(small_classifier(), "remove expand")
    assert shape_of(network, "depthwise") == (1, 16, 16, 24)
    network = edited(small_classifier(), "set stem filters=5")
    [problem, *_] = find_problems(network)
    assert problem.fix.label == "Carry the change through to the later layers"
    [problem, *_] = find_problems(edited(small_classifier(), "set stem filters=9"))
    assert (problem.fix, "retraining" in problem.message) == (None, True)
    assert shape_of(edited(network, "reinitialise expand"), "expand") == (1, 16, 16, 24)


def test_inserting_on_one_edge_leaves_the_others():
    network = edited(small_classifier(), "insert Sigmoid stem_relu expand name=new")
    assert find_layer(network, "expand").inputs[0].layer == id_of(network, "new")
    assert find_layer(network, "add").inputs[0].layer == id_of(network, "stem_relu")


def test_removing_what_was_inserted_restores_the_network():
    network = small_classifier()
    back = edited(network, "insert Convolution2d stem_relu name=new", "remove new")
    assert [(each.id, each.inputs) for each in back.order] == [
        (e.id, e.inputs) for e in network.order
    ]


def test_removing_a_join_keeps_its_first_branch_and_offers_to_drop_the_other():
    network = edited(small_classifier(), "remove add")
    assert list(problems_by_name(network)) == ["project"]
    assert {"project", "expand"}.isdisjoint(each.name for each in fix_all(network).order)


def test_neighbours_are_removed_together():
    network = edited(residual_network(), "remove a_relu a_mix")
    assert find_layer(network, "a_add").inputs[1].layer == id_of(network, "a_down")
    assert not find_problems(network)


@pytest.mark.parametrize("numbers", [INT8, UINT8])
@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
@pytest.mark.parametrize(
    "line", ["remove b_mix", "remove a_add", "insert Sigmoid stem", "insert Convolution2d a_add"]
)
def test_scales_follow_an_edit_of_a_quantized_network(line, suffix, numbers, tmp_path):
    network = fix_all(edited(quantized(residual_network(), numbers), line))
    for resolved in network.analysis.resolved.values():
        if len(resolved.inputs) == 3 and resolved.inputs[2]:
            x, weights, bias = (each.quantization for each in resolved.inputs)
            np.testing.assert_allclose(bias.scales, x.scale * np.array(weights.scales), rtol=1e-6)
    assert_exports_rightly(network, tmp_path / f"edited.{suffix}", steps=4)


def test_an_input_can_be_disconnected_and_connected_again():
    network = small_classifier()
    cut = edited(network, "disconnect add y")
    assert "not connected" in problems_by_name(cut)["add"].message
    assert_same_results(network, edited(cut, "connect project add"), float32=0)


def test_a_concat_takes_more_inputs_and_fewer():
    network = edited(
        small_classifier(), "add Concat stem name=all", "connect expand all", "connect add all"
    )
    assert shape_of(network, "all")[3] == 8 + 24 + 8
    assert shape_of(edited(network, "disconnect all 1"), "all")[3] == 16


def test_outputs_are_marked_and_removed():
    network = edited(small_classifier(), "mark-output add")
    assert [(each.shape, each.binding_id) for each in network.outputs] == [
        ((1, 10), 0),
        ((1, 16, 16, 8), 1),
    ]
    assert types(edited(network, "remove-output output"))[-2:] == ["ElementwiseBinary", "Output"]
    assert types(edited(network, "remove-output add")) == types(small_classifier())


@pytest.mark.parametrize("ends", ["expand add", "add expand"])
def test_an_extract_computes_what_the_part_did(ends):
    network = small_classifier()
    part = edited(network, f"extract {ends}")
    assert [each.name for each in part.inputs] == ["stem_relu"]
    assert_outputs_close(run(part, [value_of(network, "stem_relu")]), [value_of(network, "add")])


def test_a_shortcut_into_the_extract_becomes_a_second_input():
    part = edited(small_classifier(), "extract depthwise reduce")
    assert [each.name for each in part.inputs] == ["expand_relu", "stem_relu"]
    assert not find_problems(part)


def test_an_extract_keeps_the_ends_that_it_includes():
    network = small_classifier()
    assert edited(network, "extract input output").layers == network.layers


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_new_names_reach_the_file(suffix, tmp_path):

    network = edited(small_classifier(), "rename input picture", "rename output classes")
    assert_exports_rightly(network, tmp_path / f"named.{suffix}")
    written = load(tmp_path / f"named.{suffix}")
    assert (written.inputs[0].name, written.outputs[0].name) == ("picture", "classes")


def test_copies_paste_into_another_network_with_their_weights_and_scales():
    source = quantized(small_classifier(), INT8)
    copied = copy_layers(source, [id_of(source, name) for name in ("stem", "stem_relu")])
    target = edited(source, "extract input input")
    pasted = edited(paste(target, copied, target.input_layers[0].port()), "mark-output stem_relu")
    np.testing.assert_array_equal(run(pasted)[-1], value_of(source, "stem_relu"))


def test_duplicates_share_weights_and_get_names_of_their_own():
    network = small_classifier()
    doubled = edited(network, "duplicate expand*")
    assert len(doubled.layers) == len(network.layers) + 2
    np.testing.assert_array_equal(
        value_of(doubled, "expand_relu_2"), value_of(network, "expand_relu")
    )


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-9], lambda text: text.replace("Conv", "X"), lambda _: "hello"]
)
def test_a_damaged_copy_is_refused(damage):
    network = small_classifier()
    with pytest.raises(ModelError, match=r"damaged|no copy"):
        paste(network, damage(copy_layers(network, [id_of(network, "stem")])))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("connect reduce expand x", "would make a cycle"),
        ("connect stem add", "has no free input; it has x, y"),
        ("connect stem add z", "has no input 'z'"),
        ("connect stem#1 add x", "has 1 output"),
        ("disconnect flatten shape", "is not connected"),
        ("insert Conv2d stem", "did you mean Convolution2d"),
        ("insert Output stem", "cannot stand between"),
        ("insert ReLu stem add", "does not read"),
        ("add Input stem", "takes no input"),
        ("add ReLu stem stride=2", "has no parameter 'stride'"),
        ("add Convolution2d stem filters=0", "filters must be between 1"),
        ("add Convolution2d stem kernel=90000", "would not fit"),
        ("mark-output softmax", "is an output already"),
        ("remove-output stem", "is no output"),
        ("rename input output", "has the name 'output' already"),
        ("reinitialise pool", "has no weights"),
        ("remove nothing", "no layer matches"),
    ],
)
def test_what_cannot_be_done_is_explained(line, message):
    with pytest.raises(ModelError, match=message):
        edited(small_classifier(), line)


def test_parallel_layers_have_nothing_between_them():
    with pytest.raises(ModelError, match="no path leads"):
        edited(residual_network(), "extract a_mix a_shortcut")


def test_a_preview_has_only_the_layers_that_change():
    network = residual_network()
    finer = edited(network, "output-stride 2")
    names = {network[each].name for each in diff_networks(network, finer).modified}
    assert names == {"b_down", "b_mix", "b_shortcut", "pool"}
    assert str(diff_networks(network, edited(network, "remove a_relu"))) == "1 layer removed"
