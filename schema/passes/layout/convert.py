"""Changing layouts without changing results.

One pass in execution order. A layer that is switched leaves its output transposed; layers that
work in any order of axes pass that on, and a Transpose is made only where a reader needs one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.schema.analysis.layout import layout_of
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    has_dynamic_dims,
    ports_in,
    reworked_constant,
    stored_constant,
    with_parameters,
)
from atrous.schema.layers.boundary import Output
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import Layout, Layout3d
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.operation import Role, shapes_of
from atrous.schema.layers.permutation import (
    Order,
    Permuted,
    chained,
    moves_channels,
    moving_channels,
    permuted,
)
from atrous.schema.layers.reshaping import (
    ExpandDims,
    Flatten,
    Reordering,
    Reshape,
    Transpose,
    inverse_order,
)
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.layout.shuffles import recognize_shuffle
from atrous.schema.passes.layout.sinking import count_transposes
from atrous.schema.passes.layout.transposed import Transposed, TransposedTensors
from atrous.schema.passes.layout.unit_axes import with_unit_axes
from atrous.schema.passes.rewriter import rewrite
from atrous.schema.tensors import INT32, Array, Quantization


def convert_layout(network: Network, layout: Layout) -> Network:
    """Give every layer this layout. Inputs and outputs keep their shapes."""
    switched = [
        layer.id
        for layer in network.order
        if (own := layout_of(layer)) and own.channels_first != layout.channels_first
    ]
    switched = _switchable(network, switched)
    if not switched:
        return cancel_transposes(network)
    return _convert_whole(with_unit_axes(rewrite(network, recognize_shuffle)), switched)


def cancel_transposes(network: Network) -> Network:
    """The network without the transposes that undo each other; the same object if none do."""
    converted = _convert_whole(network, ()) if count_transposes(network) > 1 else network
    return converted if count_transposes(converted) < count_transposes(network) else network


def _convert_whole(network: Network, switched: Collection[LayerId]) -> Network:
    permutable = {layer.id for layer in network.order if _is_permutable(layer)}
    return _Conversion(network, switched, permutable, whole=True).run()


def switch_layers(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Give these layers the other layout. Neighbours follow only where that saves transposes."""
    layer_ids = _switchable(network, layer_ids)
    layers = [network[layer_id] for layer_id in layer_ids]
    if len(layers) == 1 and not count_transposes(network):  # none to save
        return _Conversion(network, layer_ids, ()).run()
    above = _permutable_around(network, (layer.input(0) for layer in layers))
    below = _permutable_around(network, (layer.port() for layer in layers))
    choices = dict.fromkeys((frozenset[LayerId](), above, below, above | below))
    results = (_Conversion(network, layer_ids, permutable).run() for permutable in choices)
    return min(results, key=count_transposes)


def _switchable(network: Network, layer_ids: Iterable[LayerId]) -> list[LayerId]:
    """The layers that read no vector, which has no second axis for its channels to move to."""
    infos = ((each, network.info(network[each].input(0))) for each in layer_ids)
    return [each for each, info in infos if info is None or info.rank != 1]


def _is_permutable(layer: Layer) -> bool:
    return layer.op.permutable or isinstance(layer.op, ExpandDims)


def _permutable_around(network: Network, ports: Iterable[Port | None]) -> frozenset[LayerId]:
    found: set[LayerId] = set()
    pending, seen = list(ports), set()
    while pending:
        port = pending.pop()
        if port is None or port in seen or port.layer not in network.layers:
            continue
        seen.add(port)
        for layer_id in (port.layer, *(use.layer for use in network.uses.get(port, ()))):
            layer = network[layer_id]
            if layer_id not in found and _is_permutable(layer):
                found.add(layer_id)
                pending += (*ports_in(layer, Role.DATA), *layer.ports)
    return frozenset(found)


class _Conversion:
    def __init__(
        self,
        network: Network,
        switched: Collection[LayerId],
        permutable: Collection[LayerId],
        whole: bool = False,
    ) -> None:
        self._network, self._resolved = network, network.analysis.resolved
        self._switched, self._permutable = set(switched), permutable
        # Only then are dense weights reordered, and transposes written as reshapes. A single layer
        # keeps plain transposes, which cancel when it is switched back.
        self._whole = whole
        self._builder = Builder(network)
        self._tensors = TransposedTensors(network, self._builder, reshapes=whole)
        self._is_dynamic = has_dynamic_dims(network)
        self._preferred = self._preferred_orders()
        self._abandoned: list[Port | None] = []

    def run(self) -> Network:
        for layer in self._network.order:
            if self._is_concerned(layer) and not (
                self._switch(layer)
                or self._merge_transposition(layer)
                or self._expand(layer)
                or self._permute(layer)
                or self._flatten(layer)
                or self._measure(layer)
            ):
                self._place(layer, self._builder[layer.id], ())
        self._builder.prune(self._abandoned)
        return self._builder.finish()

    def _is_concerned(self, layer: Layer) -> bool:
        return bool(layer.inputs) and (
            layer.id in self._switched
            or layer.id in self._permutable
            or isinstance(layer.op, Reordering)
            or (self._whole and isinstance(layer.op, Reshape | Flatten | FullyConnected))
            or not self._tensors.moved.keys().isdisjoint(layer.inputs)
        )

    def _preferred_orders(self) -> Mapping[Port, Mapping[Order, None]]:
        """The orders in which each tensor's readers would like it."""
        preferred: defaultdict[Port, dict[Order, None]] = defaultdict(dict)
        for layer in reversed(self._network.order) if self._permutable else ():
            if not any(port and port.layer in self._permutable for port in layer.inputs):
                continue
            orders: dict[Order, None] = {(): None}
            if layer.id in self._switched:
                orders = {self._switching_order(layer): None}
            elif isinstance(layer.op, Reordering) and moves_channels(layer.op.order):
                orders[layer.op.order] = None
            elif self._may_permute(layer):
                orders = {order: None for port in layer.ports for order in preferred[port]}
                if isinstance(layer.op, ExpandDims):
                    expansions = self._expansions(layer, orders).values()
                    orders = {each.order: None for each in expansions} or {(): None}
            for port in ports_in(layer, Role.DATA):
                preferred[port].update(orders)
        return preferred

    def _switching_order(self, layer: Layer) -> Order:
        layout, info = layout_of(layer), self._network.info(layer.input(0))
        assert layout
        rank = info.rank if info and layer.id in self._resolved else len(layout.value)
        return moving_channels(rank, to_first=not layout.channels_first)

    def _may_permute(self, layer: Layer) -> bool:
        if layer.id not in self._permutable:
            return False
        # Permuting fixes dynamic parameters, which then would not follow a dynamic dimension.
        parameters = ports_in(layer, Role.DYNAMIC) if self._is_dynamic else ()
        return layer.id in self._resolved and all(
            stored_constant(self._network, port) for port in parameters
        )

    def _switch(self, layer: Layer) -> bool:
        if layer.id not in self._switched:
            return False
        own, order = layout_of(layer), self._switching_order(layer)
        other = next(each for each in (Layout if own in [*Layout] else Layout3d) if each != own)
        changes: dict[str, Any] = {"layout": other}
        changed = replace(layer, op=replace(layer.op, **changes))
        self._place(layer, changed, order, order)
        return True

    def _merge_transposition(self, layer: Layer) -> bool:
        source, port = layer.input(0), layer.port()
        if not (isinstance(layer.op, Reordering) and source and layer.id in self._resolved):
            return False
        given, result = self._network.info(source), self._network.info(port)
        assert given
        assert result
        scales = given.quantization and given.quantization.transposed(layer.op.order)
        if (given.dtype, scales) != (result.dtype, result.quantization):
            return False
        root = self._tensors.root(source)
        needed = chained(inverse_order(root.order), layer.op.order)
        if not needed:
            self._tensors.moved[port] = Transposed(root.port)
            self._abandoned.append(port)
            return True
        if root != Transposed(source):
            self._builder.update(layer.id, op=Transpose(needed), inputs=(root.port,))
            self._abandoned.append(source)
        self._tensors.keep_transposition(port, Transposed(root.port, inverse_order(needed)))
        return True

    def _expansions(self, layer: Layer, orders: Iterable[Order]) -> dict[Order, Permuted]:
        resolved = self._resolved[layer.id]
        op = resolved.op
        assert isinstance(op, ExpandDims)
        fitting = (order for order in orders if order and len(order) == resolved.outputs[0].rank)
        return {order: op.permute_output(order) for order in fitting}

    def _expand(self, layer: Layer) -> bool:
        """Put new axes where the readers want them, as the height of a 1-D convolution."""
        source = layer.input(0)
        if not (isinstance(layer.op, ExpandDims) and source and self._may_permute(layer)):
            return False
        orders = self._preferred.get(layer.port(), {})
        for order, (parameters, taken) in self._expansions(layer, orders).items():
            if len(orders) == 1 or (taken and taken == self._tensors.root(source).order):
                self._place(layer, with_parameters(layer, **parameters), taken, order)
                return True
        return False

    def _permute(self, layer: Layer) -> bool:
        if not (layer.op.permutable and self._may_permute(layer)):
            return False
        resolved = self._resolved[layer.id]
        count = len(resolved.inputs) if layer.op.joins_inputs else 1
        order = self._choose_order(layer, [port for port in layer.inputs[:count] if port])
        found = resolved.op.permute(order, shapes_of(resolved.inputs)) if order else None
        if found is None:
            return False
        changed = with_parameters(layer, **found.parameters) if found.parameters else layer
        self._place(layer, changed, order, found.order, count)
        return True

    def _choose_order(self, layer: Layer, operands: list[Port]) -> Order:
        infos = [self._network.info(port) for port in operands]
        rank = max(info.rank for info in infos if info)
        for port in operands:
            if len(order := self._tensors.current(port).order) == rank:
                return order
        orders = {order: None for port in layer.ports for order in self._preferred.get(port, ())}
        at_hand = [self._tensors.root(port).order for port in operands]
        for order in orders:
            if len(order) == rank and (len(orders) == 1 or order in at_hand):
                return order
        return ()

    def _flatten(self, layer: Layer) -> bool:
        """Let a layer that flattens an image read it in its new order, where that can be done."""
        source = layer.input(0)
        if not (isinstance(layer.op, Reshape | Flatten | FullyConnected) and source):
            return False
        order = self._tensors.root(source).order
        if layer.id not in self._resolved or not order:
            return False
        resolved = self._resolved[layer.id]
        op, image, result = resolved.op, resolved.inputs[0], resolved.outputs[0]
        assert image
        if isinstance(op, Reshape):
            indifferent = not (op.zero_copies and 0 in op.shape[1:])
        else:
            indifferent = op.axis == 1 if isinstance(op, Flatten) else result.rank == 2
        if not indifferent:
            return False
        if not self._tensors.is_one_pixel(source, order):
            flattens = order[0] == 0 and result.rank == 2 and result.shape[0] == image.shape[0]
            if not (flattens and self._reorder_dense(layer, image.shape, order)):
                return False
        self._place(layer, self._builder[layer.id], order)
        return True

    def _reorder_dense(self, layer: Layer, image: tuple[int, ...], order: Order) -> bool:
        readers = [self._network[use.layer] for use in self._network.uses.get(layer.port(), ())]
        dense = [layer] if isinstance(layer.op, FullyConnected) else readers
        if not (self._whole and all(map(self._has_reorderable_weights, dense))):
            return False

        def rework(value: Array, scales: Quantization | None) -> tuple[Array, Quantization | None]:
            return value.reshape(-1, *image[1:]).transpose(order).reshape(value.shape), scales

        for each in dense:
            x, weights, *rest = each.inputs
            assert weights
            reordered = reworked_constant(self._builder, weights, rework, each.id)
            self._builder.update(each.id, inputs=(x, reordered, *rest))
        return True

    def _has_reorderable_weights(self, layer: Layer) -> bool:
        if not (isinstance(layer.op, FullyConnected) and layer.id in self._resolved):
            return False
        constant = stored_constant(self._network, layer.input(1))
        scales = constant.outputs[0].quantization if constant else None
        return constant is not None and (scales is None or scales.axis in (None, 0))

    def _measure(self, layer: Layer) -> bool:
        """Reorder the sizes that a Shape gives, instead of the tensor that it measures."""
        source = layer.input(0)
        if not (isinstance(layer.op, Shape) and source and layer.id in self._resolved):
            return False
        order = self._tensors.current(source).order
        readers = (self._network[use.layer] for use in self._network.uses[source])
        if not order or any(isinstance(reader.op, Reshape) for reader in readers):
            return False  # a Reshape needs the tensor restored in any case
        self._place(layer, layer, order)
        back = self._builder.constant(np.array(inverse_order(order), INT32))
        sizes = self._tensors.add(Gather(), layer.port(), back, suffix="reordered", reader=layer.id)
        self._tensors.moved[layer.port()] = Transposed(sizes)
        return True

    def _place(
        self, layer: Layer, changed: Layer, order: Order, output_order: Order = (), count: int = 1
    ) -> None:
        """Put ``changed`` in, with its first ``count`` inputs in ``order`` and the rest as read."""
        inputs = tuple(
            port and self._tensors.get(port, order if slot < count else (), layer.id)
            for slot, port in enumerate(changed.inputs)
        )
        if output_order:
            outputs = tuple(self._transposed(port, output_order) for port in layer.ports)
            changed = replace(changed, inputs=inputs, outputs=outputs)
            self._tensors.moved.update(
                (port, Transposed(port, output_order)) for port in layer.ports
            )
        elif inputs != changed.inputs:
            changed = replace(changed, inputs=inputs)
        if changed is not layer:
            self._builder.put(changed)
            self._abandoned += (port for port in layer.inputs if port not in inputs)

    def _transposed(self, port: Port, order: Order) -> Tensor:
        tensor = self._network[port.layer].outputs[port.output]
        if tensor.quantization and tensor.quantization.axis is not None:
            tensor = replace(tensor, quantization=tensor.quantization.transposed(order))
        if tensor.stale_shape and len(tensor.stale_shape) == len(order):
            tensor = replace(tensor, stale_shape=permuted(tensor.stale_shape, order))
        readers = (self._network[use.layer] for use in self._network.uses.get(port, ()))
        if any(isinstance(reader.op, Output) and reader.name == tensor.name for reader in readers):
            return self._tensors.renamed(tensor, order)  # the name goes with the output
        return tensor
