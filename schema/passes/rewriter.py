"""The rewriter: a rule's view of one layer, and the sweep that shows it every layer."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, NoReturn, TypeGuard, cast, get_args, get_type_hints

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeVar

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, has_dynamic_dims, stored_constant
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.variables import Stateful
from atrous.schema.tensors import Array, Dimensions, Quantization, Symbol, TensorInfo

Op = TypeVar("Op", bound=Operation, covariant=True, default=Operation)

Result = Port | list[Port]
Operand = Port | ArrayLike


class UnsupportedLayerError(Exception):
    """Why a rule, or an exporter, has no form for the layer that it was given."""


class Rewriter(Generic[Op]):
    """One layer as a rule sees it, with the means to build what takes its place.

    ``op``, ``inputs`` and ``outputs`` are the resolved ones, and ``edited`` is the layer's own
    operation. They and ``network`` are as the sweep found them; ``builder`` has its changes so far.
    """

    def __init__(self, network: Network, builder: Builder, layer_id: LayerId) -> None:
        self.network, self.builder, self.layer = network, builder, builder[layer_id]
        self.resolved = network.analysis.resolved[layer_id]
        self.op, self.edited = cast(Op, self.resolved.op), cast(Op, self.layer.op)
        self.inputs, self.outputs = self.resolved.inputs, self.resolved.outputs
        self.added: list[LayerId] = []

    @property
    def x(self) -> Port:
        return self.port(0)

    @property
    def operands(self) -> list[Port | None]:
        """The inputs, without dynamic parameters."""
        return [self.layer.input(slot) for slot in range(len(self.inputs))]

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    @property
    def static_op(self) -> Op:
        """The operation for a copy of the layer. A padding keeps its name."""
        if isinstance(self.op, Sliding) and isinstance(self.edited, Sliding):
            named = replace(self.op, padding=self.edited.padding)
            return named if named == self.edited else self.op
        return self.op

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

    def constant_value(self, slot: int) -> Array | None:
        """The stored values in a slot, if a Constant feeds it directly."""
        port = self.layer.input(slot)
        op = self.builder[port.layer].op if port else None
        return op.value if isinstance(op, Constant) else None

    def refuse(self, reason: str) -> NoReturn:
        """Give up on the layer, for a reason that the user reads."""
        raise UnsupportedLayerError(reason)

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
        """With dynamic dimensions, the likeliest axis to follow them becomes -1."""
        sizes = list(map(int, shape))
        if sizes and all(sizes) and has_dynamic_dims(self.network):
            symbols = (axis for axis, size in enumerate(shape) if isinstance(size, Symbol))
            sizes[next(symbols, 0)] = -1
        return self.add(Reshape(tuple(sizes)), x)

    def slice(self, x: Port, axis: int, start: int, stop: int, step: int = 1) -> Port:
        return self.add(StridedSlice((start,), (stop,), (step,), (axis,)), x)

    def update(self, **changes: Any) -> Result:
        """Change fields of the layer in its place. A rule returns the result."""
        return self.builder.update(self.layer.id, **changes).ports

    def replace_op(self, result: Result) -> None:
        """Put the results in the place of the layer's outputs."""
        if result == self.layer.ports:
            return
        if isinstance(result, list):
            for old, new in zip(self.layer.ports, result, strict=True):
                self.builder.redirect(old, new)
            self.builder.remove(self.layer.id)
            return
        if result.layer not in self.added or self.builder.readers(result):
            result = self.reshape(result, self.output.shape)
        last, info = self.builder[result.layer], self.output
        self.builder.remove(last.id)
        tensor = replace(self.layer.outputs[0], dtype=info.dtype, quantization=info.quantization)
        self.builder.update(self.layer.id, op=last.op, inputs=last.inputs, outputs=(tensor,))


Rule = Callable[[Rewriter[Operation]], Result | None]  # None leaves the layer as it is
# A decomposition that has been picked for a layer, and so is known to suit its operator.
Rewrite = Callable[[Rewriter[Any]], Result]


def is_a(rw: Rewriter[Operation], kind: type[Op]) -> TypeGuard[Rewriter[Op]]:
    """Whether the layer's operator is of this type. Type checkers then know it too."""
    return isinstance(rw.op, kind)


def rule(function: Callable[[Rewriter[Op]], Result | None]) -> Rule:
    """Decorates a function of a ``Rewriter[Pad]``, say, so that it passes over other layers."""
    (kind,) = get_args(next(iter(get_type_hints(function).values())))

    @functools.wraps(function)
    def on_its_kind(rw: Rewriter[Operation]) -> Result | None:
        return function(rw) if is_a(rw, kind) else None

    return on_its_kind


class Sweep(NamedTuple):
    """What a rule did in one walk through a network."""

    network: Network  # the same object, if nothing changed
    rewritten: dict[LayerId, list[LayerId]]  # for each such layer, those that were added for it
    refused: dict[LayerId, str]


def sweep(network: Network, apply: Rule, layer_ids: Iterable[LayerId] | None = None) -> Sweep:
    """Offer each layer whose shapes are known to a rule, once, and drop what is left unread."""
    builder, released = Builder(network), list[Port | None]()
    rewritten: dict[LayerId, list[LayerId]] = {}
    refused: dict[LayerId, str] = {}
    for layer_id in network.analysis.resolved if layer_ids is None else layer_ids:
        if layer_id not in builder.layers or not network.resolved(layer_id):
            continue
        if isinstance(network[layer_id].op, Input | Output | Constant | Stateful):
            continue
        rw: Rewriter[Operation] = Rewriter(network, builder, layer_id)
        try:
            result = apply(rw)
        except UnsupportedLayerError as error:
            result, refused[layer_id] = None, str(error)
        if result is not None:
            rw.replace_op(result)
            rewritten[layer_id] = rw.added
            released += rw.layer.inputs
        released += map(Port, rw.added)
    builder.prune(released)
    return Sweep(builder.finish() if rewritten else network, rewritten, refused)


def rewrite(network: Network, *rules: Rule) -> Network:
    """The network after one sweep of each rule; the same object if none changed anything."""
    for each in rules:
        network = sweep(network, each).network
    return network
