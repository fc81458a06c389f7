"""Another runtime's profile, before its kernels are given layers."""

from dataclasses import dataclass

from atrous.engine.timings.statistics import Timing
from atrous.schema.tensors import Dimensions

FORMAT_OF_RUNTIME = {"Arm NN": "armnn", "LiteRT": "tflite", "ONNX Runtime": "onnx"}
ONLY_QUEUED = "The rows of the GPU show the time to enqueue its work, not to do it."


@dataclass(frozen=True, eq=False)
class RecordedKernel:
    """One timed kernel, as the runtime names it."""

    label: str  # as the runtime calls it
    operator: str  # its kind of work, in the runtime's word
    timing: Timing
    names: tuple[str, ...] = ()  # what its layer, or that layer's output, may be called; best first
    shape: Dimensions | None = None  # of its output
    calls: int = 1  # with those whose place in the order is not known, where LiteRT merged rows
    row: int | None = None  # kernels of one row were timed together
    partition: bool = False  # it runs a whole part of the network, which ends at all of `names`


@dataclass(frozen=True)
class Recording:
    """The kernels and total time of one network."""

    runtime: str
    kernels: tuple[RecordedKernel, ...]  # in the order in which they ran
    total: Timing
    device: str = ""
    threads: int | None = None
    notes: tuple[str, ...] = ()
    constants_run: bool = False  # Arm NN 23.08 gives them a place in its order
    is_cut: bool = False  # the last kernels are missing
