"""The steps of an RNN, a GRU or an LSTM. What the input adds to the gates is computed before.

A row of gates holds one after another, each padded to whole vectors.
"""

import math
from enum import IntEnum, auto
from typing import NamedTuple

from numba import float32, int32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.elementwise import activated
from atrous.engine.backends.cpu.kernels.machine import copy_bytes, helper, peek, poke, read, view
from atrous.engine.backends.cpu.kernels.memory import filled, load, splat, store
from atrous.engine.backends.cpu.kernels.rows import squared_distance, sum_of
from atrous.engine.backends.cpu.kernels.simd import clamp, fma
from atrous.engine.backends.cpu.kernels.target import LANES

PANEL = 8 * LANES  # columns of weights; eight sums hide the latency of a multiply-add


class Kind(IntEnum):
    """The type of a recurrent cell."""

    RNN = auto()
    GRU = auto()  # gates: update, reset, candidate
    GRU_RESET_AFTER = auto()
    LSTM = auto()  # gates: input, forget, cell, output
    LSTM_FORGET_FOLLOWS = auto()  # it is one minus the input gate
    LSTM_INPUT_FOLLOWS = auto()


class Curve(NamedTuple):
    """An activation function. Its input is first clipped to ±``clip``."""

    code: int
    a: float
    b: float
    lowest: float
    highest: float
    clip: float


CURVE_BYTES = 8 * len(Curve._fields)


class Steps(NamedTuple):
    """Pitches and steps are in bytes; those in time are negative for a reverse pass."""

    kind: int
    steps: int
    batch: int
    width: int  # of a gate, padded
    outputs: int  # the state's length
    fed: int
    fed_step: int
    fed_pitch: int
    target: int
    target_step: int
    target_pitch: int
    pitch: int  # of the three buffers that follow
    gates: int
    state: int
    cell: int  # an LSTM's, or a GRU's state after the reset gate
    weights: int  # [panel, state, column in the panel]
    columns: int
    bias: int
    # A second product: an LSTM's projection, or a GRU's candidate after the reset gate.
    second: int
    units: int  # the depth of that product
    second_bias: int
    peepholes: int  # laid out as the gates
    curves: int  # of the gates, the candidate and the output
    cell_clip: float
    projection_clip: float
    norms: int  # a row of an LSTM's factors for standardized gates, then one of their biases
    # Sequences that end early: an int32 for each, and the time of the first step.
    lengths: int = 0
    time: int = 0
    time_step: int = 0
    longest: int = 0
    fault: int = 0  # where `fault_number` goes if a length is out of range
    fault_number: int = 0


def scratch_bytes(batch: int, pitch: int) -> int:
    """Room to set aside the states of sequences that have ended."""
    return 2 * batch * pitch


@helper()
def _multiply(
    a: Steps, target: int, source: int, depth: int, weights: int, columns: int, bias: int, turn: int
) -> None:
    """Every other step takes the panels backwards, and so starts with those still in the cache."""
    panels, pitch = -(-columns // PANEL), a.pitch
    for each in range(panels):
        panel = panels - 1 - each if turn & 1 else each
        column, start = panel * PANEL, weights + panel * depth * PANEL * 4
        row = 0
        while row + 4 <= a.batch:
            p, to = source + row * pitch, target + row * pitch
            for part in range(0, min(PANEL, columns - column), 2 * LANES):
                at = bias + (column + part) * 4
                four = load((at, at, at, at), 0, 2)
                for k in range(depth):
                    states = splat((p, p + pitch, p + 2 * pitch, p + 3 * pitch), k, 1)
                    four = fma(states, load(start, k * PANEL + part, 2), four)
                targets = to, to + pitch, to + 2 * pitch, to + 3 * pitch
                store(targets, column + part, four, columns - column - part)
            row += 4
        for rest in range(row, a.batch):
            one = load(bias, column, 8)
            for k in range(depth):
                one = fma(splat(source + rest * pitch, k, 1), load(start, k * PANEL, 8), one)
            store(target + rest * pitch, column, one, columns - column)


@helper()
def _activate(target: int, source: int, length: int, curve: int) -> None:
    f = read(Curve, curve)
    for i in range(0, length, 2 * LANES):
        y = activated(f.code, clamp(load(source, i, 2), -f.clip, f.clip), f.a, f.b)
        store(target, i, clamp(y, f.lowest, f.highest), length - i)


@helper()
def _add(target: int, source: int, length: int) -> None:
    for i in range(0, length, LANES):
        store(target, i, load(target, i, 1) + load(source, i, 1), LANES)


@helper()
def _add_product(target: int, x: int, y: int, length: int) -> None:
    for i in range(0, length, LANES):
        store(target, i, fma(load(x, i, 1), load(y, i, 1), load(target, i, 1)), LANES)


@helper()
def _product(target: int, x: int, y: int, length: int) -> None:
    for i in range(0, length, LANES):
        store(target, i, load(x, i, 1) * load(y, i, 1), LANES)


@helper()
def _normalize(a: Steps, gates: int, index: int) -> None:
    gate, factors = gates + index * a.width * 4, a.norms + index * a.width * 4
    mean = float32(sum_of(gate, a.units) / a.units)
    share = 1 / math.sqrt(squared_distance(gate, a.units, mean) / a.units or 1e-8)
    for i in range(0, a.width, LANES):
        standard = (load(gate, i, 1) - mean) * share
        store(gate, i, fma(standard, load(factors, i, 1), load(factors, 4 * a.width + i, 1)), LANES)


@helper()
def _set_aside(a: Steps, time: int, scratch: int) -> None:
    """Save the states of the sequences that have no step at this time."""
    for row in range(a.batch):
        length, at = view(a.lengths, int32)[row], row * a.pitch
        if not 0 <= length <= a.longest:
            poke(a.fault, 0, peek(a.fault, 0) or a.fault_number)
        if time >= length:
            copy_bytes(scratch + 2 * at, a.state + at, a.pitch)
            copy_bytes(scratch + 2 * at + a.pitch, a.cell + at, a.pitch)
        for i in range(0, 2 * a.pitch // 4 if length == 0 else 0, LANES):
            store(scratch + 2 * at, i, filled(0.0, 1), LANES)


@helper()
def _undo(a: Steps, time: int, scratch: int, target: int) -> None:
    """Give those sequences their states back, and zeros as their output."""
    for row in range(a.batch):
        at = row * a.pitch
        if time >= view(a.lengths, int32)[row]:
            copy_bytes(a.state + at, scratch + 2 * at, a.pitch)
            copy_bytes(a.cell + at, scratch + 2 * at + a.pitch, a.pitch)
            for i in range(0, a.outputs, LANES):
                store(target + row * a.target_pitch, i, filled(0.0, 1), a.outputs - i)


@helper()
def _gru(a: Steps, fed: int, turn: int) -> None:
    width, gate = a.width, a.width * 4
    for row in range(a.batch):
        update, state = a.gates + row * a.pitch, a.state + row * a.pitch
        _add(update, fed + row * a.fed_pitch, 2 * width)
        _activate(update, update, 2 * width, a.curves)
        if a.kind == Kind.GRU:
            _product(a.cell + row * a.pitch, update + gate, state, width)
        else:
            _product(update + 2 * gate, update + gate, update + 2 * gate, width)
    if a.kind == Kind.GRU:
        _multiply(a, a.gates + 2 * gate, a.cell, a.outputs, a.second, width, a.second_bias, turn)
    for row in range(a.batch):
        update, state = a.gates + row * a.pitch, a.state + row * a.pitch
        candidate = update + 2 * gate
        _add(candidate, fed + row * a.fed_pitch + 2 * gate, width)
        _activate(candidate, candidate, width, a.curves + CURVE_BYTES)
        for i in range(0, width, LANES):
            kept = load(update, i, 1)
            new = fma(kept, load(state, i, 1), (1.0 - kept) * load(candidate, i, 1))
            store(state, i, new, LANES)


@helper()
def _lstm(a: Steps, fed: int, turn: int) -> None:
    """It leaves the activated cell in the third gate, and what that exposes in the fourth."""
    width, gate = a.width, a.width * 4
    for row in range(a.batch):
        admit, cell = a.gates + row * a.pitch, a.cell + row * a.pitch
        keep, candidate, expose = admit + gate, admit + 2 * gate, admit + 3 * gate
        _add(admit, fed + row * a.fed_pitch, 4 * width)
        if a.peepholes:
            _add_product(admit, cell, a.peepholes, width)
            _add_product(keep, cell, a.peepholes + gate, width)
        for each in range(3 if a.norms else 0):
            _normalize(a, admit, each)
        _activate(admit, admit, 2 * width, a.curves)
        _activate(candidate, candidate, width, a.curves + CURVE_BYTES)
        for i in range(0, width, LANES):
            if a.kind == Kind.LSTM_FORGET_FOLLOWS:
                store(keep, i, 1.0 - load(admit, i, 1), LANES)
            elif a.kind == Kind.LSTM_INPUT_FOLLOWS:
                store(admit, i, 1.0 - load(keep, i, 1), LANES)
            new = fma(load(keep, i, 1), load(cell, i, 1), load(admit, i, 1) * load(candidate, i, 1))
            store(cell, i, clamp(new, -a.cell_clip, a.cell_clip), LANES)
        if a.peepholes:
            _add_product(expose, cell, a.peepholes + 3 * gate, width)
        if a.norms:
            _normalize(a, admit, 3)
        _activate(expose, expose, width, a.curves)
        _activate(candidate, cell, width, a.curves + 2 * CURVE_BYTES)
        _product(expose, expose, candidate, width)
    if a.second:
        hidden = a.gates + 3 * gate
        _multiply(a, a.state, hidden, a.units, a.second, a.outputs, a.second_bias, turn)
    for row in range(a.batch):
        state, hidden = a.state + row * a.pitch, a.gates + row * a.pitch + 3 * gate
        for i in range(0, a.outputs, LANES):
            new = load(state if a.second else hidden, i, 1)
            store(state, i, clamp(new, -a.projection_clip, a.projection_clip), LANES)


def recur() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Steps, arguments)
        for step in range(a.steps):
            fed, target = a.fed + step * a.fed_step, a.target + step * a.target_step
            time = a.time + step * a.time_step
            if a.lengths:
                _set_aside(a, time, scratch)
            _multiply(a, a.gates, a.state, a.outputs, a.weights, a.columns, a.bias, step)
            if a.kind >= Kind.LSTM:
                _lstm(a, fed, step)
            elif a.kind >= Kind.GRU:
                _gru(a, fed, step)
            for row in range(a.batch):
                gates, state = a.gates + row * a.pitch, a.state + row * a.pitch
                if a.kind == Kind.RNN:
                    _add(gates, fed + row * a.fed_pitch, a.width)
                    _activate(state, gates, a.width, a.curves + CURVE_BYTES)
                for i in range(0, a.outputs, LANES):
                    store(target + row * a.target_pitch, i, load(state, i, 1), a.outputs - i)
            if a.lengths:
                _undo(a, time, scratch, target)

    return body
