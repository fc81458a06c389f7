"""ONNX's own node test cases. `python -m support.onnx_node_cases` counts them for docs/onnx.md."""

import re
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from atrous.engine import Session
from atrous.schema import load
from atrous.schema.formats.onnx.protos import is_native
from atrous.schema.layers.random import RandomOperation

SIZED_BY_DATA = "the size of its output"  # a warning that constant inputs do not remove


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def operator(self):
        return self.model.graph.node[0].op_type

    def matches(self, outputs):
        half = any(np.asarray(each).dtype == np.float16 for each in self.outputs)
        rtol, atol = (2e-3, 1e-3) if half else (self.rtol, max(self.atol, 1e-6))
        return all(
            (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            and np.allclose(got.astype(float), wanted.astype(float), rtol, atol, equal_nan=True)
            for got, wanted in zip(outputs, map(np.asarray, self.outputs), strict=True)
        )


def node_cases():
    """Without the copies in which an operator is expanded to its function body."""

    def arrays(values):
        return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    return [
        Case(each.name, each.model, *map(arrays, each.data_sets[0]), each.rtol, each.atol)
        for each in collected
        if "_expanded" not in each.name
    ]


def opened(case, path):
    """The network and its inputs.

    The cases feed shapes, axes and weights at run time. If that is all that stands in the way,
    they become constants, as in a real model.
    """
    for fed in (len(case.inputs), 1, 0):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for value, array in list(zip(model.graph.input, case.inputs, strict=True))[fed:]:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
        onnx.save(model, path)
        network = load(path)
        faults = [each for each in network.analysis.problems if SIZED_BY_DATA not in each.message]
        if not faults or not is_numeric(case):
            break
    return network, case.inputs[:fed]


def is_numeric(case):
    ends = (*case.model.graph.input, *case.model.graph.output)
    arrays = (*case.inputs, *case.outputs)
    return all(each.type.HasField("tensor_type") for each in ends) and all(
        is_native(np.asarray(each).dtype) for each in arrays
    )


def verdict(case, path):
    """Either "passed", "wrong", or why the case is excluded."""
    if not is_numeric(case):
        return "its types are not NumPy's own numbers"
    network, inputs = opened(case, path)
    if any(isinstance(layer.op, RandomOperation) for layer in network.order):
        return "its expected values are random"
    for problem in (each for each in network.analysis.problems if not each.runs):
        reason = re.search(r"is unsupported(?: \((.*)\))?, so", problem.message)
        return (reason[1] or "the operator is opaque") if reason else problem.message
    return "passed" if case.matches(Session(network, "reference").run(inputs)) else "wrong"


if __name__ == "__main__":
    tally = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for each in node_cases():
            tally[verdict(each, Path(folder, "case.onnx"))][each.operator] += 1
    print(f"onnx {onnx.__version__}")
    for outcome, counts in sorted(tally.items(), key=lambda each: -each[1].total()):
        print(f"{counts.total():5} {outcome} ({len(counts)}): {', '.join(sorted(counts))}")
