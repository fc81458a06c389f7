"""Timing runs on a board. Its clock takes the times; this machine only says whose turn it is."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from atrous.engine.backends import BACKENDS, find_backend
from atrous.engine.backends.runtimes.board import check_board, connect
from atrous.engine.backends.runtimes.probe.model import ProbedModel
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.profiling.sources.turns import Runner, take_turns, timed_steps, too_few_cores
from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile
from atrous.engine.timings.statistics import Timing
from atrous.engine.timings.trace import Trace
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array


@dataclass(frozen=True)
class BoardSource(TimingSource):
    """One Python on one board. Its workloads can take turns, even in different runtimes."""

    host: str
    python: str

    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        report = _Repeatable(progress)
        runners = [_BoardRunner(each, side, report) for side, each in enumerate(workloads)]
        return take_turns(runners, budget, report, time.perf_counter)

    def prepare(self, workload: Workload, progress: Progress) -> None:
        _BoardRunner(workload, 0, _Repeatable(progress)).time_runs(0, untimed=1)


class _Repeatable:
    """A progress function whose last report can be made again, so that a wait can be cancelled."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._last = progress, (0, 0, "")

    def __call__(self, done: int, total: int, doing: str) -> None:
        self._last = done, total, doing
        self.repeat()

    def repeat(self) -> None:
        self._progress(*self._last)


class _BoardRunner(Runner):
    goes_cold = True

    def __init__(self, workload: Workload, side: int, progress: _Repeatable) -> None:
        self._workload, config = workload, workload.config
        assert config.board
        self._board = board = config.board
        format_name = _format_for(workload.config)
        self._info = check_board(board, progress, needs=format_name)
        self._title = self._info.runtimes[format_name]
        self._threads = config.threads or self._info.cores
        self._waiting = progress.repeat
        self._connection = connect(board)
        options: dict[str, dict[str, object]] = {
            "tflite": {"delegate": board.delegate, "delegate_options": board.delegate_options},
            "onnx": {"provider": board.provider},
        }
        self._model = ProbedModel(
            self._connection,
            workload.network,
            format_name,
            workload.inputs,
            progress,
            threads=self._threads,
            options=options[format_name],
            side=side,
        )
        progress(0, 0, f"Loading the model on {board.host}")
        self.is_traced = not (format_name == "tflite" and board.delegate)
        self._trace = Trace(notes=("LiteRT's profiler cannot load an external delegate.",))
        self._remark, self._spare, self._elapsed = "", 0.0, 0.0

    def time_runs(self, runs: int, untimed: int = 0) -> tuple[list[float], list[Array]]:
        reply = self._model.run(untimed, runs, self._waiting)
        if runs:
            self._spare += reply["spare"]
            self._elapsed += reply["elapsed"]
        self._remark = reply["remark"]
        return reply["seconds"], []

    def trace_runs(self, runs: int) -> None:
        self._model.trace_runs(runs, self._waiting)

    def end_trace(self) -> Array:
        self._trace = self._model.end_trace(self._waiting)
        return self._trace.seconds

    def is_starved(self) -> bool:
        return too_few_cores(self._spare, self._elapsed, min(self._threads, self._info.cores))

    def profile(self, total: Timing, steps: Sequence[Timing]) -> Profile:
        host, notes = self._board.host, self._trace.notes
        if reason := self._connection.ask(self._waiting, do="throttling")["reason"]:
            notes = (f"The processor of {host} is throttled: {reason}.", *notes)
        return Profile(
            self._workload.network,
            total,
            timed_steps(self._trace.steps, steps),
            self._trace.removed,
            self._workload.config.backend,
            ", ".join(filter(None, (self._info.cpu, self._title, self._remark))),
            self._threads,
            place=f"on {host}",
            notes=notes,
        )


def _format_for(config: RunConfig) -> str:
    format_name = find_backend(config.backend).exports
    if format_name is None:
        able = " or ".join(name for name, each in BACKENDS.items() if each.exports)
        raise ModelError(f"a board needs the backend {able}, not {config.backend}")
    if config.methods:
        raise ModelError(
            f"{RUNTIMES[format_name].name} chooses its own methods: none can be forced"
        )
    return format_name
