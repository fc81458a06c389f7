"""Arm NN's profiling JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from atrous.engine.timings.imported.recording import ONLY_QUEUED, RecordedKernel, Recording
from atrous.engine.timings.statistics import Timing
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array, Dimensions

SIGN = re.compile(r'"ArmNN"\s*:\s*\{')
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3}
_EVENT_NUMBER = re.compile(r"_#[0-9]+$")
_KEY_LINE = re.compile(r'^([ \t]*)"(.*_#[0-9]+)"(?=: \{[ \t]*$)', re.MULTILINE)
_NAME_LINE = re.compile(r'^([ \t]*"Name": )"(.*)"(?=,?[ \t]*$)', re.MULTILINE)
_BACKENDS = {"Ref": "CpuRef", "Neon": "CpuAcc", "Cl": "GpuAcc"}
_WORKLOAD = re.compile(
    r"(?P<backend>Ref|Neon|Cl(?=[A-Z]))?(?P<operator>.*?)"
    r"(?:Float(?:16|32)?|Uint8|Q[A-Za-z]+[0-9]+|BFloat16)??(?:Workload)?"
)
_HOUSEKEEPING = re.compile("Working Memory|CopyMem|ImportMem|SyncMem|Synchronize|Constant$")


class _Node(list[tuple[str, Any]]):
    """An object's members in order. Keys may repeat, so a dictionary would lose events."""

    def children(self, *names: str) -> Iterator["_Node"]:
        for key, value in self:
            if isinstance(value, _Node) and _EVENT_NUMBER.sub("", key) in names:
                yield value

    def get(self, name: str) -> Any:
        return next((value for key, value in self if key == name), None)


def read(text: str) -> list[Recording]:
    """One recording for each network in the text, the last first."""
    text = _NAME_LINE.sub(_quoted, _KEY_LINE.sub(_quoted, text))
    decoder = json.JSONDecoder(object_pairs_hook=_Node, strict=False)
    groups: dict[tuple[str, ...], list[_Node]] = {}
    shapes: dict[str, Dimensions] = {}
    end = 0
    while found := SIGN.search(text, end):
        document, end = decoder.raw_decode(text, found.end() - 1)
        shapes |= _output_shapes(document)
        for inference in document.children("inference_measurements"):
            groups.setdefault(tuple(key for key, _ in _events(inference)), []).append(inference)
    if not any(groups):
        raise ModelError("it holds no inference: was profiling enabled before the network ran?")
    return [_recording(runs, shapes) for keys, runs in reversed(groups.items()) if keys]


def _quoted(line: re.Match[str]) -> str:
    """Arm NN does not escape layer names."""
    try:
        json.loads(f'"{line[2]}"', strict=False)
    except ValueError:
        return line[1] + json.dumps(line[2])
    return line[0]


def _output_shapes(document: _Node) -> dict[str, Dimensions]:
    shapes = {}
    for details in document.get("Graph") or ():
        if (
            isinstance(details, _Node)
            and details.get("GUID")
            and (output := details.get("Output 0"))
        ):
            sizes = re.findall("[0-9]+", output.get("Shape"))
            shapes[details.get("GUID")] = tuple(map(int, sizes))
    return shapes


def _events(inference: _Node) -> list[tuple[str, _Node]]:
    return [
        (_EVENT_NUMBER.sub("", key), event)
        for parent in inference.children("Execute", "layer_measurements")
        for key, event in sorted(parent, key=lambda each: _event_number(each[0]))
        if isinstance(event, _Node) and not _is_measurement(key, event)
    ]


def _event_number(key: str) -> int:
    """Its place in time. A tool that formats JSON may have put the keys in another order."""
    number = _EVENT_NUMBER.search(key)
    return int(number[0].removeprefix("_#")) if number else 0


def _is_measurement(key: str, node: _Node) -> bool:
    return node.get("type") == "Measurement" or key.startswith("Wall clock time")


def _seconds(event: _Node) -> Array:
    """An event's own clock, which on a CPU already holds its children's and its kernels' times."""
    clocks = list(event.children("Wall clock time")) or [event] * bool(event.get("raw"))
    clocks = clocks or list(_kernel_clocks(event, "KernelTimer"))
    if not clocks:
        raise ModelError("one of its events has no time")
    return _sum(clocks)


def _workload_seconds(event: _Node) -> Array:
    """A GPU's own times, where it gave any: the event's clock stops once its kernels are queued."""
    on_device = _device_seconds(event)
    return on_device if on_device.any() else _seconds(event)


def _device_seconds(event: _Node) -> Array:
    return _sum(list(_kernel_clocks(event, "OpenClKernelTimer")))


def _kernel_clocks(event: _Node, timer: str) -> Iterator[_Node]:
    for key, child in event:
        if isinstance(child, _Node):
            yield from [child] if timer in key else _kernel_clocks(child, timer)


def _sum(clocks: list[_Node]) -> Array:
    raw = [np.array(each.get("raw"), float) * _SECONDS[each.get("unit")] for each in clocks]
    return np.atleast_1d(np.sum(raw, axis=0))


def _recording(runs: list[_Node], shapes: dict[str, Dimensions]) -> Recording:
    kernels, backends, housekeeping, constants_run = [], [], 0.0, False
    for events in zip(*map(_events, runs), strict=True):
        key, event = events[0]
        timing = Timing.of(np.concatenate([_workload_seconds(each) for _, each in events]))
        name, _, workload = key.removesuffix("_Execute").rpartition("_")
        parts = _WORKLOAD.fullmatch(workload.replace("\n", " "))
        assert parts
        operator = parts["operator"] or "Floor"  # which calls itself RefFloatWorkload
        if _HOUSEKEEPING.match(operator):
            housekeeping += timing.median_ms
            constants_run |= operator == "Constant"
            continue
        backends.append(_BACKENDS.get(parts["backend"]))
        # The optimiser's own names are such as "fused-relu-into-conv".
        names = tuple(dict.fromkeys(filter(None, (name, name.rpartition("-into-")[2]))))
        shape, whole = shapes.get(event.get("GUID")), "PreCompiled" in operator
        names = () if whole else names
        kernels.append(RecordedKernel(workload, operator, timing, names, shape, partition=whole))
    timed_on_gpu = any(_device_seconds(event).any() for run in runs for _, event in _events(run))
    chores = "copies, constants and allocation" + ", and to waiting for the GPU" * timed_on_gpu
    notes = [f"{housekeeping:.3f} ms of the total went to {chores}."] * bool(housekeeping)
    if "GpuAcc" in backends and not timed_on_gpu:
        notes.append(
            f"{ONLY_QUEUED} Its OpenClKernelTimer entries are all zero or absent: "
            "enable GpuAcc's KernelProfilingEnabled option."
        )
    return Recording(
        "Arm NN",
        tuple(kernels),
        Timing.of(np.concatenate(list(map(_seconds, runs)))),
        ", ".join(filter(None, dict.fromkeys(backends))),
        notes=tuple(notes),
        constants_run=constants_run,
    )
