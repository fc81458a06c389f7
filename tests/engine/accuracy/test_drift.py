import math

import numpy as np
import pytest
from PIL import Image

from atrous.engine.accuracy import drift as drift_module
from atrous.engine.accuracy.agreement import measure_agreement
from atrous.engine.accuracy.drift import deviation, measure_drift
from atrous.engine.accuracy.input_adaptation import adapt_inputs, inputs_for_both
from atrous.engine.accuracy.tensors import as_channels, capture, saturation
from atrous.engine.compress import quantize
from atrous.engine.profiling.sources.source import Budget
from atrous.engine.profiling.sweeps import sweep
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import ModelError, load
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.graph import Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import FLOAT32, INT8, UINT8, Quantization, TensorInfo
from support.calibration import samples_for
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, needs_shared

REFERENCE = RunConfig("reference")
NETWORK = small_classifier()
DEPTHWISE = find_layer(NETWORK, "depthwise")


def workloads(before, after, path=None):
    given = inputs_for_both(before, after, path)
    return Workload(before, REFERENCE, given[0]), Workload(after, REFERENCE, given[1])


def scaling(factor, shape=(1, 4), dtype=FLOAT32, quantization=None):
    net = SeededBuilder()
    x = net.input(shape, dtype, quantization)
    tensor = Tensor("", dtype, quantization)
    return net.returning(net.add(Activation(Function.LINEAR, factor, 0), x, tensor=tensor))


def apart(old, new, before=None, after=None):
    before, after = before or scaling(1), after or scaling(1)
    ports = before.input_layers[0].port(), after.input_layers[0].port()
    return deviation(before, ports[0], np.array([old]), after, ports[1], np.array([new]))


def test_drift_is_relative_to_the_largest_value_and_in_steps_where_quantized():
    found = apart([1.0, -4, 0, 0], [1.0, -4, 1, 0])
    assert (found.largest, found.relative, found.steps) == (1, 0.25, None)
    assert found.rms == pytest.approx(17**-0.5)
    quantized = scaling(1, dtype=INT8, quantization=Quantization.per_tensor(0.5, 10))
    assert apart([1.0, 2, 3, 4], [12, 14, 16, 21], after=quantized).steps == 3


def test_values_that_are_no_numbers_drift_only_if_they_are_new():
    assert apart([1, math.nan, math.inf, 0], [1, math.nan, math.inf, 0]).relative == 0
    assert apart([1.0, 1, 1, 1], [1, math.nan, 1, 1]).relative == math.inf
    assert apart([0.0] * 4, [0.0, 0, 0, 2]).relative == 1


@pytest.mark.parametrize(
    "values", [{"dilation": (2, 2)}, {"stride": (1, 1), "padding": (0, 2, 0, 2)}]
)
def test_the_edited_layer_is_the_first_to_diverge(values):
    drift = measure_drift(*workloads(NETWORK, set_parameters(NETWORK, DEPTHWISE.id, **values)))
    assert drift.first_diverging.after == DEPTHWISE.port()
    assert drift.outputs[0].relative > 0


@pytest.mark.parametrize("is_undone", [True, False])
def test_a_channels_gain_is_drift_only_if_it_lasts(tmp_path, is_undone):
    def network(gains, undone):
        net = SeededBuilder()
        first, second = np.random.default_rng(0).normal(size=(2, 4, 1, 1, 4)).astype(np.float32)
        x = net.input((1, 8, 8, 4))
        x = net.add(Convolution2d(), x, net.constant(first * gains.reshape(4, 1, 1, 1)), name="a")
        return net.returning(net.add(Convolution2d(), x, net.constant(second / undone), name="b"))

    ones, gains = np.ones(4, np.float32), np.float32([1, 3, 2, 4])
    scaled = network(gains, gains if is_undone else ones)
    quantized = quantize(scaled, "int8", samples_for(tmp_path, scaled)).network
    drift = measure_drift(*workloads(network(ones, ones), quantized))
    rows = {quantized[each.after.layer].name: each for each in drift.layers}
    assert drift.first_diverging is (None if is_undone else rows["a"])
    assert (rows["a"].deviation.rms < 0.1, rows["a"].deviation.rescaled) == (is_undone, is_undone)
    assert ("after rescaling" in str(rows["a"].deviation)) == is_undone


def test_a_layer_of_another_size_diverges():
    def network(stride):
        net = SeededBuilder()
        return net.returning(net.conv(net.input((1, 8, 8, 3)), 3, 2, 1, stride=(stride, stride)))

    drift = measure_drift(*workloads(network(1), network(2)))
    assert drift.first_diverging.deviation.resampled


def test_neither_a_layout_nor_a_backend_diverges(monkeypatch):
    monkeypatch.setattr(drift_module, "_MOST_KEPT_BYTES", 50_000)
    network = small_classifier(size=16)  # its depthwise layer's input is a cube but for the batch
    drift = measure_drift(
        Workload(network, REFERENCE), Workload(convert_layout(network, Layout.NCHW))
    )
    assert len(drift.layers) == len(network.listed) - 1
    assert max(each.deviation.relative for each in drift.layers) < 1e-4
    assert drift.first_diverging is None


def test_channels_come_first_in_either_layout():
    def shown(network):
        port = DEPTHWISE.port()
        return as_channels(network, port, capture(Workload(network, REFERENCE), [port])[port])

    assert shown(NETWORK).shape == (24, 16, 16)
    np.testing.assert_allclose(
        shown(convert_layout(NETWORK, Layout.NCHW)), shown(NETWORK), atol=1e-5
    )


def test_zeros_are_not_saturation():
    values = np.array([0, 0, 7, 255], np.uint8)
    assert saturation(TensorInfo((4,), UINT8, Quantization.per_tensor(1, 0)), values) == 0.25
    assert saturation(TensorInfo((4,), UINT8, Quantization.per_tensor(1, 9)), values) == 0.75
    assert saturation(TensorInfo((4,)), values) is None


def test_an_input_is_adapted_in_type_layout_and_size():
    source = scaling(1, (1, 2, 2, 3))
    target = scaling(1, (1, 3, 4, 6), INT8, Quantization.per_tensor(0.5))
    image = np.arange(12, dtype=np.float32).reshape(1, 2, 2, 3)
    (adapted,) = adapt_inputs([image], source, target)
    assert adapted.dtype == INT8
    assert adapted[0, 1].tolist() == [[2, 2, 2, 8, 8, 8]] * 2 + [[14, 14, 14, 20, 20, 20]] * 2
    with pytest.raises(ModelError, match="takes 1×4, and the other network 1×2×2×3"):
        adapt_inputs([image], source, scaling(1))


def test_agreement_counts_top_labels_and_names_what_it_skips(tmp_path):
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "kept.npy", np.float32([[0, 0, 0, 0]]))
    np.savez(tmp_path / "more" / "turned.npz", np.float32([[1, 2, 3, 4]]))
    np.save(tmp_path / "other.npy", np.zeros(7))
    (tmp_path / "._kept.npy").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("no input")
    found = measure_agreement(*workloads(scaling(1), scaling(-1)), tmp_path)
    assert (found.measure, found.share, len(found.files)) == ("top-1", 0.5, 2)
    assert (found.worst.name.endswith("turned.npz"), found.worst.drift.relative) == (True, 2)
    assert ["other.npy" in each for each in found.skipped] == [True]


def test_agreement_counts_pixels(tmp_path):
    picture = Image.new("RGB", (4, 4), (50, 50, 50))
    picture.paste((255, 0, 0), (0, 0, 1, 4))
    picture.save(tmp_path / "stripe.PNG")
    found = measure_agreement(*workloads(*(scaling(x, (1, 4, 4, 3)) for x in (1, -1))), tmp_path)
    assert (found.measure, found.share) == ("per-pixel", 0.75)


def test_stale_scales_show_as_saturation(tmp_path):
    np.save(tmp_path / "x.npy", np.int8([[1, 50, 100, -100]]))
    pair = (scaling(x, dtype=INT8, quantization=Quantization.per_tensor(1)) for x in (1, 2))
    (found,) = measure_agreement(*workloads(*pair), tmp_path).saturated
    assert (found.before, found.after) == (0, 0.5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "no such folder"), ("empty", "holds no pictures"), ("bad", "none of its 1 files")],
)
def test_a_useless_folder_is_refused(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(ModelError, match=message):
        measure_agreement(*workloads(NETWORK, NETWORK), tmp_path / name)


@needs_shared
def test_an_int8_model_keeps_close_to_its_float_twin_of_another_layout():
    twins = load(MODELS / "mobilenet_v2_f32_onnx.onnx"), load(MODELS / "mobilenet_v2_int8.tflite")
    drift = measure_drift(*workloads(*twins, MODELS / "photos" / "cat.png"))
    assert len(drift.layers) > 60
    assert drift.first_diverging is None
    assert 0 < drift.outputs[0].steps < 6


def test_a_sweep_measures_each_value_and_marks_broken_ones():
    values = ["dilation=1", "dilation=3 padding=same", "stride=2", "layout=NCHW", "threads=1"]
    reported, baseline = [], Workload(NETWORK, RunConfig("reference", 2))
    points = sweep(baseline, [DEPTHWISE.id], values, Budget(runs=1), on_point=reported.append)
    same, dilated, strided, layout, threads = points
    assert reported == points
    assert (same.drift, dilated.macs) == (0, same.macs)
    assert dilated.drift > 1e-3 > layout.drift
    assert dilated.settings == ("dilation=3", "padding=same")
    assert (strided.median_ms, strided.macs) == (None, None)
    assert strided.problem.startswith("layer '")
    assert threads.comparison.after.threads == 1


def test_a_sweep_of_input_sizes_scales_the_work():
    net = SeededBuilder()
    network = net.returning(net.conv(net.input((1, 8, 8, 3)), 3, 2))
    values = ["input=1,8,8,3", "input-shape=1,16,16,3"]
    small, large = sweep(Workload(network, REFERENCE), [], values, Budget(runs=1))
    assert (large.macs, large.deviation.resampled) == (4 * small.macs, True)


@pytest.mark.parametrize("backend", ["opencl", "gles"])
def test_a_sweep_of_methods_forces_each(backend):
    baseline, stem = Workload(NETWORK, RunConfig(backend)), find_layer(NETWORK, "stem").id
    values = ["method=direct", "method=gemm", "method=magic"]
    direct, gemm, magic = sweep(baseline, [stem], values, Budget(runs=1))
    assert "direct" in direct.comparison.after.step_of[stem].kernel
    assert "gemm" in gemm.comparison.after.step_of[stem].kernel
    assert max(direct.drift, gemm.drift) < 1e-4
    assert "magic" in magic.problem


@pytest.mark.parametrize("value", ["strid=2", "stride=two", "threads=many"])
def test_a_mistyped_value_is_refused_before_any_is_measured(value):
    reported = []
    with pytest.raises(ModelError, match=value[:5]):
        sweep(Workload(NETWORK), [DEPTHWISE.id], ["stride=1", value], on_point=reported.append)
    assert not reported


def test_bare_networks_get_the_same_input():
    network = small_classifier()
    ones = Workload(network, inputs=[np.ones(network.inputs[0].shape, np.float32)])
    for pair in ((network, network), (ones, network), (network, ones)):
        assert measure_drift(*pair).outputs[0].largest == 0
