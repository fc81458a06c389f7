"""The change in accuracy between two networks, on the same samples."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.accuracy.intervals import jackknife_margin, paired_interval
from atrous.engine.accuracy.tasks.task import SampleScore
from atrous.schema.errors import ModelError


class ClassChange(NamedTuple):
    """A class's first metric, before and after."""

    name: str
    before: float
    after: float
    samples: int


@dataclass(frozen=True, eq=False)
class AccuracyChange:
    """The fall of the first metric in points, with its paired 95% interval."""

    before: Evaluation  # both of the samples that they share
    after: Evaluation
    drop: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """One of "worse", "better" and "within noise"."""
        return "worse" if self.low > 0 else "better" if self.high < 0 else "within noise"

    @property
    def classes(self) -> list[ClassChange]:
        """Each class, from the one that lost most, weighted by its samples."""
        old, new = self.before.classes, self.after.classes
        changes = (
            ClassChange(self.before.names.name(key), each.score, new[key].score, each.samples)
            for key, each in old.items()
            if key in new
        )
        return sorted(changes, key=lambda each: (each.after - each.before) * each.samples)

    @property
    def changed(self) -> list[tuple[SampleScore[Any], SampleScore[Any]]]:
        """The samples whose score or answer changed, before and after, from the worst loss."""
        new = {each.name: each for each in self.after.samples}
        pairs = ((each, new[each.name]) for each in self.before.samples)
        changed = ((a, b) for a, b in pairs if (a.score, a.answer) != (b.score, b.answer))
        return sorted(changed, key=lambda pair: pair[1].score - pair[0].score)

    @property
    def summary(self) -> str:
        """The change in words, with its interval."""
        interval = f"{0 - self.high:+.1f} to {0 - self.low:+.1f}"
        return f"{0 - self.drop:+.1f} points ({interval}), {self.verdict}"

    def __str__(self) -> str:
        scores = f"{self.before.score:.1%} to {self.after.score:.1%}"
        return f"{self.after.title} {scores}, {self.summary}"


def compare_accuracy(before: Evaluation, after: Evaluation) -> AccuracyChange:
    """How much accuracy was lost, over the samples that both evaluations have."""
    if before.task != after.task:
        raise ModelError(f"one network's task is to {before.task} and the other's to {after.task}")
    old, new = ({each.name: each.score for each in side.samples} for side in (before, after))
    if not (shared := old.keys() & new.keys()):
        raise ModelError("no sample could be run on both networks")
    before, after = _only(before, shared), _only(after, shared)
    drop = before.score - after.score
    if before.task == "classify":
        lost, won = (sum(a[name] > b[name] for name in shared) for a, b in ((old, new), (new, old)))
        low, high = paired_interval(lost, won, len(shared))
    else:
        pairs = zip(before.replicates, after.replicates, strict=True)
        margin = jackknife_margin([first - second for first, second in pairs])
        low, high = max(drop - margin, -1), min(drop + margin, 1)
    # Rounded, so that a drop of exactly a limit does not pass it by the last bit.
    return AccuracyChange(before, after, round(100 * drop, 9), 100 * low, 100 * high)


def _only(evaluation: Evaluation, names: set[str]) -> Evaluation:
    if evaluation.count == len(names):
        return evaluation
    kept = tuple(each for each in evaluation.samples if each.name in names)
    return replace(evaluation, samples=kept)
