"""Layers that evaluate symbolic sizes at run time, for dimensions that have become dynamic."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema.analysis.symbolic_sizes import Factor, Size, is_dynamic, new_value
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.shapes import Shape
from atrous.schema.tensors import INT32, DType, TensorInfo


def is_computable(sizes: Sequence[Size]) -> bool:
    """Whether each dynamic factor can be read from some tensor's shape."""
    return all(each.source or not each.became_dynamic for size in sizes for each in size)


class Helpers:
    """The new layers that a repaired layer reads."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._added: list[Layer] = []
        self._shapes: dict[Port, Port] = {}

    def add(self, op: Operation, *inputs: Port | None, dtype: DType | None = None) -> Port:
        """Add a layer, named after the repaired one."""
        stem = self._layer.name and f"{self._layer.name}_size{len(self._added)}"
        self._added.append(Layer(stem, op, inputs, (Tensor(stem, dtype),)))
        return self._added[-1].port()

    def constant(self, value: ArrayLike, dtype: DType = INT32) -> Port:
        """Add a constant."""
        return self.add(Constant(np.asarray(value, dtype)), dtype=dtype)

    def stored(self, info: TensorInfo) -> Port:
        """Add a constant that may be quantized."""
        assert info.value is not None
        port = self.constant(info.value, info.dtype)
        layer = self._added.pop()
        tensor = replace(layer.outputs[0], quantization=info.quantization)
        self._added.append(replace(layer, outputs=(tensor,)))
        return port

    def binary(self, operation: Binary, x: Port, y: Port) -> Port:
        """Add an element-wise operation."""
        return self.add(ElementwiseBinary(operation), x, y)

    def vector(self, sizes: Sequence[Size]) -> Port:
        """The values of these sizes, as an int32 vector."""
        entries = [self._entry(size) for size in sizes]
        return self.add(Concat(0), *entries) if len(entries) > 1 else entries[0]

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
        assert factor.source
        port, axis = factor.source
        if port not in self._shapes:
            self._shapes[port] = self.add(Shape(), port)
        length = self.add(Gather(), self._shapes[port], self.constant([axis]))
        if factor.divisor == 1:
            return length
        return self.binary(Binary.DIV, length, self.constant([factor.divisor]))
