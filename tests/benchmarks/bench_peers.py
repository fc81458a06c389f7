"""The cpu backend against ONNX Runtime, OpenVINO and LiteRT.

python -m benchmarks peers [MODEL ...] [--threads 1 2] [--layers]
"""

import argparse
import functools
import statistics
import sys
from pathlib import Path

import numpy as np

from atrous.engine import Session
from atrous.engine.backends.cpu.peaks import measure_peaks
from atrous.engine.inputs import sample_inputs
from atrous.schema import load
from benchmarks.peers import PEERS, interleaved, onnxruntime_steps
from benchmarks.targets import report
from support.shared import MODELS, stored_arrays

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


def case(path):
    """The network, its inputs, and the outputs that count as right."""
    network = load(path)
    if path.with_suffix(".out.npz").exists():
        inputs = stored_arrays(path, "in", network.inputs)
        return network, inputs, stored_arrays(path, "out", network.outputs)
    inputs = sample_inputs(network)
    return network, inputs, Session(network, "reference").run(inputs)


def is_right(outputs, expected):
    if [each.shape[-1] for each in expected] == [4, 10, 10, 1]:  # weaker detections change places
        boxes_agree = np.abs(outputs[0][0, 0] - expected[0][0, 0]).max() < 0.01
        return boxes_agree and (outputs[1][0, :2] == expected[1][0, :2]).all()
    return all(
        np.abs(got.astype(float) - wanted).max()
        <= (1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 5)
        for got, wanted in zip(outputs, expected, strict=True)
    )


def contenders(paths, threads):
    cases = {path: case(path) for path in paths}
    network, inputs, expected = cases[paths[0]]
    found = {"Atrous": functools.partial(Session(network, threads=threads).run, inputs)}
    assert is_right(found["Atrous"](), expected), "Atrous's outputs are wrong"
    for name, (opener, suffixes) in PEERS.items():
        if "exact" in name and inputs[0].dtype.kind == "f":
            continue
        for path in (each for each in paths if each.suffix in suffixes):
            label, (_, inputs, expected) = f"{name} {path.suffix}", cases[path]
            try:
                run = functools.partial(opener(path, threads), inputs)
                outputs = run()
            except Exception:  # each runtime has exception types of its own
                print(f"    {label:24}cannot run it")
                continue
            if is_right(outputs, expected):
                found[label] = run
            else:
                print(f"    {label:24}gives wrong outputs")
    return found


def race(name, paths, threads, rounds):
    """Our fastest run over the fastest peer's."""
    print(f"  {name}, {threads} thread{'s' * (threads > 1)}")
    samples = interleaved(contenders(paths, threads), rounds)
    for label, times in samples.items():
        print(f"    {label:24}min {times.min():8.3f} ms   median {np.median(times):8.3f} ms")
    ours = samples.pop("Atrous")
    ratio, of_medians = (
        each(ours) / min(map(each, samples.values())) for each in (np.min, np.median)
    )
    print(
        f"    over the fastest peer: {ratio:.2f} by minima, {of_medians:.2f} by medians", flush=True
    )
    if name == "DeepLab":
        over_onnxruntime = ours.min() / samples["ONNX Runtime .onnx"].min()
        report("    over ONNX Runtime on its .onnx twin", over_onnxruntime, at_most=1.3)
    return ratio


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
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--layers", action="store_true")
    arguments = parser.parse_args()
    files = {name: [Path(name)] for name in arguments.models if Path(name).is_file()}
    if not files and not MODELS.is_dir():
        sys.exit("../shared/models is absent: name a model file")
    for title, group, mean, worst in (
        ("Float", FLOAT, 0.9, 1.1),
        ("8-bit", BYTES, 1.1, 1.25),
        ("Given", files, 0.9, 1.1),
    ):
        chosen = {
            name: [MODELS / each if group is not files else each for each in paths]
            for name, paths in group.items()
            if any(part.lower() in name.lower() for part in arguments.models or [""])
        }
        for threads in arguments.threads if chosen else ():
            if arguments.layers:
                for paths in chosen.values():
                    by_layer(paths, threads)
                continue
            ratios = [
                race(name, paths, threads, arguments.rounds) for name, paths in chosen.items()
            ]
            report(
                f"{title}, {threads} threads: geometric mean",
                statistics.geometric_mean(ratios),
                at_most=mean,
            )
            report(f"{title}, {threads} threads: worst", max(ratios), at_most=worst)


if __name__ == "__main__":
    main()
