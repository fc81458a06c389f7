"""What edits are compared with."""

from dataclasses import dataclass

from atrous.app.jobs import Job
from atrous.app.profiler.feed import Feed
from atrous.app.profiler.run_queue import RunQueue
from atrous.engine.profiling.sources import timing_source
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.ir.network import Network


@dataclass(eq=False)
class Baseline:
    """The network and configuration that edits are timed against."""

    network: Network
    config: RunConfig
    pinned: bool = False  # if not, it follows the choice of backend, device and threads
    workload: Workload | None = (
        None  # once it is prepared; it keeps its plan for the next comparison
    )

    def ready(self, queue: RunQueue, feed: Feed, job: Job) -> Workload:
        """Its workload, prepared for timing. Call it on a worker, in its turn."""
        if self.workload:
            job.on_cancel(self.workload.cancel)
        else:
            inputs = feed.arrays_or_random(self.network)
            workload = queue.workload(job, self.network, self.config, inputs, timed_only=True)
            job(0, 0, "Planning")
            timing_source(self.config).prepare(workload, job)
            self.workload = workload
        return self.workload
