"""The weights of lower rank that change a layer's results least.

A kernel's columns count as filters of their own, so a k×k convolution becomes k×1 and then 1×k.
"""

import numpy as np

from atrous.engine.compress.regression import Targets, regress
from atrous.schema.passes.prune.rank import Kernel, folded, unfolded
from atrous.schema.passes.quantize.weights import Filters
from atrous.schema.tensors import FLOAT32, Array

_MOST_ROWS = 8192


class Spectrum:
    """The principal axes of an ungrouped layer's results, on the rows ``x`` of its input.

    ``weights`` says how much each filter's error counts.
    """

    def __init__(self, filters: Filters, kernel: Kernel, x: Array, weights: Array) -> None:
        self._filters, self._kernel, self._mean = filters, kernel, x.mean(0)
        columns = self._columns(x[:: -(-len(x) // _MOST_ROWS)] - self._mean)
        # Neighbouring columns see much the same, so their errors add up.
        between = (columns @ columns.mT).sum(0, np.float64)
        between = between / (between.trace() + 1e-30) + 1e-4 * np.eye(kernel.width)
        mix = np.linalg.cholesky(between).T
        matrix = unfolded(filters.weights[0] * weights[:, None], kernel)
        by_filter = mix.astype(FLOAT32) @ matrix.reshape(len(weights), kernel.width, -1)
        matrix = by_filter.reshape(matrix.shape)
        middle = columns[:, kernel.width // 2]
        results = middle @ matrix.T
        # Few rows span few directions, and other inputs will have the rest too.
        unseen = np.square(middle).mean() * min(middle.shape[1] / 4, len(middle))
        covariance = results.T @ results + unseen * (matrix @ matrix.T)
        variances, axes = np.linalg.eigh(covariance.astype(np.float64))
        most = min(matrix.shape)
        variances, axes = variances[::-1][:most].clip(0), axes[:, ::-1][:, :most]
        self.shares: Array = variances / (variances.sum() + 1e-30)  # of each axis, largest first
        self._first = axes.T.astype(FLOAT32) @ matrix
        back = np.linalg.inv(mix) @ axes.reshape(len(weights), kernel.width, most)
        self._second = (back / weights[:, None, None]).astype(FLOAT32)

    def truncated(self, rank: int) -> Filters:
        """The filters with the first axes alone, and the same mean results."""
        weights = self._product(self._second[..., :rank])
        return Filters(weights, self._filters.bias + (self._filters.weights - weights) @ self._mean)

    def fitted(self, rank: int, targets: Targets, cut: int, plain: Array) -> Filters:
        """As ``truncated``, with the second factor from ``regress`` on the rows up to ``cut``."""
        columns = self._columns(targets.x[0])
        inner = columns.reshape(-1, columns.shape[-1]) @ self._first[:rank].T
        narrow = targets._replace(x=inner.reshape(1, len(columns), -1))
        second = self._second[..., :rank]
        start = Filters(second.reshape(1, len(second), -1), self.truncated(rank).bias)
        best = regress(start, narrow.rows(slice(cut)), narrow.rows(slice(cut, None)), plain)
        return Filters(self._product(best.weights.reshape(second.shape)), best.bias)

    def _columns(self, x: Array) -> Array:
        return unfolded(x, self._kernel).reshape(len(x), self._kernel.width, -1)

    def _product(self, second: Array) -> Array:
        rank = second.shape[-1]
        return folded(second.reshape(-1, rank) @ self._first[:rank], self._kernel)[None]
