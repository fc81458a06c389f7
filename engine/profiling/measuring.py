"""Timing one network."""

from atrous.engine.profiling.sources import timing_source
from atrous.engine.profiling.sources.source import Budget, TimingSource
from atrous.engine.program import Progress, no_progress
from atrous.engine.timings.profile import Profile
from atrous.engine.workload import Workload
from atrous.schema.ir.network import Network


def profile(
    workload: Workload | Network,
    budget: Budget | None = None,
    progress: Progress = no_progress,
    *,
    source: TimingSource | None = None,
) -> Profile:
    """The time of a run and of each step. By default the source is that of the backend."""
    workload = Workload.of(workload)
    source = source or timing_source(workload.config)
    (measurement,) = source.measure([workload], budget or Budget(), progress)
    return measurement.profile
