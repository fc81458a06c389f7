"""Rewrites of published models, run in the runtime of their format."""

import pytest

from atrous.engine.accuracy.rewrite_check import check_rewrite
from atrous.schema import load, save
from atrous.schema.diagnosis import find_problems
from atrous.schema.passes.stride import output_stride
from support.compare import assert_outputs_close
from support.editing import assert_exports_rightly, edited, run_in_own_runtime, types
from support.shared import MODELS, needs_shared, stored_arrays

pytestmark = needs_shared

DEEPLABS = [
    "deeplabv3_257_f32.tflite",
    "deeplabv3_257_f32_onnx.onnx",
    "deeplabv3_257_f32-armnn.armnn",
]
QUANTIZED = ["tiny_vww_int8.tflite", "tiny_vww_int8_onnx.onnx", "tiny_vww_int8-armnn.armnn"]
RESIDUAL = ["tiny_resnet8_f32.tflite", "tiny_resnet8_f32-armnn.armnn", "resnet18_f32_onnx.onnx"]


def sized(network, size):
    shape = [size if each > 3 else each for each in network.inputs[0].shape]
    return edited(network, f"input-shape {','.join(map(str, shape))}")


def assert_stored_outputs(network, name, folder, **tolerances):
    save(network, folder / name)
    inputs = stored_arrays(MODELS / name, "in", network.inputs)
    expected = stored_arrays(MODELS / name, "out", network.outputs)
    assert_outputs_close(run_in_own_runtime(folder / name, inputs), expected, **tolerances)


@pytest.mark.parametrize("name", [*DEEPLABS, *QUANTIZED, *RESIDUAL])
def test_another_input_size_and_output_stride(name, tmp_path):
    original = load(MODELS / name)
    assert not find_problems(original)
    network = edited(sized(original, 65), "fix")
    finer = edited(network, f"output-stride {output_stride(network) // 2}")
    assert not find_problems(finer)
    assert check_rewrite(network, finer).agrees
    expected = (1, 65, 65, 21) if name in DEEPLABS else original.outputs[0].shape
    assert finer.outputs[0].shape == expected
    assert_exports_rightly(finer, tmp_path / name, steps=5)


@pytest.mark.parametrize("name", DEEPLABS)
def test_deeplab_is_blamed_at_its_pool_and_resizes(name):
    larger = sized(load(MODELS / name), 321)
    assert {larger[each.layer].op.type_name for each in find_problems(larger)} == {
        "Pooling2d",
        "Resize",
    }


def test_deeplab_at_a_coarser_stride(tmp_path):
    network = load(MODELS / DEEPLABS[0])
    coarser = edited(network, "output-stride 16")
    assert check_rewrite(network, coarser).agrees
    assert_exports_rightly(coarser, tmp_path / "coarser.tflite")


@pytest.mark.parametrize("name", [*QUANTIZED, *RESIDUAL, "blazeface_fp16.tflite"])
def test_the_other_layout_keeps_the_stored_outputs(name, tmp_path):
    network = load(MODELS / name)
    converted = edited(network, f"layout {'NHWC' if name.endswith('onnx') else 'NCHW'}")
    assert types(converted).count("Transpose") <= (5 if "blazeface" in name else 1)
    assert_stored_outputs(converted, name, tmp_path, steps=5)


def test_ultraface_folds_its_blocks_and_computed_shapes(tmp_path):
    name = "ultraface_rfb320_f32.tflite"
    folded = edited(load(MODELS / name), "fold")
    assert {"SpaceToBatchNd", "BatchToSpaceNd", "Shape", "Pad"}.isdisjoint(types(folded))
    assert {each.op.dilation[0] for each in folded.order if hasattr(each.op, "dilation")} == {
        1,
        2,
        3,
        5,
    }
    assert_stored_outputs(folded, name, tmp_path)


@pytest.mark.parametrize(
    "name", ["ssd_mobilenet_v1_uint8.tflite", "ssd_mobilenet_v1_uint8-armnn.armnn"]
)
def test_the_anchors_of_ssd_follow_with_a_warning(name):
    [problem] = find_problems(edited(sized(load(MODELS / name), 400), "fix"))
    assert problem.warning
    assert "anchors" in problem.message


@pytest.mark.parametrize("name", QUANTIZED)
def test_structural_edits_of_a_quantized_model(name, tmp_path):
    network = load(MODELS / name)
    places = [f"@{n}" for n, kind in enumerate(types(network)) if kind == "DepthwiseConvolution2d"]
    changed = edited(network, f"insert Convolution2d {places[8]} kernel=1", f"remove {places[7]}")
    assert_exports_rightly(changed, tmp_path / name, steps=5)
