"""The import context: one node, as the function that makes its layers sees it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from onnx import AttributeProto, NodeProto, helper

from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.import_scope import Scope, Static, UnsupportedError, Value
from atrous.schema.formats.onnx.protos import describe
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import FLOAT32, Array, Dimensions, DType, Quantization, TensorInfo

Choice = TypeVar("Choice")
ImportFunction = Callable[["ImportContext"], Value | Sequence[Value]]
IMPORTERS: dict[str, ImportFunction] = {}


def imports(*operators: str) -> Callable[[ImportFunction], ImportFunction]:
    """Registers the function that makes the layers of these operators."""

    def register(function: ImportFunction) -> ImportFunction:
        IMPORTERS.update(dict.fromkeys(operators, function))
        return function

    return register


def _modules(proto: NodeProto) -> tuple[str, ...]:
    """PyTorch's ``namespace`` is "name: class" for the model, each module and the operator."""
    text = next((str(each.value) for each in proto.metadata_props if each.key == "namespace"), "")
    return tuple(filter(None, (part.partition(": ")[0] for part in text.split("/")[:-1])))


class ImportContext:
    """A node's attributes and inputs, and the means to add its layers. Shapes may be unknown."""

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto, self.scope, self.builder = proto, scope, scope.builder
        self.operator, self.opset = proto.op_type, scope.opsets.get("", 0)
        self.sized = False
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}

    def fault(self, message: str) -> ModelError:
        """The error to raise for an invalid node."""
        return ModelError(f"{describe(self.proto)}: {message}")

    def attribute(self, name: str, kind: int, default: Any) -> Any:
        """An attribute of this kind. With no default, it is required."""
        attribute = self._attributes.get(name)
        if attribute is None and default is None:
            raise self.fault(f"it lacks the attribute '{name}'")
        if attribute is None:
            return default
        if attribute.type != kind or attribute.ref_attr_name:
            raise self.fault(f"its attribute '{name}' has the wrong type")
        return helper.get_attribute_value(attribute)

    def states(self, name: str) -> bool:
        return name in self._attributes

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def number(self, name: str, default: float | None = None) -> float:
        return _shortest(np.float32(self.attribute(name, AttributeProto.FLOAT, default)))

    def integers(self, name: str, default: Dimensions | None = None) -> Dimensions:
        return tuple(self.attribute(name, AttributeProto.INTS, default))

    def text(self, name: str, default: str) -> str:
        value: bytes = self.attribute(name, AttributeProto.STRING, default.encode())
        return value.decode(errors="replace")

    def choice(self, name: str, default: str, choices: dict[str, Choice]) -> Choice:
        text = self.text(name, default)
        if text not in choices:
            raise UnsupportedError(f"{name} is '{text}'")
        return choices[text]

    def has(self, index: int) -> bool:
        return index < len(self.proto.input) and bool(self.proto.input[index])

    def value(self, index: int) -> Value:
        if not self.has(index):
            raise self.fault(f"its input {index} is missing")
        return self.scope.values[self.proto.input[index]]

    def input(self, index: int = 0) -> Port:
        return self.port(self.value(index))

    def optional(self, index: int) -> Port | None:
        return self.input(index) if self.has(index) else None

    def inputs(self) -> list[Port]:
        return [self.input(index) for index in range(max(len(self.proto.input), 1))]

    def port(self, value: Value) -> Port:
        return self.scope.constants.port(value) if isinstance(value, Static) else value

    def static(self, index: int) -> Static | None:
        value = self.value(index) if self.has(index) else None
        return value if isinstance(value, Static) else None

    def known(self, index: int, what: str) -> Array:
        """The values of an input that no layer can take at run time."""
        value = self.value(index)
        if not isinstance(value, Static):
            raise UnsupportedError(f"its {what} is not a constant")
        return value.values

    def known_number(self, index: int, what: str) -> float:
        values = self.known(index, what)
        if values.size != 1:
            raise self.fault(f"its {what} must be a single number")
        return _shortest(values.ravel()[0])

    def scalar(self, index: int, default: float) -> float:
        """An input's number if it is constant, and else the default."""
        static = self.static(index)
        if static is None or static.stored.size != 1:
            return default
        return (
            _shortest(static.values.ravel()[0])
            if static.dtype.kind == "f"
            else static.values.item()
        )

    def parameter(self, index: int, attribute: str = "") -> tuple[Dimensions, Port | None]:
        """A list of integers: its numbers if it is constant, and else the dynamic parameter.

        Older opsets have it as the ``attribute``.
        """
        if not self.has(index):
            return self.integers(attribute, ()), None
        if not self.static(index):
            return (), self.input(index)
        values = self.known(index, "")
        if values.dtype.kind not in "iu":
            raise self.fault(f"its input {index} must be integers")
        return tuple(values.ravel().tolist()), None

    def numbers(self, index: int) -> Dimensions:
        """A list of integers, constant or computed from shapes; empty if it is not known."""
        constant, dynamic = self.parameter(index)
        info = self.info(index) if dynamic else None
        return constant if not info or info.value is None else tuple(info.value.ravel().tolist())

    def info(self, index: int = 0) -> TensorInfo | None:
        value = self.value(index)
        if isinstance(value, Static):
            return TensorInfo(value.stored.shape, value.dtype)
        return self.builder.info(value)

    def dtype(self, index: int = 0) -> DType:
        info = self.info(index)
        return info.dtype if info else FLOAT32

    def rank(self, index: int = 0, usual: int | None = None) -> int:
        info = self.info(index)
        if info:
            return info.rank
        if usual is None:
            raise UnsupportedError("the rank of its input is not known")
        return usual

    def shape(self, index: int = 0) -> Dimensions:
        """Sizes to write into parameters, which then no longer follow the input."""
        info = self.info(index)
        if info is None or (self.scope.dynamic_image and not self.static(index)):
            raise UnsupportedError("its input has dynamic dimensions")
        self.holds_sizes()
        return info.shape

    def holds_sizes(self) -> None:
        """Note that the node and its layers may part ways on an input of another shape."""
        self.sized = True

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.fault(f"axis {axis} does not exist in a tensor of rank {rank}")
        return axis % rank

    def add(
        self,
        op: Operation,
        *inputs: Port | None,
        dtype: DType | None = None,
        quantization: Quantization | None = None,
    ) -> Port:
        """Add a layer that has one output, and return that output."""
        return self.add_layer(op, inputs, (Tensor("", dtype, quantization),)).port()

    def add_layer(
        self, op: Operation, inputs: Sequence[Port | None], outputs: Sequence[Tensor]
    ) -> Layer:
        connected = list(inputs)
        while connected and connected[-1] is None:
            connected.pop()
        modules = _modules(self.proto)
        layer = Layer("", op, tuple(connected), tuple(outputs), self.proto, scope=modules)
        return self.builder.put(layer)

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Port:
        """A constant, by default of the first input's type."""
        with np.errstate(all="ignore"):
            return self.port(Static(np.asarray(values).astype(dtype or self.dtype())))

    def reordered(self, index: int, shape: Dimensions) -> Port | None:
        """A constant input in another shape."""
        static = self.static(index)
        if static is None:
            return None
        return self.port(Static(static.values.reshape(shape), stored_name=static.name))

    def binary(self, operation: Binary, x: Port, y: Port | float) -> Port:
        if not isinstance(y, Port):
            info = self.builder.info(x)
            y = self.constant(y, info.dtype if info else FLOAT32)
        return self.add(ElementwiseBinary(operation), x, y)

    def unary(self, operation: Unary, x: Port) -> Port:
        return self.add(ElementwiseUnary(operation), x)

    def activation(self, function: Function, x: Port, a: float = 1.0, b: float = 1.0) -> Port:
        return self.add(Activation(function, a, b), x)

    def scaled(self, x: Port, factor: float) -> Port:
        return x if factor == 1 else self.binary(Binary.MUL, x, factor)

    def cast(self, x: Port, dtype: DType) -> Port:
        info = self.builder.info(x)
        return x if info and info.dtype == dtype else self.add(Cast(), x, dtype=dtype)


def unnamed(static: Static, **changes: Any) -> Static:
    """A constant derived from one of the file's, which it can no longer stand for."""
    return replace(static, **{"name": "", "stored_name": "", **changes})


def _shortest(number: np.generic) -> float:
    """The shortest decimal that gives the same stored number: 0.01, not 0.009999999776."""
    return float(str(number)) if number.dtype == FLOAT32 else float(number.item())
