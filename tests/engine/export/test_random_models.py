"""A slice of `make fuzz`, and proof that its judge can fail."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest

from atrous.schema import ModelError
from support.fuzzing import judging, worker
from support.fuzzing.cases import KINDS, Case, make_case
from support.fuzzing.graph import run_session, session_of
from support.fuzzing.judging import FAILED, NEED_ARMNN, REFUSED, RIGHT, TARGETS, VerdictError
from support.onnx_models import model_of, normal
from support.shared import needs_shared


@pytest.fixture(scope="module")
def child():
    with closing(worker.Worker()) as made:
        yield made


def case_of(graph, **constants):
    model, feed = model_of(graph, **constants), [normal(400)]
    return Case("float", model, [feed], [run_session(session_of(model), feed)])


def is_accepted(case, outputs):
    try:
        judging.compare(case, 0, outputs, "it")
    except VerdictError as error:
        return error.outcome.verdict != FAILED
    return True


@pytest.mark.parametrize(
    "target",
    [pytest.param(each, marks=[needs_shared] * (each in NEED_ARMNN)) for each in TARGETS],
)
def test_random_models_are_right_or_refused_by_layer(target, child):
    seeds = range(len(KINDS) * (1 if target in NEED_ARMNN else 3))
    outcomes = {seed: child.outcomes(seed, [target])[target] for seed in seeds}
    failures = [
        f"{seed}: {each.detail}" for seed, each in outcomes.items() if each.verdict == FAILED
    ]
    assert not failures, "\n".join([f"make fuzz ARGS='SEED --target {target}'", *failures])
    right = sum(each.verdict == RIGHT for each in outcomes.values())
    assert right >= len(seeds) * (0.5 if "armnn" in target else 0.85)


def test_a_seed_gives_the_same_model_each_time():
    assert make_case(1).model == make_case(1).model != make_case(1 + len(KINDS)).model


def test_a_float_may_be_off_by_rounding_and_no_more():
    case = case_of("(float[400] x) => (float[400] y) { y = Tanh(x) }")
    (truth,) = case.truths[0]
    assert is_accepted(case, [truth + np.float32(1e-6)])
    for index, error in ((0, 2e-4), (399, np.nan)):
        wrong = truth.copy()
        wrong[index] += error
        assert not is_accepted(case, [wrong])
    assert not is_accepted(case, [truth[None]])
    assert not is_accepted(case, [truth.astype(np.float64)])


def test_a_quantized_value_may_be_off_by_a_step_or_two():
    graph = """(float[400] x) => (float[400] y) {
        q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero) }"""
    case = case_of(graph, scale=0.03, zero=np.int8(0))
    (truth,) = case.truths[0]
    assert is_accepted(case, [truth + np.float32(0.03)])
    truth = truth.copy()
    truth[7] += 3 * 0.03
    assert not is_accepted(case, [truth])


def test_only_a_near_tie_may_flip():
    tie = float(normal(400)[5])
    case = case_of("(float[400] x) => (bool[400] y) { y = Greater(x, tie) }", tie=tie)
    flipped = [[case.truths[0][0] ^ (np.arange(400) == index)] for index in (5, 6)]
    assert [is_accepted(case, each) for each in flipped] == [True, False]


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_runtime_that_is_a_third_off_is_caught(seed, tmp_path, monkeypatch):
    case = make_case(seed)
    wrong = [np.asarray(x * 0.67, x.dtype) for x in case.truths[0]]
    monkeypatch.setattr(judging.Session, "run", lambda *_: wrong)
    assert judging.judge(case, "reference", tmp_path).verdict == FAILED


def test_a_refusal_must_name_a_layer(tmp_path, monkeypatch):
    def refuse(network, *_):
        raise errors.pop()(network)

    errors = [lambda _: ModelError("no"), lambda net: net.error(net.order[-1].id, "no")]
    monkeypatch.setattr(judging, "save", refuse)
    verdicts = [judging.judge(make_case(0), "tflite", tmp_path).verdict for _ in range(2)]
    assert verdicts == [REFUSED, FAILED]


def test_a_crash_costs_one_call(child):
    assert child.call(signal.raise_signal, signal.SIGKILL) is None
    assert child.call(os.getpid) not in (None, os.getpid())
