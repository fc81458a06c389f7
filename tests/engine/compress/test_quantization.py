"""Quantization: what it keeps of the results, what it leaves in float, and what it refuses."""

import numpy as np
import pytest

from atrous.engine import Cancelled
from atrous.engine.accuracy import Samples
from atrous.engine.compress import AccuracyLimit, Precision, quantize
from atrous.engine.compress.patches import Patches
from atrous.engine.compress.rounding import round_with_feedback
from atrous.schema import ModelError, apply_recipe, find_problems, load, save, weight_bytes
from atrous.schema.edits import DequantizeNetwork, Editor, ImportWeights, QuantizeNetwork
from atrous.schema.edits.patches import apply_patch, format_patch
from atrous.schema.edits.recipes import format_recipe, parse_recipe
from atrous.schema.ir.graph import Tensor
from atrous.schema.ir.queries import real_values
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import ElementwiseUnary, Unary
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.passes.quantize.equalize import equalize, find_links
from atrous.schema.passes.quantize.weights import read_filters
from atrous.schema.tensors import INT8, Quantization
from support.calibration import (
    real_outputs,
    samples_for,
    small_detector,
    sqnr,
    write_arrays,
    write_pictures,
)
from support.networks import SeededBuilder, small_classifier

NETWORK = small_classifier(16)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return samples_for(tmp_path_factory.mktemp("calibration"), NETWORK, 32)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return samples_for(tmp_path_factory.mktemp("unseen"), NETWORK, 16, seed=1)


@pytest.fixture(scope="module")
def int8(samples):
    return quantize(NETWORK, "int8", samples)


def dtype_of(network, name):
    return network.info(find_layer(network, name).port()).dtype.name


def weights_of(network, name):
    return real_values(network, find_layer(network, name).input(1))


def fidelity(network, exact, samples):
    return sqnr(real_outputs(exact, samples), real_outputs(network, samples))


def uneven_chain():
    """Three layers, of which the middle one's input has channels that differ a thousandfold."""
    net, gains = SeededBuilder(), np.geomspace(1, 1e-3, 8, dtype=np.float32)
    x = net.conv(net.input((1, 8, 8, 3), name="input"), 3, 8, name="first")
    for name, factors in (("shrink", gains), ("restore", 1 / gains)):
        weights = net.constant(factors.reshape(1, 1, 1, 8))
        x = net.add(DepthwiseConvolution2d(), x, weights, name=name)
        x = net.add(Activation(Function.TANH), x) if name == "shrink" else x
    x = net.add(FullyConnected(), x, net.weights(10, 512, fan_in=512), name="dense")
    return net.returning(x)


@pytest.mark.parametrize(
    ("precision", "inner", "least_db", "most_bytes"),
    [
        ("int8", "int8", 30, 0.32),
        ("uint8", "uint8", 30, 0.32),
        ("int16x8", "int16", 45, 0.36),
        ("weights", "float32", 45, 0.32),
        ("float16", "float32", 60, 0.55),
    ],
)
def test_each_precision_keeps_the_results(precision, inner, least_db, most_bytes, samples, unseen):
    network = quantize(NETWORK, precision, samples).network
    assert find_problems(network) == []
    assert dtype_of(network, "depthwise") == inner
    assert (network.inputs, network.outputs) == (NETWORK.inputs, NETWORK.outputs)
    assert weight_bytes(network) < most_bytes * weight_bytes(NETWORK)
    assert fidelity(network, NETWORK, unseen) > least_db
    back = DequantizeNetwork().apply(network)
    assert {info.dtype.name for info in back.analysis.tensors.values()} == {"float32"}
    assert [each.name for each in back.listed] == [each.name for each in NETWORK.listed]
    assert fidelity(back, NETWORK, unseen) > least_db


def test_weights_have_a_scale_for_each_channel_and_the_pool_one_of_its_own(int8):
    network = int8.network
    for name, axis, count in (("stem", 0, 8), ("depthwise", 3, 24), ("dense", 0, 10)):
        scales = network.info(find_layer(network, name).input(1)).quantization
        assert (scales.axis, len(set(scales.scales)), set(scales.zero_points)) == (axis, count, {0})
    pool = find_layer(network, "pool")
    assert (
        network.info(pool.port()).quantization.scale
        < network.info(pool.input(0)).quantization.scale
    )


def test_samples_make_better_weights_than_nearest_rounding(samples, unseen):
    fitted, nearest = (quantize(NETWORK, "weights", each).network for each in (samples, None))
    assert fidelity(fitted, NETWORK, unseen) > fidelity(nearest, NETWORK, unseen) + 3


def test_with_too_few_samples_to_compare_methods_the_plainest_is_used(samples):
    plain = quantize(NETWORK, "int8", samples.only(samples.names[:7]))
    assert (plain.method, plain.sqnr_db) == ("min-max ranges; nearest rounding", None)
    assert "only 7 samples" in plain.notes[-1]


def test_equalization_keeps_the_function_and_is_chosen_where_it_helps(tmp_path):
    net, gains = SeededBuilder(), np.geomspace(1, 0.02, 8, dtype=np.float32)
    weights = net.random.standard_normal((8, 3, 3, 3), np.float32) * gains[:, None, None, None]
    x = net.add(Convolution2d(), net.input((1, 8, 8, 3)), net.constant(weights))
    x = net.add(
        DepthwiseConvolution2d(),
        net.add(Activation(), x),
        net.constant(1 / gains[None, None, None]),
    )
    network = net.returning(x)
    samples = samples_for(tmp_path, network)
    (link,) = find_links(network, network.layers)
    assert fidelity(equalize(network, {link: 1 / gains}), network, samples) > 100
    result = quantize(network, "int8", samples)
    assert result.method.startswith("equalization")
    assert fidelity(result.network, network, samples) > 33


def test_chosen_layers_keep_more_bits_with_their_activations(samples, unseen):
    network = quantize(NETWORK, "int8", samples, keep_float="stem", keep_16_bit=["@5"]).network
    names = "stem", "stem_relu", "expand", "depthwise", "depthwise_relu", "project"
    kinds = "float32", "float32", "int8", "int16", "int16", "int8"
    assert tuple(dtype_of(network, name) for name in names) == kinds
    assert network.info(find_layer(network, "stem").input(1)).dtype == np.float32
    assert fidelity(network, NETWORK, unseen) > 30


def test_the_error_shares_find_the_sensitive_layers_and_a_limit_promotes_them(tmp_path):
    network = uneven_chain()
    samples = samples_for(tmp_path / "calibration", network, 40)
    plain = quantize(network, "int8", samples)
    shares = {network[key].name: share for key, share in plain.error_shares().items()}
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["shrink"] + shares["restore"] > 0.95
    limited = quantize(network, "int8", samples, limit=AccuracyLimit(5))
    assert (dtype_of(limited.network, "shrink"), dtype_of(limited.network, "dense")) == (
        "float32",
        "int8",
    )
    unseen = samples_for(tmp_path / "unseen", network, 40, seed=1)
    answers = [
        real_outputs(each, unseen).argmax(-1) for each in (network, plain.network, limited.network)
    ]
    assert np.mean(answers[0] == answers[1]) < 0.8 < 0.9 < np.mean(answers[0] == answers[2])
    assert "agreement" in " ".join(limited.notes)


def test_a_limit_is_judged_by_labels_and_may_promote_to_16_bits(tmp_path):
    network = uneven_chain()
    samples = samples_for(tmp_path / "flat", network, 40, seed=1)
    for name, answer in zip(samples.names, real_outputs(network, samples), strict=True):
        (folder := tmp_path / "labelled" / str(answer.argmax())).mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes((samples.folder / name).read_bytes())
    edit = QuantizeNetwork(
        "int8",
        max_drop=15,
        data=tmp_path / "labelled",
        promote="int16",
        calibration=write_arrays(tmp_path / "calibration", network),
    )
    reports = []
    result = Editor(network, on_edit=lambda made: reports.extend(made.report.lines())).apply(edit)
    assert dtype_of(result, "shrink") == "int16"
    assert any(line.lower().startswith("top-1 changes by") for line in reports)


@pytest.mark.parametrize(("box_scale", "joined"), [(640, "float32"), (1, "int8")])
def test_a_detector_keeps_its_scores(box_scale, joined, tmp_path):
    network = small_detector(box_scale)
    samples = samples_for(tmp_path, network)
    result = quantize(network, "int8", samples)
    assert (dtype_of(result.network, "join"), dtype_of(result.network, "class")) == (joined, "int8")
    assert any("boxes" in note for note in result.notes) == (joined == "float32")
    exact, found = real_outputs(network, samples), real_outputs(result.network, samples)
    assert np.abs(exact - found)[..., 4:].mean() < 0.01
    assert sqnr(exact[..., :4], found[..., :4]) > 25


def test_calibrating_again_mends_stale_scales(int8, samples, unseen):
    quieter = ImportWeights("stem", "weights", weights_of(NETWORK, "stem") * 0.02)
    bias = ImportWeights("stem", "bias", np.zeros(8, np.float32))
    edits = quieter, bias, ImportWeights("reduce", "weights", weights_of(NETWORK, "reduce") * 30)
    stale = Editor(int8.network).apply(*edits)
    meant = DequantizeNetwork().apply(stale)
    mended = quantize(stale, "int8", samples).network
    assert fidelity(mended, meant, unseen) > fidelity(stale, meant, unseen) + 10


def eight_bit_with_an_implied_relu(top):
    net = SeededBuilder()
    x = net.input((1, 6, 6, 3), INT8, Quantization.per_tensor(1 / 32, 3), name="x")
    weights = net.constant(
        net.random.integers(-127, 127, (4, 1, 1, 3), INT8), Quantization.per_tensor(1 / 64)
    )
    y = net.add(Convolution2d(), x, weights, name="conv")
    tensor = Tensor("", INT8, Quantization.per_tensor(top / 255, -128))
    net.update(y.layer, outputs=(tensor,))
    return net.returning(y)


@pytest.mark.parametrize("top", [6, 25])
def test_a_relu_that_a_range_implied_comes_back_and_8_bit_ends_stay(top, tmp_path):
    network = eight_bit_with_an_implied_relu(top)
    samples = samples_for(tmp_path, network)
    real = DequantizeNetwork().apply(network)
    assert real[real.output_layers[0].input(0).layer].op.clamp == (0, 6 if top == 6 else np.inf)
    assert fidelity(real, network, samples) > 25
    again = quantize(network, "int8", samples).network
    assert (again.inputs, again.outputs[0].dtype) == (network.inputs, INT8)
    assert fidelity(again, network, samples) > 25


def test_a_recipe_calibrates_a_retrained_model_and_a_patch_needs_no_folder(tmp_path):
    folder = write_pictures(tmp_path / "my pictures", size=16)
    editor = Editor(NETWORK)
    editor.apply(QuantizeNetwork("INT8", ["@1"], calibration=folder, normalise="signed"))
    line = f'quantize int8 "calibration={folder}" normalise=signed keep-float=stem'
    assert editor.recipe.splitlines()[1] == line
    assert parse_recipe(format_recipe(editor.history)) == editor.history
    retrained, pictures = small_classifier(16, seed=1), Samples(folder, NETWORK, "signed")
    assert fidelity(apply_recipe(retrained, editor.recipe), retrained, pictures) > 30
    patched = apply_patch(small_classifier(16), format_patch(NETWORK, editor.network))
    for name, network in (
        ("made", editor.network),
        ("again", apply_recipe(NETWORK, editor.recipe)),
        ("patched", patched),
    ):
        save(network, tmp_path / f"{name}.tflite")
        assert (tmp_path / f"{name}.tflite").read_bytes() == (tmp_path / "made.tflite").read_bytes()
    assert load(tmp_path / "patched.tflite").inputs[0].name == "input"


def test_an_unfit_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match="needs a calibration folder"):
        QuantizeNetwork("int8").apply(NETWORK)
    with pytest.raises(ModelError, match=f"{tmp_path}: it holds no pictures"):
        QuantizeNetwork("int8", calibration=tmp_path).apply(NETWORK)
    np.save(write_arrays(tmp_path, NETWORK, 3) / "bad.npy", np.full((16, 16, 3), np.nan))
    with pytest.raises(ModelError, match=r"bad\.npy: .*NaN"):
        QuantizeNetwork("int8", calibration=tmp_path).apply(NETWORK)


def test_an_unreadable_picture_is_left_out_with_a_note(tmp_path):
    (write_pictures(tmp_path, 3) / "torn.jpg").write_bytes(b"\xff\xd8")
    notes = quantize(NETWORK, "int8", Samples(tmp_path, NETWORK, "unit")).notes
    assert any(note.startswith("Left out") and "torn.jpg" in note for note in notes)


def test_a_nan_a_constant_and_a_layer_without_a_kernel_are_named(tmp_path):
    def around(op):
        net = SeededBuilder()
        x = net.add(op, net.conv(net.input((1, 4, 4, 3)), 3, 4), name="odd")
        return net.returning(net.conv(x, 4, 4, name="last"))

    samples = samples_for(tmp_path, around(Activation()), 4)
    with pytest.raises(ModelError, match=r"'odd'.*\d+\.npy gives it a NaN"):
        quantize(around(ElementwiseUnary(Unary.LOG)), "int8", samples)
    result = quantize(around(ElementwiseUnary(Unary.SIN)), "int8", samples)
    assert result.notes[0].startswith("Kept in float (no integer kernel): layer 'odd'")
    assert dtype_of(result.network, "last") == "int8"
    dead = around(Activation(Function.BOUNDED_RELU, 0.0, 0.0))
    result = quantize(dead, "int8", samples)
    assert "the same value" in result.notes[0]
    assert "'odd'" in result.notes[0]
    assert fidelity(result.network, dead, samples) > 30


def test_cancel_works_at_every_stage(samples):
    stages = []
    quantize(NETWORK, "int8", samples, progress=lambda *report: stages.append(report[2]))
    assert len(set(stages)) >= 5
    for stage in set(stages):

        def cancel(done, total, doing, stage=stage):
            if doing == stage:
                raise Cancelled

        with pytest.raises(Cancelled):
            quantize(NETWORK, Precision.INT8, samples, progress=cancel)


@pytest.mark.parametrize(
    ("op", "shape", "kernel"),
    [
        (Convolution2d((2, 1), (1, 2), NamedPadding.SAME, groups=2), (2, 7, 6, 4), (6, 3, 2, 2)),
        (Convolution2d(padding=(1, 0, 2, 1), layout=Layout.NCHW), (1, 3, 5, 4), (2, 2, 3, 3)),
        (DepthwiseConvolution2d(padding=NamedPadding.SAME), (1, 5, 5, 3), (1, 3, 3, 6)),
        (TransposeConvolution2d((2, 2), padding=NamedPadding.SAME), (1, 3, 4, 2), (3, 3, 3, 2)),
        (Convolution3d(), (1, 3, 4, 4, 2), (2, 2, 2, 2, 3)),
        (FullyConnected(keep_dims=True), (2, 3, 5), (4, 5)),
    ],
)
def test_patches_times_filters_are_the_layer(op, shape, kernel):
    net = SeededBuilder()
    port = net.add(op, net.input(shape), net.weights(*kernel))
    resolved, x = net.resolved(port.layer), net.random.standard_normal(shape, np.float32)
    (exact,) = resolved.evaluate([x, resolved.inputs[1].value, None])
    rows = Patches(resolved, 1, 10**6).gather([x], resolved.inputs[0])
    found = np.concatenate(rows @ read_filters(net, port.layer).weights.mT, -1)
    expected = np.moveaxis(exact, op.channel_axis, -1).reshape(found.shape)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_rounding_with_feedback_beats_nearest_on_correlated_inputs():
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 2000, 10)) @ random.standard_normal((10, 150))
    x += 0.2 * random.standard_normal(x.shape)
    steps = random.uniform(-100, 100, (1, 8, 150)).astype(np.float32)
    found = round_with_feedback(steps, x.mT @ x)
    assert (found == np.rint(found)).all()
    errors = [np.square(x @ (each - steps).mT).mean() for each in (found, np.rint(steps))]
    assert errors[0] < errors[1] / 4
