"""What `fit` finds on real models, beside a smaller input alone, and what the search costs.

Models are timed on the cpu backend. Losses are given on the half of the test pictures that did not
steer the search, and on all of them. The arguments choose parts, by the start of their names.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from atrous.engine import RunConfig
from atrous.engine.accuracy import Samples, Scorer, compare_accuracy
from atrous.engine.export import export
from atrous.engine.search import FitLimits, FitSearch, Share
from atrous.schema import load, total_macs
from atrous.schema.edits import Editor, SetInputShapes
from benchmarks.bench_quantization import DATA, LABELS
from benchmarks.targets import report
from support.shared import MODELS, SHARED

PICTURES, COCO = DATA / "imagenet-calibration", DATA / "coco-test"


def search(path, limits, calibration, data, **options):
    """The result, and the seconds until the first candidate and the end. Its choice is exported."""
    start, moments = time.perf_counter(), []
    found = FitSearch(load(path), limits, calibration, data, **options).run(
        on_found=lambda _: moments.append(time.perf_counter() - start)
    )
    seconds = moments[0], time.perf_counter() - start
    for line in found.lines():
        print(f"  {line}")
    report("  candidates that fit", sum(each.fits for each in found.candidates), at_least=1)
    with tempfile.TemporaryDirectory() as folder:
        export((found.chosen or found.nearest).network, Path(folder, path.name))
    return found, seconds


def report_share(found, name, at_most):
    new, old = (each.cost.amounts[name] for each in (found.chosen or found.nearest, found.baseline))
    report(f"  {name}, of the given model's", 100 * new / old, "%", at_most=at_most)


def classifier(file, data, normalization, limits, most_lost, sizes=()):
    test, options = DATA / f"{data}-test", {"labels": LABELS[data], "normalization": normalization}
    found, seconds = search(MODELS / file, limits, DATA / f"{data}-calibration", test, **options)
    chosen, network = found.chosen or found.nearest, found.baseline.network
    for name, share in limits.on_cost.items():
        report_share(found, name, 100 * share.fraction)
    scorer = Scorer(Samples(test, network, normalization), labels=LABELS[data])
    fitted = scorer(chosen.network)
    report("  top-1 lost, as reported", chosen.accuracy.drop, "points", at_most=most_lost)
    lost = compare_accuracy(scorer(network), fitted).drop
    report("  top-1 lost, on all pictures", lost, "points", at_most=most_lost)
    if smaller := [each for each in resized(network, sizes) if is_within(each, found)]:
        best = max(map(scorer, smaller), key=lambda each: each.score)
        change = compare_accuracy(best, fitted)
        report("  top-1 below the best input size alone", change.drop, "points")
        report("  the low end of that interval", change.low, "points", at_most=0)
    return seconds


def resized(network, sizes):
    for size in sizes:
        editor = Editor(network)
        editor.apply(SetInputShapes((1, size, size, 3)))
        yield editor.accept_fixes()


def is_within(network, found):
    return total_macs(network) <= found.limits.amounts(found.baseline.cost)["MACs"]


def resnet8():
    limits = FitLimits(macs=Share(0.7))
    classifier("tiny_resnet8_f32.tflite", "cifar10", "raw", limits, 1, range(20, 32))


def mobilenet_macs():
    limits = FitLimits(macs=Share(0.7))
    classifier("mobilenet_v2_f32.tflite", "imagenet", "signed", limits, None, range(152, 224, 8))


def mobilenet_time():
    limits = FitLimits(time_ms=Share(0.5), size_bytes=Share(0.3))
    first, whole = classifier("mobilenet_v2_f32.tflite", "imagenet", "signed", limits, 4)
    report("  first candidate", first, "s", at_most=60)
    report("  whole search", whole, "s", at_most=600)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    report("  peak memory of this process", peak / 1e9, "GB", at_most=4)


def dense_prediction(path, normalization):
    limits = FitLimits(macs=Share(0.6))
    found, _ = search(path, limits, PICTURES, COCO, normalization=normalization)
    report_share(found, "MACs", 60)


def microcontroller():
    limits, config = FitLimits(memory_bytes=Share(0.75)), RunConfig("ethos-u", device="u55-128")
    found, _ = search(MODELS / "tiny_vww_int8.tflite", limits, PICTURES, None, config=config)
    report_share(found, "RAM", 75)


PARTS = {
    "Time: MobileNetV2 in half its time and 30% of its size": mobilenet_time,
    "MACs: MobileNetV2 with 30% fewer": mobilenet_macs,
    "ResNet-8 with 30% fewer MACs": resnet8,
    "DeepLabV3 with 40% fewer MACs": lambda: dense_prediction(
        MODELS / "deeplabv3_257_f32.tflite", "signed"
    ),
    "YOLOv8n with 40% fewer MACs": lambda: dense_prediction(
        SHARED / "zoo" / "yolov8n_int8_416.tflite", None
    ),
    "VWW in 75% of its Ethos-U55 SRAM": microcontroller,
}


def main():
    if not DATA.is_dir():
        sys.exit("This needs ../shared.")
    for name, part in PARTS.items():
        if name.lower().startswith(tuple(map(str.lower, sys.argv[1:])) or ""):
            print(name)
            part()


if __name__ == "__main__":
    main()
