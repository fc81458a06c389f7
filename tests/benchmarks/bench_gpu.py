"""The GPU backends beside PyTorch with cuDNN: float32 without TF32, batch 1, array to array.

Usage: python -m benchmarks gpu [MODEL ...]
"""

import importlib.util
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from atrous.engine.backends import list_devices
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.engine.program import StepKind
from atrous.engine.session import Session
from atrous.schema import ModelError, load
from atrous.schema.analysis.summary import weight_bytes
from benchmarks.targets import ran_on, report
from support.compare import assert_outputs_close
from support.shared import SHARED

BACKENDS = ("opencl", "gles")
CONVOLUTIONAL = {"opencl / eager": 0.75, "gles / opencl": 1.25, "gles / eager": 1}
OTHERS = {"opencl / eager": 0.5, "opencl / graph": 1.25}
TARGETS = {
    "models/mobilenet_v2_f32_onnx.onnx": CONVOLUTIONAL,
    "models/resnet18_f32_onnx.onnx": CONVOLUTIONAL,
    "models/deeplabv3_257_f32_onnx.onnx": CONVOLUTIONAL,
    "zoo/yolov8n.onnx": OTHERS,
    "zoo/mobilevit_xxs.onnx": OTHERS,
    "zoo/deit_tiny.onnx": OTHERS,
}
RATIOS = ("opencl / eager", "opencl / graph", "gles / opencl", "gles / eager", "gles / graph")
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


def measure(path, targets, devices):
    network, tell = load(path), partial(report, column=f"`{path.stem.split('_f32')[0]}`")
    (image,) = inputs = sample_inputs(network)
    sessions = {each: Session(network, each, device=devices[each]) for each in BACKENDS}
    runners = {each: partial(session.run, inputs) for each, session in sessions.items()}
    runners |= torch_runners(network, image)
    expected = Session(network, "reference").run(inputs)
    for run in runners.values():
        assert_outputs_close(run(), expected, float32=1e-4)

    ms = median_ms(runners)
    for each, figure in ms.items():
        tell(each, figure, "ms")
    for ratio in RATIOS:
        ours, theirs = ratio.split(" / ")
        tell(ratio, ms[ours] / ms[theirs], "×", at_most=targets.get(ratio))
    least = weight_bytes(network) + max(live_bytes(network).values())
    for backend, session in sessions.items():
        program = session.program
        kinds = Counter(step.kind for step in program.steps)
        tell(f"{backend}: steps", kinds.total() - kinds[StepKind.GAP])
        tell(f"{backend}: steps in NumPy", kinds[StepKind.NUMPY], at_most=0)
        share = program.device_bytes / least
        tell(f"{backend}: memory / (weights + live tensors)", share, "×", at_most=1.25)


def nvidia_devices():
    """Each backend's name for PyTorch's card, or SystemExit(0) with the reason why not."""
    if importlib.util.find_spec("torch") is None:
        leave("PyTorch is not installed: pip install torch, on a machine with an NVIDIA GPU")
    import torch

    if not torch.cuda.is_available():
        leave("PyTorch sees no NVIDIA GPU")
    card = torch.cuda.get_device_name()
    devices = {}
    for backend in BACKENDS:
        try:
            names = [name for name in list_devices(backend) if name.startswith(card)]
        except ModelError as error:
            leave(error)
        devices[backend] = names[0] if names else leave(f"{backend} lacks {card}: see docs/gpu.md")
    ran_on(f"{card}, with PyTorch {torch.__version__} and cuDNN {torch.backends.cudnn.version()}")
    return devices


def leave(reason):
    print(f"Not measured: {reason}.")
    sys.exit(0)


if __name__ == "__main__":
    devices = nvidia_devices()
    if not sys.argv[1:] and not SHARED.is_dir():
        leave("../shared is absent, and no model was named")
    named = {Path(each): {} for each in sys.argv[1:]}
    for model, targets in (named or {SHARED / k: v for k, v in TARGETS.items()}).items():
        measure(model, targets, devices)
