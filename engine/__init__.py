"""Running a network. ``profiling``, ``accuracy`` and ``export`` build on this."""

from atrous.engine.backends import BACKENDS, choose_method, list_devices
from atrous.engine.backends.runtimes.board import Board, BoardInfo, check_board
from atrous.engine.backends.runtimes.vela import VelaOptions
from atrous.engine.inputs import (
    read_inputs,
    sample_inputs,
    write_outputs,
)
from atrous.engine.memory import footprint
from atrous.engine.preprocessing import NORMALIZATIONS, RESIZINGS, Normalization, Preprocessing
from atrous.engine.program import Cancelled, Progress
from atrous.engine.session import Session, require_runnable
from atrous.engine.workload import RunConfig, Workload

__all__ = [
    "BACKENDS",
    "NORMALIZATIONS",
    "RESIZINGS",
    "Board",
    "BoardInfo",
    "Cancelled",
    "Normalization",
    "Preprocessing",
    "Progress",
    "RunConfig",
    "Session",
    "VelaOptions",
    "Workload",
    "check_board",
    "choose_method",
    "footprint",
    "list_devices",
    "read_inputs",
    "require_runnable",
    "sample_inputs",
    "write_outputs",
]
