"""A save never changes a file that another model may be reading. ONNX Runtime is the judge."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from atrous.schema import ModelError, load, save
from atrous.schema.formats import saving
from support.onnx_models import model_of, run_in_onnxruntime, stored

GRAPH = "(float[1,32] x) => (float[1,32] y) { y = MatMul (x, w) }"


def write(path, gain):
    model = model_of(GRAPH, w=gain * np.eye(32, dtype=np.float32))
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def gain_of(path):
    load(path)
    return run_in_onnxruntime(path, [np.ones((1, 32), np.float32)])[0].mean()


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "m.onnx", 1)


@pytest.fixture
def doubling(tmp_path_factory):
    return load(write(tmp_path_factory.mktemp("other") / "other.onnx", 2))


@pytest.mark.parametrize("keep", [os.rename, shutil.copy, os.link])
def test_a_renamed_copied_or_hard_linked_model_keeps_its_weights(model, doubling, keep):
    keep(model, backup := model.with_name("old.onnx"))
    used, left = save(doubling, model)
    assert (gain_of(backup), gain_of(model)) == (1, 2)
    (new,) = model.parent.glob("m.onnx.*.data")
    assert new.name in used
    assert left.startswith("Left in place, since another model may read it: m.onnx.data.")


def test_a_name_whose_file_was_deleted_is_not_given_to_other_weights(model, doubling):
    shutil.copy(model, backup := model.with_name("old.onnx"))
    model.with_name("m.onnx.data").unlink()
    assert len(save(doubling, model)) == 1
    with pytest.raises(ModelError, match="is missing"):
        load(backup)


def test_unchanged_weights_are_not_written_twice(model, doubling):
    save(doubling, model)
    before = contents(model.parent)
    save(doubling, model)
    assert contents(model.parent) == before


def test_data_that_is_no_longer_needed_is_named(model):
    whole = stored(model.parent, model_of(GRAPH, w=np.eye(32, dtype=np.float32)), "whole.onnx")
    (note,) = save(load(whole), model)
    assert "m.onnx.data" in note


@pytest.mark.parametrize("blobs", [("1f3a", "9c0e"), ("m.onnx", "m.onnx.data")])
@pytest.mark.parametrize("edited", [False, True])
def test_a_download_cache_is_left_alone(model, doubling, blobs, edited):
    (cache := model.with_name("blobs")).mkdir()
    for path, blob in zip((model, model.with_name("m.onnx.data")), blobs, strict=True):
        path.symlink_to(path.rename(cache / blob))
    before = contents(cache)
    notes = save(doubling if edited else load(model), model)
    assert gain_of(model) == 1 + edited
    assert contents(cache) == before
    assert "no longer a link" in notes[-1]


def test_the_data_is_as_private_as_the_model(model, doubling):
    model.chmod(0o600)
    save(doubling, model)
    assert [each.stat().st_mode & 0o777 for each in model.parent.glob("m.onnx.*.data")] == [0o600]


def test_the_model_is_whole_at_every_rename_and_after_any_that_fails(model, doubling, monkeypatch):
    before, rename, seen = contents(model.parent), Path.replace, []

    def watched(source, target):
        seen.append(gain_of(model))  # what a kill would leave now
        if len(seen) > failing:
            raise OSError("no more")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    for failing in itertools.count():  # noqa: B007
        seen.clear()
        try:
            save(doubling, model)
            break
        except ModelError:
            assert contents(model.parent) == before
    assert (set(seen), gain_of(model)) == ({1}, 2)
    assert failing >= 2


def test_of_two_saves_that_want_one_name_the_slower_fails(tmp_path, model, doubling):
    with pytest.raises(ModelError, match="exists"), saving(doubling, tmp_path / "new.onnx"):
        save(load(model), tmp_path / "new.onnx")
    assert gain_of(tmp_path / "new.onnx") == 1
