"""Giving the window its data, by drops and clicks."""

import numpy as np
import pytest

from atrous.app.profiler.data import DataChoice
from atrous.schema import save
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import Reshape
from support.data_folders import class_folders, colour_classifier, picture
from support.networks import SeededBuilder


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
