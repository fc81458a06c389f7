"""A backend that runs nothing: a layer takes a microsecond for every thousand MACs."""

from dataclasses import dataclass

from atrous.engine.backends import BACKENDS, Backend
from atrous.engine.profiling import Measurement, Profile, TimedStep, Timing, TimingSource
from atrous.engine.program import StepKind
from atrous.schema import list_layers


@dataclass(frozen=True)
class Estimator(TimingSource):
    def measure(self, workloads, budget, progress):
        return [Measurement(estimate(each.network)) for each in workloads]


def estimate(network):
    steps = tuple(
        TimedStep((each.id,), each.type, StepKind.KERNEL, Timing.of([each.macs / 1e9]))
        for each in list_layers(network)
        if each.macs
    )
    total = Timing.of([sum(step.timing.median_ms for step in steps) / 1e3])
    return Profile(network, total, steps, frozenset(), "abacus", estimated=True)


def timing_source(config):
    return Estimator()


def devices():
    return ["small", "large"]


def install(monkeypatch):
    backend = Backend(__name__, runs=False, on_host=False, has_devices=True)
    monkeypatch.setitem(BACKENDS, "abacus", backend)
