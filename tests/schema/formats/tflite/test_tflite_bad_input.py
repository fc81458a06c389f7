"""Whatever the bytes are, the outcome is a network or a ModelError."""

import contextlib
import sys
import zipfile

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from support import armnn_cases
from support.networks import small_classifier
from support.tflite_models import Model, normal, record

_SAMPLES = (
    "TransposeConvolution2d",
    "StridedSlice",
    "Resize",
    "Splitter",
    "Detection",
    "Pad",
    "Gather",
)


def small_model():
    model = Model()
    model.main.outputs.append(model.conv(model.input((1, 4, 4, 3)), normal(2, 3, 3, 3)))
    return model


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "sample.tflite"
    cases = (next(case for case in armnn_cases.CASES if case.startswith(each)) for each in _SAMPLES)
    found = []
    for network in (small_classifier(8), *(armnn_cases.build(case, "int8")[0] for case in cases)):
        save(network, path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("labels.txt", "cat")
        found.append(path.read_bytes())
    return found


def corrupted(content, random):
    data = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at = int(random.integers(len(data) - 4))
        if random.random() < 0.5:
            data[at] = random.integers(256)
        else:
            number = random.choice([0, 1, 2, 5, -1, -2, 2**31 - 1, -(2**31), 2**16])
            data[at & ~3 : (at & ~3) + 4] = int(number).to_bytes(4, "little", signed=True)
    return bytes(data)


def exercise(path):
    with contextlib.suppress(ModelError):
        network = load(path)
        save(network, path.with_name("saved.tflite"))
        load(path.with_name("saved.tflite"))
        if sum(info.size for info in network.analysis.tensors.values()) < 1e5:
            Session(network, "reference").run(sample_inputs(network))


@pytest.mark.parametrize("seed", range(8))
def test_corrupted_files(seed, contents, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "bad.tflite"
    for attempt in range(120):
        path.write_bytes(corrupted(contents[attempt % len(contents)], random))
        exercise(path)


def test_truncated_files(tmp_path):
    content, path = small_model().content(), tmp_path / "short.tflite"
    for length in range(0, len(content) - 16, 7):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match=r"short\.tflite: "):
            load(path)


def _set(target, **fields):
    vars(target).update(fields)


FAULTS = {
    "tensor 99, which does not exist": lambda m: _set(m.main.operators[0], inputs=[99, 2, 3]),
    "tensor -2, which does not exist": lambda m: _set(m.main, outputs=[-2]),
    "buffer 50, which does not exist": lambda m: _set(m.main.tensors[1], buffer=50),
    "operator code 7": lambda m: _set(m.main.operators[0], opcodeIndex=7),
    "read before it has a value": lambda m: _set(m.main, inputs=[]),
    "written twice": lambda m: m.main.operators.append(m.main.operators[0]),
    "lists input 't0' twice": lambda m: _set(m.main, inputs=[0, 0]),
    "but has 216 bytes": lambda m: _set(m.main.tensors[1], shape=[2, 3, 3, 30]),
    "the limit is 8": lambda m: _set(m.main.tensors[0], shape=[1] * 9),
    "string values": lambda m: _set(m.main.tensors[0], type=5),
    "no subgraph": lambda m: _set(m.root, subgraphs=[]),
    "schema version 2": lambda m: _set(m.root, version=2),
    "leads outside": lambda m: m.root.buffers.append(record("Buffer", offset=10**6, size=4)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message, tmp_path):
    model = small_model()
    FAULTS[message](model)
    with pytest.raises(ModelError, match=message):
        load(model.saved(tmp_path))


def test_records_that_all_share_one_long_name_are_refused(tmp_path):
    model, places = small_model(), []

    class Shared:
        def Pack(self, builder):  # noqa: N802
            places.append(places[0] if places else record("Tensor", name="x" * 10**5).Pack(builder))
            return places[0]

    model.main.tensors += [Shared()] * 1000
    with pytest.raises(ModelError, match="hold more than the file can"):
        load(model.saved(tmp_path))


def test_a_bad_parameter_is_a_problem_that_can_be_mended(tmp_path):
    model = small_model()
    model.main.operators[0].builtinOptions.strideH = 0
    (problem,) = load(model.saved(tmp_path)).analysis.problems
    assert problem.fix.label == "Set stride to 1,1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"", "empty"),
        (b"some notes on the model", "not a TFLite model"),
    ],
)
def test_what_is_no_model(content, message, tmp_path):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "model.tflite")


@pytest.mark.parametrize(
    ("true", "false"),
    [("tflite", "onnx"), ("tflite", "armnn"), ("onnx", "tflite"), ("armnn", "tflite")],
)
def test_a_wrong_suffix_is_recognised(true, false, tmp_path):
    save(small_classifier(8), tmp_path / f"model.{true}")
    misnamed = (tmp_path / f"model.{true}").rename(tmp_path / f"model.{false}")
    with pytest.raises(ModelError, match=f"rename it to .{true}"):
        load(misnamed)


def test_the_suffix_may_be_in_any_case(tmp_path):
    save(small_classifier(8), tmp_path / "MODEL.TFLite")
    assert load(tmp_path / "MODEL.TFLite").source.format == "tflite"


def test_without_litert_the_message_says_what_is_missing(tmp_path, monkeypatch):
    path = small_model().saved(tmp_path)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.schema_py_generated", None)
    monkeypatch.delitem(sys.modules, "atrous.schema.formats.tflite")
    for attempt in (lambda: load(path), lambda: save(small_classifier(8), path)):
        with pytest.raises(ModelError, match="need the ai-edge-litert package"):
            attempt()
