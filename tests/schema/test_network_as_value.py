"""A network holds all that its edits depend on, so a copy edits as it does, anywhere."""

import pickle
import subprocess
import sys

import pytest

from atrous.schema import ModelError, apply_recipe, find_problems, load, save
from support.networks import small_classifier

RESIZE = "atrous recipe 1\ninput-shape 1,48,48,3\n"
REST = "atrous recipe 1\nfix\ninsert ReLu6 add\n"
WORKER = f"""
import pickle, sys
from atrous.schema import apply_recipe
pickle.dump(apply_recipe(pickle.load(sys.stdin.buffer), {REST!r}), sys.stdout.buffer)
"""


def test_a_copy_has_the_same_problems():
    resized = apply_recipe(small_classifier(), RESIZE)
    assert any("pool" in resized[each.layer].name for each in find_problems(resized))
    for copy in (resized.with_layers(), pickle.loads(pickle.dumps(resized))):
        assert [each.message for each in find_problems(copy)] == [
            each.message for each in find_problems(resized)
        ]


@pytest.mark.parametrize("suffix", [".armnn", ".tflite", ".onnx"])
def test_a_pickled_copy_edits_the_same_in_another_process(suffix, tmp_path):
    first, here, there = (tmp_path / f"{name}{suffix}" for name in ("first", "here", "there"))
    save(small_classifier(), first)
    resized = apply_recipe(load(first), RESIZE)
    command = [sys.executable, "-c", WORKER]
    done = subprocess.run(command, input=pickle.dumps(resized), stdout=subprocess.PIPE, check=True)
    save(pickle.loads(done.stdout), there)
    save(apply_recipe(resized, REST), here)
    assert there.read_bytes() == here.read_bytes()


def test_an_error_carries_its_file_layer_and_reason_through_a_pickle(tmp_path):
    broken = apply_recipe(small_classifier(), "atrous recipe 1\nset project stride=2\n")
    with pytest.raises(ModelError) as raised:
        save(broken, tmp_path / "out.onnx")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.path, error.layer.name) == (tmp_path / "out.onnx", "add")
    assert "do not broadcast" in error.reason
    assert str(error) == f"{error.path}: {error.layer}: {error.reason}"
