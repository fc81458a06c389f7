"""Cases are judged in a child process, so that a runtime's crash is one seed's failure."""

import multiprocessing
import os
import shutil
import signal
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnx

from support.fuzzing.cases import make_case
from support.fuzzing.judging import FAILED, UNJUDGED, Outcome, judge

PATIENCE = 300  # seconds, which a first run may need to compile the cpu kernels


class Worker:
    """A child process that lives until it crashes. The files of failures go under `keep`."""

    def __init__(self, keep=None):
        self._keep, self._pool = keep, None

    def outcomes(self, seed, targets):
        """A dictionary from each target to the seed's outcome."""
        if not (summary := self.call(_summary, seed)):
            return dict.fromkeys(targets, Outcome(UNJUDGED, "ONNX Runtime crashed on the original"))
        outcomes = {}
        for target in targets:
            with tempfile.TemporaryDirectory() as folder:
                outcome = self.call(_judge, seed, target, Path(folder))
                outcome = outcome or Outcome(FAILED, "crashed or hung", "crashed or hung")
                if outcome.verdict == FAILED and self._keep:
                    shutil.copytree(folder, self._keep / f"{seed}-{target}", dirs_exist_ok=True)
            outcomes[target] = replace(outcome, detail=f"{summary}\n{outcome.detail}")
        return outcomes

    def call(self, function, *arguments):
        """The function's result in the child, or None if that died."""
        context = multiprocessing.get_context("spawn")
        self._pool = self._pool or ProcessPoolExecutor(1, context, _silence)
        try:
            return self._pool.submit(_within_patience, function, *arguments).result()
        except BrokenProcessPool:
            self.close()
            return None

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


_case = lru_cache(64)(make_case)


def _silence():
    """LiteRT announces every session on the standard error stream."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _within_patience(function, *arguments):
    signal.alarm(PATIENCE)
    try:
        return function(*arguments)
    finally:
        signal.alarm(0)


def _summary(seed):
    case = _case(seed)
    graph, opset = case.model.graph, case.model.opset_import[0].version
    shape = [each.dim_param or each.dim_value for each in graph.input[0].type.tensor_type.shape.dim]
    kinds = [node.op_type for node in graph.node if not node.op_type.endswith("uantizeLinear")]
    return f"{case.kind}, opset {opset}, {case.feeds[0][0].dtype} {shape}: {' '.join(kinds)}"


def _judge(seed, target, folder):
    case = _case(seed)
    outcome = judge(case, target, folder)
    if outcome.verdict == FAILED:
        (folder / "original.txt").write_text(onnx.printer.to_text(case.model))
        for feed, (inputs, outputs) in enumerate(zip(case.feeds, case.truths, strict=True)):
            np.savez(folder / f"inputs{feed}.npz", **_named(case.model.graph.input, inputs))
            np.savez(folder / f"outputs{feed}.npz", **_named(case.model.graph.output, outputs))
    return outcome


def _named(declarations, arrays):
    return {each.name: array for each, array in zip(declarations, arrays, strict=True)}
