"""Results of a TopK whose scores nearly tie may swap, and nothing else may."""

import numpy as np
import pytest

from atrous.engine.export import export
from atrous.schema import ModelError, load
from atrous.schema.formats import onnx
from support.onnx_models import model_of, normal, stored

GRAPH = """(float[2,12] x, float[2,12,3] boxes) => (float[2,6] best, float[2,3,6] chosen) {
    raised = Add (x, nudge)  scores = Sigmoid (raised)
    best, places = TopK (scores, k)
    column = Unsqueeze (places, last)  rows = Expand (column, shape)
    moved = Add (boxes, shift)  picked = GatherElements <axis=1> (moved, rows)
    chosen = Transpose <perm=[0,2,1]> (picked) }"""
STEP = 5e-7  # moves a sigmoid near 0.5 by its last bits


def exported(scores, folder, monkeypatch, nudge=(), shift=()):
    """The report on a file in which these scores and boxes of the second list are a little off."""

    def detector(nudge, shift, name):
        nudges, shifts = np.zeros((2, 12), np.float32), np.zeros((2, 12, 1), np.float32)
        for place, amount in dict(nudge).items():
            nudges[1, place] = amount
        shifts[1, list(shift)] = 1
        sizes = {"k": [6], "last": [2], "shape": [2, 6, 3]}
        return load(stored(folder, model_of(GRAPH, nudge=nudges, shift=shifts, **sizes), name))

    network, other, write = detector((), (), "a.onnx"), detector(nudge, shift, "b.onnx"), onnx.write
    monkeypatch.setattr(onnx, "write", lambda _, path, release: write(other, path, release))
    x = np.float32([np.linspace(1, -1, 12), [*scores, *range(-1, len(scores) - 13, -1)]])
    return export(network, folder / "out.onnx", inputs=[x, normal(2, 12, 3)])


def is_accepted(*arguments, **faults):
    try:
        return exported(*arguments, **faults).verified
    except ModelError:
        return False


TIED, TIED_AT_CUT = [3, 2, 0.1, 0.1, 0, -0.2, -0.4], [3, 2, 1, 0.5, 0.3, 0.1, 0.1]


@pytest.mark.parametrize(
    ("scores", "place", "remark"),
    [(TIED, 3, "in any order."), (TIED_AT_CUT, 6, "in any order and 1 at its cut left out.")],
)
def test_near_ties_may_swap(scores, place, remark, tmp_path, monkeypatch):
    report = exported(scores, tmp_path, monkeypatch, nudge={place: STEP})
    assert report.verified
    assert sum(line.endswith(remark) for line in report.lines()) == 2


@pytest.mark.parametrize("wrong", [0, 2, 3])
def test_a_wrong_box_does_not_hide_behind_a_tie(wrong, tmp_path, monkeypatch):
    assert not is_accepted(TIED, tmp_path, monkeypatch, nudge={3: STEP}, shift=[wrong])


def test_scores_that_rounding_does_not_bring_together_may_not_swap(tmp_path, monkeypatch):
    scores = [3, 2, 0.1001, 0.1, 0, -0.2, -0.4]
    assert not is_accepted(scores, tmp_path, monkeypatch, nudge={3: 2e-4})


def test_a_list_that_ties_throughout_proves_nothing(tmp_path, monkeypatch):
    assert not is_accepted([0] * 12, tmp_path, monkeypatch, nudge={11: STEP}, shift=range(12))
