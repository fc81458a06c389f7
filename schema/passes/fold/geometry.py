"""Folding Pads and SpaceToBatch patterns into the convolutions that they serve."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, only_reader, same_type, stored_constant
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.convolution import Convolution, TransposeConvolution
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.operation import Elementwise, shapes_of
from atrous.schema.layers.permutation import permuted
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.passes.fold.affine import channel_affine
from atrous.schema.passes.fold.space_to_batch import with_block_layers
from atrous.schema.passes.padding import padding_for
from atrous.schema.passes.patterns import Op, Value
from atrous.schema.passes.rewriter import Result, Rewriter, rewrite, rule
from atrous.schema.tensors import Dimensions

_X = Value()
_PAD = Op(Pad, _X)
_SPACE_TO_BATCH = Op(SpaceToBatchNd, _X)
_TRANSPOSED_PAD = Op(Reordering, _PAD)


def fold_dilation(network: Network) -> Network:
    """The network with each SpaceToBatch pattern as one dilated convolution."""
    plain = with_block_layers(network)
    folded = rewrite(plain, _fold_space_to_batch)
    return network if folded is plain else folded


def fold_padding(network: Network) -> Network:
    """The network with each border of zeros as the padding of the convolutions that read it."""
    swapped = rewrite(network, _pad_after_transposing)
    folded = rewrite(swapped, _fold_pad)
    return network if folded is swapped else folded


def adds_zeros(pad: Pad) -> bool:
    """Whether a resolved Pad only adds a border of zeros."""
    return (pad.mode, pad.value) == (PadMode.CONSTANT, 0) and min(pad.pads, default=-1) >= 0


def padding_after(pad: Pad, convolution: Convolution) -> Dimensions | None:
    """The padding with which a convolution does the Pad's work too. Both are resolved."""
    image = convolution.layout.spatial_axes
    border = [side for axis in image for side in pad.pairs[axis]]
    if isinstance(convolution, TransposeConvolution) or not adds_zeros(pad):
        return None
    pairs = zip(border, cast(Dimensions, convolution.padding), strict=True)
    return tuple(outer + own for outer, own in pairs) if sum(border) == sum(pad.pads) else None


@rule
def _fold_pad(rw: Rewriter[Convolution]) -> Result | None:
    """Convolution(Pad(x)) -> Convolution(x), with more padding."""
    network, own = rw.network, rw.edited
    match = _PAD.match(network, rw.x)
    if not match or not same_type(match.info(_X), rw.info()):
        return None
    follows_size = (
        own.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER) and max(own.stride) > 1
    )
    varies = follows_size or not _has_fixed_pads(network, match.layer(_PAD))
    if varies and has_dynamic_dims(network, first_axis=1):
        return None
    pads = padding_after(match.op(_PAD), rw.op)
    return _absorb(rw, match.layer(_PAD), rw.op, pads) if pads else None


@rule
def _pad_after_transposing(rw: Rewriter[Convolution]) -> Result | None:
    """Convolution(Transpose(Pad(x))) -> Convolution(Pad(Transpose(x))), as converters leave it."""
    network, builder = rw.network, rw.builder
    match = _TRANSPOSED_PAD.match(network, rw.x, closed=True)
    if not match or isinstance(rw.op, TransposeConvolution):
        return None
    turn, pad = match.layers
    types = all(same_type(match.info(_X), info) for info in (match.info(_PAD), rw.info()))
    if not (types and only_reader(network, turn.port()) and _has_fixed_pads(network, pad)):
        return None
    turned, padded = match.op(_TRANSPOSED_PAD), match.op(_PAD)
    pads = tuple(side for pair in permuted(padded.pairs, turned.order) for side in pair)
    x = builder.add(turned, match.port(_X), name=turn.name, before=turn.id)
    builder.update(turn.id, op=replace(padded, pads=pads), inputs=(x,), origin=None)
    builder.prune([pad.port()])
    return rw.update()


@rule
def _fold_space_to_batch(rw: Rewriter[Convolution]) -> Result | None:
    """BatchToSpace(Convolution(SpaceToBatch(x))) -> Convolution(x), dilated."""
    network, builder, op = rw.network, rw.builder, rw.op
    source = network[rw.layer.id].inputs[0]
    while source and isinstance(network[source.layer].op, Reshaping):
        source = network[source.layer].inputs[0]
    match = _SPACE_TO_BATCH.match(network, source)
    end, reshapes = _closing_layer(rw) if match else (None, [])
    after = network.resolved(end.id) if end else None
    if not (match and end and after and isinstance(after.op, BatchToSpaceNd)):
        return None
    before = match.op(_SPACE_TO_BATCH)
    sides = zip(before.pads, op.padding, after.op.crops, strict=False)
    pads = [pad + own * before.block[at // 2] - crop for at, (pad, own, crop) in enumerate(sides)]
    if (
        op.stride != (1, 1)
        or isinstance(op, TransposeConvolution)
        or (after.op.block, after.op.layout, before.layout) != (before.block, op.layout, op.layout)
        or not same_type(match.info(_X), rw.info())
        or not same_type(after.inputs[0], after.outputs[0])
        or min(pads) < 0
        or match.info(_SPACE_TO_BATCH).shape != rw.info().shape
        or shapes_of(after.inputs)[0] != rw.output.shape
    ):
        return None
    dilation = tuple(rate * size for rate, size in zip(op.dilation, before.block, strict=True))
    for layer in (*reshapes, end):
        builder.redirect(layer.port(), builder[layer.id].inputs[0])
        builder.prune([layer.port()])
    return _absorb(rw, match.layer(_SPACE_TO_BATCH), replace(op, dilation=dilation), pads)


def _has_fixed_pads(network: Network, pad: Layer) -> bool:
    pads = pad.input(1)
    return pads is None or not network[pads.layer].inputs


def _closing_layer(rw: Rewriter[Convolution]) -> tuple[Layer | None, list[Layer]]:
    """The first layer after a convolution that does not treat all pixels alike.

    Also the reshapes on the way, by which a 1-D convolution drops and regains its single row.
    """
    network, port, channels, reshapes = rw.network, rw.layer.port(), rw.op.channel_axis, []
    while (reader := only_reader(rw.builder, port)) and (own := network.resolved(reader.id)):
        if isinstance(reader.op, Reshaping) and channels == -1:
            y = own.outputs[0]
            if (
                y.shape[-1:] != rw.output.shape[-1:]
                or y.rank > 4
                or not same_type(own.inputs[0], y)
            ):
                break
            reshapes.append(reader)
        elif not _treats_pixels_alike(network, network[reader.id], port, channels):
            return reader, reshapes
        elif reshapes and not isinstance(reader.op, Elementwise):
            break
        port = reader.port()
    return None, []


def _treats_pixels_alike(network: Network, layer: Layer, x: Port, channel_axis: int) -> bool:
    if not isinstance(layer.op, Elementwise):
        return channel_affine(network, layer.id, x, channel_axis) is not None
    shape = network.analysis.tensors[x].shape
    for port in layer.inputs:
        if port and port != x:
            sizes = network.analysis.tensors[port].shape
            sizes = (1,) * (len(shape) - len(sizes)) + sizes
            if not stored_constant(network, port) or math.prod(sizes) != sizes[channel_axis]:
                return False
    return network.analysis.tensors[layer.port()].shape == shape


def _absorb(
    rw: Rewriter[Convolution], source: Layer, op: Convolution, pads: Sequence[int]
) -> Result:
    """The convolution, on the input of the layer before it."""
    network = rw.network
    x = network.info(source.inputs[0])
    assert x
    op = replace(op, padding=padding_for(network, op, x.shape, rw.info(1).shape, pads))
    inputs = rw.builder[source.id].inputs[0], *rw.layer.inputs[1:]
    return rw.update(op=op, inputs=inputs)
