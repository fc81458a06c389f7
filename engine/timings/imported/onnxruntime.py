"""ONNX Runtime's trace, as ``SessionOptions.enable_profiling`` writes it."""

import bisect
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from atrous.engine.timings.imported.recording import ONLY_QUEUED, RecordedKernel, Recording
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
_QUEUES_WORK = re.compile("CUDA|ROCM|Dml|WebGpu|Tensorrt|MIGraphX", re.IGNORECASE)
# A provider that compiles a whole part of the graph makes up a numbered operator for it.
_COMPILED = re.compile("ExecutionProvider_|^TRTKernel|^OpenVINO-EP|^DmlFusedNode|_[0-9]+_[0-9]+$")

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
    timed_on_gpu = _take_device_times(events)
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
    note = f"{ONLY_QUEUED} The trace has no Kernel events, which need a build with GPU profiling."
    only_queued = _QUEUES_WORK.search(device) and not timed_on_gpu
    notes = (note,) if only_queued and not all(each.partition for each in kernels) else ()
    return Recording("ONNX Runtime", kernels, Timing.of(whole), device, notes=notes), seconds


def _take_device_times(events: Sequence[Event]) -> bool:
    """Give each node that launched GPU kernels their time, as ``device_dur``. False if none did."""
    calls: dict[str, list[Event]] = {}
    for event in sorted(filter(_is_node, events), key=_start):
        calls.setdefault(event["name"], []).append(event)
    found, latest = False, None
    for event in events:
        if _is_node(event):
            latest = event
        elif event.get("cat") == "Kernel":
            # Kernels start late, but before their node's next call. Old traces name no parent.
            named = calls.get(event.get("args", {}).get("parent_name"), [])
            earlier = bisect.bisect(named, _start(event), key=_start)
            if parent := named[max(earlier - 1, 0)] if named else latest:
                parent["device_dur"] = parent.get("device_dur", 0) + event["dur"]
                found = True
    return found


def _is_node(event: Event) -> bool:
    return event.get("cat") == "Node" and bool(event["name"].endswith(_SUFFIX))


def _start(event: Event) -> float:
    return float(event.get("ts", 0))


def _outermost_kernels(events: Sequence[Event]) -> Iterator[Event]:
    """The time of a loop or branch holds that of the nodes in its body."""
    covered = -math.inf
    for event in sorted(filter(_is_node, events), key=lambda x: (_start(x), not _has_body(x))):
        if _start(event) >= covered:
            yield event
            if _has_body(event):
                covered = event["ts"] + event["dur"]


def _has_body(event: Event) -> bool:
    return event["args"].get("op_name") in _CONTROL_FLOW


def _seconds(events: Sequence[Event]) -> Array:
    return np.array([float(each.get("device_dur") or each["dur"]) * 1e-6 for each in events])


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
    compiled = bool(_COMPILED.search(operator) or "ExecutionProvider_" in name)
    label = operator + " (NCHWc)" * blocked
    names = [] if compiled else names
    return RecordedKernel(
        label, operator, Timing.of(seconds), tuple(names), shape, partition=compiled
    )
