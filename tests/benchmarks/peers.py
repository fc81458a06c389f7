"""The runtimes that Atrous is measured against, each as a function from inputs to outputs."""

import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub of its own that sends nothing


def _onnxruntime_session(path, threads, trace=None, exact=False):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, trace
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return session, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def onnxruntime(path, threads):
    return _onnxruntime_session(path, threads)[1]


def onnxruntime_exact(path, threads):
    """Without VNNI its 8-bit sums saturate, unless it is told to take this slower way."""
    return _onnxruntime_session(path, threads, exact=True)[1]


def onnxruntime_steps(path, threads, inputs, runs=30):
    """(node name, operator, fastest milliseconds) in execution order, from its own profiler."""
    with tempfile.TemporaryDirectory() as folder:
        session, run = _onnxruntime_session(path, threads, f"{folder}/trace")
        for _ in range(runs):
            run(inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    times = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            times[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(
                event["dur"]
            )
    return [(*key, min(each) / 1000) for key, each in times.items()]


def openvino(path, threads):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        shapes = {
            each: [d.get_length() if d.is_static else 1 for d in each.partial_shape]
            for each in model.inputs
        }
        model.reshape(shapes)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).values())


def litert(path, threads):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)  # XNNPACK is its default
    interpreter.allocate_tensors()
    sources = [each["index"] for each in interpreter.get_input_details()]
    results = [each["index"] for each in interpreter.get_output_details()]

    def run(inputs):
        for index, array in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


PEERS = {
    "ONNX Runtime": (onnxruntime, {".onnx"}),
    "ORT, exact sums": (onnxruntime_exact, {".onnx"}),
    "OpenVINO": (openvino, {".onnx", ".tflite"}),
    "LiteRT": (litert, {".tflite"}),
}


def interleaved(contenders, rounds=6, seconds=0.15, pause=0.08, clock=time.perf_counter):
    """Milliseconds of every run of each callable. They take turns, and rest in between, so that
    nobody's spinning threads slow the next one."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(pause)
            run()
            end, runs = clock() + seconds, 0
            while (start := clock()) < end or runs < 3:
                run()
                samples[name].append((clock() - start) * 1000)
                runs += 1
    return {name: np.array(each) for name, each in samples.items()}
