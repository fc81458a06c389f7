"""The writer: a legalized network, as the records of a file."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from atrous.schema.formats.armnn import weights
from atrous.schema.formats.armnn.container import pack
from atrous.schema.formats.armnn.export_ops import export_op
from atrous.schema.formats.armnn.legalize import legalize, target_of
from atrous.schema.formats.armnn.origin import Adapter, Origin, origin_of
from atrous.schema.formats.armnn.records import (
    NEW,
    WEIGHTS_AS_INPUTS,
    Connection,
    ConstTensor,
    Record,
    Target,
)
from atrous.schema.formats.armnn.tensors import SCALAR, StoredType, storable_shape, write_info
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.indexing import ScatterNd
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.recurrent import Recurrent, UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import Reshape, ReverseV2, Transpose, inverse_order
from atrous.schema.layers.shapes import Fill, Rank
from atrous.schema.tensors import INT32, Dimensions, TensorInfo


class _Form(NamedTuple):
    """What one record holds: a layer, or one of its outputs in another order of axes."""

    layer: LayerId
    output: int = 0  # matters only with an order
    order: Dimensions | None = None


def write(network: Network, path: Path, release: str | None) -> list[str]:
    """Write a network for a release, or else faithfully, and return the notes for the user."""
    legal, target = legalize(network, release), target_of(network, release)
    path.write_bytes(pack(_Writer(legal.require_legal(), target).records(), target.release))
    return legal.notes


class _Writer:
    """Makes the records from the outputs back, and so knows which constants are wanted, and how."""

    def __init__(self, network: Network, target: Target) -> None:
        self._network, self._target = network, target
        self._numbers: dict[_Form | tuple[LayerId, str], int] = {}  # until positions are known
        self._wanted: defaultdict[LayerId, dict[_Form, None]] = defaultdict(dict)
        self._records: defaultdict[LayerId, list[Record]] = defaultdict(list)

    def records(self) -> list[Record]:
        network = self._network
        for layer in reversed(network.order):
            forms = self._wanted[layer.id]
            can_vanish = isinstance(layer.op, Constant) or isinstance(layer.origin, Adapter)
            if not (can_vanish and layer.port() in network.uses) or (
                not isinstance(layer.op, Constant) and forms
            ):
                forms[_Form(layer.id)] = None
            for form in sorted(forms, key=lambda each: each.order is not None):
                record = self._record(layer, form)
                record.index = self._number(form)
                self._records[layer.id].append(record)
        records = [record for each in network.layers for record in self._records[each]]
        positions = {record.index: position for position, record in enumerate(records)}
        for position, record in enumerate(records):
            record.index = position
            record.inputs = [
                connection and connection._replace(source=positions[connection.source])
                for connection in record.inputs
            ]
        return records

    def _number(self, key: _Form | tuple[LayerId, str]) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _record(self, layer: Layer, form: _Form) -> Record:
        op, origin = layer.op, origin_of(layer)
        name = layer.name.encode(errors="replace")
        if origin and origin.record.name.decode(errors="replace") == layer.name:
            name = origin.record.name
        if isinstance(op, Constant):
            stored = self._stored(layer.port(), form.order)
            return Record("Constant", name, outputs=[stored.info], tensors={"input": stored})
        if form.order:
            return self._transpose(name, Port(layer.id, form.output), form.order)
        if isinstance(op, Opaque):
            assert origin
            connections = [port and self._connection(port) for port in layer.inputs]
            return replace(origin.record, name=name, inputs=connections)
        resolved = self._network.analysis.resolved[layer.id]
        outputs = [self._info(port) for port in layer.ports]
        if isinstance(op, Rank):
            outputs[0]["dimensionality"] = SCALAR
        if isinstance(op, Input | Output):
            connections = [
                self._connection(port, may_override=False) for port in layer.inputs if port
            ]
            return Record(op.type_name, name, 0, list(connections), outputs, {"id": op.binding_id})
        kind, descriptor = export_op(layer, resolved, self._target)
        record = Record(kind, name, outputs=outputs, descriptor=descriptor)
        self._connect(layer, resolved, record)
        if self._has_only_its_sequence(layer):
            del record.outputs[:2]
        return record

    def _connect(self, layer: Layer, resolved: Resolved, record: Record) -> None:
        op, origin = layer.op, origin_of(layer)
        ports = [layer.input(slot) for slot in range(len(resolved.inputs))]
        if isinstance(op, FullyConnected):
            assert ports[1]
            is_constant = isinstance(self._network[ports[1].layer].op, Constant)
            fresh = {"transposeWeightsMatrix": True, "constantWeights": is_constant}
            record.descriptor = fresh | record.descriptor
        if isinstance(op, ScatterNd):
            zeros = self._adapter(ports[0], Adapter.ZEROS, Fill)
            is_blank = zeros and isinstance(zeros.op, Fill) and zeros.op.value == 0
            record.descriptor["m_InputEnabled"] = not is_blank
            if zeros and is_blank:
                shape = resolved.outputs[0].shape
                record.inputs.append(self._parameter(layer, zeros.input(0), "shape", shape))
                del ports[0]
        canonical = weights.to_canonical(op, record.descriptor)
        order = inverse_order(canonical) if canonical else None
        fields = weights.embeddable(op) if self._embeds(layer, record.kind) else {}
        for slot, port in enumerate(ports):
            if port and slot in fields:
                record.tensors[fields[slot]] = self._embedded(port, resolved, slot, order)
            elif port:
                record.inputs.append(self._connection(port, order if slot == 1 else None))
        if record.tensors and origin and origin.record.kind == record.kind:
            record.tensors = origin.record.tensors | record.tensors  # those that it ignores
        if isinstance(resolved.op, ReverseV2):
            record.inputs.append(self._parameter(layer, layer.input(1), "axes", resolved.op.axes))
        if isinstance(op, Fill):
            shape = storable_shape(resolved.outputs[0].shape)
            source = layer.input(0) or self._loose_shape(origin, len(shape))
            record.inputs.append(self._parameter(layer, source, "shape", shape))

    def _embeds(self, layer: Layer, kind: str) -> bool:
        if kind not in WEIGHTS_AS_INPUTS:
            return True
        origin = origin_of(layer)
        # A FullyConnected of 21.05 has the older versions, but may have weight slots.
        had_slots = kind == "FullyConnected" and origin and len(origin.record.inputs) > 1
        if self._target.release == NEW or (had_slots and not self._target.strict):
            return False
        sources = (self._network[port.layer].op for port in layer.inputs[1:] if port)
        return all(isinstance(each, Constant) for each in sources)

    def _has_only_its_sequence(self, layer: Layer) -> bool:
        """Whether an LSTM keeps the one output that it had before 22.05, which 23.08 refuses."""
        origin = origin_of(layer)
        return bool(
            isinstance(layer.op, UnidirectionalSequenceLstm)
            and not self._target.strict
            and origin
            and len(origin.record.outputs) == 1
            and not any(port in self._network.uses for port in layer.ports[:2])
        )

    def _connection(
        self, port: Port, order: Dimensions | None = None, may_override: bool = True
    ) -> Connection:
        """The connection to a tensor, past any layer that the file only implied."""
        reorder = self._adapter(port, Adapter.WEIGHT_ORDER, Transpose)
        if order and reorder and reorder.op == Transpose(inverse_order(order)):
            assert reorder.inputs[0]
            port, order = reorder.inputs[0], None
        override = None
        reshape = self._adapter(port, Adapter.SLOT_SHAPE, Reshape)
        if reshape and not order and may_override and self._target == (NEW, False):
            assert reshape.inputs[0]
            port = reshape.inputs[0]
            override = write_info(self._tensor(reshape.port()), self._stored_type(port))
        form = _Form(port.layer, port.output, order) if order else _Form(port.layer)
        self._wanted[port.layer][form] = None
        is_first = order or self._has_only_its_sequence(self._network[port.layer])
        return Connection(self._number(form), 0 if is_first else port.output, override)

    def _adapter(self, port: Port | None, why: Adapter, kind: type[Operation]) -> Layer | None:
        layer = self._network[port.layer] if port else None
        return layer if layer and layer.origin is why and isinstance(layer.op, kind) else None

    def _transpose(self, name: bytes, port: Port, order: Dimensions) -> Record:
        tensor = Transpose(order).infer(self._tensor(port))
        connection = Connection(self._number(_Form(port.layer)), port.output)
        outputs, descriptor = [write_info(tensor)], {"dimMappings": order}
        return Record("Transpose", name + b"/Transpose", 0, [connection], outputs, descriptor)

    def _parameter(
        self, layer: Layer, source: Port | None, what: str, numbers: Dimensions
    ) -> Connection:
        """An input that holds a parameter: the one that the layer has, or a new constant."""
        if source:
            self._wanted[source.layer][_Form(source.layer)] = None
            return Connection(self._number(_Form(source.layer)), source.output)
        value = np.array(numbers, INT32)
        stored = ConstTensor(write_info(TensorInfo(value.shape, INT32)), value)
        name, number = (
            f"{layer.name}/{what}".encode(errors="replace"),
            self._number((layer.id, what)),
        )
        self._records[layer.id].append(
            Record("Constant", name, number, outputs=[stored.info], tensors={"input": stored})
        )
        return Connection(number, 0)

    def _loose_shape(self, origin: Origin | None, rank: int) -> Port | None:
        source = origin.shape_source if origin else None
        info = self._network.info(source)
        if source is None or info is None or (info.shape, info.dtype) != ((rank,), INT32):
            return None
        layer = self._network[source.layer]
        can_vanish = isinstance(layer.op, Constant) or isinstance(layer.origin, Adapter)
        return None if can_vanish else source

    def _embedded(
        self, port: Port, resolved: Resolved, slot: int, order: Dimensions | None
    ) -> ConstTensor:
        op, x = resolved.op, resolved.inputs[0]
        if isinstance(op, DepthwiseConvolution2d) and slot == 1:
            assert x
            channels = x.shape[op.layout.channel_axis]
            value, quantization = weights.to_old_depthwise(self._tensor(port), channels)
            tensor = TensorInfo(value.shape, value.dtype, quantization)
            return ConstTensor(write_info(tensor, self._stored_type(port)), value)
        return self._stored(port, order if slot == 1 else None, symmetric=isinstance(op, Recurrent))

    def _stored(
        self, port: Port, order: Dimensions | None, *, symmetric: bool = False
    ) -> ConstTensor:
        tensor = self._tensor(port)
        value, quantization = tensor.value, tensor.quantization
        assert value is not None
        if order:
            value, quantization = weights.transposed(value, quantization, order)
        tensor = TensorInfo(value.shape, value.dtype, quantization)
        return ConstTensor(write_info(tensor, self._stored_type(port), symmetric=symmetric), value)

    def _tensor(self, port: Port) -> TensorInfo:
        tensor = self._network.info(port)
        assert tensor
        return tensor

    def _info(self, port: Port) -> Values:
        return write_info(self._tensor(port), self._stored_type(port))

    def _stored_type(self, port: Port) -> StoredType | None:
        origin = origin_of(self._network[port.layer])
        return origin.outputs[port.output] if origin and port.output < len(origin.outputs) else None
