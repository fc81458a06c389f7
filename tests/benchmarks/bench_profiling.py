"""Can the profiler be believed? Its sums, its own cost and its verdicts.

Usage: python -m benchmarks profiling [TRIALS]
"""

import statistics
import sys
import time
import timeit
from functools import partial

from atrous.engine import profiling
from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.sources.source import LIVE, Budget
from atrous.engine.timings.statistics import Verdict
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import load
from benchmarks.targets import report
from support.networks import SeededBuilder
from support.shared import MODELS

NAMES = ["mobilenet_v2_f32.tflite", "mobilenet_v2_int8.tflite", "deeplabv3_257_f32-armnn.armnn"]
TRIALS = int(sys.argv[1]) if sys.argv[1:] else 100


def bare_milliseconds(workload, runs, between=lambda: None):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        workload.session.run(workload.inputs)
        times.append(time.perf_counter() - start)
        between()
    return statistics.median(times) * 1e3


def bench_accuracy(name, threads):
    workload = Workload(load(MODELS / name), RunConfig(threads=threads))
    program = workload.session.program
    sums, clocks, readings = [], [], []
    for _ in range(9):
        profile = profiling.profile(workload, Budget(runs=20))
        bare = bare_milliseconds(workload, 20)
        sums.append(profile.steps_ms / profile.total.median_ms)
        clocks.append(profile.total.median_ms / bare)
        readings.append(bare_milliseconds(workload, 20, program.step_seconds) / bare)
    # The engine's clocks cannot be switched off. Each costs less than one read from Python.
    read_ms = min(timeit.repeat(time.perf_counter_ns, number=1000, repeat=5))
    reads = 2 * len(program._linked.call_steps) / threads
    added = 100 * (statistics.median(readings) - 1 + reads * read_ms / bare)
    tell = partial(report, f"`{name.partition('.')[0]}`, {threads} thread{'s' * (threads > 1)}")
    tell(statistics.median(sums), column="Steps / total", at_least=0.95, at_most=1.05)
    tell(statistics.median(clocks), column="Total / outside clock", at_least=0.9, at_most=1.1)
    tell(added, "%", column="Timing adds", at_most=2)


def blocks(count):
    """Equal inverted bottlenecks, so that 21 are a twentieth more work than 20."""
    net = SeededBuilder()
    x = net.input((1, 28, 28, 32))
    for _ in range(count):
        x = net.relu6(net.conv(x, 32, 192, 1))
        x = net.conv(net.relu6(net.depthwise(x, 192)), 192, 32, 1)
    return net.returning(x)


def bench_verdicts(mobilenet):
    for what, before, after, verdict, least in (
        ("MobileNetV2 against itself", mobilenet, mobilenet, Verdict.WITHIN_NOISE, 99),
        ("21 equal blocks against 20", blocks(20), blocks(21), Verdict.SLOWER, 90),
    ):
        early = []
        final = [
            compare(Workload(before), Workload(after), LIVE, on_early=early.append)
            for _ in range(TRIALS)
        ]
        for column, found, target in (("First verdict", early, None), ("Final", final, least)):
            right = 100 * sum(each.difference.verdict is verdict for each in found) // len(found)
            report(f"{what}: *{verdict}*", right, "%", column=column, at_least=target)
            if before is after:
                rows = [row.difference.verdict is verdict for each in found for row in each.rows]
                report("The same, each step", 100 * statistics.fmean(rows), "%", column=column)


if __name__ == "__main__":
    if not MODELS.is_dir():
        print("Skipped: ../shared is absent.")
        sys.exit()
    for name in NAMES:
        for threads in (1, 2):
            bench_accuracy(name, threads)
    bench_verdicts(load(MODELS / NAMES[0]))
