"""One layer on given arrays, through inference and its own NumPy evaluation."""

import numpy as np

from atrous.schema.ir.graph import Layer, Port, Tensor, new_layer_id
from atrous.schema.ir.inference import infer_layer
from atrous.schema.tensors import TensorInfo

ONE = (Tensor(),)


def floats(values, *shape):
    array = np.array(values, np.float32)
    return array.reshape(shape) if shape else array


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def outcome(op, *inputs, outputs=ONE):
    """Inputs are arrays, TensorInfos or shapes."""

    def info(each):
        if isinstance(each, np.ndarray):
            return TensorInfo(each.shape, each.dtype, value=each)
        return TensorInfo(each) if isinstance(each, tuple) else each

    ports = tuple(Port(new_layer_id()) for _ in inputs)
    return infer_layer(Layer("", op, ports, outputs), tuple(map(info, inputs)))


def results(op, *arrays, outputs=ONE):
    found = outcome(op, *arrays, outputs=outputs)
    assert found.problem is None, found.problem.message
    padded = [*arrays, *[None] * len(found.resolved.inputs)]
    return found.resolved.evaluate(padded[: len(found.resolved.inputs)])


def result(op, *arrays, **tensor):
    (only,) = results(op, *arrays, outputs=(Tensor(**tensor),))
    return only


def shape_of(op, *inputs):
    return outcome(op, *inputs).outputs[0].shape


def fault(op, *inputs, **options):
    return outcome(op, *inputs, **options).problem.message
