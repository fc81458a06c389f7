"""The shape that a Reshape should have, now that its input has another size."""

import math
from fractions import Fraction

from atrous.schema.edits.grids import extents
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import Dimensions


def followed_shape(
    old_input: Dimensions, old_output: Dimensions, new_input: Dimensions, free: int | None
) -> Dimensions | None:
    """Each input axis that changed scales the output axis that held its elements.

    ``free`` is the axis that the Reshape leaves to -1, which settles a tie.
    """
    if len(old_input) != len(new_input) or not all(old_input) or not old_output:
        return None
    sizes = [Fraction(size) for size in old_output]
    for axis, (old, new) in enumerate(zip(old_input, new_input, strict=True)):
        if old == new:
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
    """With no earlier network to go by: change one size, sparing the batch and the last axis."""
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


def spelt_like(op: Reshape, shape: Dimensions, given: Dimensions) -> Dimensions:
    """The new shape with the old one's -1 and zeros, which keep it true for other sizes."""
    if len(op.shape) != len(shape):
        return shape
    return tuple(
        old
        if old == -1 or (old == 0 and op.zero_copies and given[axis : axis + 1] == (new,))
        else new
        for axis, (old, new) in enumerate(zip(op.shape, shape, strict=True))
    )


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
