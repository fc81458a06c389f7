"""Changing layouts without changing results.

One pass in execution order. A layer that is switched leaves its output transposed; layers that
work in any order of axes pass that on, and a Transpose is made only where a reader needs one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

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
from atrous.schema.layers.geometry import AxisOrder, Layout, Layout3d
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reshaping import (
    ExpandDims,
    Flatten,
    Reordering,
    Reshape,
    Transpose,
    inverse_order,
)
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.layout import permute
from atrous.schema.passes.layout.permute import Order, chained, permuted
from atrous.schema.passes.layout.shuffles import with_shuffles
from atrous.schema.passes.layout.transposed import Home, Views
from atrous.schema.passes.layout.unit_axes import with_unit_axes
from atrous.schema.tensors import INT32, Array, Quantization


def layout_of(layer: Layer) -> AxisOrder | None:
    return getattr(layer.op, "layout", None)


def convert_layout(network: Network, layout: Layout) -> Network:
    """Give every layer this layout. Inputs and outputs keep their shapes."""
    switched = [
        layer.id
        for layer in network.order
        if (own := layout_of(layer)) and own.channels_first != layout.channels_first
    ]
    switched = _switchable(network, switched)
    if not switched and _transposes(network) < 2:
        return network
    if switched:
        network = with_unit_axes(with_shuffles(network))
    followers = {layer.id for layer in network.order if isinstance(layer.op, permute.FOLLOWERS)}
    converted = _Conversion(network, switched, followers, whole=True).run()
    return converted if switched or _transposes(converted) < _transposes(network) else network


def switch_layers(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Give these layers the other layout. Neighbours follow only where that saves transposes."""
    layer_ids = _switchable(network, layer_ids)
    layers = [network[layer_id] for layer_id in layer_ids]
    if len(layers) == 1 and not _transposes(network):  # none to save
        return _Conversion(network, layer_ids, ()).run()
    above = _followers_around(network, (layer.input(0) for layer in layers))
    below = _followers_around(network, (layer.port() for layer in layers))
    choices = dict.fromkeys((frozenset[LayerId](), above, below, above | below))
    results = (_Conversion(network, layer_ids, followers).run() for followers in choices)
    return min(results, key=_transposes)


def _switchable(network: Network, layer_ids: Iterable[LayerId]) -> list[LayerId]:
    """A vector has no second axis for its channels to move to."""
    infos = ((each, network.info(network[each].input(0))) for each in layer_ids)
    return [each for each, info in infos if info is None or info.rank != 1]


def _transposes(network: Network) -> int:
    return sum(isinstance(layer.op, Reordering) for layer in network.layers.values())


def _followers_around(network: Network, ports: Iterable[Port | None]) -> frozenset[LayerId]:
    found: set[LayerId] = set()
    pending, seen = list(ports), set()
    while pending:
        port = pending.pop()
        if port is None or port in seen or port.layer not in network.layers:
            continue
        seen.add(port)
        for layer_id in (port.layer, *(use.layer for use in network.uses.get(port, ()))):
            layer = network[layer_id]
            if layer_id not in found and isinstance(layer.op, permute.FOLLOWERS):
                found.add(layer_id)
                pending += (*ports_in(layer, Role.DATA), *layer.ports)
    return frozenset(found)


class _Conversion:
    def __init__(
        self,
        network: Network,
        switched: Collection[LayerId],
        followers: Collection[LayerId],
        whole: bool = False,
    ) -> None:
        self._network, self._resolved = network, network.analysis.resolved
        self._switched, self._followers = set(switched), followers
        # Only then are dense weights reordered, and transposes spelt as reshapes. A single layer
        # keeps plain transposes, which cancel when it is switched back.
        self._whole = whole
        self._draft = Builder(network)
        self._views = Views(network, self._draft, reshapes=whole)
        self._open = has_dynamic_dims(network)
        self._wishes = self._collect_wishes()
        self._abandoned: list[Port | None] = []

    def run(self) -> Network:
        for layer in self._network.order:
            if self._is_concerned(layer) and not (
                self._switch(layer)
                or self._merge_transposition(layer)
                or self._expand(layer)
                or self._follow(layer)
                or self._flatten(layer)
                or self._measure(layer)
            ):
                self._place(layer, self._draft[layer.id], ())
        self._draft.prune(self._abandoned)
        return self._draft.finish()

    def _is_concerned(self, layer: Layer) -> bool:
        return bool(layer.inputs) and (
            layer.id in self._switched
            or layer.id in self._followers
            or isinstance(layer.op, Reordering)
            or (self._whole and isinstance(layer.op, Reshape | Flatten | FullyConnected))
            or not self._views.homes.keys().isdisjoint(layer.inputs)
        )

    def _collect_wishes(self) -> Mapping[Port, Mapping[Order, None]]:
        """The orders in which each tensor's readers would like it."""
        wishes: defaultdict[Port, dict[Order, None]] = defaultdict(dict)
        for layer in reversed(self._network.order) if self._followers else ():
            if not any(port and port.layer in self._followers for port in layer.inputs):
                continue
            wished: dict[Order, None] = {(): None}
            if layer.id in self._switched:
                wished = {self._switching_order(layer): None}
            elif isinstance(layer.op, Reordering) and permute.moves_channels(layer.op.order):
                wished[layer.op.order] = None
            elif self._may_follow(layer):
                wished = {order: None for port in layer.ports for order in wishes[port]}
                if isinstance(layer.op, ExpandDims):
                    expansions = self._expansions(layer, wished).values()
                    wished = {each.order: None for each in expansions} or {(): None}
            for port in ports_in(layer, Role.DATA):
                wishes[port].update(wished)
        return wishes

    def _switching_order(self, layer: Layer) -> Order:
        layout, info = layout_of(layer), self._network.info(layer.input(0))
        assert layout
        rank = info.rank if info and layer.id in self._resolved else len(layout.value)
        return permute.moving_channels(rank, to_first=not layout.channels_first)

    def _may_follow(self, layer: Layer) -> bool:
        if layer.id not in self._followers:
            return False
        # Following turns wired values into numbers, which would not follow an open size.
        wires = ports_in(layer, Role.DYNAMIC) if self._open else ()
        return layer.id in self._resolved and all(
            stored_constant(self._network, wire) for wire in wires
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
        root = self._views.root(source)
        needed = chained(inverse_order(root.order), layer.op.order)
        if not needed:
            self._views.homes[port] = Home(root.port)
            self._abandoned.append(port)
            return True
        if root != Home(source):
            self._draft.update(layer.id, op=Transpose(needed), inputs=(root.port,))
            self._abandoned.append(source)
        self._views.keep_transposition(port, Home(root.port, inverse_order(needed)))
        return True

    def _expansions(self, layer: Layer, orders: Iterable[Order]) -> dict[Order, permute.Following]:
        resolved = self._resolved[layer.id]
        fitting = (order for order in orders if order and len(order) == resolved.outputs[0].rank)
        return {order: permute.before_expansion(resolved, order) for order in fitting}

    def _expand(self, layer: Layer) -> bool:
        """Put new axes where the readers want them, as the height of a 1-D convolution."""
        source = layer.input(0)
        if not (isinstance(layer.op, ExpandDims) and source and self._may_follow(layer)):
            return False
        wished = self._wishes.get(layer.port(), {})
        for order, (parameters, taken) in self._expansions(layer, wished).items():
            if len(wished) == 1 or (taken and taken == self._views.root(source).order):
                self._place(layer, with_parameters(layer, **parameters), taken, order)
                return True
        return False

    def _follow(self, layer: Layer) -> bool:
        if not self._may_follow(layer):
            return False
        resolved = self._resolved[layer.id]
        count = permute.operand_count(resolved)
        order = self._choose_order(layer, [port for port in layer.inputs[:count] if port])
        following = permute.follow(resolved, order) if order else None
        if following is None:
            return False
        changed = layer
        if following.parameters:
            changed = with_parameters(layer, **following.parameters)
        self._place(layer, changed, order, following.order, count)
        return True

    def _choose_order(self, layer: Layer, operands: list[Port]) -> Order:
        infos = [self._network.info(port) for port in operands]
        rank = max(info.rank for info in infos if info)
        for port in operands:
            if len(order := self._views.home(port).order) == rank:
                return order
        wished = {order: None for port in layer.ports for order in self._wishes.get(port, ())}
        at_hand = [self._views.root(port).order for port in operands]
        for order in wished:
            if len(order) == rank and (len(wished) == 1 or order in at_hand):
                return order
        return ()

    def _flatten(self, layer: Layer) -> bool:
        """Let a layer that flattens an image read it in its new order, where that can be done."""
        source = layer.input(0)
        if not (isinstance(layer.op, Reshape | Flatten | FullyConnected) and source):
            return False
        order = self._views.root(source).order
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
        if not self._views.is_one_pixel(source, order):
            flattens = order[0] == 0 and result.rank == 2 and result.shape[0] == image.shape[0]
            if not (flattens and self._reorder_dense(layer, image.shape, order)):
                return False
        self._place(layer, self._draft[layer.id], order)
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
            reordered = reworked_constant(self._draft, weights, rework, each.id)
            self._draft.update(each.id, inputs=(x, reordered, *rest))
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
        order = self._views.home(source).order
        readers = (self._network[use.layer] for use in self._network.uses[source])
        if not order or any(isinstance(reader.op, Reshape) for reader in readers):
            return False  # a Reshape needs the tensor restored in any case
        self._place(layer, layer, order)
        back = self._draft.constant(np.array(inverse_order(order), INT32))
        sizes = self._views.add(Gather(), layer.port(), back, suffix="reordered", reader=layer.id)
        self._views.homes[layer.port()] = Home(sizes)
        return True

    def _place(
        self, layer: Layer, changed: Layer, order: Order, output_order: Order = (), count: int = 1
    ) -> None:
        """Put ``changed`` in, with its first ``count`` inputs in ``order`` and the rest as read."""
        inputs = tuple(
            port and self._views.get(port, order if slot < count else (), layer.id)
            for slot, port in enumerate(changed.inputs)
        )
        if output_order:
            outputs = tuple(self._transposed(port, output_order) for port in layer.ports)
            changed = replace(changed, inputs=inputs, outputs=outputs)
            self._views.homes.update((port, Home(port, output_order)) for port in layer.ports)
        elif inputs != changed.inputs:
            changed = replace(changed, inputs=inputs)
        if changed is not layer:
            self._draft.put(changed)
            self._abandoned += (port for port in layer.inputs if port not in inputs)

    def _transposed(self, port: Port, order: Order) -> Tensor:
        tensor = self._network[port.layer].outputs[port.output]
        if tensor.quantization and tensor.quantization.axis is not None:
            tensor = replace(tensor, quantization=tensor.quantization.transposed(order))
        if tensor.stale_shape and len(tensor.stale_shape) == len(order):
            tensor = replace(tensor, stale_shape=permuted(tensor.stale_shape, order))
        readers = (self._network[use.layer] for use in self._network.uses.get(port, ()))
        if any(isinstance(reader.op, Output) and reader.name == tensor.name for reader in readers):
            return self._views.renamed(tensor, order)  # the name goes with the output
        return tensor
