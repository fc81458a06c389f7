"""Int8 accuracy beside the vendors' quantizers.

Every quantizer sees `*-calibration`, and is scored on `*-test` in LiteRT or ONNX Runtime. The
arguments choose parts, by the start of their names.
"""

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


def classifier(file, data, normalization, margin, tell, folder):
    network, judge = load(MODELS / file), Judge(MODELS / file, data, normalization)
    tell("Float: top-1", judge.top1(judge.exact), "%")
    samples = Samples(DATA / f"{data}-calibration", network, normalization)
    save(network, source := folder / "float.onnx")
    key = load(source).inputs[0].name
    feeds = [{key: each.inputs[0]} for each in samples.stream(network)]
    best = -np.inf
    for name, quantizer in QUANTIZERS.items():
        quantizer(source, folder / "peer.onnx", feeds)
        lost, sqnr = judge.score(folder / "peer.onnx")
        tell(f"{name}: points lost", lost)
        tell(f"{name}: SQNR", sqnr, "dB")
        best = max(best, sqnr)
    quantized = quantize(network, "int8", samples).network
    for suffix, (runtime, _) in RUNTIMES.items():
        save(quantized, path := folder / f"int8{suffix}")
        lost, sqnr = judge.score(path)
        tell(f"Atrous, in {runtime}: points lost", lost, at_most=1)
        tell(f"Atrous, in {runtime}: SQNR", sqnr, "dB", at_least=round(best + margin, 2))


def dense_prediction(path, normalization, tell, _):
    """A segmenter or detector. There is no calibration folder of COCO, so ImageNet's serves."""
    original = load(path)
    samples = Samples(DATA / "imagenet-calibration", original, normalization)
    quantized = quantize(DequantizeNetwork().apply(original), "int8", samples).network
    test = Samples(DATA / "coco-test", original, normalization)
    before = evaluate(Workload(original, RunConfig("litert")), test).score
    tell("As given", 100 * before, "%")
    for backend in ("litert", "onnxruntime"):
        after = evaluate(Workload(quantized, RunConfig(backend)), test).score
        tell(f"Points lost in `{backend}`", 100 * (before - after), at_most=2)


PARTS = {
    "MobileNetV2": partial(classifier, "mobilenet_v2_f32.tflite", "imagenet", "signed", 0),
    "MobileNetV1": partial(classifier, "mobilenet_v1_025_f32.tflite", "imagenet", "signed", 4),
    "ResNet-18": partial(classifier, "resnet18_f32_onnx.onnx", "imagenet", "imagenet", 0),
    "ResNet-8": partial(classifier, "tiny_resnet8_f32.tflite", "cifar10", "raw", 0),
    "DeepLabV3, mIoU": partial(dense_prediction, MODELS / "deeplabv3_257_f32.tflite", "signed"),
    "YOLOv8n, mAP": partial(dense_prediction, SHARED / "zoo" / "yolov8n_int8_416.tflite", None),
}


def run_parts(parts):
    if not DATA.is_dir():
        sys.exit("This needs ../shared.")
    for name, part in parts.items():
        if name.lower().startswith(tuple(map(str.lower, sys.argv[1:])) or ""):
            with tempfile.TemporaryDirectory() as folder:
                part(partial(report, column=name), Path(folder))


if __name__ == "__main__":
    run_parts(PARTS)
