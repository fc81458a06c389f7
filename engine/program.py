"""The contract between a session and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.progress import Progress as Progress
from atrous.schema.progress import no_progress as no_progress
from atrous.schema.tensors import Array


class Cancelled(Exception):  # noqa: N818 - not an error
    """The caller stopped the work."""


class DeviceError(ModelError):
    """A device that cannot be used now, whatever the model."""


class StepKind(StrEnum):
    """What a step spends its time on."""

    KERNEL = "kernel"
    NUMPY = "numpy"  # a layer without a tuned kernel
    CONVERSION = "conversion"  # of layout, or to and from the caller's arrays
    UPLOAD = "upload"
    DOWNLOAD = "download"
    GAP = "gap"  # a device waiting between launches


@dataclass(frozen=True)
class Step:
    """One timed piece of a run, with all the layers that it does the work of."""

    layers: tuple[LayerId, ...]
    kernel: str
    kind: StepKind = StepKind.KERNEL
    guessed: bool = False  # another runtime's kernel that was given its layers by order or type


@dataclass(frozen=True)
class Options:
    """What a session asks of a backend, besides the network."""

    threads: int = 1
    device: str | None = None
    keep: frozenset[Port] = frozenset()  # tensors to be read after a run
    methods: Mapping[LayerId, str] = field(default_factory=dict)  # forced ones


@dataclass(frozen=True)
class MethodChoice:
    """How a backend would run a layer."""

    supported: bool  # False: through its NumPy evaluation
    method: str
    reason: str
    alternatives: tuple[str, ...] = ()  # all that can be forced, the chosen one among them


class Program(ABC):
    """A network, planned for one backend and one set of input shapes."""

    steps: Sequence[Step]
    removed: frozenset[LayerId] = frozenset()  # layers that the plan needs no time for
    device: str  # the processor's name
    activation_bytes: int = 0  # what the plan allocated; 0 if the backend does not say
    notes: tuple[str, ...] = ()  # what the reader of its steps' times should know

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs for inputs that have been checked. They are the caller's to keep."""

    def keep_state(self, count: int, feeds: Sequence[int]) -> list[Array] | None:
        """Keep the last ``count`` inputs from run to run, if it can, and return their arrays.

        The last outputs then replace those of them that ``feeds`` lists, after each whole run.
        From then on ``run`` neither takes those inputs nor gives those outputs.
        """
        return None

    @abstractmethod
    def step_seconds(self) -> Array:
        """What each step took in the last run."""

    @abstractmethod
    def tensor(self, port: Port) -> Array:
        """The last run's value of a tensor in ``Options.keep``."""

    @abstractmethod
    def cancel(self) -> None:
        """From another thread: make the run under way raise Cancelled."""
