"""The reader: a file's records, connected into a network."""

import gc
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn import weights
from atrous.schema.formats.armnn.container import Contents, describe, unpack
from atrous.schema.formats.armnn.import_ops import import_op, only_output, output_type
from atrous.schema.formats.armnn.origin import Adapter, FileOrigin, Origin
from atrous.schema.formats.armnn.records import BIAS_AS_INPUT, Connection, ConstTensor, Record
from atrous.schema.formats.armnn.tensors import StoredType, read_type, stored_shape
from atrous.schema.formats.padding_names import name_paddings
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor, new_layer_id
from atrous.schema.ir.network import Network, Source
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.shapes import Fill
from atrous.schema.tensors import Dimensions


def read(path: Path) -> Network:
    """The network of an .armnn file."""
    if path.stat().st_size > limits.MAX_FLATBUFFER_BYTES:
        raise ModelError("it is larger than the format's limit of 2 GiB")
    return parse(path.read_bytes())


def parse(data: bytes) -> Network:
    """The network of a file's bytes. Its weights are views of ``data``."""
    # Reading makes many objects and no cycles: collecting meanwhile would only take time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        network = _Reader(unpack(data)).network()
        return name_paddings(_mark_stale_shapes(network), NamedPadding.SAME)
    finally:
        if was_collecting:
            gc.enable()


class _Reader:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._builder = Builder()
        self._notes: list[str] = []
        self._records = contents.by_index
        if len(self._records) < len(contents.records):
            index = Counter(record.index for record in contents.records).most_common(1)[0][0]
            raise ModelError(f"several layers have index {index}, so connections are ambiguous")
        self._ids = {index: new_layer_id() for index in self._records}
        # The orders in which layers want each tensor. None is as it is stored.
        self._orders: dict[int, set[Dimensions | None]] = {}

    def network(self) -> Network:
        contents = self._contents
        positions = {record.index: position for position, record in enumerate(contents.records)}
        records = self._in_binding_order()
        ops = {}
        try:
            for record in records:
                ops[record.index] = import_op(record, contents)
                self._note_orders(record, ops[record.index])
            for record in records:
                self._add(record, ops[record.index])
        except ModelError as error:
            label = describe(record, positions[record.index])
            raise ModelError(f"{label}: {error.reason}") from None
        changes = []
        if contents.newer_tables:
            tables = ", ".join(contents.newer_tables)
            self._notes.append(f"Fields newer than Atrous's schema are ignored, in {tables}.")
            changes.append(f"Dropped fields newer than Atrous's schema, in {tables}.")
        origin = FileOrigin(contents.generation, contents.release, tuple(changes))
        generation = f"Arm NN {contents.generation}"
        self._builder.source = Source("armnn", generation, tuple(self._notes), origin)
        return self._builder.finish()

    def _in_binding_order(self) -> list[Record]:
        """The stored order, with the Inputs, and the Outputs, sorted among their own places."""
        contents = self._contents
        bound = {
            "Input": iter(self._listed("Input", contents.input_ids)),
            "Output": iter(self._listed("Output", contents.output_ids)),
        }
        return [next(bound[each.kind]) if each.kind in bound else each for each in contents.records]

    def _listed(self, kind: str, ids: Sequence[int]) -> list[Record]:
        def key(record: Record) -> int:
            return record.index if self._contents.ids_are_indices else int(record.descriptor["id"])

        records = [each for each in self._contents.records if each.kind == kind]
        if sorted(ids) != sorted(map(key, records)):
            self._notes.append(
                f"The file's list of {kind.lower()}s does not match its {kind} layers, "
                "so Arm NN refuses it. Saving repairs the list."
            )
        places = {each: place for place, each in enumerate(ids)}
        return sorted(records, key=lambda record: places.get(key(record), len(ids)))

    def _note_orders(self, record: Record, op: Operation) -> None:
        for slot, connection in enumerate(record.inputs):
            if connection and self._contents.source_kind(record, slot) == "Constant":
                reorders = slot == 1 and not connection.override
                order = weights.to_canonical(op, record.descriptor) if reorders else None
                self._orders.setdefault(connection.source, set()).add(order)

    def _shared_order(self, index: int) -> Dimensions | None:
        """The order that all readers of a constant want, in which it is then kept."""
        orders = self._orders.get(index, ())
        return next(iter(orders)) if len(orders) == 1 else None

    def _add(self, record: Record, op: Operation) -> None:
        name, identity = record.name.decode(errors="replace"), self._ids[record.index]
        if isinstance(op, Constant):
            stored = record.tensors["input"]
            stored_type = read_type(stored.info, is_bias=record.index in self._contents.biases)
            op, tensor = _constant(stored, stored_type, self._shared_order(record.index))
            origin = Origin(Record("Constant", record.name), (stored_type,))
            self._builder.put(Layer(name, op, (), (tensor,), origin, identity))
            return
        inputs = [self._port(connection, name) for connection in record.inputs]
        stored_types = tuple(output_type(record, info, self._contents) for info in record.outputs)
        outputs = tuple(_tensor(record, each) for each in stored_types)
        unused, shape_source = dict(record.tensors), None
        if isinstance(op, Fill) and self._contents.source_kind(record, 0) not in (
            "Constant",
            "Shape",
        ):
            shape_source, inputs = next(iter(inputs), None), []
        elif record.kind == "UnidirectionalSequenceLstm" and len(outputs) == 1:
            # Before 22.05 the sequence was its only output.
            outputs, stored_types = (Tensor(), Tensor(), *outputs), stored_types * 3
        elif record.kind == "ScatterNd" and not record.descriptor["m_InputEnabled"]:
            inputs[:1] = [self._zeros(record, name, inputs[:1])]
        if not isinstance(op, Opaque):
            self._connect_weights(record, op, name, inputs, unused)
        while inputs and inputs[-1] is None and op.slot(len(inputs) - 1).optional:
            inputs.pop()
        origin = Origin(replace(record, tensors=unused), stored_types, shape_source)
        self._builder.put(Layer(name, op, tuple(inputs), outputs, origin, identity))

    def _connect_weights(
        self,
        record: Record,
        op: Operation,
        name: str,
        inputs: list[Port | None],
        unused: dict[str, ConstTensor],
    ) -> None:
        order = weights.to_canonical(op, record.descriptor)
        is_embedded = bool(record.tensors)
        connection = record.inputs[1] if len(inputs) > 1 else None
        if order and connection and self._shared_order(connection.source) != order:
            inputs[1] = self._adapt(Transpose(order), inputs[1], name, Adapter.WEIGHT_ORDER)
        if record.kind in BIAS_AS_INPUT:
            has_bias_slot = len(inputs) == 3 and not is_embedded
            if has_bias_slot and not record.descriptor["biasEnabled"]:
                self._notes.append(f"Layer '{name}' has a bias input but disables it: ignored.")
                del inputs[2]
            elif record.descriptor["biasEnabled"] and not (
                "biases" in unused or (len(inputs) > 2 and inputs[2])
            ):
                self._notes.append(f"Layer '{name}' enables a bias but has none: ignored.")
        for slot, field in weights.embeddable(op).items():
            if field in unused and weights.is_enabled(op, slot, record.descriptor):
                stored = unused.pop(field)
                stored_type = read_type(stored.info, is_bias="bias" in field.lower())
                is_old = isinstance(op, DepthwiseConvolution2d) and self._contents.old_depthwise
                constant, tensor = _constant(
                    stored,
                    stored_type,
                    order if field == "weights" else None,
                    old_depthwise=is_old and field == "weights",
                )
                origin = Origin(Record("Constant"), (stored_type,))
                inputs += [None] * (slot + 1 - len(inputs))
                title = f"{name}/{op.slot(slot).name}"
                inputs[slot] = self._builder.add(constant, name=title, tensor=tensor, origin=origin)

    def _port(self, connection: Connection | None, reader: str) -> Port | None:
        source = self._records.get(connection.source) if connection else None
        if connection is None or source is None or connection.output >= len(source.outputs):
            return None
        output = connection.output
        if source.kind == "UnidirectionalSequenceLstm" and len(source.outputs) == 1:
            output = 2
        port = Port(self._ids[connection.source], output)
        shape = stored_shape(connection.override) if connection.override else None
        if shape is None or shape == stored_shape(source.outputs[connection.output]):
            return port
        return self._adapt(Reshape(shape), port, reader, Adapter.SLOT_SHAPE)

    def _adapt(self, op: Operation, port: Port | None, reader: str, why: Adapter) -> Port:
        return self._builder.add(op, port, name=f"{reader}/{op.type_name.lower()}", origin=why)

    def _zeros(self, record: Record, name: str, shape: list[Port | None]) -> Port:
        info = only_output(record)
        op, tensor = Fill(stored_shape(info) or ()), _tensor(record, read_type(info))
        connections = (
            shape if self._contents.source_kind(record, 0) in ("Constant", "Shape") else ()
        )
        return self._builder.add(
            op, *connections, name=f"{name}/zeros", tensor=tensor, origin=Adapter.ZEROS
        )


def _tensor(record: Record, stored_type: StoredType) -> Tensor:
    at_least_1d = stored_shape(stored_type.info) != ()
    if record.kind == "Reshape":
        return Tensor(at_least_1d=at_least_1d)
    return Tensor("", stored_type.dtype, stored_type.quantization, at_least_1d=at_least_1d)


def _constant(
    stored: ConstTensor,
    stored_type: StoredType,
    order: Dimensions | None,
    *,
    old_depthwise: bool = False,
) -> tuple[Constant, Tensor]:
    value, quantization = stored.value, stored_type.quantization
    if old_depthwise:
        value, quantization = weights.from_old_depthwise(value, quantization)
    elif order:
        value, quantization = weights.transposed(value, quantization, order)
    return Constant(value), Tensor("", stored_type.dtype, quantization)


def _mark_stale_shapes(network: Network) -> Network:
    changed = []
    for identity, resolved in network.analysis.resolved.items():
        layer = network[identity]
        if not isinstance(layer.origin, Origin) or isinstance(layer.op, Constant):
            continue
        stored = [stored_shape(info) for info in layer.origin.record.outputs]
        outputs = list(layer.outputs)
        for index, shape in enumerate(stored, len(outputs) - len(stored)):
            # Arm NN does not tell a scalar from a vector of one.
            if shape is not None and (shape or (1,)) != (resolved.outputs[index].shape or (1,)):
                outputs[index] = replace(outputs[index], stale_shape=shape)
        if any(each.stale_shape is not None for each in outputs):
            changed.append(replace(layer, outputs=tuple(outputs)))
    return network.with_layers(*changed) if changed else network
