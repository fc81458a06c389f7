"""Which channels matter: the order in which to remove them, by optimal brain surgeon (OBS).

A channel costs what its consumers' results lose, once the other channels have stood in for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.compress.rounding import damped
from atrous.schema.passes.quantize.weights import Filters
from atrous.schema.tensors import FLOAT32, Array

_BATCHES = 24  # in which a group's channels leave the full matrices
_CANDIDATES = 3  # channels that are looked at for each one of a batch
_MOST_CORRELATED_TAPS = 256


class Reading(NamedTuple):
    """How one layer reads a group of channels."""

    columns: Array  # [taps, channels]: where its weights have them
    mean: Array
    covariance: Array  # between channels, damped; the same at every tap
    energy: Array  # products of the channels' weights, as shares of the results' variance

    @classmethod
    def of(cls, x: Array, weights: Array, columns: Array) -> "Reading":
        """From rows of a layer's input, and weights that are scaled to results of variance 1."""
        taps, count = columns.shape
        values = x[:, columns]
        mean = values.mean((0, 1))
        values -= mean
        flat = values.reshape(-1, count)
        flat = flat[:: max(1, taps // 2) | 1] if len(x) > 8 * count else flat
        covariance = damped((flat.T @ flat / len(flat))[None], 1e-3 + 0.1 * count / len(flat))[0]
        own = weights[:, columns]
        spread = own
        if 1 < taps <= _MOST_CORRELATED_TAPS:
            some = values[:: max(1, len(x) // 1024)]
            between = (some @ some.mT).sum(0)
            spread = between / (np.trace(between) / taps + 1e-30) @ own
        energy = own.reshape(-1, count).T @ spread.reshape(-1, count)
        return cls(columns, mean, covariance, energy.astype(np.float64))

    def without(self, filters: Filters, gone: Array) -> Filters:
        """The layer's filters with zeros for these channels, and the others standing in."""
        stay = np.setdiff1d(np.arange(len(self.mean)), gone)
        rows = self.covariance[stay]
        guess = np.linalg.solve(rows[:, stay], rows[:, gone]).astype(FLOAT32)
        weights = filters.weights[0].copy()
        lost = weights[:, self.columns[:, gone]]
        weights[:, self.columns[:, stay]] += lost @ guess.T
        weights[:, self.columns[:, gone]] = 0
        bias = filters.bias + lost.sum(1) @ (self.mean[gone] - self.mean[stay] @ guess)
        return Filters(weights[None], bias)


def removal_order(readings: Sequence[Reading]) -> tuple[Array, Array]:
    """A group's channels, the cheapest first, and the error once each is gone with those before."""
    inverse = np.linalg.inv(np.stack([each.covariance for each in readings]))
    energy = np.stack([each.energy for each in readings])
    left = np.arange(inverse.shape[-1])
    order, costs = list[int](), list[float]()
    batch = -(-len(left) // _BATCHES)
    while len(left):
        # Among a few candidates the updates are exact too, and cost far less.
        near = np.argsort(_costs(inverse, energy), kind="stable")[: _CANDIDATES * batch]
        few, gone = (_part(inverse, near, near), _part(energy, near, near)), []
        for _ in range(min(batch, len(left))):
            each = _costs(*few)
            at = int(each.argmin())
            costs.append(max(float(each[at]), 0))
            gone.append(near[at])
            near, few = np.delete(near, at), _eliminated(*few, np.array([at]))
        order += left[gone].tolist()
        left, (inverse, energy) = (
            np.delete(left, gone),
            _eliminated(inverse, energy, np.array(gone)),
        )
    return np.array(order), np.cumsum(costs)


def _costs(inverse: Array, energy: Array) -> Array:
    return np.asarray((np.diagonal(energy, 0, 1, 2) / np.diagonal(inverse, 0, 1, 2)).sum(0))


def _part(matrices: Array, rows: Array, columns: Array) -> Array:
    return np.asarray(matrices.take(rows, 1).take(columns, 2))


def _eliminated(inverse: Array, energy: Array, gone: Array) -> tuple[Array, Array]:
    """Both matrices for the channels that stay, whose weights have taken over from those gone."""
    stay = np.delete(np.arange(inverse.shape[-1]), gone)
    across = _part(inverse, gone, stay)
    shift = np.linalg.solve(_part(inverse, gone, gone), across)
    half = shift.mT @ (_part(energy, gone, stay) - _part(energy, gone, gone) @ shift / 2)
    return (
        _part(inverse, stay, stay) - across.mT @ shift,
        _part(energy, stay, stay) - half - half.mT,
    )
