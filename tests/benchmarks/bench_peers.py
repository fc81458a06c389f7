"""The cpu backend against ONNX Runtime, OpenVINO and LiteRT.

python -m benchmarks peers [MODEL ...] [--threads 1 2] [--layers]

MiniLM joins the zoo if ATROUS_BENCH_MINILM names a folder with onnx/model.onnx and
onnx/model_quantized.onnx of Xenova/all-MiniLM-L6-v2.
"""

import argparse
import functools
import os
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from atrous.engine import Session
from atrous.engine.backends.cpu.peaks import measure_peaks
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema import load
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from benchmarks.peers import PEERS, interleaved, onnxruntime_steps
from benchmarks.targets import report
from support.shared import MODELS, SHARED, manifest, stored_arrays

# Atrous runs the first file of each; a peer runs every file that it can open.
FLOAT = {
    "MobileNetV2": ["mobilenet_v2_f32.tflite", "mobilenet_v2_f32_onnx.onnx"],
    "MobileNetV1 0.25": ["mobilenet_v1_025_f32.tflite"],
    "ResNet-18": ["resnet18_f32_onnx.onnx"],
    "DeepLab": [
        "deeplabv3_257_f32-armnn.armnn",
        "deeplabv3_257_f32.tflite",
        "deeplabv3_257_f32_onnx.onnx",
    ],
    "BlazeFace": ["blazeface_fp16.tflite"],
    "UltraFace": ["ultraface_rfb320_f32.tflite"],
}
BYTES = {
    "MobileNetV2 int8": ["mobilenet_v2_int8.tflite"],
    "SSD uint8": ["ssd_mobilenet_v1_uint8.tflite"],
    "VWW int8": ["tiny_vww_int8.tflite", "tiny_vww_int8_onnx.onnx"],
}
ZOO = SHARED / "zoo"
TOKENS = 128  # of MiniLM's one sentence
SAMPLE_RATE = 16000


def zoo():
    """The models that have no stored outputs, and the shapes of their inputs."""
    shapes = {
        ZOO / model["file"]: [tuple(each["shape"]) for each in model["inputs"]]
        for model in manifest(ZOO)
    }
    names = {path.stem: [path] for path in shapes}
    if folder := os.environ.get("ATROUS_BENCH_MINILM"):
        for name, file in (("MiniLM", "model.onnx"), ("MiniLM int8", "model_quantized.onnx")):
            names[name] = [Path(folder, "onnx", file)]
            shapes[names[name][0]] = [(1, TOKENS)] * 3
    return names, shapes


ZOO_MODELS, ZOO_SHAPES = zoo()


@functools.lru_cache(3)
def case(path):
    """The network, its inputs, and the outputs that count as right, if they are stored."""
    network = load(path)
    if path.with_suffix(".out.npz").exists():
        inputs = stored_arrays(path, "in", network.inputs)
        return network, inputs, stored_arrays(path, "out", network.outputs)
    if path in ZOO_SHAPES:
        network = bind_to_shapes(network, ZOO_SHAPES[path])
    inputs = sample_inputs(network)
    for binding, array in zip(network.inputs, inputs, strict=True):
        if value := {"sr": SAMPLE_RATE, "attention_mask": 1}.get(network[binding.layer].name):
            array[...] = value
    return network, inputs, None


def is_right(outputs, expected):
    if [each.shape[-1] for each in expected] == [4, 10, 10, 1]:  # weaker detections change places
        boxes_agree = np.abs(outputs[0][0, 0] - expected[0][0, 0]).max() < 0.01
        return boxes_agree and (outputs[1][0, :2] == expected[1][0, :2]).all()
    return all(
        np.abs(got.astype(float) - wanted).max()
        <= (1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 5)
        for got, wanted in zip(outputs, expected, strict=True)
    )


def difference(outputs, others):
    """The largest, as a share of the largest value."""
    pairs = zip(outputs, others, strict=True)
    floats = ((ours.astype(float), theirs.astype(float)) for ours, theirs in pairs)
    return max(np.abs(a - b.reshape(a.shape)).max() / (np.abs(b).max() or 1) for a, b in floats)


def contenders(paths, session):
    """Without stored outputs, every peer that runs the file counts, however much it differs."""
    _, inputs, expected = case(paths[0])
    found = {"Atrous": functools.partial(session.run, inputs)}
    ours = found["Atrous"]()
    assert expected is None or is_right(ours, expected), "Atrous's outputs are wrong"
    for name, (opener, suffixes) in PEERS.items():
        if "exact" in name and (inputs[0].dtype.kind == "f" or expected is None):
            continue
        for path in (each for each in paths if each.suffix in suffixes):
            label, (_, given, wanted) = f"{name} {path.suffix}", case(path)
            try:
                run = functools.partial(opener(path, session.threads), given)
                outputs = run()
            except Exception:  # each runtime has exception types of its own
                print(f"    {label:24}cannot run it")
                continue
            if wanted is None:
                print(f"    {label:24}differs from Atrous by {difference(ours, outputs):.0e}")
            elif not is_right(outputs, wanted):
                print(f"    {label:24}gives wrong outputs")
                continue
            found[label] = run
    return found


def share_in_numpy(session, inputs):
    runs = [session.run(inputs) and session.program.step_seconds() for _ in range(5)]
    seconds = np.min(runs, 0)
    in_numpy = [step.kind is StepKind.NUMPY for step in session.program.steps]
    return 100 * seconds[in_numpy].sum() / seconds.sum()


def on(threads):
    return f"{threads} thread{'s' * (threads > 1)}"


def race(name, paths, threads, rounds):
    """Our time over the fastest peer's, by minima and by medians; nothing if no peer runs it."""
    print(f"  {name}, {on(threads)}")
    network, inputs, _ = case(paths[0])
    session = Session(network, threads=threads)
    runs = contenders(paths, session)
    # Short turns see the same spells of the host. Several threads need a rest after each.
    turns = (3 * rounds, 0.03, 0) if threads == 1 else (rounds, 0.1, 0.06)
    samples = interleaved(runs, *turns)
    for label, times in samples.items():
        print(f"    {label:24}min {times.min():8.3f} ms   median {np.median(times):8.3f} ms")
    ours, ratios = samples.pop("Atrous"), {}
    if threads == 1:
        report(name, ours.min(), "ms", column="Time, 1 thread")
        report(name, share_in_numpy(session, inputs), "%", column="In NumPy", at_most=2)
    for by, pick in {"minima": np.min, "medians": np.median}.items() if samples else ():
        column = f"{on(threads)}, by {by}"
        ratios[column] = pick(ours) / min(map(pick, samples.values()))
        report(name, ratios[column], "×", column=column)
    if name == "DeepLab":
        over = ours.min() / samples["ONNX Runtime .onnx"].min()
        column = f"{on(threads)}, by minima"
        report("DeepLab, over ONNX Runtime alone", over, "×", column=column, at_most=1.3)
    return ratios


def by_layer(paths, threads):
    """Each step beside the roofline and, with an .onnx file, ONNX Runtime's node of that name."""
    path = next((each for each in paths if each.suffix == ".onnx"), paths[0])
    network, inputs, _ = case(path)
    session, peaks = Session(network, threads=threads), measure_peaks(threads)
    runs = [session.run(inputs) and session.program.step_seconds() for _ in range(60)]
    theirs = onnxruntime_steps(path, threads, inputs) if path.suffix == ".onnx" else []
    print(f"  {path.name}, {threads} threads: kernel, shapes, ms, share of peak, GB/s, peer's ms")
    for step, seconds in zip(session.program.steps, np.min(runs, 0), strict=True):
        layers = [network[each] for each in step.layers]
        resolved = [network.analysis.resolved[each] for each in step.layers[:1]]
        names = {name for each in layers for name in (each.name, *(t.name for t in each.outputs))}
        peer = sum(ms for node, _, ms in theirs if node.removesuffix("_nchwc") in names)
        peak = peaks.int8_macs_per_second if "gemm 8-bit" in step.kernel else peaks.macs_per_second
        macs, moved = (
            sum(each.macs for each in resolved),
            sum(each.bytes_moved for each in resolved),
        )
        shapes = " ".join(
            str(info).split()[0]
            for each in resolved
            for info in (*each.inputs[1:2], each.outputs[0])
            if info
        )
        print(
            f"    {step.kernel:34}{shapes:34}{seconds * 1000:8.3f}{macs / seconds / peak:6.0%}"
            f"{moved / seconds / 1e9:7.1f}{f'{peer:8.3f}' if peer else ''}"
        )
    ours, peers = np.min(runs, 0).sum() * 1000, sum(each[2] for each in theirs)
    print(f"    total {ours:.3f} ms; peer's {peers:.3f} ms; {peaks}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="files, or parts of the built-in models' names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--layers", action="store_true")
    arguments = parser.parse_args()
    files = {name: [Path(name)] for name in arguments.models if Path(name).is_file()}
    if not files and not MODELS.is_dir():
        sys.exit("../shared/models is absent: name a model file")
    for title, group, mean, worst in (
        ("Float models", FLOAT, 0.78, 1.0),
        ("8-bit models", BYTES, 0.6, 1.0),
        ("Zoo and MiniLM" if "MiniLM" in ZOO_MODELS else "Zoo", ZOO_MODELS, 0.8, 1.25),
        ("Given files", files, 0.8, 1.25),
    ):
        ratios = defaultdict(list)
        for name, paths in group.items():
            if not any(part.lower() in name.lower() for part in arguments.models or [""]):
                continue
            found = [MODELS / each if isinstance(each, str) else each for each in paths]
            for threads in arguments.threads:
                if arguments.layers:
                    by_layer(found, threads)
                    continue
                for column, ratio in race(name, found, threads, arguments.rounds).items():
                    ratios[column].append(ratio)
        for column, each in ratios.items():
            typical = statistics.geometric_mean(each)
            report(f"{title}: geometric mean", typical, "×", column=column, at_most=mean)
            report(f"{title}: worst", max(each), "×", column=column, at_most=worst)


if __name__ == "__main__":
    main()
