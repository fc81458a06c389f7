"""Scoring candidates: on some samples to steer the search, and on others to report."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from atrous.engine.accuracy.change import AccuracyChange, compare_accuracy
from atrous.engine.accuracy.evaluation import Evaluation, evaluate
from atrous.engine.accuracy.labels import Labels
from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.scorer import better_normalization
from atrous.engine.accuracy.tasks.task import UnlabelledError
from atrous.engine.compress.calibration import MOST_SAMPLES, without_held_out
from atrous.engine.program import Progress
from atrous.engine.workload import Workload
from atrous.schema.errors import ModelError

_MOST_STEERING = 500
_MOST_REPORTED = 1000
_FEWEST_TO_JUDGE = 4
_HELD_SHARE = 0.4  # of a calibration folder that has to serve as the data too
_ENOUGH = 100
_NARROW = 0.55  # of the variety that as many samples would have, if all classes were as likely


@dataclass(frozen=True, eq=False)
class Parts:
    """Three sets of samples that share no file."""

    calibration: Samples
    steering: Samples
    reported: Samples
    held_out: int  # calibration samples that the edits have to leave alone


def divide(calibration: Samples, data: Samples | None, seed: int) -> Parts:
    """The data in two halves. If there is none but the calibration's, some of that is held out."""
    data, held_out = data or calibration, 0
    unseen = _apart_from(data, calibration)
    if len(unseen) < _FEWEST_TO_JUDGE and len(unseen) < len(data):
        held_out = max(round(_HELD_SHARE * len(calibration)), len(calibration) - MOST_SAMPLES)
        calibration = without_held_out(calibration, held_out)
        unseen = _apart_from(data, calibration)
    if len(unseen) < _FEWEST_TO_JUDGE:
        reason = f"judging candidates needs {_FEWEST_TO_JUDGE} samples that do not calibrate them"
        raise ModelError(f"{reason}, and it can spare {len(unseen)}", path=data.folder)
    steering, rest = unseen.split(min(len(unseen) // 2, _MOST_STEERING), seed)
    return Parts(calibration, steering, rest.split(_MOST_REPORTED, seed)[0], held_out)


def _apart_from(data: Samples, other: Samples) -> Samples:
    def paths(samples: Samples) -> dict[str, str]:
        return {name: os.path.realpath(samples.folder / name) for name in samples.names}

    taken = set(paths(other).values())
    return data.only(name for name, path in paths(data).items() if path not in taken)


class Scores(NamedTuple):
    """A candidate's accuracy against the baseline's."""

    reported: AccuracyChange
    steering_drop: float  # in points
    merit: float  # what candidates are ranked by; from the steering samples alone


class Judge:
    """Scores networks against a baseline. Without labels, its answers stand in for them."""

    def __init__(
        self,
        baseline: Workload,
        parts: Parts,
        task: str | None,
        labels: Labels | str | os.PathLike[str] | None,
        progress: Progress,
    ) -> None:
        self._parts, self._task, self._labels = parts, task, labels
        self._reference: Workload | None = None
        try:
            self._steering = self._evaluate(baseline, parts.steering, progress)
        except UnlabelledError:
            self._reference = baseline
            self._steering = self._evaluate(baseline, parts.steering, progress)
        self._task = self._steering.task
        self._reported = self._evaluate(baseline, parts.reported, progress)
        self.baseline = self._scores(self._steering, self._reported)
        self.notes = self._doubts(baseline, progress)

    def scores(self, workload: Workload, progress: Progress) -> Scores:
        """A network's scores. ModelError if its outputs no longer serve the task."""
        parts = self._parts.steering, self._parts.reported
        return self._scores(*(self._evaluate(workload, each, progress) for each in parts))

    def _evaluate(self, workload: Workload, samples: Samples, progress: Progress) -> Evaluation:
        return evaluate(workload, samples, self._task, self._labels, progress, self._reference)

    def _scores(self, steering: Evaluation, reported: Evaluation) -> Scores:
        merit = steering.score
        if steering.task == "classify":
            # Right and wrong answers on a few hundred samples cannot rank near candidates.
            overlap = _overlap(self._steering, steering)
            merit = overlap if steering.is_agreement else (merit + overlap) / 2
        drop = round(100 * (self._steering.score - steering.score), 9)
        return Scores(compare_accuracy(self._reported, reported), drop, merit)

    def _doubts(self, baseline: Workload, progress: Progress) -> list[str]:
        parts, found = self._parts, self._steering.joined(self._reported)
        notes = [*(f"assumed {guess}" for guess in found.assumed), *found.warnings]
        if found.skipped:
            more = f", and {len(found.skipped) - 1:,} more" * (len(found.skipped) > 1)
            notes.append(f"skipped {next(iter(found.skipped.values()))}{more}")
        if better := better_normalization(baseline, parts.steering, found, self._labels, progress):
            notes.append(f"the normalization '{better}' scores far higher than the assumed one")
        if found.is_agreement:
            notes.append(
                "with no labels, accuracy is agreement with the given model: it overstates a loss"
            )
        if parts.held_out:
            notes.append(f"{parts.held_out:,} calibration samples are held out, to judge by")
        few = parts.calibration.split(MOST_SAMPLES)[0]
        answers = evaluate(baseline, few, self._task, self._labels, progress, baseline)
        return _calibration_doubts(answers, parts.calibration.folder) + notes


def _overlap(first: Evaluation, second: Evaluation) -> float:
    """The share of the probability that two classifiers give to the same classes, on average."""
    old, new = (
        {
            each.name: dict(zip(each.tally.best, each.tally.probabilities, strict=True))
            for each in side.samples
        }
        for side in (first, second)
    )
    shared = sum(
        min(probability, new.get(name, {}).get(index, 0))
        for name, best in old.items()
        for index, probability in best.items()
    )
    return float(shared / (sum(sum(best.values()) for best in old.values()) or 1))


def _calibration_doubts(answers: Evaluation, folder: Path) -> list[str]:
    """Warnings about a calibration folder, from what the model sees in it."""
    forgets = "pruning forgets what it is not shown"
    notes = []
    if answers.count < _ENOUGH:
        small = f"{answers.count} samples calibrate, where {_ENOUGH} or more are safer"
        notes.append(f"{folder} is too small: {small}, since {forgets}")
    counts = np.array([each.samples for each in answers.classes.values()] or [1])
    shares, classes = counts / counts.sum(), max(len(answers.names), len(counts))
    variety = np.exp(-np.sum(shares * np.log(shares)))
    if variety < _NARROW * classes * (1 - (1 - 1 / classes) ** counts.sum()):
        seen = f"the model sees mostly {round(variety)} of its {classes:,} classes in it"
        notes.append(f"{folder} is narrow: {seen}, and {forgets}")
    return notes
