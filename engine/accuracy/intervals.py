"""95% confidence intervals for accuracy."""

import math
from collections.abc import Sequence
from statistics import NormalDist, pvariance

import numpy as np

from atrous.schema.tensors import Array

_Z = NormalDist().inv_cdf(0.975)
_GROUPS = 20
_STUDENT = (12.71, 4.30, 3.18, 2.78)  # for 1 to 4 degrees of freedom, where the series is poor


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The interval of a share of right answers."""
    centre, weight = share + _Z**2 / (2 * count), 1 + _Z**2 / count
    margin = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    low, high = (centre - margin) / weight, (centre + margin) / weight
    return max(min(low, share), 0), min(max(high, share), 1)  # rounding may leave out 0 or 1


def paired_interval(lost: int, won: int, count: int) -> tuple[float, float]:
    """The interval of a fall in the share of right answers, by Bonett and Price's method.

    Only the samples that changed matter, which makes it much narrower than two separate ones.
    """
    down, up = (lost + 1) / (count + 2), (won + 1) / (count + 2)
    margin = _Z * math.sqrt((down + up - (down - up) ** 2) / (count + 2))
    return max(down - up - margin, -1), min(down - up + margin, 1)


def jackknife_groups(count: int) -> Array:
    """A row for each of up to 20 groups of samples, which marks all the others."""
    groups = min(count, _GROUPS) if count > 1 else 0
    return np.asarray(np.arange(count) % max(groups, 1) != np.arange(groups)[:, np.newaxis])


def jackknife_margin(replicates: Sequence[float]) -> float:
    """Half the interval of a figure, from its value without each group; 1 if there are none."""
    if (freedom := len(replicates) - 1) < 1:
        return 1.0
    series = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96 / freedom**2
    quantile = _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else series
    return quantile * math.sqrt(freedom * pvariance(replicates))
