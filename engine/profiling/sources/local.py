"""Timing runs on this machine."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

import psutil

from atrous.engine.backends import find_backend
from atrous.engine.host import usable_cores
from atrous.engine.profiling.sources.source import Budget, EarlyFigures, Measurement, TimingSource
from atrous.engine.profiling.sources.turns import Runner, take_turns, timed_steps, too_few_cores
from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile
from atrous.engine.timings.statistics import Timing
from atrous.engine.workload import Workload
from atrous.schema.tensors import Array


class Machine:
    """The clocks that measuring reads."""

    def now(self) -> float:
        return time.perf_counter()

    def spare_core_seconds(self) -> float:
        """Processor time, since some moment, that this process either used or could have had."""
        cores = psutil.cpu_times(percpu=True)
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
        idle: float = sum(core.idle for index, core in enumerate(cores) if index in usable)
        return idle + time.process_time()


@runtime_checkable
class Traced(Protocol):
    """A program whose steps cannot be timed for free, and so are timed in runs of their own."""

    def trace_run(self, inputs: Sequence[Array]) -> None: ...

    def end_trace(self) -> Array:
        """The steps' seconds, with a row for each traced run."""


class LocalSource(TimingSource):
    """Times a workload's session by this machine's clock."""

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or Machine()

    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        return self.measure_early(workloads, budget, progress, None)

    def measure_early(
        self,
        workloads: Sequence[Workload],
        budget: Budget,
        progress: Progress,
        on_early: EarlyFigures | None,
    ) -> list[Measurement]:
        progress(0, 0, "Planning")
        watch = _CoreWatch(self._machine)
        runners = [_LocalRunner(each, self._machine, watch) for each in workloads]
        return take_turns(runners, budget, progress, self._machine.now, on_early)

    def prepare(self, workload: Workload, progress: Progress) -> None:
        workload.run()


class _CoreWatch:
    """How much processor time other work leaves, apart from the times when it is paused."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.restart()

    def restart(self) -> None:
        self._start, self._spare = self._machine.now(), self._machine.spare_core_seconds()

    @contextmanager
    def paused(self) -> Iterator[None]:
        spare, seconds = self._so_far()
        yield
        self.restart()
        self._start, self._spare = self._start - seconds, self._spare - spare

    def is_starved(self, threads: int) -> bool:
        return too_few_cores(*self._so_far(), min(threads, usable_cores()))

    def _so_far(self) -> tuple[float, float]:
        return self._machine.spare_core_seconds() - self._spare, self._machine.now() - self._start


class _LocalRunner(Runner):
    def __init__(self, workload: Workload, machine: Machine, watch: _CoreWatch) -> None:
        self._workload, self._session = workload, workload.session
        self._now, self._watch = machine.now, watch
        self._on_host = find_backend(workload.config.backend).on_host
        self._threads = self._session.threads if self._on_host else None
        self.is_traced = isinstance(self._session.program, Traced)

    def time_runs(self, runs: int, untimed: int = 0) -> tuple[list[float], list[Array]]:
        session, inputs = self._session, self._workload.inputs
        for _ in range(untimed):
            session.run(inputs)
        if not runs:  # planning and compiling use one core, whatever else goes on
            self._watch.restart()
        totals, steps = [], []
        for _ in range(runs):
            start = self._now()
            session.run(inputs)
            totals.append(self._now() - start)
            if not self.is_traced:
                steps.append(session.program.step_seconds())
        return totals, steps

    def trace_runs(self, runs: int) -> None:
        with self._watch.paused():  # a profiler in a child process would count as other work
            for _ in range(runs):
                self._traced.trace_run(self._workload.inputs)

    def end_trace(self) -> Array:
        return self._traced.end_trace()

    def is_starved(self) -> bool:
        return self._watch.is_starved(self._threads or 1)

    def profile(self, total: Timing, steps: Sequence[Timing]) -> Profile:
        session, program = self._session, self._session.program
        return Profile(
            network=session.network,
            total=total,
            steps=timed_steps(program.steps, steps),
            removed=program.removed,
            backend=session.backend,
            device=program.device,
            threads=self._threads,
            on_host=self._on_host,
            activation_bytes=program.activation_bytes,
            notes=program.notes,
        )

    @property
    def _traced(self) -> Traced:
        assert isinstance(self._session.program, Traced)
        return self._session.program
