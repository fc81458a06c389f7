"""The time and memory that it takes to quantize, prune and fit MobileNetV2.

The arguments choose parts, by the start of their names.
"""

import resource
import shutil

from atrous.engine.search import FitLimits, Share
from benchmarks.bench_convert import watch
from benchmarks.bench_fit import PICTURES, classifier
from benchmarks.bench_quantization import run_parts
from support.shared import MODELS

MODEL = "mobilenet_v2_f32.tflite"


def edit(folder, pictures, *options):
    command = "-m", "atrous.app", "edit", MODELS / MODEL, "-o", folder / MODEL, *options
    return watch(*command, "--normalise", "signed", "--calibration", pictures)


def fitting(tell, _):
    limits = FitLimits(time_ms=Share(0.5), size_bytes=Share(0.3))
    first, whole = classifier(tell, MODEL, "imagenet", "signed", limits, 4)
    tell("The first candidate", first, "s", at_most=60)
    tell("Time", whole, "s", at_most=600)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    tell("Peak memory", peak / 1e9, "GB", at_most=4)


def quantizing(tell, folder):
    seconds, peak = edit(folder, PICTURES, "--quantize", "int8")
    tell("Time", seconds, "s", at_most=60)
    tell("Peak memory", peak / 1e9, "GB", at_most=2)
    for copy in range(10):
        shutil.copytree(PICTURES, folder / "many" / str(copy))
    _, larger = edit(folder, folder / "many", "--quantize", "int8")
    tell("Memory for ten times the pictures", larger / peak, "×", at_most=1.05)


def pruning(tell, folder):
    seconds, peak = edit(folder, PICTURES, "--prune", "30")
    tell("Time", seconds, "s", at_most=120)
    tell("Peak memory", peak / 1e9, "GB", at_most=4)


if __name__ == "__main__":
    run_parts({"Quantize": quantizing, "Prune": pruning, "Fit": fitting})
