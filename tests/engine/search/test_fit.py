"""The search for a network within a budget."""

import shutil

import numpy as np
import pytest

from atrous.engine import Cancelled, RunConfig, Session
from atrous.engine.accuracy import Samples, evaluate
from atrous.engine.search import FitLimits, FitSearch, Share
from atrous.engine.search.judging import divide
from atrous.schema import ModelError, apply_recipe, load, save, total_macs
from atrous.schema.edits import Editor, QuantizeNetwork, SetInputShapes
from support import estimator
from support.calibration import write_pictures
from support.networks import SeededBuilder
from support.shared import MODELS, SHARED, needs_shared
from support.stripes import stripe_classifier, write_stripes


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("stripes")
    calibration = write_stripes(root / "calibration", 24, labelled=False, seed=1)
    return calibration, write_stripes(root / "data", 24)


@pytest.fixture
def search(folders, monkeypatch):
    estimator.install(monkeypatch)

    def search(limits, network=None, calibration=folders[0], data=folders[1], **options):
        network, options = (
            network or stripe_classifier(),
            {"config": RunConfig("abacus"), **options},
        )
        return FitSearch(network, limits, calibration, data, **options)

    return search


def saved(network, path):
    save(network, path)
    return path.read_bytes()


def assert_recipes_replay(found, folder):
    for each in found.candidates:
        replayed = apply_recipe(found.baseline.network, each.recipe)
        file = saved(replayed, folder / "replayed.tflite")
        assert file == saved(each.network, folder / "found.tflite"), each.recipe
        assert len(file) == each.cost.file_bytes


def test_it_prunes_where_a_smaller_input_loses_accuracy(search, folders, tmp_path):
    found = search(FitLimits(macs=Share(0.15))).run()
    chosen, network = found.chosen, found.baseline.network
    assert total_macs(chosen.network) == chosen.cost.macs <= 0.15 * total_macs(network)
    assert "prune" in chosen.recipe
    smaller = [each for each in found.candidates if each.fits and "prune" not in each.recipe]
    assert max(each.accuracy.after.score for each in smaller) < 0.8
    assert evaluate(chosen.network, folders[1]).score > 0.95
    assert not any("quantize" in each.recipe for each in found.candidates), "it saves no MACs"
    assert_recipes_replay(found, tmp_path)


def test_with_only_a_limit_on_accuracy_it_keeps_the_fastest(search):
    found = search(FitLimits(drop=0)).run()
    assert {each.fits for each in found.candidates} == {True, False}
    assert all(each.accuracy.drop <= 0 for each in found.candidates if each.fits)
    fastest = min(each.cost.time_ms for each in found.candidates if each.fits)
    assert found.chosen.cost.time_ms == fastest < 0.5 * found.baseline.cost.time_ms


def test_a_limit_on_memory_brings_in_quantization(search, tmp_path):
    found = search(FitLimits(memory_bytes=Share(0.4))).run()
    assert "quantize int8" in found.chosen.recipe
    assert found.chosen.cost.memory_bytes <= 0.4 * found.baseline.cost.memory_bytes
    assert_recipes_replay(found, tmp_path)


def test_a_quantized_network_stays_so(search, folders):
    network = QuantizeNetwork("int8", calibration=folders[0]).apply(stripe_classifier())
    found = search(FitLimits(macs=Share(0.7)), network).run()
    assert found.chosen.cost.memory_bytes <= found.baseline.cost.memory_bytes
    assert not any("quantize" in each.recipe for each in found.candidates)


def test_a_dilated_segmenter_takes_a_coarser_stride(search, tmp_path):
    net = SeededBuilder()
    x = net.relu6(net.conv(net.input((1, 24, 32, 3)), 3, 8, stride=(2, 2)))
    x = net.relu6(net.conv(x, 8, 8))
    network = net.returning(net.conv(net.relu6(net.conv(x, 8, 8, dilation=(2, 2))), 8, 3, 1))
    pictures = write_pictures(tmp_path / "pictures", 24)
    found = search(FitLimits(macs=Share(0.5)), network, pictures, None).run()
    coarser = [each for each in found.candidates if "output-stride 4" in each.recipe]
    assert any(each.fits for each in coarser)
    assert found.chosen.accuracy.after.title == "mIoU agreement"
    for each in found.candidates:
        _, height, width, _ = each.network.inputs[0].shape
        assert abs(height / width - 0.75) < 0.1
    assert_recipes_replay(found, tmp_path)


def test_a_dynamic_batch_stays_dynamic(search):
    editor = Editor(stripe_classifier())
    editor.apply(SetInputShapes(["n,32,32,3"]))
    found = search(FitLimits(macs=Share(0.8)), editor.accept_fixes(), file_format="onnx").run()
    smaller = next(each.network for each in found.candidates if "input" in each.label)
    (scores,) = Session(smaller).run([np.zeros((3, *smaller.inputs[0].shape[1:]), np.float32)])
    assert scores.shape == (3, 2)


def test_a_network_that_fits_is_left_alone(search):
    found = search(FitLimits(macs=1e9)).run()
    assert (found.chosen, found.candidates) == (found.baseline, ())


def test_if_nothing_fits_it_names_the_limit_that_binds(search):
    found = search(FitLimits(size_bytes=100, macs=1e9)).run()
    assert found.chosen is None
    least = min(each.cost.file_bytes for each in (found.baseline, *found.candidates))
    assert found.nearest.cost.file_bytes <= 1.01 * least
    assert found.lines()[0].endswith("bytes, and the limit is 100 bytes")
    assert "MACs" not in found.lines()[0]


def test_the_reported_samples_do_not_steer(search, folders, tmp_path):
    limits, data = FitLimits(macs=Share(0.3)), shutil.copytree(folders[1], tmp_path / "data")
    first = search(limits, data=data).run()
    wrong = {"0": data / "1" / "001.png", "1": data / "0" / "000.png"}
    pictures = {kind: path.read_bytes() for kind, path in wrong.items()}
    for sample in first.chosen.accuracy.after.samples:
        (data / sample.name).write_bytes(pictures[sample.name[0]])
    second = search(limits, data=data).run()
    assert [each.recipe for each in second.candidates] == [each.recipe for each in first.candidates]
    assert second.chosen.recipe == first.chosen.recipe
    assert (first.baseline.accuracy.after.score, second.baseline.accuracy.after.score) == (1, 0)
    other = search(limits, seed=1).result.baseline.accuracy.after
    assert {each.name for each in other.samples} != {
        each.name for each in first.baseline.accuracy.after.samples
    }


def test_without_data_it_holds_calibration_samples_out(search, folders, tmp_path):
    calibration = shutil.copytree(folders[0], tmp_path / "calibration")
    found = search(FitLimits(macs=Share(0.15)), None, calibration, None).run()
    assert found.chosen.accuracy.after.is_agreement
    assert any("agreement with the given model" in note for note in found.notes)
    assert "hold-out=10" in found.chosen.recipe
    for sample in found.chosen.accuracy.after.samples:
        shutil.copy(folders[1] / "0" / "000.png", calibration / sample.name)
    assert_recipes_replay(found, tmp_path)


def test_no_sample_both_calibrates_and_judges(folders):
    network = stripe_classifier()
    data = Samples(folders[1], network)
    for calibration in (data, Samples(folders[1] / "0", network)):
        parts = divide(calibration, data, 0)
        sets = (parts.calibration, parts.steering, parts.reported)
        paths = [each.folder / name for each in sets for name in each.names]
        assert len(paths) == len(set(paths)) == 24


def test_it_warns_of_a_small_or_narrow_calibration_folder(search, tmp_path):
    def doubts(name, count, classes):
        folder = write_stripes(tmp_path / name, count, labelled=False, classes=classes)
        notes = search(FitLimits(drop=1), calibration=folder).result.notes
        return [word for word in ("is too small", "is narrow") if any(word in x for x in notes)]

    assert doubts("a", 100, (0, 1)) == []
    assert doubts("b", 100, (0,)) == ["is narrow"]
    assert doubts("c", 20, (0, 1)) == ["is too small"]


def test_a_cancelled_search_keeps_its_candidates_and_goes_on(search):
    started = search(FitLimits(macs=Share(0.5)))

    def stop_after_two(*_):
        if len(started.result.candidates) == 2:
            raise Cancelled

    with pytest.raises(Cancelled):
        started.run(stop_after_two)
    early, news = started.result.candidates, []
    found = started.run(on_found=news.append)
    assert found.candidates[:2] == early
    assert [len(each.candidates) for each in news] == list(range(3, len(found.candidates) + 1))


def test_a_pinned_variant_is_measured_but_never_chosen(search):
    started = search(FitLimits(macs=Share(0.9)))
    found = started.pin("mine", stripe_classifier(28))
    (mine,) = found.pinned
    assert (mine.fits, mine.cost.macs) == (True, total_macs(stripe_classifier(28)))
    assert found.chosen is None


def test_limits_as_typed():
    assert FitLimits.parse("50 %", "256kib", "4MB", "1.5g", 2) == FitLimits(
        Share(0.5), 2**18, 4e6, 1.5e9, 2
    )
    for wrong in ({"macs": "0%"}, {"time": "3kB"}, {"drop": -1}, {"drop": float("nan")}):
        with pytest.raises(ModelError):
            FitLimits.parse(**wrong)


def test_a_float_network_is_moved_onto_an_npu_whole(search):
    pytest.importorskip("ethosu.vela")
    started = search(FitLimits(time_ms=1), config=RunConfig("ethos-u", device="u55-128"))
    found = started.run()
    assert found.baseline.cost.fallbacks
    assert (found.chosen.cost.fallbacks, found.chosen.network.inputs[0].dtype) == (0, np.int8)
    assert "'image' is now 1×32×32×3, int8" in found.lines()
    assert found.chosen.accuracy.drop == 0


@needs_shared
def test_a_microcontroller_model_fits_in_less_sram():
    pytest.importorskip("ethosu.vela")
    network, pictures = load(MODELS / "tiny_vww_int8.tflite"), SHARED / "data" / "coco-test"
    config = RunConfig("ethos-u", device="u55-128")
    started = FitSearch(network, FitLimits(memory_bytes=Share(0.75)), pictures, config=config)

    def stop_once_one_fits(found):
        if found.chosen:
            raise Cancelled

    with pytest.raises(Cancelled):
        started.run(on_found=stop_once_one_fits)
    cost, whole = started.result.chosen.cost, started.result.baseline.cost
    assert cost.memory_bytes <= 0.75 * whole.memory_bytes
    assert (cost.fallbacks, cost.flash_bytes < cost.file_bytes) == (0, True)
