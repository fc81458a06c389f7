"""Looking into .armnn files, changing them, and running many networks in Arm NN at once."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import resources
from pathlib import Path

import pytest

from atrous.schema import save
from atrous.schema.formats.armnn.container import pack, unpack
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input, Output
from support.compare import assert_outputs_close
from support.shared import ARMNN, run_in_armnn

SAMPLES = Path(__file__).parents[1] / "schema" / "formats" / "armnn" / "samples"
FBS = resources.files("atrous.schema.formats.armnn") / "armnn.fbs"
needs_flatc = pytest.mark.skipif(not shutil.which("flatc"), reason="flatc is not installed")


def flatc_read(model, folder):
    command = ["flatc", "--json", "--strict-json", "--raw-binary", "--defaults-json"]
    subprocess.run([*command, "-o", folder, FBS, "--", model], check=True, capture_output=True)
    return json.loads((folder / f"{model.stem}.json").read_text())


def flatc_write(graph, folder, schema_text=None):
    """Encode JSON with our schema, or with a changed text of it."""
    schema, source = folder / "schema.fbs", folder / "encoded.json"
    schema.write_text(schema_text or FBS.read_text())
    source.write_text(json.dumps(graph))
    command = ["flatc", "--binary", "--unknown-json", "-o", folder, schema, source]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "encoded.armnn"


def records_of(path):
    return unpack(path.read_bytes()).records


def comparable(path):
    """A file's records, with sources by position, and without a Splitter's meaningless axis."""
    records, rows = records_of(path), []
    positions = {record.index: position for position, record in enumerate(records)}
    for record in records:
        if record.kind == "Splitter":
            del record.descriptor["origins"]["concatAxis"]
        inputs = [each._replace(source=positions[each.source]) for each in record.inputs]
        tensors = {key: (each.info, each.value.tobytes()) for key, each in record.tensors.items()}
        rows.append((record.kind, record.name, inputs, record.outputs, record.descriptor, tensors))
    return rows


def changed_file(network, path, change, release="23.08"):
    """Save the network, and let `change` alter the file's records, which it gets by name."""
    save(network, path, release)
    records = records_of(path)
    change({record.name.decode(): record for record in records})
    path.write_bytes(pack(records, release))
    return path


def side_by_side(networks):
    counts = {Input: 0, Output: 0}

    def renumbered(layer):
        if type(layer.op) not in counts:
            return layer
        counts[type(layer.op)] += 1
        return replace(layer, op=replace(layer.op, binding_id=counts[type(layer.op)]))

    layers = [renumbered(layer) for network in networks for layer in network.layers.values()]
    return Network.of(layers, networks[0].source)


def assert_armnn_agrees(jobs, release, folder, **tolerances):
    """Each job is a name, a network, its inputs and its outputs. Arm NN starts once for many."""
    plain, alone = [], []
    for job in jobs:
        # 20.08 takes these types only as a network's first output.
        is_awkward = any(each.dtype.kind == "b" or each.dtype == "i4" for each in job[3])
        (alone if is_awkward and release == "20.08" else plain).append(job)
    groups = [plain[start : start + 60] for start in range(0, len(plain), 60)]
    for group in groups + [[job] for job in alone]:
        whole = side_by_side([network for _, network, _, _ in group])
        save(whole, folder / "all.armnn", release)
        fed = [array.reshape(array.shape or 1) for _, _, inputs, _ in group for array in inputs]
        try:
            actual = iter(run_in_armnn(folder / "all.armnn", release, whole, fed))
        except AssertionError as error:
            error.add_note(f"among {[name for name, *_ in group]}")
            raise
        for name, _, _, expected in group:
            try:
                assert_same([next(actual) for _ in expected], expected, **tolerances)
            except AssertionError as error:
                error.add_note(f"in {name}")
                raise


def assert_same(actual, expected, **tolerances):
    """A scalar may have become a vector of one."""
    actual, expected = ([x.reshape(x.shape or 1) for x in each] for each in (actual, expected))
    assert_outputs_close(actual, expected, **tolerances)


def assert_armnn_loads(model, release):
    generation = {"20.08": "old", "23.08": "new"}[release]
    command = [sys.executable, ARMNN / "oracle", "--release", generation, "check", model]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
