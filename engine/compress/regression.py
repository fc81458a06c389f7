"""Fitting one layer's filters by least squares, so that it gives wanted results."""

import itertools
from typing import NamedTuple, Self

import numpy as np

from atrous.engine.compress.rounding import damped
from atrous.schema.passes.quantize.weights import Filters
from atrous.schema.tensors import FLOAT32, Array

_WIDEST_BLOCK = 2400  # features that are solved together; the cost grows with their cube
_WIDEST_SEARCH = 1300  # features up to which stronger ridges are tried too
_RIDGE = 0.3  # of each feature's variance, when there are as many rows as features
_SWEEPS = 4
_MOST_HIDDEN = 1.8  # a step's length, in errors: the clamp hides about half of them


class Targets(NamedTuple):
    """A layer's inputs, and the results that it should give.

    Past ``low`` and ``high``, a later clamp makes all results the same.
    """

    x: Array  # [groups, rows, features]
    y: Array  # [groups, rows, filters of a group]; within the bounds, which broadcast against it
    low: Array
    high: Array

    def rows(self, part: slice) -> Self:
        """Some of the rows."""
        return type(self)(*(each[:, part] if each.ndim else each for each in self))

    def residual(self, filters: Filters) -> Array:
        """What the filters' results lack. One past the bound that it should meet lacks nothing."""
        lack = self.y - (self.x @ filters.weights.mT + filters.bias[:, None])
        lack[((lack > 0) & (self.y <= self.low)) | ((lack < 0) & (self.y >= self.high))] = 0
        return np.asarray(lack)

    def error(self, filters: Filters) -> float:
        """The mean square of the residual."""
        return float(np.square(self.residual(filters)).mean())


def regress(start: Filters, fit: Targets, aside: Targets, plain: Array) -> Filters:
    """The filters that best give the targets, with a ridge towards ``start``.

    ``plain`` has the fitted rows' results before any clamp. The rows set aside choose the ridge,
    and say when to stop. ``start`` itself comes back if nothing is better on them.
    """
    rows, features = fit.x.shape[1:]
    mean = fit.x.mean(1, keepdims=True)
    count = -(-features // _WIDEST_BLOCK)
    edges = np.arange(count + 1) * features // count
    blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
    centred = [fit.x[..., block] - mean[..., block] for block in blocks]
    grams = [x.mT @ x for x in centred]

    def sweep(filters: Filters, lack: Array, ridge: float, inverses: list[Array]) -> Filters:
        weights, shift = filters.weights.copy(), lack.mean(1, keepdims=True)
        for block, x, inverse, gram in zip(blocks, centred, inverses, grams, strict=True):
            pull = (ridge * np.diagonal(gram, 0, 1, 2))[..., None]
            moved = (weights[..., block] - start.weights[..., block]).mT
            step = inverse @ (x.mT @ lack - pull * moved)
            weights[..., block] += step.mT
            shift -= mean[..., block] @ step
            if block is not blocks[-1]:
                lack = lack - x @ step
        return Filters(weights, filters.bias + shift[:, 0])

    lack = plain - (fit.x @ start.weights.mT + start.bias[:, None])
    least, tried = np.inf, None
    for power in range(4 if features <= _WIDEST_SEARCH else 1):
        ridge = _RIDGE * features / rows * 6.0 ** (power - (features <= _WIDEST_SEARCH))
        inverses = [np.linalg.inv(damped(gram, ridge)).astype(FLOAT32) for gram in grams]
        filters = sweep(start, lack, ridge, inverses)
        if not (error := aside.error(filters)) < least:
            break
        least, tried = error, (filters, ridge, inverses)
    if tried is None:
        return start
    best, ridge, inverses = tried
    is_clamped = bool(np.isfinite(fit.low).any() or np.isfinite(fit.high).any())
    length = _MOST_HIDDEN if is_clamped and count == 1 else 1
    for _ in range(_SWEEPS if is_clamped or count > 1 else 0):
        filters = sweep(best, fit.residual(best) * length, ridge, inverses)
        if not (error := aside.error(filters)) < least:
            break
        best, least = filters, error
    return best if least < aside.error(start) else start


def activity(results: Array, low: Array | float, high: Array | float) -> Array:
    """How much each filter's error weighs: the root of the share of its results that count."""
    return np.asarray(np.sqrt(((results > low) & (results < high)).mean(-2) + 0.02), FLOAT32)
