"""Small ONNX models from text, and the outside judges of the ones that we write."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from support.compare import assert_outputs_close


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    lowest, highest = max(limits.min, -2000), min(limits.max, 2000)
    return np.random.default_rng([seed, *shape]).integers(lowest, highest, shape, dtype, True)


def model_of(graph, opset=17, functions="", **constants):
    """`graph` is in ONNX's text syntax, without its name. Lists become int64, floats float32."""
    ir_version = max(
        helper.find_min_ir_version_for([helper.make_opsetid("", opset)]), 8 if functions else 4
    )
    domains = "".join(
        f', "{domain}": 1' for domain in ("custom", "com.microsoft") if f"{domain}." in graph
    )
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]>'
    model = parser.parse_model(f"{header} main {graph} {functions}")
    for name, value in constants.items():
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def stored(folder, model, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def run_in_onnxruntime(path, inputs, *, optimised=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = (each.name for each in session.get_inputs())
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def run(network, inputs):
    return Session(network, "reference").run(inputs)


def assert_read_rightly(path, inputs=None, **tolerances):
    """The network, once it has given ONNX Runtime's outputs."""
    network = load(path)
    inputs = sample_inputs(network) if inputs is None else inputs
    assert_outputs_close(run(network, inputs), run_in_onnxruntime(path, inputs), **tolerances)
    return network


def assert_written_rightly(network, path, inputs=None, expected=None, **tolerances):
    """The written model, once the full checker, ONNX Runtime and our reader have accepted it."""
    save(network, path)
    onnx.checker.check_model(path, full_check=True)
    inputs = sample_inputs(network) if inputs is None else inputs
    expected = run(network, inputs) if expected is None else expected
    assert_outputs_close(run_in_onnxruntime(path, inputs), expected, **tolerances)
    assert_outputs_close(run(load(path), inputs), expected, **tolerances)
    return onnx.load(path)


def operators(model):
    return [node.op_type for node in model.graph.node]


def attributes(node):
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def layer_types(network):
    """Of the layers that compute."""
    names = (layer.op.type_name for layer in network.order)
    return [name for name in names if name not in ("Input", "Output", "Constant")]


def layer_named(network, name):
    return next(layer for layer in network.listed if layer.name == name)
