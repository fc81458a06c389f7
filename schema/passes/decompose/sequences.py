"""Rnn, Gru and SequenceLstm, as dense and element-wise layers."""

from functools import cached_property

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.joining import Splitter, Stack
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.layers.reshaping import Reshape, Squeeze
from atrous.schema.layers.sequences import (
    LEVELS,
    DynamicQuantizedLstm,
    Gru,
    SequenceLayer,
    SequenceLstm,
)
from atrous.schema.passes.decompose import resizable, steps
from atrous.schema.passes.decompose.arithmetic import ADD, DIV, MUL, SUB, clamped, linear
from atrous.schema.passes.decompose.types import computes_fractions
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, Array

_LEAST_SCALE = 1e-30  # keeps 0 / 0 away
_IS_POSITIVE = Activation(Function.BOUNDED_RELU, 1, 0)  # of whole numbers, as 1 or 0


@computes_fractions
def unrolled(rw: Rewriter[SequenceLayer]) -> list[Port]:
    """Each step of each direction. The input's products are taken for all steps at once."""
    if rw.info().shape[not rw.op.time_major] > (most := steps.MOST_UNROLLED):
        rw.refuse(f"it has no such layer, and over {most} steps are too many to unroll")
    return _passes(rw, loops=False)


@computes_fractions
def scanned(rw: Rewriter[SequenceLayer]) -> list[Port]:
    """A Scan for each direction, which holds for any number of steps."""
    return _passes(rw, loops=True)


def _passes(rw: Rewriter[SequenceLayer], *, loops: bool) -> list[Port]:
    time_axis, directions = int(not rw.op.time_major), enumerate(rw.op.direction.backwards)
    passes = [_Pass(rw, at, backwards, loops).run() for at, backwards in directions]
    axes = (time_axis + 1, time_axis, time_axis)
    pairs = zip(axes, zip(*passes, strict=True), strict=False)
    return [rw.add(Stack(axis), *parts) for axis, parts in pairs]


class _Pass:
    """One direction of a layer."""

    def __init__(
        self, rw: Rewriter[SequenceLayer], index: int, backwards: bool, loops: bool
    ) -> None:
        self.rw, self.op, self.index = rw, rw.op, index
        self.backwards, self.loops = backwards, loops
        self.time_axis, self.units = int(not rw.op.time_major), rw.output.shape[-1]
        self.rows = rw.op.gates * self.units
        self._parts: dict[tuple[int, int, int], Port] = {}

    def run(self) -> list[Port]:
        """The sequence and the last states, without the axis of the directions."""
        rw, axis = self.rw, self.time_axis
        weights, bias = self._part(1, 0, self.rows), self._bias(0, self.rows)
        fed = rw.add(FullyConnected(keep_dims=True), self._operand(rw.x), weights, bias)
        state = [self._first_state(5 + each) for each in range(self.op.states)]
        repeat = steps.scan if self.loops else steps.unroll
        if not rw.inputs[4]:
            return repeat(rw, self._plain_step, fed, state, axis, self.backwards)
        left = lengths = rw.add(Reshape((-1, 1)), rw.add(Cast(), rw.port(4), like=rw.output))
        if self.backwards and self.loops:
            count = resizable.cast(rw, resizable.size_of(rw, rw.x, axis), FLOAT32)
            left = rw.binary(SUB, lengths, rw.binary(SUB, count, 1))
        elif self.backwards:
            left = rw.binary(SUB, lengths, rw.info().shape[axis] - 1)
        sequence, _, *state = repeat(
            rw, self._masked_step, fed, [left, *state], axis, self.backwards
        )
        started = rw.add(_IS_POSITIVE, lengths)
        return [sequence, *(rw.binary(MUL, each, started) for each in state)]

    def _plain_step(self, fed: Port, state: list[Port]) -> list[Port]:
        new = self._step(fed, state)
        return [new[0], *new]

    def _masked_step(self, fed: Port, carried: list[Port]) -> list[Port]:
        """A step that skips shorter sequences. It also carries their lengths less the time."""
        rw, (left, *state) = self.rw, carried
        live = rw.add(_IS_POSITIVE, left)
        new = [rw.binary(MUL, each, live) for each in self._step(fed, state)]
        idle = rw.binary(SUB, 1, live)
        pairs = zip(new, state, strict=True)
        state = [rw.binary(ADD, now, rw.binary(MUL, old, idle)) for now, old in pairs]
        return [new[0], rw.binary(ADD if self.backwards else SUB, left, 1), *state]

    def _step(self, fed: Port, state: list[Port]) -> list[Port]:
        if isinstance(self.op, Gru):
            return [self._gru_step(fed, state[0], self.op.reset_after)]
        total = self.rw.binary(ADD, fed, self._recalled(state[0], 0, self.rows))
        if isinstance(self.op, SequenceLstm):
            return self._lstm_step(total, state[1], self.op.coupled)
        return [self._activated(0, total)]

    def _gru_step(self, fed: Port, old: Port, reset_after: bool) -> Port:
        rw, edge = self.rw, 2 * self.units
        total = rw.binary(ADD, rw.slice(fed, 1, 0, edge), self._recalled(old, 0, edge))
        update, reset = self._split(self._activated(0, total), 2)
        if reset_after:
            kept = rw.binary(MUL, reset, self._recalled(old, edge, self.rows))
        else:
            kept = self._recalled(rw.binary(MUL, reset, old), edge, self.rows)
        new = self._activated(1, rw.binary(ADD, rw.slice(fed, 1, edge, self.rows), kept))
        return rw.binary(ADD, new, rw.binary(MUL, update, rw.binary(SUB, old, new)))

    def _lstm_step(self, total: Port, old: Port, coupled: bool) -> list[Port]:
        rw, totals = self.rw, self._split(total, 4)

        def gate(index: int, memory: Port) -> Port:
            if not rw.inputs[7]:
                return self._activated(0, totals[index])
            peephole = self._part(7, index * self.units, (index + 1) * self.units)
            seen = rw.binary(MUL, memory, peephole)
            return self._activated(0, rw.binary(ADD, totals[index], seen))

        admit = gate(0, old)
        keep = rw.binary(SUB, 1, admit) if coupled else gate(2, old)
        admitted = rw.binary(MUL, admit, self._activated(1, totals[3]))
        memory = rw.binary(ADD, rw.binary(MUL, keep, old), admitted)
        return [rw.binary(MUL, gate(1, memory), rw.add(self.op.activations[2], memory)), memory]

    def _split(self, x: Port, parts: int) -> list[Port]:
        return self.rw.add_several(Splitter(1, parts=parts), x, like=[None] * parts)

    def _activated(self, index: int, total: Port) -> Port:
        limit = self.op.clip
        bounded = clamped(self.rw, total, -limit, limit) if limit else total
        return self.rw.add(self.op.activations[index], bounded)

    def _recalled(self, state: Port, start: int, stop: int) -> Port:
        weights, bias = self._part(2, start, stop), self._bias(self.rows + start, self.rows + stop)
        return self.rw.add(FullyConnected(), self._operand(state), weights, bias)

    def _operand(self, x: Port) -> Port:
        if not isinstance(self.op, DynamicQuantizedLstm):
            return x
        rw = self.rw
        low = rw.binary(Binary.MINIMUM, rw.add(Reduce((), True, Reduction.MIN), x), 0)
        high = rw.binary(Binary.MAXIMUM, rw.add(Reduce((), True, Reduction.MAX), x), 0)
        scale = rw.binary(DIV, rw.binary(SUB, high, low), LEVELS)
        scale = rw.binary(Binary.MAXIMUM, scale, _LEAST_SCALE)
        first, levels = (rw.unary(Unary.ROUND, rw.binary(DIV, each, scale)) for each in (low, x))
        return rw.binary(
            MUL, rw.binary(Binary.MINIMUM, levels, linear(rw, first, 1, LEVELS)), scale
        )

    def _first_state(self, slot: int) -> Port:
        rw, axis = self.rw, self.time_axis
        if not rw.inputs[slot] and self.loops:  # a loop's state keeps its shape
            batch = resizable.size_of(rw, rw.x, 1 - axis)
            return resizable.zeros(rw, [batch, int(self.units)], rw.output)
        if not rw.inputs[slot]:  # one row, which broadcasts to any batch
            return rw.constant(np.zeros((1, self.units), FLOAT32))
        return rw.add(Squeeze((axis,)), rw.slice(rw.port(slot), axis, self.index, self.index + 1))

    def _bias(self, start: int, stop: int) -> Port | None:
        return self._part(3, start, stop) if self.rw.inputs[3] else None

    def _part(self, slot: int, start: int, stop: int) -> Port:
        """These rows of the direction's weights, which all steps share."""
        rw, key = self.rw, (slot, start, stop)
        if key not in self._parts and (values := self._constants[slot]) is not None:
            self._parts[key] = rw.constant(values[self.index, start:stop].astype(FLOAT32))
        elif key not in self._parts:
            own = rw.add(Squeeze((0,)), rw.slice(rw.port(slot), 0, self.index, self.index + 1))
            self._parts[key] = rw.slice(own, 0, start, stop)
        return self._parts[key]

    @cached_property
    def _constants(self) -> list[Array | None]:
        stored = map(self.rw.stored, range(len(self.rw.inputs)))
        values = [
            info.to_real(info.value) if info and info.value is not None else None for info in stored
        ]
        if isinstance(self.op, DynamicQuantizedLstm):
            if any(each is None for each in (*values[1:3], *values[8:])):
                self.rw.refuse("its 8-bit weights are not constant")
            values[1:3] = self.op.matrices(values)
        return values
