"""Changing a network's output stride, and repairing the sizes that depended on the old one."""

from atrous.schema.diagnosis import repair_sizes, require_sound
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.lineage import edit, inherit
from atrous.schema.ir.network import Network
from atrous.schema.layers.geometry import Sliding
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.stride.coarser import coarsen
from atrous.schema.passes.stride.feature_maps import FeatureMaps
from atrous.schema.passes.stride.finer import refine


@edit
def set_output_stride(network: Network, stride: int) -> Network:
    """Turn strides past this total into dilation; for a greater total, dilation into stride."""
    if stride < 1:
        raise ModelError(f"the output stride must be at least 1, not {stride}")
    maps = _feature_maps(network)
    if stride == maps.coarsest:
        return network
    if stride < maps.coarsest:
        return _repaired(maps.network, refine(maps, limit=stride))
    if stride % maps.coarsest:
        raise ModelError(f"the output stride is {maps.coarsest}, and {stride} is no multiple of it")
    while maps.coarsest < stride:
        rest = stride // maps.coarsest
        factor = next((factor for factor in (2, 3, 5, 7) if rest % factor == 0), rest)
        coarser = _repaired(maps.network, coarsen(maps, factor))
        if factor == rest:
            return coarser
        maps = _feature_maps(coarser)
    return maps.network


@edit
def stride_to_dilation(network: Network, layer_id: LayerId) -> Network:
    """Give one layer, and the shortcuts beside it, stride 1. Later strides stay."""
    layer, maps = network[layer_id], _feature_maps(network)
    subsamples = any(ratio > 1 for *_, ratio in maps.resamplings(layer))
    if not (isinstance(layer.op, Sliding) and subsamples):
        raise network.error(layer_id, "it has no stride to turn into dilation")
    return _repaired(maps.network, refine(maps, chosen=layer_id))


def _feature_maps(network: Network) -> FeatureMaps:
    require_sound(network)
    for layer in network.order:
        if layer.outputs and network.info(layer.port()) is None:
            raise network.error(layer.id, "the shape of its output is not known")
    return FeatureMaps(fold_dilation(network))


def _repaired(before: Network, after: Network) -> Network:
    return repair_sizes(inherit(before, after))
