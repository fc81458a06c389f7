"""Every command and rewrite, on every shared model, ends in success or a ModelError."""

import importlib

import numpy as np
import pytest

from atrous.app.cli import COMMANDS, main
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load
from atrous.schema.diagnosis import TARGETS
from atrous.schema.formats import FORMATS
from support.shared import SHARED, needs_shared, shared_files

MODELS = shared_files(
    *(f"{folder}/**/*.{name}" for folder in ("models", "zoo", "cases") for name in FORMATS)
)
ONCE = ("--runs", "1", "--threads", "1")


def rewrites(network):
    """The words of `atrous edit` for each rewrite, aimed at layers that this network has."""
    yield "--inline", "--fold"
    yield ("--fold",)
    yield "--layout", "NHWC" if network.source.format == "onnx" else "NCHW"
    yield "--output-stride", "8"
    last = len(network.listed) - 1
    strided = [
        at for at, layer in enumerate(network.listed) if getattr(layer.op, "stride", 0) == (2, 2)
    ]
    middle = f"@{last // 2}"
    yield "--stride-to-dilation", f"@{strided[-1]}" if strided else middle
    yield "--extract", f"@{last // 3}", middle
    yield "--replace", "Activation", "ReLu", "--cut-after", middle
    yield (
        "--io-layout",
        "NHWC" if network.source.format == "onnx" else "NCHW",
        "--io-type",
        "float32",
    )
    yield "--fold-preprocessing", "signed", "--io-type", "uint8"
    yield "--quantize", "weights", "--dequantize", "--quantize", "float16"
    yield "--remove", middle, "--insert", "ReLu", f"@{last // 3}", "--fix"
    if network.inputs and (shape := network.inputs[0].shape):
        larger = [size + 32 * (size > 4) for size in shape[1:]]
        words = ",".join(map(str, [2, *larger] if larger == list(shape[1:]) else [1, *larger]))
        yield "--input-shape", f"{network.inputs[0].name}={words}", "--fix"


def command_lines(model, network, folder):
    yield "info", model
    yield "info", model, "--json"
    yield "check", model
    for target in TARGETS:
        yield "check", model, "--target", target
    yield "run", model, "--input", folder / "in.npz", "-o", folder / "out.npz"
    for name in FORMATS:
        yield "convert", model, folder / f"out.{name}", "--no-verify"
    yield "convert", model, folder / "out.armnn", "--no-verify", "--release", "20.08"
    for words in rewrites(network):
        yield "edit", model, "-o", folder / f"out{model.suffix}", "--no-verify", *words
    # One sample is too few, so these stop once the network is in float; see test_pruning.py.
    for words in (("--prune", "10"), ("--refit",)):
        yield "edit", model, "-o", folder / "out.onnx", *words, "--calibration", folder / "data"
    yield "profile", model, *ONCE
    yield "evaluate", model, "--data", folder / "data", "--threads", "1"
    yield "diff", model, model, "--json"
    yield "compare", model, model, *ONCE
    yield "sweep", model, "threads=1", *ONCE
    # Likewise, this stops once it has divided the samples; see test_fit.py.
    yield (
        "fit",
        model,
        "-o",
        folder / "out.onnx",
        "--calibration",
        folder / "data",
        "--max-drop",
        "1",
    )


@needs_shared
@pytest.mark.parametrize("model", MODELS, ids=lambda path: str(path.relative_to(SHARED)))
def test_no_command_ends_in_a_traceback(model, tmp_path, monkeypatch, capsys):
    try:
        network = load(model)
    except ModelError:
        assert model.is_relative_to(SHARED / "cases")
        assert main(["info", str(model)]) == 1
        return
    try:
        arrays = zip(network.inputs, sample_inputs(network), strict=True)
        np.savez(tmp_path / "in.npz", **{str(each.binding_id): array for each, array in arrays})
    except ModelError:
        np.savez(tmp_path / "in.npz", np.zeros(1))
    (tmp_path / "data" / "0").mkdir(parents=True)
    (tmp_path / "data" / "0" / "in.npz").hardlink_to(tmp_path / "in.npz")
    # Networks are immutable, so one reading serves all commands.
    package = importlib.import_module(f"atrous.schema.formats{model.suffix}")
    read = package.read
    monkeypatch.setattr(
        package, "read", lambda path, *rest: network if path == model else read(path, *rest)
    )

    statuses, crashes = {}, []
    for line in command_lines(model, network, tmp_path):
        words = list(map(str, line))
        try:
            status = main(words)
        except Exception as error:
            error.add_note(f"in: atrous {' '.join(words)}")
            crashes.append(error)
        else:
            statuses.setdefault(words[0], set()).add(status)
            said = capsys.readouterr().err
            assert status == 0 or "atrous: " in said, words
    if crashes:
        raise ExceptionGroup(f"{len(crashes)} commands crashed", crashes)
    assert statuses.keys() == COMMANDS.keys() - {"example"}, (
        "a new command belongs in command_lines"
    )
    assert statuses["info"] == statuses["diff"] == {0}
    if model.is_relative_to(SHARED / "models"):
        assert all(statuses[name] == {0} for name in ("run", "profile", "compare", "sweep"))
