"""A result as the rows of the Timings panel: one for each step, or for each type of layer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from atrous.app import units
from atrous.app.profiler.results import Result
from atrous.engine.profiling.comparison import Comparison, StepComparison
from atrous.engine.profiling.profile import Profile, TimedStep, layer_title
from atrous.engine.profiling.statistics import Difference, Timing, Verdict
from atrous.schema.drawing.colours import NEUTRAL, family
from atrous.schema.graph import LayerId
from atrous.schema.network import Network


@dataclass(frozen=True, slots=True)
class Row:
    title: str
    colour: str
    ms: float
    layers: tuple[LayerId, ...] = ()  # the one that does most of the work first
    position: int | None = None
    types: str = ""
    kernel: str = ""
    macs: int = 0
    timing: Timing | None = None
    before_ms: float | None = None
    difference: Difference | None = None
    guessed: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return self.difference.verdict if self.difference else None

    @property
    def change_ms(self) -> float | None:
        return None if self.before_ms is None else self.ms - self.before_ms

    @property
    def change(self) -> str:
        if self.before_ms is None or not (self.ms or self.before_ms):
            return ""
        if not self.before_ms or not self.ms:
            return "new" if self.ms else "gone"
        if self.verdict is Verdict.WITHIN_NOISE:
            return "noise"
        ratio = self.difference.ratio if self.difference else self.ms / self.before_ms
        return f"{ratio - 1:+.0%}"

    def tip(self, whole_ms: float) -> str:
        rows = [("Type", self.types), ("Kernel", self.kernel)]
        rows.append(
            ("Median", f"{units.milliseconds(self.ms)}, {self.ms / whole_ms:.1%} of the run")
        )
        if timing := self.timing:
            rows.append(("Minimum", units.milliseconds(timing.min_ms)))
            rows.append(("Spread", units.milliseconds(timing.spread_ms)))
        if self.before_ms is not None:
            both = self.difference and self.ms and self.before_ms
            rows.append(("Baseline", units.milliseconds(self.before_ms)))
            rows.append(("Change", str(self.difference) if both else self.change))
        if self.macs and self.ms:
            rate = units.macs(self.macs / self.ms * 1e3)
            rows.append(("Work", f"{units.macs(self.macs)}, at {rate}/s"))
        rows.append(("Note", "matched to its layers by a guess" if self.guessed else ""))
        return units.tip(self.title, rows)


def rows_by_step(result: Result) -> list[Row]:
    profile, comparison = result.profile, result.comparison
    if comparison and comparison.rows:
        return [_compared_row(comparison, row) for row in comparison.rows]
    return [step_row(profile, step) for step in profile.steps]


def removed_rows(profile: Profile) -> list[Row]:
    """The layers that the plan needs no time for."""
    return [
        Row(**_naming(profile, [layer.id]), ms=0.0, kernel="removed from the plan")
        for layer in profile.network.listed
        if layer.id in profile.removed and layer.inputs and layer.outputs
    ]


def rows_by_type(result: Result) -> list[Row]:
    profile, network = result.profile, result.profile.network
    before = result.comparison.before.type_ms if result.comparison else None
    members: defaultdict[str, list[LayerId]] = defaultdict(list)
    for layer_id in profile.layer_ms:
        members[network[layer_id].op.type_name].append(layer_id)
    return [
        Row(
            title=name,
            colour=family(network[members[name][0]].op)[1] if members[name] else NEUTRAL,
            ms=profile.type_ms.get(name, 0.0),
            layers=tuple(members[name]),
            macs=_macs(network, members[name]),
            before_ms=None if before is None else before.get(name, 0.0),
        )
        for name in {**profile.type_ms, **(before or {})}
    ]


def step_row(profile: Profile, step: TimedStep) -> Row:
    return Row(
        **_naming(profile, step.layers, f"({step.kind})"),
        ms=step.timing.median_ms,
        kernel=step.kernel,
        macs=profile.macs(step),
        timing=step.timing,
        guessed=step.guessed,
    )


def _compared_row(comparison: Comparison, row: StepComparison) -> Row:
    after = comparison.after
    if row.after or not row.before:
        naming = _naming(after, row.after, f"({row.kernel})")
    else:
        naming = _naming(comparison.before, row.before) | {"position": None}
    steps = {id(step): step for step in map(after.step_of.__getitem__, row.after)}
    timings = [step.timing for step in steps.values() if step.timing.median_ms == row.after_ms]
    return Row(
        **naming,
        ms=row.after_ms,
        kernel=row.kernel,
        macs=_macs(after.network, row.after),
        timing=timings[0] if timings else None,
        before_ms=row.before_ms,
        difference=row.difference,
    )


def _naming(profile: Profile, layers: Sequence[LayerId], otherwise: str = "") -> dict:  # type: ignore[type-arg]
    network = profile.network
    if not layers:
        return {"title": otherwise, "colour": NEUTRAL}
    main = max(layers, key=lambda each: _macs(network, [each]))
    return {
        "title": " + ".join(layer_title(network, each) for each in layers),
        "colour": family(network[main].op)[1],
        "layers": (main, *(each for each in layers if each != main)),
        "position": network.positions.get(main),
        "types": " + ".join(network[each].op.type_name for each in layers),
    }


def _macs(network: Network, layers: Sequence[LayerId]) -> int:
    resolved = network.analysis.resolved
    return sum(resolved[each].macs for each in layers if each in resolved)
