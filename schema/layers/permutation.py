"""Orders of axes, and how a layer follows when its inputs arrive in another one."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from atrous.schema.tensors import Dimensions

T = TypeVar("T")
# An argument for numpy.transpose. The empty order leaves a tensor of any rank as it is.
Order = Dimensions


class Permuted(NamedTuple):
    """The parameters with which a layer reads transposed inputs, and the order of its outputs."""

    parameters: dict[str, object]
    order: Order


def permuted(values: Sequence[T], order: Order) -> tuple[T, ...]:
    """One value for each axis, in this order."""
    return tuple(values[axis] for axis in order) if order else tuple(values)


def chained(first: Order, second: Order) -> Order:
    """The order of ``x.transpose(first).transpose(second)``."""
    return _simplified(permuted(first, second) if first else second)


def moved(axes: Sequence[int], order: Order) -> Dimensions:
    """Where these axes lie in a tensor that is transposed by ``order``, sorted."""
    return tuple(sorted(order.index(axis % len(order)) for axis in axes))


def without(order: Order, dropped: Sequence[int]) -> Order:
    """The order of the axes that remain when these are dropped."""
    gone = {axis % len(order) for axis in dropped}
    kept = [axis for axis in order if axis not in gone]
    return _simplified([sorted(kept).index(axis) for axis in kept])


def moving_channels(rank: int, *, to_first: bool) -> Order:
    """The order that makes a channels-last tensor channels-first, or the reverse."""
    if rank < 3:
        return ()
    return (0, rank - 1, *range(1, rank - 1)) if to_first else (0, *range(2, rank), 1)


def moves_channels(order: Order) -> bool:
    """Whether this order changes between channels first and channels last."""
    return bool(order) and any(
        order == moving_channels(len(order), to_first=to_first) for to_first in (True, False)
    )


def _simplified(order: Sequence[int]) -> Order:
    return () if list(order) == sorted(order) else tuple(order)
