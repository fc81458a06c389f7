"""What edits are compared with."""

from dataclasses import dataclass

from atrous.app.jobs import Job
from atrous.app.profiler.bench import Bench
from atrous.app.profiler.feed import Feed
from atrous.engine.profiling.subject import Setup, Subject
from atrous.schema.network import Network


@dataclass(eq=False)
class Baseline:
    network: Network
    setup: Setup
    pinned: bool = False  # if not, it follows the choice of backend, device and threads
    subject: Subject | None = None  # once it has run; it keeps its plan for the next comparison

    def ready(self, bench: Bench, feed: Feed, job: Job) -> Subject:
        """On a worker, in its turn."""
        if self.subject:
            job.on_cancel(self.subject.cancel)
        else:
            inputs = feed.arrays_or_random(self.network)
            subject = bench.subject(job, self.network, self.setup, inputs)
            job(0, 0, "Planning")
            subject.run()
            self.subject = subject
        return self.subject
