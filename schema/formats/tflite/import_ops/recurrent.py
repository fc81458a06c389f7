"""The importers of recurrent operators.

Their states are variables in the file. Here each run starts from zeros, as the first does.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext, imports
from atrous.schema.formats.tflite.origin import OperatorOrigin
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import Subgraph
from atrous.schema.layers.activation import Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.control import Call
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.operation import Operation, require
from atrous.schema.layers.recurrent import (
    CellActivation,
    Lstm,
    Recurrent,
    UnidirectionalSequenceLstm,
)
from atrous.schema.layers.reshaping import ExpandDims, ReverseV2, Squeeze
from atrous.schema.layers.sequences import Direction, Rnn
from atrous.schema.layers.shapes import Fill
from atrous.schema.tensors import FLOAT32, UINT8, TensorInfo

# The operator's inputs, in the order of the layer's slots.
_LSTM_WEIGHTS = (*range(1, 9), *range(12, 16), *range(9, 12), *range(20, 24), 16, 17)
_CELL_ACTIVATIONS = {1: CellActivation.RELU, 3: CellActivation.RELU6, 4: CellActivation.TANH}
_RNN_ACTIVATIONS = {
    0: Rnn(activation=Function.LINEAR, a=(1.0,), b=(0.0,)),
    1: Rnn(activation=Function.RELU),
    2: Rnn(activation=Function.LINEAR, a=(1.0,), b=(0.0,), clip=1.0),
    3: Rnn(activation=Function.RELU, clip=6.0),
    4: Rnn(activation=Function.TANH),
}


class _Pass(NamedTuple):
    """Where an operator has the inputs of one direction."""

    weights: Sequence[int | None]  # in the order of the layer's slots; the input's come first
    states: Sequence[int]
    auxiliary: Sequence[int] = ()  # the weights for a second input


def _lstm_pass(offset: int, states: int, auxiliary: int) -> _Pass:
    weights = [at + offset if at < 18 else None for at in _LSTM_WEIGHTS]  # it has no normalization
    return _Pass(weights, (states, states + 1), range(auxiliary, auxiliary + 4))


# For each operator, its directions, and the position of its second input.
_FORMS: dict[str, tuple[Sequence[_Pass], int | None]] = {
    "RNN": ([_Pass((1, 2, 3), (4,))], None),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ([_Pass((1, 2, 3), (4,))], None),
    "BIDIRECTIONAL_SEQUENCE_RNN": (
        [_Pass((1, 2, 3), (4,), (10,)), _Pass((5, 6, 7), (8,), (11,))],
        9,
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": ([_lstm_pass(0, 35, 40), _lstm_pass(17, 37, 44)], 39),
}


def keeps_state(layer: Layer) -> bool:
    """Whether the layer is an operator whose state LiteRT carries from run to run."""
    kind = layer.origin.name if isinstance(layer.origin, OperatorOrigin) else ""
    return isinstance(layer.op, Recurrent) or (isinstance(layer.op, Call) and kind in _FORMS)


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def _lstm(context: ImportContext) -> None:
    options, is_sequence = context.options, context.kind != "LSTM"
    settings = _lstm_settings(context)
    if options.diagonalRecurrentTensors if is_sequence else options.kernelType:
        raise UnsupportedError("its kernel is rare")
    states = [_zeros(context, position) for position in (18, 19)]
    operands = context.port(0), *states, *map(context.optional, _LSTM_WEIGHTS)
    if is_sequence:
        op = UnidirectionalSequenceLstm(*settings, time_major=bool(options.timeMajor))
        context.result(op, *operands, skipped=2)
    else:
        context.result(Lstm(*settings), *operands, skipped=3)


@imports(*_FORMS)
def _passes(context: ImportContext) -> None:
    """One layer with the operator's own inputs, since recipes count and name them."""
    options, (passes, _) = context.options, _FORMS[context.kind]
    time_major = bool(getattr(options, "timeMajor", True))
    op: Rnn | UnidirectionalSequenceLstm
    if context.kind.endswith("LSTM"):
        op = UnidirectionalSequenceLstm(*_lstm_settings(context), time_major=time_major)
    elif options.fusedActivationFunction in _RNN_ACTIVATIONS:
        op = replace(_RNN_ACTIVATIONS[options.fusedActivationFunction], time_major=time_major)
    else:
        raise UnsupportedError("its activation is unusual")
    states = [at for each in passes for at in each.states]
    given = tuple(filter(context.has, range(len(context.inputs))))
    if any(context.declared(at).dtype == UINT8 for at in given):
        raise UnsupportedError("its weights are uint8, which its kernel reads as int8")
    operators = context.tensors.container.subgraph.operators
    reads = [index for each in operators for index in records.numbers(each.inputs)]
    if any(reads.count(context.index(at)) > 1 for at in states):
        raise UnsupportedError("it shares its state")
    merges = bool(getattr(options, "mergeOutputs", False))
    if len(list(map(context.tensors.declared, context.outputs))) != (1 if merges else len(passes)):
        raise UnsupportedError(f"it has {len(context.outputs)} outputs")
    zeros = {at: _zeros(context, at) for at in states}
    context.layers[:] = [
        replace(layer, name=context.declared(at).name)
        for at, layer in zip(states, context.layers, strict=True)
    ]
    operands = []
    for at in range(len(context.inputs)):
        if at in zeros:  # in its place among the constants
            context.tensors.builder.put(context.layers[states.index(at)])
        operands.append(zeros.get(at) or context.optional(at))
    body = _Passes(context.kind, op, given, merges)
    context.result(Call((body,), kind=context.kind), *operands, count=len(context.outputs))


def _lstm_settings(context: ImportContext) -> tuple[CellActivation, float, float]:
    options = context.options
    if options.fusedActivationFunction not in _CELL_ACTIVATIONS:
        raise UnsupportedError("its activation is unusual")
    return _CELL_ACTIVATIONS[options.fusedActivationFunction], options.cellClip, options.projClip


def _zeros(context: ImportContext, position: int) -> Port:
    """The first values of a state."""
    info = context.tensors.stored_info(context.index(position))
    if info is None or not context.tensors.record(context.index(position)).isVariable:
        raise UnsupportedError("its states are no variables of fixed size")
    tensor = replace(context.declared(position), name="")
    return context.add(Fill(tuple(map(int, info.shape))), tensor=tensor)


class _Passes(Subgraph):
    """The meaning of an operator: a recurrent layer for each direction."""

    def __init__(
        self, kind: str, op: Rnn | UnidirectionalSequenceLstm, given: Sequence[int], merges: bool
    ) -> None:
        super().__init__(kind)
        self._op, self._given, self._merges = op, given, merges

    def build(self, inputs: Sequence[TensorInfo], *, resizable: bool) -> Network:
        count = len(self._given)
        require(len(inputs) == count, f"it takes {count} inputs, not {len(inputs)}")
        graph, (passes, second) = _Folding(), _FORMS[self.name]
        ports: dict[int | None, Port] = dict(
            zip(self._given, map(graph.operand, inputs), strict=True)
        )
        results = []
        for backwards, each in enumerate(passes):
            x, weights = ports.get(0), list(map(ports.get, each.weights))
            if any(at in ports for at in each.auxiliary):
                x = graph.apply(Concat(), x, ports.get(second))
                for slot, at in enumerate(each.auxiliary):
                    weights[slot] = weights[slot] and graph.apply(
                        Concat(), weights[slot], ports.get(at)
                    )
            elif backwards and (self._op.time_major or not isinstance(self._op, Rnn)):
                # A second input without weights is this pass's own. A batch-major RNN ignores it.
                x = ports.get(second, x)
            run = self._rnn if isinstance(self._op, Rnn) else self._lstm
            results.append(run(graph, x, [ports[at] for at in each.states], weights, backwards))
        for port in [graph.apply(Concat(), *results)] if self._merges else results:
            graph.output(port)
        graph.prune([Port(layer.id) for layer in graph.layers.values() if layer.outputs])
        return graph.finish()

    def _rnn(
        self,
        graph: "_Folding",
        x: Port | None,
        states: list[Port],
        weights: list[Port | None],
        backwards: int,
    ) -> Port:
        assert isinstance(self._op, Rnn)
        op, time, is_step = self._op, int(not self._op.time_major), self.name == "RNN"
        x = graph.apply(ExpandDims((0,)), x) if is_step else x
        matrix, recurrent, bias = (graph.apply(ExpandDims((0,)), each) for each in weights)
        units = info.shape[-1] if (info := graph.info(bias)) else 0
        bias = graph.apply(Pad((0, 0, 0, int(units))), bias)  # that of the state is zero
        op = replace(op, direction=Direction.REVERSE) if backwards else op
        state = graph.apply(ExpandDims((time,)), *states)
        y = graph.apply(op, x, matrix, recurrent, bias, None, state, outputs=2)
        return graph.apply(Squeeze((0, 1) if is_step else (time + 1,)), y)

    def _lstm(
        self,
        graph: "_Folding",
        x: Port | None,
        states: list[Port],
        weights: list[Port | None],
        backwards: int,
    ) -> Port:
        reverse = ReverseV2((int(not self._op.time_major),))
        x = graph.apply(reverse, x) if backwards else x
        y = Port(graph.apply(self._op, x, *states, *weights, outputs=3).layer, 2)
        return graph.apply(reverse, y) if backwards else y


class _Folding(Builder):
    """A builder that computes the layers on constants, so that weights stay constants."""

    def operand(self, info: TensorInfo) -> Port:
        if info.value is None:
            return self.input(info.shape, info.dtype, info.quantization)
        return self.constant(np.asarray(info.to_real(info.value), FLOAT32))

    def apply(self, op: Operation, *inputs: Port | None, outputs: int = 1) -> Port:
        layer = self.put(Layer("", op, inputs, (Tensor(),) * outputs))
        ops = (port and self[port.layer].op for port in inputs)
        values = [each.value for each in ops if isinstance(each, Constant)]
        if op.moves_data and len(values) == len(inputs) and (resolved := self.resolved(layer.id)):
            return self.constant(resolved.evaluate(values)[0])
        return layer.port()
