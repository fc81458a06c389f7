"""Int8 accuracy beside the vendors' quantizers, and what quantizing costs.

Every quantizer sees `*-calibration`, and is scored on `*-test` in LiteRT or ONNX Runtime. The
arguments choose parts, by the start of their names.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from atrous.engine import RunConfig, Workload
from atrous.engine.accuracy import Samples, evaluate
from atrous.engine.compress import quantize
from atrous.schema import load, save
from atrous.schema.edits import DequantizeNetwork
from benchmarks import peers
from benchmarks.bench_convert import watch
from benchmarks.quantizers import QUANTIZERS
from benchmarks.targets import report
from support.shared import MODELS, SHARED

DATA = SHARED / "data"
LABELS = {"imagenet": MODELS / "labels" / "imagenet.txt", "cifar10": DATA / "cifar10-labels.txt"}
RUNTIMES = {
    ".tflite": ("LiteRT", peers.litert),
    ".onnx": ("ONNX Runtime", peers.onnxruntime_exact),
}


class Judge:
    """Scores a classifier's files on the test pictures."""

    def __init__(self, path, data, normalization):
        network = load(path)
        samples = Samples(DATA / f"{data}-test", network, normalization)
        self.inputs = [sample.inputs for sample in samples.stream(network)]
        self.exact = self.outputs(path)
        names = LABELS[data].read_text().splitlines()
        folders = (name.split("/")[0] for name in samples.names)
        lines = [int(each) if each.isdecimal() else names.index(each) for each in folders]
        self.truth = np.array(lines) - (len(names) - self.exact.shape[1])

    def outputs(self, path):
        run = RUNTIMES[path.suffix][1](path, 1)
        return np.array([run(each)[0].ravel() for each in self.inputs], np.float64)

    def top1(self, outputs):
        return 100 * np.mean(outputs.argmax(1) == self.truth)

    def score(self, path):
        """Points of top-1 lost, and the SQNR of the output in dB."""
        outputs = self.outputs(path)
        ratio = np.square(self.exact).sum() / np.square(outputs - self.exact).sum()
        return self.top1(self.exact) - self.top1(outputs), 10 * np.log10(ratio)


def classifier(file, data, normalization, margin, folder):
    network, judge = load(MODELS / file), Judge(MODELS / file, data, normalization)
    report("  float: top-1", judge.top1(judge.exact), "%")
    samples = Samples(DATA / f"{data}-calibration", network, normalization)
    save(network, source := folder / "float.onnx")
    key = load(source).inputs[0].name
    feeds = [{key: each.inputs[0]} for each in samples.stream(network)]
    best = -np.inf
    for name, quantizer in QUANTIZERS.items():
        quantizer(source, folder / "peer.onnx", feeds)
        lost, sqnr = judge.score(folder / "peer.onnx")
        report(f"  {name}: top-1 lost", lost, "points")
        report(f"  {name}: SQNR", sqnr, "dB")
        best = max(best, sqnr)
    quantized = quantize(network, "int8", samples).network
    for suffix, (runtime, _) in RUNTIMES.items():
        save(quantized, path := folder / f"int8{suffix}")
        lost, sqnr = judge.score(path)
        report(f"  Atrous, in {runtime}: top-1 lost", lost, "points", at_most=1)
        report(f"  Atrous, in {runtime}: SQNR", sqnr, "dB", at_least=round(best + margin, 2))


def dense_prediction(path, metric, normalization, _):
    """A segmenter or detector. There is no calibration folder of COCO, so ImageNet's serves."""
    original = load(path)
    samples = Samples(DATA / "imagenet-calibration", original, normalization)
    quantized = quantize(DequantizeNetwork().apply(original), "int8", samples).network
    test = Samples(DATA / "coco-test", original, normalization)
    before = evaluate(Workload(original, RunConfig("litert")), test).score
    report(f"  as given: {metric}", 100 * before, "%")
    for backend in ("litert", "onnxruntime"):
        after = evaluate(Workload(quantized, RunConfig(backend)), test).score
        report(f"  int8, in {backend}: {metric} lost", 100 * (before - after), "points", at_most=2)


def cost(folder):
    few, many = DATA / "imagenet-calibration", folder / "many"
    for copy in range(10):
        shutil.copytree(few, many / str(copy))
    edit = "-m", "atrous.app", "edit", MODELS / "mobilenet_v2_f32.tflite", "-o", folder / "q.tflite"
    options = *edit, "--quantize", "int8", "--normalise", "signed", "--calibration"
    seconds, peak = watch(*options, few)
    report("  200 pictures", seconds, "s", at_most=60)
    report("  200 pictures: peak memory", peak / 1e9, "GB", at_most=2)
    seconds, larger = watch(*options, many)
    report("  2,000 pictures", seconds, "s")
    report("  2,000 pictures: peak memory, of that for 200", larger / peak, "×", at_most=1.05)


PARTS = {
    "MobileNetV2": partial(classifier, "mobilenet_v2_f32.tflite", "imagenet", "signed", 0),
    "MobileNetV1": partial(classifier, "mobilenet_v1_025_f32.tflite", "imagenet", "signed", 4),
    "ResNet-18": partial(classifier, "resnet18_f32_onnx.onnx", "imagenet", "imagenet", 0),
    "ResNet-8": partial(classifier, "tiny_resnet8_f32.tflite", "cifar10", "raw", 0),
    "DeepLabV3": partial(dense_prediction, MODELS / "deeplabv3_257_f32.tflite", "mIoU", "signed"),
    "YOLOv8n": partial(dense_prediction, SHARED / "zoo" / "yolov8n_int8_416.tflite", "mAP", None),
    "Cost of quantizing MobileNetV2": cost,
}


def run_parts(parts):
    if not DATA.is_dir():
        sys.exit("This needs ../shared.")
    for name, part in parts.items():
        if name.lower().startswith(tuple(map(str.lower, sys.argv[1:])) or ""):
            print(name)
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    run_parts(PARTS)
