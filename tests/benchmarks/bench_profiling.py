"""Can the profiler be believed? Its sums, its own cost, its verdicts, and its speed when live.

Usage: python -m benchmarks profiling [TRIALS]
"""

import gc
import statistics
import sys
import time
import timeit

import psutil

from atrous.engine import profiling
from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.sources.source import LIVE, Budget
from atrous.engine.timings.statistics import Verdict
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import load
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from benchmarks.targets import report
from support.networks import SeededBuilder
from support.shared import MODELS

NAMES = ["mobilenet_v2_f32.tflite", "mobilenet_v2_int8.tflite", "deeplabv3_257_f32-armnn.armnn"]
TRIALS = int(sys.argv[1]) if sys.argv[1:] else 100
LIVE_EDITS = 10 * TRIALS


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
    for _ in range(15):
        profile = profiling.profile(workload, Budget(runs=20))
        bare = bare_milliseconds(workload, 20)
        sums.append(profile.steps_ms / profile.total.median_ms)
        clocks.append(profile.total.median_ms / bare)
        readings.append(bare_milliseconds(workload, 20, program.step_seconds) / bare)
    # The engine's clocks cannot be switched off. Each costs less than one read from Python.
    read_ms = min(timeit.repeat(time.perf_counter_ns, number=1000, repeat=5))
    reads = 2 * len(program._linked.call_steps) / threads
    added = 100 * (statistics.median(readings) - 1 + reads * read_ms / bare)
    what = f"{name.partition('.')[0]}, {threads} thread{'s' * (threads > 1)}"
    report(f"{what}: steps / total", statistics.median(sums), at_least=0.95, at_most=1.05)
    report(f"{what}: total / outside clock", statistics.median(clocks), at_least=0.9, at_most=1.1)
    report(f"{what}: timing adds", added, "%", at_most=2)


def blocks(count):
    """Equal inverted bottlenecks, so that 11 are a tenth more work than 10."""
    net = SeededBuilder()
    x = net.input((1, 28, 28, 32))
    for _ in range(count):
        x = net.relu6(net.conv(x, 32, 192, 1))
        x = net.conv(net.relu6(net.depthwise(x, 192)), 192, 32, 1)
    return net.returning(x)


def bench_verdicts(mobilenet):
    for what, before, after, verdict, least in (
        ("MobileNetV2 against itself", mobilenet, mobilenet, Verdict.WITHIN_NOISE, 95),
        ("10 blocks against themselves", blocks(10), blocks(10), Verdict.WITHIN_NOISE, 95),
        ("11 blocks against 10", blocks(10), blocks(11), Verdict.SLOWER, 90),
    ):
        found = [compare(Workload(before), Workload(after), LIVE) for _ in range(TRIALS)]
        right = sum(each.difference.verdict is verdict for each in found)
        report(f"{what}: {verdict}", 100 * right / TRIALS, "%", at_least=least)
        if before is after:
            rows = [row.difference.verdict is verdict for each in found for row in each.rows]
            report(f"{what}: steps {verdict}", 100 * statistics.fmean(rows), "%")


def live_edits(baseline, count, budget):
    """Edit after edit, as in the window, but with no history kept. Yields what each took."""
    network = baseline.network
    layers = [each.id for each in network.listed if isinstance(each.op, DepthwiseConvolution2d)]
    for index in range(count):
        start = time.perf_counter()
        network = set_parameters(network, layers[index % len(layers)], dilation=1 + index % 3)
        compare(baseline, Workload(network, baseline.config, baseline.inputs), budget)
        yield time.perf_counter() - start


def resident_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def bench_live(mobilenet):
    baseline = Workload(mobilenet)
    baseline.run()
    report(
        "MobileNetV2: edit to verdict, worst of 10",
        max(live_edits(baseline, 10, LIVE)),
        "s",
        at_most=1.5,
    )
    list(live_edits(baseline, LIVE_EDITS // 10, Budget(runs=2)))
    settled = resident_megabytes()
    list(live_edits(baseline, LIVE_EDITS, Budget(runs=2)))
    growth = resident_megabytes() - settled
    report(f"MobileNetV2: memory gained over {LIVE_EDITS:,} live edits", growth, "MB", at_most=20)


if __name__ == "__main__":
    if not MODELS.is_dir():
        print("Skipped: ../shared is absent.")
        sys.exit()
    for name in NAMES:
        for threads in (1, 2):
            bench_accuracy(name, threads)
    mobilenet = load(MODELS / NAMES[0])
    bench_verdicts(mobilenet)
    bench_live(mobilenet)
