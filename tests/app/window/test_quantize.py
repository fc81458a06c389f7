"""Quantizing in the window."""

import shutil
from dataclasses import replace

import pytest
from PySide6.QtCore import QPoint

from atrous.app.window.recovery import Journal
from atrous.engine.profiling import Limits
from atrous.engine.program import no_progress
from atrous.schema import save
from atrous.schema.edits.recipes import format_recipe
from support.calibration import write_pictures
from support.networks import small_classifier


@pytest.fixture
def folder(user, window, tmp_path):
    save(small_classifier(16), tmp_path / "model.tflite")
    user.open(tmp_path / "model.tflite")
    folder, data = write_pictures(tmp_path / "pictures", size=16), window.profiler.data
    data.choose(replace(data.choice, folder=folder, calibration=folder, normalization="signed"))
    user.settle()
    return folder


def dtype_of(user, name):
    return user.document.network.info(user.layer(name).port()).dtype.name


def test_without_a_folder_only_weights_can_be_compressed(user):
    user.menu("rewrite.quantize")
    dialog = user.dialog
    assert "calibration folder" in dialog.effect.text()
    assert not dialog.apply_button.isEnabled()
    user.choose(dialog.precisions, "float16 weights alone")
    user.answer("Apply")
    assert user.document.edits[-1].text() == "Store the weights as float16"
    user.menu("rewrite.dequantize")
    assert not user.window.commands["rewrite.dequantize"].isEnabled()


def test_a_range_that_clamps_is_not_shown_as_drift(user, window, folder):
    user.menu("rewrite.quantize")
    user.answer("Apply")
    user.menu("window.accuracy.layer")
    summary = window.panels["Layer"].summary
    for name, start in (("stem", "its range clamps already"), ("add", "drift ")):
        user.click_layer(name)
        user.settle()
        user.settle()
        assert summary.text().startswith(start)


def test_a_layer_is_picked_from_the_plot_and_kept_in_float(user, folder):
    before = user.document.network
    user.menu("rewrite.quantize")
    user.settle()
    dialog = user.dialog
    assert "14 of 14 layers compute in integers" in dialog.effect.text()
    assert "agreement" in dialog.check.words.text()
    assert sum(dialog.shares.values()) == pytest.approx(1)
    assert user.document.network is before
    column = list(dialog.shares).index(user.layer("depthwise").id)
    user.click(dialog.plot.viewport(), dialog.plot.pixel_of(column, 1))
    user.answer("Keep in Float")
    user.settle()
    assert "12 of 14 layers" in dialog.effect.text()
    user.answer("Apply")
    assert (dtype_of(user, "stem"), dtype_of(user, "depthwise")) == ("int8", "float32")
    line = f"quantize int8 calibration={folder} normalise=signed keep-float=depthwise\n"
    assert format_recipe(user.document.commands).endswith(line)
    user.press("Ctrl+Z")
    assert user.document.network is before


@pytest.mark.usefixtures("folder")
def test_it_keeps_to_the_budget_and_can_take_the_ends_along(user, window):
    window.profiler.set_limits(Limits(drop=50))
    user.menu("rewrite.quantize")
    user.click(user.dialog.ends, QPoint(6, user.dialog.ends.height() // 2))
    user.settle()
    assert user.dialog.height() < 640  # with its plot, it fits a small screen
    user.answer("Apply")
    assert "max-drop=50" in format_recipe(user.document.commands)
    assert user.document.network.inputs[0].dtype == "int8"


@pytest.mark.usefixtures("folder")
def test_cancel_leaves_the_network_as_it_was(user, window):
    window.commands["rewrite.quantize"].trigger()
    user.document.jobs.cancel()
    user.settle()
    assert "cancelled" in user.dialog.effect.text()
    user.answer("Cancel")
    assert not user.document.edits


def test_recovery_does_not_need_the_folder(user, window, folder, tmp_path):
    user.menu("rewrite.quantize")
    user.answer("Apply")
    shutil.rmtree(folder)
    store = window.files.recovery._store
    journal = Journal.read(store.folder)
    assert journal.entries[0].commands == user.document.commands
    recovered = store.replay(journal, no_progress)[-1]
    for name, network in (("recovered", recovered), ("shown", user.document.network)):
        save(network, tmp_path / f"{name}.tflite")
    assert (tmp_path / "recovered.tflite").read_bytes() == (tmp_path / "shown.tflite").read_bytes()
