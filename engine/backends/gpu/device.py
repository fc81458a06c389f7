"""The contract between GPU scheduling and an interface such as OpenCL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from atrous.schema.tensors import Array

LINE = 128  # tensors start at multiples of this many bytes

Buffer = Any  # device memory, freed with its last reference
Event = Any
Enqueue = Callable[[], Event | None]  # enqueues its work and returns at once


@dataclass(frozen=True)
class Limits:
    """What a device offers, as far as planning needs to know."""

    compute_units: int
    group_size: int  # of every work-group: a power of two
    largest_buffer: int
    memory: int
    native_half: bool
    has_local_memory: bool  # of its own, and not just a part of the global memory
    scratch_bytes: int = 0  # what one step of the network in hand may take for partial sums


class GroupTooLargeError(Exception):
    """A kernel needs smaller work-groups. The device's limits now say so: plan again."""


class Queue(ABC):
    """A queue, which runs its commands in the order given."""

    @abstractmethod
    def launcher(
        self,
        library: str | None,
        kernel: str,
        groups: int,
        arguments: Sequence[Buffer | bytes | None],
    ) -> Enqueue:
        """Bind a kernel's arguments once, building its library if this is the first use."""

    @abstractmethod
    def upload(self, buffer: Buffer, offset: int, source: Array) -> Event: ...

    @abstractmethod
    def download(self, buffer: Buffer, offset: int, target: Array) -> Event: ...

    @abstractmethod
    def finish(self) -> None:
        """Wait for everything enqueued."""

    @abstractmethod
    def interval(self, event: Event) -> tuple[int, int]:
        """When a finished command started and ended, in nanoseconds of the device's clock."""


class Device(ABC):
    """A GPU's memory and queues."""

    name: str
    limits: Limits

    @abstractmethod
    def allocate(self, size: int) -> Buffer: ...

    @abstractmethod
    def constant(self, contents: Array) -> Buffer: ...

    @abstractmethod
    def pinned(self, size: int) -> Array:
        """Bytes of host memory that transfers reach at full speed."""

    @abstractmethod
    def queue(self, *, timed: bool) -> Queue:
        """Only a timed queue gives an event for every command, and knows intervals."""

    @abstractmethod
    def explaining(self) -> AbstractContextManager[None]:
        """A context in which the interface's own errors become ModelError."""
