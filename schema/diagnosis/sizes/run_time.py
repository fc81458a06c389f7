"""Layers that evaluate symbolic sizes at run time, for dimensions that have become dynamic."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema.analysis.symbolic_sizes import Factor, Size, is_dynamic, new_value
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.inference import infer_layer
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Cast, Quantize
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Range, Shape
from atrous.schema.tensors import FLOAT32, INT32, DType, Quantization, TensorInfo


def is_computable(sizes: Sequence[Size]) -> bool:
    """Whether each dynamic factor can be read from some tensor's shape."""
    return all(
        each.source or not each.became_dynamic or (each.terms and is_computable(each.terms))
        for size in sizes
        for each in size
    )


class NotComputableError(Exception):
    """Why something cannot be computed at run time."""


class Helpers:
    """The new layers that a repaired layer reads."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._added: list[Layer] = []
        self._shapes: dict[Port, Port] = {}

    def add(
        self,
        op: Operation,
        *inputs: Port | None,
        dtype: DType | None = None,
        quantization: Quantization | None = None,
    ) -> Port:
        """Add a layer, named after the repaired one."""
        stem = self._layer.name and f"{self._layer.name}_size{len(self._added)}"
        self._added.append(Layer(stem, op, inputs, (Tensor(stem, dtype, quantization),)))
        return self._added[-1].port()

    def constant(self, value: ArrayLike, dtype: DType = INT32) -> Port:
        """Add a constant."""
        return self.add(Constant(np.asarray(value, dtype)), dtype=dtype)

    def stored(self, info: TensorInfo) -> Port:
        """Add a constant that may be quantized."""
        assert info.value is not None
        return self.add(Constant(info.value), dtype=info.dtype, quantization=info.quantization)

    def binary(self, operation: Binary, x: Port, y: Port | int) -> Port:
        """Add an element-wise operation. A number is for an int32 tensor."""
        other = y if isinstance(y, Port) else self.constant([y])
        return self.add(ElementwiseBinary(operation), x, other)

    def difference(self, first: Size, second: Size) -> Port:
        """By how much one size exceeds another."""
        return self.binary(Binary.SUB, self._entry(first), self._entry(second))

    def half(self, x: Port, *, rounds_up: bool) -> Port:
        """Half of an int32 tensor."""
        return self.binary(Binary.FLOOR_DIV, self.binary(Binary.ADD, x, 1) if rounds_up else x, 2)

    def real(self, x: Port) -> Port:
        """Integers in float32."""
        return self.add(Cast(), x, dtype=FLOAT32)

    def converted(self, x: Port, like: TensorInfo) -> Port:
        """Numbers in float32, in the type of another tensor."""
        if like.quantization:
            if like.quantization.axis is not None:
                raise NotComputableError("it has several scales")
            return self.add(Quantize(), x, dtype=like.dtype, quantization=like.quantization)
        return x if like.dtype == FLOAT32 else self.add(Cast(), x, dtype=like.dtype)

    def positions(self, size: Size) -> Port:
        """The int32 numbers from 0 up to a size."""
        return self.add(Range(), None, self.add(Reshape(()), self.vector([size])), dtype=INT32)

    def vector(self, sizes: Sequence[Size]) -> Port:
        """The values of these sizes, as an int32 vector."""
        return self.joined([self._entry(size) for size in sizes])

    def joined(self, entries: Sequence[Port | int]) -> Port:
        """One int32 vector of these numbers and vectors."""
        ports = [each if isinstance(each, Port) else self.constant([each]) for each in entries]
        return self.add(Concat(0), *ports) if len(ports) > 1 else ports[0]

    def gives(self, graph: Graph, port: Port, other: Port | None) -> bool:
        """Whether a tensor of the graph has the shape of a helper's."""
        known: dict[Port | None, TensorInfo | None] = {}
        for layer in self._added:
            given = tuple(known.get(each) or graph.info(each) for each in layer.inputs)
            known.update(zip(layer.ports, infer_layer(layer, given).outputs, strict=False))
        ours, theirs = known.get(port), graph.info(other)
        return bool(ours and theirs and ours.shape == theirs.shape)

    def feeding(self, layer: Layer, slot: int, port: Port) -> tuple[Layer, ...]:
        """The layers of a fix: the repaired one, reading this tensor, and then the helpers."""
        inputs = [*layer.inputs, *[None] * (slot + 1 - len(layer.inputs))]
        inputs[slot] = port
        return replace(layer, inputs=tuple(inputs)), *reversed(self._added)

    def _entry(self, size: Size) -> Port:
        terms = [self._factor(each) for each in size if is_dynamic((each,))]
        known = new_value(each for each in size if not is_dynamic((each,)))
        if known != 1 or not terms:
            terms.append(self.constant([known]))
        return functools.reduce(functools.partial(self.binary, Binary.MUL), terms)

    def _factor(self, factor: Factor) -> Port:
        if not factor.source:
            if not factor.terms:
                raise NotComputableError("that size can be read from no tensor")
            terms = map(self._entry, factor.terms)
            return functools.reduce(functools.partial(self.binary, Binary.ADD), terms)
        port, axis = factor.source
        if port not in self._shapes:
            self._shapes[port] = self.add(Shape(), port)
        length = self.add(Gather(), self._shapes[port], self.constant([axis]))
        if factor.divisor == 1:
            return length
        return self.binary(Binary.DIV, length, self.constant([factor.divisor]))
