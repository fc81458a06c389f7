"""Rnn, Gru and SequenceLstm, unrolled into dense and element-wise layers."""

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
from atrous.schema.passes.decompose.arithmetic import ADD, DIV, MUL, SUB, clamped, linear
from atrous.schema.passes.decompose.types import computes_fractions
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, Array

_MOST_STEPS = 2048
_LEAST_SCALE = 1e-30  # keeps 0 / 0 away


@computes_fractions
def unrolled(rw: Rewriter[SequenceLayer]) -> list[Port]:
    """Each step of each direction. The input's products are taken for all steps at once."""
    time_axis = int(not rw.op.time_major)
    if rw.info().shape[time_axis] > _MOST_STEPS:
        rw.refuse(f"it has no such layer, and over {_MOST_STEPS} steps are too many to unroll")
    passes = [_Pass(rw, at).run(back) for at, back in enumerate(rw.op.direction.backwards)]
    axes = (time_axis + 1, time_axis, time_axis)
    pairs = zip(axes, zip(*passes, strict=True), strict=False)
    return [rw.add(Stack(axis), *parts) for axis, parts in pairs]


class _Pass:
    """One direction of a layer."""

    def __init__(self, rw: Rewriter[SequenceLayer], index: int) -> None:
        self.rw, self.op, self.index = rw, rw.op, index
        self.time_axis, self.units = int(not rw.op.time_major), rw.output.shape[-1]
        self.rows = rw.op.gates * self.units
        self._parts: dict[tuple[int, int, int], Port] = {}

    def run(self, backwards: bool) -> list[Port]:
        """The sequence and the last states, without the axis of the directions."""
        rw, axis = self.rw, self.time_axis
        weights, bias = self._part(1, 0, self.rows), self._bias(0, self.rows)
        fed = rw.add(FullyConnected(keep_dims=True), self._operand(rw.x), weights, bias)
        state = [self._first_state(5 + each) for each in range(self.op.states)]
        sequence, order = [], -1 if backwards else 1
        for time in range(rw.info().shape[axis])[::order]:
            new = self._step(rw.add(Squeeze((axis,)), rw.slice(fed, axis, time, time + 1)), state)
            if live := self._live(time):
                new, idle = [rw.binary(MUL, each, live) for each in new], rw.binary(SUB, 1, live)
                pairs = zip(new, state, strict=True)
                state = [rw.binary(ADD, now, rw.binary(MUL, old, idle)) for now, old in pairs]
            else:
                state = new
            sequence.append(new[0])
        if started := self._live(0):
            state = [rw.binary(MUL, each, started) for each in state]
        return [rw.add(Stack(axis), *sequence[::order]), *state]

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
        first, steps = (rw.unary(Unary.ROUND, rw.binary(DIV, each, scale)) for each in (low, x))
        return rw.binary(MUL, rw.binary(Binary.MINIMUM, steps, linear(rw, first, 1, LEVELS)), scale)

    def _first_state(self, slot: int) -> Port:
        rw, axis = self.rw, self.time_axis
        if not rw.inputs[slot]:  # one row, which broadcasts to any batch
            return rw.constant(np.zeros((1, self.units), FLOAT32))
        return rw.add(Squeeze((axis,)), rw.slice(rw.port(slot), axis, self.index, self.index + 1))

    def _live(self, time: int) -> Port | None:
        """A column with 1 for each sequence that has this step, and else 0."""
        if not self.rw.inputs[4]:
            return None
        left = linear(self.rw, self._lengths, 1, -time)
        return self.rw.add(Activation(Function.BOUNDED_RELU, 1, 0), left)

    @cached_property
    def _lengths(self) -> Port:
        rw = self.rw
        return rw.add(Reshape((-1, 1)), rw.add(Cast(), rw.port(4), like=rw.output))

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
