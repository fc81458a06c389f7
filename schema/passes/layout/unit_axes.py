"""Recognizing the Reshapes that give a 1-D convolution or pool its height, and take it away."""

from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import same_type
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze
from atrous.schema.passes.rewriter import Result, Rewriter, rewrite, rule
from atrous.schema.tensors import Dimensions


def with_unit_axes(network: Network) -> Network:
    """The network with ExpandDims and Squeeze for those, since they follow a change of layout."""
    is_needed = any(map(_slides_along_a_line, network.analysis.resolved.values()))
    return rewrite(network, _unit_axis) if is_needed else network


def _slides_along_a_line(resolved: Resolved) -> bool:
    op = resolved.op
    if not (isinstance(op, Sliding) and (x := resolved.inputs[0]) and x.rank == 4):
        return False
    image: Dimensions = op.layout.sizes(x.shape)[1]
    return image.count(1) == 1


@rule
def _unit_axis(rw: Rewriter[Reshape]) -> Result | None:
    """Reshape(x) -> ExpandDims(x) or Squeeze(x), where it only adds or drops one axis."""
    x, y = rw.info(), rw.output
    line, image = sorted((x.shape, y.shape), key=len)
    if len(image) != 4 or not same_type(x, y):
        return None
    for axis in (2, 1, 3):
        if image == (*line[:axis], 1, *line[axis:]):
            op = Squeeze((axis,)) if x.rank == 4 else ExpandDims((axis,))
            return rw.update(op=op, inputs=(rw.x,), origin=None)
    return None
