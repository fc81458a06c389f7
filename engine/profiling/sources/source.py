"""The contract between profiling and whatever gives it timings."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile
from atrous.engine.workload import Workload
from atrous.schema.tensors import Array


@dataclass(frozen=True)
class Budget:
    """How long to measure: until the median is known to ``precision``, or for ``seconds``."""

    seconds: float = 3.0
    runs: int | None = None  # exactly this many, however long they take
    precision: float = 0.01
    least_seconds: float = 0.25  # outlasts a short burst of other work


LIVE = Budget(seconds=0.7, precision=0.015, least_seconds=0.15)


@dataclass(frozen=True, eq=False)
class Measurement:
    """A workload's profile, and the best time of each turn if it took turns with another.

    A verdict needs the turns. A source that only estimates has none.
    """

    profile: Profile
    turn_totals: Sequence[float] = ()  # seconds
    turn_steps: Sequence[Array] = ()  # for each turn, the seconds of each of the profile's steps


EarlyFigures = Callable[[list[Measurement]], None]


class TimingSource(ABC):
    """Where timings come from: this machine, a board or an estimator. It need run nothing here."""

    @abstractmethod
    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        """A measurement of each of one or two workloads. Two swap places every turn."""

    def measure_early(
        self,
        workloads: Sequence[Workload],
        budget: Budget,
        progress: Progress,
        on_early: EarlyFigures | None,
    ) -> list[Measurement]:
        """As ``measure``. A source that has rough figures well before its end passes them on."""
        return self.measure(workloads, budget, progress)

    def prepare(self, workload: Workload, progress: Progress) -> None:  # noqa: B027 - optional
        """Do now what a first measurement would, or raise ModelError if there can be none."""
