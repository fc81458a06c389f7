import json

import numpy as np
import pytest

from atrous.app.cli import main
from atrous.schema import apply_recipe, diff_networks, save
from atrous.schema.edits.commands import ImportWeights
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.tensors import INT8, Quantization
from support.networks import SeededBuilder, small_classifier


@pytest.fixture
def diff(tmp_path, capsys):
    def run(before, after, suffix=".tflite", *options):
        paths = tmp_path / "a.tflite", tmp_path / f"b{suffix}"
        for network, path in zip((before, after), paths, strict=True):
            save(network, path)
        assert main(["diff", *map(str, paths), *options]) == 0
        out = capsys.readouterr().out
        return json.loads(out, parse_constant=pytest.fail) if options else out

    return run


def with_weights(network, change, slot=1):
    old = network.info(find_layer(network, "reduce").input(slot)).value
    return ImportWeights("reduce", str(slot), change(old).astype(np.float32)).apply(network)


@pytest.mark.parametrize("suffix", [".tflite", ".armnn"])
def test_parameters_are_given_old_and_new(diff, suffix):
    before = small_classifier()
    recipe = "atrous recipe 1\nset depthwise dilation=2\nremove softmax\ninsert TanH add name=t\n"
    found = diff(before, apply_recipe(before, recipe), suffix, "--json")
    assert (found["added"], found["removed"]) == (["t"], ["output"])  # TFLite names tensors
    (changed,) = found["changed"]
    assert "depthwise" in changed["name"]
    assert (changed["params"], changed["weights"]) == ({"dilation": [[1, 1], [2, 2]]}, {})


def test_noise_is_told_from_pruning(diff):
    before = small_classifier()
    noisy = with_weights(before, lambda w: w * 1.01)
    pruned = with_weights(before, lambda w: w * (np.arange(w.size).reshape(w.shape) % 2))
    for after, moved in ((noisy, 0.01), (pruned, 0.5**0.5)):
        (changed,) = diff(before, after, ".armnn", "--json")["changed"]
        assert changed["weights"] == {"weights": pytest.approx(moved, rel=0.05)}
    assert "weights changed by 1%" in diff(before, noisy)
    assert "no layer changed" in diff(before, before, ".armnn")


def test_a_change_from_zeros_has_no_figure(diff):
    after = small_classifier()
    (changed,) = diff(with_weights(after, np.zeros_like, 2), after, ".tflite", "--json")["changed"]
    assert changed["weights"] == {"bias": None}


def test_quantized_weights_are_compared_as_real_values():
    def dense(stored, scale=None):
        net = SeededBuilder()
        if scale:
            weights = net.constant(np.full((2, 2), stored, INT8), Quantization.per_tensor(scale))
        else:
            weights = net.constant(np.full((2, 2), stored, np.float32))
        return net.returning(net.add(FullyConnected(), net.input((1, 2)), weights))

    (rescaled,) = diff_networks(dense(4, 0.5), dense(4, 0.75)).changes
    (quantized,) = diff_networks(dense(2.5), dense(4, 0.5)).changes
    assert rescaled.weights == {"weights": pytest.approx(0.5)}
    assert quantized.weights == {"weights": pytest.approx(0.2)}
    assert quantized.params == {"weights.dtype": ("float32", "int8")}


@pytest.mark.parametrize(("operation", "count"), [(Binary.SUB, 1), (Binary.ADD, 0)])
def test_swapped_inputs_count_where_their_order_does(operation, count):
    def joined(step):
        net = SeededBuilder()
        ports = [net.input((1, 2), name=name) for name in "ab"]
        return net.returning(net.add(ElementwiseBinary(operation), *ports[::step]))

    found = [each.params for each in diff_networks(joined(1), joined(-1)).changes]
    assert found == [{"inputs": (("a", "b"), ("b", "a"))}] * count
