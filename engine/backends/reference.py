"""The ``reference`` backend: each layer's own NumPy evaluation, one after another."""

import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from atrous.engine.host import cpu_name
from atrous.engine.memory import dying_after
from atrous.engine.program import Cancelled, MethodChoice, Options, Program, Step, StepKind
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import infer_and_evaluate
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.operation import LayerError
from atrous.schema.tensors import Array, TensorInfo

# Sees each layer with its results, and returns those that the run goes on with.
LayerHook = Callable[[Layer, list[Array]], list[Array]]


class ReferenceProgram(Program):
    """A network with a step for each layer, and nothing fused.

    With ``only``, it runs those layers alone, and a run is handed what they read from the others.
    """

    def __init__(
        self,
        network: Network,
        options: Options,
        hook: LayerHook | None = None,
        only: Container[LayerId] | None = None,
    ) -> None:
        self._network, self._keep, self._hook = network, options.keep, hook
        self._constants = {
            layer.port(): layer.op.value
            for layer in network.order
            if isinstance(layer.op, Constant)
        }
        self._layers = [
            layer
            for layer in network.order
            if not isinstance(layer.op, Input | Output | Constant)
            and (only is None or layer.id in only)
        ]
        self._dying = dying_after(network)
        self._seconds = np.zeros(len(self._layers))
        self._kept: dict[Port, Array] = {}
        self._cancelled = False
        self.steps = [Step((layer.id,), "NumPy", StepKind.NUMPY) for layer in self._layers]
        self.device = cpu_name()

    def run(
        self, inputs: Sequence[Array], handed: Mapping[Port, Array] | None = None
    ) -> list[Array]:
        self._cancelled = False
        ports = (layer.port() for layer in self._network.input_layers)
        values = self._constants | dict(zip(ports, inputs, strict=True)) | dict(handed or {})
        types: dict[Port, TensorInfo] = {}
        for index, layer in enumerate(self._layers):
            if self._cancelled:
                raise Cancelled
            start = time.perf_counter()
            results = self._evaluate(layer, values, types)
            if self._hook:
                results = self._hook(layer, results)
            values.update(zip(layer.ports, results, strict=True))
            for port in self._dying[layer.id]:
                if port not in self._keep:
                    del values[port]
            self._seconds[index] = time.perf_counter() - start
        self._kept = {port: np.array(values[port], order="C") for port in self._keep}
        results_at = (layer.inputs[0] for layer in self._network.output_layers)
        return [np.array(values[port], order="C") for port in results_at if port]

    def _evaluate(
        self, layer: Layer, values: Mapping[Port, Array], types: dict[Port, TensorInfo]
    ) -> list[Array]:
        """A layer's results. ``types`` gains the tensors that were not known before the run."""
        network = self._network
        try:
            if resolved := network.resolved(layer.id):
                ports = map(layer.input, range(len(resolved.inputs)))
                return resolved.evaluate([values[port] if port else None for port in ports])
            given = [
                replace(network.info(port) or types[port], value=values[port]) if port else None
                for port in layer.inputs
            ]
            outputs = infer_and_evaluate(layer, given)
        except LayerError as error:
            raise network.error(layer.id, str(error)) from error
        types.update(
            zip(layer.ports, (info.with_shape(info.shape) for info in outputs), strict=True)
        )
        return [np.asarray(info.value) for info in outputs]

    def step_seconds(self) -> Array:
        return self._seconds.copy()

    def tensor(self, port: Port) -> Array:
        return self._kept[port]

    def cancel(self) -> None:
        self._cancelled = True


def build(network: Network, options: Options) -> Program:
    return ReferenceProgram(network, options)


def method(network: Network, layer: LayerId, options: Options) -> MethodChoice:
    return MethodChoice(True, "numpy", "the reference backend has no other method", ("numpy",))


def devices() -> list[str]:
    return [cpu_name()]
