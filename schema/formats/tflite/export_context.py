"""The export context: the access to tensors and tables with which a layer becomes an operator."""

import copy
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.export_tensors import TensorExporter
from atrous.schema.formats.tflite.operators import OPTIONS
from atrous.schema.formats.tflite.origin import OperatorOrigin
from atrous.schema.formats.tflite.versions import version_of
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.layers.operation import Operation
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import INT32, Array, DType, TensorInfo

SHAPES_UNKNOWN = "it was edited, and its shapes are not known"

Op = TypeVar("Op", bound=Operation, covariant=True)


class ExportContext(Generic[Op]):
    """One layer that is being exported, with the means to emit its operator.

    ``edited`` is the layer's own operation. ``op`` is resolved, except behind an opaque layer.
    """

    def __init__(
        self, tensors: TensorExporter, layer: Layer, name: str, results: Sequence[Port], fused: int
    ) -> None:
        self.tensors, self.tables, self.network = tensors, tensors.tables, tensors.network
        self.layer, self.name, self._results, self._fused = layer, name, results, fused
        resolved = self.network.analysis.resolved.get(layer.id)
        self.op, self.edited = cast(Op, (resolved or layer).op), cast(Op, layer.op)
        origin, is_ours = layer.origin, tensors.file and tensors.file.holds(layer)
        is_same = is_ours and isinstance(origin, OperatorOrigin) and origin.name == name
        self._origin: OperatorOrigin | None = origin if is_same else None

    def operand(self, slot: int) -> int:
        """The index of an input's tensor; -1 if it is absent."""
        return self.tensors.index(self.layer.input(slot))

    def operands(self) -> list[int]:
        """The indices of the layer's inputs, without absent ones at the end."""
        indices = list(map(self.tensors.index, self.layer.inputs))
        while indices and indices[-1] == -1:
            indices.pop()
        return indices

    def info(self, slot: int = 0) -> TensorInfo:
        return self._known(self.layer.input(slot))

    @property
    def output(self) -> TensorInfo:
        return self._known(self.layer.port())

    def is_dynamic(self, name: str) -> bool:
        """Whether the parameter is computed at run time."""
        return self._dynamic_port(name) is not None

    def parameter(self, name: str, value: ArrayLike | None = None, dtype: DType = INT32) -> int:
        """The tensor that computes a dynamic parameter, or else a constant of its value."""
        if port := self._dynamic_port(name):
            return self.tensors.index(port)
        return self.constant(
            name, np.array(getattr(self.op, name) if value is None else value, dtype)
        )

    def number(self, name: str, real: float) -> int:
        """A scalar of the output's type."""
        with np.errstate(all="ignore"):
            return self.constant(name, self.output.from_real(np.array(real)), like=self.output)

    def constant(self, name: str, value: Array, like: TensorInfo | None = None) -> int:
        info = TensorInfo(value.shape, value.dtype, like.quantization if like else None)
        known = None if like else self._constant_as_read(value)
        return self.tables.add_tensor(self._part(name), info, value) if known is None else known

    def step(self, name: str, *inputs: int, result: TensorInfo) -> int:
        """Add an operator on the way to the layer's own."""
        output = self.tables.add_tensor(self._part(name.lower()), result)
        record = self._with_options(schema.OperatorT(), name, {})
        if name == "SHAPE":
            record.builtinOptions.outType = records.TYPE_CODES[result.dtype]
        record.opcodeIndex = self.tables.code(name, 1)
        self.tables.add_operator(record, inputs, [output])
        return output

    def emit(self, *inputs: int, custom: bytes | None = None, **options: Any) -> None:
        """Add the layer's operator. Options that the layer lacks stay as they were read."""
        record = copy.copy(self._origin.record) if self._origin else schema.OperatorT()
        if self._fused or hasattr(record.builtinOptions, "fusedActivationFunction"):
            options["fusedActivationFunction"] = self._fused
        self._with_options(record, self.name, options)
        if custom is not None:
            record.customOptions = np.frombuffer(custom, np.uint8)
        outputs = list(map(self.tensors.index, self._results))
        operands = [self.tables.main.tensors[index] for index in inputs if index != -1]
        _set_int16_options(record.builtinOptions, self.name, operands)
        result = self.tables.main.tensors[outputs[0]]
        version = version_of(self.name, record.builtinOptions, operands, result)
        if self._origin is None or version > self._origin.code.version:
            record.opcodeIndex = self.tables.code(self.name, version)
        self.tables.add_operator(record, inputs, outputs)

    def _with_options(self, record: Any, name: str, options: dict[str, Any]) -> Any:
        if name in OPTIONS:
            table = getattr(schema, f"{OPTIONS[name]}T")
            old = record.builtinOptions
            record.builtinOptions = copy.copy(old) if isinstance(old, table) else table()
            record.builtinOptionsType = getattr(schema.BuiltinOptions, OPTIONS[name])
            vars(record.builtinOptions).update(options)
        return record

    def _part(self, name: str) -> str:
        return f"{self.layer.name or self.op.type_name}/{name}"

    def _dynamic_port(self, name: str) -> Port | None:
        return self.layer.input([slot.name for slot in self.op.slots].index(name))

    def _known(self, port: Port | None) -> TensorInfo:
        info = self.network.info(port)
        if info is None:
            raise UnsupportedLayerError(SHAPES_UNKNOWN)
        return info

    def _constant_as_read(self, value: Array) -> int | None:
        """One of the operator's old parameters that has this very value."""
        if self._origin is None or self.tensors.file is None:
            return None
        model = self._origin.container.model
        for index in records.numbers(self._origin.record.inputs):
            if index not in self.tensors.file.parameter_tensors:
                continue
            record = self._origin.container.subgraph.tensors[index]
            data = model.buffers[record.buffer].data if record.buffer else None
            alike = (records.TYPE_CODES[value.dtype], value.shape)
            same_type = (record.type, records.shape_of(record)) == alike
            if same_type and data is not None and data.tobytes() == value.tobytes():
                return int(index)
        return None


def _set_int16_options(options: Any, name: str, operands: Sequence[Any]) -> None:
    """Set the options that choose among an operator's int16 kernels."""
    types = [each.type for each in operands]
    if schema.TensorType.INT16 not in types:
        return
    if name in ("ADD", "SUB"):  # the other kernel takes only some powers of two as scales
        options.potScaleInt16 = False
    elif getattr(options, "quantizedBiasType", 0) and schema.TensorType.INT64 in types:
        options.quantizedBiasType = schema.TensorType.INT64
