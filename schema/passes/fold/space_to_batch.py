"""Recognition of SpaceToBatch and BatchToSpace where they are decomposed, as in ONNX.

Exporters write them in many ways, so a run of layers is judged by how it moves numbered elements.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, same_type
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.permutation import moving_channels
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.tensors import Array, Dimensions

_MAX_RUN = 8
_MAX_ELEMENTS = 2**26


def with_block_layers(network: Network) -> Network:
    """The network with the two as layers, around each convolution that has both."""
    if has_dynamic_dims(network, first_axis=1):
        return network
    builder: Builder | None = None
    for layer_id in network.analysis.resolved:
        layer = network[layer_id]
        if not isinstance(layer.op, Convolution2d | DepthwiseConvolution2d):
            continue
        opening = next(_openings(network, layer, layer.op.layout), None)
        closing = opening and next(_closings(network, layer, opening[1]), None)
        if opening and closing:
            builder = builder or Builder(network)
            _put_in(builder, layer, opening, closing)
    return builder.finish() if builder else network


# The far end of a run, the layer that does the same, and the layout at that end.
_Opening = tuple[Layer, SpaceToBatchNd, Layout]
_Closing = tuple[Layer, BatchToSpaceNd, Layout]


def _put_in(builder: Builder, layer: Layer, opening: _Opening, closing: _Closing) -> None:
    (first, split, given), (last, join, wanted) = opening, closing
    x = builder[first.id].inputs[0]
    if given != split.layout:
        order = moving_channels(4, to_first=split.layout.channels_first)
        x = builder.add(Transpose(order), x, name=first.name, before=layer.id)
    builder.connect(Use(layer.id, 0), builder.add(split, x, name=first.name, before=layer.id))
    y = builder.add(join, layer.port(), name=last.name, before=last.id)
    if wanted != join.layout:
        order = moving_channels(4, to_first=wanted.channels_first)
        y = builder.add(Transpose(order), y, name=last.name, before=last.id)
    builder.redirect(last.port(), y)
    builder.prune([layer.inputs[0], last.port()])


def _only_moves(network: Network, layer: Layer) -> bool:
    op, resolved = layer.op, network.analysis.resolved.get(layer.id)
    if not resolved or len(resolved.inputs) != 1 or len(resolved.outputs) != 1:
        return False
    moves = (op.mode, op.value) == (PadMode.CONSTANT, 0) if isinstance(op, Pad) else op.moves_data
    is_block = isinstance(op, SpaceToBatchNd | BatchToSpaceNd)
    small = resolved.outputs[0].size <= _MAX_ELEMENTS
    return moves and small and not is_block and same_type(resolved.inputs[0], resolved.outputs[0])


def _shape(network: Network, port: Port | None) -> Dimensions:
    info = network.info(port)
    return info.shape if info and 0 < info.size <= _MAX_ELEMENTS else ()


def _traced(network: Network, run: list[Layer]) -> tuple[Array, Array]:
    """Elements numbered from 1, and where the run leaves them."""
    shape = _shape(network, run[0].inputs[0])
    moved = numbered = np.arange(1, 1 + np.prod(shape), dtype=np.int32).reshape(shape)
    for layer in run:
        moved = np.asarray(network.analysis.resolved[layer.id].op.evaluate(moved))
    return numbered, moved


def _openings(network: Network, convolution: Layer, layout: Layout) -> Iterator[_Opening]:
    """The longest run first, so that it takes in the padding."""
    run: list[Layer] = []
    port = convolution.inputs[0]
    batch = _shape(network, port)[:1]
    while port and len(run) < _MAX_RUN and _only_moves(network, network[port.layer]):
        run.insert(0, network[port.layer])
        port = run[0].inputs[0]
    for start, first in enumerate(run):
        shape = _shape(network, first.inputs[0])
        if len(shape) != 4 or not batch or batch[0] == shape[0] or batch[0] % shape[0]:
            continue
        numbered, moved = _traced(network, run[start:])
        cells, area = layout.to_channels_last(moved), batch[0] // shape[0]
        for given in Layout:
            image = given.to_channels_last(numbered)
            for block in ((rows, area // rows) for rows in range(1, area + 1) if area % rows == 0):
                op = SpaceToBatchNd(block=block, pads=_margins(cells, image, block))
                if min(op.pads) >= 0 and np.array_equal(op.evaluate(image), cells):
                    yield first, replace(op, layout=layout), given


def _closings(network: Network, convolution: Layer, split: SpaceToBatchNd) -> Iterator[_Closing]:
    run, port = list[Layer](), convolution.port()
    while len(run) < _MAX_RUN and len(uses := network.uses.get(port, ())) == 1:
        if not _only_moves(network, network[uses[0].layer]):
            break
        run.append(network[uses[0].layer])
        port = run[-1].port()
    for stop in range(len(run), 0, -1):
        shape = _shape(network, run[stop - 1].port())
        if len(shape) != 4 or not _shape(network, convolution.port()):
            continue
        numbered, moved = _traced(network, run[:stop])
        cells = split.layout.to_channels_last(numbered)
        for wanted in Layout:
            image = wanted.to_channels_last(moved)
            op = BatchToSpaceNd(block=split.block, crops=_margins(cells, image, split.block))
            if min(op.crops) >= 0 and np.array_equal(op.evaluate(cells), image):
                yield run[stop - 1], replace(op, layout=split.layout), wanted


def _margins(cells: Array, image: Array, block: tuple[int, int]) -> tuple[int, int, int, int]:
    """What lies around the image, judged by where its first element is among the cells."""
    places = np.argwhere(cells[..., 0] == image[0, 0, 0, 0])
    if not len(places):
        return -1, -1, -1, -1
    item, row, column = map(int, places[0])
    offsets = divmod(item // len(image), block[1])
    top, left = row * block[0] + offsets[0], column * block[1] + offsets[1]
    height, width = cells.shape[1] * block[0], cells.shape[2] * block[1]
    return top, height - top - image.shape[1], left, width - left - image.shape[2]
