"""Factoring a layer into two of lower rank."""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.queries import Names, real_values
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import FLOAT32


def can_factor(op: Operation) -> bool:
    """Whether ``factor`` takes a layer that has this operation, and stored float weights."""
    return isinstance(op, FullyConnected) or (isinstance(op, Convolution2d) and op.groups == 1)


def factor(builder: Builder, layer_id: LayerId, rank: int, names: Names) -> None:
    """Layer(x) -> Pointwise(Layer with ``rank`` filters(x)), by the weights' singular values.

    The pointwise layer keeps the name, the identity and the bias.
    """
    layer = builder[layer_id]
    weights = real_values(builder, layer.input(1))
    matrix = weights.reshape(len(weights), -1).astype(np.float64)
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    # Each factor gets the root of the singular values, so that either quantizes well.
    roots = np.maximum(squares[-rank:], squares[-1] * 1e-12 + 1e-30) ** 0.25
    basis = vectors[:, -rank:]
    first = ((basis / roots).T @ matrix).reshape(rank, *weights.shape[1:])
    second = (basis * roots).reshape(len(weights), *[1] * (weights.ndim - 2), rank)
    name = names.fresh(f"{layer.name or 'layer'}/low_rank")
    narrow, wide = (
        builder.constant(value.astype(FLOAT32), name=names.fresh(f"{name}_{role}"), before=layer_id)
        for value, role in ((first, "weights"), (second, "mix"))
    )
    inner = builder.add(layer.op, layer.inputs[0], narrow, name=name, before=layer_id)
    op = Convolution2d(layout=layer.op.layout) if isinstance(layer.op, Convolution2d) else layer.op
    builder.put(replace(layer, op=op, inputs=(inner, wide, *layer.inputs[2:])))
    builder.prune(layer.inputs[1:2])
