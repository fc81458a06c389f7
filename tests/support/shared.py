"""The acceptance data beside the checkout, and the real Arm NN that comes with it."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
MODELS = SHARED / "models"
ARMNN = SHARED / "armnn"
CORPUS = ARMNN / "corpus"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def shared_files(*patterns):
    """The files that match patterns under ../shared. It is an error if it has none."""
    found = sorted(path for pattern in patterns for path in SHARED.glob(pattern))
    assert found or not SHARED.is_dir(), f"../shared has no {patterns}"
    return found


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text()) if SHARED.is_dir() else []


def stored_arrays(model, kind, bindings):
    """The arrays stored beside a model, in the bindings' order. `kind` is "in" or "out"."""
    with np.load(model.with_suffix(f".{kind}.npz")) as arrays:
        return [arrays[str(binding.binding_id)] for binding in bindings]


def run_in_armnn(model, release, network, inputs):
    """The outputs of the real Arm NN for the file `model`, whose bindings are `network`'s."""
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "in.npz"), Path(folder, "out.npz")
        keys = (str(binding.binding_id) for binding in network.inputs)
        np.savez(given, **dict(zip(keys, inputs, strict=True)))
        generation = {"20.08": "old", "23.08": "new"}[release]
        oracle = [sys.executable, ARMNN / "oracle", "--release", generation]
        command = [*oracle, "run", model, "--inputs", given, "--outputs", results]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, f"Arm NN {release} exited {done.returncode}: {done.stderr}"
        with np.load(results) as arrays:
            return [arrays[str(binding.binding_id)] for binding in network.outputs]
