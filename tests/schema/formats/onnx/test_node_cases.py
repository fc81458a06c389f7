from collections import defaultdict
from dataclasses import replace

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from atrous.engine import Session
from atrous.schema import load, save
from support.onnx_models import run, run_in_onnxruntime
from support.onnx_node_cases import node_cases, opened, verdict

# Its expected values count a window's overhang past the padding; ONNX Runtime's and ours do not.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
SUPPORTED = """
    Add ArgMax ArgMin AveragePool Clip Concat Conv DepthToSpace Div Elu Erf Expand Flatten Gather
    Gelu Gemm GlobalAveragePool HardSwish InstanceNormalization LRN LayerNormalization LeakyRelu
    MatMul Mul PRelu QLinearConv QLinearMatMul ReduceMean ReduceSum Reshape Shape Sigmoid Slice
    Softmax SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Where
    Acos Atan BitShift BitwiseAnd Compress CumSum DFT GRU GridSample LSTM NonMaxSuppression NonZero
    RNN RoiAlign STFT TopK Unique
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "case.onnx"
    return [(case, verdict(case, path)) for case in node_cases()]


# One test, so that parallel runs do not each generate the cases again.
@pytest.mark.slow
def test_node_cases_are_read_saved_and_written_afresh(verdicts, tmp_path):
    assert {case.name for case, outcome in verdicts if outcome == "wrong"} <= DISPUTED
    excluded = {
        case.name: outcome
        for case, outcome in verdicts
        if case.operator in SUPPORTED
        and outcome not in ("passed", "wrong")
        and "types" not in outcome
    }
    assert not excluded
    passed = [case for case, outcome in verdicts if outcome == "passed"]
    assert len(passed) >= 1150
    tried = {case.operator for case, _ in verdicts}
    assert {case.operator for case in passed} >= tried & set(SUPPORTED)
    for case in a_few_of_each([case for case, _ in verdicts], 2):
        assert survives_a_save(case, tmp_path), case.name
    for case in passed:
        network, inputs = opened(case, tmp_path / "case.onnx")
        assert case.matches(Session(network, "cpu").run(inputs)), case.name
    for case in a_few_of_each(passed, 5):
        assert not fault_when_rewritten(case, tmp_path), case.name


def a_few_of_each(cases, count):
    by_operator = defaultdict(list)
    for case in cases:
        by_operator[case.operator].append(case)
    return [case for own in by_operator.values() for case in own[:: -(-len(own) // count)]]


def survives_a_save(case, folder):
    onnx.save(case.model, folder / "case.onnx")
    network = load(folder / "case.onnx")
    if any(not problem.warning for problem in network.analysis.problems):
        return True  # an invalid network is never saved
    save(network, folder / "saved.onnx")
    return onnx.load(folder / "saved.onnx") == case.model


def fault_when_rewritten(case, folder):
    """Without its source, a network is written as one from another format would be."""
    network, inputs = opened(case, folder / "case.onnx")
    path = folder / "afresh.onnx"
    try:
        save(replace(network, source=None), path)
        onnx.checker.check_model(path, full_check=True)
        if not case.matches(run(load(path), inputs)):
            return "wrong when read back"
        outputs = run_in_onnxruntime(path, inputs)
        if case.operator in ("DFT", "STFT"):  # its sums are too coarse for a spectrum's zeros
            case = case._replace(atol=1e-5 * abs(case.outputs[0]).max())
        if not case.matches(outputs):
            return "wrong in ONNX Runtime"
    except NoKernel as error:
        common = all(each.dtype.name in ("float32", "int32", "int64", "bool") for each in inputs)
        return str(error) if common else None
    except Exception as error:
        return repr(error)
    return None
