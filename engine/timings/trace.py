"""The runs that another runtime's profiler has just recorded, as steps of our network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.program import Step
from atrous.engine.timings.imported.litert import delegate_operators
from atrous.engine.timings.imported.mapping import KernelMap
from atrous.engine.timings.imported.onnxruntime import read_trace
from atrous.engine.timings.imported.recording import RecordedKernel, Recording
from atrous.engine.timings.statistics import Timing
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

LiteRtKernel = tuple[str, int | None, int]  # its name, its operator's index, and microseconds


class Trace(NamedTuple):
    """Steps, and their seconds in a row for each run. Without steps, a note says why."""

    steps: Sequence[Step] = ()
    seconds: Array = np.zeros((0, 0))
    removed: frozenset[LayerId] = frozenset()
    notes: tuple[str, ...] = ()


def onnxruntime_trace(network: Network, text: str) -> Trace:
    """The steps in the JSON of ONNX Runtime's profiler."""
    return _map(network, *read_trace(text)) if "_kernel_time" in text else Trace()


def litert_trace(
    network: Network, runs: Sequence[Sequence[LiteRtKernel]], layers: Sequence[Sequence[LayerId]]
) -> Trace:
    """The steps in LiteRT's events. ``layers`` has those of each operator of the file."""
    if not runs or not runs[0]:
        return Trace()
    if len(set(map(len, runs))) > 1:
        raise ModelError("its kernels differ from run to run")
    seconds = np.array([[each[2] for each in run] for run in runs]) * 1e-6
    kernels = [
        RecordedKernel(name, delegate_operators(name)[0], timing)
        if index is None or index >= len(layers)
        else RecordedKernel(name, name, timing, tuple(network[x].name for x in layers[index]))
        for (name, index, _), timing in zip(runs[0], Timing.of_columns(seconds), strict=True)
    ]
    recording = Recording("LiteRT", tuple(kernels), Timing.of(seconds.sum(axis=1)))
    return _map(network, recording, list(seconds.T))


def _map(network: Network, recording: Recording, seconds: Sequence[Array]) -> Trace:
    kernels, runs = KernelMap(network, recording), min(map(len, seconds))
    steps = [Step(each.layers, each.kernel, each.kind, each.guessed) for each in kernels.steps()]
    by_kernel = np.column_stack([each[:runs] for each in seconds])
    by_step = np.column_stack([by_kernel[:, group].sum(axis=1) for group in kernels.groups()])
    return Trace(steps, by_step, kernels.without_kernel(), recording.notes)
