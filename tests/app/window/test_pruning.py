"""Pruning, refitting and carrying filters through, in the window."""

from dataclasses import replace

import pytest

from atrous.schema import save
from atrous.schema.analysis.summary import total_macs
from atrous.schema.edits import SetParameters
from support.calibration import write_pictures
from support.networks import small_classifier


@pytest.fixture(autouse=True)
def model(user, tmp_path):
    save(small_classifier(16), tmp_path / "model.tflite")
    user.open(tmp_path / "model.tflite")


@pytest.fixture
def folder(user, window, tmp_path):
    folder, data = write_pictures(tmp_path / "pictures", 24, 16), window.profiler.data
    data.choose(replace(data.choice, folder=folder, calibration=folder, normalization="signed"))
    user.settle()


def fix_fewer_filters(user):
    user.document.apply(SetParameters(("expand",), ("filters=12",)))
    user.document.accept_fix(user.document.problems[0])
    user.settle()
    user.answer("Apply")
    assert user.document.network.info(user.layer("depthwise").port()).shape[-1] == 12


@pytest.mark.usefixtures("folder")
def test_pruning_is_previewed_and_is_one_undo_step(user):
    before = user.document.network
    user.menu("rewrite.prune")
    user.settle()
    assert "MACs fall by 2" in user.dialog.effect.text()
    assert "agreement" in user.dialog.check.words.text()
    user.answer("Apply")
    assert total_macs(user.document.network) <= 0.8 * total_macs(before)
    user.press("Ctrl+Z")
    assert user.document.network is before


@pytest.mark.usefixtures("folder")
def test_a_refit_says_what_it_won_back(user):
    user.document.apply(SetParameters(("depthwise",), ("dilation=2",)))
    user.menu("rewrite.refit")
    user.settle()
    assert "dB before the refit" in user.dialog.effect.text()
    user.answer("Apply")
    assert user.document.edits[-1].text() == "Refit the weights"


def test_without_a_folder_the_fix_uses_the_weights_and_says_so(user):
    fix_fewer_filters(user)
    assert "weights alone" in user.document.problems[0].message


@pytest.mark.usefixtures("folder")
def test_with_a_folder_the_fix_refits(user):
    fix_fewer_filters(user)
    assert not user.document.problems
