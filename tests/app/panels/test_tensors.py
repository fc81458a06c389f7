import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint
from PySide6.QtTest import QTest

from atrous.app.profiler.data_dialog import DataDialog, choose_data
from atrous.engine import Session
from atrous.schema import load, save
from atrous.schema.edits.commands import SetParameters
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.conversion import Quantize
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import INT8, Quantization, Symbol
from support.data_folders import colour_segmenter
from support.networks import SeededBuilder
from support.shared import MODELS, needs_shared
from support.workbench import (
    LEFT,
    PLAIN,
    answer_file_dialog,
    choose,
    column_texts,
    layer_id,
    set_layer,
    settle,
)


@pytest.fixture
def show(bench, qtbot):
    bench.profiler.set_live(False)

    def show(view):
        panel = bench.open_panel(view)
        settle(qtbot, bench.profiler)
        return panel

    return show


@pytest.fixture
def flag(tmp_path):
    """Red on the left, and blue on the right."""
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:, :8, 0] = pixels[:, 8:, 2] = 255
    Image.fromarray(pixels).save(tmp_path / "flag.png")
    return tmp_path / "flag.png"


def test_a_classifier_shows_its_top_labels_before_and_after(bench, show, flag, tmp_path):
    document, profiler = bench.document, bench.profiler
    (tmp_path / "labels.txt").write_text("\n".join("abcdefghij"))
    profiler.open_file(flag)
    profiler.open_file(tmp_path / "labels.txt")
    before, now = show("Outputs").outputs.tables
    (scores,) = Session(document.network, "reference").run(profiler.inputs_for(document.network))
    expected = ["abcdefghij"[index] for index in np.argsort(-scores[0])[:5]]
    assert column_texts(now, "Class") == expected
    assert not before.isVisible()
    set_layer(document, "depthwise", "dilation=5")
    assert "top-1 agreement" in show("Outputs").summary.text()
    assert (before.isVisible(), column_texts(before, "Class")) == (True, expected)


def test_a_segmentation_is_laid_over_the_picture(bench, show, flag, tmp_path):
    bench.document.open(colour_segmenter())
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue")
    bench.profiler.open_file(flag)
    bench.profiler.open_file(tmp_path / "labels.txt")
    outputs = show("Outputs").outputs
    picture = outputs.pictures[1]
    assert column_texts(outputs.tables[1], "Pixels") == ["50.0%", "50.0%"]
    assert "blue" in picture.tip_at(picture.area.center().toPoint() + QPoint(20, 0))
    assert picture.pixels[0, -1, 1] > 0  # the picture itself has no green


def test_a_dynamic_network_runs_at_the_pictures_size(bench, show, flag):
    bench.document.open(colour_segmenter((Symbol("h", 5), Symbol("w", 7))))
    bench.profiler.open_file(flag)
    set_layer(bench.document, "pick", "dilation=2")
    bench.document.select([layer_id(bench.document, "pick")])
    assert column_texts(show("Outputs").outputs.tables[1], "Pixels") == ["50.0%", "50.0%"]
    assert bench.profiler.inputs_for(bench.document.network)[0].shape == (1, 16, 16, 3)
    assert all(show(view).summary.text() for view in ("Layer", "Drift"))


def test_detections_are_drawn_as_boxes(bench, show):
    net = SeededBuilder()
    net.input((1, 8, 8, 3))
    values = (np.zeros((1, 2, 4)), [[[0, 0.9], [0, 0.1]]], [[0.5, 0.5, 0.4, 0.2], [0.1] * 4])
    inputs = tuple(net.constant(np.float32(each)) for each in values)
    detect = net.put(Layer("detect", DetectionPostProcess(classes=1), inputs, (Tensor(),) * 4))
    bench.document.open(net.returning(*detect.ports))
    (box,) = show("Outputs").outputs.pictures[1].boxes
    assert box[:4] == pytest.approx((0.3, 0.4, 0.7, 0.6))


def test_the_presets_change_what_the_network_gets(bench, show, flag):
    bench.profiler.open_file(flag)
    bench.document.select([layer_id(bench.document, "input")])
    panel = show("Layer")
    assert "-1 to 1" in panel.summary.text()
    choose_data(bench.profiler.data, bench)
    dialog = bench.findChild(DataDialog)
    assert "-1 to 1 (assumed)" in dialog.effect.text()
    choose(dialog.normalization, "0 to 255")
    QTest.mouseClick(dialog.ok, LEFT)
    assert "0 to 255" in show("Layer").summary.text()


def test_a_layer_shows_its_channels_and_a_click_enlarges_one(bench, show, flag):
    assert "Select a layer" in show("Layer").hint.text()
    bench.profiler.open_file(flag)
    bench.document.select([layer_id(bench.document, "expand_relu")])
    channels = show("Layer").channels
    (side,), picture = channels.answer.sides, channels.pictures[1]
    assert (side.planes.shape, side.counts.sum()) == ((24, 16, 16), 24 * 16 * 16)
    corner = picture.area.topLeft().toPoint() + QPoint(2, 2)
    assert f"{side.planes[0, 0, 0]:.6g}" in picture.tip_at(corner)
    QTest.mouseClick(picture, LEFT, PLAIN, corner)
    assert (channels.channel.value(), picture.pixels.shape) == (0, (16, 16, 3))


def test_a_quantized_layer_shows_its_saturation(bench, show, tmp_path):
    net, narrow = SeededBuilder(), Tensor("", INT8, Quantization.per_tensor(0.01))
    port = net.add(Quantize(), net.input((1, 4)), tensor=narrow)
    bench.document.open(net.returning(port))
    np.save(tmp_path / "x.npy", np.float32([[0, 0.5, 1, 9]]))
    bench.profiler.open_file(tmp_path / "x.npy")
    bench.document.select([port.layer])
    assert "25.0% saturated" in show("Layer").summary.text()


def test_drift_starts_at_the_edited_layer(bench, show):
    assert "Make an edit" in show("Drift").hint.text()
    set_layer(bench.document, "depthwise", "dilation=2")
    drift = show("Drift").drift
    QTest.mouseClick(drift.jump, LEFT)
    assert bench.document.current.name == "depthwise"
    assert set(column_texts(drift.table, "RMS")[: drift.answer.first]) == {"0.0%"}


def test_drift_against_another_backend_and_another_file(bench, show, tmp_path):
    choose(show("Drift").reference, "vs cpu")
    assert "No layer differs" in show("Drift").summary.text()
    other = SetParameters(("reduce",), ("dilation=2",)).apply(bench.document.network)
    save(other, tmp_path / "other.armnn")
    choose(show("Drift").reference, "Another file…")
    answer_file_dialog(bench, tmp_path / "other.armnn")
    assert show("Drift").summary.text().endswith("reduce")


def test_after_cancel_the_panel_offers_to_run_again(bench, show, qtbot):
    panel = show("Outputs")
    with panel.profiler.queue._turn:
        set_layer(bench.document, "depthwise", "dilation=2")
        qtbot.waitUntil(lambda: bench.document.jobs.busy)
        bench.document.jobs.cancel()
    assert show("Outputs").hint.text() == "Cancelled."
    QTest.mouseClick(panel.again, LEFT)
    assert "drift" in show("Outputs").summary.text()


@needs_shared
def test_the_ssd_finds_the_astronaut(bench, show):
    bench.document.open(load(MODELS / "ssd_mobilenet_v1_uint8.tflite"))
    choose(bench.backends, "cpu")
    bench.profiler.open_file(MODELS / "photos" / "astronaut.png")
    bench.profiler.open_file(MODELS / "labels" / "coco.txt")
    assert show("Outputs").outputs.pictures[1].boxes[0].label == "person"
