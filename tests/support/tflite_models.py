"""TFLite files built record by record, without our writer, and LiteRT as their judge."""

from collections import Counter
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.ir.selection import find_layer
from support.compare import assert_outputs_close

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6
_OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items()}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def record(table, **fields):
    made = getattr(schema, f"{table}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


class Model:
    """Tensors are known by index. An array among an operator's inputs becomes a constant."""

    def __init__(self):
        self.main = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[], name="main")
        self.root = record("Model", version=3, operatorCodes=[], subgraphs=[self.main])
        self.root.buffers = [record("Buffer")]

    def buffer(self, data):
        self.root.buffers.append(record("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.root.buffers) - 1

    def tensor(self, shape=None, dtype="float32", scale=None, zero=0, axis=0, name=None, **fields):
        kind = getattr(schema.TensorType, str(dtype).upper())
        name = name or f"t{len(self.main.tensors)}"
        made = record("Tensor", shape=shape, type=kind, name=name, **fields)
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            zeros = np.full(len(scales), zero, np.int64)
            made.quantization = record(
                "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
            )
        self.main.tensors.append(made)
        return len(self.main.tensors) - 1

    def input(self, shape, *arguments, **fields):
        if -1 in shape:
            fields["shapeSignature"], shape = shape, [abs(size) for size in shape]
        self.main.inputs.append(self.tensor(shape, *arguments, **fields))
        return self.main.inputs[-1]

    def constant(self, value, **fields):
        return self.tensor(value.shape, value.dtype, buffer=self.buffer(value.tobytes()), **fields)

    def add(self, name, inputs, options=None, *, to=None, version=1, **fields):
        """`to` is the output tensor, or a list of them; by default, a new float one."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = record("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version, code.customCode = version, None if _OPERATORS[number] == name else name
        self.root.operatorCodes.append(code)
        inputs = [each if type(each) is int else self.constant(np.asarray(each)) for each in inputs]
        to = self.tensor() if to is None else to
        made = record("Operator", inputs=inputs, outputs=np.atleast_1d(to).tolist(), **fields)
        made.opcodeIndex = len(self.root.operatorCodes) - 1
        if options:
            made.builtinOptions = options
            made.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.main.operators.append(made)
        return to

    def conv(self, x, weights, stride=1, padding=SAME, fused=0, **fields):
        options = record("Conv2DOptions", strideH=stride, strideW=stride, padding=padding)
        options.fusedActivationFunction = fused
        return self.add("CONV_2D", [x, weights, normal(len(weights))], options, **fields)

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def saved(self, folder, *outputs):
        self.main.outputs += outputs
        path = Path(folder, "given.tflite")
        path.write_bytes(self.content())
        return path


def edited(network, name, *settings):
    return apply_settings(network, find_layer(network, name).id, settings)


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(Path(path).read_bytes())


def tree(item):
    """Records as plain values, which compare exactly."""
    if isinstance(item, np.ndarray):
        return item.dtype.name, item.tobytes()
    if isinstance(item, list):
        return list(map(tree, item))
    return {k: tree(v) for k, v in vars(item).items()} if hasattr(item, "__dict__") else item


def operators(path):
    model = unpacked(path)
    codes = (model.operatorCodes[each.opcodeIndex] for each in model.subgraphs[0].operators)
    return [_OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in codes]


def versions(path):
    model = unpacked(path)
    codes = (model.operatorCodes[each.opcodeIndex] for each in model.subgraphs[0].operators)
    return dict(zip(operators(path), (code.version for code in codes), strict=True))


def metadata(path):
    model = unpacked(path)
    return {each.name.decode(): bytes(model.buffers[each.buffer].data) for each in model.metadata}


def operator_counts(path):
    return Counter(operators(path))


def run_in_litert(path, inputs, *, reference=False):
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    indices = [each["index"] for each in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, np.shape(array), strict=True)
    interpreter.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def run(network, inputs):
    return Session(network, "reference").run(inputs)


def assert_written_rightly(network, folder, inputs=None, expected=None, **tolerances):
    """The saved file gives the network's outputs, both in LiteRT and read back."""
    path = Path(folder, "written.tflite")
    save(network, path)
    inputs = sample_inputs(network) if inputs is None else inputs
    expected = run(network, inputs) if expected is None else expected
    assert_outputs_close(run(load(path), inputs), expected, **tolerances)
    assert_outputs_close(run_in_litert(path, inputs), expected, **tolerances)
    return path
