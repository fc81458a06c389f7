"""Moving borders and blocks into the convolutions that they serve."""

from collections.abc import Sequence
from dataclasses import replace

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, only_reader, same_type, with_replacements
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.convolution import Convolution, TransposeConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.passes.fold.affine import per_channel_operand
from atrous.schema.passes.fold.space_to_batch import with_block_layers
from atrous.schema.passes.layout.permute import POINTWISE, permuted, spatial_axes
from atrous.schema.passes.padding import padding_for


def fold_dilation(network: Network) -> Network:
    """SpaceToBatch, a convolution and BatchToSpace become one dilated convolution."""
    original, network = network, with_block_layers(network)
    builder, folded = Builder(network), False
    for layer, convolution, source, before in _convolutions_after(network, SpaceToBatchNd):
        assert isinstance(before.op, SpaceToBatchNd)
        end = _closing_layer(network, builder, layer)
        after = network.analysis.resolved.get(end.id) if end else None
        if not (end and after and isinstance(after.op, BatchToSpaceNd)):
            continue
        block = before.op.block
        sides = zip(before.op.pads, convolution.padding, after.op.crops, strict=False)
        pads = [pad + own * block[side // 2] - crop for side, (pad, own, crop) in enumerate(sides)]
        if (
            convolution.stride != (1, 1)
            or (after.op.block, after.op.layout) != (block, convolution.layout)
            or before.op.layout != convolution.layout
            or not same_type(after.inputs[0], after.outputs[0])
            or min(pads) < 0
        ):
            continue
        dilation = tuple(
            rate * size for rate, size in zip(convolution.dilation, block, strict=True)
        )
        _absorb(network, builder, layer, source, replace(convolution, dilation=dilation), pads)
        builder.redirect(end.port(), builder[end.id].inputs[0])
        builder.prune([end.port()])
        folded = True
    return builder.finish() if folded else original


def fold_padding(network: Network) -> Network:
    """A border of zeros becomes the padding of the convolutions that read it."""
    original, network = network, _with_pads_after_transposes(network)
    builder, folded = Builder(network), False
    open_image = has_dynamic_dims(network, first_axis=1)
    for layer, convolution, source, before in _convolutions_after(network, Pad):
        pad, own = before.op, layer.op
        assert isinstance(pad, Pad)
        assert isinstance(own, Convolution)
        border = [side for axis in spatial_axes(convolution) for side in pad.pairs[axis]]
        follows_size = own.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER)
        if (
            (pad.mode, pad.value) != (PadMode.CONSTANT, 0)
            or min(pad.pads) < 0
            or sum(border) != sum(pad.pads)
            or (open_image and follows_size and max(own.stride) > 1)
            or (open_image and not _has_fixed_pads(network, source))
        ):
            continue
        pads = [outer + inner for outer, inner in zip(border, convolution.padding, strict=True)]
        _absorb(network, builder, layer, source, convolution, pads)
        folded = True
    return builder.finish() if folded else original


def _with_pads_after_transposes(network: Network) -> Network:
    """Converters between layouts leave a Transpose between a Pad and its convolution."""
    swapped: list[Layer] = []
    for _, _, turn, turned in _convolutions_after(network, Reordering):
        assert turn.inputs[0]
        assert isinstance(turned.op, Reordering)
        pad = network[turn.inputs[0].layer]
        padded = network.analysis.resolved.get(pad.id)
        if not (padded and isinstance(padded.op, Pad) and _has_fixed_pads(network, pad)):
            continue
        if len(network.uses[pad.port()]) == len(network.uses[turn.port()]) == 1:
            op = replace(padded.op, pads=sum(permuted(padded.op.pairs, turned.op.order), ()))
            if same_type(padded.inputs[0], padded.outputs[0]):
                first = Layer(turn.name, turned.op, pad.inputs[:1])
                swapped += first, replace(turn, op=op, inputs=(first.port(),), origin=None)
    return with_replacements(network, swapped)


def _convolutions_after(
    network: Network, kind: type
) -> list[tuple[Layer, Convolution, Layer, Resolved]]:
    """Each convolution that reads a layer of this kind, and that layer; each also as resolved."""
    found, resolved = [], network.analysis.resolved
    for layer_id, own in resolved.items():
        layer = network[layer_id]
        if not isinstance(own.op, Convolution) or isinstance(own.op, TransposeConvolution2d):
            continue
        assert layer.inputs[0]
        before = resolved.get(layer.inputs[0].layer)
        if before and isinstance(before.op, kind) and same_type(before.inputs[0], own.inputs[0]):
            found.append((layer, own.op, network[layer.inputs[0].layer], before))
    return found


def _has_fixed_pads(network: Network, pad: Layer) -> bool:
    wire = pad.input(1)
    return wire is None or not network[wire.layer].inputs


def _closing_layer(network: Network, builder: Builder, convolution: Layer) -> Layer | None:
    """The first layer after a convolution that does not treat all pixels alike."""
    port: Port = convolution.port()
    assert isinstance(convolution.op, Convolution)
    layout = convolution.op.layout
    while (reader := only_reader(builder, port)) and reader.id in network.analysis.resolved:
        normalizes = isinstance(reader.op, BatchNormalization) and reader.op.layout == layout
        alike = isinstance(reader.op, POINTWISE) or normalizes
        if not (alike or per_channel_operand(network, network[reader.id], port, layout)):
            return reader
        port = reader.port()
    return None


def _absorb(
    network: Network,
    builder: Builder,
    layer: Layer,
    source: Layer,
    op: Convolution,
    pads: Sequence[int],
) -> None:
    x, weights = network.info(source.inputs[0]), network.info(layer.inputs[1])
    assert x
    assert weights
    op = replace(op, padding=padding_for(network, op, x.shape, weights.shape, pads))
    builder.update(layer.id, op=op, inputs=(builder[source.id].inputs[0], *layer.inputs[1:]))
    builder.prune([source.port()])
