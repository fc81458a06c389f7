"""Symbolic sizes: the length of an axis as a product of factors, each of which may be a sum.

A factor has two values: the old one, in the network for which a layer's numbers were chosen, and
the new one. So a number that is made of old factors can be evaluated anew.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from atrous.schema.analysis.axis_mapping import Axis

_MAX_TERMS = 64  # a longer sum is one number, which keeps the analysis linear


class Origin(NamedTuple):
    """An axis of one of the network's inputs, with its old and new size."""

    axis: Axis
    old: int
    new: int


@dataclass(frozen=True, eq=False)
class Factor:
    """A factor of the length of an axis."""

    old: int
    new: int
    origin: Origin | None = None  # the input axis that it follows
    stride: Fraction | int = 1  # the old distance between neighbours, along that axis
    density: Fraction | int = 1  # how many times closer they are now
    terms: tuple["Size", ...] = ()  # the pieces that were laid end to end to make it
    # If it is dynamic: at run time it is the size of ``source`` over ``divisor``.
    source: Axis | None = None
    divisor: int = 1
    became_dynamic: bool = False
    cut_from: tuple["Factor", int] | None = None  # what a Reshape cut it from, and as which piece

    @property
    def changed(self) -> bool:
        """Whether numbers that were chosen for its old value may be wrong."""
        return self.old != self.new or self.became_dynamic or any(map(changed, self.terms))


Size = tuple[Factor, ...]  # the outermost factor first


def old_value(size: Iterable[Factor]) -> int:
    """The length that the axis had."""
    return math.prod(each.old for each in size)


def new_value(size: Iterable[Factor]) -> int:
    """The length that the axis has now."""
    return math.prod(each.new for each in size)


def changed(size: Size) -> bool:
    """Whether any factor has changed, even if their product has not."""
    return any(each.changed for each in size)


def is_dynamic(size: Size) -> bool:
    """Whether the length is known only at run time."""
    return any(each.source or each.became_dynamic for each in size)


def became_dynamic(size: Size) -> bool:
    """Whether the length is dynamic, and was not."""
    return any(each.became_dynamic for each in size)


def fixed(length: int) -> Size:
    """A length that follows nothing."""
    return (Factor(length, length),) if length != 1 else ()


def derived(size: Size, old: int, new: int, at: Axis | None) -> Factor:
    """A factor of these values that follows whatever ``size`` does. ``at`` is an axis of it."""
    if not size:
        return Factor(old, new)
    like = max(size, key=lambda each: (each.origin is not None, each.old))
    source = at if is_dynamic(size) else None
    return Factor(
        old, new, like.origin, like.stride, like.density, (), source, 1, became_dynamic(size)
    )


def summed(terms: Sequence[Size], at: Axis | None) -> Size:
    """The length of these pieces, end to end."""
    terms = [each for term in terms for each in terms_of(term) if old_value(each)]
    if len(terms) == 1:
        return terms[0]
    factors = tuple(itertools.chain(*terms))
    total = derived(factors, sum(map(old_value, terms)), sum(map(new_value, terms)), at)
    is_kept = len(terms) <= _MAX_TERMS and (total.origin or changed(factors))
    return (replace(total, terms=tuple(terms)) if is_kept else total,)


def terms_of(size: Size) -> tuple[Size, ...]:
    """The terms of a sum; of anything else, itself."""
    return size[0].terms if len(size) == 1 and size[0].terms else (size,)


class Boundary(NamedTuple):
    """The new place of a boundary between two positions of an axis."""

    place: int
    from_start: bool  # it is as far from the start at every dynamic size
    from_end: bool
    is_sure: bool = True


def boundary(size: Size, index: int) -> Boundary:
    """Where the boundary before the old position ``index`` lies now."""
    old, new, static = old_value(size), new_value(size), not is_dynamic(size)
    if not changed(size) and static:
        return Boundary(index, True, True)
    if index in (0, old):
        return Boundary(new if index else 0, static or not index, static or index > 0)
    outer, *inner = (each for each in size if each.old > 1 or each.changed)
    if inner and outer.old > 1 and index % old_value(inner) == 0:
        found, holds = boundary((outer,), index // old_value(inner)), not is_dynamic(tuple(inner))
        anchors = found.from_start and holds, found.from_end and holds
        return Boundary(found.place * new_value(inner), *anchors, found.is_sure)
    if outer.terms and not inner:
        return _boundary_in_sum(outer.terms, index)
    if 2 * index == old:
        return Boundary(new // 2, static, static, False)
    margin = min(index, old - index)
    # A wider margin might as well be a share of the axis.
    is_sure = margin == 1 or (4 * margin < old and old % margin > 0)
    if margin == index:
        return Boundary(index, True, static, is_sure)
    return Boundary(new - margin, static, True, is_sure)


def _boundary_in_sum(terms: Sequence[Size], index: int) -> Boundary:
    ends = list(itertools.accumulate(map(old_value, terms)))
    place = next(place for place, end in enumerate(ends) if index <= end)
    before, after = terms[:place], terms[place + 1 :]
    found = boundary(terms[place], index - sum(map(old_value, before)))
    return Boundary(
        found.place + sum(map(new_value, before)),
        found.from_start and not any(map(is_dynamic, before)),
        found.from_end and not any(map(is_dynamic, after)),
        found.is_sure,
    )


def between(size: Size, start: int, stop: int, at: Axis | None) -> Size | None:
    """The length from one old position to another, if it is made of the same factors."""
    terms = terms_of(size)
    ends = list(itertools.accumulate(map(old_value, terms), initial=0))
    if start in ends and stop in ends and start < stop:
        return summed(terms[ends.index(start) : ends.index(stop)], at)
    inner = old_value(size[1:])
    if len(size) > 1 and not size[0].origin and start % inner == stop % inner == 0:
        return (*fixed((stop - start) // inner), *size[1:])
    first, last = boundary(size, start), boundary(size, stop)
    same_end = (first.from_start and last.from_start) or (first.from_end and last.from_end)
    stays = same_end and changed(size) and last.place - first.place == stop - start
    return fixed(stop - start) if stays else None
