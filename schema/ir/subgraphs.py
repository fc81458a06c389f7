"""Subgraphs: the networks inside control-flow layers, made for the tensors that they are given."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.inference import Problem, infer_and_evaluate
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import Body, ControlFlow, Course, Operand, without_values
from atrous.schema.layers.operation import LayerError, RunTimeSizeError, require
from atrous.schema.tensors import Array, TensorInfo, symbol_names

Runner = Callable[[Network, Sequence[Array]], list[Array]]

_SMALL = 64  # elements, of a tensor that sizes may be computed from
_MOST_REMEMBERED = 16


class Instance(NamedTuple):
    """A subgraph's network for some tensors. Those that it has no input for are built into it."""

    network: Network
    slots: tuple[int, ...]  # for each of its inputs, which of the tensors that is


class Subgraph(Body):
    """A subgraph, which gives a network for any inputs."""

    def __init__(self, name: str) -> None:
        self.name = name
        # The inputs are kept with each instance, since the key holds their arrays' identities.
        self._instances: dict[Hashable, tuple[Instance, Sequence[TensorInfo]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_instances": {}}

    @abstractmethod
    def build(self, inputs: Sequence[TensorInfo], *, resizable: bool) -> Network:
        """A network with an input for each tensor whose values are not known.

        With ``resizable`` the sizes are only stand-ins, which must not get into its parameters.
        """

    def instance(
        self,
        inputs: Sequence[TensorInfo],
        varying: Collection[int] = (),
        *,
        resizable: bool = False,
    ) -> Instance:
        """The network for these tensors. It has inputs for the ``varying`` ones, where it can."""
        given = [
            info.with_shape(info.shape) if at in varying else info for at, info in enumerate(inputs)
        ]
        key = (resizable, *map(_key, given))
        if (found := self._instances.get(key)) is None:
            slots = tuple(slot for slot, info in enumerate(given) if info.value is None)
            found = Instance(self.build(given, resizable=resizable), slots), given
            if len(self._instances) >= _MOST_REMEMBERED:
                self._instances = {}
            self._instances[key] = found
        network, has_more = found[0].network, any(inputs[at].value is not None for at in varying)
        if (
            has_more
            and not resizable
            and any(isinstance(each.op, Opaque) for each in network.order)
        ):
            return self.instance(inputs)  # an operator may need the values to be imported
        return found[0]

    def infer(self, inputs: Sequence[TensorInfo], carried: int = 0) -> Course:
        with self._explaining():
            network, slots = self.instance(inputs, range(carried))
        pairs = zip(network.input_layers, (inputs[slot] for slot in slots), strict=True)
        known = [_given(layer, info) for layer, info in pairs if _is_small(info.value)]
        network = network.with_layers(*known) if known else network
        self._require(network, network.analysis.problems)
        ports = (layer.inputs[0] for layer in network.output_layers)
        outputs = tuple(network.analysis.tensors[port] for port in ports if port)
        resolved = network.analysis.resolved.values()
        nested = sum(each.op.course.layers for each in resolved if isinstance(each.op, ControlFlow))
        return Course(outputs, sum(each.macs for each in resolved), len(resolved) + nested)

    def run(self, inputs: Sequence[Operand], carried: int = 0) -> list[Operand]:
        infos = [each.info for each in inputs]
        with self._explaining():
            network, slots = self.instance(without_values(infos[:carried]) + infos[carried:])
            if _obstacles(network):  # an operator may need a counter's value to be imported
                infos = [replace(info, value=x) if _is_small(x) else info for info, x in inputs]
                network, slots = self.instance(infos)
            self._require(network, _obstacles(network))
            results = _runner.get()(network, [inputs[slot].array for slot in slots])
        known = (network.info(layer.inputs[0]) for layer in network.output_layers)
        return [
            Operand(TensorInfo(x.shape, x.dtype, info.quantization if info else None), x)
            for info, x in zip(known, results, strict=True)
        ]

    def _require(self, network: Network, problems: Sequence[Problem]) -> None:
        """Raise LayerError for the gravest of these problems."""
        for problem in sorted(problems, key=lambda each: (each.warning, each.runs)):
            where = f"in subgraph '{self.name}', {network.label(problem.layer)}"
            message = f"{where}: {problem.message}"
            raise (
                RunTimeSizeError(message)
                if problem.runs
                else LayerError(message, warning=problem.warning)
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise LayerError(f"in subgraph '{self.name}', {error.fault}") from error


class NetworkSubgraph(Subgraph):
    """A subgraph that is a network already."""

    def __init__(self, name: str, network: Network) -> None:
        super().__init__(name)
        self.network = network

    def build(self, inputs: Sequence[TensorInfo], *, resizable: bool) -> Network:
        layers = self.network.input_layers
        count = f"subgraph '{self.name}' takes {len(layers)} inputs, not {len(inputs)}"
        require(len(layers) == len(inputs), count)
        return self.network.with_layers(*map(_given, layers, inputs))


def subgraphs_of(network: Network, layer: LayerId) -> dict[str, Network]:
    """The subgraphs of a layer by name, as networks for the shapes that it is given.

    Each can be inspected, run, edited and saved as a model of its own.
    """
    op = network[layer].op
    if not isinstance(op, ControlFlow):
        return {}
    resolved = network.resolved(layer)
    if resolved is None:
        raise network.error(layer, "the shapes of its inputs are not known, or do not suit it")
    inputs = op.body_inputs(resolved.inputs)
    bodies = (body for body in op.bodies if isinstance(body, Subgraph))
    return {body.name: body.instance(inputs).network for body in bodies}


def evaluate(network: Network, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a valid network, in plain NumPy."""
    values: dict[Port | None, TensorInfo] = {}
    for layer, array in zip(network.input_layers, inputs, strict=True):
        values[layer.port()] = replace(network.analysis.tensors[layer.port()], value=array)
    for layer in network.order:
        if isinstance(layer.op, Input | Output):
            continue
        if resolved := network.resolved(layer.id):
            given = (values.get(layer.input(slot)) for slot in range(len(resolved.inputs)))
            arrays = resolved.evaluate([info.value if info else None for info in given])
            results = [
                replace(info, value=x) for info, x in zip(resolved.outputs, arrays, strict=True)
            ]
        else:
            results = infer_and_evaluate(layer, list(map(values.get, layer.inputs)))
        values.update(zip(layer.ports, results, strict=True))
    return [np.asarray(values[layer.inputs[0]].value) for layer in network.output_layers]


_runner: ContextVar[Runner] = ContextVar("runner", default=evaluate)


@contextmanager
def running_subgraphs(runner: Runner) -> Iterator[None]:
    """Let ``runner`` run each call of a subgraph in this thread. It may raise, to end a loop."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def _given(layer: Layer, info: TensorInfo) -> Layer:
    """An Input layer for this tensor, or a Constant if its values are known."""
    assert isinstance(layer.op, Input)
    op = replace(layer.op, shape=info.shape) if info.value is None else Constant(info.value)
    quantization = layer.outputs[0].quantization or info.quantization
    return replace(layer, op=op, outputs=(Tensor(layer.name, info.dtype, quantization),))


def _obstacles(network: Network) -> list[Problem]:
    return [problem for problem in network.analysis.problems if not problem.runs]


def _is_small(value: Array | None) -> bool:
    return value is not None and value.size <= _SMALL


def _key(info: TensorInfo) -> Hashable:
    value = info.value
    known = value.tobytes() if value is not None and _is_small(value) else id(value)
    return info.shape, symbol_names(info.shape), info.dtype, info.quantization, known
