"""The two things that the Accuracy panel compares."""

from dataclasses import dataclass, replace

from atrous.app.jobs import Job
from atrous.app.profiler import Profiler
from atrous.app.profiler.feed import Feed
from atrous.app.profiler.run_queue import RunQueue
from atrous.engine.accuracy.labels import Labels
from atrous.engine.session import require_runnable
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.ir.network import Network


@dataclass(frozen=True)
class Reference:
    """What "before" is: another file, this network on another backend, or else the baseline."""

    title: str = "Baseline"
    network: Network | None = None
    backend: str | None = None


@dataclass(frozen=True)
class Side:
    """A network, and how it is run."""

    title: str
    network: Network
    config: RunConfig


@dataclass(frozen=True, eq=False)
class Sides:
    """A snapshot of both sides, which a worker can use while the user goes on editing."""

    before: Side | None  # None if there is nothing that differs
    after: Side
    feed: Feed
    labels: Labels | None
    queue: RunQueue

    @classmethod
    def of(cls, profiler: Profiler, reference: Reference) -> "Sides":
        network, config, baseline = profiler.document.network, profiler.config, profiler.baseline
        before, title = None, "Now"
        if reference.network:
            before = Side(reference.title, reference.network, replace(config, methods={}))
            title = profiler.document.name
        elif reference.backend:
            other = RunConfig(reference.backend, config.threads)
            before, title = Side(reference.backend, network, other), config.backend
        elif baseline:
            before = Side(reference.title, baseline.network, baseline.config)
        if before and (before.network, before.config) == (network, config):
            before = None
        after = Side(title, network, config)
        return cls(before, after, profiler.feed, profiler.data.labels, profiler.queue)

    @property
    def key(self) -> tuple[object, ...]:
        return self.before, self.after, self.feed, self.labels

    @property
    def both(self) -> list[Side]:
        return [self.before, self.after] if self.before else [self.after]

    def workloads(self, job: Job) -> list[Workload]:
        """One for each of ``both``, on the same input."""
        for side in self.both:
            require_runnable(side.network)
        inputs = [self.feed.arrays_for(self.after.network)]
        if self.before:
            inputs = list(self.feed.arrays_for_both(self.before.network, self.after.network))
        return [
            self.queue.workload(job, side.network, side.config, arrays)
            for side, arrays in zip(self.both, inputs, strict=True)
        ]
