"""Small networks as Arm NN wrote them, against its outputs: scripts/make_armnn_samples.py."""

import pytest

from atrous.engine import Session
from atrous.schema import load, save
from support.armnn_files import SAMPLES, assert_same, comparable, records_of
from support.shared import stored_arrays

PATHS = sorted(SAMPLES.glob("*.armnn"))
each_sample = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def assert_gives_the_outputs_of_armnn(network, path):
    outputs = Session(network, "reference").run(stored_arrays(path, "in", network.inputs))
    assert_same(outputs, stored_arrays(path, "out", network.outputs))


@each_sample
def test_outputs_are_those_of_armnn(path):
    network = load(path)
    assert network.source.generation == f"Arm NN {path.name[:2]}.{path.name[2:4]}"
    assert not network.analysis.problems
    assert_gives_the_outputs_of_armnn(network, path)


@each_sample
def test_unedited_save_has_the_records_that_armnn_wrote(path, tmp_path):
    save(load(path), tmp_path / "saved.armnn")
    assert comparable(tmp_path / "saved.armnn") == comparable(path)


@each_sample
def test_outputs_stay_in_the_other_generation(path, tmp_path):
    is_too_new = any(word in path.name for word in ("detection", "assorted", "volumes"))
    release = "23.08" if path.name.startswith("2008") or is_too_new else "20.08"
    save(load(path), tmp_path / "saved.armnn", release)
    assert_gives_the_outputs_of_armnn(load(tmp_path / "saved.armnn"), path)


def test_samples_are_varied():
    records = [record for path in PATHS for record in records_of(path)]
    infos = [info for record in records for info in record.outputs]
    assert len({record.kind for record in records}) >= 50
    assert {info["dataType"] for info in infos} >= {
        *("Float32", "Float16", "QAsymmU8", "QAsymmS8", "QSymmS8", "QSymmS16"),
        *("Signed32", "Boolean"),
    }
    assert any(info["quantizationScales"] for info in infos)
