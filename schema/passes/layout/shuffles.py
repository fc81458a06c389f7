"""Recognising a channel shuffle that is spelt as Reshape, Transpose and Reshape."""

from dataclasses import replace

from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import same_type, with_replacements
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, Reshape


def with_shuffles(network: Network) -> Network:
    """As one layer, a shuffle follows a change of layout. As three, it needs transposes."""
    found = (_as_shuffle(network, each) for each in network.order if isinstance(each.op, Reshape))
    return with_replacements(network, [layer for layer in found if layer])


def _as_shuffle(network: Network, merge: Layer) -> Layer | None:
    resolved = network.analysis.resolved
    swap = network[merge.inputs[0].layer] if merge.id in resolved and merge.inputs[0] else None
    if not (swap and isinstance(swap.op, Reordering) and swap.inputs[0]):
        return None
    split = network[swap.inputs[0].layer]
    if not isinstance(split.op, Reshape):
        return None
    x, parts = resolved[split.id].inputs[0], resolved[split.id].outputs[0]
    between = (resolved[each.id].outputs[0] for each in (split, swap, merge))
    if not (x and x.rank == 4 and all(same_type(x, info) for info in between)):
        return None
    for axis in (1, 3):
        order = (*range(axis), axis + 1, axis, *range(axis + 2, 5))
        others = parts.shape[:axis] + parts.shape[axis + 2 :]
        alone = others == x.shape[:axis] + x.shape[axis + 1 :]
        if swap.op.order == order and alone and resolved[merge.id].outputs[0].shape == x.shape:
            shuffle = ChannelShuffle(int(parts.shape[axis]), axis)
            return replace(merge, op=shuffle, inputs=split.inputs[:1], origin=None)
    return None
