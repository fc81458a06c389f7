"""Factoring a layer into two of lower rank."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.queries import Graph, Names, real_values
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import FLOAT32, Array


class Kernel(NamedTuple):
    """The size of a layer's filters. A dense layer's is 1×1."""

    height: int = 1
    width: int = 1


def kernel_to_factor(graph: Graph, layer_id: LayerId) -> Kernel | None:
    """The kernel of a layer with stored float weights, if ``factor`` takes the layer."""
    op, weights = graph[layer_id].op, graph.info(graph[layer_id].input(1))
    if isinstance(op, Convolution2d) and op.groups == 1 and weights:
        return Kernel(*weights.shape[1:3])
    return Kernel() if isinstance(op, FullyConnected) else None


def unfolded(filters: Array, kernel: Kernel) -> Array:
    """[filters, height × width × depth] as [filters × width, height × depth]."""
    split = filters.reshape(len(filters), *kernel, -1)
    return split.swapaxes(1, 2).reshape(len(filters) * kernel.width, -1)


def folded(matrix: Array, kernel: Kernel) -> Array:
    """The inverse of ``unfolded``."""
    split = matrix.reshape(len(matrix) // kernel.width, kernel.width, kernel.height, -1)
    return split.swapaxes(1, 2).reshape(len(split), -1)


def factor(builder: Builder, layer_id: LayerId, rank: int, names: Names) -> None:
    """Layer h×w(x) -> Layer 1×w(Layer h×1 with ``rank`` filters(x)), by singular values.

    The second layer keeps the name, the identity and the bias.
    """
    layer, kernel = builder[layer_id], kernel_to_factor(builder, layer_id)
    assert kernel
    weights = real_values(builder, layer.input(1))
    matrix = unfolded(weights, kernel).astype(np.float64)
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    # Each factor gets the root of the singular values, so that either quantizes well.
    roots = np.maximum(squares[-rank:], squares[-1] * 1e-12 + 1e-30) ** 0.25
    first, second = (vectors[:, -rank:] / roots).T @ matrix, vectors[:, -rank:] * roots
    ops: tuple[Operation, Operation] = (layer.op, layer.op)
    if isinstance(layer.op, Convolution2d):
        first = first.reshape(rank, kernel.height, 1, -1)
        second = second.reshape(-1, 1, kernel.width, rank)
        ops = _halves(layer.op, kernel)
    name = names.fresh(f"{layer.name or 'layer'}/low_rank")
    narrow, wide = (
        builder.constant(value.astype(FLOAT32), name=names.fresh(f"{name}_{role}"), before=layer_id)
        for value, role in ((first, "weights"), (second, "mix"))
    )
    inner = builder.add(ops[0], layer.inputs[0], narrow, name=name, before=layer_id)
    builder.put(replace(layer, op=ops[1], inputs=(inner, wide, *layer.inputs[2:])))
    builder.prune(layer.inputs[1:2])


def _halves(op: Convolution2d, kernel: Kernel) -> tuple[Convolution2d, Convolution2d]:
    """The convolutions down the columns and along the rows."""
    if kernel.width == 1:
        return op, Convolution2d(layout=op.layout)
    down = replace(op, stride=(op.stride[0], 1), dilation=(op.dilation[0], 1))
    along = replace(op, stride=(1, op.stride[1]), dilation=(1, op.dilation[1]))
    if isinstance(op.padding, NamedPadding):
        return down, along
    top, bottom, left, right = op.padding
    return replace(down, padding=(top, bottom, 0, 0)), replace(along, padding=(0, 0, left, right))
