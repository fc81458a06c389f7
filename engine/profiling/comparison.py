"""Two workloads timed in turn, with a verdict for the whole and for each step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from atrous.engine.profiling.sources import timing_source
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.program import Progress, no_progress
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.engine.timings.statistics import (
    FEW_SAMPLES,
    NOT_COMPARABLE,
    ONE_STEP,
    Difference,
    Verdict,
    paired_difference,
    plain_difference,
)
from atrous.engine.workload import Workload
from atrous.schema.analysis.diff import Change, diff_networks
from atrous.schema.analysis.matching import match_layers
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_NEGLIGIBLE_MS = 0.002
_DECISIVE_WIDTH = 1.1  # a wider interval could hide a change that matters


@dataclass(frozen=True, slots=True)
class StepComparison:
    """The least set of layers that both plans time apart from the others.

    One side is empty where layers were added or removed. Both are for transfers and gaps.
    """

    before: tuple[LayerId, ...]
    after: tuple[LayerId, ...]
    kernel: str
    before_ms: float
    after_ms: float
    difference: Difference

    @property
    def change(self) -> str:
        """The change in time, such as "+12%"; empty where only one side takes time."""
        return f"{self.difference.ratio - 1:+.0%}" if self.before_ms and self.after_ms else ""


@dataclass(frozen=True, eq=False)
class ProfileComparison:
    """Two profiles, with the difference of the whole and of each step."""

    before: Profile
    after: Profile
    difference: Difference
    rows: tuple[StepComparison, ...]
    matches: Mapping[LayerId, LayerId]  # from a layer of `after` to its counterpart

    @cached_property
    def row_of(self) -> Mapping[LayerId, StepComparison]:
        """The row that holds each timed layer of ``after``."""
        return {layer_id: row for row in self.rows for layer_id in row.after}

    @cached_property
    def changes(self) -> Sequence[Change]:
        """What differs between the two networks."""
        return diff_networks(self.before.network, self.after.network, self.matches).changes

    @cached_property
    def fallbacks_differ(self) -> bool:
        """Whether the work that the two times leave out is not the same."""
        old, new = (
            {layer for each in side.fallbacks for layer in each.layers}
            for side in (self.before, self.after)
        )
        return bool(old or new) and (
            _work(self.before.network, old) != _work(self.after.network, new)
            or any(each.before in old and each.after in new for each in self.changes)
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the reader of these figures should know."""
        found = dict.fromkeys((*self.before.warnings, *self.after.warnings))
        if self.fallbacks_differ and self.before.runnable and self.after.runnable:
            found["The two leave different work to the CPU, so their times cannot be compared."] = (
                None
            )
        low, high = self.difference.low, self.difference.high
        few = self.after.total.runs < FEW_SAMPLES  # they can agree by luck
        doubtful = few or high > low * _DECISIVE_WIDTH or self.before.busy or self.after.busy
        if self.difference.verdict is Verdict.WITHIN_NOISE and doubtful:
            found[
                "The noise could hide a change of a tenth: measure longer, or on fewer threads."
            ] = None
        return tuple(found)


def compare(
    before: Workload | Network,
    after: Workload | Network,
    budget: Budget | None = None,
    progress: Progress = no_progress,
    *,
    source: TimingSource | None = None,
    on_early: Callable[[ProfileComparison], object] | None = None,
) -> ProfileComparison:
    """Time both in alternating turns, so that a change in the machine's load falls on both.

    By default each has its backend's source. Two sources cannot take turns, and give no verdict.
    ``on_early`` may get a rough comparison, once, while the runs go on.
    """
    before, after, budget = Workload.of(before), Workload.of(after), budget or Budget()
    if after is before:  # each side needs a plan of its own
        after = Workload(before.network, before.config, before.inputs)
    old_source, new_source = (source or timing_source(each.config) for each in (before, after))

    def pass_on(early: list[Measurement]) -> None:
        if on_early:
            on_early(_comparison_of(*early))

    if old_source == new_source:
        old, new = old_source.measure_early([before, after], budget, progress, on_early and pass_on)
    else:
        old, new = (
            Measurement(its_source.measure([workload], budget, progress)[0].profile)
            for its_source, workload in ((old_source, before), (new_source, after))
        )
    return _comparison_of(old, new)


def _comparison_of(old: Measurement, new: Measurement) -> ProfileComparison:
    first, second = old.profile, new.profile
    if old.turn_totals and new.turn_totals:
        difference = paired_difference(np.array(old.turn_totals), np.array(new.turn_totals))
    else:
        difference = plain_difference(first.total.median_ms, second.total.median_ms)
    matches = match_layers(first.network, second.network)
    rows = _compare_steps(old, new, matches)
    found = ProfileComparison(first, second, difference, tuple(rows), matches)
    if first.time_ms is None or second.time_ms is None or found.fallbacks_differ:
        return replace(found, difference=NOT_COMPARABLE)
    return found


def _work(network: Network, layers: Iterable[LayerId]) -> Counter[Hashable]:
    resolved = ((network[each].op.type_name, network.resolved(each)) for each in layers)
    return Counter((kind, each and (each.macs, each.bytes_moved)) for kind, each in resolved)


def _compare_steps(
    before: Measurement, after: Measurement, matches: Mapping[LayerId, LayerId]
) -> list[StepComparison]:
    first, second = before.profile, after.profile
    if not first.steps or not second.steps:  # a runtime that gives only a total
        return []
    turns = min(len(each.turn_steps) for each in (before, after))
    old_turns, new_turns = (np.array(each.turn_steps[:turns]) for each in (before, after))
    rows = []
    for old, new in _groups(first.steps, second.steps, matches):
        old_steps, new_steps = [first.steps[i] for i in old], [second.steps[i] for i in new]
        old_ms, new_ms = _median_ms(old_steps), _median_ms(new_steps)
        if turns:
            difference = paired_difference(_sum(old_turns, old), _sum(new_turns, new), ONE_STEP)
            if abs(new_ms - old_ms) < _NEGLIGIBLE_MS:
                difference = replace(difference, verdict=Verdict.WITHIN_NOISE)
        else:
            difference = plain_difference(old_ms, new_ms)
        kernel = ", ".join(dict.fromkeys(step.kernel for step in new_steps or old_steps))
        layers = _layers(old_steps), _layers(new_steps)
        rows.append(StepComparison(*layers, kernel, old_ms, new_ms, difference))
    return rows


def _sum(turns: Array, columns: list[int]) -> Array:
    return np.asarray(turns[:, columns].sum(axis=1))


def _median_ms(steps: Sequence[TimedStep]) -> float:
    return float(sum(step.timing.median_ms for step in steps))


def _layers(steps: Sequence[TimedStep]) -> tuple[LayerId, ...]:
    return tuple(dict.fromkeys(layer_id for step in steps for layer_id in step.layers))


def _groups(
    old: Sequence[TimedStep], new: Sequence[TimedStep], matches: Mapping[LayerId, LayerId]
) -> list[tuple[list[int], list[int]]]:
    """The steps of both plans, by index, joined wherever they share a layer."""
    parents: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    def keys(step: TimedStep, names: Mapping[LayerId, LayerId]) -> list[Hashable]:
        return [names.get(each, each) for each in step.layers] or [step.kind]

    sides = [keys(step, {}) for step in old], [keys(step, matches) for step in new]
    for first, *others in (*sides[0], *sides[1]):
        for other in others:
            parents[root(other)] = root(first)
    groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side in (1, 0):  # in the later plan's order, then what only the earlier has
        for index, step_keys in enumerate(sides[side]):
            groups[root(step_keys[0])][side].append(index)
    return list(groups.values())
