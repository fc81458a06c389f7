"""From layers to nodes: constants fold, and each tensor gets an axis order in memory.

A Transpose only relabels axes. Data moves when a layer needs an order that its input lacks, so an
NCHW network is converted at its ends and nowhere else.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from atrous.engine.planner.nodes import Node, PermutedValue, Plan, Value, constant, same_type
from atrous.engine.planner.weight_cache import derived
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import AxisOrder, Layout, Layout3d
from atrous.schema.layers.operation import Operation, shapes_of
from atrous.schema.layers.permutation import Order
from atrous.schema.layers.reshaping import (
    Reordering,
    Reshaping,
    Transpose,
    inverse_order,
)
from atrous.schema.layers.traits import Category
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.tensors import Array, Dimensions, TensorInfo

_CHANNELS_LAST: dict[object, AxisOrder] = {Layout.NCHW: Layout.NHWC, Layout3d.NCDHW: Layout3d.NDHWC}


def arrange(network: Network, keep: frozenset[Port]) -> Plan:
    """The unfused plan. Of a network with problems, it has the layers whose shapes are known."""
    assignment, resolved = _LayoutAssignment(network), network.analysis.resolved
    for layer in network.order:
        if not isinstance(layer.op, Output) and layer.id in resolved:
            assignment.add(layer, resolved[layer.id])
            continue
        for port in layer.ports:  # an opaque layer may still say what it produces
            if info := network.info(port):
                assignment.placed[port] = PermutedValue(Value(info), _identity(info.rank))
    placed = assignment.placed
    inputs = [placed[layer.port()].value for layer in network.input_layers if layer.id in resolved]
    ports = (layer.inputs[0] for layer in network.output_layers)
    outputs = [assignment.in_own_order(placed[port]) for port in ports if port and port in placed]
    return Plan(assignment.nodes, inputs, outputs, {port: placed[port] for port in keep})


def _identity(rank: int) -> Dimensions:
    return tuple(range(rank))


def _moved_last(axis: int, order: Dimensions) -> Dimensions:
    return (*(each for each in order if each != axis), axis)


def _transposed(info: TensorInfo, order: Dimensions) -> TensorInfo:
    return Transpose(order).infer(info)


class _CachedConstants(ConstantEvaluator):
    """Keeps its results in the weight cache, so that the next plan has the very same arrays."""

    def compute(self, resolved: Resolved, arrays: list[Array | None]) -> list[Array]:
        evaluate = functools.cache(lambda: resolved.evaluate(arrays))
        types = [(info.dtype, info.quantization) for info in resolved.inputs if info]
        sources = [array for array in arrays if array is not None]

        def result(index: int, info: TensorInfo) -> Array:
            how = (resolved.op, index, *types, info.shape, info.dtype, info.quantization)
            return derived(how, sources, lambda: evaluate()[index])

        return list(itertools.starmap(result, enumerate(resolved.outputs)))


class _LayoutAssignment:
    def __init__(self, network: Network) -> None:
        self._constants = _CachedConstants(network, shapes_are_final=lambda _: True)
        self.nodes: list[Node] = []
        self.placed: dict[Port, PermutedValue] = {}
        self._conversions: dict[tuple[Value, Dimensions], Value] = {}
        self._timed_transposes: set[int] = set()

    def add(self, layer: Layer, resolved: Resolved) -> None:
        ports = map(layer.input, range(len(resolved.inputs)))
        inputs = [self.placed[port] if port else None for port in ports]
        results = self._without_work(layer, resolved, inputs) or self._node(layer, resolved, inputs)
        self.placed.update(zip(layer.ports, results, strict=True))

    def in_own_order(self, placed: PermutedValue) -> Value:
        return self._in_order(placed, _identity(len(placed.order)))

    def _without_work(
        self, layer: Layer, resolved: Resolved, inputs: Sequence[PermutedValue | None]
    ) -> list[PermutedValue] | None:
        op, outputs = resolved.op, resolved.outputs
        if isinstance(op, Input) or all(info.value is not None for info in outputs):
            return [PermutedValue(Value(info), _identity(info.rank)) for info in outputs]
        if all(each.value.is_constant for each in inputs if each):
            pairs = zip(self._constants.results(layer.id) or (), outputs, strict=False)
            return [PermutedValue(constant(*pair), _identity(pair[1].rank)) for pair in pairs]
        x = inputs[0]
        if x is None or not same_type(x.value, Value(outputs[0])) or _per_axis(outputs[0]):
            return None
        if isinstance(op, Reordering):
            new_axis = inverse_order(op.order)
            order = tuple(new_axis[axis] for axis in x.order)
            return [PermutedValue(x.value, order, (*x.transposes, layer.id))]
        if isinstance(op, Reshaping):
            return [self._reshaped(x, outputs[0].shape)]
        return None

    def _reshaped(self, x: PermutedValue, shape: Dimensions) -> PermutedValue:
        """A view with this shape. Adding or dropping axes of size 1 keeps the order in memory."""
        sizes = dict(zip(x.order, x.value.shape, strict=True))
        old = [axis for axis in sorted(sizes) if sizes[axis] != 1]
        new = [axis for axis, size in enumerate(shape) if size != 1]
        in_memory = [axis for axis in x.order if sizes[axis] != 1]
        if in_memory == old or [sizes[axis] for axis in old] != [shape[axis] for axis in new]:
            return PermutedValue(self.in_own_order(x).reshaped(shape), _identity(len(shape)))
        ones = (axis for axis, size in enumerate(shape) if size == 1)
        order = (*ones, *(new[old.index(axis)] for axis in in_memory))
        return PermutedValue(
            x.value.reshaped(tuple(shape[axis] for axis in order)), order, x.transposes
        )

    def _node(
        self, layer: Layer, resolved: Resolved, inputs: Sequence[PermutedValue | None]
    ) -> list[PermutedValue]:
        found = _in_memory_order(resolved, inputs, self._is_at_hand)
        op, order, after = found or (resolved.op, (), ())
        values = tuple(
            each
            and (
                self._in_order(self._with_rank(each, len(order)), order)
                if order and (op.joins_inputs or slot == 0)
                else self.in_own_order(each)
            )
            for slot, each in enumerate(inputs)
        )
        orders = [after or _identity(info.rank) for info in resolved.outputs]
        outputs = tuple(map(Value, map(_transposed, resolved.outputs, orders)))
        node = _on_images(Node(op, values, outputs, (layer.id,)))
        self.nodes.append(node)
        shapes = (each.shape for each in outputs)
        return list(map(PermutedValue, map(Value.reshaped, node.outputs, shapes), orders))

    def _with_rank(self, placed: PermutedValue, rank: int) -> PermutedValue:
        """The value with the leading axes that broadcasting would add."""
        extra = rank - len(placed.order)
        order = (*range(extra), *(axis + extra for axis in placed.order))
        value = placed.value.reshaped((1,) * extra + placed.value.shape)
        return PermutedValue(value, order, placed.transposes)

    def _is_at_hand(self, placed: PermutedValue, order: Order) -> bool:
        move = tuple(map(placed.order.index, order))
        return placed.order == order or (placed.value, move) in self._conversions

    def _in_order(self, placed: PermutedValue, order: Dimensions) -> Value:
        value = placed.value
        if placed.order == order:
            return value
        move = tuple(map(placed.order.index, order))
        info = _transposed(value.info, move)
        if value.is_constant:
            array: Array = np.transpose(value.array, move)
            return constant(array, info)
        moved = [axis for axis in move if value.shape[axis] != 1]
        if moved == sorted(moved):
            return Value(info, view_of=value)
        if (value, move) not in self._conversions:
            result = self._conversions[value, move] = Value(info)
            layers = tuple(each for each in placed.transposes if each not in self._timed_transposes)
            self._timed_transposes.update(layers)
            self.nodes.append(Node(Transpose(move), (value,), (result,), layers))
        return self._conversions[value, move]


def _on_images(node: Node) -> Node:
    """An element-wise node in the shape of the 1-D convolution before it, so that they can fuse."""
    if not isinstance(node.op, Activation | Prelu | ElementwiseBinary) or node.y.info.rank != 3:
        return node
    shape, operands = node.y.shape, node.operands
    images = (*shape[:1], 1, *shape[1:]), (*shape[:2], 1, *shape[2:])
    image = next((each.storage.shape for each in operands if each.storage.shape in images), None)
    if image is None or any(_per_axis(each.info) for each in (*operands, node.y)):
        return node
    if not all(each.shape == shape or each.info.size in (1, *each.shape[-1:]) for each in operands):
        return node
    sizes = (image if each.shape == shape else (1, *each.shape) for each in operands)
    inputs = tuple(each.storage.reshaped(size) for each, size in zip(operands, sizes, strict=True))
    return replace(node, inputs=inputs, outputs=(Value(node.y.info.with_shape(image)),))


def _per_axis(info: TensorInfo) -> bool:
    return info.quantization is not None and info.quantization.axis is not None


def _in_memory_order(
    resolved: Resolved,
    inputs: Sequence[PermutedValue | None],
    is_at_hand: Callable[[PermutedValue, Order], bool],
) -> tuple[Operation, Order, Order] | None:
    """The operation as it will run, with the orders of its input and output; None for their own."""
    op, shapes = resolved.op, shapes_of(resolved.inputs)
    if layout := _CHANNELS_LAST.get(getattr(op, "layout", None)):
        order = _moved_last(1, _identity(len(shapes[0])))
        return _with(op, {"layout": layout}), order, order
    tensors = (*resolved.inputs, *resolved.outputs)
    if not op.permutable or any(info and _per_axis(info) for info in tensors):
        return None
    operands = [each for each in (inputs if op.joins_inputs else inputs[:1]) if each]
    rank = max(len(each.order) for each in operands)
    computed = [each for each in operands if len(each.order) == rank and not each.value.is_constant]
    if not (computed and rank):
        return None
    # The order in which least data has to move.
    order = max(
        dict.fromkeys(each.order for each in computed),
        key=lambda order: sum(x.value.info.size for x in computed if is_at_hand(x, order)),
    )
    is_over_rows = op.category is Category.NORMALIZATION  # its kernels take contiguous rows
    for each in op.axis_maps(shapes, shapes_of(resolved.outputs)) if is_over_rows else ():
        if each.effect is Effect.MIXED:
            order = _moved_last(each.source, order)
    found = op.permute(order, shapes)
    return (_with(op, found.parameters), order, found.order) if found else None


def _with(op: Operation, parameters: Mapping[str, object]) -> Operation:
    return replace(op, **parameters) if parameters else op
