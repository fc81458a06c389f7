"""The ``tflite-micro`` backend: the arena that a microcontroller needs, and what it cannot run.

It gives no time: the library's kernels on this machine say nothing about a microcontroller's.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from atrous.engine.backends.runtimes import micro_check
from atrous.engine.backends.runtimes.child_process import run_tool
from atrous.engine.memory import live_bytes
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.profiling.sources.static_export import Tool
from atrous.engine.program import Progress
from atrous.engine.timings.profile import Profile
from atrous.engine.timings.statistics import NO_TIMING
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.errors import ModelError

_SPARE_BYTES = 2**24  # in the trial arena, for the library's own records
_LARGEST_ARENA = 2**31 - 1  # its planner counts in 32 bits


class _Trial(NamedTuple):
    arena_bytes: int | None
    refused: dict[int, str]  # the reasons, by operator


_MICRO = Tool[_Trial]()


@dataclass(frozen=True)
class MicroSource(TimingSource):
    """Loads and runs each workload once in tflite-micro, in a child process."""

    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        return [Measurement(_size(each, progress)) for each in workloads]

    def prepare(self, workload: Workload, progress: Progress) -> None:
        _size(workload, progress)


def timing_source(config: RunConfig) -> TimingSource:
    return MicroSource()


def devices() -> list[str]:
    return [f"version {metadata.version('tflite-micro')}"]


def _size(workload: Workload, progress: Progress) -> Profile:
    network = workload.network
    room = min(4 * max(live_bytes(network).values(), default=0) + _SPARE_BYTES, _LARGEST_ARENA)
    export, trial = _MICRO.ask(network, None, partial(_try, room=room, progress=progress))
    return Profile(
        network,
        NO_TIMING,
        (),
        frozenset(),
        workload.config.backend,
        devices()[0],
        place="as built for this machine",
        memory_bytes=trial.arena_bytes,
        flash_bytes=export.file_bytes,
        fallbacks=export.fallbacks(trial.refused),
        runnable=not trial.refused,
    )


def _try(model: Path, room: int, progress: Progress) -> _Trial:
    command = [micro_check.__file__, str(model), str(room)]
    status, log = run_tool(command, partial(progress, 0, 0, "Running in tflite-micro"))
    last_line = log.strip().rpartition("\n")[2]
    found: dict[str, Any] = {"error": last_line} if status else json.loads(last_line)
    if "arena" not in found and not found.get("refused"):
        raise ModelError(f"tflite-micro cannot run this network: {found['error']}")
    refused = {int(index): reason for index, reason in found.get("refused", {}).items()}
    return _Trial(found.get("arena"), refused)
