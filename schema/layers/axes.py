"""Axis maps: what a layer does to each axis of its inputs, channels and weights included."""

from collections.abc import Collection
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from atrous.schema.tensors import Dimensions


class Effect(Enum):
    """Which positions of an input axis position i of the output depends on."""

    KEPT = auto()  # position i
    REPEATED = auto()  # i modulo the input's size: a broadcast or a tiling
    # These three read ``span`` positions from i * step + offset on, where the input has them.
    SHIFTED = auto()  # a border or a slice
    PIECE = auto()  # one of the pieces that are joined or split
    WINDOW = auto()  # a sliding window
    # These three read up to ``span`` neighbours near i * step.
    UPSAMPLED = auto()  # by a whole factor
    INTERPOLATED = auto()  # to any size
    INTERLEAVED = auto()  # with the batch, which holds the positions between
    GROUPED = auto()  # the run of ``span`` channels that holds i * step
    RESHAPED = auto()  # the axis is merged with others, or split into several
    MIXED = auto()  # any
    REDUCED = auto()  # all, into one position or none
    CONTRACTED = auto()  # all, in a sum of products with another input's contracted axes


class AxisMap(NamedTuple):
    """How axis ``source`` of input ``slot`` becomes axis ``target`` of an output."""

    source: int
    target: int | None  # None if the axis is gone
    effect: Effect = Effect.KEPT
    span: int = 1
    step: Fraction | int = 1  # the distance in the input between neighbours in the output
    offset: int = 0
    slot: int = 0
    output: int = 0


def keeping_others(rank: int, *changed: AxisMap) -> list[AxisMap]:
    """These maps, and for every other axis of the first input one that keeps it in its place."""
    by_source = {each.source: each for each in changed}
    return [by_source.get(axis) or AxisMap(axis, axis) for axis in range(rank)]


def mixing(rank: int, axes: Collection[int]) -> list[AxisMap]:
    """The maps of a layer that mixes the positions of these axes, and keeps the others."""
    return keeping_others(rank, *(AxisMap(a % rank, a % rank, Effect.MIXED) for a in axes))


def reducing(shape: Dimensions, axes: Collection[int], keep_dims: bool) -> list[AxisMap]:
    """The maps of a layer that collapses these axes, which count from the start."""
    kept = [axis for axis in range(len(shape)) if keep_dims or axis not in axes]
    return [
        AxisMap(axis, axis if keep_dims else None, Effect.REDUCED, size, 0)
        if axis in axes
        else AxisMap(axis, kept.index(axis))
        for axis, size in enumerate(shape)
    ]


def broadcasting(shape: Dimensions, result: Dimensions, slot: int = 0) -> list[AxisMap]:
    """The maps of an input that is broadcast, or tiled, to the shape ``result``."""
    return [
        AxisMap(axis, target, Effect.KEPT if size == result[target] else Effect.REPEATED, slot=slot)
        for target, (axis, size) in enumerate(enumerate(shape), len(result) - len(shape))
    ]


def per_channel(shape: Dimensions, target: int, slot: int) -> list[AxisMap]:
    """The map of an input that has one number for each channel, such as a bias."""
    return [AxisMap(shape.index(max(shape)), target, slot=slot)] if shape else []


def piece(part: Dimensions, whole: Dimensions, origin: Dimensions) -> list[AxisMap]:
    """The maps from a tensor to a box in it that starts at ``origin``, or (negated) back."""
    return [
        AxisMap(axis, axis, Effect.KEPT if size == length else Effect.PIECE, offset=start)
        for axis, (size, length, start) in enumerate(zip(part, whole, origin, strict=True))
    ]
