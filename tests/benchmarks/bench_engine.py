"""The cpu backend against itself: dilation, layout, threads, planning, memory and Cancel.

python -m benchmarks engine [dilation|layout|threads|planning|cancel|start ...]
"""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from atrous.engine import Cancelled, Session
from atrous.engine.host import usable_cores
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.schema import load
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.builder import Builder
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.geometry import NCHW_TO_NHWC, NHWC_TO_NCHW, Layout
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.passes.layout.convert import convert_layout
from benchmarks.peers import interleaved
from benchmarks.targets import report
from support.networks import SeededBuilder
from support.shared import MODELS

RATES = (2, 3, 4, 6, 8, 12, 18)


def runner(network, threads=1, **options):
    return functools.partial(
        Session(network, threads=threads, **options).run, sample_inputs(network)
    )


def fastest(runners, **how):
    return {name: times.min() for name, times in interleaved(runners, **how).items()}


def layer_timer(method, side, channels, rate, layout=Layout.NHWC):
    """Runs one layer and returns its own time.

    It stands between two others, since a caller's array may start in the middle of a vector.
    """
    net = SeededBuilder()
    x = net.add(Activation(), net.input(layout.shape(1, (side, side), channels)))
    settings = {"name": "subject", "dilation": (rate, rate), "layout": layout}
    is_depthwise = method == "depthwise"
    y = (
        net.depthwise(x, channels, **settings)
        if is_depthwise
        else net.conv(x, channels, channels, **settings)
    )
    network = net.returning(y)
    session = Session(network, threads=1, methods={"subject": method})
    own = [y.layer in step.layers for step in session.program.steps]
    inputs = sample_inputs(network)
    return lambda: session.run(inputs) and session.program.step_seconds()[own].sum()


def dilation():
    layers = [("depthwise", 33, 480), ("depthwise", 65, 96), ("direct", 33, 128), ("gemm", 33, 128)]
    for (method, side, channels), layout in itertools.product(
        [*layers, ("winograd", 65, 64)], Layout
    ):
        timers = [layer_timer(method, side, channels, rate, layout) for rate in (1, *RATES)]
        rounds = [[min(timer() for _ in range(3)) for timer in timers] for _ in range(20)]
        plain, *dilated = np.min(rounds, 0)
        ratios = np.array(dilated) / plain
        pairs = zip(RATES, ratios, strict=True)
        print("   ", "  ".join(f"{rate}: {ratio:.2f}" for rate, ratio in pairs))
        what = f"Dilated over plain, worst rate: {method}, {side}×{side}×{channels}"
        report(what, ratios.max(), "×", column=str(layout), at_most=1.15)
        if method == "direct":
            what = f"Rate {RATES[-1]} over plain: {method}, {side}×{side}×{channels}"
            report(what, ratios[-1], "×", column=str(layout))


def with_nchw_ends(network):
    """The whole network in NCHW, its inputs and outputs too."""
    builder = Builder(network)
    for layer in network.input_layers:
        shape = tuple(layer.op.shape[axis] for axis in NHWC_TO_NCHW)
        builder.update(layer.id, op=replace(layer.op, shape=shape))
        builder.redirect(layer.port(), builder.add(Transpose(NCHW_TO_NHWC), layer.port()))
    for layer, binding in zip(network.output_layers, network.outputs, strict=True):
        if len(binding.shape) == 4:
            builder.update(layer.id, inputs=(builder.add(Transpose(NHWC_TO_NCHW), *layer.inputs),))
    return convert_layout(builder.finish(), Layout.NCHW)


def layout():
    for name in ("mobilenet_v2_f32", "deeplabv3_257_f32", "mobilenet_v1_025_f32", "tiny_vww_int8"):
        network = load(MODELS / f"{name}.tflite")
        runners = {"NHWC": runner(network), "NCHW": runner(with_nchw_ends(network))}
        # On a busy machine, a run longer than a time slice is hardly ever left alone. The thread's
        # own clock leaves the others out, and short turns share the host's slow spells.
        times = fastest(runners, rounds=40, seconds=0.01, pause=0, clock=time.thread_time)
        report(f"NCHW over NHWC: {name}", times["NCHW"] / times["NHWC"], "×", at_most=1.1)


def threads():
    network, cores = load(MODELS / "mobilenet_v2_f32.tflite"), usable_cores()
    counts = sorted({1, 2, cores // 2 or 1, cores, 8 * cores})
    for count, best in fastest({each: runner(network, each) for each in counts}).items():
        report(f"MobileNetV2 on {count} thread{'s' * (count > 1)}, with {cores} cores", best, "ms")


def planning():
    for name in (
        "deeplabv3_257_f32-armnn.armnn",
        "mobilenet_v2_f32.tflite",
        "mobilenet_v2_int8.tflite",
    ):
        network = load(MODELS / name)
        session = Session(network)
        *_, layer = (each for each in network.order if isinstance(each.op, DepthwiseConvolution2d))
        seconds = []
        for rate in range(1, 10):
            start = time.perf_counter()
            Session(set_parameters(network, layer.id, dilation=(rate, rate)))
            seconds.append(time.perf_counter() - start)
        report(
            f"From an edit to a new plan: {Path(name).stem}",
            np.median(seconds) * 1000,
            "ms",
            at_most=150,
        )
        share = session.program.activation_bytes / max(live_bytes(network).values())
        report(
            f"Activation memory over the peak of live tensors: {Path(name).stem}",
            share,
            "×",
            at_most=1.25,
        )


def cancel():
    net = SeededBuilder()
    network = net.returning(net.conv(net.input((1, 400, 400, 256)), 256, 256, 5))
    session, inputs, delays = Session(network), sample_inputs(network), []
    for _ in range(5):
        asked = []
        timer = threading.Timer(
            0.1, lambda at=asked: (at.append(time.perf_counter()), session.cancel())
        )
        timer.start()
        try:
            session.run(inputs)
        except Cancelled:
            delays.append(time.perf_counter() - asked[0])
    report("Cancel inside one layer of 260 GMAC, worst of 5", max(delays) * 1000, "ms", at_most=50)


def start():
    runs = [
        ("First start, float", "deeplabv3_257_f32-armnn.armnn", 25),
        ("First start, 8-bit after that", "mobilenet_v2_int8.tflite", 25),
        ("Later start", "deeplabv3_257_f32-armnn.armnn", 3),
    ]
    with tempfile.TemporaryDirectory() as cache:
        for what, name, limit in runs:
            command = [sys.executable, "-m", "atrous.app", "profile", MODELS / name, "--runs", "3"]
            began = time.perf_counter()
            subprocess.run(
                command,
                env=os.environ | {"ATROUS_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            report(f"{what}: atrous profile", time.perf_counter() - began, "s", at_most=limit)


if __name__ == "__main__":
    for part in (dilation, layout, threads, planning, cancel, start):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
