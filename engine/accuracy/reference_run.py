"""A network's exact results on one input, and how far rounding alone can move them."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from atrous.engine.backends.reference import ReferenceProgram
from atrous.engine.program import Options
from atrous.engine.session import require_runnable, stored_inputs
from atrous.schema.errors import ModelError
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import evaluate, running_subgraphs
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.elementwise import ElementwiseUnary, Unary
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.traits import Category
from atrous.schema.tensors import Array

_REPORT_SECONDS = 0.05
_ULPS = 4  # by which two runtimes' results of one layer differ, typically at most
# Runtimes approximate these to a share of 1, however small the result.
_APPROXIMATED = {
    *(Function.SIGMOID, Function.TANH, Function.SOFT_RELU, Function.ELU, Function.SILU),
    *(Function.GELU, Function.GELU_TANH, Function.HARD_SWISH, Function.HARD_SIGMOID),
    *(Unary.ERF, Unary.SIN, Unary.COS, Unary.LOG),
}


class ReferenceRun:
    """A network and an input, run on the ``reference`` backend when a result is first asked for.

    That backend needs no compiling and no second copy of the weights. Results are the tensors at
    ``ports``, by default the outputs. ``waiting`` is called between layers, and may raise.
    """

    def __init__(
        self,
        network: Network,
        inputs: Sequence[Array],
        waiting: Callable[[], None],
        ports: Sequence[Port] | None = None,
    ) -> None:
        self.inputs = stored_inputs(network, inputs, network.inputs)
        self.network = bind_to_shapes(network, [each.shape for each in self.inputs])
        self._waiting, self.ports = waiting, ports

    @cached_property
    def results(self) -> list[Array]:
        """The stored values; ModelError if the network cannot run."""
        return self._run(None)

    @cached_property
    def obstacle(self) -> str:
        """Why there are no results, or nothing if there are."""
        try:
            _ = self.results
        except ModelError as error:
            return error.fault
        return ""

    @cached_property
    def perturbed(self) -> list[Array]:
        """The results with a few bits of noise on every float, as other kernels would round.

        It shows what no fixed tolerance can: cancellation, near ties and results near zero.
        """
        return self._run(np.random.default_rng(0))

    def _run(self, random: np.random.Generator | None) -> list[Array]:
        require_runnable(self.network)
        reported = time.monotonic()

        def report() -> None:
            nonlocal reported
            if time.monotonic() - reported > _REPORT_SECONDS:
                self._waiting()
                reported = time.monotonic()

        def run_subgraph(network: Network, inputs: Sequence[Array]) -> list[Array]:
            report()
            return evaluate(network, inputs)

        def after_layer(layer: Layer, results: list[Array]) -> list[Array]:
            report()
            if random is None or layer.op.moves_data:
                return results
            return [_perturb(each, random, _is_approximated(layer.op)) for each in results]

        self._waiting()
        inputs = [_perturb(each, random, False) if random else each for each in self.inputs]
        options = Options(keep=frozenset(self.ports or ()))
        program = ReferenceProgram(self.network, options, after_layer)
        # On a busy machine, BLAS threads that wait for each other make the run many times slower.
        with threadpool_limits(1, "blas"), running_subgraphs(run_subgraph):
            outputs = program.run(inputs)
        return list(map(program.tensor, self.ports)) if self.ports else outputs


def _is_approximated(op: Operation) -> bool:
    if isinstance(op, Activation):
        return op.function in _APPROXIMATED
    if isinstance(op, ElementwiseUnary):
        return op.operation in _APPROXIMATED
    return op.category is Category.RECURRENT or isinstance(op, ControlFlow)


def _perturb(values: Array, random: np.random.Generator, approximated: bool) -> Array:
    if values.dtype.kind != "f":
        return values
    # Whole numbers are mostly sizes, indices and masks, which every runtime gets exactly.
    scale = np.maximum(np.abs(values), 1) if approximated else values * (values != np.rint(values))
    noise = (2 * random.random(values.shape, np.float32) - 1) * _ULPS * np.finfo(values.dtype).eps
    with np.errstate(all="ignore"):
        moved = np.where(np.isfinite(values), values + scale * noise, values)
    # A sigmoid stays positive, since a logarithm or a root may follow.
    return np.asarray(np.abs(moved) if (values >= 0).all() else moved).astype(values.dtype)
