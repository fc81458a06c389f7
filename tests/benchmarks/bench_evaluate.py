"""The figures of `evaluate` on the shared data, and its time beside bare runs and decoding."""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from atrous.engine import RunConfig, Workload
from atrous.engine.accuracy import Samples, better_normalization, evaluate
from atrous.engine.pictures import picture_layout
from atrous.schema import load
from benchmarks.targets import report
from support.shared import MODELS, SHARED

IMAGENET = MODELS / "labels" / "imagenet.txt"
ROUNDS = 2
# The known score is in percent, and was taken in LiteRT or ONNX Runtime.
CASES = [
    ("models/resnet18_f32_onnx.onnx", "imagenet-test", "imagenet", IMAGENET, 82.9),
    ("models/mobilenet_v2_f32.tflite", "imagenet-test", None, IMAGENET, 79.3),
    ("models/mobilenet_v1_025_f32.tflite", "imagenet-test", "signed", IMAGENET, 57.6),
    ("models/tiny_resnet8_f32.tflite", "cifar10-test", "raw", None, 89.0),
    ("models/deeplabv3_257_f32.tflite", "coco-test", None, None, 46.8),
    ("zoo/yolov8n_int8_416.tflite", "coco-test", None, None, 40.3),
    ("zoo/yolov8n_int8_224.tflite", "coco-test", None, None, 31.8),
]


def bare(workload, paths):
    """What any script must do: decode, resize, scale and run. It scores nothing."""
    (taken,) = workload.network.inputs
    layout = picture_layout(taken.shape)
    height, width = layout.sizes(taken.shape)[1]
    for path in paths:
        with Image.open(path) as picture:
            resized = picture.convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(resized, np.float32)[np.newaxis]
        values = pixels - 128 if taken.scale else (pixels - 127.5) / 127.5
        workload.session.run([np.ascontiguousarray(layout.from_channels_last(values), taken.dtype)])


def main():
    """An argument keeps only the models whose names hold it."""
    if not SHARED.exists():
        sys.exit("This needs ../shared.")
    for model, folder, normalization, labels, known in CASES:
        if "".join(sys.argv[1:2]) not in model:
            continue
        workload, name = Workload(load(SHARED / model), RunConfig()), model.split("/")[1]
        workload.run()
        ours, theirs = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            samples = Samples(SHARED / "data" / folder, workload.network, normalization, None, 0)
            found = evaluate(workload, samples, labels=labels)
            better_normalization(workload, samples, found, labels)
            figures = found.score, found.interval
            middle = time.perf_counter()
            bare(workload, [samples.folder / each for each in samples.names])
            ours.append(middle - start)
            theirs.append(time.perf_counter() - middle)
        score, row = 100 * figures[0], f"`{Path(name).stem}`, {found.title}"
        if workload.network.inputs[0].scale:  # on 50 pictures, another rounding moves mAP
            report(row, score, "%", column="On `cpu`")
            score = 100 * evaluate(Workload(workload.network, RunConfig("litert")), samples).score
        report(row, score, "%", column="Score", at_least=known - 1, at_most=known + 1)
        report(row, min(ours) / min(theirs), "×", column="Time over bare runs", at_most=1.3)


if __name__ == "__main__":
    main()
