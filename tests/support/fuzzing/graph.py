"""An ONNX graph that grows a step at a time. ONNX Runtime says which steps are valid."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

MAX_ELEMENTS = 6000
MAX_VALUE = 1e3


def session_of(model, *, default=False):
    """An ONNX Runtime session. Unless it is the `default` one, it runs each node as written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Or its 8-bit sums saturate on x86 processors that lack VNNI. It needs the optimizer.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not default:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run_session(session, inputs):
    names = (each.name for each in session.get_inputs())
    return session.run(None, dict(zip(names, inputs, strict=True)))


class UnsuitableError(Exception):
    """The step does not fit the tensor that it was given."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclass
class Value:
    """A tensor, with its array for each of the graph's feeds."""

    name: str
    arrays: list

    @property
    def shape(self):
        """None stands for a dynamic dimension."""
        sizes = zip(*(array.shape for array in self.arrays), strict=True)
        return [each[0] if len(set(each)) == 1 else None for each in sizes]

    @property
    def least(self):
        """The smallest size of each dimension."""
        return [min(each) for each in zip(*(array.shape for array in self.arrays), strict=True)]

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def empty(self):
        return 0 in self.least


class Graph:
    """`sizes` has a dictionary for each feed, from the names of dynamic dimensions to sizes."""

    def __init__(self, rng, opset, sizes):
        self.rng, self.opset, self.sizes = rng, opset, sizes
        self.nodes, self.constants, self.declared = [], [], []
        self.inputs, self.values = [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high, count=None):
        """Whole numbers, with both ends included."""
        return np.asarray(self.rng.integers(low, high + 1, count)).tolist()

    def axis(self, rank):
        require(rank)
        return self.either_sign(self.between(0, rank - 1), rank)

    def axes(self, rank):
        require(rank)
        chosen = sorted(self.rng.permutation(rank)[: self.between(1, rank)].tolist())
        return [self.either_sign(axis, rank) for axis in chosen]

    def either_sign(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def some(self, **attributes):
        """About half of the attributes, so that the others' defaults are tried too."""
        return {name: value for name, value in attributes.items() if self.chance()}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def positive(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 2, shape), np.float32)

    def add_input(self, shape, dtype=np.float32, below=8):
        """A new input. Integers are from 0 to `below`."""
        dtype = np.dtype(dtype).name  # ONNX Runtime's int64 is a C type that LiteRT does not take
        shapes = [[sizes.get(size, size) for size in shape] for sizes in self.sizes]
        arrays = [
            self.normal(*each) if dtype == "float32" else self.rng.integers(0, below, each)
            for each in shapes
        ]
        value = Value(f"input{len(self.inputs)}", [np.asarray(each, dtype) for each in arrays])
        self.declared.append(_declaration(value, shape))
        self.inputs.append(value)
        self.values.append(value)
        return value

    def node(self, kind, *inputs, outputs=1, **attributes):
        """The name of a new node's output, or a list of several.

        An input is a Value, a name, None, or the data of a constant.
        """
        number = len(self.nodes)
        names = [f"value{number}" + f"_{index}" * (outputs > 1) for index in range(outputs)]
        given = [self._name_of(each) for each in inputs]
        while given and not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(kind, given, names, f"node{number}", **attributes))
        return names if outputs > 1 else names[0]

    def moved(self, kind, since, x, name, integers, **attributes):
        """A node whose list of integers was an attribute, and is an input `since` an opset."""
        if self.opset >= since:
            return self.node(kind, x, integers, **attributes)
        listed = {} if integers is None else {name: integers}
        return self.node(kind, x, **listed, **attributes)

    def attempt(self, step, x):
        """Keep `step(graph, x)` if it is valid and tame at every size, and say whether it is."""
        lists = self.nodes, self.constants, self.declared, self.inputs, self.values
        lengths = list(map(len, lists))
        try:
            made = step(self, x)
            self.values += self._evaluate([made] if isinstance(made, str) else made)
        except UnsuitableError:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return False
        return True

    def feeds(self):
        return [list(each) for each in zip(*(value.arrays for value in self.inputs), strict=True)]

    def finish(self):
        """The model. Its outputs are what nothing reads, and now and then an inner tensor."""
        read = {name for node in self.nodes for name in node.input}
        computed = [value for value in self.values if not value.name.startswith("input")]
        outputs = [value for value in computed if value.name not in read or self.chance(0.1)]
        dynamic = len(self.sizes) > 1
        return self._model(
            [_declaration(each, [None] * each.rank if dynamic else each.shape) for each in outputs]
        )

    def _name_of(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        if isinstance(given, Value):
            return given.name
        if isinstance(given, float):
            given = np.float32(given)
        array = np.asarray(given, np.int64 if isinstance(given, int | list) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def _model(self, outputs):
        graph = helper.make_graph(self.nodes, "main", self.declared, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        version = max(helper.find_min_ir_version_for(opsets), 4)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)

    def _evaluate(self, names):
        model = self._model([onnx.ValueInfoProto(name=name) for name in names])
        try:
            session = session_of(model)
            results = [run_session(session, feed) for feed in self.feeds()]
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise UnsuitableError from error
        values = [Value(name, list(arrays)) for name, *arrays in zip(names, *results, strict=True)]
        for value in values:
            for array in value.arrays:
                require(array.ndim == value.rank <= 5 and array.size <= MAX_ELEMENTS)
                require((np.abs(array.astype(float)) < MAX_VALUE).all())
        return values


def _declaration(value, shape):
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(value.name, kind, shape)
