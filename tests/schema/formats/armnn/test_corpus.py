"""Networks that Arm NN wrote, against the outputs that it gave."""

import json
import re

import numpy as np
import pytest

from atrous.engine import Session
from atrous.schema import ModelError, load, save
from atrous.schema.formats.armnn.records import SCHEMA
from support.armnn_files import assert_armnn_agrees, comparable, flatc_read, needs_flatc
from support.compare import assert_outputs_close
from support.shared import ARMNN, CORPUS, MODELS, manifest, needs_shared, stored_arrays

pytestmark = needs_shared
ENTRIES = {entry["name"]: entry for entry in manifest(CORPUS)}
RUNNABLE = [name for name, entry in ENTRIES.items() if entry["outputsFrom"]]
GENERATIONS = {"19.04dev": "19.0", "19.08": "19.08", "19.11": "19.11"}
# What has no decomposition for 20.08.
REFUSED_BY_OLD = (
    r"detection|cast_signed32|conv3d|logical|unary_(log|sin)|binary_power"
    r"|runtime_weights_(conv|depthwise)"
)


def job(name):
    path = CORPUS / f"{name}.armnn"
    network = load(path)
    inputs = stored_arrays(path, "in", network.inputs)
    return name, network, inputs, stored_arrays(path, "out", network.outputs)


@pytest.mark.parametrize("name", RUNNABLE)
def test_outputs_are_those_of_armnn(name):
    _, network, inputs, expected = job(name)
    release = ENTRIES[name]["release"]
    assert GENERATIONS.get(release, release) in network.source.generation
    assert_outputs_close(Session(network, "reference").run(inputs), expected)
    steps = 3 if "_net_" in name or "public" in name else 1
    assert_outputs_close(Session(network, "cpu").run(inputs), expected, float32=1e-4, steps=steps)


@pytest.mark.parametrize("name", sorted(ENTRIES.keys() - set(RUNNABLE)))
def test_network_that_armnn_cannot_run_works_or_names_the_layer(name):
    path = CORPUS / f"{name}.armnn"
    network = load(path)
    inputs = stored_arrays(path, "in", network.inputs)
    if "lstm" in name:
        outputs = Session(network, "reference").run(inputs)
        assert [each.shape for each in outputs] == [each.shape for each in network.outputs]
    else:
        with pytest.raises(ModelError, match=r"layer '(standin|switch)2'.* is unsupported"):
            Session(network, "reference")


@pytest.mark.parametrize("release", ["19.", "20.08", "23.08"])
def test_unedited_file_is_saved_as_it_was(release, tmp_path):
    paths = [CORPUS / f"{n}.armnn" for n, entry in ENTRIES.items() if release in entry["release"]]
    for path in paths + (sorted(MODELS.glob("*.armnn")) if release == "23.08" else []):
        notes = save(load(path), tmp_path / "saved.armnn")
        assert comparable(tmp_path / "saved.armnn") == comparable(path), path.name
        assert any("was saved as 20.08" in note for note in notes) == (release == "19.")


def test_plain_save_warns_of_each_quirk_that_its_release_shows(tmp_path):
    for name, entry in ENTRIES.items():
        if entry["writer"] != "Serializer" or not entry["outputsFrom"] or "19." in entry["release"]:
            continue
        verdict = entry["oracle"]["old" if entry["release"] == "20.08" else "new"]["result"]
        notes = save(load(CORPUS / f"{name}.armnn"), tmp_path / "saved.armnn")
        warned = any(note.startswith(f"Arm NN {entry['release']} ") for note in notes)
        repaired = "union tag" in entry.get("note", "")
        fails = verdict not in ("identical", "close") and not repaired
        assert warned == (fails or "v2008_detection" in name), name


def test_file_of_the_21_08_kind_is_saved_as_23_08(tmp_path):
    _, network, inputs, expected = job("v2108_net_inverted_residual_s8axis")
    assert save(network, tmp_path / "saved.armnn") == ["The Arm NN 21.08 file was saved as 23.08."]
    saved = load(tmp_path / "saved.armnn")
    assert saved.source.generation == "Arm NN 23.08"
    assert_outputs_close(Session(saved, "reference").run(inputs), expected)


@pytest.mark.parametrize("release", ["20.08", "23.08"])
def test_every_network_runs_in_either_release_or_is_refused(release, tmp_path):
    jobs = []
    for name in RUNNABLE:
        if release == "20.08" and re.search(REFUSED_BY_OLD, name):
            with pytest.raises(ModelError, match=r"layer '\w+' .* cannot be written as Arm NN 20"):
                save(job(name)[1], tmp_path / "refused.armnn", release)
        else:
            jobs.append(job(name))
    assert not (tmp_path / "refused.armnn").exists()
    assert_armnn_agrees(jobs, release, tmp_path)


@needs_flatc
@pytest.mark.parametrize("name", ["v2008_net_inverted_residual_u8", "v2308_net_float_ends_s8axis"])
def test_flatc_reads_the_same_from_both_files(name, tmp_path):
    save(load(CORPUS / f"{name}.armnn"), tmp_path / "saved.armnn")
    original = flatc_read(CORPUS / f"{name}.armnn", tmp_path)
    for layer in original["layers"]:
        base = layer["layer"]["base"]
        for slot in base.get("base", base)["inputSlots"]:
            slot.pop("overriddenTensorInfo", None)  # ignored unless isOverridden
    assert flatc_read(tmp_path / "saved.armnn", tmp_path) == original


def test_schema_has_every_fact_of_the_wire_format():
    facts = json.loads((ARMNN / "wire-format.json").read_text())
    for name, enum in facts["enums"].items():
        assert dict(enumerate(SCHEMA.types[name].names)) == {
            each["value"]: each["name"] for each in enum["values"]
        }
    for name, union in facts["unions"].items():
        tags = {tag: table.name for tag, table in SCHEMA.union(name).members.items()}
        assert tags == {each["tag"]: each["table"] for each in union["members"]}
    for name, table in facts["tables"].items():
        wanted = [each for each in table["fields"] if each["kind"] != "unionTag"]
        for field, fact in zip(SCHEMA.table(name).fields.values(), wanted, strict=True):
            assert (field.name, field.slot) == (fact["name"], fact["slot"])
            assert (field.type, field.is_vector) == (SCHEMA.types[fact["type"]], fact["vector"])
            if fact["kind"] == "enum":
                assert field.type.names.index(field.default) == fact["default"]
            elif fact["kind"] == "scalar" and not field.is_vector:
                assert np.float32(field.default) == np.float32(fact["default"])
