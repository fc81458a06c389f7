"""The rarer operators, from ONNX to every format, each judged by its own runtime."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.schema import load, save
from atrous.schema.errors import RefusalError
from support import onnx_models, tflite_models
from support.armnn_files import assert_armnn_agrees, assert_same
from support.compare import assert_outputs_close
from support.operator_cases import CASES
from support.shared import needs_shared

TOLERANCE = {"float32": 2e-5, "steps": 0}


@pytest.fixture(params=CASES, ids=str)
def case(request, tmp_path):
    return request.param.opened(tmp_path)


def test_an_operator_is_one_layer_and_runs_as_in_onnx_runtime(case):
    graph, network = case.model.graph, case.network
    assert not network.analysis.problems
    if len(graph.node) == 1:  # as when it was opaque, which recipes count on
        values = (*graph.input, *graph.initializer, *graph.node, *graph.output)
        assert len(network.listed) == len(values)
    for backend in ("reference", "cpu"):
        outputs = Session(network, backend, 1).run(case.inputs)
        assert_outputs_close(outputs, case.expected, **TOLERANCE)


def test_onnx_is_written_afresh(case, tmp_path):
    network, path = replace(case.network, source=None), tmp_path / "afresh.onnx"
    onnx_models.assert_written_rightly(network, path, case.inputs, case.expected, **TOLERANCE)


def test_tflite_is_written_or_refused_for_a_known_lack(case, tmp_path):
    if "tflite" in case.refused:
        with pytest.raises(RefusalError, match=case.refused["tflite"]):
            save(case.network, tmp_path / "refused.tflite")
    else:
        arguments = case.network, tmp_path, case.inputs, case.expected
        tflite_models.assert_written_rightly(*arguments, **TOLERANCE)


def narrowed(arrays):
    return [each.astype(np.int32) if each.dtype == np.int64 else each for each in arrays]


def test_armnn_is_written_or_refused_for_a_known_lack(case, tmp_path):
    path = tmp_path / "written.armnn"
    if "armnn" in case.refused:
        with pytest.raises(RefusalError, match=case.refused["armnn"]):
            save(case.network, path)
    else:
        save(case.network, path)
        outputs = onnx_models.run(load(path), narrowed(case.inputs))
        assert_same(outputs, narrowed(case.expected), **TOLERANCE)


@needs_shared
def test_real_armnn_agrees(tmp_path):
    cases = [each.opened(tmp_path) for each in CASES if "armnn" not in each.refused]
    jobs = [
        (each.name, each.network, narrowed(each.inputs), narrowed(each.expected)) for each in cases
    ]
    assert_armnn_agrees(jobs, "23.08", tmp_path, **TOLERANCE)
