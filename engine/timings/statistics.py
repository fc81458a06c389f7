"""Statistics of run times. These have long tails, so nothing here assumes a bell curve."""

import math
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema.tensors import Array

_TICK = 1e-9  # seconds; keeps the ratio of two unmeasurably short times at 1
FEW_SAMPLES = 6  # with fewer samples, even their whole range misses the median too often


@dataclass(frozen=True, slots=True)
class Timing:
    """The summary of a series of times."""

    min_ms: float
    median_ms: float
    spread_ms: float  # the range of the middle half of the runs
    runs: int = 1

    @classmethod
    def of(cls, seconds: ArrayLike) -> Self:
        return cls.of_columns(np.reshape(seconds, (-1, 1)))[0]

    @classmethod
    def of_columns(cls, seconds: Array) -> list[Self]:
        """One timing for each column of a table with a row for each run."""
        quartiles = np.percentile(seconds, (0, 25, 50, 75), axis=0) * 1e3
        return [
            cls(least, median, high - low, len(seconds))
            for least, low, median, high in quartiles.T.tolist()
        ]


NO_TIMING = Timing(math.nan, math.nan, math.nan, runs=0)  # of a device that gives no time


class Verdict(StrEnum):
    """Whether a difference in time is more than noise."""

    FASTER = "faster"
    SLOWER = "slower"
    WITHIN_NOISE = "within noise"
    NONE = "no verdict"  # of estimates, and of times that were not taken in turns


@dataclass(frozen=True, slots=True)
class Evidence:
    """The thresholds past which a difference counts as real."""

    confidence: float  # that the ratio is beyond `margin`
    margin: float
    least_change: float  # two plans of one network differ a little, by where their buffers lie


WHOLE_RUN = Evidence(confidence=0.99, margin=0.01, least_change=0.03)
# A network has hundreds of steps, and each is a chance of a false alarm.
ONE_STEP = Evidence(confidence=0.999, margin=0.05, least_change=0.12)


@dataclass(frozen=True, slots=True)
class Difference:
    """The later time over the earlier, with its confidence interval; NaN if not comparable."""

    ratio: float
    low: float
    high: float
    verdict: Verdict

    @property
    def is_comparable(self) -> bool:
        """Whether both sides have a time, and the two leave the same work out."""
        return not math.isnan(self.ratio)

    @property
    def change(self) -> str:
        """The change in time, such as "+12.0%"; empty if the times are not comparable."""
        return f"{self.ratio - 1:+.1%}" if self.is_comparable else ""

    def __str__(self) -> str:
        return f"{self.change}, {self.verdict}" if self.change else str(self.verdict)


NOT_COMPARABLE = Difference(math.nan, math.nan, math.nan, Verdict.NONE)


def median_interval(values: ArrayLike, confidence: float) -> tuple[float, float]:
    """The confidence interval of the median, by the sign test."""
    ordered = np.sort(values).tolist()
    count = len(ordered)
    if count < FEW_SAMPLES:
        doubt = (ordered[-1] - ordered[0]) * (FEW_SAMPLES - count) if count > 2 else math.inf
        return ordered[0] - doubt, ordered[-1] + doubt
    deviations = NormalDist().inv_cdf((1 + confidence) / 2)
    outside = max(0, math.floor((count - 1 - deviations * math.sqrt(count)) / 2))
    return ordered[outside], ordered[-1 - outside]


def plain_difference(before_ms: float, after_ms: float) -> Difference:
    """The ratio of two figures whose noise is unknown."""
    ratio = max(after_ms / 1e3, _TICK) / max(before_ms / 1e3, _TICK)
    return Difference(ratio, ratio, ratio, Verdict.NONE)


def paired_difference(before: Array, after: Array, evidence: Evidence = WHOLE_RUN) -> Difference:
    """Compare times taken in pairs, side by side: whatever slowed both of a pair cancels."""
    changes = np.log(np.maximum(after, _TICK) / np.maximum(before, _TICK))
    if len(changes) >= 2 * FEW_SAMPLES:
        # The pairs alternate in who goes first. Take out what going first costs or gains.
        lead = (np.median(changes[::2]) - np.median(changes[1::2])) / 2
        changes -= np.resize([lead, -lead], len(changes))
    change = float(np.median(changes))
    low, high = median_interval(changes, evidence.confidence)
    margin, least = math.log1p(evidence.margin), math.log1p(evidence.least_change)
    verdict = Verdict.WITHIN_NOISE
    if low > margin and change > least:
        verdict = Verdict.SLOWER
    elif high < -margin and change < -least:
        verdict = Verdict.FASTER
    with np.errstate(over="ignore"):
        ratio, least, most = np.exp([change, low, high]).tolist()
    return Difference(ratio, least, most, verdict)
