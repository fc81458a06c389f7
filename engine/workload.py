"""What gets measured: a network, how to run it, and on what."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from atrous.engine.backends import DEFAULT_BACKEND, find_backend
from atrous.engine.backends.runtimes.board import Board
from atrous.engine.backends.runtimes.vela import VelaOptions
from atrous.engine.inputs import sample_inputs
from atrous.engine.session import Session
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


@dataclass(frozen=True)
class RunConfig:
    """How to run or time a network: the arguments of a Session, and a device's own settings."""

    backend: str = DEFAULT_BACKEND
    threads: int | None = None
    device: str | None = None
    methods: Mapping[LayerId, str] = field(default_factory=dict)
    vela: VelaOptions = field(default_factory=VelaOptions)  # for ethos-u
    board: Board | None = None  # where litert or onnxruntime is timed, if not on this machine

    @property
    def runnable(self) -> "RunConfig":
        """The configuration that computes values: this one, unless it only times."""
        return self if find_backend(self.backend).runs and not self.board else RunConfig()

    def session(self, network: Network, keep: Iterable[Port] = ()) -> Session:
        """A plan that computes the network's values."""
        config = self.runnable
        return Session(
            network,
            config.backend,
            config.threads,
            device=config.device,
            keep=keep,
            methods=config.methods,
        )


class Workload:
    """A network with a configuration and inputs, which by default are seeded random values.

    It plans on first use and keeps the plan, so a baseline costs its planning only once.
    """

    def __init__(
        self,
        network: Network,
        config: RunConfig | None = None,
        inputs: Sequence[Array] | None = None,
    ) -> None:
        self.config = config or RunConfig()
        self.network = (
            network if inputs is None else bind_to_shapes(network, [each.shape for each in inputs])
        )
        self._inputs = inputs
        self._session: Session | None = None
        self._others: set[Session] = set()

    @staticmethod
    def of(given: "Workload | Network") -> "Workload":
        """A workload as it is, or a network with the default configuration and inputs."""
        return given if isinstance(given, Workload) else Workload(given)

    @property
    def inputs(self) -> Sequence[Array]:
        """The arrays that it runs on."""
        if self._inputs is None:
            self._inputs = sample_inputs(self.network)
        return self._inputs

    @property
    def session(self) -> Session:
        """Its plan."""
        if self._session is None:
            self._session = self.config.session(self.network)
        return self._session

    def run(self) -> list[Array]:
        """The outputs for its inputs."""
        return self.session.run(self.inputs)

    def cancel(self) -> None:
        """From another thread: make the run under way raise Cancelled."""
        for session in filter(None, (self._session, *self._others)):
            session.cancel()

    @contextmanager
    def cancelling(self, session: Session) -> Iterator[None]:
        """Let ``cancel`` reach another plan of this workload, such as one that keeps tensors."""
        self._others.add(session)
        try:
            yield
        finally:
            self._others.discard(session)
