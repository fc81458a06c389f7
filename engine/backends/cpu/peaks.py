"""This machine's measured limits, for the roofline."""

import functools
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels import address, probes
from atrous.engine.backends.cpu.kernels.probes import Probe
from atrous.engine.backends.cpu.kernels.target import DOT_DEPTH, LANES
from atrous.engine.backends.cpu.program import CpuProgram
from atrous.engine.backends.cpu.schedule import Schedule, aligned_bytes
from atrous.engine.planner import Plan
from atrous.engine.program import Step
from atrous.schema.ir.network import Network

_STEPS = 500_000
_STREAMED_BYTES = 128 << 20  # larger than most caches
_TRIES = 7


class Peaks(NamedTuple):
    """This CPU's measured rates of arithmetic and of memory traffic."""

    macs_per_second: float
    int8_macs_per_second: float
    bytes_per_second: float


@functools.cache
def measure_peaks(threads: int) -> Peaks:
    """The best of a few short runs, with all threads at once."""
    schedule = Schedule(threads)
    schedule.need_scratch(4096)
    for quantized in (False, True):
        schedule.begin(Step((), "arithmetic"))
        kernel = address(probes.arithmetic, quantized)
        rows = [[schedule.share(aligned_bytes(1024)) for _ in range(6)] for _ in range(threads)]
        tables = [schedule.table(np.array(each)) for each in rows]
        schedule.stage([[schedule.call(kernel, Probe(table, _STEPS))] for table in tables])
    schedule.begin(Step((), "stream"))
    share = _STREAMED_BYTES // threads // 4096 * 4096
    memory = aligned_bytes(share * threads)
    memory.fill(0)  # untouched pages would all be the same one
    starts = range(schedule.share(memory), memory.ctypes.data + memory.nbytes, share)
    schedule.stage(
        [[schedule.call(address(probes.stream), Probe(at, share // 4))] for at in starts]
    )

    program = CpuProgram(Network(), Plan([], [], [], {}), schedule)
    seconds = np.full(len(program.steps), np.inf)
    for _ in range(_TRIES):
        program.run([])
        seconds = np.minimum(seconds, program.step_seconds())
    macs = threads * _STEPS * probes.PRODUCTS * LANES
    return Peaks(*map(float, np.array([macs, macs * DOT_DEPTH, memory.nbytes]) / seconds[:3]))
