"""How often two networks predict the same, over a folder of inputs."""

import os
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import output_deviations, worst
from atrous.engine.accuracy.postprocess import agreement, decode_outputs
from atrous.engine.accuracy.samples import SampleReader, Samples
from atrous.engine.accuracy.tensors import saturation, tensor_info
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import Workload
from atrous.schema.analysis.matching import match_layers
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.tensors import Array


@dataclass(frozen=True, slots=True)
class FileAgreement:
    """How two networks compare on one input."""

    name: str  # within the folder
    share: float | None  # None if the outputs are no labels, map or boxes
    drift: Deviation | None  # None if their shapes cannot be compared


@dataclass(frozen=True, slots=True)
class Saturated:
    """The share of a quantized tensor's values at the ends of its range, over all the inputs."""

    port: Port  # of the later network
    before: float | None
    after: float


@dataclass(frozen=True)
class Agreement:
    """How two networks compare on a folder of inputs."""

    measure: str | None  # "top-1", "per-pixel" or "detection"
    files: tuple[FileAgreement, ...]
    skipped: tuple[str, ...]  # a message for each file that could not be used
    saturated: tuple[Saturated, ...]

    @property
    def share(self) -> float | None:
        """The mean agreement over the inputs."""
        shares = [each.share for each in self.files if each.share is not None]
        return fmean(shares) if shares else None

    @property
    def worst(self) -> FileAgreement:
        """The input with the most drift."""
        return max(self.files, key=lambda each: each.drift.relative if each.drift else float("inf"))


class _SaturationCounter:
    """A plan that keeps its quantized tensors, to count their saturated values."""

    def __init__(self, workload: Workload) -> None:
        self._workload, network = workload, workload.network
        computed = (each for each in network.listed if not isinstance(each.op, Constant | Input))
        ports = (port for layer in computed for port in layer.ports)
        self._ports = [port for port in ports if tensor_info(network, port).quantization]
        self.session = workload.config.session(network, self._ports)
        self._shares: defaultdict[Port, list[float]] = defaultdict(list)

    def run(self, inputs: list[Array]) -> list[Array]:
        with self._workload.cancelling(self.session):
            outputs = self.session.run(inputs)
        for port in self._ports:
            info = tensor_info(self.session.network, port)
            self._shares[port].append(saturation(info, self.session.tensor(port)) or 0.0)
        return outputs

    def saturation(self) -> dict[Port, float]:
        return {port: fmean(shares) for port, shares in self._shares.items()}


def measure_agreement(
    before: Network | Workload,
    after: Network | Workload,
    folder: str | os.PathLike[str] | Samples,
    normalization: str | None = None,
    resizing: str | None = "stretch",
    progress: Progress = no_progress,
) -> Agreement:
    """Run both on each picture, ``.npy`` and ``.npz`` in the folder and those below it."""
    before, after = Workload.of(before), Workload.of(after)
    samples = (
        folder
        if isinstance(folder, Samples)
        else Samples(folder, before.network, normalization, resizing)
    )
    progress(0, len(samples), "Planning")
    old, new = _SaturationCounter(before), _SaturationCounter(after)
    readers = [SampleReader(samples, each.network) for each in (before, after)]

    def run_both(name: str) -> tuple[list[Array], list[Array]]:
        inputs = [read(name).inputs for read in readers]
        return old.run(inputs[0]), new.run(inputs[1])

    files, measure = [], None
    skipped: dict[str, str] = {}
    for name, (old_outputs, new_outputs) in samples.map(run_both, progress, "Running", skipped):
        first, second = old.session.network, new.session.network
        prediction = decode_outputs(first, old_outputs)
        share = agreement(prediction, decode_outputs(second, new_outputs))
        measure = prediction.measure if prediction and share is not None else measure
        drift = worst(output_deviations(first, old_outputs, second, new_outputs))
        files.append(FileAgreement(name, share, drift))
    matches, baseline = match_layers(before.network, after.network), old.saturation()
    saturated = (
        Saturated(port, baseline.get(Port(matches.get(port.layer, port.layer), port.output)), share)
        for port, share in new.saturation().items()
    )
    return Agreement(measure, tuple(files), tuple(skipped.values()), tuple(saturated))
