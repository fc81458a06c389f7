"""The import context: the access to tensors and options with which an operator becomes layers."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.container import Container
from atrous.schema.formats.tflite.operators import CLAMPS, FUSED_ACTIVATIONS, OPTIONS
from atrous.schema.formats.tflite.origin import OperatorOrigin, TensorOrigin
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.subgraphs import NetworkSubgraph
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.tensors import Array, Dimensions, Symbol, TensorInfo

_NO_DATA = np.zeros(0, np.uint8)


class TensorImporter:
    """The main subgraph's tensors. A constant becomes a layer when something first reads it."""

    def __init__(
        self, container: Container, builder: Builder, subgraph: Callable[[int], NetworkSubgraph]
    ) -> None:
        self.container, self.builder = container, builder
        self.subgraph = subgraph  # imports another one, or raises UnsupportedError
        self.assigned: dict[str, Port] = {}  # the latest values of the variables
        self.ports: dict[int, Port] = {}

    def derived(self, index: int) -> TensorInfo | None:
        """The tensor as shape inference derives it."""
        return self.builder.info(self.port(index))

    def record(self, index: int) -> Any:
        return records.pick(self.container.subgraph.tensors, index, "tensor")

    def declared(self, index: int) -> Tensor:
        record = self.record(index)
        return Tensor(records.text(record.name), *records.type_of(record))

    def stored_info(self, index: int) -> TensorInfo | None:
        """What the file says of a tensor, if that can be relied on."""
        record = self.record(index)
        shape, dynamic_axes = records.shape_of(record), records.dynamic_axes(record)
        if record.shape is None or dynamic_axes - {0} or min(shape, default=0) < 0:
            return None
        if math.prod(shape) > limits.MAX_TENSOR_ELEMENTS:
            return None
        try:
            batch = (Symbol("batch", shape[0]),) if dynamic_axes and shape else shape[:1]
            return TensorInfo((*batch, *shape[1:]), *records.type_of(record))
        except UnsupportedError:
            return None

    def value(self, index: int) -> Array | None:
        """The values of a constant; None for any other tensor."""
        record, buffers = self.record(index), self.container.model.buffers
        if index in self.ports and not isinstance(
            self.builder[self.ports[index].layer].op, Constant
        ):
            return None
        if record.externalBuffer:
            raise UnsupportedError("its values are in another file")
        data = records.pick(buffers, record.buffer, "buffer").data if record.buffer else None
        if record.isVariable or ((data is None or not data.size) and 0 not in self.shape(index)):
            return None
        return records.value_of(record, _NO_DATA if data is None else data)

    def shape(self, index: int) -> Dimensions:
        return records.shape_of(self.record(index))

    def is_scratch(self, index: int) -> bool:
        """Whether nothing gives the tensor a value. Vela's operator works in such memory."""
        record = self.record(index)
        if index in self.ports or record.isVariable or record.externalBuffer:
            return False
        data = self.container.model.buffers[record.buffer].data if record.buffer else None
        return (data is None or not data.size) and 0 not in self.shape(index)

    def port(self, index: int) -> Port:
        if index not in self.ports:
            self.ports[index] = self.builder.put(self._source_layer(index)).port()
        return self.ports[index]

    def _source_layer(self, index: int) -> Layer:
        record, origin = self.record(index), TensorOrigin(self.container, index)
        name, results = records.text(record.name), (self.stored_info(index),)
        try:
            value = self.value(index)
        except UnsupportedError as error:
            op = Opaque("Constant", results, reason=str(error))
            return Layer(name, op, (), (Tensor(name),), origin)
        if value is not None:
            return Layer(name, Constant(value), (), (self.declared(index),), origin)
        if record.isVariable:
            return Layer(name, Opaque("Variable", results), (), (Tensor(name),), origin)
        raise ModelError(f"it is damaged: tensor {index} ('{name}') is read before it has a value")


class ImportContext:
    """One operator that is being imported, and the layers made for it so far.

    Inputs are counted as in its record. UnsupportedError discards the layers, and makes it opaque.
    """

    def __init__(self, tensors: TensorImporter, origin: OperatorOrigin) -> None:
        self.tensors, self.origin, self.kind = tensors, origin, origin.name
        self.inputs: tuple[int, ...] = records.numbers(origin.record.inputs)
        self.outputs: tuple[int, ...] = records.numbers(origin.record.outputs)
        self.name = records.text(tensors.record(self.outputs[0]).name) if self.outputs else ""
        self.layers: list[Layer] = []
        self.results: list[Port] = []

    @property
    def options(self) -> Any:
        table, stored = getattr(schema, f"{OPTIONS[self.kind]}T"), self.origin.record.builtinOptions
        return stored if isinstance(stored, table) else table()

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] != -1

    def index(self, position: int) -> int:
        if not self.has(position):
            raise UnsupportedError(f"it lacks input {position}")
        return self.inputs[position]

    def port(self, position: int) -> Port:
        return self.tensors.port(self.index(position))

    def optional(self, position: int) -> Port | None:
        return self.port(position) if self.has(position) else None

    def ports(self) -> list[Port]:
        return [self.port(position) for position in range(max(len(self.inputs), 1))]

    def shape(self, position: int) -> Dimensions:
        """The stored shape, unless the file leaves it unknown and it can be derived."""
        index = self.index(position)
        info = self.tensors.stored_info(index) or self.tensors.derived(index)
        return info.shape if info else self.tensors.shape(index)

    def declared(self, position: int) -> Tensor:
        return self.tensors.declared(self.index(position))

    def value(self, position: int) -> Array | None:
        return self.tensors.value(self.index(position))

    def integers(self, position: int, count: int | None = None) -> tuple[int, ...]:
        value = self.value(position)
        if value is None:
            raise UnsupportedError(f"its input {position} is computed")
        if value.dtype.kind not in "iu" or value.size > limits.MAX_OUTPUTS_PER_LAYER:
            raise UnsupportedError(f"its input {position} is no short list of integers")
        if count not in (None, value.size):
            raise UnsupportedError(f"its input {position} has {value.size} values, not {count}")
        return records.numbers(value.ravel())

    def real(self, position: int) -> float:
        value, quantization = self.value(position), self.declared(position).quantization
        if value is None or value.size != 1 or (quantization and quantization.axis is not None):
            raise UnsupportedError(f"its input {position} is not one constant number")
        return float((quantization.dequantize(value) if quantization else value).item())

    def parameters(self, op: Operation, **positions: int) -> tuple[Any, ...]:
        """The operation with its constant inputs as parameters, then its data and computed ones."""
        changes: dict[str, Any] = {}
        computed: dict[str, Port] = {}
        for name, position in positions.items():
            parameter = parameters_of(type(op))[name]
            if self.value(position) is None:
                computed[name] = self.port(position)
            elif parameter.is_list:
                changes[name] = self.integers(position, parameter.length)
            else:
                changes[name] = self.real(position)
        data = [self.port(0)] if op.slots[0].role is Role.DATA else []
        dynamic = [computed.get(slot.name) for slot in op.slots if slot.role is Role.DYNAMIC]
        while dynamic and dynamic[-1] is None:
            dynamic.pop()
        return replace(op, **changes), *data, *dynamic

    def add(self, op: Operation, *inputs: Port | None, tensor: Tensor | None = None) -> Port:
        """A layer on the way to the operator's result."""
        return self.add_several(op, *inputs, outputs=(tensor or Tensor(),)).port()

    def add_several(
        self, op: Operation, *inputs: Port | None, outputs: tuple[Tensor, ...]
    ) -> Layer:
        name = f"{self.name}/{op.type_name}_{len(self.layers)}"
        self.layers.append(Layer(name, op, inputs, outputs, self.origin))
        return self.layers[-1]

    def constant(self, value: Array) -> Port:
        return self.add(Constant(value), tensor=Tensor(dtype=value.dtype))

    def result(self, op: Operation, *inputs: Port | None, count: int = 1, skipped: int = 0) -> None:
        """The layer that gives the operator's next ``count`` outputs, and its fused activation.

        The layer has ``skipped`` outputs before those, which the operator lacks.
        """
        indices = self.outputs[len(self.results) :][:count]
        if len(indices) != count or not count:
            raise UnsupportedError(f"it has {len(self.outputs)} outputs")
        declared = tuple(map(self.tensors.declared, indices))
        layer = Layer(declared[0].name, op, inputs, (Tensor(),) * skipped + declared, self.origin)
        if fused := self._fused_activation():
            self.layers.append(replace(layer, outputs=(replace(declared[0], name=""),)))
            name, origin = f"{layer.name}/{fused.lower()}", replace(self.origin, fused=True)
            layer = Layer(name, CLAMPS[fused], (layer.port(),), declared, origin)
        self.layers.append(layer)
        self.results += layer.ports[skipped:]

    def _fused_activation(self) -> str | None:
        if self.kind not in OPTIONS or self.kind.endswith(("LSTM", "RNN")):
            return None
        number = getattr(self.options, "fusedActivationFunction", 0)
        if number and number not in FUSED_ACTIVATIONS:
            raise UnsupportedError("LiteRT has no kernel for its fused activation")
        return FUSED_ACTIVATIONS.get(number)


Importer = Callable[[ImportContext], None]
IMPORTERS: dict[str, Importer] = {}


def imports(*names: str) -> Callable[[Importer], Importer]:
    """Registers a function as the importer of these operators."""

    def register(importer: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(names, importer))
        return importer

    return register


def require(condition: object, reason: str) -> None:
    """Leave the operator opaque, for this reason, unless the condition holds."""
    if not condition:
        raise UnsupportedError(reason)
