"""Helpers for the GPU backends' tests, which use the default device: a GPU if there is one."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends import find_backend
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.tensors import FLOAT16, FLOAT32
from support.compare import assert_outputs_close
from support.networks import SeededBuilder


def default_device(backend):
    return find_backend(backend).load().find_device(None)


def check(backend, network, inputs=None, **tolerances):
    """Hold each method to the reference backend. Return the layer types that ran on the host."""
    inputs = sample_inputs(network) if inputs is None else inputs
    expected = Session(network, "reference").run(inputs)
    for session in sessions_by_method(backend, network):
        assert_outputs_close(session.run(inputs), expected, **tolerances)
    return on_the_host(session)


def convolution(size=(9, 7), depth=40, filters=70, **parameters):
    net = SeededBuilder()
    x = net.input((1, *size, depth), name="image")
    return net.returning(net.conv(x, depth, filters, name="conv", **parameters))


def kernels(session):
    return [step.kernel.split()[0] for step in session.program.steps if step.layers]


def sessions_by_method(backend, network):
    """A session for each method, forced on every layer that can take it."""
    products = Convolution | FullyConnected
    offered = {
        layer.id: choose_method(network, layer.id, backend).alternatives
        for layer in network.order
        if isinstance(layer.op, products)
    }
    for method in sorted({each for names in offered.values() for each in names}) or [None]:
        forced = {layer: method for layer, names in offered.items() if method in names}
        session = Session(network, backend, methods=forced)
        for step in session.program.steps:
            if step.layers and step.layers[0] in forced:
                assert step.kernel.lower().startswith(method)
        yield session


def on_the_host(session):
    """The types of the layers that run in NumPy."""
    steps = (step for step in session.program.steps if step.kind is StepKind.NUMPY)
    return {session.network[layer].op.type_name for step in steps for layer in step.layers}


def in_float16(network, inputs):
    changed = []
    for layer in network.order:
        if layer.outputs and layer.outputs[0].dtype == FLOAT32:
            op = layer.op
            if isinstance(op, Constant):
                op = Constant(op.value.astype(np.float16))
            changed.append(replace(layer, op=op, outputs=(Tensor(dtype=FLOAT16),)))
    return network.with_layers(*changed), [each.astype(np.float16) for each in inputs]


def on_backends(*names):
    """A mark that gives the `backend` fixture these values."""
    return pytest.mark.parametrize("backend", names, indirect=True)


with_minimum = on_backends("opencl", "gles", "gles at its minimum")
