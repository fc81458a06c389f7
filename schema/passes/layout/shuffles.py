"""Recognizing a channel shuffle. As one layer it follows a change of layout; as three, not."""

from atrous.schema.ir.queries import same_type
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, Reshape
from atrous.schema.passes.patterns import Op, Value
from atrous.schema.passes.rewriter import Result, Rewriter, rule

_X = Value()
_SPLIT = Op(Reshape, _X)
_SWAP = Op(Reordering, _SPLIT)


@rule
def recognize_shuffle(rw: Rewriter[Reshape]) -> Result | None:
    """Reshape(Transpose(Reshape(x))) -> ChannelShuffle(x)."""
    match = _SWAP.match(rw.builder, rw.x)
    if match is None:
        return None
    x, parts, y = match.info(_X), match.info(_SPLIT), rw.output
    typed_alike = all(same_type(x, each) for each in (parts, rw.info(), y))
    for axis in (1, 3) if typed_alike and x.rank == 4 and y.shape == x.shape else ():
        order = (*range(axis), axis + 1, axis, *range(axis + 2, 5))
        others = parts.shape[:axis] + parts.shape[axis + 2 :]
        if match.op(_SWAP).order == order and others == x.shape[:axis] + x.shape[axis + 1 :]:
            shuffle = ChannelShuffle(int(parts.shape[axis]), axis)
            return rw.update(op=shuffle, inputs=(match.port(_X),), origin=None)
    return None
