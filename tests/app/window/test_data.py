"""Giving the window its data, by drops and clicks."""

import wave

import numpy as np
import pytest

from atrous.app.profiler.data import DataChoice
from atrous.schema import save
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import Reshape
from support.data_folders import class_folders, colour_classifier, picture
from support.networks import SeededBuilder
from support.workbench import column_texts


def brightness_classifier():
    """Class 0 is brighter than 0.5, so it takes pixels from 0 to 1."""
    net = SeededBuilder()
    weights = net.constant(np.float32([[1, 0, 0], [0, 0, 0]]).reshape(2, 1, 1, 3))
    x = net.add(
        Convolution2d(), net.input((1, 8, 8, 3)), weights, net.constant(np.float32([0, 0.5]))
    )
    return net.returning(net.add(Reshape((1, 2)), net.add(Pooling2d(size=(8, 8)), x)))


def drop(user, *paths, onto=None):
    user.drop(*paths, onto=onto)
    user.settle()  # the panel that came into sight has work of its own


@pytest.mark.parametrize("place", ["graph", "layers", "inspector"])
def test_dropped_folders_become_the_data_and_show_the_score(user, window, tmp_path, place):
    save(colour_classifier(), model := tmp_path / "model.armnn")
    labelled, photos = class_folders(tmp_path, ["0", "1", "2"]), tmp_path / "photos"
    picture(photos / "a.png", "red")
    drop(user, labelled, model, onto=getattr(window, place))
    assert (window.arrangement.tabs.view, window.status.accuracy.text()) == (
        "Scores",
        "top-1 100.0%",
    )
    assert "6 samples" in window.panels["Scores"].summary.text()
    drop(user, photos, onto=getattr(window, place))
    assert window.profiler.data.choice == DataChoice(labelled, photos)
    assert window.toast.text() == "photos is now the calibration folder"


def test_use_it_takes_the_normalization_that_scores_higher(user, window, tmp_path):
    for number in range(24):
        kind = int(number < 2)
        picture(tmp_path / str(kind) / f"{number}.png", ((150, 100)[kind],) * 3)
    user.document.open(brightness_classifier())
    drop(user, tmp_path)
    view, score = window.panels["Scores"].scores, window.status.accuracy
    assert (score.text(), score.icon().isNull()) == ("top-1 8.3%", False)
    assert "0 to 1 scores far higher" in view.notes.text()
    user.click(view.adopt)
    user.settle()
    user.settle()
    assert (score.text(), score.icon().isNull()) == ("top-1 100.0%", True)
    assert not view.adopt.isVisible()
    user.menu("profile.data")
    assert user.dialog.normalization.currentData() == "unit"


def test_outputs_names_the_classes_as_the_scores_do(user, window, tmp_path):
    user.document.open(colour_classifier())
    drop(user, class_folders(tmp_path, ["apple", "basil", "cornflower"]))
    user.click(window.arrangement.tabs.buttons["Outputs"])
    user.settle()
    user.settle()
    panel = window.panels["Outputs"]
    assert column_texts(panel.outputs.tables[1], "Class")[0] == "apple"
    assert "assumed the test folder's class names" in panel.summary.text()


def test_an_array_that_is_scored_is_also_an_input(user, window, tmp_path):
    (tmp_path / "2").mkdir()
    np.save(tmp_path / "2" / "blue.npy", np.broadcast_to([0.0, 0, 1], (8, 8, 3)))  # no batch
    user.document.open(colour_classifier())
    drop(user, tmp_path)
    panel = window.panels["Scores"]
    panel.scores.samples.setFocus()
    user.press("Return")
    user.settle()
    user.settle()
    assert (user.dialog, window.arrangement.tabs.view) == (None, "Outputs")
    assert "on blue.npy" in panel.summary.text()
    assert column_texts(panel.outputs.tables[1], "Class")[0] == "2"


@pytest.mark.parametrize("name", ["", "yes.wav"])
def test_recordings_are_refused_with_what_to_give_instead(user, window, tmp_path, name):
    with wave.open(str(tmp_path / "yes.wav"), "wb") as recording:
        recording.setparams((1, 2, 16000, 0, "NONE", ""))
        recording.writeframes(bytes(3200))
    drop(user, tmp_path / name)
    assert "the model's inputs as .npy" in user.dialog.text()
    assert window.profiler.data.choice == DataChoice()
