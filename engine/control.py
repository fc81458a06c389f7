"""Control flow and variables on any backend, which itself needs to know neither.

Whatever has a known course is inlined, and variables become inputs and outputs. The subgraphs
that remain are programs of their own, which the layer's NumPy step calls.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.program import Cancelled, Options, Program, Step
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import running_subgraphs
from atrous.schema.layers.control import Call, ControlFlow, If
from atrous.schema.layers.reshaping import Identity
from atrous.schema.layers.variables import AssignVariable, ReadVariable, Stateful, Variable
from atrous.schema.passes.inlining import Inlining
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import Array

Build = Callable[[Network, Options], Program]
State = dict[
    str, Array
]  # the values of variables, by key; one that is missing has its initial value

_MOST_PROGRAMS = 64


def build_program(
    build: Build, network: Network, options: Options, state: State, *, inline: bool
) -> Program:
    """A backend's program for the network. Its runs read and update ``state``."""
    kinds = Stateful | ControlFlow if inline else Stateful
    if any(isinstance(layer.op, kinds) for layer in network.layers.values()):
        return (ControlledProgram if inline else _ExportedControlledProgram)(
            build, network, options, state, inline=inline
        )
    return build(network, options)


class ControlledProgram(Program):
    """A backend's program, with the state and the subgraphs of the network around it."""

    def __init__(
        self, build: Build, network: Network, options: Options, state: State, *, inline: bool
    ) -> None:
        self._build, self._state = build, state
        self._options = Options(options.threads, options.device)
        self._outputs = len(network.output_layers)
        plain, self._kept = _with_copies(network, options.keep)
        plain, self._variables, self._assigned = _with_explicit_state(plain)
        inlining = Legalization(plain, "")
        if inline:
            inlining.apply(_without_loops)
        self._program: Program = build(
            inlining.network, replace(options, keep=frozenset(self._kept.values()))
        )
        self._subgraphs: dict[Network, Program] = {}
        self._cancelled = False

        self._has_subgraphs = any(
            isinstance(layer.op, ControlFlow) for layer in inlining.network.layers.values()
        )
        self._keys = keys = [op.key for op in self._variables]
        feeds = list(map(keys.index, self._assigned))
        self._held = self._program.keep_state(len(keys), feeds) if keys else []

        self._network, self._source_of = network, inlining.source_of
        self.device, self.activation_bytes = self._program.device, self._program.activation_bytes
        if inline:
            self._describe_steps()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        held = self._held
        if held is None:
            inputs = self._with_state(inputs)
        elif held and self._state.get(self._keys[0]) is not held[0]:
            # After a reset, or runs of another program, the state moves into this one.
            for op, array, value in zip(self._variables, held, self._with_state(()), strict=True):
                array[...] = value
                self._state[op.key] = array
        if self._has_subgraphs:
            self._cancelled = False
            with running_subgraphs(self._run_subgraph):
                results = self._program.run(inputs)
        else:
            results = self._program.run(inputs)
        if held is not None:
            return results
        self._state.update(zip(self._assigned, results[self._outputs :], strict=True))
        return results[: self._outputs]

    def step_seconds(self) -> Array:
        return self._program.step_seconds()

    def tensor(self, port: Port) -> Array:
        return self._program.tensor(self._kept[port])

    def cancel(self) -> None:
        self._cancelled = True
        for program in (self._program, *list(self._subgraphs.values())):
            program.cancel()

    def _with_state(self, inputs: Sequence[Array]) -> list[Array]:
        return [*inputs, *(self._state.get(op.key, op.initial.value) for op in self._variables)]

    def _describe_steps(self) -> None:
        """Take the program's steps over, as those of the network's own layers."""
        program, network = self._program, self._network

        def sources(layers: Iterable[LayerId]) -> tuple[LayerId, ...]:
            found = dict.fromkeys(map(self._source_of, layers))
            return tuple(filter(network.layers.__contains__, found))

        self.steps = [replace(step, layers=sources(step.layers)) for step in program.steps]
        timed = {layer for step in self.steps for layer in step.layers}
        idle = {layer.id for layer in network.order if isinstance(layer.op, Stateful)}
        self.removed = frozenset({*sources(program.removed), *idle} - timed)
        self.notes = program.notes

    def _run_subgraph(self, network: Network, inputs: Sequence[Array]) -> list[Array]:
        if self._cancelled:
            raise Cancelled
        if network not in self._subgraphs:
            if len(self._subgraphs) >= _MOST_PROGRAMS:
                self._subgraphs.clear()
            inlining = Legalization(network, "")
            inlining.apply(_without_loops)
            self._subgraphs[network] = self._build(inlining.network, self._options)
        return self._subgraphs[network].run(inputs)


class _ExportedControlledProgram(ControlledProgram):
    """Around another runtime's program, whose steps show only in a trace."""

    _program: ExportedProgram

    @cached_property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        self._describe_steps()
        return self.steps

    def trace_run(self, inputs: Sequence[Array]) -> None:
        self._program.trace_run(self._with_state(inputs))

    def end_trace(self) -> Array:
        seconds = self._program.end_trace()
        self._describe_steps()
        return seconds


def _without_loops(rw: Rewriter) -> Result | None:
    """Inline calls and known branches. Unrolling a loop would cost more planning than it saves."""
    return Inlining(final=True)(rw) if isinstance(rw.op, Call | If) else None


def _with_explicit_state(network: Network) -> tuple[Network, list[Variable], list[str]]:
    """The network with more inputs and outputs, and the variables and keys that those stand for."""
    builder = Builder(network)
    variables: dict[str, tuple[Variable, Port]] = {}
    assigned: dict[str, Port | None] = {}
    for layer in network.order:
        op = layer.op
        if isinstance(op, Variable):
            info = op.infer()
            if op.key not in variables:
                name = f"atrous/state/{len(variables)}"
                variables[op.key] = (
                    op,
                    builder.input(info.shape, info.dtype, info.quantization, name=name),
                )
            builder.redirect(layer.port(), variables[op.key][1])
            builder.remove(layer.id)
        elif isinstance(op, ReadVariable):
            inputs = (builder[layer.id].input(1) or builder[layer.id].input(0),)
            builder.update(layer.id, op=Identity(), inputs=inputs, origin=None)
        elif isinstance(op, Stateful):
            if isinstance(op, AssignVariable):
                assigned[_variable_at(network, layer.id).key] = layer.input(1)
            builder.remove(layer.id)
    for number, port in enumerate(assigned.values()):
        assert port
        builder.output(port, name=f"atrous/next state/{number}")
    return builder.finish(), [op for op, _ in variables.values()], list(assigned)


def _variable_at(network: Network, layer: LayerId) -> Variable:
    port = network[layer].input(0)
    op = network[port.layer].op if port else None
    if not isinstance(op, Variable):
        raise network.error(layer, "its first input is not a variable")
    return op


def _with_copies(network: Network, keep: frozenset[Port]) -> tuple[Network, dict[Port, Port]]:
    """The network with a tensor that survives rewriting for each one to keep."""
    builder = Builder(network)
    kept = {port: builder.add(Identity(), port) for port in keep}
    return builder.finish(), kept
