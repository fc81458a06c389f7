"""Bitwise layers, for a format that has only Xor and ShiftRight, of at most 32 bits."""

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.bitwise import Bits, Bitwise, BitwiseNot
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.indexing import Gather
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB, clamped
from atrous.schema.passes.decompose.types import in_float
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import INT32


def by_xor_and_arithmetic(rw: Rewriter[Bitwise | BitwiseNot]) -> Result:
    """Not, And, Or or ShiftLeft."""
    if rw.info().dtype != INT32:
        return in_float(rw, INT32)
    if isinstance(rw.op, BitwiseNot):
        return rw.binary(SUB, -1, rw.x)
    x, y = rw.x, rw.port(1)
    if rw.op.function is Bits.SHIFT_LEFT:
        powers = rw.constant((1 << np.arange(33)).astype(INT32))
        return rw.binary(MUL, x, rw.add(Gather(), powers, clamped(rw, y, 0, 32)))

    def xor(first: Port, second: Port) -> Port:
        return rw.add(Bitwise(Bits.XOR), first, second)

    # A sum is the Xor and twice the And. Halves cannot overflow; their lowest bits are added last.
    one = rw.constant(np.ones((), INT32))
    halves = [rw.add(Bitwise(Bits.SHIFT_RIGHT), each, one) for each in (x, y)]
    lowest = rw.binary(MUL, *(rw.binary(Binary.FLOOR_MOD, each, 2) for each in (x, y)))
    both = rw.binary(ADD, rw.binary(SUB, rw.binary(ADD, *halves), xor(*halves)), lowest)
    return both if rw.op.function is Bits.AND else xor(xor(x, y), both)
