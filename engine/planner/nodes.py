"""What a plan is made of."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atrous.engine.planner.weight_cache import derived
from atrous.engine.program import Step
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.operation import LayerError, Operation
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.tensors import Array, Dimensions, TensorInfo


class Value:
    """A dense, row-major tensor in memory. A constant has its array in ``info.value``."""

    def __init__(self, info: TensorInfo, view_of: "Value | None" = None) -> None:
        self.info = info
        self._view_of = view_of.storage if view_of else None

    @property
    def storage(self) -> "Value":
        """The value that owns these bytes: itself, unless it is another's under a new shape."""
        return self._view_of or self

    @property
    def shape(self) -> Dimensions:
        return self.info.shape

    @property
    def is_constant(self) -> bool:
        return self.info.value is not None

    @property
    def array(self) -> Array:
        """A constant's stored values."""
        assert self.info.value is not None
        return self.info.value

    def real(self) -> Array:
        """A constant as float32. It is the same object each time, so it can key ``derived``."""
        info, stored = self.info, self.array
        if stored.dtype == np.float32:
            return stored
        key = ("real", info.quantization)
        return derived(key, [stored], lambda: info.to_real(stored).astype(np.float32))

    def reshaped(self, shape: Dimensions) -> "Value":
        """A view of the same bytes with this shape."""
        if shape == self.shape:
            return self
        if self.is_constant:
            return constant(self.array.reshape(shape), self.info)
        return Value(self.info.with_shape(shape), view_of=self)


def constant(array: Array, like: TensorInfo | None = None) -> Value:
    """A constant value, with the quantization of ``like``."""
    return Value(TensorInfo(array.shape, array.dtype, like.quantization if like else None, array))


def same_type(first: Value, second: Value) -> bool:
    """Whether two values have one storage type and quantization."""
    a, b = first.info, second.info
    return (a.dtype, a.quantization) == (b.dtype, b.quantization)


class PermutedValue(NamedTuple):
    """Where a tensor of the network lives: ``value`` holds ``tensor.transpose(order)``."""

    value: Value
    order: Dimensions
    transposes: tuple[LayerId, ...] = ()  # Transpose layers that have moved no data so far

    def restore(self, stored: Array) -> Array:
        """A copy in the network's own axis order."""
        tensor = stored.reshape(self.value.shape).transpose(inverse_order(self.order))
        return np.array(tensor, order="C")


class PostOp(NamedTuple):
    """An Add or Mul with a tensor of the output's shape and type, as in a gate."""

    operation: Binary
    operand: Value


class Table(NamedTuple):
    """The stored result for each of the 256 bytes of a tensor of the type ``source``."""

    source: TensorInfo
    entries: Array


@dataclass(frozen=True, eq=False)
class Node:
    """A resolved operation, with its axes as they lie in memory: any ``layout`` is NHWC.

    Fusion appends, in this order: adding ``residual``, then ``activation`` or a PReLU with one
    ``slope`` per channel. A residual may have fewer channels than the output; the rest are zeros.
    A node without a residual may end in a ``post_op``, and one of bytes in a ``table``.
    """

    op: Operation
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    layers: tuple[LayerId, ...]  # the main one first; none for a change of layout that we added
    residual: Value | None = None
    activation: Activation | None = None
    slope: Array | None = None
    post_op: PostOp | None = None
    table: Table | None = field(default=None, kw_only=True)

    @property
    def x(self) -> Value:
        return self.operand(0)

    @property
    def y(self) -> Value:
        return self.outputs[0]

    @property
    def result(self) -> TensorInfo:
        """The type that the operation itself gives, before any table."""
        return self.table.source if self.table else self.y.info

    def operand(self, slot: int) -> Value:
        value = self.inputs[slot]
        assert value
        return value

    @property
    def operands(self) -> list[Value]:
        """All that the node reads."""
        last = self.post_op.operand if self.post_op else None
        return [value for value in (*self.inputs, self.residual, last) if value]

    @property
    def has_epilogue(self) -> bool:
        """Whether fusion has appended anything."""
        appended = self.residual or self.activation or self.post_op or self.table
        return bool(appended) or self.slope is not None

    @property
    def macs(self) -> int:
        """Its multiply-accumulates."""
        inputs = [value.info if value else None for value in self.inputs]
        return self.op.macs(inputs, [value.info for value in self.outputs])

    def evaluate(self, network: Network, arrays: Sequence[Array | None]) -> list[Array]:
        """Run an unfused node in NumPy."""
        inputs = tuple(value.info if value else None for value in self.inputs)
        resolved = Resolved(self.op, inputs, tuple(value.info for value in self.outputs))
        try:
            return resolved.evaluate(arrays)
        except LayerError as error:
            raise network.error(self.layers[0], str(error)) from error


@dataclass(frozen=True)
class Plan:
    """The nodes of a run in order, and the values that enter and leave it."""

    nodes: Sequence[Node]
    inputs: Sequence[Value]
    outputs: Sequence[Value]  # may repeat, and may be inputs or constants
    kept: Mapping[Port, PermutedValue]

    @property
    def results(self) -> list[Value]:
        """Whatever must outlive the run."""
        return [*self.outputs, *(placed.value for placed in self.kept.values())]

    @cached_property
    def readers(self) -> Counter[Value]:
        """How often each storage is read, by nodes or after the run."""
        operands = (value for node in self.nodes for value in node.operands)
        return Counter(value.storage for value in (*operands, *self.results))


def removed_layers(network: Network, steps: Iterable[Step]) -> frozenset[LayerId]:
    """The layers that take no step of a run."""
    timed = {layer for step in steps for layer in step.layers}
    working = (
        each for each in network.listed if not isinstance(each.op, Input | Output | Constant)
    )
    return frozenset(layer.id for layer in working if layer.id not in timed)
