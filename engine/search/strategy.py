"""Which variants to try, and in what order."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from atrous.engine.profiling.limits import LimitCheck
from atrous.engine.search.results import Candidate, Fit, excess
from atrous.engine.search.variants import Variant, Variants
from atrous.schema.passes.quantize.precision import Precision

_ROUNDS = 4  # of pruning, each of which refits and may quantize
_LADDER = (10, 20, 35, 50)  # percent, where only accuracy is limited
_MOST_PRUNED = 90
_SLACK = 5  # percent pruned beyond need, from which on another round is worth its time
_FIRST_LOSS = 0.004  # of merit for each percent pruned, until that is measured
_WORTHWHILE = 0.002  # a gain in merit
_AS_NEAR = 1.02
# A first guess at how a cost falls with the MACs, as an exponent. Measurements replace it.
_ELASTICITY = {"MACs": 1.0, "time": 0.7, "size": 0.6, "RAM": 0.4}
_MARGIN = {"MACs": 1.002, "time": 1.03, "size": 1.02, "RAM": 1.02}


class Trials(Protocol):
    """What a strategy asks of a search. None stands for a variant that cannot be made or run."""

    result: Fit
    scored: dict[Variant, Candidate]

    def checks(self, variant: Variant) -> list[LimitCheck] | None:
        """The variant's cost against the limits on cost. This is quick."""

    def candidate(self, variant: Variant) -> Candidate | None:
        """The variant with its accuracy. It joins the result."""

    def most_pruned(self) -> float:
        """The percentage that can be pruned."""


class Strategy:
    """Walks down the sizes of each precision, and then prunes the best while that helps.

    It reads only the steering samples' scores.
    """

    def __init__(self, trials: Trials, variants: Variants) -> None:
        self._trials, self._variants = trials, variants
        self._limits = trials.result.limits

    def run(self) -> None:
        """Try variants until no more are promising."""
        baseline = self._trials.result.baseline
        if self._limits.on_cost and baseline.fits and not baseline.cost.fallbacks:
            return
        for precision in self._precisions():
            self._walk(Variant(precision=precision))
        if self._limits.on_cost:
            self._prune_to_limits()
        else:
            self._prune_for_speed()

    def _precisions(self) -> Iterator[Precision | None]:
        yield None
        if self._variants.computes_in_integers:
            return
        baseline = self._trials.result.baseline
        binding = {each.resource for each in baseline.checks if not each.met}
        if "size" in binding:
            yield from (Precision.FLOAT16, Precision.WEIGHTS)
        if binding != {"MACs"} or baseline.cost.fallbacks:
            yield Precision.INT8

    def _walk(self, start: Variant) -> None:
        """At each stride, go down the sizes to where the limits are crossed, and look closer."""
        for stride in self._variants.strides:
            before, last = None, None
            for cut in self._variants.cuts:
                variant = replace(start, stride=stride, cut=cut)
                if (checks := self._trials.checks(variant)) is None:
                    continue
                last = variant
                if self._has_crossed(variant, checks):
                    step = self._variants.fine_step
                    for finer in range(cut - step, cut if before is None else before, -step):
                        self._score_if_cheap_enough(replace(variant, cut=finer))
                    break
                if any(each.met is None or _too_large(each) for each in checks):
                    break  # a smaller input mends neither fallbacks nor the size of the weights
                before = cut
            if last:
                self._trials.candidate(last)

    def _has_crossed(self, variant: Variant, checks: list[LimitCheck]) -> bool:
        """Whether the variant is cheap enough or, with no limit on cost, has lost too much."""
        # The unpruned ones that miss show the trade-off, and cost no refit.
        found = self._trials.candidate(variant) if not (checks and variant.pruned) else None
        if checks:
            return all(each.met for each in checks)
        return found is None or not self._is_accurate_enough(found)

    def _score_if_cheap_enough(self, variant: Variant) -> None:
        if self._is_cheap_enough(variant):
            self._trials.candidate(variant)

    def _is_cheap_enough(self, variant: Variant) -> bool:
        checks = self._trials.checks(variant)
        return checks is not None and all(each.met for each in checks)

    def _prune_for_speed(self) -> None:
        for percent in _LADDER:
            best = self._best() or Variant()
            if percent > self._most_pruned():
                return
            self._walk(pruned := Variant(percent, best.precision))
            found = self._trials.scored.get(pruned)
            if found is None or not self._is_accurate_enough(found):
                return

    def _prune_to_limits(self) -> None:
        """Prune just enough for the most promising miss to fit, and learn from what that costs."""
        percent, loss, reached, tried = 0, _FIRST_LOSS, set[Variant](), {0}
        for _ in range(_ROUNDS):
            if (target := self._target(reached, loss, is_guess=not percent)) is None:
                return
            percent = min(self._needed(target, percent), self._most_pruned())
            if percent in tried:
                return
            tried.add(percent)
            pruned = replace(target, pruned=percent)
            self._walk(Variant(percent, target.precision))
            if (found := self._trials.candidate(pruned)) is None:
                return
            loss = max(self._trials.scored[target].scores.merit - found.scores.merit, 0) / percent
            if self._is_cheap_enough(pruned) and percent - self._needed(target, percent) < _SLACK:
                reached.add(target)

    def _target(self, reached: set[Variant], loss: float, *, is_guess: bool) -> Variant | None:
        """The unpruned miss that should end best, if each percent pruned takes ``loss`` of merit.

        None if no miss could beat the best so far, even at half that loss. A guessed loss rules
        none out: some networks lose a tenth of it.
        """
        scored = self._trials.scored
        fewest = min(each.cost.fallbacks for each in scored.values())
        merits = {key: each.scores.merit for key, each in scored.items()}
        bar = merits[best] + _WORTHWHILE if (best := self._best()) else -math.inf
        least_loss = 0 if is_guess else loss / 2
        needs = {
            variant: need
            for variant in merits
            if not variant.pruned
            and variant not in reached
            and scored[variant].cost.fallbacks == fewest
            and 1 < excess(self._trials.checks(variant) or ()) < math.inf
            and merits[variant] - least_loss * (need := self._needed(variant)) > bar
        }
        if reachable := [each for each in needs if needs[each] <= self._most_pruned()]:
            return max(reachable, key=lambda each: merits[each] - loss * needs[each])
        return None if best else min(needs, key=needs.__getitem__, default=None)

    def _most_pruned(self) -> int:
        return min(int(self._trials.most_pruned()), _MOST_PRUNED)

    def _needed(self, target: Variant, tried: int = 0) -> int:
        """The percentage at which the target should fit, going by the last one tried."""
        checks = self._trials.checks
        latest = checks(replace(target, pruned=tried)) or []
        kept = 1.0
        for whole, pruned in zip(checks(target) or [], latest, strict=False):
            if not (whole.used and pruned.used) or whole.met:
                continue
            elasticity = _ELASTICITY[whole.resource]
            if tried:
                found = math.log(pruned.used / whole.used) / math.log(1 - tried / 100)
                elasticity = max(found, elasticity / 3)
            share = whole.limit / whole.used / _MARGIN[whole.resource]
            kept = min(kept, share ** (1 / elasticity))
        return math.ceil(100 * (1 - kept))

    def _best(self) -> Variant | None:
        """The best variant that meets the limits on cost or, if there are none, on accuracy."""
        passing = {
            found: variant
            for variant, found in self._trials.scored.items()
            if self._is_cheap_enough(variant)
            and (self._limits.on_cost or self._is_accurate_enough(found))
        }
        best = self._trials.result.best_of(passing)
        return passing[best] if best else None

    def _is_accurate_enough(self, candidate: Candidate) -> bool:
        return self._limits.drop is None or candidate.scores.steering_drop <= self._limits.drop


def _too_large(check: LimitCheck) -> bool:
    return check.resource == "size" and excess([check]) > _AS_NEAR
