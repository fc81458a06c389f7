from dataclasses import replace

import numpy as np
import pytest

from atrous.schema import ModelError
from atrous.schema.edits import (
    CutAfter,
    DequantizeNetwork,
    FoldPreprocessing,
    FollowChannels,
    Prune,
    QuantizeNetwork,
    Refit,
    Replace,
    SetIoLayout,
    SetIoType,
    commands,
)
from atrous.schema.edits.clipboard import copy_layers
from atrous.schema.edits.command import COMMANDS
from atrous.schema.edits.recipes import (
    format_recipe,
    parse_recipe,
    read_recipe,
    replay,
    write_recipe,
)
from atrous.schema.edits.references import reference, resolve
from support.editing import assert_same_results, edited, id_of, op_of
from support.networks import small_classifier

AWKWARD = [
    "",
    "twin",
    "twin",
    "a b",
    "a=b",
    "@1",
    "*",
    "#x",
    "ü\"'\\\n",
    "Input(1/1)",
    "x#1",
    " ",
    "\udcff",
]


def named(names, seed=0):
    network = small_classifier(seed=seed)
    renamed = (
        replace(layer, name=name) for layer, name in zip(network.listed, names, strict=False)
    )
    return network.with_layers(*renamed)


def every_edit(network, folder):
    np.save(folder / "bias.npy", np.arange(8.0))
    return [
        commands.SetParameters.of(network, [id_of(network, "depthwise")], dilation=(2, 1)),
        commands.SetInputShapes(("input=1,40,40,3",)),
        commands.AcceptFixes(("pool",)),
        commands.StrideToDilation("reduce"),
        commands.SetOutputStride(1),
        commands.ConvertLayout("NCHW"),
        commands.Fold(("padding",)),
        commands.Inline(),
        commands.Insert("Convolution2d", "stem_relu", "expand", ("name=new conv",)),
        commands.Reinitialise(("new conv",)),
        commands.Add("Add", settings=("name=sum",)),
        commands.Connect("stem", "sum"),
        commands.Connect("project", "sum", "y"),
        commands.Disconnect("sum", "1"),
        commands.Duplicate(("project",)),
        commands.Connect("project_2", "sum"),
        commands.Paste(copy_layers(network, [id_of(network, "stem_relu")]), "sum"),
        commands.MarkOutput("stem_relu_2"),
        commands.Rename("sum", "total"),
        commands.ImportWeights.of(network, id_of(network, "stem"), "bias", folder / "bias.npy"),
        commands.Remove(("depthwise_relu",)),
        commands.RemoveOutput("output"),
        commands.Extract("input", "total"),
        QuantizeNetwork("weights", keep_float=["new conv", "stem"]),
        DequantizeNetwork(),
        Replace("ReLu6", "LeakyReLu", ("stem_relu",), {"a": 0.2}),
        CutAfter(("total", "stem")),
        FoldPreprocessing("0/50,60,70"),
        SetIoLayout("NCHW"),
        SetIoType("uint8"),
    ]


def test_every_edit_survives_a_file_and_replays_on_a_retrained_model(tmp_path):
    history = every_edit(small_classifier(), tmp_path)
    # Their results follow the weights, so tests/engine/compress replays them.
    fitting = [Prune(12.5, ["a b"], 4, "channels", calibration=tmp_path), Refit(), FollowChannels()]
    assert {edit.verb for edit in history + fitting} == set(COMMANDS)
    assert all(edit.label for edit in history + fitting)
    write_recipe(fitting, tmp_path / "fitting.recipe")
    assert read_recipe(tmp_path / "fitting.recipe") == fitting
    write_recipe(history, tmp_path / "all.recipe")
    (tmp_path / "bias.npy").unlink()

    read = read_recipe(tmp_path / "all.recipe")

    assert read == history
    original, retrained = (replay(small_classifier(seed=seed), read) for seed in (0, 1))
    assert [each.op for each in retrained.listed] == [each.op for each in original.listed]
    assert_same_results(original, replay(small_classifier(), history), float32=0)


def test_a_recipe_is_readable():
    history = [commands.SetParameters(("a b", "c"), ("stride=2,1",)), commands.SetOutputStride(8)]
    assert format_recipe(history) == 'atrous recipe 1\nset "a b" c stride=2,1\noutput-stride 8\n'


def test_layers_with_any_names_are_found_again():
    network, retrained = named(AWKWARD), named(AWKWARD, seed=1)
    for layer, twin in zip(network.order, retrained.order, strict=True):
        edit = commands.SetParameters(("stem", reference(network, layer.id)), ("stride=1",))
        [read] = parse_recipe(format_recipe([edit]).encode().decode())
        assert resolve(retrained, read.layers[1]) is twin


def test_a_nameless_layer_is_not_guessed_among_another_number_of_them():
    network = named([""] * 20)
    text = reference(network, network.listed[1].id)
    assert text == "Convolution2d(1/4)"
    with pytest.raises(ModelError, match="there are 3 Convolution2d with no name"):
        resolve(edited(network, "remove @9"), text)


def test_an_edit_that_no_longer_applies_is_named():
    recipe = parse_recipe("atrous recipe 1\nset stem stride=1\nset depthwise dilation=2\n")
    with pytest.raises(ModelError, match=r"edit 2 \(Set dilation=2 on depthwise\) does not apply"):
        replay(edited(small_classifier(), "remove depthwise"), recipe)


def test_a_recipe_as_people_type_it(tmp_path):
    text = "\ufeff# mine\r\n\r\nAtrous Recipe 1\r\n"
    text += "  --SET\t'stem'  Stride=1x2 # why\r\nOutput_Stride 4"
    (tmp_path / "typed.txt").write_text(text, encoding="utf-8", newline="")
    first, second = read_recipe(tmp_path / "typed.txt")
    assert op_of(first.apply(small_classifier()), "stem").stride == (1, 2)
    assert second == commands.SetOutputStride(4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is no recipe"),
        (b"set a stride=1", "first line must be 'atrous recipe 1'"),
        (b"\xff\xfe\x00", "text in UTF-8"),
        (b"atrous recipe 2", "version 2"),
        (b"atrous recipe 1\n\nshrink a", "line 3: 'shrink' is no edit"),
        (b"atrous recipe 1\nset a", "line 2: set takes LAYER"),
        (b"atrous recipe 1\nset a b", "line 2: set takes LAYER"),
        (b"atrous recipe 1\noutput-stride eight", "output-stride takes N"),
        (b"atrous recipe 1\nrename a b c", "rename takes LAYER NAME"),
        (b'atrous recipe 1\nremove "a', "not closed"),
        (b'atrous recipe 1\nremove "a\\z"', "backslash"),
    ],
)
def test_a_bad_recipe_is_explained(content, message, tmp_path):
    (tmp_path / "bad.recipe").write_bytes(content)
    with pytest.raises(ModelError, match=f"bad.recipe: .*{message}"):
        read_recipe(tmp_path / "bad.recipe")
