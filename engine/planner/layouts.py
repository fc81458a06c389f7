"""From layers to nodes: constants fold, and each tensor gets an axis order in memory.

A Transpose only relabels axes. Data moves when a layer needs an order that its input lacks, so an
NCHW network is converted at its ends and nowhere else.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.engine.planner.nodes import Node, PermutedValue, Plan, Value, constant, same_type
from atrous.engine.planner.weight_cache import derived
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.layers import elementwise
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Slicing, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import LogSoftmax, Softmax
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    Reordering,
    Reshaping,
    Transpose,
    inverse_order,
)
from atrous.schema.tensors import Array, Dimensions, TensorInfo

_ELEMENTWISE = (
    Activation,
    Prelu,
    Cast,
    Quantize,
    Dequantize,
    elementwise.ElementwiseUnary,
    elementwise.ElementwiseBinary,
    elementwise.Floor,
)


def arrange(network: Network, keep: frozenset[Port]) -> Plan:
    """Of a network with problems, it arranges the layers whose shapes are known."""
    arranger, resolved = _Arranger(network), network.analysis.resolved
    for layer in network.order:
        if not isinstance(layer.op, Output) and layer.id in resolved:
            arranger.add(layer, resolved[layer.id])
            continue
        for port in layer.ports:  # an opaque layer may still say what it produces
            if info := network.info(port):
                arranger.placed[port] = PermutedValue(Value(info), _identity(info.rank))
    placed = arranger.placed
    inputs = [placed[layer.port()].value for layer in network.input_layers if layer.id in resolved]
    ports = (layer.inputs[0] for layer in network.output_layers)
    outputs = [arranger.in_own_order(placed[port]) for port in ports if port and port in placed]
    return Plan(arranger.nodes, inputs, outputs, {port: placed[port] for port in keep})


def _identity(rank: int) -> Dimensions:
    return tuple(range(rank))


def _moved_last(axis: int, order: Dimensions) -> Dimensions:
    return (*(each for each in order if each != axis), axis)


def _transposed(info: TensorInfo, order: Dimensions) -> TensorInfo:
    return Transpose(order).infer(info)


class _Arranger:
    def __init__(self, network: Network) -> None:
        self.network = network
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
            return self._folded(layer, resolved, inputs)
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

    def _folded(
        self, layer: Layer, resolved: Resolved, inputs: Sequence[PermutedValue | None]
    ) -> list[PermutedValue]:
        values = tuple(each.value if each else None for each in inputs)
        node = Node(resolved.op, values, tuple(map(Value, resolved.outputs)), (layer.id,))
        arrays = [value.array if value else None for value in values]
        evaluate = functools.cache(lambda: node.evaluate(self.network, arrays))
        types = [(info.dtype, info.quantization) for info in (*resolved.inputs,) if info]
        results = []
        for index, info in enumerate(resolved.outputs):
            how = (resolved.op, index, *types, info.shape, info.dtype, info.quantization)
            sources = [value.array for value in node.operands]
            array = derived(how, sources, lambda index=index: evaluate()[index])  # type: ignore[misc]
            results.append(PermutedValue(constant(array, info), _identity(info.rank)))
        return results

    def _reshaped(self, x: PermutedValue, shape: Dimensions) -> PermutedValue:
        """Adding or dropping axes of size 1, as around a 1-D convolution, keeps the order."""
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
        op, order = self._in_memory_terms(resolved, inputs)
        follows = isinstance(op, (*_ELEMENTWISE, Concat))
        values = tuple(
            each
            and (
                self._in_order(self._with_rank(each, len(order)), order)
                if order and (follows or slot == 0)
                else self.in_own_order(each)
            )
            for slot, each in enumerate(inputs)
        )
        results = []
        for info in resolved.outputs:
            kept_order = order or _identity(info.rank)
            if isinstance(resolved.op, Reducing) and order and not resolved.op.keep_dims:
                left = [axis for axis in order if axis not in resolved.op.axes]
                kept_order = tuple(map(sorted(left).index, left)) or _identity(info.rank)
            results.append(PermutedValue(Value(_transposed(info, kept_order)), kept_order))
        self.nodes.append(Node(op, values, tuple(each.value for each in results), (layer.id,)))
        return results

    def _in_memory_terms(
        self, resolved: Resolved, inputs: Sequence[PermutedValue | None]
    ) -> tuple[Operation, Dimensions | None]:
        """The operation in the axis order that it will work in, and that order (None: its own)."""
        op: Any = resolved.op
        first = resolved.inputs[0]
        assert first
        if getattr(op, "layout", None) is Layout.NCHW:
            return replace(op, layout=Layout.NHWC), _moved_last(1, _identity(first.rank))
        if any(info and _per_axis(info) for info in (*resolved.inputs, *resolved.outputs)):
            return op, None
        computed = [each for each in inputs if each and not each.value.is_constant]
        widest = max(computed, key=lambda each: (len(each.order), each.value.info.size))
        order, rank = widest.order, resolved.outputs[0].rank
        where = inverse_order(order)
        if isinstance(op, _ELEMENTWISE) and len(order) == rank:
            return op, order
        if isinstance(op, Concat | Splitter | ChannelShuffle):
            return replace(op, axis=where[op.axis]), order
        if isinstance(op, Softmax | LogSoftmax):
            return replace(op, axis=-1), _moved_last(op.axis % first.rank, order)
        if isinstance(op, Reducing):
            return replace(op, axes=tuple(sorted(where[axis] for axis in op.axes))), order
        if isinstance(op, Pad):
            pads = itertools.chain(*(op.pairs[axis] for axis in order))
            return replace(op, pads=tuple(pads)), order
        if isinstance(op, Slicing) and (sliced := _slice_in_order(op, first.shape, order)):
            return sliced, order
        return op, None

    def _with_rank(self, placed: PermutedValue, rank: int) -> PermutedValue:
        """Spell out the leading axes that broadcasting would add."""
        extra = rank - len(placed.order)
        order = (*range(extra), *(axis + extra for axis in placed.order))
        value = placed.value.reshaped((1,) * extra + placed.value.shape)
        return PermutedValue(value, order, placed.transposes)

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


def _per_axis(info: TensorInfo) -> bool:
    return info.quantization is not None and info.quantization.axis is not None


def _slice_in_order(op: Slicing, shape: Dimensions, order: Dimensions) -> StridedSlice | None:
    parts = op.subscript(shape)
    slices = [part for part in parts if isinstance(part, slice)]
    if len(slices) != len(parts) or not slices:
        return None
    ranges = [range(shape[axis])[slices[axis]] for axis in order]
    if not all(ranges):
        return None
    return StridedSlice(
        begin=tuple(each.start for each in ranges),
        end=tuple(each.stop for each in ranges),
        stride=tuple(each.step for each in ranges),
        end_mask=sum(1 << axis for axis, each in enumerate(ranges) if each.stop < 0),
    )
