"""Random, for a format that draws only standard float32 numbers in a given shape."""

from dataclasses import replace

from atrous.schema.ir.graph import Port
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.elementwise import Comparison, Relation
from atrous.schema.layers.random import Distribution, Random
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.decompose.arithmetic import ADD, MUL
from atrous.schema.passes.decompose.types import converted
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, TensorInfo

_REAL = TensorInfo((), FLOAT32)


def is_standard(rw: Rewriter[Random]) -> bool:
    """Whether the layer is what ``from_standard`` draws with."""
    return not rw.inputs[0] and (rw.op.scale, rw.op.offset, rw.output.dtype) == (1, 0, FLOAT32)


def from_standard(rw: Rewriter[Random]) -> Port:
    """Random -> a standard one, and arithmetic."""
    op, is_bernoulli = rw.op, rw.op.distribution is Distribution.BERNOULLI
    kind = Distribution.UNIFORM if is_bernoulli else op.distribution
    shape = rw.add(Shape(), rw.x) if rw.inputs[0] else None
    drawn = rw.add(replace(op, distribution=kind, scale=1.0, offset=0.0), None, shape)
    if is_bernoulli:
        chance = converted(rw, rw.x, rw.info(), _REAL)
        drawn = rw.add(Cast(), rw.add(Comparison(Relation.LESS), drawn, chance), like=_REAL)
    for operation, number, neutral in ((MUL, op.scale, 1), (ADD, op.offset, 0)):
        if number != neutral:
            drawn = rw.binary(operation, drawn, rw.constant(FLOAT32.type(number)))
    return converted(rw, drawn, _REAL, rw.output)
