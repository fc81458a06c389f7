"""Channels that go together, pruning, and refitting."""

import numpy as np
import onnxruntime
import pytest

from atrous.app.cli import main
from atrous.engine import Session
from atrous.engine.accuracy import Samples
from atrous.engine.compress import Pruner, lockstep, prune, quantize, refit
from atrous.engine.compress.patches import Patches
from atrous.schema import ModelError, apply_recipe, find_problems, load, save
from atrous.schema.analysis.channels import find_channels
from atrous.schema.analysis.summary import total_macs
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.ir.queries import Names, real_values
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.passes.prune.channels import remove_channels
from atrous.schema.passes.prune.rank import factor
from atrous.schema.passes.quantize.dequantize import dequantize
from atrous.schema.passes.quantize.weights import read_filters, with_filters
from support.calibration import real_outputs, samples_for, sqnr, write_pictures
from support.networks import SeededBuilder, small_classifier
from support.shared import SHARED, needs_shared


def named(network, name):
    return next(layer for layer in network.listed if layer.name == name)


def width(network, name):
    return network.info(named(network, name).port()).shape[-1]


def edited(network, *lines):
    return apply_recipe(network, "\n".join(("atrous recipe 1", *lines, "")))


def run(network):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(each.shape, np.float32) for each in network.inputs]
    return Session(network, "reference").run(inputs)


def tangled():
    """Channels through a split, a sum, a concatenation, squeeze-and-excite, a pad and a flatten."""
    net = SeededBuilder()
    x = net.conv(net.input((1, 4, 4, 3), name="input"), 3, 12, name="stem")
    x = net.add(
        BatchNormalization(),
        x,
        *(net.constant(np.float32(net.random.random(12) + 0.5)) for _ in range(4)),
    )
    left, right = net.put(Layer("split", Splitter(), (x,), (Tensor(), Tensor()))).ports
    summed = net.add(ElementwiseBinary(), right, net.conv(right, 6, 6, name="branch"))
    x = net.depthwise(net.add(Concat(), left, right, summed), 36, name="doubled")
    gate = net.conv(net.add(Mean((1, 2), True), x), 36, 5, 1, name="squeeze")
    x = net.add(ElementwiseBinary(Binary.MUL), x, net.conv(net.relu6(gate), 5, 36, 1))
    x = net.conv(net.conv(x, 36, 8, name="mix"), 8, 8, name="grouped", groups=8)
    x = net.add(Pad((0, 0, 0, 0, 0, 0, 1, 2)), net.add(Slice((0, 0, 0, 2), (1, 4, 4, 6)), x))
    x = net.add(Reshape((1, 144)), net.add(Transpose((0, 3, 1, 2)), x))
    return net.returning(net.add(FullyConnected(), x, net.weights(7, 144), name="dense"))


def redundant():
    """Half of the first layer's filters are copies, and the residual branch adds almost nothing."""
    net = SeededBuilder()
    x, half = net.input((1, 8, 8, 8), name="input"), net.random.standard_normal((4, 1, 1, 8))
    twice = net.constant(np.float32(np.concatenate((half, half / 2))) / 9)
    x = net.conv(net.relu6(net.add(Convolution2d(), x, twice, name="twice")), 8, 8, 1, name="mix")
    faint = net.constant(np.float32(net.random.standard_normal((8, 1, 1, 8)) * 1e-5))
    branch = net.add(Convolution2d(), net.relu6(x), faint, name="faint")
    x = net.add(ElementwiseBinary(), x, branch, name="add")
    return net.returning(net.conv(x, 8, 8, 1, name="last"))


def assert_removal_equals_silencing(network):
    channels, random = find_channels(network), np.random.default_rng(0)
    parts = [random.permutation(each.numbers)[: len(each.numbers) // 3] for each in channels.groups]
    removed, silenced = np.concatenate([np.zeros(0, int), *parts]), {}
    for key, depth in channels.features.items():
        old = read_filters(network, key)
        stays = np.tile(~np.isin(depth, removed), old.weights.shape[-1] // len(depth))
        silenced[key] = old._replace(weights=old.weights * stays)
    cut = remove_channels(network, channels, removed)
    assert total_macs(cut) < total_macs(network)
    for found, wanted in zip(run(cut), run(with_filters(network, silenced)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())


def test_channels_are_followed_through_every_kind_of_layer():
    network = tangled()
    channels = find_channels(network)
    made = {network[key].name for group in channels.groups for key in group.producers}
    assert made == {"stem", "branch", "squeeze", "mix", ""}
    assert {network[key].name for key in channels.held_by.values()} == {"output"}
    assert_removal_equals_silencing(network)


@needs_shared
@pytest.mark.parametrize("file", ["models/blazeface_fp16.tflite", "zoo/ppocr_v2_cls.onnx"])
def test_removing_a_real_models_channels_equals_silencing_them(file):
    network = dequantize(load(SHARED / file))
    if file.endswith("onnx"):
        network = edited(network, "input-shape 1,3,48,64")
    assert_removal_equals_silencing(network)


def test_channels_that_a_layer_reduces_all_stay():
    net = SeededBuilder()
    x = net.conv(net.input((1, 4, 4, 3)), 3, 8)
    network = net.returning(net.add(Mean((1, 2, 3)), x, name="mean"))
    channels = find_channels(network)
    assert not channels.groups
    assert set(channels.held_by.values()) == {named(network, "mean").id}


@pytest.mark.parametrize("padding", ["same", "valid", "1,2,0,3"])
def test_factors_of_full_rank_give_the_layers_results(padding):
    network = edited(small_classifier(), f"set reduce padding={padding} dilation=1,2", "fix")
    builder = Builder(network)
    for name, rank in (("reduce", 24), ("project", 8), ("dense", 10)):
        factor(builder, named(network, name).id, rank, Names(network.order))
    assert len(builder.finish().listed) == len(network.listed) + 3
    np.testing.assert_allclose(run(builder.finish())[0], run(network)[0], atol=1e-5)


def test_many_patches_are_those_of_the_results_rows():
    network = small_classifier()
    stem, x = named(network, "stem"), np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    session = Session(network, keep=[stem.port()])
    session.run([x])
    patches, filters = Patches(network.resolved(stem.id), 60, 200), read_filters(network, stem.id)
    found = patches.gather([x] * 60, network.info(stem.inputs[0])) @ filters.weights.mT
    wanted = patches.results([session.tensor(stem.port())] * 60, -1)
    np.testing.assert_allclose(found[0] + filters.bias, wanted, atol=1e-5)


def test_what_is_redundant_goes_first_and_costs_nothing(tmp_path):
    network = redundant()
    pruned = prune(network, 50, samples_for(tmp_path / "a", network))
    others = samples_for(tmp_path / "b", network, seed=1)
    assert (width(pruned.network, "twice"), pruned.blocks) == (4, 1)
    assert "faint" not in {layer.name for layer in pruned.network.listed}
    assert sqnr(real_outputs(network, others), real_outputs(pruned.network, others)) > 40


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return samples_for(tmp_path_factory.mktemp("samples"), small_classifier(16), 48)


NETWORK = small_classifier(16)


def test_one_analysis_serves_any_percentage_and_the_file_runs(samples, tmp_path):
    pruner = Pruner(NETWORK, samples)
    light, heavy = pruner.prune(15), pruner.prune(45)
    for pruned, percent in ((light, 15), (heavy, 45)):
        assert percent <= 100 * (1 - total_macs(pruned.network) / total_macs(NETWORK)) < percent + 5
        assert not find_problems(pruned.network)
    assert light.sqnr_db > heavy.sqnr_db > 10
    save(heavy.network, tmp_path / "out.onnx")
    peer = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    found = real_outputs(heavy.network, samples, lambda x: peer.run(None, {"input": x[0]}))
    assert sqnr(real_outputs(heavy.network, samples), found) > 80
    again = edited(NETWORK, f"prune 45 calibration={samples.folder}")
    np.testing.assert_array_equal(run(again)[0], run(heavy.network)[0])
    with pytest.raises(ModelError, match=r"at most \d+% of the MACs"):
        pruner.prune(99.5)


def test_only_the_chosen_layers_lose_filters_in_the_multiple(samples):
    pruned = prune(NETWORK, 30, samples, layers="expand", multiple=4, keep_layers=True).network
    assert [each.name for each in pruned.listed] == [each.name for each in NETWORK.listed]
    assert width(pruned, "expand") in (16, 20)
    assert (width(pruned, "stem"), width(pruned, "reduce")) == (8, 16)


def test_little_memory_changes_only_the_early_layers_samples(samples, monkeypatch):
    wanted = prune(NETWORK, 30, samples).sqnr_db
    monkeypatch.setattr(lockstep, "HELD_BYTES", 400_000)
    assert prune(NETWORK, 30, samples).sqnr_db == pytest.approx(wanted, abs=3)


def test_an_8_bit_network_stays_one(samples):
    network = edited(quantize(NETWORK, "int8", samples).network, "io-type int8")
    pruned = prune(network, 20, samples).network
    assert total_macs(pruned) <= 0.8 * total_macs(network)
    assert (pruned.inputs, pruned.outputs) == (network.inputs, network.outputs)
    assert pruned.info(named(pruned, "reduce").port()).dtype == np.int8
    assert sqnr(real_outputs(network, samples), real_outputs(pruned, samples)) > 15


def test_a_dynamic_batch_stays(samples):
    pruned = prune(edited(NETWORK, "input-shape n,16,16,3", "fix"), 40, samples).network
    assert Session(pruned).run([np.zeros((3, 16, 16, 3), np.float32)])[0].shape == (3, 10)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prune 20", "needs a calibration folder"),
        ("prune nan", "above 0 and below 100"),
        ("prune 20 multiple=0.5", "whole number"),
        ("prune 20 layers=softmax calibration={}", "no channel can be removed"),
        ("follow-channels calibration={}", "no layer has lost filters"),
        ("cut-after stem\nrefit calibration={}", "'dense'.*are gone"),
    ],
)
def test_refusals_name_their_cause(line, message, samples):
    with pytest.raises(ModelError, match=message):
        edited(NETWORK, line.format(samples.folder))


def test_too_few_samples_are_refused(tmp_path):
    with pytest.raises(ModelError, match="needs at least 8"):
        prune(NETWORK, 20, samples_for(tmp_path, NETWORK, 3))


@pytest.mark.parametrize(
    "lines",
    [
        ["set depthwise dilation=2"],
        ["set reduce kernel=1"],
        ["replace ReLu6 LeakyReLu a=0.3"],
        ["remove depthwise"],
        ["set expand filters=12", "fix"],
    ],
    ids=" ".join,
)
def test_a_refit_wins_back_much_on_other_samples(lines, samples, tmp_path):
    network, others = edited(NETWORK, *lines), samples_for(tmp_path, NETWORK, seed=1)
    result, exact = refit(network, NETWORK, samples), real_outputs(NETWORK, others)
    before, after = (sqnr(exact, real_outputs(each, others)) for each in (network, result.network))
    assert after > before + 3
    assert result.after_db > result.before_db + 3
    assert not any("weights alone" in each.message for each in find_problems(result.network))


def test_a_refit_keeps_weights_that_it_cannot_better(samples):
    network = edited(NETWORK, "rename stem first")
    result = refit(network, NETWORK, samples)
    assert result.network is network
    assert result.lines()[0] == "Kept the old weights"


@pytest.mark.parametrize("name", ["expand", "stem", "project", "reduce"])
def test_the_fix_carries_fewer_filters_through_and_says_how(name):
    broken = edited(NETWORK, f"set {name} filters=6")
    [error] = [each for each in find_problems(broken) if not each.warning]
    assert (error.layer, bool(error.fix)) == (named(NETWORK, name).id, True)
    fixed = edited(broken, "fix")
    [warning] = find_problems(fixed)
    assert "weights alone" in warning.message
    assert (width(fixed, name), run(fixed)[0].shape) == (6, (1, 10))


def test_the_fix_takes_several_edits_and_a_new_kernel():
    lines = "set expand filters=12 kernel=3", "set reduce filters=9", "set depthwise dilation=2"
    fixed = edited(NETWORK, *lines, "fix")
    assert (width(fixed, "reduce"), width(fixed, "depthwise")) == (9, 12)
    assert real_values(fixed, named(fixed, "expand").inputs[1]).shape == (12, 3, 3, 8)
    assert (named(fixed, "depthwise").op.dilation, fixed.has_errors) == ((2, 2), False)


def test_with_a_folder_the_command_lines_fix_does_better(tmp_path, capsys):
    save(NETWORK, model := tmp_path / "in.tflite")
    folder, recipe = write_pictures(tmp_path / "pictures", 32, 16), tmp_path / "edits.recipe"
    cut = ["edit", str(model), "--set", "expand", "filters=10", "--fix", "-o"]
    data = ["--calibration", str(folder), "--normalise", "signed", "--save-recipe", str(recipe)]
    assert main([*cut, str(tmp_path / "plain.tflite")]) == 0
    assert "weights alone" in capsys.readouterr().err
    assert main([*cut, str(tmp_path / "fitted.tflite"), *data]) == 0
    assert "follow-channels calibration=" in recipe.read_text()
    pictures = Samples(folder, NETWORK, "signed")
    exact, plain, fitted = (
        real_outputs(load(tmp_path / f"{name}.tflite"), pictures)
        for name in ("in", "plain", "fitted")
    )
    assert sqnr(exact, fitted) > sqnr(exact, plain) + 6
    words = ["--prune", "25%", "--prune-by", "channels", "--multiple", "2", "--refit"]
    assert main(["edit", str(model), "-o", str(tmp_path / "pruned.onnx"), *words, *data]) == 0
    assert total_macs(load(tmp_path / "pruned.onnx")) <= 0.75 * total_macs(NETWORK)
