"""The tables of the file being written: tensors, buffers, operator codes and operators.

They start as those of the file that was read, so whatever was not edited keeps its record and its
place. What the edits left without a use is dropped at the end.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import metadata, records
from atrous.schema.formats.tflite.container import Container, buffers_outside
from atrous.schema.formats.tflite.operators import DETECTION
from atrous.schema.formats.tflite.records import numbers
from atrous.schema.ir.graph import LayerId
from atrous.schema.tensors import INT32, Array, TensorInfo

_OPERATOR_TENSORS = ("inputs", "outputs", "intermediates")


class Tables:
    """A model's records while it is being written. Those that were read are never changed."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self.model = copy.copy(container.model)
        self.main_index, self.main = container.main, copy.copy(container.subgraph)
        self.model.subgraphs = list(self.model.subgraphs)
        self.model.subgraphs[container.main] = self.main
        self.model.buffers = list(self.model.buffers or [schema.BufferT()])
        self.model.operatorCodes = list(self.model.operatorCodes or ())
        self.main.tensors, self.main.operators = list(self.main.tensors or ()), []
        self.layers: list[Sequence[LayerId]] = []  # for each operator, those that it stands for
        self._codes = {
            (records.operator_name(code), code.version): index
            for index, code in enumerate(self.model.operatorCodes)
        }
        self._names = {records.text(record.name): 0 for record in self.main.tensors}

    def add_tensor(self, name: str, info: TensorInfo, value: Array | None = None) -> int:
        """Add a tensor, under a name that is made unique, and return its index."""
        unique = name = name or "tensor"
        while unique in self._names:
            self._names[name] += 1
            unique = f"{name}_{self._names[name]}"
        self._names[unique] = 0
        record = schema.TensorT()
        record.name, record.shape, record.hasRank = unique, np.array(info.shape, INT32), True
        set_type(record, info)
        if value is not None:
            record.buffer = self.add_buffer(value)
        self.main.tensors.append(record)
        return len(self.main.tensors) - 1

    def reserve(self, names: Iterable[str]) -> None:
        """Keep these names from the tensors that are added later."""
        self._names.update(dict.fromkeys(names, 0))

    def add_buffer(self, value: Array) -> int:
        buffer = schema.BufferT()
        buffer.data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        self.model.buffers.append(buffer)
        return len(self.model.buffers) - 1

    def add_operator(self, record: Any, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        record = copy.copy(record)
        record.inputs, record.outputs = np.array(inputs, INT32), np.array(outputs, INT32)
        self.main.operators.append(record)

    def code(self, name: str, version: int) -> int:
        """The index of an operator's code, which is added if it is new."""
        if (name, version) not in self._codes:
            code = schema.OperatorCodeT()
            code.version, code.customCode = version, name if name == DETECTION else None
            code.builtinCode = getattr(
                schema.BuiltinOperator, "CUSTOM" if code.customCode else name
            )
            placeholder = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
            code.deprecatedBuiltinCode = min(code.builtinCode, placeholder)
            self._codes[name, version] = len(self.model.operatorCodes)
            self.model.operatorCodes.append(code)
        return self._codes[name, version]

    def finish(self) -> Container:
        """The finished model, without what edits left unused."""
        self._drop_unused_tensors()
        self._drop_unused_codes()
        metadata.update_runtime_version(self.model, self._container.model)
        self._empty_unused_buffers()
        container = replace(self._container, model=self.model)
        outside = buffers_outside(container)
        if outside != container.outside:
            metadata.update_buffer_location(self.model, outside=bool(outside))
        return replace(container, outside=outside)

    def _drop_unused_tensors(self) -> None:
        old, main, index = self._container.model, self.main, self.main_index
        unused = _tensors_in_use(old, index) - _tensors_in_use(self.model, index)
        main.tensors, moved = _without(main.tensors, unused)
        main.inputs, main.outputs = (
            _renumbered(main.inputs, moved),
            _renumbered(main.outputs, moved),
        )
        for operator in main.operators:
            for field in _OPERATOR_TENSORS:
                setattr(operator, field, _renumbered(getattr(operator, field), moved))
        for entry in _signature_entries(self.model, index):
            entry.tensorIndex = moved[entry.tensorIndex]

    def _drop_unused_codes(self) -> None:
        unused = _codes_in_use(self._container.model) - _codes_in_use(self.model)
        self.model.operatorCodes, moved = _without(self.model.operatorCodes, unused)
        self.model.subgraphs = list(map(copy.copy, self.model.subgraphs))
        for subgraph in self.model.subgraphs:
            subgraph.operators = subgraph.operators and list(map(copy.copy, subgraph.operators))
            for operator in subgraph.operators or ():
                operator.opcodeIndex = moved[operator.opcodeIndex]

    def _empty_unused_buffers(self) -> None:
        """Empty them in place: metadata that we cannot read may count on the others' indices."""
        for index in _buffers_in_use(self._container.model) - _buffers_in_use(self.model):
            self.model.buffers[index] = schema.BufferT()


def set_type(record: Any, info: TensorInfo) -> None:
    """Give a tensor's record this type and quantization."""
    record.type, record.quantization = records.TYPE_CODES[info.dtype], None
    if quantization := info.quantization:
        stored = record.quantization = schema.QuantizationParametersT()
        stored.scale = np.array(quantization.scales, np.float32)
        stored.zeroPoint = np.resize(
            np.array(quantization.zero_points, np.int64), len(stored.scale)
        )
        stored.quantizedDimension = quantization.axis or 0


def _without(items: Sequence[Any], unused: set[int]) -> tuple[list[Any], dict[int, int]]:
    kept = [index for index in range(len(items)) if index not in unused]
    return [items[index] for index in kept], {old: new for new, old in enumerate(kept)}


def _renumbered(indices: Any, moved: Mapping[int, int]) -> Array | None:
    if indices is None:
        return None
    return np.array([moved.get(index, index) for index in numbers(indices)], INT32)


def _signature_entries(model: Any, subgraph: int) -> list[Any]:
    ours = (each for each in model.signatureDefs or () if each.subgraphIndex == subgraph)
    return [entry for each in ours for entry in (*(each.inputs or ()), *(each.outputs or ()))]


def _tensors_in_use(model: Any, subgraph: int) -> set[int]:
    main = model.subgraphs[subgraph]
    lists = (getattr(each, field) for each in main.operators or () for field in _OPERATOR_TENSORS)
    used = {index for each in (main.inputs, main.outputs, *lists) for index in numbers(each)}
    return used | {entry.tensorIndex for entry in _signature_entries(model, subgraph)}


def _codes_in_use(model: Any) -> set[int]:
    return {each.opcodeIndex for subgraph in model.subgraphs for each in subgraph.operators or ()}


def _buffers_in_use(model: Any) -> set[int]:
    tensors = (each for subgraph in model.subgraphs for each in subgraph.tensors or ())
    holders = (*tensors, *(model.metadata or ()))
    return {each.buffer for each in holders} | set(numbers(model.metadataBuffer))
