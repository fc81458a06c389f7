"""The child process: ``python -P runner.py FORMAT MODEL INPUTS.npz OUTPUTS.npz``.

It imports nothing of Atrous, so it starts quickly and judges the file alone.
"""

import sys
from typing import Any

import numpy as np


def run_litert(path: str, inputs: list[Any]) -> list[Any]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    try:
        return _invoke(Interpreter(path), inputs)
    except RuntimeError:  # XNNPACK is stricter than LiteRT's own kernels, which define the format
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return _invoke(Interpreter(path, experimental_op_resolver_type=resolver), inputs)


def _invoke(interpreter: Any, inputs: list[Any]) -> list[Any]:
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def run_onnxruntime(path: str, inputs: list[Any]) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Without this, 8-bit sums saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # For a single run, a second copy of the weights buys nothing.
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception:  # with that precision, its optimiser trips over shared zero points
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = (each.name for each in session.get_inputs())
    return list(session.run(None, dict(zip(names, inputs, strict=True))))


RUNNERS = {"tflite": run_litert, "onnx": run_onnxruntime}


def main(format_name: str, model: str, given: str, results: str) -> None:
    with np.load(given) as arrays:
        inputs = list(arrays.values())
    try:
        outputs = RUNNERS[format_name](model, inputs)
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        sys.exit(" ".join(str(error).split()))
    np.savez(results, *outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
