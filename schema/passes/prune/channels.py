"""Removing channels from every layer that they pass through."""

from dataclasses import replace
from functools import partial

import numpy as np

from atrous.schema.analysis.channels import Channels, maps_of
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Use
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    has_dynamic_dims,
    reworked_constant,
    stored_constant,
    with_parameters,
)
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Pad, Splitter
from atrous.schema.layers.operation import shapes_of, with_size
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array, Dimensions, Quantization


def remove_channels(network: Network, channels: Channels, removed: Array) -> Network:
    """The network without the channels of these numbers. Weights keep their type and values."""
    cut = _Cut(network, channels, removed)
    for layer in network.order:
        cut.visit(layer)
    return cut.builder.finish()


class _Cut:
    def __init__(self, network: Network, channels: Channels, removed: Array) -> None:
        self.builder, self._network, self._channels = Builder(network), network, channels
        self._removed, self._is_dynamic = removed, has_dynamic_dims(network)
        masks = {port: ~np.isin(each.numbers, removed) for port, each in channels.tensors.items()}
        self._kept = {port: mask for port, mask in masks.items() if not mask.all()}

    def visit(self, layer: Layer) -> None:
        resolved = self._network.resolved(layer.id)
        if resolved is None or self._kept.keys().isdisjoint((*layer.inputs, *layer.ports)):
            return
        self._cut_constants(layer, resolved)
        if not self._has_its_shapes(layer) or isinstance(layer.op, Slicing | Pad):
            changed = with_parameters(self.builder[layer.id], **self._parameters(layer, resolved))
            self.builder.put(changed)
            self.builder.prune(layer.inputs)
        if not self._has_its_shapes(layer):
            raise self._network.error(layer.id, "it cannot do with fewer channels")

    def _shape(self, port: Port) -> Dimensions:
        """The shape that a tensor is to have."""
        shape = self._network.analysis.tensors[port].shape
        if port not in self._kept:
            return shape
        return with_size(shape, self._channels.tensors[port].axis, int(self._kept[port].sum()))

    def _has_its_shapes(self, layer: Layer) -> bool:
        resolved = self.builder.resolved(layer.id)
        return bool(resolved and shapes_of(resolved.outputs) == [*map(self._shape, layer.ports)])

    def _cut_constants(self, layer: Layer, resolved: Resolved) -> None:
        for each in maps_of(resolved):
            output, kept = layer.port(each.output), None
            if not stored_constant(self._network, layer.input(each.slot)):
                continue
            if each.effect is Effect.CONTRACTED and layer.id in self._channels.features:
                kept = ~np.isin(self._channels.features[layer.id], self._removed)
            elif each.effect is Effect.KEPT and output in self._kept:
                is_channels = each.target == self._channels.tensors[output].axis
                kept = self._kept[output] if is_channels else None
            if kept is not None and not kept.all():
                old = self.builder[layer.id].inputs[each.slot]
                assert old
                take = partial(_taken, kept, each.source)
                new = reworked_constant(self.builder, old, take, layer.id)
                self.builder.connect(Use(layer.id, each.slot), new)
                self.builder.prune([old])

    def _parameters(self, layer: Layer, resolved: Resolved) -> dict[str, object]:
        """New values for the parameters that count channels."""
        op, source = resolved.op, layer.inputs[0]
        assert source
        if source not in self._kept:
            return {}
        axis, kept = self._channels.tensors[source].axis, self._kept[source]
        shapes = [self._shape(port) for port in layer.ports]
        match op:
            case Weighted():
                return {"groups": int(kept.sum())}
            case Splitter():
                return {"sizes": tuple(shape[op.axis] for shape in shapes)}
            case Reshape():
                return {"shape": self._new_shape(layer, shapes[0])}
            case Slicing() if parts := op.parts(self._network.analysis.tensors[source].shape):
                if isinstance(part := parts[axis], slice):
                    start, stop, _ = part.indices(len(kept))
                    parts[axis] = slice(int(kept[:start].sum()), int(kept[:stop].sum()), 1)
                return {} if self._is_whole(layer, part) else op.parameters_for(parts)
            case Pad() if any(op.pairs[axis]):
                stays, start = self._kept[layer.port()], op.pairs[axis][0]
                pads = list(op.pads)
                pads[2 * axis] = int(stays[:start].sum())
                pads[2 * axis + 1] = int(stays[start + len(kept) :].sum())
                return {"pads": tuple(pads)}
        return {}

    def _is_whole(self, layer: Layer, part: slice | int) -> bool:
        """Whether a slice takes all channels, and still does."""
        source = layer.inputs[0]
        assert source
        count = len(self._kept[source])
        return range(count)[part] == range(count) and self._has_its_shapes(layer)

    def _new_shape(self, layer: Layer, shape: Dimensions) -> Dimensions:
        assert isinstance(layer.op, Reshape)
        if layer.input(1) is None:
            axis = self._channels.tensors[layer.port()].axis
            return with_size(layer.op.shape, axis, shape[axis])
        return with_size(tuple(map(int, shape)), 0, -1 if self._is_dynamic else int(shape[0]))


def _taken(
    kept: Array, axis: int, value: Array, scales: Quantization | None
) -> tuple[Array, Quantization | None]:
    if scales and scales.axis == axis and len(scales.scales) == len(kept):
        at = np.flatnonzero(kept)
        scales = replace(
            scales,
            scales=tuple(scales.scales[each] for each in at),
            zero_points=tuple(scales.zero_points[each] for each in at),
        )
    return value.compress(kept, axis), scales
