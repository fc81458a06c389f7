"""What a node is lowered to, and the contract of the backend that lowers it."""

from collections.abc import Callable
from typing import NamedTuple

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.planner import Node, Value
from atrous.engine.program import MethodChoice
from atrous.schema.tensors import Array, TensorInfo


class Beside(NamedTuple):
    """A tensor whose buffer is not passed again if it is the other's."""

    value: Value
    other: Value


# A tensor, a table that the kernel only reads, or a structure passed by value.
Argument = Value | Beside | Array | bytes


class Launch(NamedTuple):
    """One call of a kernel, over a number of work-groups."""

    kernel: str
    groups: int
    arguments: tuple[Argument, ...]
    library: str | None = None  # where the backend finds the kernel; None for its usual place


class Work(NamedTuple):
    """The launches of one step, with a name for the profile."""

    name: str
    launches: list[Launch]


class Lowering(NamedTuple):
    """A GPU backend's kernels, as scheduling sees them."""

    backend: str  # its name, for messages
    refusal: Callable[[Node], str | None]  # why a node has no kernel
    choose: Callable[[Node, Limits], MethodChoice]
    lower: Callable[[Node, str, Limits], Work]  # by a method; an empty one leaves the choice open
    describe: Callable[[TensorInfo, int], bytes]  # a tensor at an offset, passed after its buffer

    def has_kernel(self, node: Node) -> bool:
        """Whether the node runs on the device."""
        return self.refusal(node) is None


def ceil_div(count: int, size: int) -> int:
    """How many pieces of this size hold ``count``."""
    return -(-count // size)


def bits_for(count: int) -> int:
    """The exponent of the smallest power of two that holds ``count``."""
    return (count - 1).bit_length()


def per_element(kernel: str, count: int, limits: Limits, *arguments: Argument) -> Launch:
    """A launch with a work-item for each of ``count`` elements."""
    return Launch(kernel, ceil_div(count, limits.group_size), arguments)
