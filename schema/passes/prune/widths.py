"""Choosing the channels that go, when some layers are to have fewer filters."""

from collections.abc import Mapping

import numpy as np

from atrous.schema.analysis.channels import ChannelGroup, Channels, mixes_channels
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import real_values
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array


def groups_of(
    network: Network, channels: Channels, filters: Mapping[LayerId, int]
) -> list[ChannelGroup]:
    """The groups that these layers make channels of, and that later filters read."""
    for key in filters:
        if key not in network.layers or not mixes_channels(network, network[key]):
            raise network.error(key, "only a layer whose filters read all channels can lose some")
    return [each for each in channels.groups if each.consumers and {*each.producers} & {*filters}]


def surplus(
    network: Network,
    channels: Channels,
    filters: Mapping[LayerId, int],
    orders: Mapping[ChannelGroup, Array],
) -> Array:
    """The channels whose removal leaves these layers this many filters.

    ``orders`` has each group's channels, the least needed first. Groups lose equal shares.
    """
    removed = np.zeros(0, int)
    for key, count in filters.items():
        numbers = channels.tensors[Port(key)].numbers
        queue = sorted(
            (at / len(order), number)
            for group, order in orders.items()
            if key in group.producers
            for at, number in enumerate(order[:-1].tolist())
        )
        waiting = np.array([number for _, number in queue], int)
        extra = max(int((~np.isin(numbers, removed)).sum()) - count, 0)
        removed = np.append(removed, waiting[~np.isin(waiting, removed)][:extra])
    for key, count in filters.items():
        numbers = channels.tensors[Port(key)].numbers
        if (~np.isin(numbers, removed)).sum() != count:
            holders = [channels.held_by[each] for each in numbers if each in channels.held_by]
            cause = (
                f"{network.label(holders[0])} needs its channels"
                if holders
                else "its channels are tied to those of other layers"
            )
            raise network.error(key, f"it cannot have {count} filters: {cause}")
    return removed


def by_magnitude(network: Network, channels: Channels, group: ChannelGroup) -> Array:
    """A group's channels, ordered by the size of the weights that make them and read them."""
    sizes = np.ones(len(group.numbers))
    for keys, is_made in ((group.producers, True), (group.consumers, False)):
        squares = np.zeros(len(group.numbers))
        for key in keys:
            op, weights = network[key].op, real_values(network, network[key].input(1))
            assert isinstance(op, Weighted)
            numbers = channels.tensors[Port(key)].numbers if is_made else channels.features[key]
            along = np.moveaxis(weights, op.filter_axis if is_made else op.depth_axis, 0)
            own = np.square(along, dtype=np.float64).reshape(len(along), -1).sum(1)
            squares += np.bincount(numbers, own / (own.mean() or 1))[group.numbers]
        sizes *= squares
    return np.asarray(group.numbers[np.argsort(sizes, kind="stable")])
