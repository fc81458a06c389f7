"""Timing networks: one alone, two against each other, or a range of values."""

from atrous.engine.profiling.comparison import ProfileComparison, compare
from atrous.engine.profiling.limits import LimitCheck, Limits, Usage
from atrous.engine.profiling.measuring import profile
from atrous.engine.profiling.remedies import suggest_fix
from atrous.engine.profiling.reports import REPORT_SUFFIXES, write_report
from atrous.engine.profiling.roofline import measure_roofline
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.profiling.sweeps import SweepPoint, needs_layer, sweep
from atrous.engine.timings.imported import import_profile
from atrous.engine.timings.profile import Fallback, Profile, TimedStep
from atrous.engine.timings.statistics import Difference, Timing, Verdict

__all__ = [
    "REPORT_SUFFIXES",
    "Budget",
    "Difference",
    "Fallback",
    "LimitCheck",
    "Limits",
    "Measurement",
    "Profile",
    "ProfileComparison",
    "SweepPoint",
    "TimedStep",
    "Timing",
    "TimingSource",
    "Usage",
    "Verdict",
    "compare",
    "import_profile",
    "measure_roofline",
    "needs_layer",
    "profile",
    "suggest_fix",
    "sweep",
    "write_report",
]
