"""The network's tensors in the graph being written: their names, and their values as reals."""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto

from atrous.schema.formats.onnx.export_graph import ExportGraph
from atrous.schema.formats.onnx.origin import FileRecord, View
from atrous.schema.formats.onnx.protos import code_of, renamed
from atrous.schema.formats.onnx.untouched import name_as_read, same_meaning
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import same_type, stored_constant
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    Array,
    Dimensions,
    DType,
    Quantization,
    TensorInfo,
)


def real_dtype(info: TensorInfo | None) -> DType:
    """The type of the numbers that a tensor stands for."""
    return info.dtype if info and not info.quantization else FLOAT32


class Tensors:
    """Names for a network's tensors. It writes constants and conversions on their first use."""

    def __init__(self, network: Network, record: FileRecord | None, graph: ExportGraph) -> None:
        self.network, self.record, self.graph = network, record, graph
        self.names: dict[Port, str] = {}
        self.unrounded: dict[Port, str] = {}  # what was quantized to give each tensor
        self._made: dict[tuple[object, ...], str] = {}
        self._repeated: dict[tuple[object, ...], list[str]] = {}
        self.bound: set[str] = set()  # the file's names that are in use again
        self._conversions = _conversions(record) if record else {}

    def holder(self, port: Port) -> Layer | None:
        """The Constant behind a tensor, looking through a Dequantize."""
        return stored_constant(self.network, port)

    def stored(self, port: Port) -> str:
        """The tensor in its storage type."""
        holder = self.holder(port)
        if holder and holder.id == port.layer:
            return self._constant(holder, View())
        return self.real(port, real_dtype(self.network.info(port))) if holder else self.names[port]

    def real(
        self, port: Port, dtype: DType, order: Dimensions | None = None, flat: bool = False
    ) -> str:
        """The numbers that the tensor stands for, transposed, and for ``flat`` without axis 2."""
        key = (port, dtype, order, flat)
        if key not in self._made:
            holder = self.holder(port)
            if holder:
                self._made[key] = self._real_constant(holder, dtype, View(order, flat=flat))
            else:
                name = self.cast(
                    self._dequantized(port), real_dtype(self.network.info(port)), dtype
                )
                self._made[key] = self.apply("Transpose", name, perm=order) if order else name
        return self._made[key]

    def apply(self, operator: str, x: str, *others: str, **attributes: object) -> str:
        node = self.graph.node(operator, (x, *others), f"{x}/{operator}", attributes)
        return str(node.output[0])

    def cast(self, name: str, source: DType, target: DType) -> str:
        return name if source == target else self.apply("Cast", name, to=code_of(target))

    def widened(self, stored: Array, quantization: Quantization | None, wanted: str) -> str:
        """A new constant as float32, which the file holds in the type that it has here."""
        name = self.graph.initializer(stored, wanted)
        if quantization:
            return self._convert("DequantizeLinear", name, stored.dtype, quantization)
        return self.cast(name, stored.dtype, FLOAT32)

    def define(self, port: Port, real: str, dtype: DType) -> None:
        """Give a tensor these numbers, converted to its storage type."""
        info = self.network.info(port)
        if info is None or not info.quantization:
            stored = self.cast(real, dtype, info.dtype if info else dtype)
            self.graph.give_name(stored, self.names[port])
            return
        self.unrounded[port] = real = self.cast(real, dtype, FLOAT32)
        self.graph.shaped_like.setdefault(real, port)
        if original := self._original("QuantizeLinear", port):
            index, node = original
            self.graph.wish(real, node.input[0])
            names = {node.input[0]: real, node.output[0]: self.names[port]}
            self.graph.append(renamed(node, names), index)
        elif info.dtype.itemsize > 2:
            raise UnsupportedLayerError(f"ONNX cannot quantize to {info.dtype.name}")
        else:
            stored = self._convert("QuantizeLinear", real, info.dtype, info.quantization)
            self.graph.give_name(stored, self.names[port])

    def repeat(self, index: int, names: Mapping[str, str], node: NodeProto) -> list[str]:
        """Write one of the file's nodes again, unless the same one is there. Returns its outputs.

        Outputs that ``names`` leaves out keep their own names if those are free.
        """
        key = (index, *(names.get(name, name) for name in node.input))
        if key not in self._repeated or any(name in names for name in node.output):
            inner = [name for name in node.output if name and name not in names]
            free = {name: self.graph.fresh(name) for name in inner if name in self.bound}
            self.bound.update(inner)
            self.graph.append(copy := renamed(node, {**names, **free}), index)
            self._repeated[key] = list(copy.output)
        return self._repeated[key]

    def _dequantized(self, port: Port) -> str:
        info, name = self.network.info(port), self.names[port]
        if info is None or not info.quantization:
            return name
        if (port,) not in self._made:
            if original := self._original("DequantizeLinear", port):
                index, node = original
                (real,) = self.repeat(index, {node.input[0]: name}, node)
            else:
                real = self._convert("DequantizeLinear", name, info.dtype, info.quantization)
            self.graph.shaped_like.setdefault(real, port)
            self._made[port,] = real
        return self._made[port,]

    def _original(self, operator: str, port: Port) -> tuple[int, NodeProto] | None:
        """The file's own conversion to or from a tensor, if that still has the same scale."""
        if not self.record or not same_type(
            self.record.as_read.info(port), self.network.info(port)
        ):
            return None
        return self._conversions.get((operator, name_as_read(self.record, port)))

    def _convert(self, operator: str, x: str, dtype: DType, quantization: Quantization) -> str:
        if dtype not in (INT8, UINT8, INT32):
            self.graph.need(21)
        shape = () if quantization.axis is None else (len(quantization.scales),)
        scale = np.array(quantization.scales, FLOAT32).reshape(shape)
        zero_points = np.resize(np.array(quantization.zero_points), shape)
        if (zero_points != zero_points.astype(dtype)).any():
            raise UnsupportedLayerError(f"a zero point does not fit {dtype.name}")
        # ONNX Runtime rewrites the zero points of weights in place, so those cannot be shared.
        add = self.graph.initializer if x in self.graph.initializers else self.graph.small
        operands = add(scale, f"{x}/scale"), add(zero_points.astype(dtype), f"{x}/zero_point")
        per_axis = {} if quantization.axis is None else {"axis": quantization.axis}
        return self.apply(operator, x, *operands, **per_axis)

    def _name_in_file(self, holder: Layer, view: View) -> str | None:
        old = self.record.as_read.layers.get(holder.id) if self.record else None
        if not self.record or not old or not same_meaning(old, holder):
            return None
        return self.record.constants.get(holder.id, {}).get(view)

    def _constant(self, holder: Layer, view: View) -> str:
        assert isinstance(holder.op, Constant)
        key = (holder.id, view)
        if key not in self._made:
            self._made[key] = self._name_in_file(holder, view) or self.graph.initializer(
                _viewed(holder.op.value.astype(self._info(holder).dtype, copy=False), view),
                _name_of(holder),
            )
        return self._made[key]

    def _real_constant(self, holder: Layer, dtype: DType, view: View) -> str:
        info = self._info(holder)
        assert info.value is not None
        widened = self._name_in_file(holder, view._replace(real=True))
        if widened and dtype == FLOAT32 and self._widened_to_float32(holder):
            return widened
        quantization = info.quantization
        if quantization and _has_linear_form(info):
            quantization = quantization.transposed(view.order) if view.order else quantization
            if view.flat and quantization.axis == 3:
                quantization = Quantization(quantization.scales, quantization.zero_points, 2)
            real = self._convert(
                "DequantizeLinear", self._constant(holder, view), info.dtype, quantization
            )
            return self.cast(real, FLOAT32, dtype)
        if not quantization and (info.dtype == dtype or info.dtype.itemsize < dtype.itemsize == 4):
            return self.cast(self._constant(holder, view), info.dtype, dtype)
        values = _viewed(info.to_real(info.value).astype(dtype), view)
        return self.graph.initializer(values, _name_of(holder))

    def _widened_to_float32(self, holder: Layer) -> bool:
        assert self.record
        old = self.record.as_read
        readers = (old[use.layer] for use in old.uses.get(holder.port(), ()))
        return all(
            reader.outputs[0].dtype == FLOAT32
            for reader in readers
            if isinstance(reader.op, Dequantize)
        )

    def _info(self, holder: Layer) -> TensorInfo:
        return self.network.analysis.tensors[holder.port()]


def _has_linear_form(info: TensorInfo) -> bool:
    """Whether DequantizeLinear takes a constant of this type."""
    assert info.quantization
    return info.dtype.itemsize <= 2 or (
        info.dtype == INT32 and not any(info.quantization.zero_points)
    )


def _viewed(array: Array, view: View) -> Array:
    array = array.transpose(view.order) if view.order else array
    return array[:, :, 0] if view.flat else array


def _name_of(holder: Layer) -> str:
    return holder.outputs[0].name or holder.name or "constant"


def _conversions(record: FileRecord) -> dict[tuple[str, str], tuple[int, NodeProto]]:
    """The file's conversions with float32 scales, by operator and by the tensor of integers."""
    found = {}
    for index, node in enumerate(record.model.graph.node):
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input and node.output:
            ends = [node.input[0], node.output[0]]
            real, integers = ends if node.op_type == "QuantizeLinear" else ends[::-1]
            if real_dtype(record.as_read.info(record.ports.get(real))) == FLOAT32:
                found[node.op_type, integers] = index, node
    return found
