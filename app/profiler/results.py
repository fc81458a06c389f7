"""What a measurement found, and how the window words it."""

from dataclasses import dataclass
from typing import NamedTuple

from atrous.app import units
from atrous.app.document import EditFix
from atrous.engine.memory import footprint
from atrous.engine.profiling.comparison import ProfileComparison
from atrous.engine.profiling.remedies import suggest_fix
from atrous.engine.timings.profile import Fallback, Profile
from atrous.engine.timings.statistics import WHOLE_RUN, Difference, Verdict
from atrous.schema.analysis.summary import total_macs
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network

NO_DIFFERENCE = Difference(1.0, 1.0, 1.0, Verdict.WITHIN_NOISE)


@dataclass(frozen=True, eq=False)
class Result:
    """A profile of the document's network, and its comparison with the baseline if any."""

    network: Network  # as the document held it; the profile's has its dynamic dimensions filled in
    profile: Profile
    comparison: ProfileComparison | None
    macs: int
    peak_bytes: int
    problems: tuple[Problem, ...]  # the device's fallbacks
    is_early: bool  # more runs are on their way

    @classmethod
    def of(
        cls, network: Network, found: Profile | ProfileComparison, *, is_early: bool = False
    ) -> "Result":
        comparison = found if isinstance(found, ProfileComparison) else None
        profile = found.after if isinstance(found, ProfileComparison) else found
        sizes = total_macs(profile.network), footprint(profile.network).peak_bytes
        problems = tuple(_problem(profile, each) for each in profile.fallbacks)
        return cls(network, profile, comparison, *sizes, problems, is_early)

    @property
    def left_to_cpu(self) -> dict[LayerId, bool]:
        """For each layer that an NPU's compiler placed, whether that is on the CPU."""
        profile = self.profile
        on_npu = [
            layer for step in profile.steps if step.cycles is not None for layer in step.layers
        ]
        on_cpu = [layer for each in profile.fallbacks if profile.runnable for layer in each.layers]
        return dict.fromkeys(on_npu, False) | dict.fromkeys(on_cpu, True)

    @property
    def warnings(self) -> tuple[str, ...]:
        return () if self.is_early else (self.comparison or self.profile).warnings

    @property
    def headline(self) -> str:
        text = main_figure(self.profile)
        if self.comparison is None:
            return text
        before, difference = self.comparison.before, self.comparison.difference
        where = "" if _place(before) == _place(self.profile) else f" on {_place(before)}"
        old = main_figure(before)
        if not difference.is_comparable:
            return f"{text} (baseline {old}{where}, {difference})"
        change = difference.change if self.profile.estimated else difference
        return f"{text} (baseline {old.removesuffix(' ms')}{where}, {change})"

    @property
    def status(self) -> str:
        profile, ram = self.profile, self.profile.memory_bytes
        parts = [
            self.headline,
            self.is_early and "first runs",
            profile.busy and f"{'machine' if profile.on_host else 'device'} busy",
            profile.cycles is not None and f"{profile.cycles:,} cycles",
            units.macs(self.macs),
            ram is None and f"peak {units.size(self.peak_bytes)}",
            ram is not None and profile.time_ms is not None and f"RAM {units.size(ram)}",
            profile.flash_bytes is not None and f"flash {units.size(profile.flash_bytes)}",
            profile.whose,
        ]
        return " · ".join(each for each in parts if each)

    def seconds_in(self, network: Network) -> dict[LayerId, float | None]:
        """The layers' times, None for the removed, without those that an edit since has spoilt."""
        times: dict[LayerId, float | None] = dict.fromkeys(removed_layers(self.profile))
        times.update((layer, ms / 1e3) for layer, ms in self.profile.layer_ms.items())
        if network is self.network:
            return times
        old, new = self.network.analysis.resolved, network.analysis.resolved
        return {x: time for x, time in times.items() if x in new and old.get(x) is new[x]}


def _problem(profile: Profile, fallback: Fallback) -> Problem:
    edit = suggest_fix(profile, fallback)
    fix = EditFix(edit.label + "…" * isinstance(edit, DataCommand), (), edit) if edit else None
    return Problem(fallback.layer, profile.explain(fallback), fix, warning=True)


def main_figure(profile: Profile) -> str:
    """The time of a run or, from a device that gives none, its RAM."""
    if not profile.runnable:
        return "does not run"
    if profile.time_ms is not None:
        return "≥" * bool(profile.fallbacks) + units.milliseconds(profile.time_ms)
    if profile.memory_bytes is None:
        return "no figure"
    if profile.fallbacks:
        return "all on CPU"
    return f"RAM {units.size(profile.memory_bytes)}"


def removed_layers(profile: Profile) -> list[LayerId]:
    """The layers that the plan needs no time for, apart from inputs, outputs and constants."""
    inner = (layer for layer in profile.network.listed if layer.inputs and layer.outputs)
    return [layer.id for layer in inner if layer.id in profile.removed]


def _place(profile: Profile) -> str:
    if profile.threads is None:
        return profile.device or profile.backend
    return f"{profile.backend}, {profile.threads} thread{'s' * (profile.threads != 1)}"


class Cost(NamedTuple):
    """What one edit did to the time of a run."""

    text: str
    verdict: Verdict | None


def cost_between(before: Difference, after: Difference) -> Cost:
    """An edit's cost, from the differences to one baseline before and after it."""
    ratio = after.ratio / before.ratio
    verdict = after.verdict
    if before is not NO_DIFFERENCE and verdict is not Verdict.NONE:
        apart = after.low > before.high or after.high < before.low
        verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
        if not apart or max(ratio, 1 / ratio) < 1 + WHOLE_RUN.least_change:
            verdict = Verdict.WITHIN_NOISE
    return Cost(f"{ratio - 1:+.0%}", verdict)
