"""The candidates of a search, and the choice among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.profiling.limits import LimitCheck
from atrous.engine.search.costs import Cost, FitLimits
from atrous.engine.search.judging import Scores
from atrous.schema.edits.command import Command
from atrous.schema.edits.recipes import format_recipe
from atrous.schema.ir.network import Network
from atrous.schema.tensors import format_shape

ACCURACY = "accuracy lost"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A measured network, and the edits that make it of the given one."""

    label: str
    commands: tuple[Command, ...]
    network: Network = field(repr=False)
    cost: Cost
    scores: Scores = field(repr=False)
    checks: tuple[LimitCheck, ...]  # one for each limit

    @property
    def recipe(self) -> str:
        """Its edits as text, for ``apply_recipe``."""
        return format_recipe(self.commands)

    @property
    def accuracy(self) -> AccuracyChange:
        """Against the given network, on samples that did not steer the search."""
        return self.scores.reported

    @property
    def fits(self) -> bool:
        """Whether the device runs it, within every limit."""
        return self.cost.runnable and all(each.met for each in self.checks)


@dataclass(frozen=True, eq=False)
class Fit:
    """What a search has found, so far or in the end."""

    limits: FitLimits
    baseline: Candidate
    candidates: tuple[Candidate, ...] = ()  # in the order found
    pinned: tuple[Candidate, ...] = ()  # the user's own, which are never chosen
    notes: tuple[str, ...] = ()

    @property
    def chosen(self) -> Candidate | None:
        """The most accurate that fits, or the fastest if only accuracy is limited.

        Either way, one with fewer fallbacks comes first: their cost is not known.
        """
        return self.best_of(each for each in self._eligible if each.fits)

    @property
    def nearest(self) -> Candidate:
        """The one that exceeds its worst limit by least. Of those about as near, the best."""
        distances = {each: (not each.cost.runnable, excess(each.checks)) for each in self._eligible}
        refused, least = min(distances.values())
        near = (each for each, far in distances.items() if far <= (refused, least * 1.01))
        return self.best_of(near) or self.baseline

    def best_of(self, candidates: Iterable[Candidate]) -> Candidate | None:
        """The best of these by the search's aim, whether or not it fits. The first wins a tie."""
        if self.limits.on_cost:
            return max(candidates, key=lambda x: (-x.cost.fallbacks, x.scores.merit), default=None)
        return min(candidates, key=lambda each: each.cost.slowness, default=None)

    def lines(self) -> list[str]:
        """The outcome, for people: what was chosen, or which limit binds; then its accuracy."""
        shown = self.chosen or self.nearest
        count = shown.accuracy.after.count
        accuracy = f"{shown.accuracy}, on {count:,} samples that did not steer the search"
        if not shown.fits:
            failed = [str(each) for each in shown.checks if not each.met]
            failed += ["the device cannot run it"] * (not shown.cost.runnable)
            return [f"Nothing fits. The nearest is {shown.label}: {'; '.join(failed)}", accuracy]
        lines = [f"Best that fits: {shown.label}", accuracy]
        if self.best_of(filter(self._passes_on_steering, self._eligible)) is not shown:
            lines.append("Those samples ruled out a better candidate, so that figure may flatter")
        if shown.cost.fallbacks:
            verb = "falls" if shown.cost.fallbacks == 1 else "fall"
            lines.append(f"{shown.cost.fallbacks} of its operators {verb} back to the CPU")
        sides = self.baseline.network, shown.network
        for old, new in zip(*((*each.inputs, *each.outputs) for each in sides), strict=False):
            if (old.shape, old.dtype) != (new.shape, new.dtype) and new.shape is not None:
                lines.append(f"'{new.name}' is now {format_shape(new.shape)}, {new.dtype}")
        return lines

    @property
    def _eligible(self) -> tuple[Candidate, ...]:
        return self.baseline, *self.candidates

    def _passes_on_steering(self, candidate: Candidate) -> bool:
        return candidate.cost.runnable and all(
            candidate.scores.steering_drop <= each.limit if each.resource == ACCURACY else each.met
            for each in candidate.checks
        )


def excess(checks: Iterable[LimitCheck]) -> float:
    """The largest ratio of what is used to its limit. Points lost count as a share of accuracy."""

    def ratio(check: LimitCheck) -> float:
        if check.met is None or check.used is None:
            return math.inf
        if check.resource == ACCURACY:
            return 1 + (check.used - check.limit) / 100
        return check.used / check.limit

    return max(map(ratio, checks), default=0)
