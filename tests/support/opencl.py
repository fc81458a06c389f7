"""Helpers for the opencl tests, which use the default device: a GPU if there is one."""

from dataclasses import replace

import numpy as np

from atrous.engine import Session, choose_method
from atrous.engine.program import StepKind
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.tensors import FLOAT16, FLOAT32


def sessions_by_method(network):
    """A session for each method, forced on every layer that can take it."""
    products = Convolution | FullyConnected
    offered = {
        layer.id: choose_method(network, layer.id, "opencl").alternatives
        for layer in network.order
        if isinstance(layer.op, products)
    }
    for method in sorted({each for names in offered.values() for each in names}) or [None]:
        forced = {layer: method for layer, names in offered.items() if method in names}
        session = Session(network, "opencl", methods=forced)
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
