"""The opencl backend beside PyTorch with cuDNN: float32 without TF32, batch 1, array to array.

Usage: python -m benchmarks opencl [MODEL ...]
"""

import importlib.util
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from atrous.engine.backends import list_devices
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.engine.session import Session
from atrous.schema import ModelError, load
from atrous.schema.analysis.summary import weight_bytes
from benchmarks.targets import report
from support.compare import assert_outputs_close
from support.shared import MODELS

NAMES = ["mobilenet_v2_f32_onnx.onnx", "resnet18_f32_onnx.onnx", "deeplabv3_257_f32_onnx.onnx"]
ROUNDS, RUNS_PER_TURN = 20, 20


def torch_runners(network, image):
    """Eager and as a CUDA graph. Both move their data through pinned memory, and reuse it."""
    import torch

    from benchmarks.torch_port import TorchPort

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    model = TorchPort(network)
    staged = torch.from_numpy(image.copy()).pin_memory()
    x = staged.cuda()
    result = model(x).cpu().pin_memory()
    staged_array, result_array = staged.numpy(), result.numpy()

    def enqueue():
        x.copy_(staged, non_blocking=True)
        result.copy_(model(x), non_blocking=True)

    def around(work):
        def run():
            np.copyto(staged_array, image)
            work()
            torch.cuda.synchronize()
            return [result_array]

        return run

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        enqueue()
    return {"eager": around(enqueue), "graph": around(graph.replay)}


def median_ms(runners):
    """They take turns, so that all meet the same clocks and load."""
    times = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            for _ in range(RUNS_PER_TURN):
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * float(np.median(each)) for name, each in times.items()}


def measure(path, device):
    network = load(path)
    (image,) = inputs = sample_inputs(network)
    session, profiled = (Session(network, "opencl", device=device) for _ in range(2))
    profiled.run(inputs)
    profiled.program.step_seconds()
    runners = {"opencl": lambda: session.run(inputs), "timed": lambda: profiled.run(inputs)}
    runners |= torch_runners(network, image)
    expected = Session(network, "reference").run(inputs)
    for run in runners.values():
        assert_outputs_close(run(), expected, float32=1e-4)

    name, ms = path.stem, median_ms(runners)
    report(f"{name}: opencl", ms["opencl"], "ms")
    report(f"{name}: PyTorch eager", ms["eager"], "ms")
    report(f"{name}: PyTorch as a CUDA graph", ms["graph"], "ms")
    report(f"{name}: opencl / eager", ms["opencl"] / ms["eager"], "×", at_most=0.75)
    report(f"{name}: opencl / CUDA graph", ms["opencl"] / ms["graph"], "×")
    report(f"{name}: opencl while every step is timed", ms["timed"], "ms")
    samples = [(profiled.run(inputs), profiled.program.step_seconds())[1] for _ in range(50)]
    by_kind = Counter()
    for step, seconds in zip(profiled.program.steps, np.median(samples, 0), strict=True):
        by_kind[step.kind] += 1e3 * seconds
    for kind, total in by_kind.items():
        report(f"{name}:   of which {kind}", total, "ms")
    least = weight_bytes(network) + max(live_bytes(network).values())
    share = session.program.device_bytes / least
    report(f"{name}: device memory / (weights + live tensors)", share, "×", at_most=1.25)


def nvidia_device():
    """The card that both can use, or SystemExit(0) with the reason why there is none."""
    if importlib.util.find_spec("torch") is None:
        leave("PyTorch is not installed: pip install torch, on a machine with an NVIDIA GPU")
    import torch

    if not torch.cuda.is_available():
        leave("PyTorch sees no NVIDIA GPU")
    card = torch.cuda.get_device_name()
    try:
        if card not in list_devices("opencl"):
            leave(f"OpenCL does not list {card}: docs/opencl.md has the remedy")
    except ModelError as error:
        leave(error)
    print(f"{card}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    return card


def leave(reason):
    print(f"Not measured: {reason}.")
    sys.exit(0)


if __name__ == "__main__":
    card = nvidia_device()
    if not sys.argv[1:] and not MODELS.is_dir():
        leave("../shared is absent, and no model was named")
    for model in map(Path, sys.argv[1:]) if sys.argv[1:] else (MODELS / name for name in NAMES):
        measure(model, card)
