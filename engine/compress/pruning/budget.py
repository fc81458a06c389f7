"""Spending a cut in MACs where it costs the least error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.graph import LayerId
from atrous.schema.tensors import Array


class Effect(NamedTuple):
    """What an option does to one layer, for each unit of its amount."""

    layer: LayerId
    inputs: int = 0  # features fewer
    outputs: int = 0  # filters fewer
    rank: int = 0  # lower
    present: int = 0  # 1 removes the layer


@dataclass(frozen=True, eq=False)
class Option:
    """A way to save MACs, in steps. The first step is to leave things as they are."""

    amounts: Array
    errors: Array  # of the network's results, at each step
    effects: Sequence[Effect]


class Size(NamedTuple):
    """What a weighted layer's MACs follow from."""

    positions: int
    features: int  # that a filter reads
    filters: int
    width: int = 1  # of the kernel
    stretch: float = 1  # the first factor's positions, for each of the layer's own

    @property
    def rank(self) -> int:
        """The highest that its weights can have."""
        return min(self.filters * self.width, self.features // self.width)

    def macs_per_rank(self, features: Array | int, filters: Array | int) -> Array:
        """What its two factors cost at one position, with this many features and filters."""
        return np.asarray(features / self.width * self.stretch + filters * self.width)


def allocate(options: Sequence[Option], sizes: Mapping[LayerId, Size], wanted: float) -> list[int]:
    """Each option's step, so that together they save ``wanted`` MACs, or as many as they can.

    Greedy, by error for each MAC saved. Errors are taken to add up; savings are exact.
    """
    state, steps = _State(sizes), [0] * len(options)
    touching: dict[LayerId, list[int]] = {key: [] for key in sizes}
    for index, option in enumerate(options):
        for effect in option.effects:
            touching[effect.layer].append(index)
    savings = [state.savings(option, 0) for option in options]
    while wanted > 0:
        best = (np.inf, 0, 0)
        for index, (option, step, saved) in enumerate(zip(options, steps, savings, strict=True)):
            if (useful := np.flatnonzero(saved > 0)).size:
                added = option.errors[step + useful] - option.errors[step]
                prices = added / np.minimum(saved[useful], wanted)
                best = min(best, (prices.min(), index, int(useful[prices.argmin()])))
        price, index, ahead = best
        if price == np.inf:
            break
        option, step = options[index], steps[index]
        wanted -= savings[index][ahead]
        state.take(option, int(option.amounts[step + ahead] - option.amounts[step]))
        steps[index] += ahead
        for other in {each for effect in option.effects for each in touching[effect.layer]}:
            savings[other] = state.savings(options[other], steps[other])
    return steps


def most_saved(options: Sequence[Option], sizes: Mapping[LayerId, Size]) -> int:
    """The MACs that all options save at their last steps."""
    state = _State(sizes)
    before = state.total()
    for option in options:
        state.take(option, int(option.amounts[-1]))
    return before - state.total()


class _State:
    """Each layer's features, filters, rank and presence, as options are taken."""

    def __init__(self, sizes: Mapping[LayerId, Size]) -> None:
        self._sizes = sizes
        self._now = {
            key: np.array([each.features, each.filters, each.rank, 1])
            for key, each in sizes.items()
        }

    def total(self) -> int:
        return sum(int(self._macs(key, now)) for key, now in self._now.items())

    def take(self, option: Option, amount: int) -> None:
        for layer, *change in option.effects:
            self._now[layer] -= amount * np.array(change)

    def savings(self, option: Option, step: int) -> Array:
        """The MACs saved by going from this step to itself, and to each later one."""
        ahead = option.amounts[step:] - option.amounts[step]
        macs = sum(
            self._macs(layer, self._now[layer][:, None] - np.outer(change, ahead))
            for layer, *change in option.effects
        )
        assert isinstance(macs, np.ndarray)
        return np.asarray(macs[0] - macs)

    def _macs(self, layer_id: LayerId, now: Array) -> Array:
        features, filters, rank, present = now
        size, whole = self._sizes[layer_id], features * filters
        factors = np.where(rank < size.rank, rank * size.macs_per_rank(features, filters), whole)
        return np.asarray(size.positions * np.minimum(whole, factors) * present)
