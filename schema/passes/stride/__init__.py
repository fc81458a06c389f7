"""Trading strides for dilation, and back.

The coarser network's feature maps equal every n-th row and column of the finer one's.
"""

from atrous.schema.diagnosis import refit_sizes, require_sound
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.lineage import edit, inherit
from atrous.schema.ir.network import Network
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Sliding
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.stride.coarser import coarsen
from atrous.schema.passes.stride.feature_maps import Maps
from atrous.schema.passes.stride.finer import refine


def output_stride(network: Network) -> int:
    """How many input pixels lie between neighbours in the coarsest feature map."""
    return Maps(fold_dilation(network)).coarsest


@edit
def set_output_stride(network: Network, stride: int) -> Network:
    """Turn strides past this total into dilation; for a greater total, dilation into stride."""
    if stride < 1:
        raise ModelError(f"the output stride must be at least 1, not {stride}")
    maps = _prepare(network)
    if stride == maps.coarsest:
        return network
    if stride < maps.coarsest:
        return _refitted(maps.network, refine(maps, limit=stride))
    if stride % maps.coarsest:
        raise ModelError(f"the output stride is {maps.coarsest}, and {stride} is no multiple of it")
    while maps.coarsest < stride:
        rest = stride // maps.coarsest
        factor = next((factor for factor in (2, 3, 5, 7) if rest % factor == 0), rest)
        maps = Maps(_refitted(maps.network, coarsen(maps, factor)))
    return maps.network


@edit
def stride_to_dilation(network: Network, layer_id: LayerId) -> Network:
    """Give one layer, and the shortcuts beside it, stride 1. Later strides stay."""
    op, maps = network[layer_id].op, _prepare(network)
    sliding = isinstance(op, Sliding) and not isinstance(op, TransposeConvolution2d)
    if not (sliding and maps.subsamples(layer_id)):
        raise ModelError(f"{network.label(layer_id)} has no stride to turn into dilation")
    return _refitted(maps.network, refine(maps, chosen=layer_id))


def _prepare(network: Network) -> Maps:
    require_sound(network)
    for layer in network.order:
        if layer.outputs and network.info(layer.port()) is None:
            raise ModelError(f"{network.label(layer.id)}: the shape of its output is not known")
    return Maps(fold_dilation(network))


def _refitted(before: Network, after: Network) -> Network:
    return refit_sizes(inherit(before, after))
