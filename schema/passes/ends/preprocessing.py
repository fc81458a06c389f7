"""Folding a picture's normalization into the first layers, so that the input takes pixels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.pixels import Normalization, folded_normalization
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, ports_in
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import Layout, NamedPadding, Sliding
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.operation import Role, shapes_of
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.layers.shapes import Shape
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.ends.adapters import add_after
from atrous.schema.passes.quantize.weights import Filters, has_filters, read_filters, write_filters
from atrous.schema.tensors import FLOAT32, Array


class _Readers(NamedTuple):
    """The first layers that compute with an input."""

    weighted: list[LayerId]
    padder: LayerId | None  # one that brings in zeros, which stand for the mean
    obstacle: LayerId | None  # one that has no weights to fold into


def fold_preprocessing(
    network: Network, layer_id: LayerId, layout: Layout, normalization: Normalization
) -> tuple[Network, str]:
    """The network whose input takes pixels from 0 to 255, and why any layer had to be added."""
    layer = network[layer_id]
    assert isinstance(layer.op, Input)
    axis = layout.channel_axis % 4
    mean, deviation = _per_channel(network, layer, axis, normalization)
    builder, port = Builder(network), layer.port()
    op = replace(layer.op, folded_mean=normalization.mean, folded_deviation=normalization.deviation)
    builder.update(layer_id, op=op)

    def then(source: Port, operation: Binary, values: Array) -> Port:
        shaped = values.astype(FLOAT32).reshape(layout.shape(1, (1, 1), -1))
        operand = builder.constant(shaped, name=f"{layer.name}/{operation.lower()}_by")
        return add_after(builder, source, ElementwiseBinary(operation), operand)

    readers = _first_readers(network, port, axis, uniform=not (np.ptp(mean) or np.ptp(deviation)))
    reason = ""
    if mean.any() and (readers.padder or readers.obstacle):
        port, mean = then(port, Binary.SUB, mean), np.zeros_like(mean)
        if readers.padder:
            reason = (
                f"A Sub of the mean stays, since {network.label(readers.padder)} pads with zeros, "
                "which no bias can make up for."
            )
    if (deviation == 1).all() and not mean.any():
        return builder.finish(), reason
    if readers.obstacle:
        then(port, Binary.MUL, 1 / deviation)
        obstacle = network.label(readers.obstacle)
        return builder.finish(), f"It stays as layers: it cannot be folded into {obstacle}."
    for each in readers.weighted:
        write_filters(builder, each, _scaled(read_filters(network, each), mean, deviation))
    return builder.finish(), reason


def _per_channel(
    network: Network, layer: Layer, axis: int, normalization: Normalization
) -> tuple[Array, Array]:
    info = network.analysis.tensors[layer.port()]
    if folded_normalization(layer):
        raise network.error(layer.id, "it takes pixels already")
    if info.dtype != FLOAT32:
        raise network.error(
            layer.id,
            f"it is {info.dtype.name}, and only a float32 input can be folded exactly: "
            "fold before quantizing",
        )
    channels = int(info.shape[axis])
    for values in (normalization.mean, normalization.deviation):
        if len(values) not in (1, channels):
            reason = f"it has {channels} channels, but the normalization is for {len(values)}"
            raise network.error(layer.id, reason)
    mean, deviation = np.array(normalization.mean, float), np.array(normalization.deviation, float)
    return np.resize(mean, channels), np.resize(deviation, channels)


def _first_readers(network: Network, source: Port, axis: int, *, uniform: bool) -> _Readers:
    """Follow the input through layers that only move it. If ``uniform``, channels may mingle."""
    channels, weighted, padder = {source: axis}, [], None
    for layer in network.order:
        if channels.keys().isdisjoint(layer.inputs) or isinstance(layer.op, Shape):
            continue
        resolved, data = network.resolved(layer.id), ports_in(layer, Role.DATA)
        if not (resolved and data and set(data) <= channels.keys()):
            return _Readers([], None, layer.id)
        op, axis = resolved.op, channels[data[0]]
        if isinstance(op, Weighted) and _takes_factors(network, layer, axis, uniform=uniform):
            weighted.append(layer.id)
            padder = padder or (layer.id if _pads(network, layer) else None)
        elif isinstance(op, Pad) and not op.value and (uniform or not any(op.pairs[axis])):
            channels[layer.port()] = axis
            padder = padder or (layer.id if op.mode is PadMode.CONSTANT else None)
        elif isinstance(op, Reordering):
            channels[layer.port()] = op.order.index(axis) if not uniform else axis
        elif op.moves_data and uniform and not _pads(network, layer):
            channels.update(dict.fromkeys(layer.ports, axis))
        else:
            return _Readers([], None, layer.id)
    return _Readers(weighted, padder, None)


def _takes_factors(network: Network, layer: Layer, axis: int, *, uniform: bool) -> bool:
    assert isinstance(layer.op, Weighted)
    by_channel = isinstance(layer.op, Sliding) and layer.op.channel_axis % 4 == axis
    return has_filters(network, layer.id) and (uniform or by_channel)


def _pads(network: Network, layer: Layer) -> bool:
    """Whether a layer reads zeros that are not in its input, at any size of the input."""
    resolved, op = network.analysis.resolved[layer.id], layer.op
    if not isinstance(op, Sliding):
        return any(np.ravel(getattr(resolved.op, "padding", ()))) or any(
            np.ravel(getattr(resolved.op, "pads", ()))
        )
    may_vary = op.padding is not NamedPadding.VALID and isinstance(op.padding, NamedPadding)
    return (
        not op.reads_windows
        or any(op.pads(*shapes_of(resolved.inputs)[:2]))
        or (may_vary and has_dynamic_dims(network, first_axis=1))
    )


def _scaled(filters: Filters, mean: Array, deviation: Array) -> Filters:
    """Filters that give for ``x`` what these give for ``(x - mean) / deviation``."""
    groups, _, length = filters.weights.shape

    def per_weight(values: Array) -> Array:
        if not np.ptp(values):
            return values[:1]
        by_group = values.reshape(groups, 1, -1)
        return np.tile(by_group, length // by_group.shape[-1])

    weights = filters.weights / per_weight(deviation)
    return Filters(weights, filters.bias - (weights * per_weight(mean)).sum(-1))
