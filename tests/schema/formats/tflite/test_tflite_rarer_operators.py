"""The rarer TFLite operators: read as LiteRT runs them, and written to every format."""

from dataclasses import replace

import pytest

from atrous.engine import Session
from atrous.schema import load, save
from support import onnx_models
from support.compare import assert_outputs_close
from support.operator_cases import TFLITE_CASES
from support.tflite_models import Model, assert_written_rightly, ints, normal, record, run_in_litert

STRIDES = {"strideD": 2, "strideH": 1, "strideW": 2}


def opened(folder, name, inputs, constants, options, types):
    model = Model()
    operands = [*(model.input(each.shape, each.dtype) for each in inputs), *constants]
    outputs = model.add(name, operands, options, to=[model.tensor(None, t) for t in types.split()])
    return model.saved(folder, *outputs)


def assert_converts(path, inputs):
    network, expected, folder = load(path), run_in_litert(path, inputs), path.parent
    assert_outputs_close(Session(network, "cpu", 1).run(inputs), expected)
    assert_written_rightly(replace(network, source=None), folder, inputs, expected)
    onnx_models.assert_written_rightly(network, folder / "written.onnx", inputs, expected)
    return network, expected


@pytest.mark.parametrize("case", TFLITE_CASES, ids=lambda case: case[0])
def test_an_operator_runs_as_in_litert_and_converts(case, tmp_path):
    name, inputs, constants, _, types = case
    network, expected = assert_converts(opened(tmp_path, *case), inputs)
    assert len(network.listed) == len(inputs) + len(constants) + 1 + len(types.split())
    if name in ("ATAN2", "CUMSUM", "GATHER", "REVERSE_SEQUENCE", "TOPK_V2"):
        save(network, tmp_path / "written.armnn")
        assert_outputs_close(onnx_models.run(load(tmp_path / "written.armnn"), inputs), expected)


@pytest.mark.parametrize(("padding", "shape"), [(0, (1, 4, 3, 4, 2)), (1, (1, 5, 4, 6, 2))])
def test_a_transposed_3d_convolution(padding, shape, tmp_path):
    model, x = Model(), normal(1, 2, 3, 2, 3)
    operands = [ints(*shape), normal(3, 2, 3, 2, 3), model.input(x.shape), normal(2)]
    y = model.add(
        "CONV_3D_TRANSPOSE", operands, record("Conv3DOptions", padding=padding, **STRIDES)
    )
    assert_converts(model.saved(tmp_path, y), [x])
