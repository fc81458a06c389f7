"""Timing runs on this machine."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import psutil

from atrous.engine.backends import find_backend
from atrous.engine.host import usable_cores
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.engine.timings.statistics import Timing, median_interval
from atrous.engine.workload import Workload
from atrous.schema.tensors import Array

_WARM_UP_RUNS = 2
_WARM_UP_SECONDS = 0.05
_TURN_SECONDS = 0.008  # short enough that both sides of a pair meet the same load
_LONGEST_TURN = 25  # runs
_CACHE_SECONDS = 0.02  # a longer run does not notice what the other workload left in the caches
_SETTLED_ROUNDS = 12  # fewer can agree by luck
_MOST_STEP_SAMPLES = 4_000_000  # bounds the memory, whatever the number of runs
_MOST_TRACED_TURNS = 30
_PROGRESS_STEPS = 1000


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

    def watch_cores(self, threads: int) -> Callable[[], bool]:
        """A test of whether, from now on, other work has left these threads too few cores."""
        start, spare = self.now(), self.spare_core_seconds()

        def starved() -> bool:
            elapsed = self.now() - start
            wanted = 0.75 * min(threads, usable_cores()) * elapsed
            # Systems count idle time in hundredths of a second.
            return elapsed > 0.1 and self.spare_core_seconds() - spare < wanted

        return starved


@runtime_checkable
class Traced(Protocol):
    """A program whose steps cannot be timed for free, and so are timed in runs of their own."""

    def trace_run(self, inputs: Sequence[Array]) -> None: ...

    def end_trace(self) -> Array:
        """The steps' seconds, with a row for each traced run."""


class Samples:
    """One workload's runs. They come in turns, of which comparisons take the best run."""

    def __init__(self, workload: Workload, machine: Machine) -> None:
        self.workload, self._now = workload, machine.now
        self.totals: list[float] = []
        self.turn_totals: list[float] = []
        self.turn_steps: list[Array] = []
        self.stable, self.starved = True, False
        self._steps: list[Array] = []
        program = workload.session.program
        self._on_host = find_backend(workload.config.backend).on_host
        self.threads = workload.session.threads if self._on_host else None
        self._traced = program if isinstance(program, Traced) else None
        self._traced_turns = 0

    def warm_up(self, report: Callable[[], None]) -> float:
        """Run a few times untimed, and return roughly what a run takes."""
        report()
        self.workload.run()  # which may build kernels
        times: list[float] = []
        while len(times) < _WARM_UP_RUNS and sum(times) < 20 * _WARM_UP_SECONDS:
            report()
            times.append(self._timed_run())
        while sum(times) < _WARM_UP_SECONDS and len(times) < 15 * _WARM_UP_RUNS:
            times.append(self._timed_run())
        return min(times)

    def take_turn(self, runs: int, *, refill_caches: bool) -> None:
        program = self.workload.session.program
        if refill_caches or self._traced_turns:
            self.workload.run()
        totals, steps = [], []
        for _ in range(runs):
            totals.append(self._timed_run())
            if not self._traced:
                steps.append(program.step_seconds())
        self.totals += totals
        self.turn_totals.append(min(totals))
        if self._traced and self._traced_turns < _MOST_TRACED_TURNS:
            self._traced_turns += 1
            for _ in range(2):  # the first fills the caches
                self._traced.trace_run(self.workload.inputs)
        elif steps and len(self._steps) * len(steps[0]) < _MOST_STEP_SAMPLES:
            self._steps += steps
            self.turn_steps.append(np.min(steps, axis=0))

    def end_trace(self) -> None:
        if self._traced:
            runs = self._traced.end_trace()[-2 * self._traced_turns :]
            self._steps = self.turn_steps = list(runs[1::2])

    def profile(self) -> Profile:
        session = self.workload.session
        program, total = session.program, Timing.of(self.totals)
        timings = Timing.of_columns(np.array(self._steps))
        return Profile(
            network=session.network,
            total=total,
            steps=tuple(
                TimedStep(step.layers, step.kernel, step.kind, timing)
                for step, timing in zip(program.steps, timings, strict=True)
            ),
            removed=program.removed,
            backend=session.backend,
            device=program.device,
            threads=self.threads,
            on_host=self._on_host,
            busy=self.starved or _erratic(total),
            stable=self.stable,
            activation_bytes=program.activation_bytes,
            notes=program.notes,
        )

    def _timed_run(self) -> float:
        session, inputs = self.workload.session, self.workload.inputs
        start = self._now()
        session.run(inputs)
        return self._now() - start


def _erratic(total: Timing) -> bool:
    return total.runs >= 5 and total.spread_ms > max(0.3 * total.median_ms, 0.05)


class LocalSource(TimingSource):
    """Times a workload's session by this machine's clock."""

    def __init__(self, machine: Machine | None = None) -> None:
        self._machine = machine or Machine()

    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        series = _take_samples(workloads, budget, progress, self._machine)
        return [Measurement(each.profile(), each.turn_totals, each.turn_steps) for each in series]

    def prepare(self, workload: Workload) -> None:
        workload.run()


def _take_samples(
    workloads: Sequence[Workload], budget: Budget, progress: Progress, machine: Machine
) -> list[Samples]:
    """Give one workload, or two, turn after turn. Two swap places every round."""
    progress(0, 0, "Planning")
    series = [Samples(workload, machine) for workload in workloads]
    slowest = max(each.warm_up(lambda: progress(0, 0, "Warming up")) for each in series)
    turn = int(np.clip(_TURN_SECONDS / max(slowest, 1e-9), 1, _LONGEST_TURN))
    if budget.runs:
        turn = min(turn, max(1, budget.runs // (2 * _SETTLED_ROUNDS)))
    paired = len(series) > 1
    least_rounds = 8 if paired else 3
    start = machine.now()
    starved = machine.watch_cores(max(each.threads or 1 for each in series))
    rounds, next_check, elapsed, done, settled = 0, _SETTLED_ROUNDS, 0.0, 0.0, False
    while done < 1 and not settled:
        progress(int(done * _PROGRESS_STEPS), _PROGRESS_STEPS, "Measuring")
        runs = min(turn, budget.runs - len(series[0].totals)) if budget.runs else turn
        for each in series[:: -1 if rounds % 2 else 1]:
            each.take_turn(runs, refill_caches=paired and slowest < _CACHE_SECONDS)
        rounds, elapsed = rounds + 1, machine.now() - start
        if budget.runs:
            done = len(series[0].totals) / budget.runs
        else:
            done = min(elapsed / budget.seconds, rounds / least_rounds)
            if rounds >= next_check and elapsed >= budget.least_seconds:
                next_check = rounds + 1 + rounds // 8
                # Without a core of their own, runs last whole time slices, and so look steady.
                settled = _is_settled(series, budget.precision) and not starved()
    busy = starved()
    for each in series:
        each.end_trace()
        each.stable, each.starved = _is_settled(series, budget.precision), busy
    return series


def _is_settled(series: Sequence[Samples], precision: float) -> bool:
    """Whether a lone workload's median is known well enough, or the ratio of two."""
    first, *others = series
    figures = np.divide(others[0].turn_totals, first.turn_totals) if others else first.totals
    low, high = median_interval(figures, 0.95)
    return bool(high - low <= 2 * precision * np.median(figures))
