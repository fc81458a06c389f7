"""Mixed precision: giving the most sensitive layers more bits, until an accuracy limit holds."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from atrous.engine.accuracy.evaluation import Evaluation, evaluate
from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tasks.task import UnlabelledError
from atrous.engine.compress.search import Candidate, Scheme, Search
from atrous.engine.program import Progress
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_BISECTIONS = 2  # each trial chooses all weights anew


@dataclass(frozen=True)
class AccuracyLimit:
    """The most points of the task's first metric that quantization may cost.

    It is measured on ``data``, or else on the calibration samples that were set aside. Where those
    have no labels, the float network's answers stand in for them, which overstates the loss.
    """

    max_drop: float
    data: Samples | None = None
    labels: str | os.PathLike[str] | None = None
    in_16_bits: bool = False  # what sensitive layers get, in place of float

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop < math.inf:
            raise ModelError(f"the accuracy to lose must be 0 points or more, not {self.max_drop}")


class Trial(NamedTuple):
    """A candidate in which some layers have more bits, and what it loses."""

    promoted: Sequence[LayerId]
    candidate: Candidate
    scheme: Scheme
    drop: float
    evaluation: Evaluation


def meet_limit(
    search: Search,
    best: Candidate,
    scheme_with: Callable[[Sequence[LayerId]], Scheme],
    limit: AccuracyLimit,
    progress: Progress,
) -> Trial:
    """The trial within the limit that promotes few layers, those with the largest error first."""
    data = limit.data or search.aside or search.fit
    reference: Network | None = None

    def measure(network: Network) -> Evaluation:
        workload = Workload(network, RunConfig(threads=1))
        return evaluate(workload, data, labels=limit.labels, progress=progress, reference=reference)

    try:
        exact = measure(search.network).score
    except UnlabelledError:
        reference = search.network
        exact = measure(reference).score

    def attempt(promoted: Sequence[LayerId]) -> Trial:
        scheme = scheme_with(promoted)
        candidate = search.with_fitted_weights(best, scheme) if promoted and search.aside else best
        evaluation = measure(candidate.build(scheme))
        drop = round(100 * (exact - evaluation.score), 9)
        return Trial(promoted, candidate, scheme, drop, evaluation)

    trial = attempt(())
    if trial.drop <= limit.max_drop:
        return trial
    shares = search.error_shares(best, trial.scheme, progress)
    ranked = sorted(shares, key=lambda each: -shares[each])
    most, failed = len(ranked) - (not limit.in_16_bits), 0
    while trial.drop > limit.max_drop:
        if (failed := len(trial.promoted)) >= most:
            raise ModelError(
                f"the limit of {limit.max_drop:g} points cannot be met: with {failed} of "
                f"{len(ranked)} layers in more bits, {trial.evaluation.title} still falls by "
                f"{trial.drop:.1f}"
            )
        trial = attempt(ranked[: min(2 * failed or 1, most)])
    for _ in range(_BISECTIONS):
        if (middle := (failed + len(trial.promoted)) // 2) > failed:
            if (fewer := attempt(ranked[:middle])).drop <= limit.max_drop:
                trial = fewer
            else:
                failed = middle
    return trial
