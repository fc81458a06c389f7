"""What gets measured: a network, how to run it, and on what."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from atrous.engine.inputs import sample_inputs
from atrous.engine.session import Session
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


@dataclass(frozen=True)
class RunConfig:
    """The arguments of a Session."""

    backend: str = "cpu"
    threads: int | None = None
    device: str | None = None
    methods: Mapping[LayerId, str] = field(default_factory=dict)

    def session(self, network: Network, keep: Iterable[Port] = ()) -> Session:
        return Session(
            network, self.backend, self.threads, device=self.device, keep=keep, methods=self.methods
        )


class Workload:
    """It plans on first use and keeps the plan, so a baseline costs its planning only once.

    Without ``inputs`` it runs on seeded random values.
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

    @property
    def inputs(self) -> Sequence[Array]:
        if self._inputs is None:
            self._inputs = sample_inputs(self.network)
        return self._inputs

    @property
    def session(self) -> Session:
        if self._session is None:
            self._session = self.config.session(self.network)
        return self._session

    def run(self) -> list[Array]:
        return self.session.run(self.inputs)

    def cancel(self) -> None:
        """From another thread: make the run under way raise Cancelled."""
        for session in filter(None, (self._session, *self._others)):
            session.cancel()

    @contextmanager
    def cancelling(self, session: Session) -> Iterator[None]:
        """Let ``cancel`` reach another plan of this subject, such as one that keeps tensors."""
        self._others.add(session)
        try:
            yield
        finally:
            self._others.discard(session)
