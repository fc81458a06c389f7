"""A seed's model, its inputs, and the outputs that ONNX Runtime gives."""

import logging
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from support.fuzzing.graph import Graph, run_session, session_of
from support.fuzzing.rounding import rounding_spread
from support.fuzzing.steps import STEPS

# A seed's kind is its remainder, so any run of this many seeds has them all.
KINDS = (
    *("float", "qdq-int8", "float", "qdq-uint8", "float", "qoperator-int8"),
    *("float", "qoperator-uint8", "float", "qdq-int16", "float", "dynamic"),
)
TYPES = {"int8": QuantType.QInt8, "uint8": QuantType.QUInt8, "int16": QuantType.QInt16}
NEWEST_OPSET = 23


@dataclass
class Case:
    kind: str
    model: onnx.ModelProto
    feeds: list  # lists of inputs: three where the model has dynamic dimensions, else one
    truths: list  # the outputs for each

    @cached_property
    def spreads(self):
        return [rounding_spread(self.model, feed) for feed in self.feeds]


def make_case(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    for _ in range(200):
        graph = _random_graph(rng, 9 if kind == "float" else 13)
        model, feeds = graph.finish(), graph.feeds()
        try:
            onnx.checker.check_model(model)
            if kind != "float":
                model = _quantized(graph, model, kind)
            session = session_of(model)
            truths = [run_session(session, feed) for feed in feeds]
        except Exception:  # the quantizers fail on many graphs, in many ways
            continue
        is_quantized = any("Quantize" in node.op_type for node in model.graph.node)
        finite = all(np.isfinite(each).all() for truth in truths for each in truth)
        if finite and is_quantized == (kind != "float"):
            return Case(kind, model, feeds, truths)
    raise AssertionError(f"seed {seed} gives no {kind} model that ONNX Runtime runs")


def _random_graph(rng, oldest_opset):
    rank = rng.choice(6, p=[0.03, 0.05, 0.13, 0.22, 0.51, 0.06])
    shape = [int(rng.choice([1, 1, 2, 3])), int(rng.choice([1, 2, 3, 4, 4, 6, 8]))]
    shape = (shape + rng.integers(1, 7 if rank == 5 else 13, 3).tolist())[:rank]
    sizes = [{}]
    if rank and rng.random() < 0.3:
        batch, image = {0: "n"}, dict(zip(range(2, rank), "hwd", strict=False))
        names = [batch, image, batch | image, {1: "t"}][rng.integers(4)] if rank > 2 else batch
        shape = [names.get(axis, size) for axis, size in enumerate(shape)]
        drawn = {name: (rng.permutation(8)[:3] + 4).tolist() for name in "hwdt"} | {"n": [1, 3, 2]}
        sizes = [{name: each[feed] for name, each in drawn.items()} for feed in range(3)]
    graph = Graph(rng, int(rng.integers(oldest_opset, NEWEST_OPSET + 1)), sizes)
    graph.add_input(shape, graph.pick(np.int32, np.int64) if graph.chance(0.06) else np.float32)
    steps, weights = zip(*STEPS, strict=True)
    shares, wanted = np.divide(weights, sum(weights)), graph.between(1, 6)
    while wanted:
        x = graph.values[-1] if graph.chance(0.75) else graph.pick(*graph.values)
        wanted -= graph.attempt(steps[rng.choice(len(steps), p=shares)], x)
    return graph


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, graph):
        names = [value.name for value in graph.inputs]
        self._feeds = (dict(zip(names, feed, strict=True)) for feed in graph.feeds())

    def get_next(self):
        return next(self._feeds, None)


def _quantized(graph, model, kind):
    style, _, activations = kind.partition("-")
    signed = activations in ("int8", "int16") or graph.chance()
    options = {
        "weight_type": QuantType.QInt8 if signed else QuantType.QUInt8,
        "per_channel": graph.chance(0.4),
        # With all 8 bits, ONNX Runtime's sums saturate on x86 processors that lack VNNI.
        "reduce_range": signed and activations != "int16",
    }
    logging.disable(logging.ERROR)  # advice, through the root logger
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
            onnx.save(model, source)
            if style == "dynamic":
                quantization.quantize_dynamic(source, result, **options)
            else:
                quantization.quantize_static(
                    source,
                    result,
                    _Calibration(graph),
                    QuantFormat.QDQ if style == "qdq" else QuantFormat.QOperator,
                    activation_type=TYPES[activations],
                    extra_options=graph.some(ActivationSymmetric=True)
                    | {
                        "AddQDQPairToWeight": graph.chance(0.1),
                        "DedicatedQDQPair": graph.chance(0.1),
                    },
                    **options,
                )
            return onnx.load(result)
    finally:
        logging.disable(logging.NOTSET)
