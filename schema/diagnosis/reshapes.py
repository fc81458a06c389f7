"""The shape that a Reshape should have, now that its input has another size."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from atrous.schema.analysis.axis_mapping import runs_of
from atrous.schema.layers.reshaping import Reshape, extents
from atrous.schema.tensors import Dimensions


class Merge(NamedTuple):
    """An earlier reshape, whose work a later one may undo."""

    old_input: Dimensions
    old_output: Dimensions
    new_input: Dimensions


def followed_shape(
    old_input: Dimensions,
    old_output: Dimensions,
    new_input: Dimensions,
    free: int | None,
    merges: Sequence[Merge] = (),
) -> Dimensions | None:
    """The new output shape: each changed input axis scales the axis that held its elements.

    ``free`` is the axis that the Reshape leaves to -1, which settles a tie. Axes that one of
    ``merges`` joined, and this Reshape parts again, take the sizes that they now have there.
    """
    if len(old_input) != len(new_input) or not all(old_input) or not old_output:
        return None
    for merge in merges:
        if merge.old_input == old_output and math.prod(merge.new_input) == math.prod(new_input):
            return tuple(map(int, merge.new_input))
    sizes = [Fraction(size) for size in old_output]
    for axis, (old, new) in enumerate(zip(old_input, new_input, strict=True)):
        if old == new:
            continue
        if parted := _parted_again(runs_of(old_output, extents(old_input)[axis]), merges, new):
            for place, size in parted.items():
                sizes[place] *= Fraction(size, old_output[place])
            continue
        holders = _holders(old_input, old_output, axis)
        holders.sort(key=lambda holder: holder != free)
        whole = (each for each in holders if (sizes[each] * new / old).denominator == 1)
        holder = next(whole, None)
        if holder is None:
            return None
        sizes[holder] *= Fraction(new, old)
    return tuple(map(int, sizes))


def guessed_shape(op: Reshape, given: Dimensions) -> Dimensions | None:
    """A shape that fits, with one size changed: if possible, neither the batch nor the last."""
    sizes = [
        given[axis] if op.zero_copies and size == 0 and axis < len(given) else abs(size)
        for axis, size in enumerate(op.shape)
    ]
    total, rank = math.prod(given), len(sizes)
    inner = sorted(range(1, rank - 1), key=lambda axis: -sizes[axis])
    for axis in (*inner, rank - 1, 0) if sizes else ():
        others = math.prod(sizes[:axis] + sizes[axis + 1 :])
        if others and total % others == 0:
            return (*sizes[:axis], total // others, *sizes[axis + 1 :])
    return None


def in_form_of(op: Reshape, shape: Dimensions, given: Dimensions) -> Dimensions:
    """The new shape with the old one's -1 and zeros, which keep it true for other sizes."""
    if len(op.shape) != len(shape):
        return shape
    return tuple(
        old
        if old == -1 or (old == 0 and op.zero_copies and given[axis : axis + 1] == (new,))
        else new
        for axis, (old, new) in enumerate(zip(op.shape, shape, strict=True))
    )


def _parted_again(
    runs: list[dict[int, int]], merges: Sequence[Merge], total: int
) -> dict[int, int]:
    """New sizes for one of the runs, from where the same sizes were merged."""
    for merge, run in itertools.product(merges, runs):
        for extent in extents(merge.old_output):
            for merged in runs_of(merge.old_input, extent):
                sizes = [int(merge.new_input[axis]) for axis in merged]
                if list(merged.values()) == list(run.values()) and math.prod(sizes) == total:
                    return dict(zip(run, sizes, strict=True))
    return {}


def _holders(old_input: Dimensions, old_output: Dimensions, axis: int) -> list[int]:
    start, stop = extents(old_input)[axis]
    spans = list(enumerate(extents(old_output)))
    if start < stop:
        return [place for place, (first, last) in spans if first < stop and last > start]
    # An axis of size 1 held no elements: go by its position.
    if axis == 0:
        return [0]
    touching = [place for place, (first, last) in spans if first <= start <= last]
    if len(old_input) == len(old_output) and old_input[: axis + 1] == old_output[: axis + 1]:
        return [axis]
    return [place for place in touching if place] or touching
