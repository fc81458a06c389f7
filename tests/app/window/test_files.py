import errno
import os
import subprocess
import sys

import pytest
from PySide6.QtWidgets import QApplication, QComboBox

from atrous.app.example import EXAMPLE
from atrous.app.window.main import MainWindow
from atrous.schema import load, save
from atrous.schema.edits.commands import SetParameters
from atrous.schema.ir.selection import find_layer
from support.networks import small_classifier

DILATE = SetParameters(("depthwise",), ("dilation=2",))


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "mon modèle" / "réseau 1.armnn"
    path.parent.mkdir()
    save(small_classifier(), path)
    return path


@pytest.fixture
def edited(user, model):
    user.open(model)
    user.document.apply(DILATE)
    return model


def dilation_in(path):
    return find_layer(load(path), "depthwise").op.dilation


def test_open_edit_save(user, window, edited):
    assert window.windowTitle() == "réseau 1.armnn[*] - Atrous"
    assert window.isWindowModified()
    assert window.status.generation.text() == "Arm NN 23.08"
    user.press("Ctrl+S")
    user.settle()
    assert (dilation_in(edited), window.isWindowModified()) == ((2, 2), False)
    assert window.files.recent == [edited]


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"PK\3\4", "zip"), (None, "read")])
def test_a_bad_file_leaves_the_document(user, window, edited, tmp_path, content, cause):
    bad, network = tmp_path / "bad.armnn", user.document.network
    if content is not None:
        bad.write_bytes(content)
    window.files.open(bad)
    user.settle()
    assert cause in user.dialog.text().removeprefix(str(bad))
    assert (user.document.network, user.document.path) == (network, edited)


@pytest.mark.parametrize(
    ("answer", "closed", "stored"), [("Cancel", False, 1), ("Discard", True, 1), ("Save", True, 2)]
)
def test_closing_asks_about_unsaved_edits(user, window, edited, answer, closed, stored):
    user.press("Ctrl+Q")
    user.answer(answer)
    assert (window.isHidden(), dilation_in(edited)) == (closed, (stored, stored))


def test_saving_on_the_way_to_opening_the_same_file_opens_what_was_saved(user, edited):
    user.open(edited)
    user.answer("Save")
    assert (user.layer("depthwise").op.dilation, user.document.edits) == ((2, 2), [])


def test_a_file_that_changed_on_disk_is_not_overwritten_unasked(user, edited):
    save(small_classifier(size=64), edited)
    user.press("Ctrl+S")
    user.answer("Cancel")
    assert dilation_in(edited) == (1, 1)
    user.press("Ctrl+S")
    user.answer("Overwrite")
    assert dilation_in(edited) == (2, 2)


def test_save_as_offers_the_releases(user, edited, tmp_path):
    user.press("Ctrl+Shift+S")
    user.choose(user.dialog.findChild(QComboBox, "fileTypeCombo"), "Arm NN 20.08 (*.armnn)")
    user.name_file(tmp_path / "old")
    assert load(tmp_path / "old.armnn").source.generation == "Arm NN 20.08"
    assert user.document.path == tmp_path / "old.armnn"


def test_a_broken_network_is_not_saved(user, edited):
    user.document.apply(SetParameters(("depthwise",), ("stride=2",)))
    before = edited.read_bytes()
    user.press("Ctrl+S")
    user.settle()
    assert "No file was changed" in user.dialog.text()
    assert edited.read_bytes() == before


def test_a_full_disk_loses_nothing(user, edited, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    user.press("Ctrl+Q")
    user.answer("Save")
    assert "No space left" in user.dialog.text()
    assert user.window.isVisible()
    assert (dilation_in(edited), user.document.modified) == ((1, 1), True)


def test_export_reports_and_asks_before_replacing(user, edited, tmp_path):
    target = tmp_path / "out.onnx"
    target.write_text("precious")
    user.press("Ctrl+E")
    dialog = user.dialog
    user.type(f"{target}\r", into=dialog.path)
    user.answer("Cancel")
    assert target.read_text() == "precious"
    user.answer("Export")
    user.answer("Replace")
    assert "Run in ONNX Runtime" in dialog.report.toPlainText()
    assert dialog.outcome.words.text().startswith("Exported, and verified in Atrous and ONNX")
    assert (dilation_in(target), user.document.path) == ((2, 2), edited)


def test_a_ruined_network_is_not_called_verified(user, model, tmp_path):
    user.open(model)
    last = user.document.network.listed[-2].name
    user.document.apply(SetParameters((last,), ("dtype=int8",)))
    user.press("Ctrl+E")
    dialog = user.dialog
    user.type(f"{tmp_path / 'out.armnn'}\r", into=dialog.path)
    user.settle()
    assert dialog.outcome.words.text() == "Exported, but not verified, with 2 warnings."
    assert "--quantize" in dialog.report.toPlainText()
    user.answer("Close")
    notices = []
    user.document.notice.connect(notices.append)
    user.press("Ctrl+S")
    user.settle()
    assert notices == [f"Saved {model.name}: not verified, with 2 warnings"]
    assert "does not depend on the input" in user.dialog.text()


def test_a_model_and_its_picture_can_be_dropped(user, window, model):
    user.drop(picture := EXAMPLE.with_suffix(".png"), model)
    assert (user.document.path, window.profiler.feed.path) == (model, picture)


def test_the_example_has_an_input_and_is_never_saved_over(user, window):
    window.start(None)
    user.settle()
    assert (user.document.name, window.profiler.feed.name) == ("example.armnn", "example.png")
    user.press("Ctrl+S")
    assert user.dialog.windowTitle() == "Save As"


@pytest.mark.slow
def test_the_example_comes_with_its_data(user, window):
    window.start(None)
    user.settle()
    assert window.profiler.accuracy.score > 0.8
    assert len(list(window.profiler.data.choice.calibration.iterdir())) == 100


_EDIT_AND_WAIT = """
import sys
from pathlib import Path
from atrous.app.launch import start_qt
application = start_qt()
from atrous.app.window.main import MainWindow
from atrous.schema.edits.commands import parse_command
window = MainWindow()
window.start(Path(sys.argv[1]))
for line in ("set depthwise dilation=2", "save", "insert TanH dense", "remove stem_relu", "say"):
    while window.document.jobs.busy:
        application.processEvents()
    if line == "save":
        window.files.save()
    elif line != "say":
        window.document.apply(parse_command(line.split()))
print("edited", flush=True)
application.exec()
"""


def test_edits_survive_a_kill(user, window, model, home):
    command = [sys.executable, "-c", _EDIT_AND_WAIT, model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "edited\n"
            user.menu("file.recover")
            assert user.dialog is None  # it is alive, and they are its own
        finally:
            child.kill()
    user.menu("file.recover")
    user.answer("Later")
    window.start(None)
    assert "3 edits to réseau 1.armnn" in user.dialog.text()
    user.answer("Recover")
    assert (user.document.path, user.document.modified) == (model, True)
    assert user.layer("expand").input(0) == user.layer("stem").port()
    assert user.layer("softmax").input(0) != user.layer("dense").port()
    user.press("Ctrl+Z", "Ctrl+Z", "Ctrl+Z")
    assert user.layer("depthwise").op.dilation == (1, 1)  # from before the save
    user.press("Ctrl+Q")
    user.answer("Discard")
    assert not list((home / "recovery").iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\0\xff{",
        "[" * 100_000,
        '{"version": 1, "name": 3, "base": 7, "edits": [[]]}',
        '{"version": 1, "theme": "pink", "docks": "AAAA", "geometry": "é", "recent": [1], '
        '"panel": -9, "target": "x", "colouring": "x", "minimap": 3}',
    ],
    ids=["empty", "binary", "nested", "wrong journal", "wrong settings"],
)
def test_damaged_settings_and_journals_do_not_stop_a_start(gui, home, text, qtbot):
    (home / "recovery" / "old").mkdir(parents=True)
    for file in ("settings.json", "recovery/old/journal.json"):
        (home / file).write_text(text)
    window = MainWindow()
    window.show()
    window.files.offer_recovery()
    assert (QApplication.activeModalWidget(), window.files.recent) == (None, [])
    assert window.inspector.isVisible()
    window.close()
    window.document.close()
    window.deleteLater()
