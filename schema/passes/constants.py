"""The constant evaluator: the values of whatever does not depend on the inputs' values."""

from collections.abc import Callable

from atrous.schema.ir.graph import Layer, LayerId, Port, execution_order
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import LayerError, Operation
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import Array

# Whether a layer that reads only constants is worth computing ahead of time.
Policy = Callable[[Resolved], bool]


def always(_: Resolved) -> bool:
    """The policy of computing whatever can be computed."""
    return True


def growing_by(nbytes: int) -> Policy:
    """The policy of making results only so much larger than their inputs, as stored in a file."""

    def worthwhile(resolved: Resolved) -> bool:
        given = sum(info.nbytes for info in resolved.inputs if info)
        grown = sum(info.nbytes for info in resolved.outputs) - given
        return grown <= nbytes or isinstance(resolved.op, Dequantize)

    return worthwhile


class ConstantEvaluator:
    """Computes a graph's constant tensors when they are asked for, each once.

    Shape inference knows more small values, such as a Shape's. They count as constant only for
    the layers that ``shapes_are_final`` accepts, since a dynamic dimension changes them.
    """

    def __init__(
        self,
        graph: Graph,
        policy: Policy = always,
        shapes_are_final: Callable[[Layer], bool] = lambda _: False,
    ) -> None:
        self._graph, self._policy, self._shapes_are_final = graph, policy, shapes_are_final
        self._results: dict[LayerId, list[Array] | None] = {}

    def results(self, layer_id: LayerId) -> list[Array] | None:
        """The stored values of a layer's outputs, or None if they are not constant."""
        if layer_id not in self._results and (inferred := self._inferred(self._graph[layer_id])):
            self._results[layer_id] = inferred  # nothing upstream need be computed
        if layer_id not in self._results:
            graph = self._graph
            for layer in execution_order(graph.layers, [graph[layer_id]], self._results):
                self._results[layer.id] = self._evaluate(layer)
        return self._results[layer_id]

    def value(self, port: Port | None) -> Array | None:
        """The stored values of a tensor, or None if they are not constant."""
        results = self.results(port.layer) if port else None
        return results[port.output] if port and results else None

    def compute(self, resolved: Resolved, arrays: list[Array | None]) -> list[Array]:
        """A layer's results. A subclass may remember them from one network to the next."""
        return resolved.evaluate(arrays)

    def _inferred(self, layer: Layer) -> list[Array] | None:
        resolved = self._graph.resolved(layer.id) if self._shapes_are_final(layer) else None
        if resolved is None or not resolved.outputs:
            return None
        values = [info.value for info in resolved.outputs if info.value is not None]
        return values if len(values) == len(resolved.outputs) else None

    def _evaluate(self, layer: Layer) -> list[Array] | None:
        if isinstance(layer.op, Constant):
            return [layer.op.value]
        resolved = self._graph.resolved(layer.id)
        if resolved is None or isinstance(layer.op, Input) or not resolved.outputs:
            return None
        if not resolved.op.foldable:
            return None
        if not all(self._results.get(port.layer) for port in layer.inputs if port):
            return self._inferred(layer)
        if not self._policy(resolved):
            return None
        try:
            ports = map(layer.input, range(len(resolved.inputs)))
            return self.compute(resolved, [self.value(port) for port in ports])
        except LayerError:  # such as an index out of range, which a run reports
            return None


def fold_layer(rw: Rewriter[Operation], constants: ConstantEvaluator) -> Result | None:
    """A layer of constants -> its results, as Constant layers."""
    if (values := constants.results(rw.layer.id)) is None:
        return None
    pairs = zip(values, rw.outputs, strict=True)
    ports = [rw.constant(value, info.quantization) for value, info in pairs]
    return ports[0] if len(ports) == 1 else ports


def is_foldable(rw: Rewriter[Operation], *, from_shapes: bool = True) -> bool:
    """Whether a layer reads only Constant layers or, if allowed, follows from shapes."""
    if not rw.op.foldable:
        return False
    if from_shapes and all(info.value is not None for info in rw.outputs):
        return True
    given = (slot for slot, info in enumerate(rw.inputs) if info)
    return all(rw.constant_value(slot) is not None for slot in given)


def folded(rw: Rewriter[Operation]) -> Result:
    """``fold_layer`` as a decomposition, for a target whose shapes are final."""
    constants = ConstantEvaluator(rw.builder, shapes_are_final=lambda _: True)
    return fold_layer(rw, constants) or rw.refuse("its result cannot be computed")
