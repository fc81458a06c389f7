"""The contract between GPU scheduling and an interface: OpenCL or OpenGL ES."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

LINE = 128  # tensors start at multiples of this many bytes

Buffer = Any  # device memory, freed with its last reference
Event = Any
Enqueue = Callable[[], Event | None]  # enqueues its work and returns at once

_LARGEST_GROUP = 256  # larger ones leave a work-item too few registers
_LOG_LINES = 12
_LOCAL_BYTES_PER_ITEM = 80  # the most that any kernel takes in a large work-group


class Library(StrEnum):
    """Kernels that are built together. All but the first are convolutions, by their operands."""

    LAYERS = auto()
    FLOAT32 = auto()
    FLOAT16 = auto()
    BYTES = auto()
    MIXED = auto()


@dataclass(frozen=True)
class Limits:
    """What a device offers, as far as planning needs to know."""

    compute_units: int
    group_size: int  # of every work-group: a power of two
    largest_buffer: int
    memory: int
    native_half: bool
    has_local_memory: bool  # of its own, and not just a part of the global memory
    direct_groups: int = 2  # as many of the direct method as a compute unit has registers for
    takes_integers: bool = True  # its kernels load and store them, quantized or not
    bindings: int = 5  # the buffers of one launch; no kernel takes more than five
    longest_walk: int = 2**31  # the most terms that one work-item may loop over
    scratch_bytes: int = 0  # what one step of the network in hand may take for partial sums


class Binding(NamedTuple):
    """A buffer as a kernel's argument."""

    buffer: Buffer
    storage: bytes = b""  # where and how a tensor lies in it; nothing for a table
    repeated: bool = False  # the kernel may take it from an earlier argument


class GroupTooLargeError(Exception):
    """A kernel needs smaller work-groups. The device's limits now say so: plan again."""


class Queue(ABC):
    """A queue, which runs its commands in the order given."""

    @abstractmethod
    def launcher(
        self, library: Library, kernel: str, groups: int, arguments: Sequence[Binding | bytes]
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
        """When a finished command started and ended, in ticks of the device's clock."""


class Device(ABC):
    """A GPU's memory and queues."""

    backend: str
    name: str
    limits: Limits
    has_clock = True  # if not, a timed queue waits for each command and reads the host's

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


def group_size_within(items: int, local_bytes: int = 2**20) -> int:
    """The size of all work-groups, where the device allows this many items and bytes to one."""
    most = min(_LARGEST_GROUP, items, local_bytes // _LOCAL_BYTES_PER_ITEM)
    return 1 << (most.bit_length() - 1)


def distinct_names(names: Sequence[str]) -> list[str]:
    """The devices' names, with a number after those that repeat."""
    counts = (names[: index + 1].count(name) for index, name in enumerate(names))
    return [f"{name} #{n}" if n > 1 else name for name, n in zip(names, counts, strict=True)]


def failure(device: Device, interface: str, cause: str, *, is_full: bool) -> ModelError:
    """The message for an error of the driver's. ``is_full`` says that it ran out of memory."""
    freeing = "Close other programs that use it, make the input smaller"
    advice = freeing if is_full else "Update its driver"
    return ModelError(
        f"{interface} failed on {device.name}: {cause}. {advice}, "
        "or choose another device or the cpu backend"
    )


def build_failure(device: Device, language: str, log: str) -> ModelError:
    """The message for kernels that did not compile."""
    quoted = "\n".join([line for line in log.splitlines() if line][:_LOG_LINES])
    return ModelError(
        f"{device.name} could not build the kernels, which need {language}. Update its driver, "
        f"or choose another device or the cpu backend. The compiler said:\n{quoted}"
    )
