"""The record of each tensor: the one that was read, brought up to date, or a new one."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.origin import FileOrigin, OperatorOrigin
from atrous.schema.formats.tflite.tables import Tables, set_type
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims, other_sizes
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import INT32, Symbol, TensorInfo


class TensorExporter:
    """Gives each of a network's tensors its record, when it is first asked for."""

    def __init__(self, network: Network, file: FileOrigin | None, tables: Tables) -> None:
        self.network, self.file, self.tables = network, file, tables
        self.fused: dict[Port, Layer] = {}  # the layer whose operator writes an activation's result
        self._indices: dict[Port, int] = {}
        self._public_names: dict[Port | None, str] = {
            **{each.inputs[0]: each.name for each in reversed(network.output_layers) if each.name},
            **{each.port(): each.name for each in network.input_layers if each.name},
        }
        tables.reserve(self._public_names.values())

    def index(self, port: Port | None) -> int:
        """The tensor's index in the main subgraph; -1 for an absent input."""
        if port is None:
            return -1
        if port not in self._indices:
            known = self._index_as_read(port)
            self._indices[port] = self._add(port) if known is None else self._update(port, known)
        return self._indices[port]

    def _index_as_read(self, port: Port) -> int | None:
        if self.file is None or port not in self.file.tensors:
            return None
        index, edited = (
            self.file.tensors[port],
            self.network[port.layer] is not self.file.network[port.layer],
        )
        return None if edited and index in self.file.parameter_tensors else index

    def _add(self, port: Port) -> int:
        layer, info = self.network[port.layer], self.network.info(port)
        if info is None:  # behind an opaque layer: the runtime will work out the shape
            info = self._type_of_unknown(layer, port)
        name = self.fused.get(port, layer).name or layer.outputs[port.output].name
        value = info.value if isinstance(layer.op, Constant) else None
        index = self.tables.add_tensor(name or layer.op.type_name, info, value)
        record = self.tables.main.tensors[index]
        record.name = self._public_names.get(port, record.name)
        self._set_shape(record, port, info)
        return index

    def _type_of_unknown(self, layer: Layer, port: Port) -> TensorInfo:
        tensor = layer.outputs[port.output]
        if tensor.dtype is not None:
            return TensorInfo((), tensor.dtype, tensor.quantization)
        source = self.tables.main.tensors[self.index(layer.input(0))]
        try:
            return TensorInfo((), *records.type_of(source))
        except records.UnsupportedError as error:
            raise UnsupportedLayerError(f"its input: {error}") from None

    def _update(self, port: Port, index: int) -> int:
        assert self.file
        layer, info = self.network[port.layer], self.network.info(port)
        was, was_info = self.file.network[port.layer], self.file.network.info(port)
        record = self.tables.main.tensors[index] = copy.copy(self.tables.main.tensors[index])
        if (name := self._new_name(port)) not in (None, records.text(record.name)):
            record.name = name
        if info is None:
            return index
        retyped = _type(info) != (_type(was_info) if was_info else records.type_of(record))
        revalued = Constant in (type(layer.op), type(was.op)) and layer.op is not was.op
        if retyped or (revalued and records.TYPE_CODES[info.dtype] != record.type):
            set_type(record, info)
        if revalued or (retyped and isinstance(layer.op, Constant)):
            record.sparsity, record.buffer = None, 0
            if isinstance(layer.op, Constant) and info.value is not None:
                record.buffer = self.tables.add_buffer(info.value)
        if was_info is None or was_info.shape != info.shape or self._has_other_dynamic_dims:
            self._set_shape(record, port, info)
        return index

    def _new_name(self, port: Port) -> str | None:
        """The name of the input or output that the tensor is, or else of its renamed layer."""
        assert self.file
        if port in self._public_names:
            return self._public_names[port]
        layer = self.network[port.layer]
        namers = [layer] if port.output == 0 else []
        if isinstance(layer.origin, OperatorOrigin) and layer.origin.fused and layer.inputs[0]:
            namers.insert(0, self.network[layer.inputs[0].layer])
        for each in namers:
            was = self.file.as_read(each)
            if was and was.name != each.name:
                return each.name
        return None

    def _set_shape(self, record: Any, port: Port, info: TensorInfo) -> None:
        others = filter(None, (each.info(port) for each in self._at_other_sizes))
        shapes = [info.shape, *(other.shape for other in others if other.rank == info.rank)]
        signature = [
            -1 if isinstance(sizes[0], Symbol) or len(set(sizes)) > 1 else sizes[0]
            for sizes in zip(*shapes, strict=True)
        ]
        record.shape = np.array(info.shape, INT32)
        record.shapeSignature = np.array(signature, INT32) if -1 in signature else None

    @cached_property
    def _at_other_sizes(self) -> list[Network]:
        return [bind(self.network, sizes) for sizes in other_sizes(self.network, 2)]

    @cached_property
    def _has_other_dynamic_dims(self) -> bool:
        """Whether an edit made a dimension fixed or dynamic, which changes only signatures."""
        assert self.file
        return dynamic_dims(self.network).keys() != dynamic_dims(self.file.network).keys()


def _type(info: TensorInfo) -> tuple[Any, ...]:
    return info.dtype, info.quantization
