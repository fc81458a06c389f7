"""The place of one layer in a network that is being lowered."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, has_dynamic_dims, stored_constant
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import Dimensions, Quantization, Symbol, TensorInfo

Result = Port | list[Port]
Rewrite = Callable[["Rewriter"], Result]
Rule = Callable[["Rewriter"], Result | None]  # None leaves the layer as it is
Operand = Port | ArrayLike

_MAX_ROUNDS = 32
_equivalents: ContextVar[dict[LayerId, list[str]] | None] = ContextVar("equivalents", default=None)


class NoEquivalentError(Exception):
    """Why the layer cannot be written."""


class Rewriter:
    """``op``, ``inputs`` and ``outputs`` are the resolved ones; ``edited`` is the user's op."""

    def __init__(self, network: Network, builder: Builder, layer_id: LayerId) -> None:
        self.network, self.builder, self.layer = network, builder, builder[layer_id]
        resolved = network.analysis.resolved[layer_id]
        self.op: Any = resolved.op
        self.edited: Any = self.layer.op
        self.inputs, self.outputs = resolved.inputs, resolved.outputs
        self.added: list[LayerId] = []

    @property
    def x(self) -> Port:
        return self.port(0)

    @property
    def operands(self) -> list[Port | None]:
        """The inputs, without wired parameters."""
        return [self.layer.input(slot) for slot in range(len(self.inputs))]

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    @property
    def static_op(self) -> Any:
        """The op for a copy of the layer. A convolution keeps the name of its padding."""
        named = isinstance(self.op, Convolution)
        return replace(self.op, padding=self.edited.padding) if named else self.op

    def port(self, slot: int) -> Port:
        port = self.layer.input(slot)
        assert port
        return port

    def info(self, slot: int = 0) -> TensorInfo:
        info = self.inputs[slot]
        assert info
        return info

    def stored(self, slot: int) -> TensorInfo | None:
        """The constant in a slot with its values, looking through a Dequantize."""
        constant = stored_constant(self.builder, self.layer.input(slot))
        return constant_info(constant) if constant else None

    def refuse(self, reason: str) -> NoReturn:
        raise NoEquivalentError(reason)

    def add(self, op: Operation, *inputs: Port | None, like: TensorInfo | None = None) -> Port:
        """A new layer. Its output has the type of ``like``, or else the one that it derives."""
        return self.add_several(op, *inputs, like=[like])[0]

    def add_several(
        self, op: Operation, *inputs: Port | None, like: Sequence[TensorInfo | None]
    ) -> list[Port]:
        name = f"{self.layer.name or self.op.type_name}/{op.type_name}"
        outputs = tuple(
            Tensor("", each.dtype, each.quantization) if each else Tensor() for each in like
        )
        origin = self.layer.origin if type(op) is type(self.op) else None
        layer = self.builder.put(Layer(name, op, inputs, outputs, origin), before=self.layer.id)
        self.added.append(layer.id)
        return layer.ports

    def clone_with(self, x: Port | None = None, **changes: Any) -> Port:
        """The layer itself with other parameters, and perhaps another first input."""
        operands = [x, *self.operands[1:]] if x else self.operands
        return self.add(replace(self.static_op, **changes), *operands, like=self.output)

    def constant(self, value: ArrayLike, quantization: Quantization | None = None) -> Port:
        array = np.asarray(value)
        return self.add(Constant(array), like=TensorInfo(array.shape, array.dtype, quantization))

    def binary(self, operation: Binary, x: Operand, y: Operand) -> Port:
        """Numbers become constants of the first input's type."""
        ports = (
            each if isinstance(each, Port) else self.constant(np.asarray(each, self.info().dtype))
            for each in (x, y)
        )
        return self.add(ElementwiseBinary(operation), *ports)

    def unary(self, operation: Unary, x: Port) -> Port:
        return self.add(ElementwiseUnary(operation), x)

    def reshape(self, x: Port, shape: Dimensions) -> Port:
        """Where the inputs have open sizes, the likeliest axis to follow them becomes -1."""
        sizes = list(map(int, shape))
        if sizes and all(sizes) and has_dynamic_dims(self.network):
            symbols = (axis for axis, size in enumerate(shape) if isinstance(size, Symbol))
            sizes[next(symbols, 0)] = -1
        return self.add(Reshape(tuple(sizes)), x)

    def slice(self, x: Port, axis: int, start: int, stop: int, step: int = 1) -> Port:
        return self.add(StridedSlice((start,), (stop,), (step,), (axis,)), x)

    def replace_op(self, result: Result) -> None:
        """Put the results in the place of the layer's outputs."""
        if isinstance(result, list):
            for old, new in zip(self.layer.ports, result, strict=True):
                self.builder.redirect(old, new)
            self.builder.remove(self.layer.id)
            return
        if result.layer not in self.added or self.builder.uses(result):
            result = self.reshape(result, self.output.shape)
        last, info = self.builder[result.layer], self.output
        self.builder.remove(last.id)
        tensor = replace(self.layer.outputs[0], dtype=info.dtype, quantization=info.quantization)
        self.builder.update(self.layer.id, op=last.op, inputs=last.inputs, outputs=(tensor,))


@contextmanager
def recording_equivalents() -> Iterator[dict[LayerId, list[str]]]:
    """Collects, for each layer that is lowered meanwhile, the types of those in its place."""
    equivalents: dict[LayerId, list[str]] = {}
    token = _equivalents.set(equivalents)
    try:
        yield equivalents
    finally:
        _equivalents.reset(token)


def _record(network: Network, roots: Mapping[LayerId, LayerId]) -> None:
    equivalents = _equivalents.get()
    if equivalents is not None:
        lowered = {root for layer_id, root in roots.items() if layer_id != root}
        for layer in network.order:
            if roots.get(layer.id) in lowered and not isinstance(layer.op, Constant):
                equivalents.setdefault(roots[layer.id], []).append(layer.op.type_name)


def lower(
    network: Network,
    rule: Rule,
    target: str,
    *,
    keep: Collection[LayerId] = (),
    named_in: Network | None = None,
) -> Network:
    """Apply ``rule`` to every layer whose shapes are known, and to all that it adds.

    ``keep`` is left alone. A refusal names ``target``, and the layer as ``named_in`` has it.
    """
    first, roots = network, {layer_id: layer_id for layer_id in network.layers}

    def refusal(layer_id: LayerId, reason: str) -> ModelError:
        root = roots[layer_id]
        label = (named_in if named_in and root in named_in.layers else first).label(root)
        return ModelError(f"{label} cannot be written as {target}: {reason}")

    pending = [each.id for each in network.order if each.id not in keep]
    for _ in range(_MAX_ROUNDS):
        builder, changed, released = Builder(network), list[LayerId](), list[Port | None]()
        for layer_id in pending:
            if layer_id not in network.analysis.resolved:
                continue
            if isinstance(network[layer_id].op, Input | Output | Constant):
                continue
            rewriter = Rewriter(network, builder, layer_id)
            try:
                result = rule(rewriter)
            except NoEquivalentError as error:
                raise refusal(layer_id, str(error)) from None
            if result is not None:
                rewriter.replace_op(result)
                roots.update(dict.fromkeys(rewriter.added, roots[layer_id]))
                changed += (*rewriter.added, layer_id)
                released += (*rewriter.layer.inputs, *map(Port, rewriter.added))
        if not changed:
            _record(network, roots)
            return network
        builder.prune(released)
        network, pending = builder.finish(), changed
        for problem in network.analysis.problems:
            if not problem.warning:
                raise refusal(problem.layer, f"in its equivalent, {problem.message}")
    raise refusal(pending[-1], "it has no equivalent")
