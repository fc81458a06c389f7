"""Choosing one layer's int8 weights and bias, from its inputs and the float network's results."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from atrous.schema.passes.quantize.weights import LARGEST_WEIGHT, Filters
from atrous.schema.tensors import FLOAT32, Array, Quantization

_WIDEST_BLOCK = 1200  # features that are solved together; the cost grows with their cube
_RIDGES = (0.003, 0.05, 0.5)  # of each feature's variance, towards the float weights
_DAMPING = 0.01
_STRIP = 64


class Rounding(StrEnum):
    """How a layer's weights were found. Each includes the one before."""

    NEAREST = "nearest rounding"
    BIAS = "bias correction"
    COMPENSATED = "error-compensated rounding"
    REFITTED = "a refit to quantized inputs"


class Rows(NamedTuple):
    """A layer's inputs in the quantized network, and its results in the float one."""

    x: Array  # [groups, rows, features]
    y: Array  # [groups, rows, filters of a group]


class Choice(NamedTuple):
    """A layer's int8 filters."""

    filters: Filters
    method: Rounding
    alone: Filters  # those that it would get if no earlier layer had an error to make up for


class LayerFit:
    """The search for one layer's filters. They are fitted to some rows, and judged on others.

    ``clamp`` has the bounds of the ReLU that follows, past which an error does no harm.
    """

    def __init__(self, fit: Rows, aside: Rows, clamp: tuple[float, float] | None) -> None:
        self._fit, self._aside, self._clamp = fit, aside, clamp or (-math.inf, math.inf)
        self._active = (fit.y > self._clamp[0]) & (fit.y < self._clamp[1])
        self._wanted = aside.y.clip(*self._clamp)
        self._mean = fit.x.mean(1, keepdims=True)
        features = fit.x.shape[-1]
        count = -(-features // _WIDEST_BLOCK)
        self._blocks = [slice(first, None, count) for first in range(count)]
        self._grams = []
        for block in self._blocks:
            centred = fit.x[..., block] - self._mean[..., block]
            self._grams.append(centred.mT @ centred)

    def best(self, original: Filters, x: Quantization | None) -> Choice:
        """The int8 filters whose results are nearest the float network's, on the rows set aside."""
        nearest, compensated = original.rounded(x), self._compensated(original, x)
        found = {
            Rounding.NEAREST: nearest,
            Rounding.BIAS: self._with_bias(nearest),
            Rounding.COMPENSATED: self._with_bias(compensated),
        }
        refitted = self._with_bias(min(self._refitted(original), key=self._error))
        errors = {method: self._error(filters) for method, filters in found.items()}
        if self._error(refitted) < min(errors.values()):
            found[Rounding.REFITTED] = self._with_bias(self._compensated(refitted, x))
            errors[Rounding.REFITTED] = self._error(found[Rounding.REFITTED])
        method = min(errors, key=errors.__getitem__)
        return Choice(found[method], method, compensated)

    def _error(self, filters: Filters) -> float:
        results = _apply(filters, self._aside.x).clip(*self._clamp)
        return float(np.square(results - self._wanted).mean())

    def _with_bias(self, filters: Filters) -> Filters:
        """The filters with the mean error taken out, of the results that the clamp lets through."""
        errors = (self._fit.y - _apply(filters, self._fit.x)) * self._active
        shift = errors.sum(1) / (self._active.sum(1) + 1)
        return filters._replace(bias=(filters.bias + shift).astype(FLOAT32))

    def _refitted(self, original: Filters) -> Iterator[Filters]:
        """Least squares for each ridge, by blocks. It undoes some of the earlier layers' error."""
        errors = self._fit.y - _apply(original, self._fit.x)
        offset = errors.mean(1, keepdims=True)
        errors -= offset
        for ridge in _RIDGES:
            weights, bias, residual = original.weights.copy(), original.bias + offset[:, 0], errors
            for block, gram in zip(self._blocks, self._grams, strict=True):
                x = self._fit.x[..., block]
                x = x if len(self._blocks) == 1 else np.ascontiguousarray(x)
                step = np.linalg.solve(damped(gram, ridge), x.mT @ residual).astype(FLOAT32)
                weights[..., block] += step.mT
                shift = self._mean[..., block] @ step
                bias -= shift[:, 0]
                if block is not self._blocks[-1]:
                    residual = residual - (x @ step - shift)
            yield Filters(weights, bias)

    def _compensated(self, filters: Filters, x: Quantization | None) -> Filters:
        scales = filters.rounded(x).scales
        assert scales is not None
        steps = filters.weights / scales[..., None]
        for block, gram in zip(self._blocks, self._grams, strict=True):
            damping = max(_DAMPING, gram.shape[-1] / self._fit.x.shape[1] / 10)
            steps[..., block] = round_with_feedback(steps[..., block], damped(gram, damping))
        weights = steps * scales[..., None]
        bias = filters.bias + (self._mean @ (filters.weights - weights).mT)[:, 0]
        return Filters(weights, bias, scales)


def round_with_feedback(steps: Array, gram: Array) -> Array:
    """Whole numbers near ``steps``, where each takes up the error of those rounded before it.

    This is GPTQ, as Babai's nearest plane: with gram = L Lᵀ, the error e costs |e L|², and each
    column of L, from the last, is brought as near to zero as one more rounding allows.
    """
    order = np.argsort(np.diagonal(gram, 0, 1, 2).sum(0))  # the weightiest features round first
    lower = np.linalg.cholesky(gram[:, order][:, :, order])
    feedback = (lower / np.diagonal(lower, 0, 1, 2)[:, None]).mT.astype(FLOAT32, order="C")
    exact = np.ascontiguousarray(steps[..., order].mT)  # [groups, features, filters]
    errors = np.zeros_like(exact)
    for stop in range(len(order), 0, -_STRIP):
        start = max(stop - _STRIP, 0)
        aims = exact[:, start:stop] - feedback[:, start:stop, stop:] @ errors[:, stop:]
        for at in reversed(range(start, stop)):
            carried = feedback[:, at : at + 1, at:stop] @ errors[:, at:stop]
            whole = np.rint(aims[:, at - start] - carried[:, 0])
            errors[:, at] = whole.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT) - exact[:, at]
    return np.asarray(np.rint(exact + errors).mT[..., np.argsort(order)])


def _apply(filters: Filters, x: Array) -> Array:
    return np.asarray(x @ filters.weights.mT + filters.bias[:, None])


def damped(gram: Array, share: float) -> Array:
    """A Gram matrix with a larger diagonal, which features that never varied also get."""
    variances = np.diagonal(gram, 0, 1, 2).astype(np.float64)
    floor = variances.mean(1, keepdims=True) / 10 + variances.mean() * 1e-4 + 1e-20
    damped, diagonal = gram.astype(np.float64), np.arange(gram.shape[-1])
    damped[:, diagonal, diagonal] += share * (variances + floor)
    return damped
