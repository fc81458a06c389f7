"""Cross-layer equalization: scaling a tensor's channels up, and their readers' weights down."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantize.weights import (
    Filters,
    has_filters,
    read_filters,
    write_filters,
)
from atrous.schema.tensors import Array


class Link(NamedTuple):
    """A tensor between weighted layers, whose channels can be scaled without changing the result.

    Behind a bounded ReLU, that holds while no scaled channel reaches the bound.
    """

    producer: LayerId
    port: Port
    axis: int
    readers: tuple[LayerId, ...]
    is_free: bool  # only depthwise layers read it, whose weights then round as they did


def find_links(network: Network, layer_ids: Collection[LayerId]) -> list[Link]:
    """The links among these layers."""
    links = []
    for layer in network.order:
        if not (isinstance(layer.op, Weighted) and has_filters(network, layer.id)):
            continue
        port, reader = layer.port(), only_reader(network, layer.port())
        if reader and isinstance(op := reader.op, Activation):
            is_homogeneous = op.function is Function.LEAKY_RELU or (op.clamp and op.clamp[0] == 0)
            port = reader.port() if is_homogeneous else port
        uses, axis = network.readers(port), layer.op.channel_axis
        readers = tuple(use.layer for use in uses)
        if not uses or any(each not in layer_ids for each in (layer.id, *readers)):
            continue
        if all(_reads_channels(network, use, axis) for use in uses):
            is_free = all(network[each].op.category is Category.DEPTHWISE for each in readers)
            links.append(Link(layer.id, port, axis, readers, is_free))
    return links


def _reads_channels(network: Network, use: Use, axis: int) -> bool:
    reader = network[use.layer]
    x = network.info(reader.input(0))
    if not (isinstance(op := reader.op, Weighted) and x and has_filters(network, use.layer)):
        return False
    same_axis = (op.channel_axis - axis) % x.rank == 0
    return use.slot == 0 and same_axis and op.features(x.shape) == x.shape[axis]


def equalize(network: Network, factors: Mapping[Link, Array]) -> Network:
    """The network in which the channels of each link are multiplied by these positive factors."""
    builder = Builder(network)
    for link, factor in factors.items():
        weights, bias, _ = read_filters(builder, link.producer)
        up = factor.reshape(bias.shape)
        write_filters(builder, link.producer, Filters(weights * up[..., None], bias * up))
        for reader in link.readers:
            weights, bias, _ = read_filters(builder, reader)
            down = factor.reshape(len(weights), 1, 1, -1)
            by_tap = weights.reshape(*bias.shape, -1, down.shape[-1])
            write_filters(builder, reader, Filters((by_tap / down).reshape(weights.shape), bias))
    return builder.finish()
