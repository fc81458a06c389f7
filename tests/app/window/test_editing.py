import pytest
from PySide6.QtCore import Qt

from atrous.schema import save
from atrous.schema.edits.commands import SetInputShapes, SetParameters
from atrous.schema.passes.stride import output_stride
from support.composites import network_of, silu, torch_layer_norm
from support.driving import CTRL
from support.networks import SeededBuilder, small_classifier


def types(user):
    return [layer.op.type_name for layer in user.document.network.listed]


def test_one_selection_is_shared_by_the_list_and_the_graph(user, window):
    user.click_cell(window.layers.view, 1)
    assert user.document.current.name == window.inspector.name.text() == "stem"
    user.click_layer("add")
    assert [index.data() for index in window.layers.view.selectedIndexes()] == ["add"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("DEPTHW conv", ["depthwise"]),
        ("stride=2", ["stem", "reduce"]),
        ("@3", ["expand"]),
        ("e*_relu", ["expand_relu"]),
        ("8x8x16", ["reduce", "reduce_relu"]),
    ],
)
def test_search_finds_and_jumps(user, text, found):
    user.press("Ctrl+F")
    user.type(f"{text}\r")
    assert user.document.current.name == found[0]
    user.press("Ctrl+Return")
    assert [layer.name for layer in user.document.selected_layers] == found


def test_a_network_is_built_from_nothing_by_keyboard(user):
    user.press("Ctrl+N")
    for kind in ("input", "conv", "relu6"):
        user.press("Ctrl+Shift+I")
        user.type(f"{kind}\r")
    user.menu("layer.mark_output")
    assert types(user) == ["Input", "Convolution2d", "Activation", "Output"]
    assert not [problem for problem in user.document.problems if not problem.warning]


def test_insert_on_an_edge_rename_and_delete(user):
    before = types(user)
    user.click_layer("softmax")
    user.press("E", "Return")
    user.type("tanh\r")
    user.press("F2")
    user.type("squash\r")
    assert user.layer("softmax").input(0) == user.layer("squash").port()
    user.press("Ctrl+G", "Del")
    assert types(user) == before
    assert user.layer("softmax").input(0) == user.layer("dense").port()


def test_copy_paste_and_connect(user):
    user.click_layer("project")
    user.press("Ctrl+C")
    user.click_layer("expand_relu")
    user.press("Ctrl+V")
    pasted = user.document.current
    assert pasted.input(0) == user.layer("expand_relu").port()
    user.click_layer("add", CTRL)
    user.press("Ctrl+J")
    user.answer("y")
    assert user.layer("add").input(1) == pasted.port()


def test_a_cycle_is_refused_with_the_reason(user, window):
    user.click_layer("reduce")
    user.click_layer("stem", CTRL)
    user.press("Ctrl+J")
    assert "cycle" in window.toast.text()
    assert not user.document.modified


def test_outputs_and_extraction(user):
    user.click_layer("add")
    user.menu("layer.mark_output")
    assert len(user.document.network.outputs) == 2
    user.menu("layer.remove_output")
    assert len(user.document.network.outputs) == 1
    user.click_layer("project")
    user.click_layer("expand", CTRL)
    user.menu("layer.extract")
    assert [each.shape for each in user.document.network.inputs] == [(1, 16, 16, 8)]
    assert len(types(user)) == 7


@pytest.mark.parametrize("action", ["rewrite.output_stride", "rewrite.dilate"])
def test_a_rewrite_is_previewed_and_checked_first(user, window, action):
    user.click_layer("reduce")
    user.menu(action)
    user.settle()
    assert user.layer("reduce").id in user.document.highlight
    assert "Running" not in window.rewrite.check.words.text()
    assert not user.document.modified
    user.answer("Apply")
    assert output_stride(user.document.network) == 2
    assert (len(user.document.edits), user.document.highlight) == (1, frozenset())


def test_a_cancelled_rewrite_leaves_nothing(user, window):
    user.menu("rewrite.layout")
    user.settle()
    assert "as before" in window.rewrite.check.words.text()
    user.press("Esc")
    assert (user.document.modified, user.document.highlight) == (False, frozenset())


def test_every_layer_like_the_selected_one_is_replaced_in_one_step(user, window):
    user.click_layer("stem_relu")
    user.menu("layer.replace")
    user.choose(window.rewrite.new, "Sigmoid")
    user.settle()
    assert "Replaced 4 ReLu6 by Sigmoid" in window.rewrite.effect.text()
    user.answer("Apply")
    assert user.layer("reduce_relu").op.function == "Sigmoid"
    assert len(user.document.edits) == 1


def test_cutting_after_the_selection(user):
    user.click_layer("stem_relu")
    user.menu("layer.cut_after")
    assert types(user) == ["Input", "Convolution2d", "Activation", "Output"]


def test_the_inputs_and_outputs_are_chosen_together(user, window):
    user.menu("rewrite.ends")
    user.choose(window.rewrite.types, "uint8")
    user.settle()
    assert "no scale is known" in window.rewrite.effect.text()
    user.choose(window.rewrite.layouts, "NCHW")
    user.choose(window.rewrite.normalizations, "unit")
    user.settle()
    user.answer("Apply")
    [image] = user.document.network.inputs
    assert (image.shape[1], image.dtype.name, image.scale) == (3, "uint8", 1)
    assert len(user.document.edits) == 1


def test_a_rewrite_with_nothing_to_do_says_so(user, window):
    user.menu("rewrite.fold")
    user.settle()
    assert "change nothing" in window.rewrite.effect.text()
    assert not window.rewrite.apply_button.isEnabled()


def test_the_input_size_and_its_fixes_are_one_edit(user):
    user.press("Ctrl+R")
    user.type("48\r", into=user.dialog.fields[0].spins[1])
    user.settle()
    assert user.document.network.inputs[0].shape == (1, 48, 48, 3)
    assert (len(user.document.edits), user.document.problems) == (1, ())


def test_one_click_fixes_a_problem(user, window):
    user.document.apply(SetInputShapes(("1,48,48,3",)))
    user.click(window.status.problems)
    user.click_cell(window.problems.rows, 0, 2)
    assert user.document.current.name == "pool"
    assert not user.document.problems


def test_a_target_adds_warnings_as_one_edits(user, window):
    user.press("Alt+6")
    targets = window.problems.targets
    user.choose(targets, targets.itemText(targets.findText("GLES", Qt.MatchFlag.MatchContains)))
    user.document.apply(SetParameters(("depthwise",), ("dilation=2",)))
    user.settle()
    here = [each for each in user.document.problems if each.layer == user.layer("depthwise").id]
    assert any("dilat" in problem.message for problem in here)


def test_a_click_in_the_history_goes_back(user, window):
    for dilation in (2, 3, 4):
        user.document.apply(SetParameters(("depthwise",), (f"dilation={dilation}",)))
    user.click_cell(window.history, 1)
    assert user.layer("depthwise").op.dilation == (2, 2)
    assert window.graph.picture.network is user.document.network
    user.press("Down")
    assert user.layer("depthwise").op.dilation == (3, 3)


def test_a_recipe_replays_on_a_retrained_model_or_names_its_step(user, tmp_path):
    recipe = tmp_path / "mine.recipe"
    user.document.apply(SetParameters(("depthwise",), ("dilation=2",)))
    user.menu("file.save_recipe")
    user.name_file(recipe)
    user.document.open(small_classifier(seed=1))
    user.menu("file.apply_recipe")
    user.name_file(recipe)
    assert user.layer("depthwise").op.dilation == (2, 2)
    other = SeededBuilder()
    user.document.open(other.returning(other.input((1, 4))))
    user.window.open_files([recipe])
    user.settle()
    assert "depthwise" in user.dialog.text()
    assert not user.document.modified


def test_every_composite_of_a_kind_can_be_selected(user, tmp_path):
    network = network_of(lambda x: silu(torch_layer_norm(silu(x))))
    save(network, tmp_path / "block.tflite")
    user.open(tmp_path / "block.tflite")
    user.click_layer("@1")
    user.menu("edit.select_composites")
    selected = [layer.op.type_name for layer in user.document.selected_layers]
    assert selected == ["Activation", "ElementwiseBinary"] * 2
