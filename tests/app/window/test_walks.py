"""Whole jobs on published models, judged by the runtimes that they are for."""

import shutil

import numpy as np
from PySide6.QtCore import Qt

from atrous.engine import Session
from atrous.schema import load
from atrous.schema.passes.stride import output_stride
from support.compare import assert_outputs_close
from support.shared import CORPUS, MODELS, needs_shared, run_in_armnn, stored_arrays

pytestmark = needs_shared


def export(user, kind, path):
    user.press("Ctrl+E")
    dialog = user.dialog
    user.choose(dialog.formats, kind)
    user.type(f"{path}\r", into=dialog.path)
    user.settle()
    report = dialog.report.toPlainText()
    assert dialog.outcome.words.text().startswith("Exported, and verified"), report
    user.answer("Close")
    return report


def test_deeplab_is_dilated_profiled_saved_and_run_by_arm_nn(user, window, tmp_path):
    published = MODELS / "deeplabv3_257_f32-armnn.armnn"
    shutil.copyfile(published, model := tmp_path / "deeplab.armnn")
    user.open(model)
    user.press("Ctrl+L")
    user.settle()
    network = user.document.network
    depthwise = next(each for each in network.listed if "Depthwise" in each.op.type_name)
    user.click_layer(f"@{network.positions[depthwise.id]}")
    user.type("3", into=window.inspector.parameters.fields["dilation"].spins[0])
    user.settle()
    edited = user.document.network
    assert edited[depthwise.id].op.dilation == (3, 3)
    assert window.profiler.result.network is edited
    assert not window.panels["Timings"].is_empty
    assert window.history.model().index(1, 1).data(Qt.ItemDataRole.DisplayRole)
    user.press("Ctrl+Z")
    assert user.document.network is network
    user.press("Ctrl+Shift+Z", "Ctrl+S")
    user.settle()

    inputs = stored_arrays(published, "in", edited.inputs)
    ours = Session(edited, "cpu", 2).run(inputs)
    release = load(model).source.generation.split()[-1]
    assert_outputs_close(ours, run_in_armnn(model, release, edited, inputs), float32=1e-4)
    assert not np.allclose(ours[0], stored_arrays(published, "out", edited.outputs)[0], atol=0.1)


def test_mobilenet_becomes_a_stride_16_backbone_for_litert(user, window, tmp_path):
    user.open(MODELS / "mobilenet_v2_f32.tflite")
    user.press("Ctrl+L", "Ctrl+T")
    user.settle()
    assert window.rewrite.strides.currentText() == "16"
    user.answer("Apply")
    assert window.profiler.result.comparison
    assert window.profiler.cost_of(user.document.network)
    assert "Run in LiteRT" in export(user, "TFLite, for LiteRT", tmp_path / "backbone.tflite")
    assert output_stride(load(tmp_path / "backbone.tflite")) == 16


def test_a_19_02_file_goes_to_onnx_and_to_arm_nn_23_08(user, window, tmp_path):
    old = CORPUS / "v1902_net_f32.armnn"
    user.open(old)
    assert "19.02" in window.status.generation.text()
    assert "Run in ONNX Runtime" in export(user, "ONNX", tmp_path / "new.onnx")
    export(user, "Arm NN 23.08", new := tmp_path / "new.armnn")
    network = user.document.network
    outputs = run_in_armnn(new, "23.08", network, stored_arrays(old, "in", network.inputs))
    assert_outputs_close(outputs, stored_arrays(old, "out", network.outputs))
