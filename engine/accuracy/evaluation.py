"""A network's accuracy on a labelled folder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from atrous.engine.accuracy.intervals import jackknife_groups, jackknife_margin, wilson_interval
from atrous.engine.accuracy.labels import ClassNames, Labels
from atrous.engine.accuracy.predictor import Predictor
from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tasks import TASK_TYPES
from atrous.engine.accuracy.tasks.task import ClassScore, SampleScore
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import Workload
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a network answers some samples. Metrics are fractions."""

    task: str
    samples: tuple[SampleScore[Any], ...]
    names: ClassNames
    skipped: dict[str, str] = field(default_factory=dict)  # the message for each file's name
    assumed: tuple[str, ...] = ()
    mismatches: tuple[str, ...] = ()  # between the folder's classes and the network's
    failures: int = 0  # samples whose outputs held a NaN
    is_agreement: bool = False  # another network's answers stood in for labels

    @property
    def count(self) -> int:
        """How many samples were scored."""
        return len(self.samples)

    @property
    def metrics(self) -> dict[str, float]:
        """The task's metrics, by their keys."""
        return self._totals[0]

    @property
    def classes(self) -> dict[int, ClassScore]:
        """The first metric for each class that the samples hold, by its index."""
        return self._totals[1]

    @property
    def score(self) -> float:
        """The first metric."""
        return next(iter(self.metrics.values()))

    @property
    def titles(self) -> dict[str, str]:
        """The metrics' names for people, by their keys."""
        titles = TASK_TYPES[self.task].metric_titles
        return {key: title + " agreement" * self.is_agreement for key, title in titles.items()}

    @property
    def title(self) -> str:
        """The first metric's name for people."""
        return next(iter(self.titles.values()))

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the figures."""
        doubts = TASK_TYPES[self.task].doubts(self._tallies)
        failed = f"the outputs hold a NaN for {self.failures} samples, which count as wrong"
        return [*self.mismatches, *doubts, *[failed] * bool(self.failures)]

    @property
    def interval(self) -> tuple[float, float]:
        """The first metric's 95% confidence interval."""
        if self.task == "classify":
            return wilson_interval(self.score, self.count)
        margin = jackknife_margin(self.replicates)
        return max(self.score - margin, 0), min(self.score + margin, 1)

    @cached_property
    def replicates(self) -> list[float]:
        """The first metric, with each group of samples left out in turn."""
        return TASK_TYPES[self.task].replicates(self._tallies, jackknife_groups(self.count))

    @cached_property
    def _totals(self) -> tuple[dict[str, float], dict[int, ClassScore]]:
        return TASK_TYPES[self.task].metrics(self._tallies)

    @property
    def _tallies(self) -> list[Any]:
        """By name: boxes of equal scores make mAP depend on the order."""
        return [each.tally for each in sorted(self.samples, key=lambda each: each.name)]

    def __str__(self) -> str:
        return ", ".join(f"{self.titles[key]} {value:.1%}" for key, value in self.metrics.items())

    def joined(self, other: "Evaluation") -> "Evaluation":
        """The result over its samples and those of another evaluation of the same network."""
        return Evaluation(
            self.task,
            tuple({each.name: each for each in self.samples + other.samples}.values()),
            self.names,
            self.skipped | other.skipped,
            tuple(dict.fromkeys(self.assumed + other.assumed)),
            self.mismatches,
            self.failures + other.failures,
            self.is_agreement,
        )


def evaluate(
    network: Network | Workload,
    data: Samples | str | os.PathLike[str],
    task: str | None = None,
    labels: Labels | str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
    reference: Network | Workload | None = None,
) -> Evaluation:
    """Run a network on a labelled folder, and score its answers.

    The outputs choose the task unless it is given. Class names come from ``labels``, the model's
    metadata or a label file in the folder. With a ``reference``, its answers stand in for labels.
    """
    workload = Workload.of(network)
    samples = data if isinstance(data, Samples) else Samples(data, workload.network, cache_bytes=0)
    progress(0, len(samples), "Planning")
    predictor = Predictor(workload, samples, task, labels)
    judge = predictor.judge(labelled=reference is None)
    teacher = None
    if reference is not None:
        teacher = Predictor(Workload.of(reference), samples, predictor.task, labels)

    def truth(name: str) -> object:
        if teacher is None:
            return judge.truth(name)
        key = "answer", teacher.workload.network, teacher.workload.config.backend, name
        return samples.cached(key, lambda: answer_of(teacher, name), _size_of)

    def answer_of(teacher: Predictor, name: str) -> object:
        prediction, placement = teacher.predict(name)
        if prediction is None:
            raise ModelError("the reference's outputs for it hold a NaN")
        return judge.as_truth(prediction, placement)

    def score(name: str) -> SampleScore[Any]:
        return judge.judge(name, truth(name), *predictor.predict(name))

    skipped: dict[str, str] = {}
    scores = tuple(each for _, each in samples.map(score, progress, "Evaluating", skipped))
    return Evaluation(
        predictor.task,
        scores,
        judge.names,
        skipped,
        (*samples.assumed, *predictor.assumed, *judge.assumed),
        tuple(judge.warnings),
        predictor.failures,
        teacher is not None,
    )


def _size_of(truth: object) -> int:
    return (
        truth.nbytes
        if isinstance(truth, np.ndarray)
        else 256 * len(truth if isinstance(truth, list) else [0])
    )
