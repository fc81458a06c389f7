"""What a node is lowered to."""

from typing import NamedTuple

from atrous.engine.backends.gpu.device import Library, Limits
from atrous.engine.planner import Value
from atrous.schema.tensors import Array


class Beside(NamedTuple):
    """A tensor whose buffer need not be passed again if it is the other's."""

    value: Value
    other: Value


# A tensor, a table that the kernel only reads, or a structure passed by value.
Argument = Value | Beside | Array | bytes


class Launch(NamedTuple):
    """One call of a kernel, over a number of work-groups."""

    kernel: str
    groups: int
    arguments: tuple[Argument, ...]
    library: Library = Library.LAYERS


class Work(NamedTuple):
    """The launches of one step, with a name for the profile."""

    name: str
    launches: list[Launch]


def ceil_div(count: int, size: int) -> int:
    """How many pieces of this size hold ``count``."""
    return -(-count // size)


def bits_for(count: int) -> int:
    """The exponent of the smallest power of two that holds ``count``."""
    return (count - 1).bit_length()


def per_element(kernel: str, count: int, limits: Limits, *arguments: Argument) -> Launch:
    """A launch with a work-item for each of ``count`` elements."""
    return Launch(kernel, ceil_div(count, limits.group_size), arguments)
