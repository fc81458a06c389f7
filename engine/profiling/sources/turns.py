"""Timing runs in turns until the figures settle, wherever those runs take place."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from atrous.engine.profiling.sources.source import Budget, EarlyFigures, Measurement
from atrous.engine.program import Cancelled, Progress, Step
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.engine.timings.statistics import FEW_SAMPLES, Timing, median_interval
from atrous.schema.errors import ModelError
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


class Runner(ABC):
    """One workload, ready to be run and timed."""

    is_traced: bool  # its steps cannot be timed for free, and so are timed in runs of their own
    goes_cold = False  # it waits between turns, even with no other workload

    @abstractmethod
    def time_runs(self, runs: int, untimed: int = 0) -> tuple[list[float], list[Array]]:
        """After the untimed runs, each run's seconds and, unless it is traced, its steps'."""

    @abstractmethod
    def trace_runs(self, runs: int) -> None:
        """Run it under its profiler."""

    @abstractmethod
    def end_trace(self) -> Array:
        """The steps' seconds, with a row for each traced run."""

    @abstractmethod
    def is_starved(self) -> bool:
        """Whether other work has left it too few cores."""

    @abstractmethod
    def profile(self, total: Timing, steps: Sequence[Timing]) -> Profile:
        """The profile that has these timings."""


def timed_steps(steps: Sequence[Step], timings: Sequence[Timing]) -> tuple[TimedStep, ...]:
    """Steps with their timings."""
    return tuple(
        TimedStep(step.layers, step.kernel, step.kind, timing, step.guessed)
        for step, timing in zip(steps, timings, strict=True)
    )


def too_few_cores(spare_core_seconds: float, seconds: float, threads: int) -> bool:
    """Whether other work left these threads under three quarters of their time."""
    # Systems count idle time in hundredths of a second.
    return seconds > 0.1 and spare_core_seconds < 0.75 * threads * seconds


class _Samples:
    """One workload's runs. They come in turns, of which comparisons take the best run."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.totals: list[float] = []
        self.turn_totals: list[float] = []
        self._turn_steps: list[Array] = []
        self._steps: list[Array] = []
        self._traced_turns = 0

    def warm_up(self, seconds: float, report: Callable[[], None]) -> float:
        """Run a few times, and return roughly what a run takes."""
        report()
        self.runner.time_runs(0, untimed=1)  # which may build kernels
        times: list[float] = []
        while len(times) < _WARM_UP_RUNS and sum(times) < 20 * _WARM_UP_SECONDS:
            report()
            times += self.runner.time_runs(1)[0]
        more = min((seconds - sum(times)) / max(min(times), 1e-9), 14 * _WARM_UP_RUNS)
        return min(times + (self.runner.time_runs(int(more))[0] if more >= 1 else []))

    def take_turn(self, runs: int, *, refill_caches: bool) -> None:
        totals, steps = self.runner.time_runs(runs, int(refill_caches))
        self.totals += totals
        self.turn_totals.append(min(totals))
        if self.runner.is_traced and self._traced_turns < _MOST_TRACED_TURNS:
            self._traced_turns += 1
            self.runner.trace_runs(2)  # the first fills the caches
        elif steps and len(self._steps) * len(steps[0]) < _MOST_STEP_SAMPLES:
            self._steps += steps
            self._turn_steps.append(np.min(steps, axis=0))

    def end_trace(self) -> None:
        turns, self._traced_turns = self._traced_turns, 0
        if turns:
            self._steps = self._turn_steps = list(self.runner.end_trace()[-2 * turns :][1::2])

    def measurement(self, *, busy: bool, stable: bool) -> Measurement:
        total = Timing.of(self.totals)
        steps = Timing.of_columns(np.array(self._steps)) if self._steps else []
        erratic = total.runs >= 5 and total.spread_ms > max(0.3 * total.median_ms, 0.05)
        profile = replace(self.runner.profile(total, steps), busy=busy or erratic, stable=stable)
        return Measurement(profile, self.turn_totals, self._turn_steps)


def take_turns(
    runners: Sequence[Runner],
    budget: Budget,
    progress: Progress,
    now: Callable[[], float],
    on_early: EarlyFigures | None = None,
) -> list[Measurement]:
    """Give one workload, or two, turn after turn. Two swap places every round."""
    series = [_Samples(each) for each in runners]
    has_steps = not any(each.is_traced for each in runners)  # a trace gives them at its end
    try:
        for rounds in _take_rounds(series, budget, progress, now):
            if on_early and has_steps and rounds == FEW_SAMPLES:
                on_early([each.measurement(busy=False, stable=False) for each in series])
    except BaseException:
        for each in series:  # a profiler holds a process or memory until its trace ends
            with suppress(Cancelled, ModelError):
                each.end_trace()
        raise
    busy = any(each.is_starved() for each in runners)
    for each in series:
        each.end_trace()
    stable = _is_settled(series, budget.precision)
    return [each.measurement(busy=busy, stable=stable) for each in series]


def _take_rounds(
    series: Sequence[_Samples], budget: Budget, progress: Progress, now: Callable[[], float]
) -> Iterator[int]:
    """Yields the number of rounds so far, before each round."""
    warm_up = min(_WARM_UP_SECONDS, budget.seconds / 40)
    slowest = max(each.warm_up(warm_up, lambda: progress(0, 0, "Warming up")) for each in series)
    turn = int(np.clip(_TURN_SECONDS / max(slowest, 1e-9), 1, _LONGEST_TURN))
    if budget.runs:
        turn = min(turn, max(1, budget.runs // (2 * _SETTLED_ROUNDS)))
    runners, paired = [each.runner for each in series], len(series) > 1
    disturbed = paired or runners[0].goes_cold or runners[0].is_traced
    least_rounds, start = 8 if paired else 3, now()
    rounds, next_check, done, settled = 0, _SETTLED_ROUNDS, 0.0, False
    while done < 1 and not settled:
        yield rounds
        progress(int(done * _PROGRESS_STEPS), _PROGRESS_STEPS, "Measuring")
        runs = min(turn, budget.runs - len(series[0].totals)) if budget.runs else turn
        for each in series[:: -1 if rounds % 2 else 1]:
            each.take_turn(runs, refill_caches=disturbed and slowest < _CACHE_SECONDS)
        rounds, elapsed = rounds + 1, now() - start
        if budget.runs:
            done = len(series[0].totals) / budget.runs
        else:
            done = min(elapsed / budget.seconds, rounds / least_rounds)
            if rounds >= next_check and elapsed >= budget.least_seconds:
                next_check = rounds + 1 + rounds // 8
                # Without a core of their own, runs last whole time slices, and so look steady.
                starved = any(each.is_starved() for each in runners)
                settled = _is_settled(series, budget.precision) and not starved


def _is_settled(series: Sequence[_Samples], precision: float) -> bool:
    """Whether a lone workload's median is known well enough, or the ratio of two."""
    first, *others = series
    figures = np.divide(others[0].turn_totals, first.turn_totals) if others else first.totals
    low, high = median_interval(figures, 0.95)
    return bool(high - low <= 2 * precision * np.median(figures))
