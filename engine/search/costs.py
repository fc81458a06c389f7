"""What a candidate takes of a device, and the limits on that."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.limits import (
    BYTES,
    COUNTS,
    MILLISECONDS,
    LimitCheck,
    Usage,
    parse_quantity,
)
from atrous.engine.profiling.measuring import profile
from atrous.engine.profiling.sources.source import Budget
from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile
from atrous.engine.workload import Workload
from atrous.schema.analysis.summary import total_macs
from atrous.schema.errors import ModelError
from atrous.schema.formats import save
from atrous.schema.ir.network import Network


@dataclass(frozen=True)
class Cost:
    """What a network takes of a device."""

    time_ms: float | None  # None if the device gives no time
    memory_bytes: int
    file_bytes: int
    macs: int
    flash_bytes: int | None = None  # where the device has a figure of its own
    fallbacks: int = 0  # with any, the time is only a lower bound
    runnable: bool = True

    @property
    def amounts(self) -> dict[str, float | None]:
        """The figures that limits apply to, by resource."""
        size = self.file_bytes if self.flash_bytes is None else self.flash_bytes
        return {"time": self.time_ms, "RAM": self.memory_bytes, "size": size, "MACs": self.macs}

    @property
    def slowness(self) -> tuple[int, float, int]:
        """A key that sorts the fastest first. Where the device gives no time, MACs decide."""
        return self.fallbacks, self.time_ms or math.inf, self.macs


class Share(NamedTuple):
    """A limit as a fraction of what the given network takes."""

    fraction: float


@dataclass(frozen=True)
class FitLimits:
    """The most that a fitted model may take, and the points of accuracy that it may lose."""

    time_ms: float | Share | None = None
    memory_bytes: float | Share | None = None
    size_bytes: float | Share | None = None
    macs: float | Share | None = None
    drop: float | None = None

    def __post_init__(self) -> None:
        if self.drop is not None and not 0 <= self.drop < math.inf:
            raise ModelError(f"the accuracy to lose must be 0 points or more, not {self.drop}")
        for resource, limit in self.on_cost.items():
            if not 0 < (limit.fraction if isinstance(limit, Share) else limit) < math.inf:
                raise ModelError(f"the limit on {resource} must be above 0")

    @classmethod
    def parse(
        cls,
        time: str | None = None,
        memory: str | None = None,
        size: str | None = None,
        macs: str | None = None,
        drop: float | None = None,
    ) -> Self:
        """Limits as typed: ``3ms``, ``256KiB``, ``4MB``, ``150M``, or ``50%`` for any of them."""

        def read(text: str | None, units: dict[str, float]) -> float | Share | None:
            if text is None:
                return None
            amount = parse_quantity(text, units, whole=1)
            return Share(amount) if "%" in text else amount

        sizes = read(memory, BYTES), read(size, BYTES)
        return cls(read(time, MILLISECONDS), *sizes, read(macs, COUNTS), drop)

    @property
    def on_cost(self) -> dict[str, float | Share]:
        """The limits that are set on cost, by resource."""
        sizes = {"RAM": self.memory_bytes, "size": self.size_bytes}
        given = {"time": self.time_ms, **sizes, "MACs": self.macs}
        return {resource: limit for resource, limit in given.items() if limit is not None}

    def amounts(self, whole: Cost) -> dict[str, float]:
        """The limits on cost as numbers, with shares taken of ``whole``."""
        found = {}
        for resource, limit in self.on_cost.items():
            amount = whole.amounts[resource]
            if not isinstance(limit, Share):
                found[resource] = limit
            elif amount is None or (resource == "time" and whole.fallbacks):
                raise ModelError("the device gives no whole time to take a share of: give it in ms")
            else:
                found[resource] = limit.fraction * amount
        return found


def check_cost(cost: Cost, limits: dict[str, float]) -> list[LimitCheck]:
    """A check for each limit. A figure that leaves layers out meets none."""
    whole = {"time": not cost.fallbacks, "RAM": cost.runnable}
    return [
        LimitCheck.of(resource, cost.amounts[resource], limit, whole=whole.get(resource, True))
        for resource, limit in limits.items()
    ]


class Meter:
    """Measures networks on one device, against one baseline."""

    def __init__(
        self, baseline: Workload, network: Network, suffix: str, budget: Budget, progress: Progress
    ) -> None:
        self._baseline, self._suffix, self._budget = baseline, suffix, budget
        self._first = profile(baseline, budget, progress)
        self.baseline = self._cost(self._first, network)

    def cost(self, workload: Workload, network: Network, progress: Progress) -> Cost:
        """The cost of a workload, whose file would hold ``network``.

        A clock's time is the baseline's first, scaled by the ratio of the two as they take turns.
        So a machine that speeds up or slows down during the search favours no candidate.
        """
        if self._first.estimated or not self._first.time_ms:
            return self._cost(profile(workload, self._budget, progress), network)
        found = compare(self._baseline, workload, self._budget, progress)
        cost, ratio = self._cost(found.after, network), found.difference.ratio
        return replace(cost, time_ms=self._first.time_ms * ratio) if ratio > 0 else cost

    def _cost(self, found: Profile, network: Network) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            try:
                save(network, Path(folder, f"candidate.{self._suffix}"))
            except ModelError as error:
                raise ModelError(f"it cannot be saved as .{self._suffix}: {error.fault}") from None
            file_bytes = sum(each.stat().st_size for each in Path(folder).iterdir())
        return Cost(
            found.time_ms,
            Usage.of(found).memory_bytes,
            file_bytes,
            total_macs(found.network),
            found.flash_bytes,
            len(found.fallbacks),
            found.runnable,
        )
