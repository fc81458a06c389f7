"""Cutting a table into the parts that belong to each map."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import Factor, new_value, old_value, terms_of
from atrous.schema.diagnosis.sizes.table_rules import Level, Table, regenerated
from atrous.schema.tensors import Array

Selector = Callable[[Factor], bool]


def is_position(factor: Factor) -> bool:
    """Whether a table may vary along this factor by a rule."""
    return factor.origin is not None or factor.changed


def summed_axis(sizes: Sizes) -> int | None:
    """The axis along which several maps were joined, if there is one."""
    return next((axis for axis, size in enumerate(sizes) if len(terms_of(size)) > 1), None)


class Piece:
    """The part of a table that belongs to one map, with its factors sorted as a Level has them."""

    def __init__(
        self, values: Array, sizes: Sizes, follows: Sequence[bool], in_grid: Selector
    ) -> None:
        self.values, self.sizes = values, sizes
        factors = [(each, follows[axis]) for axis, size in enumerate(sizes) for each in size]
        kinds = [along + (along and in_grid(each)) for each, along in factors]
        self._order = sorted(range(len(factors)), key=kinds.__getitem__)
        self._factors = [factors[at][0] for at in self._order]
        roles, columns, grid = (
            tuple(factors[at][0] for at in self._order if kinds[at] == kind) for kind in range(3)
        )
        parted = values.reshape([each.old for each, _ in factors]).transpose(self._order)
        shape = old_value(roles), old_value(columns), *(each.old for each in grid)
        self.level = Level(parted.reshape(shape), grid)

    def restored(self, new: Array | None) -> Array:
        """The new values of the level, with the axes of the table."""
        if new is None:
            return self.values
        parted = new.reshape([each.new for each in self._factors]).transpose(
            np.argsort(self._order)
        )
        return parted.reshape([new_value(size) for size in self.sizes])


def pieces_of(values: Array, sizes: Sizes, in_grid: Selector = is_position) -> Iterator[Piece]:
    """A table, cut where the maps that were joined end."""
    follows, axis = [any(map(in_grid, size)) for size in sizes], summed_axis(sizes)
    if axis is None:
        yield Piece(values, sizes, follows, in_grid)
        return
    terms = terms_of(sizes[axis])
    ends = list(itertools.accumulate(map(old_value, terms)))
    for term, part in zip(terms, np.split(values, ends[:-1], axis), strict=True):
        yield Piece(part, (*sizes[:axis], term, *sizes[axis + 1 :]), follows, in_grid)


def by_rule(
    values: Array, sizes: Sizes, tolerance: float, *, y_first: bool = False
) -> tuple[list[Piece], Table | None]:
    """The pieces of a table, and its new levels if a rule gives the old ones."""
    # An axis that has not changed helps to tell the rule, unless it holds channels.
    for in_grid in (is_position, attrgetter("changed")):
        pieces = list(pieces_of(values, sizes, in_grid))
        levels = [each.level for each in pieces if each.level.grid]
        with np.errstate(all="ignore"):
            if made := regenerated(levels, tolerance, y_first=y_first):
                break
    return pieces, made


def restored(pieces: Sequence[Piece], levels: Sequence[Array]) -> list[Array]:
    """Each piece with the axes of the table, given the new values of those that have a grid."""
    results = iter(levels)
    return [each.restored(next(results) if each.level.grid else None) for each in pieces]
