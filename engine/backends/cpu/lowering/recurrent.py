"""RNNs, GRUs and LSTMs: one product for all steps' inputs, then a walk through time."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from atrous.engine.backends.cpu.kernels import address, recurrent
from atrous.engine.backends.cpu.kernels.recurrent import PANEL, Kind, Steps
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering import cells, dense, weights
from atrous.engine.backends.cpu.lowering.cells import Cell, Gates
from atrous.engine.backends.cpu.lowering.codes import is_float
from atrous.engine.backends.cpu.lowering.movement import Copies, stage_copies
from atrous.engine.backends.cpu.lowering.views import View
from atrous.engine.backends.cpu.schedule import Schedule, Task, calls_for, cuts, encode
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import constant
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.recurrent import Lstm, QuantizedLstm, UnidirectionalSequenceLstm
from atrous.schema.layers.sequences import (
    DynamicQuantizedLstm,
    Gru,
    Rnn,
    SequenceLayer,
    SequenceLstm,
)
from atrous.schema.tensors import INT32, Array, TensorInfo

OPERATIONS = (Rnn, Gru, SequenceLstm, Lstm, UnidirectionalSequenceLstm, QuantizedLstm)
_STATES = ("state", "output_state"), ("cell", "cell_state")  # the names of their slots


def _named(node: Node) -> dict[str, Value]:
    pairs = zip(node.op.slots, node.inputs, strict=False)
    return {slot.name: value for slot, value in pairs if value}


def supports(node: Node) -> bool:
    """Weights must be constant."""
    op, given = node.op, _named(node)
    if isinstance(op, DynamicQuantizedLstm) or not cells.activations_of(op):
        return False
    if (lengths := given.pop("lengths", None)) and lengths.info.dtype != INT32:
        return False
    data = [given.pop(name) for name in ("x", *itertools.chain(*_STATES)) if name in given]
    return all(each.is_constant for each in given.values()) and all(
        map(is_float, (*data, *node.outputs))
    )


def _stacked(gates: Gates, width: int, *rest: int) -> Array:
    """The gates one after another, each filled with zeros to ``width`` rows."""
    stacked = np.zeros((len(gates), width, *rest), np.float32)
    for index, gate in enumerate(gates):
        if gate is not None:
            stacked[index, : len(gate)] = gate
    return stacked.reshape(-1, *rest)


class _Pass:
    """One direction of a layer, and the buffers that carry its states from step to step."""

    def __init__(self, schedule: Schedule, node: Node, cell: Cell, number: int, batch: int) -> None:
        self.schedule, self.node, self.cell, self.number = schedule, node, cell, number
        self.width = cell.units + -cell.units % LANES
        self.columns = len(cell.weights) * self.width
        row = max(self.columns, cell.outputs + -cell.outputs % LANES)
        self.gates, self.state, self.memory = (
            View.dense(schedule.temporary(batch * row * 4), (batch, row), 4) for _ in range(3)
        )

    def feed(self, x: Value) -> View:
        """What the input adds to the gates, with the input's leading axes."""
        cell = self.cell
        matrix = self._derived("input", lambda: _stacked(cell.weights, self.width, x.shape[-1]))
        fed = Value(TensorInfo((*x.shape[:-1], self.columns)))
        inputs = x, constant(matrix), constant(_stacked(cell.bias, self.width))
        dense.lower(self.schedule, Node(FullyConnected(True), inputs, (fed,), self.node.layers))
        return View.of(self.schedule, fed)

    def starting(self, state: View | None, memory: View | None) -> Copies:
        """The padding is cleared too, since stale denormals would be slow."""
        is_lstm = self.cell.kind >= Kind.LSTM
        buffers = (self.state, state, self.cell.outputs), (self.memory, memory, self.cell.units)
        for buffer, given, size in buffers[: 1 + is_lstm]:
            blank = buffer.cut(1, slice(size if given else 0, size + -size % LANES))
            zeros = self.schedule.hold(np.zeros(blank.shape[1], np.float32))
            yield blank, View.dense(zeros, blank.shape[1:], 4).broadcast(blank.shape)
            if given:
                yield buffer.cut(1, slice(size)), given

    def last(self, index: int) -> View:
        """The state or, with index 1, the cell."""
        buffer, size = ((self.state, self.cell.outputs), (self.memory, self.cell.units))[index]
        return buffer.cut(1, slice(size))

    def gate(self, index: int) -> View:
        return self.gates.cut(1, slice(index * self.width, index * self.width + self.cell.units))

    def tasks(self, fed: View, target: View, parts: int, backwards: bool = False) -> Iterator[Task]:
        """Both views are [time, batch, values]. Threads share the batch."""
        schedule, (steps, batch, _) = self.schedule, fed.shape
        if backwards:
            fed, target = (each.cut(0, slice(None, None, -1)) for each in (fed, target))
        whole, kernel = self._template(fed, target), address(recurrent.recur)
        if lengths := _named(self.node).get("lengths"):
            message = f"a length is not within 0 to {steps}"
            schedule.need_scratch(recurrent.scratch_bytes(batch, whole.pitch))
            whole = whole._replace(
                lengths=schedule.address(lengths),
                time_step=-1 if backwards else 1,
                longest=steps,
                fault=schedule.fault.ctypes.data,
                fault_number=schedule.possible_fault(self.node.layers[0], message),
            )
        cycles = steps * self.columns * (self.cell.outputs + 20) / LANES
        for low, high in cuts(0, batch, min(parts, schedule.tasks_for(cycles * batch))):
            skipped = low * whole.pitch
            share = whole._replace(
                batch=high - low,
                gates=whole.gates + skipped,
                state=whole.state + skipped,
                cell=whole.cell + skipped,
                lengths=whole.lengths and whole.lengths + low * 4,
            )
            yield [
                schedule.call(
                    kernel,
                    share._replace(
                        steps=last - first,
                        time=steps - 1 - first if backwards else first,
                        fed=fed.address + first * fed.steps[0] + low * fed.steps[1],
                        target=target.address + first * target.steps[0] + low * target.steps[1],
                    ),
                )
                for first, last in cuts(0, steps, calls_for(cycles * (high - low)))
            ]

    def _template(self, fed: View, target: View) -> Steps:
        schedule, cell, width = self.schedule, self.cell, self.width
        first = 2 if cell.kind is Kind.GRU else len(cell.recurrent)
        panels, bias = self._packed(
            "state", cell.recurrent[:first], cell.recurrent_bias[:first], width
        )
        second, second_bias = 0, 0
        if cell.kind is Kind.GRU:
            second, second_bias = self._packed(
                "reset", cell.recurrent[2:], cell.recurrent_bias[2:], width
            )
        elif cell.projection is not None:
            projection = [cell.projection], [cell.projection_bias]
            second, second_bias = self._packed("projection", *projection, cell.outputs)
        curves = b"".join(map(encode, cell.curves))
        return Steps(
            kind=cell.kind,
            steps=0,
            batch=0,
            width=width,
            outputs=cell.outputs,
            fed=0,
            fed_step=fed.steps[0],
            fed_pitch=fed.steps[1],
            target=0,
            target_step=target.steps[0],
            target_pitch=target.steps[1],
            pitch=self.gates.steps[0],
            gates=self.gates.address,
            state=self.state.address,
            cell=self.memory.address,
            weights=panels,
            columns=first * width,
            bias=bias,
            second=second,
            units=cell.units,
            second_bias=second_bias,
            peepholes=schedule.hold(_stacked(cell.peepholes, width)) if cell.peepholes else 0,
            curves=schedule.hold(np.frombuffer(curves, np.int64)),
            cell_clip=cell.cell_clip,
            projection_clip=cell.projection_clip,
            norms=schedule.hold(_stacked(cell.norms, width)) if cell.norms else 0,
        )

    def _packed(self, role: str, matrices: Gates, biases: Gates, width: int) -> tuple[int, int]:
        depth = next(each.shape[1] for each in matrices if each is not None)
        panels = self._derived(
            role, lambda: weights.in_panels(_stacked(matrices, width, depth), 1, PANEL)
        )
        bias = weights.per_filter(_stacked(biases, width), 1, PANEL)
        return self.schedule.share(panels), self.schedule.hold(bias)

    def _derived(self, role: str, compute: Callable[[], Array]) -> Array:
        given = _named(self.node)
        names = [
            name for name in given if name.endswith(("weights", "projection")) or "_to_" in name
        ]
        how: Hashable = ("recurrent", role, self.cell.kind, self.number, *names)
        return derived(how, [given[name].real() for name in names], compute)


def lower(schedule: Schedule, node: Node) -> None:
    given = _named(node)
    found = (next((given[name] for name in names if name in given), None) for names in _STATES)
    states = [View.of(schedule, each) if each else None for each in found]
    outputs = [View.of(schedule, each) for each in node.outputs]
    by_family = _lower_sequence if isinstance(node.op, SequenceLayer) else _lower_lstm
    by_family(schedule, node, states, outputs)


def _along(view: View, axis: int, index: int) -> View:
    """One entry of an axis, without that axis."""
    shape, steps = ((*each[:axis], *each[axis + 1 :]) for each in (view.shape, view.steps))
    return View(view.address + index * view.steps[axis], shape, steps, view.item_bytes)


def _lower_sequence(
    schedule: Schedule, node: Node, states: Sequence[View | None], outputs: Sequence[View]
) -> None:
    op, x = node.op, node.x
    assert isinstance(op, SequenceLayer)
    directions, in_time = int(not op.time_major), (0, 1, 2) if op.time_major else (1, 0, 2)
    tasks: list[Task] = []
    before: list[tuple[View, View]] = []
    after = []
    for number, backwards in enumerate(op.direction.backwards):
        one = _Pass(schedule, node, cells.of_sequence(node, number), number, x.shape[op.time_major])
        before += one.starting(*(each and _along(each, directions, number) for each in states))
        views = one.feed(node.x), _along(outputs[0], directions + 1, number)
        fed, target = (each.transposed(in_time) for each in views)
        threads = math.ceil(schedule.threads / len(op.direction.backwards))
        tasks += one.tasks(fed, target, threads, backwards)
        after += [(_along(y, directions, number), one.last(at)) for at, y in enumerate(outputs[1:])]
    stage_copies(schedule, iter(before))
    parts = min(len(tasks), schedule.threads)
    schedule.stage([list(itertools.chain(*tasks[first::parts])) for first in range(parts)])
    stage_copies(schedule, iter(after))


def _lower_lstm(
    schedule: Schedule, node: Node, states: Sequence[View | None], outputs: Sequence[View]
) -> None:
    op, cell, batch = node.op, cells.of_lstm(node), node.operand(1).shape[0]
    one = _Pass(schedule, node, cell, 0, batch)
    fed, target = one.feed(node.x), outputs[-1]
    if isinstance(op, UnidirectionalSequenceLstm):
        fed, target = (
            each.transposed((0, 1, 2) if op.time_major else (1, 0, 2)) for each in (fed, target)
        )
    else:
        fed, target = (each.broadcast((1, *each.shape)) for each in (fed, target))
    stage_copies(schedule, one.starting(*states))
    schedule.stage(list(one.tasks(fed, target, schedule.threads)))
    after = [(outputs[-2], one.last(1))]
    if len(outputs) > 2:
        after.append((outputs[-3], one.last(0)))
    if isinstance(op, Lstm):  # Arm NN's scratch buffer
        order = (0, 2, 1, 3) if cell.kind is Kind.LSTM else (2, 0, 3)
        scratch = View.dense(outputs[0].address, (len(order), batch, cell.units), 4)
        after += [(_along(scratch, 0, at), one.gate(each)) for at, each in enumerate(order)]
    stage_copies(schedule, iter(after))
