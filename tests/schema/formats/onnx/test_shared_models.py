import onnx
import pytest

from atrous.engine import Session
from atrous.schema import ModelError, load, save
from atrous.schema.edits import DequantizeNetwork
from support.compare import assert_outputs_close
from support.onnx_models import assert_written_rightly, operators, run_in_onnxruntime
from support.shared import CORPUS, MODELS, manifest, needs_shared, stored_arrays

pytestmark = needs_shared
NO_EQUIVALENT = {"QLstm", "StandIn", "Switch"}


def models(pattern):
    return pytest.mark.parametrize(
        "model", sorted(MODELS.glob(pattern)), ids=lambda path: path.stem
    )


@models("*.onnx")
def test_published_models_run_and_save_unchanged(model, tmp_path):
    network = load(model)
    outputs = Session(network, "reference").run(stored_arrays(model, "in", network.inputs))
    assert_outputs_close(outputs, stored_arrays(model, "out", network.outputs), steps=5)
    save(network, tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == model.read_bytes()


@models("*.[at][rf]*[ne]")  # .armnn and .tflite
def test_published_models_convert(model, tmp_path):
    network, path = load(model), tmp_path / "converted.onnx"
    save(network, path)
    onnx.checker.check_model(path, full_check=True)
    inputs = stored_arrays(model, "in", network.inputs)
    outputs = run_in_onnxruntime(path, inputs, optimised=True)
    expected = stored_arrays(model, "out", network.outputs)
    if model.stem.startswith("mobilenet_v2_int8"):
        # Fused kernels round their own way, and land nearer the exact result than the stored one.
        assert_outputs_close(run_in_onnxruntime(path, inputs), expected, steps=5)
        x, y = (
            network.info(network.input_layers[0].port()),
            network.info(network.output_layers[0].input(0)),
        )
        (exact,) = Session(DequantizeNetwork().apply(network)).run([x.to_real(inputs[0])])
        expected = [y.from_real(exact)]
    if model.stem.startswith("ssd"):  # weaker detections come and go with the rounding
        assert outputs[1][0, :2].tolist() == expected[1][0, :2].tolist()
        assert abs(outputs[0][0, 0] - expected[0][0, 0]).max() < 0.01
    else:
        assert_outputs_close(outputs, expected, float32=3e-5, steps=5)
    convolutions = operators(onnx.load(path)).count("Conv")
    assert operators(onnx.load(path)).count("Transpose") <= max(convolutions // 4, 5)


@pytest.mark.parametrize("part", range(4))
def test_the_armnn_corpus_converts_or_is_refused_by_name(part, tmp_path):
    path, faults = tmp_path / "converted.onnx", {}
    for entry in manifest(CORPUS)[part::4]:
        model = CORPUS / f"{entry['name']}.armnn"
        network = load(model)
        if refused := NO_EQUIVALENT & set(entry["layers"]):
            with pytest.raises(ModelError, match=refused.pop()):
                save(network, path)
            continue
        inputs = stored_arrays(model, "in", network.inputs)
        expected = entry["outputsFrom"] and stored_arrays(model, "out", network.outputs)
        try:
            assert_written_rightly(network, path, inputs, expected, float32=3e-5)
        except Exception as error:
            faults[entry["name"]] = repr(error)
    assert not faults
