"""From an edit to its shapes and problems, the cost of rewrites, and what a history holds."""

import statistics
import time
import tracemalloc

from atrous.schema import load
from atrous.schema.diagnosis import find_problems
from atrous.schema.edits import commands
from atrous.schema.edits.references import reference
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.layout.convert import convert_layout
from benchmarks.targets import report
from support.graphs import residual
from support.networks import small_classifier
from support.shared import MODELS

DEEPLAB = MODELS / "deeplabv3_257_f32-armnn.armnn"


def milliseconds(network, make_step, repeats=9):
    """Each step is applied to the result of the last, as in the window."""
    times = []
    for count in range(repeats):
        step = make_step(network, count)
        start = time.perf_counter()
        network = step.apply(network)
        find_problems(network)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def first_convolution(network):
    layers = (each for each in network.listed if isinstance(each.op, Convolution))
    return reference(network, next(layers).id)


def dilate(network, count):
    return commands.SetParameters((first_convolution(network),), (f"dilation={2 + count % 3}",))


def restride(network, count):
    return commands.SetParameters((first_convolution(network),), (f"stride={1 + count % 2}",))


def resize(network, count):
    size = network.inputs[0].shape[1] + 16
    return commands.SetInputShapes((f"1,{size},{size},{network.inputs[0].shape[3]}",))


def switch(network, count):
    return commands.SetParameters(
        (first_convolution(network),), (f"layout={list(Layout)[1 - count % 2]}",)
    )


def insert(network, count):
    return commands.Insert("ReLu", first_convolution(network))


EDITS = {
    "dilation": dilate,
    "stride": restride,
    "input size": resize,
    "one layer's layout": switch,
    "insert a layer": insert,
}


def weights(network):
    return {
        id(each.op.value): each.op.value for each in network.order if isinstance(each.op, Constant)
    }


def history(network):
    own = weights(network)
    tracemalloc.start()
    kept = [network]
    for count in range(1000):
        kept.append(dilate(kept[-1], count).apply(kept[-1]))
        find_problems(kept[-1])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    copies = {key: value for each in kept for key, value in weights(each).items() if key not in own}
    report(
        "1,000 undo steps: weights copied",
        sum(e.nbytes for e in copies.values()) / 1e6,
        "MB",
        at_most=0,
    )
    report("1,000 undo steps: all else that they hold", held / 1e6, "MB")


def main():
    model = load(DEEPLAB) if DEEPLAB.exists() else small_classifier()
    name = "DeepLab" if DEEPLAB.exists() else "small classifier"
    for title, network, limit in ((name, model, 50), ("2,000 layers", residual(2000), 100)):
        for edit, make_step in EDITS.items():
            figure = milliseconds(network, make_step)
            report(f"From an edit to shapes: {edit}", figure, "ms", column=title, at_most=limit)
    for layers in (200, 2000, 20000):
        network = residual(layers)
        network.require_valid()
        start = time.perf_counter()
        convert_layout(network, Layout.NCHW)
        report(
            f"Converting the layout of {layers:,} layers", 1e3 * (time.perf_counter() - start), "ms"
        )
    history(model)


if __name__ == "__main__":
    main()
