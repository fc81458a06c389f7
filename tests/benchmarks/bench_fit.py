"""What `fit` finds on real models, beside a smaller input alone.

Models are timed on the cpu backend. Losses are given on the half of the test pictures that did not
steer the search, and on all of them. The arguments choose parts, by the start of their names.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

from atrous.engine import RunConfig
from atrous.engine.accuracy import Samples, Scorer, compare_accuracy
from atrous.engine.export import export
from atrous.engine.search import FitLimits, FitSearch, Share
from atrous.schema import load, total_macs
from atrous.schema.edits import Editor, SetInputShapes
from benchmarks.bench_quantization import DATA, LABELS, run_parts
from support.shared import MODELS, SHARED

PICTURES, COCO = DATA / "imagenet-calibration", DATA / "coco-test"


def search(tell, path, limits, calibration, data, **options):
    """The result, and the seconds until the first candidate and the end. Its choice is exported."""
    start, moments = time.perf_counter(), []
    found = FitSearch(load(path), limits, calibration, data, **options).run(
        on_found=lambda _: moments.append(time.perf_counter() - start)
    )
    seconds = moments[0], time.perf_counter() - start
    for line in found.lines():
        print(f"  {line}")
    chosen = found.chosen or found.nearest
    for name, share in limits.on_cost.items():
        part = chosen.cost.amounts[name] / found.baseline.cost.amounts[name]
        tell(f"Share of the model's {name}", 100 * part, "%", at_most=100 * share.fraction)
    tell("Points lost, as reported", chosen.accuracy.drop)
    with tempfile.TemporaryDirectory() as folder:
        export(chosen.network, Path(folder, path.name))
    return found, seconds


def classifier(tell, file, data, normalization, limits, most_lost, sizes=()):
    test, options = DATA / f"{data}-test", {"labels": LABELS[data], "normalization": normalization}
    found, seconds = search(
        tell, MODELS / file, limits, DATA / f"{data}-calibration", test, **options
    )
    chosen, network = found.chosen or found.nearest, found.baseline.network
    scorer = Scorer(Samples(test, network, normalization), labels=LABELS[data])
    fitted = scorer(chosen.network)
    lost = compare_accuracy(scorer(network), fitted).drop
    tell("Points lost, on all pictures", lost, at_most=most_lost)
    if smaller := [each for each in resized(network, sizes) if is_within(each, found)]:
        best = max(map(scorer, smaller), key=lambda each: each.score)
        change = compare_accuracy(best, fitted)
        tell("Points below the best input size alone", change.drop)
        tell("The low end of that interval", change.low, at_most=0)
    return seconds


def resized(network, sizes):
    for size in sizes:
        editor = Editor(network)
        editor.apply(SetInputShapes((1, size, size, 3)))
        yield editor.accept_fixes()


def is_within(network, found):
    return total_macs(network) <= found.limits.amounts(found.baseline.cost)["MACs"]


def resnet8(tell, _):
    limits = FitLimits(macs=Share(0.7))
    classifier(tell, "tiny_resnet8_f32.tflite", "cifar10", "raw", limits, 1, range(20, 32))


def mobilenet_macs(tell, _):
    limits = FitLimits(macs=Share(0.7))
    classifier(
        tell, "mobilenet_v2_f32.tflite", "imagenet", "signed", limits, None, range(152, 224, 8)
    )


def dense_prediction(path, normalization, tell, _):
    limits = FitLimits(macs=Share(0.6))
    search(tell, path, limits, PICTURES, COCO, normalization=normalization)


def microcontroller(tell, _):
    limits, config = FitLimits(memory_bytes=Share(0.75)), RunConfig("ethos-u", device="u55-128")
    search(tell, MODELS / "tiny_vww_int8.tflite", limits, PICTURES, None, config=config)


PARTS = {
    "MobileNetV2": mobilenet_macs,
    "ResNet-8": resnet8,
    "DeepLabV3": partial(dense_prediction, MODELS / "deeplabv3_257_f32.tflite", "signed"),
    "YOLOv8n": partial(dense_prediction, SHARED / "zoo" / "yolov8n_int8_416.tflite", None),
    "VWW on Ethos-U55": microcontroller,
}

if __name__ == "__main__":
    run_parts(PARTS)
