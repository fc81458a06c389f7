import json
from collections import Counter
from dataclasses import replace

import onnx
import pytest

from atrous.app.cli import main
from atrous.schema import find_blocks, load, save
from atrous.schema.analysis.blocks import block_tree
from atrous.schema.analysis.structure import MAX_ITEMS
from atrous.schema.edits import commands
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation
from support.graphs import FAMILIES, staged
from support.networks import SeededBuilder, small_classifier
from support.shared import SHARED, needs_shared

UNIT = ["expand", "relu", "depthwise", "project", "add"]


def by_name(network):
    return {block.name: block for block in find_blocks(network)}


def names(network, layers):
    return [network[layer].name for layer in layers]


def nameless(network):
    return network.with_layers(*(replace(each, name="", scope=()) for each in network.order))


@pytest.mark.parametrize("form", ["stage{}/unit{}/{}", "/net/stage{}/unit{}/{};other/fused"])
def test_scopes_nest_and_blocks_of_one_structure_share_a_kind(form):
    blocks = find_blocks(staged(name=form.format))
    assert [(x.title[-6:], x.depth) for x in blocks[:3]] == [
        ("stage0", 0),
        ("unit0", 1),
        ("unit1", 1),
    ]
    assert sorted(Counter((x.kind, len(x.layers)) for x in blocks).values()) == [3, 12]
    assert blocks[1].parent == blocks[0].name


def test_repeats_are_found_without_names():
    named, network = staged(), nameless(staged())
    found = {tuple(map(network.positions.get, x.layers)) for x in find_blocks(network)}
    assert found == {tuple(map(named.positions.get, x.layers)) for x in find_blocks(named)}


def test_another_function_is_another_kind():
    blocks = by_name(commands.SetParameters(("*0/unit1/relu",), ("function=TanH",)).apply(staged()))
    kinds = [blocks[f"stage0/unit{unit}"].kind for unit in range(3)]
    assert kinds[0] == kinds[2] != kinds[1]


def test_a_small_network_with_no_repeats_has_no_blocks():
    assert find_blocks(small_classifier()) == []


def test_a_scope_that_the_data_leaves_and_enters_again_is_no_block():
    net = SeededBuilder()
    x = net.input((1, 4))
    for name in ("shared/a", "other/b", "shared/c", "kept/d", "kept/e"):
        x = net.add(Activation(), x, name=name)
    assert list(by_name(net.returning(x))) == ["kept"]


def test_the_namespaces_of_pytorchs_exporter(tmp_path):
    save(staged(1, 2), path := tmp_path / "a.onnx")
    model = onnx.load(path)
    for index, node in enumerate(model.graph.node):
        unit = next((each for each in "01" if node.name.startswith(f"stage0/unit{each}")), None)
        node.name = f"node_{index}"
        if unit:
            text = f": my.Net/units.{unit}: my.Unit/op_{index}: aten.op.default"
            node.metadata_props.add(key="namespace", value=text)
    onnx.save(model, path)
    blocks = find_blocks(load(path))
    assert [block.name for block in blocks] == ["units.0", "units.1"]
    assert len(blocks[0].layers) == len(UNIT)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_level_is_too_long_to_read(family):
    tree = block_tree(FAMILIES[family](800))
    items = Counter(block.parent for block in tree.blocks.values())
    items.update(path[-1] if path else None for path in tree.paths.values())
    assert max(items.values()) <= MAX_ITEMS + 2  # the Input and the Output


def test_blocks_outlast_an_edit_that_breaks_their_repeat():
    network = nameless(staged())
    edited = commands.Insert("Softmax", "@4").apply(network)
    before, after = block_tree(network), block_tree(network).after_edit(edited)
    (new,) = after.paths.keys() - before.paths.keys()
    assert after.paths == {**before.paths, new: before.paths[network.listed[4].id]}


def test_the_same_layer_of_every_block_of_a_kind():
    network = staged()
    tree, layer = block_tree(network), find_layer(network, "stage1/unit2/depthwise").id
    stage, unit = tree.repeated_around([layer])
    found = names(network, tree.counterparts([layer], stage))
    assert found == [f"stage{index}/unit2/depthwise" for index in range(3)]
    assert tree.counterparts([layer], unit) == [
        each.id for each in network.listed if each.name.endswith("depthwise")
    ]


def test_info_and_profile_go_by_block(tmp_path, capsys):
    save(staged(2, 2), path := tmp_path / "a.armnn")
    assert main(["info", str(path), "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    inside = [info["layers"][position]["name"] for position in info["blocks"][1]["positions"]]
    assert inside == [f"stage0/unit0/{name}" for name in UNIT]
    command = ["profile", str(path), "--by", "block", "--backend", "reference", "--runs", "3"]
    assert main([*command, "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert [x["name"] for x in profile["blocks"]] == [x["name"] for x in info["blocks"]]
    for block, timed in zip(info["blocks"], profile["blocks"], strict=True):
        steps = [x for x in profile["steps"] if set(x["positions"]) & set(block["positions"])]
        assert timed["median_ms"] == pytest.approx(sum(x["median_ms"] for x in steps))
    assert main(command) == 0
    assert "  unit1" in capsys.readouterr().out


@needs_shared
def test_a_transformers_twelve_blocks_with_and_without_names():
    network = load(SHARED / "zoo" / "deit_tiny.onnx")
    for each in (network, nameless(network)):
        top = Counter(block.kind for block in find_blocks(each) if block.depth == 0)
        assert max(top.values()) == 12
