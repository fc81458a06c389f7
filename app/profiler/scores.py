"""Accuracy in the background: on a few samples at first, and then on ever more."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, Signal

from atrous.app.jobs import Job
from atrous.app.profiler.data import Data
from atrous.app.profiler.run_queue import RunQueue
from atrous.engine.accuracy.change import AccuracyChange, compare_accuracy
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.accuracy.samples import NoUsableFileError, Samples
from atrous.engine.accuracy.scorer import Scorer, better_normalization
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

SAMPLE = 256  # files, unless the user asks for all
_FIRST_STAGE = 32
_SECONDS_IN_TURN = 0.5
_SECONDS_TO_YIELD = 0.005  # a lock is not fair: without a pause, no other job would get it


class Subject(NamedTuple):
    """A network, and the backend whose values are scored."""

    network: Network
    backend: str
    device: str | None = None

    @classmethod
    def of(cls, network: Network, config: RunConfig) -> "Subject":
        """On the backend that computes this configuration's values."""
        return cls(network, config.runnable.backend, config.runnable.device)


@dataclass(frozen=True, eq=False)
class Score:
    """What is known of one subject so far."""

    tried: int = 0  # files, in their shuffled order
    evaluation: Evaluation | None = None
    interval: tuple[float, float] = (0, 1)
    skipped: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    better_normalization: str | None = None


class _Stage(NamedTuple):
    scores: dict[Subject, Score]
    changes: dict[tuple[Subject, Subject], AccuracyChange | None]  # None if the tasks differ


_NOTHING_YET = Score()
_Key = tuple[str, str | None]  # a subject without its network, which is held weakly


class Scores(QObject):
    """Scores the subjects that are wanted, and keeps each one's score while its network lives."""

    changed = Signal()

    def __init__(self, data: Data, queue: RunQueue) -> None:
        super().__init__(data)
        self.limit = SAMPLE
        self.paused = False  # by Cancel, until something else is wanted
        self._data, self._queue, self._worker = data, queue, queue.new_worker()
        self._scorer: Scorer | None = None
        self._wanted: dict[str, tuple[Subject | None, Subject]] = {}
        self._scores: WeakKeyDictionary[Network, dict[_Key, Score]] = WeakKeyDictionary()
        # By the later network and then the earlier, so that History keeps each edit's.
        self._changes: WeakKeyDictionary[
            Network, WeakKeyDictionary[Network, dict[tuple[_Key, _Key], AccuracyChange | None]]
        ] = WeakKeyDictionary()
        self._plans: dict[Subject, Workload] = {}
        self._worker.cancelled.connect(self._pause)
        data.changed.connect(self._follow_data)

    @property
    def total(self) -> int:
        """How many files the folder has."""
        return len(self._scorer.samples) if self._scorer else 0

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def of(self, subject: Subject) -> Score:
        return self._scores.get(subject.network, {}).get(subject[1:], _NOTHING_YET)

    def change(self, before: Subject, after: Subject) -> AccuracyChange | None:
        """The change between two subjects that were wanted as a pair."""
        return self._changes_between(before, after).get((before[1:], after[1:]))

    def want(self, **pairs: tuple[Subject | None, Subject] | None) -> None:
        """Say what to score and compare for each of these purposes, in place of what was."""
        wanted = {key: each for key, each in (self._wanted | pairs).items() if each}
        if wanted != self._wanted:
            self._wanted = wanted
            self.resume()

    def score_all(self) -> None:
        self.limit = self.total
        self.resume()

    def resume(self) -> None:
        """Start the next stage, in place of any that is running."""
        pairs, scorer = list(self._wanted.values()), self._scorer
        subjects = list(dict.fromkeys(each for pair in pairs for each in pair if each))
        self._plans = {key: plan for key, plan in self._plans.items() if scorer and key in subjects}
        known = {each: self.of(each) for each in subjects}
        limit = min(self.limit, self.total)
        behind = [each.tried for each in known.values() if each.tried < limit and not each.failure]
        compared = [(a, b) for a, b in pairs if a and a != b]
        unpaired = any(
            known[a].evaluation
            and known[b].evaluation
            and (a[1:], b[1:]) not in self._changes_between(a, b)
            for a, b in compared
        )
        if scorer and (behind or unpaired):
            target = min(max(2 * min(behind, default=0), _FIRST_STAGE), limit)
            self._worker.start(
                "Measuring accuracy",
                lambda job: self._stage(job, scorer, known, compared, target),
                self._take,
            )
        else:
            self._worker.cancel()
        self.paused = False
        self.changed.emit()

    def workload(self, job: Job, subject: Subject, samples: Samples) -> Workload:
        """On a worker, in its turn: the subject's plan, which is kept while it is wanted."""
        plans = self._plans
        if subject not in plans:
            inputs = next(samples.stream(subject.network, job, skipped={})).inputs
            config = RunConfig(subject.backend, device=subject.device)
            plans[subject] = self._queue.workload(job, subject.network, config, inputs)
        else:
            job.on_cancel(plans[subject].cancel)
        return plans[subject]

    def _stage(
        self,
        job: Job,
        scorer: Scorer,
        known: dict[Subject, Score],
        pairs: list[tuple[Subject, Subject]],
        target: int,
    ) -> _Stage:
        scores = {each: self._advance(job, scorer, each, known[each], target) for each in known}
        changes: dict[tuple[Subject, Subject], AccuracyChange | None] = {}
        for pair in pairs:
            job(0, 0, "Comparing")
            before, after = (scores[each].evaluation for each in pair)
            if before and after:
                changes[pair] = None
                with suppress(ModelError):
                    changes[pair] = compare_accuracy(before, after)
        return _Stage(scores, changes)

    def _advance(
        self, job: Job, scorer: Scorer, subject: Subject, score: Score, target: int
    ) -> Score:
        if score.failure or score.tried >= target:
            return score
        samples, step = scorer.samples, 4
        order = samples.cached("shuffled", lambda: samples.split(len(samples))[0].names)
        try:
            while score.tried < target:
                part = samples.only(order[score.tried : min(score.tried + step, target)])
                work = partial(self._add, scorer.on(part), subject, score, target)
                started = time.monotonic()
                score = self._queue.in_turn(work)(job)
                step *= 2 if time.monotonic() - started < _SECONDS_IN_TURN / 2 else 1
                time.sleep(_SECONDS_TO_YIELD)
            if (found := score.evaluation) is None:
                if score.tried >= min(SAMPLE, len(samples)):
                    raise NoUsableFileError(score.skipped, samples.folder)
                return score
            better = score.better_normalization
            if subject.network is samples.network and score.tried == min(SAMPLE, len(samples)):
                check = partial(self._check_normalization, scorer, subject, found)
                better = self._queue.in_turn(check)(job)
        except ModelError as error:
            return Score(failure=str(error))
        found = replace(found, skipped=score.skipped)
        return replace(
            score, evaluation=found, interval=found.interval, better_normalization=better
        )

    def _check_normalization(
        self, scorer: Scorer, subject: Subject, found: Evaluation, job: Job
    ) -> str | None:
        workload = self.workload(job, subject, scorer.samples)
        return better_normalization(workload, scorer.samples, found, scorer.labels, job)

    def _add(self, part: Scorer, subject: Subject, score: Score, target: int, job: Job) -> Score:
        tried = score.tried + len(part.samples)
        try:
            workload = self.workload(job, subject, part.samples)
            found = part(workload, lambda done, *_: job(score.tried + done, target, "Evaluating"))
        except NoUsableFileError as error:
            return replace(score, tried=tried, skipped=score.skipped | error.faults)
        joined = score.evaluation.joined(found) if score.evaluation else found
        return replace(score, tried=tried, evaluation=joined, skipped=score.skipped | found.skipped)

    def _changes_between(
        self, before: Subject, after: Subject
    ) -> dict[tuple[_Key, _Key], AccuracyChange | None]:
        earlier = self._changes.setdefault(after.network, WeakKeyDictionary())
        return earlier.setdefault(before.network, {})

    def _take(self, stage: _Stage) -> None:
        for subject, score in stage.scores.items():
            self._scores.setdefault(subject.network, {})[subject[1:]] = score
        for (before, after), change in stage.changes.items():
            self._changes_between(before, after)[before[1:], after[1:]] = change
        self.resume()

    def _pause(self) -> None:
        self.paused = True
        self.changed.emit()

    def _follow_data(self) -> None:
        if self._data.scorer is not self._scorer:
            self._scorer, self.limit, self._plans = self._data.scorer, SAMPLE, {}
            self._scores.clear()
            self._changes.clear()
            self.resume()
