import shutil

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QDialog

from atrous.app.panels.accuracy.pictures import Gallery
from atrous.app.panels.history import History
from atrous.app.profiler.data import DataChoice
from atrous.app.profiler.data_dialog import DataDialog, choose_data
from atrous.app.settings import remember
from atrous.schema.edits import ImportWeights
from support.data_folders import (
    class_folders,
    colour_classifier,
    colour_segmenter,
    constant_outputs,
    flags,
    picture,
)
from support.workbench import (
    LEFT,
    answer_file_dialog,
    choose,
    click_column,
    click_row,
    column_texts,
    layer_id,
    set_layer,
    settle,
)


@pytest.fixture
def show(bench, qtbot):
    bench.profiler.set_live(False)

    def show(view="Scores"):
        panel = bench.open_panel(view)
        settle(qtbot, bench.profiler)
        return panel

    return show


def blind_to_blue(document):
    weights = np.diag(np.float32([1, 1, 0])).reshape(3, 1, 1, 3)
    weights[2, 0, 0] = 1  # the sum is -1 for each colour, which ties with the others
    assert document.apply(ImportWeights("pick", "weights", weights))


def test_data_is_chosen_once_and_remembered_for_the_model(bench, show, tmp_path):
    folder, document = class_folders(tmp_path), bench.document
    document.open(colour_classifier(), tmp_path / "model.armnn")
    assert "Drop a folder" in show().hint.text()
    choose_data(bench.profiler.data, bench)
    dialog = bench.findChild(DataDialog)
    QTest.mouseClick(dialog.folder.browse, LEFT)
    answer_file_dialog(dialog, folder)
    QTest.keyClicks(dialog.labels.text, str(tmp_path / "labels.tx"))
    assert "no such file" in dialog.effect.text()
    QTest.keyClicks(dialog.labels.text, "t")
    choose(dialog.normalization, "Mean and deviation")
    assert not dialog.ok.isEnabled()
    QTest.keyClicks(dialog.mean, "10")
    QTest.keyClicks(dialog.deviation, "50")
    QTest.keyClick(dialog.deviation, Qt.Key.Key_Return)
    assert show().summary.text().startswith("top-1 100.0% (61.0% to 100.0%)")
    assert show().scores.notes.text() == "Assumed resizing: stretch."
    document.open(colour_classifier(), tmp_path / "other.armnn")
    assert bench.profiler.data.choice == DataChoice()
    document.open(colour_classifier(), tmp_path / "model.armnn")
    chosen = DataChoice(folder, labels=tmp_path / "labels.txt", normalization="10/50")
    assert bench.profiler.data.choice == chosen
    assert "6 samples" in show().summary.text()


@pytest.mark.parametrize("entry", ["{", "[]", '{"folder": 1}', '{"resizing": "x"}', '{"x": "y"}'])
def test_a_damaged_memory_is_no_choice(bench, entry, tmp_path):
    remember(data=[f'"{tmp_path / "m.onnx"}" {entry}'])
    bench.document.open(colour_classifier(), tmp_path / "m.onnx")
    assert bench.profiler.data.choice == DataChoice()


def test_an_edit_shows_what_it_lost_in_the_panel_and_in_history(bench, show, tmp_path, qtbot):
    bench.document.open(colour_classifier())
    history = History(bench.profiler)
    qtbot.addWidget(history)
    assert history.isColumnHidden(3)
    bench.profiler.open_file(class_folders(tmp_path, count=12))
    bench.profiler.open_file(tmp_path / "labels.txt")
    show()
    set_layer(bench.document, "pick", "dilation=2")
    assert "within noise" in show().summary.text()
    blind_to_blue(bench.document)
    panel = show()
    assert "top-1 100.0% to 66.7%, -33.3 points" in panel.summary.text()
    assert column_texts(panel.scores.classes, "Class")[0] == "blue"
    assert column_texts(panel.scores.samples, "Before") == ["blue"] * 12
    assert column_texts(history, "Accuracy") == ["100.0%", "100.0%", "66.7%"]
    click_row(panel.scores.samples, 3)
    (shown,) = show().scores.gallery.pictures
    assert shown.title == column_texts(panel.scores.samples, "Sample")[3]


def test_a_sample_comes_first_and_a_button_scores_the_rest(bench, show, tmp_path, monkeypatch):
    monkeypatch.setattr("atrous.app.profiler.scores.SAMPLE", 5)
    bench.document.open(colour_classifier())
    folder = class_folders(tmp_path, ["0", "1", "2"], 3)
    bench.profiler.open_file(folder)
    assert "5 of 9 samples" in show().summary.text()
    with bench.profiler.queue._turn:
        QTest.mouseClick(bench.panels["Scores"].more, LEFT)
        bench.document.jobs.cancel()
    assert show().more.text() == "Resume"
    QTest.mouseClick(show().more, LEFT)
    assert "· 9 samples" in show().summary.text()
    assert not show().more.isVisible()


def test_a_folder_that_matches_no_class_says_so(bench, show, tmp_path):
    bench.document.open(colour_classifier())
    bench.profiler.open_file(class_folders(tmp_path, ["cats", "dogs"]))
    assert "none of its 2 folders can be matched" in show().hint.text()


def test_masks_show_their_difference_and_a_click_enlarges_them(bench, show, tmp_path):
    bench.document.open(colour_segmenter())
    bench.profiler.open_file(flags(tmp_path))
    blind_to_blue(bench.document)
    gallery = show().scores.gallery
    titles = ["Label", "Before", "Now", "Changed: 50.0%"]
    assert "Red was lost" in gallery.pictures[3].describe(0, 0)
    assert [each.title for each in gallery.pictures] == titles
    assert gallery.pictures[3].pixels[0, -1].tolist() == [213, 94, 0]
    QTest.mouseClick(gallery.images[3], LEFT)
    large = bench.findChild(QDialog).findChild(Gallery)
    assert large.images[3].area.width() > 2 * gallery.images[3].area.width()


def test_a_yolo_is_drawn_beside_its_labels_and_in_outputs(bench, show, tmp_path, qtbot):
    head = np.zeros((1, 6, 84))
    head[0, :, 0] = 32, 32, 32, 16, 0, 0.9
    bench.document.open(constant_outputs(head))
    picture(tmp_path / "images" / "a.png", "red", (40, 20))
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "a.txt").write_text("1 0.5 0.5 0.5 0.5")
    bench.profiler.open_file(tmp_path)
    panel = show()
    assert panel.summary.text().startswith("mAP 100.0%")
    label, answer = (each.boxes[0] for each in panel.scores.gallery.pictures)
    assert answer[:5] == pytest.approx(label[:5])
    panel.scores.samples.setFocus()
    QTest.keyClick(panel.scores.samples, Qt.Key.Key_Return)
    tensors = bench.open_panel("Outputs")
    settle(qtbot, bench.profiler)
    assert tensors.outputs.pictures[1].boxes[0][:4] == (0.375, 0.25, 0.625, 0.75)
    assert "assumed a YOLO head: centre, size and class scores, in pixels" in tensors.summary.text()


def test_without_labels_the_original_stands_in(bench, show, tmp_path):
    for colour in ("red", "lime"):
        picture(tmp_path / f"{colour}.png", colour)
    (tmp_path / "torn.jpg").write_bytes(b"no picture")
    bench.document.open(colour_segmenter())
    bench.profiler.open_file(tmp_path)
    assert "Make an edit" in show("Agreement").hint.text()
    set_layer(bench.document, "pick", "stride=10")
    assert "mIoU agreement 100.0% to 100.0%" in show().summary.text()
    panel = show("Agreement")
    assert column_texts(panel.folder.files, "Input") == ["lime.png", "red.png"]
    assert "100.0% per-pixel agreement over 2 inputs" in panel.summary.text()
    assert "skipped 1" in panel.summary.text()
    click_column(panel.folder.plot, 1)
    show("Agreement")
    assert bench.profiler.feed.name == "red.png"


def test_a_sweep_and_a_report_show_the_accuracy(bench, show, tmp_path, qtbot):
    bench.document.open(colour_segmenter())
    bench.profiler.open_file(flags(tmp_path / "data"))
    bench.profiler.set_live(True)
    bench.document.select([layer_id(bench.document, "pick")])
    panel = bench.open_panel("Sweep")
    settle(qtbot, bench.profiler)
    choose(panel.setting, "Stride")
    panel.values.setText("1 1,7")
    QTest.mouseClick(panel.start_button, LEFT)
    settle(qtbot, bench.profiler)
    assert column_texts(panel.table, "Accuracy") == ["100.0%", "72.5%"]  # 16 of 21, and 11 of 16
    bench.profiler.save_report(tmp_path / "report.html")
    settle(qtbot, bench.profiler)
    assert "Over 2 samples: mIoU 100.0%" in (tmp_path / "report.html").read_text()


def test_a_dropped_folder_without_labels_calibrates(bench, show, tmp_path):
    labelled, photos = class_folders(tmp_path), tmp_path / "photos"
    shutil.copytree(next(each for each in labelled.iterdir() if each.is_dir()), photos)
    bench.document.open(colour_classifier())
    for folders in ((labelled, photos), (photos, labelled)):
        bench.profiler.data.choose(DataChoice())
        for folder in folders:
            bench.profiler.open_file(folder)
        show()
        assert bench.profiler.data.choice == DataChoice(labelled, photos)
    assert bench.profiler.feed.path.is_relative_to(tmp_path)  # a sample, in place of noise
