"""How far rounding alone can move a model's outputs, measured in ONNX Runtime.

No fixed tolerance suits a random graph: a Floor turns a last bit into 1, and a Softmax hides a
gross error. So the model is run with noise wherever a runtime rounds, and each output element is
allowed what that noise does to it.
"""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.fuzzing.graph import run_session, session_of

FLOAT_NOISE = 1e-5  # about 100 last bits, since kernels sum in other orders and use polynomials
TRIALS = 12
# These give the same bits everywhere.
EXACT = re.compile(
    "Abs|Cast|Ceil|Clip|Concat|Constant.*|DepthToSpace|Dropout|Expand|Flatten|Floor|Gather.*"
    "|Identity|Max|.*MaxPool|Min|Neg|OneHot|Pad|ReduceMax|ReduceMin|Relu|Reshape|Round|ScatterND"
    "|Sign|Slice|SpaceToDepth|Split|Squeeze|Tile|TopK|Transpose|Trilu|Unsqueeze|Where"
)


def rounding_spread(model, inputs):
    """For each element of each output, the furthest that noise moved it.

    Each computed float is off by FLOAT_NOISE, and each quantized value by one step.
    """
    tensors = _all_tensors(model, inputs)
    truth = [tensors[each.name].astype(float) for each in model.graph.output]
    spreads = [np.zeros(each.shape) for each in truth]
    noisy, rounded = _with_noise_inputs(model, tensors)
    session, rng = session_of(noisy), np.random.default_rng(0)
    spectra = {node.output[0] for node in model.graph.node if node.op_type in ("DFT", "STFT")}
    for _ in range(TRIALS):
        shifts = [rng.uniform(-1, 1, x.shape) * FLOAT_NOISE for x in inputs]
        noises = [_noise(tensors[name], rng, name in spectra) for name in rounded]
        for sign in (1, -1):  # so that any threshold that is near is crossed
            feed = [
                np.asarray(x * (1 + sign * shift), x.dtype) if x.dtype.kind == "f" else x
                for x, shift in zip(inputs, shifts, strict=True)
            ]
            feed += [np.asarray(sign * noise, np.float32) for noise in noises]
            for spread, wanted, got in zip(spreads, truth, run_session(session, feed), strict=True):
                np.fmax(spread, np.abs(got - wanted), out=spread)
    return spreads


def _noise(tensor, rng, is_spectrum):
    if tensor.dtype.kind != "f":
        return rng.choice([-1, 1], tensor.shape)
    # Near zero, the error of a sum or a polynomial no longer shrinks with the value. A Fourier
    # transform spreads its error evenly, also over the parts that are exactly 0.
    floor = np.sqrt(np.mean(tensor**2)) if is_spectrum and tensor.size else 0.1
    return rng.uniform(-1, 1, tensor.shape) * (np.abs(tensor) + floor) * FLOAT_NOISE


def _all_tensors(model, inputs):
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run_session(session_of(opened), inputs), strict=True))


def _with_noise_inputs(model, tensors):
    """A copy that takes a further input to add to each rounded tensor, and those tensors' names."""
    noisy, rounded = onnx.ModelProto(), []
    noisy.CopyFrom(model)
    del noisy.graph.node[:]
    varying = {each.name for each in model.graph.input}
    for original in model.graph.node:
        noisy.graph.node.append(original)
        node = noisy.graph.node[-1]
        if varying.isdisjoint(node.input):
            continue
        varying.update(filter(None, node.output))
        results = original.output[: 1 if node.op_type == "DynamicQuantizeLinear" else None]
        for index, name in enumerate(results):
            if not name or EXACT.fullmatch(node.op_type):
                continue
            dtype = tensors[name].dtype
            if dtype == np.float32 or (dtype.kind in "iu" and dtype.itemsize <= 2):
                node.output[index] = f"{name}/exact"
                _add_noise(noisy.graph, name, dtype)
                rounded.append(name)
    return noisy, rounded


def _add_noise(graph, name, dtype):
    def node(kind, *inputs, output=None, **attributes):
        output = output or f"{name}/{len(graph.node)}"
        graph.node.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    graph.input.append(helper.make_tensor_value_info(f"{name}/noise", TensorProto.FLOAT, None))
    x = node("Add", node("Cast", f"{name}/exact", to=TensorProto.FLOAT), f"{name}/noise")
    if dtype.kind != "f":
        for kind, limit in (("Max", np.iinfo(dtype).min), ("Min", np.iinfo(dtype).max)):
            x = node(
                kind, x, node("Constant", value=numpy_helper.from_array(np.float32([limit])[0]))
            )
    node("Cast", x, output=name, to=helper.np_dtype_to_tensor_dtype(dtype))
