"""Giving names to paddings that a file stores as numbers, so that they follow later edits."""

from dataclasses import replace

from atrous.schema.ir.network import Network
from atrous.schema.layers.convolution import TransposeConvolution
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.tensors import Symbol


def name_paddings(network: Network, preferred: NamedPadding) -> Network:
    """Numbers that fit several names become ``valid``, else ``preferred`` (same or centred)."""
    names = [NamedPadding.VALID, preferred, NamedPadding.SAME, NamedPadding.CENTRED]
    inputs = (each.shape or () for each in network.inputs)
    dynamic_image = any(isinstance(size, Symbol) for shape in inputs for size in shape[1:])
    renamed = []
    for layer_id, resolved in network.analysis.resolved.items():
        layer = network[layer_id]
        op = layer.op
        if not isinstance(op, Sliding) or isinstance(op.padding, NamedPadding):
            continue
        shapes = [info.shape for info in resolved.inputs[:2] if info]
        # At other image sizes, `same` with a stride would give other numbers than the file's.
        follows_size = max(op.stride) > 1 and not isinstance(op, TransposeConvolution)
        for name in names:
            if name is NamedPadding.SAME and dynamic_image and follows_size:
                continue
            if replace(op, padding=name).pads(*shapes) == op.padding:
                renamed.append(replace(layer, op=replace(op, padding=name)))
                break
    return network.with_layers(*renamed) if renamed else network
