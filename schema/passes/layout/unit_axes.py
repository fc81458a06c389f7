"""Recognising the Reshapes that give a 1-D convolution or pool its height, and take it away."""

from dataclasses import replace

from atrous.schema.ir.graph import Layer
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import same_type, with_replacements
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze
from atrous.schema.tensors import Dimensions


def with_unit_axes(network: Network) -> Network:
    """ExpandDims and Squeeze follow a change of layout, where a Reshape needs a transpose."""
    resolved = network.analysis.resolved
    if not any(map(_slides_along_a_line, resolved.values())):
        return network
    found = (_as_unit_axis(network[layer_id], each) for layer_id, each in resolved.items())
    return with_replacements(network, [layer for layer in found if layer])


def _slides_along_a_line(resolved: Resolved) -> bool:
    op = resolved.op
    if not (isinstance(op, Sliding) and (x := resolved.inputs[0]) and x.rank == 4):
        return False
    image: Dimensions = op.layout.sizes(x.shape)[1]
    return image.count(1) == 1


def _as_unit_axis(layer: Layer, resolved: Resolved) -> Layer | None:
    if not (isinstance(layer.op, Reshape) and (x := resolved.inputs[0])):
        return None
    y = resolved.outputs[0]
    line, image = sorted((x.shape, y.shape), key=len)
    if len(image) != 4 or not same_type(x, y):
        return None
    for axis in (2, 1, 3):
        if image == (*line[:axis], 1, *line[axis:]):
            op = Squeeze((axis,)) if x.rank == 4 else ExpandDims((axis,))
            return replace(layer, op=op, inputs=layer.inputs[:1], origin=None)
    return None
