"""Sinking the Transposes that a change of layout leaves, until they merge or cancel.

An image that becomes tokens, or a detector's head, is flattened just as well in either layout.
"""

import itertools
import operator
from dataclasses import replace

from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, only_reader, same_type
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.permutation import Order, chained
from atrous.schema.layers.reshaping import Reordering, Reshaping, Transpose, inverse_order
from atrous.schema.passes.rewriter import Result, Rewriter, rewrite, rule
from atrous.schema.tensors import Dimensions

_HIGHEST_RANK = 4  # delegates decline a Transpose of more axes
_ROUNDS = 3


def sink_transposes(network: Network) -> Network:
    """The network with fewer Transposes; the same object if sinking saves none."""
    if has_dynamic_dims(network, first_axis=1):
        return network
    best = sunk = network
    for _ in range(_ROUNDS):
        before, sunk = sunk, rewrite(sunk, _below_reshape, _below_concat, _merge)
        best = min(best, sunk, key=count_transposes)
        if sunk is before:
            break
    return rewrite(best, _as_reshape)


def count_transposes(network: Network) -> int:
    """How many layers reorder axes."""
    return sum(isinstance(layer.op, Reordering) for layer in network.layers.values())


@rule
def _below_reshape(rw: Rewriter[Reshaping]) -> Result | None:
    """Reshape(Transpose(x)) -> Transpose(Reshape(x)), before a Transpose or a Concat."""
    reader, above = only_reader(rw.builder, rw.layer.port()), _transposition(rw, rw.x)
    if not (above and reader and isinstance(reader.op, Reordering | Concat)):
        return None
    (x, order), shape = above, rw.output.shape
    stored = _stored_order(rw.info().shape, order, shape)
    if stored is None or len(shape) > _HIGHEST_RANK:
        return None
    if has_dynamic_dims(rw.network) and (stored[0] or order[0] or shape[0] != rw.info().shape[0]):
        return None
    flat = rw.reshape(x, tuple(shape[axis] for axis in stored))
    return rw.add(Transpose(inverse_order(stored)), flat)


@rule
def _below_concat(rw: Rewriter[Concat]) -> Result | None:
    """Concat(Transpose(a), Transpose(b)) -> Transpose(Concat(a, b))."""
    parts = [part for port in rw.operands if port and (part := _transposition(rw, port))]
    orders = {order for _, order in parts}
    if len(parts) != len(rw.operands) or len(parts) < 2 or len(orders) != 1:
        return None
    order = orders.pop()
    joined = rw.add(replace(rw.op, axis=order[rw.op.axis]), *(x for x, _ in parts))
    return rw.add(Transpose(order), joined)


@rule
def _merge(rw: Rewriter[Reordering]) -> Result | None:
    """Transpose(Transpose(x)) -> Transpose(x), or a Reshape if they cancel."""
    if not (above := _transposition(rw, rw.x)):
        return None
    x, order = above[0], chained(above[1], rw.op.order)
    return rw.add(Transpose(order), x) if order else x


@rule
def _as_reshape(rw: Rewriter[Reordering]) -> Result | None:
    """Transpose(x) -> Reshape(x), where only axes of size 1 move."""
    x, order = rw.info(), rw.op.order
    long = [axis for axis in order if x.shape[axis] != 1]
    if long != sorted(long) or not (x.size and order and same_type(x, rw.output)):
        return None
    return None if order[0] and has_dynamic_dims(rw.network) else rw.reshape(rw.x, rw.output.shape)


def _transposition(rw: Rewriter, port: Port) -> tuple[Port, Order] | None:
    """The input and order of a Transpose that only this layer reads, in the same type."""
    layer = rw.builder[port.layer]
    x, resolved = layer.input(0), rw.builder.resolved(layer.id)
    if not (x and resolved and isinstance(resolved.op, Reordering) and rw.output.size):
        return None
    alike = all(same_type(rw.builder.info(each), rw.output) for each in (x, port))
    one_scale = not rw.output.quantization or rw.output.quantization.axis is None
    return (x, resolved.op.order) if alike and one_scale and only_reader(rw.builder, port) else None


def _stored_order(transposed: Dimensions, order: Order, shape: Dimensions) -> Order | None:
    """The axes of ``shape``, a reshaping of ``transposed``, in the order that they had before it.

    None if one of them merges axes that were apart. Axes of size 1 keep their places.
    """
    starts = [(1, *itertools.accumulate(each, operator.mul)) for each in (transposed, shape)]
    cuts = sorted({*starts[0], *starts[1]})
    if any(end % start for start, end in itertools.pairwise(cuts)):
        return None

    def axes_at(cut: int) -> list[int]:
        return [sum(start <= cut for start in each) - 1 for each in starts]

    # The pieces between the cuts, as they were stored: the old axis, the start and the new axis.
    pieces = sorted((order[axes_at(cut)[0]], cut, axes_at(cut)[1]) for cut in cuts[:-1])
    runs = [
        (axis, [cut for _, cut, _ in run])
        for axis, run in itertools.groupby(pieces, operator.itemgetter(2))
    ]
    long = [axis for axis, _ in runs]
    if len(set(long)) != len(long) or any(run != sorted(run) for _, run in runs):
        return None
    return tuple(axis if size == 1 else long.pop(0) for axis, size in enumerate(shape))
