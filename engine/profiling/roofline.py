"""Each step's speed, against what this machine's arithmetic and memory allow."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from atrous.engine.host import usable_cores
from atrous.engine.program import Progress, no_progress
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.schema.ir.network import Network

if TYPE_CHECKING:
    from atrous.engine.backends.cpu.peaks import Peaks


@dataclass(frozen=True, slots=True)
class RooflinePoint:
    """A step's arithmetic intensity and speed."""

    step: TimedStep
    macs_per_byte: float
    macs_per_second: float
    quantized: bool
    share_of_roof: float | None  # above 1 where caches or Winograd's method beat the model


@dataclass(frozen=True)
class Roofline:
    """The steps of a profile, under the peaks of the processor."""

    peaks: "Peaks | None"  # None if the timings are not of this machine's CPU
    points: tuple[RooflinePoint, ...]


def measure_roofline(
    profile: Profile, progress: Progress = no_progress, peaks: "Peaks | None" = None
) -> Roofline:
    """A point for each step with multiply-accumulates. Peaks are measured once a thread count."""
    if peaks is None and profile.on_host:
        progress(0, 0, "Measuring this machine's peaks")
        peaks = _machine_peaks(min(profile.threads or 1, usable_cores()))
    busy = (step for step in profile.steps if profile.macs(step) and step.timing.median_ms)
    return Roofline(peaks, tuple(_point(profile, step, peaks) for step in busy))


def _machine_peaks(threads: int) -> "Peaks":
    from atrous.engine.backends.cpu.peaks import measure_peaks  # imports Numba

    return measure_peaks(threads)


def _point(profile: Profile, step: TimedStep, peaks: "Peaks | None") -> RooflinePoint:
    macs, resolved = profile.macs(step), profile.network.analysis.resolved
    heaviest = max(
        (resolved[each] for each in step.layers if each in resolved), key=lambda x: x.macs
    )
    quantized = bool(heaviest.inputs[0] and heaviest.inputs[0].quantization)
    intensity = macs / max(1, _bytes_moved(profile.network, step))
    speed = macs / step.timing.median_ms * 1e3
    share = None
    if peaks:
        arithmetic = peaks.int8_macs_per_second if quantized else peaks.macs_per_second
        share = speed / min(arithmetic, intensity * peaks.bytes_per_second)
    return RooflinePoint(step, intensity, speed, quantized, share)


def _bytes_moved(network: Network, step: TimedStep) -> int:
    """What crosses the step's border: tensors between its fused layers never reach memory."""
    inside = set(step.layers)
    layers = [network[each] for each in inside]
    read = {port for each in layers for port in each.inputs if port and port.layer not in inside}
    written = {
        port
        for each in layers
        for port in each.ports
        if any(use.layer not in inside for use in network.uses.get(port, ()))
    }
    return sum(info.nbytes for info in map(network.info, read | written) if info)
