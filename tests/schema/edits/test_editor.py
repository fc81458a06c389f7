"""The public way to edit: typed commands, an Editor, and recipes."""

import numpy as np
import pytest

from atrous.schema import ModelError, apply_recipe, diff_networks, find_problems, list_layers
from atrous.schema.edits import (
    Editor,
    Fold,
    ImportWeights,
    Insert,
    Paste,
    Remove,
    Rename,
    SetInputShapes,
    SetOutputStride,
    SetParameters,
)
from support.editing import op_of, segmenter
from support.networks import small_classifier


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (
            SetParameters("stem", {"stride": (2, 1), "bias": False}),
            "set stem stride=2,1 bias=false",
        ),
        (SetParameters(["a", "b"], {"dilation": [2, 2]}), "set a b dilation=2,2"),
        (SetInputShapes((1, 40, 40, 3)), "input-shape 1,40,40,3"),
        (SetInputShapes(np.array([1, 4])), "input-shape 1,4"),
        (SetInputShapes({"a": (1, 2), "b": [3]}), "input-shape a=1,2 b=3"),
        (Insert("ReLu6", "add", settings={"name": "clamp"}), "insert ReLu6 add name=clamp"),
        (Remove("pool"), "remove pool"),
        (Fold("padding"), "fold padding"),
    ],
)
def test_typed_arguments_are_the_words_of_a_recipe(command, line):
    assert command.words() == line.split()
    assert command == type(command).from_words(line.split()[1:])


def test_the_recipe_of_an_editor_gives_its_network(tmp_path):
    bias = np.arange(8, dtype=np.float32)
    editor = Editor(small_classifier())
    editor.apply(Insert("ReLu6", "@1"), SetParameters("@5", {"dilation": 2}))
    editor.apply(ImportWeights("stem", "bias", bias), Paste.of(small_classifier(), "stem_relu"))
    editor.export_weights("@1", "bias", tmp_path / "bias.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "bias.npy"), bias)
    assert op_of(editor.network, "depthwise").dilation == (2, 2)  # @5 of the original
    replayed = apply_recipe(small_classifier(), editor.recipe)
    assert [(x.name, x.params) for x in list_layers(replayed)] == [
        (x.name, x.params) for x in list_layers(editor.network)
    ]


def test_fixes_come_before_a_rewrite():
    edits = SetInputShapes((1, 33, 33, 3)), SetOutputStride(2)
    with pytest.raises(ModelError) as raised:
        Editor(segmenter()).apply(*edits)
    assert raised.value.layer.name == "pool"
    seen = []
    editor = Editor(segmenter(), fix=True, on_edit=lambda edit: seen.append(edit.command.verb))
    assert find_problems(editor.apply(*edits)) == []
    assert seen == ["input-shape", "fix", "output-stride"]


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (SetParameters("depthwise", {"dilation": 2}), "dilation 1,1 → 2,2"),
        (Rename("depthwise", "other"), "renamed from 'depthwise'"),
        (SetParameters("depthwise", {"padding": (1, 1, 1, 1)}), "parameters restated"),
    ],
)
def test_a_diff_names_each_edit_of_a_layer(command, text):
    before = small_classifier()
    diff = diff_networks(before, command.apply(before))
    assert ([each.text for each in diff.changes], str(diff)) == ([text], "1 layer changed")
