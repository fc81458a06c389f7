"""Top-1 lost by pruning, beside pruning by magnitude and beside a smaller input.

Pruning sees `*-calibration`. Every file is scored on `*-test`, in LiteRT or ONNX Runtime. The
arguments choose parts, by the start of their names.
"""

from functools import partial

import numpy as np

from atrous.engine.accuracy import Samples
from atrous.engine.compress import Pruner
from atrous.schema import load, save
from atrous.schema.analysis.channels import find_channels
from atrous.schema.analysis.summary import total_macs
from atrous.schema.edits import Editor, SetInputShapes
from atrous.schema.passes.prune.channels import remove_channels
from atrous.schema.passes.prune.widths import by_magnitude
from benchmarks.bench_quantization import DATA, Judge, run_parts
from support.shared import MODELS

PERCENTS = (10, 20, 30)


def by_weights(network, most_macs):
    """The smallest weights' channels removed, the same share from every group; no refit."""
    channels = find_channels(network)
    orders = [by_magnitude(network, channels, group) for group in channels.groups]
    for share in np.arange(0.01, 1, 0.01):
        removed = np.concatenate([order[: int(share * len(order))] for order in orders])
        if total_macs(cut := remove_channels(network, channels, removed)) <= most_macs:
            return cut
    raise AssertionError("too little can be removed")


def smaller(network, most_macs):
    """The largest input that has few enough MACs, in steps that keep the first maps even."""
    shape = network.inputs[0].shape
    side = max(shape)
    step = 16 if side > 64 else 4
    for size in range(side - step, 0, -step):
        editor = Editor(network)
        editor.apply(SetInputShapes([size if each == side else each for each in shape]))
        if total_macs(editor.accept_fixes()) <= most_macs:
            return editor.network
    raise AssertionError("no input is small enough")


def classifier(file, data, normalization, limits, tell, folder):
    network, judge = load(MODELS / file), Judge(MODELS / file, data, normalization)
    path, top1 = folder / file, judge.top1(judge.exact)
    pruner = Pruner(network, Samples(DATA / f"{data}-calibration", network, normalization))
    for percent, limit in zip(PERCENTS, limits, strict=True):
        most, title = total_macs(network) * (1 - percent / 100), f"{percent}% fewer MACs"
        save(pruner.prune(percent).network, path)
        tell(f"{title}, pruned", judge.score(path)[0], at_most=limit)
        save(by_weights(network, most), path)
        tell(f"{title}, by magnitude", judge.score(path)[0])
        save(smaller(network, most), path)
        other = Judge(path, data, normalization)
        tell(f"{title}, by a smaller input", top1 - other.top1(other.exact))


PARTS = {
    "ResNet-18": partial(classifier, "resnet18_f32_onnx.onnx", "imagenet", "imagenet", (0.5, 2, 5)),
    "MobileNetV2": partial(
        classifier, "mobilenet_v2_f32.tflite", "imagenet", "signed", (2.5, 6, 12)
    ),
    "ResNet-8": partial(classifier, "tiny_resnet8_f32.tflite", "cifar10", "raw", (1.5, 3.5, 6)),
}

if __name__ == "__main__":
    run_parts(PARTS)
