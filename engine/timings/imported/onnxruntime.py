"""ONNX Runtime's trace, as ``SessionOptions.enable_profiling`` writes it."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from atrous.engine.timings.imported.recording import RecordedKernel, Recording
from atrous.engine.timings.statistics import Timing
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array, Dimensions

SIGN = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_ARRAY_OF_EVENTS = re.compile(r'\[\s*\{\s*"(?:cat|name|args|dur|ph|pid|tid|ts)"')
_SUFFIX = "_kernel_time"
# What the optimisers, and our exporter, add to the name of a node, or of its output.
_DECORATION = re.compile(
    r"^fused |(?:_token_[0-9]+|_nchwc|_bn|_mul|_nhwc|_quant|_Fused\w+|/duplicated"
    r"|/[A-Z][A-Za-z0-9]*/?)$"
)
_CONTROL_FLOW = ("If", "Loop", "Scan")

Event = dict[str, Any]


def read(text: str) -> list[Recording]:
    """The trace's recording."""
    return [read_trace(text)[0]]


def read_trace(text: str) -> tuple[Recording, list[Array]]:
    """The recording, and each of its kernels' seconds in every run."""
    start = _ARRAY_OF_EVENTS.search(text)
    if not start:
        raise ModelError("the start of its list of events is missing")
    events: list[Event] = json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]
    by_node: dict[tuple[str, Any], list[Event]] = {}
    for event in _outermost_kernels(events):
        by_node.setdefault((event["name"], event["args"].get("node_index")), []).append(event)
    if not by_node:
        raise ModelError("it times no node: end the profiling after the session has run")
    seconds = list(map(_seconds, by_node.values()))
    kernels = tuple(
        _kernel(each[0], times) for each, times in zip(by_node.values(), seconds, strict=True)
    )
    runs = [event for event in events if event.get("name") == "model_run"]
    whole = (
        _seconds(runs) if runs else np.sum([each[: min(map(len, seconds))] for each in seconds], 0)
    )
    providers = dict.fromkeys(each[0]["args"].get("provider") for each in by_node.values())
    device = ", ".join(filter(None, providers))
    return Recording("ONNX Runtime", kernels, Timing.of(whole), device), seconds


def _outermost_kernels(events: Sequence[Event]) -> Iterator[Event]:
    """The time of a loop or branch holds that of the nodes in its body."""
    kernels = (
        each for each in events if each.get("cat") == "Node" and each["name"].endswith(_SUFFIX)
    )
    covered = -math.inf
    for event in sorted(kernels, key=lambda each: (each.get("ts", 0), not _has_body(each))):
        if event.get("ts", 0) >= covered:
            yield event
            if _has_body(event):
                covered = event["ts"] + event["dur"]


def _has_body(event: Event) -> bool:
    return event["args"].get("op_name") in _CONTROL_FLOW


def _seconds(events: Sequence[Event]) -> Array:
    return np.array([float(each["dur"]) * 1e-6 for each in events])


def _shape(details: Event, side: str, index: int) -> Dimensions | None:
    tensors = details.get(f"{side}_type_shape", [])[index : index + 1]
    return next((tuple(map(int, sizes)) for each in tensors for sizes in each.values()), None)


def _kernel(event: Event, seconds: Array) -> RecordedKernel:
    details, name = event["args"], event["name"].removesuffix(_SUFFIX)
    operator = str(details.get("op_name", ""))
    names = [] if name in ("", f"{operator}_{details.get('node_index')}") else [name]
    while names and (plainer := _DECORATION.sub("", names[-1], 1)) != names[-1]:
        names.append(plainer)
    shape, weights = _shape(details, "output", 0), _shape(details, "input", 1)
    blocked = "_nchwc" in name
    if weights and weights[1:] == (1, 1, 1) and re.search("_(?:bn|mul)_nchwc", name):
        # A scaling, run as a depthwise convolution.
        operator = "BatchNormalization" if "_bn_nchwc" in name else "Mul"
    # Another provider compiles a whole part of the graph into one node.
    compiled = bool(re.search("ExecutionProvider_|^TRTKernel|^OpenVINO-EP", name + operator))
    label = operator + " (NCHWc)" * blocked
    names = [] if compiled else names
    return RecordedKernel(
        label, operator, Timing.of(seconds), tuple(names), shape, partition=compiled
    )
