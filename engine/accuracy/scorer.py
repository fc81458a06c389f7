"""Scoring many networks on one folder, and checking an assumed normalization."""

import os
from dataclasses import dataclass, replace
from typing import Self

from atrous.engine.accuracy.change import compare_accuracy
from atrous.engine.accuracy.evaluation import Evaluation, evaluate
from atrous.engine.accuracy.labels import Labels
from atrous.engine.accuracy.predictor import Predictor
from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tasks.task import UnlabelledError
from atrous.engine.preprocessing import NORMALIZATIONS
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import Workload
from atrous.schema.ir.network import Network

_MOST_TRIED = 48  # samples for each other normalization
_TRIED_SHARE = 1 / 32  # so that three others add a tenth to an evaluation
_SUSPECT_SCORE = 0.15  # below it, the check is worth its time even on a small folder
_FEWEST_TRIED = 8  # no fewer can show a gain beyond noise


@dataclass(frozen=True, eq=False)
class Scorer:
    """Evaluates networks. Without labels, the answers of the samples' own network stand in."""

    samples: Samples
    task: str | None = None
    labels: Labels | str | os.PathLike[str] | None = None

    def __call__(self, network: Network | Workload, progress: Progress = no_progress) -> Evaluation:
        workload = Workload.of(network)
        try:
            return evaluate(workload, self.samples, self.task, self.labels, progress)
        except UnlabelledError:
            reference = self.reference(workload)
            return evaluate(workload, self.samples, self.task, self.labels, progress, reference)

    def look(self, workload: Workload, name: str, *, with_truth: bool) -> tuple[object, object]:
        """A sample's truth, if wanted, and the network's answer, both over the whole picture.

        Each is a class, a mask or a list of ``Object``, by the task; or None.
        """
        predictor = Predictor(workload, self.samples.only([name]), self.task, self.labels)
        judge, (prediction, placement) = (
            predictor.judge(labelled=with_truth),
            predictor.predict(name),
        )
        answer = None if prediction is None else judge.as_truth(prediction, placement)
        return judge.truth(name) if with_truth else None, answer

    def on(self, samples: Samples) -> Self:
        """The same, for a part of the samples."""
        return replace(self, samples=samples)

    def reference(self, like: Workload) -> Workload:
        """The samples' own network on this workload's backend. It keeps its plan."""
        config = replace(like.config, methods={})
        return self.samples.cached(
            ("reference", config.backend, config.device),
            lambda: Workload(self.samples.network, config),
        )


def better_normalization(
    network: Network | Workload,
    samples: Samples,
    evaluation: Evaluation,
    labels: Labels | str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> str | None:
    """The name of a normalization that beats the assumed one beyond noise, on a few samples."""
    preprocessing, workload = samples.preprocessing, Workload.of(network)
    share = 1 if evaluation.score < _SUSPECT_SCORE else _TRIED_SHARE
    count = min(int(evaluation.count * share), _MOST_TRIED)
    is_assumed = samples.has_pictures and preprocessing.normalization_origin == "assumed"
    if not is_assumed or evaluation.is_agreement or count < _FEWEST_TRIED:
        return None
    # An 8-bit input's scale leaves little choice.
    if any(each.dtype and each.dtype.itemsize == 1 for each in workload.network.inputs):
        return None
    few = samples.only(each.name for each in evaluation.samples).split(count)[0]
    changes = {
        name: compare_accuracy(
            evaluation, evaluate(workload, few.normalized(each), evaluation.task, labels, progress)
        )
        for name, each in NORMALIZATIONS.items()
        if each != preprocessing.normalization
    }
    best = min(changes, key=lambda name: changes[name].drop)
    return best if changes[best].verdict == "better" else None
