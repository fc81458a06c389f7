"""Records to a network."""

import functools
import gc
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn import views, weights
from atrous.schema.formats.armnn.container import Contents, describe, unpack
from atrous.schema.formats.armnn.operators import BY_KIND, UnsupportedOperatorError
from atrous.schema.formats.armnn.records import (
    NO_ARITHMETIC,
    Adapter,
    FileOrigin,
    Origin,
    Record,
    Spelt,
    Stored,
    Wire,
)
from atrous.schema.formats.armnn.tensors import (
    SOFTMAX_QUANTIZATION,
    UNKNOWN,
    read_type,
    stored_shape,
)
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.formats.padding_names import name_paddings
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor, new_layer_id
from atrous.schema.ir.network import Network, Source
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.shapes import Fill
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.tensors import INT32, UINT8, Dimensions, Quantization, Symbol, TensorInfo

_WITH_BIAS = (*weights.WIRABLE, "Convolution3d")


def read(path: Path) -> Network:
    if path.stat().st_size > limits.MAX_FLATBUFFER_BYTES:
        raise ModelError("it is larger than the format's limit of 2 GiB")
    return parse(path.read_bytes())


def parse(data: bytes) -> Network:
    """The weights are views of ``data``."""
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
        self._draft = Builder()
        self._notes: list[str] = []
        self._records = {record.index: record for record in contents.records}
        if len(self._records) < len(contents.records):
            index = Counter(record.index for record in contents.records).most_common(1)[0][0]
            raise ModelError(f"several layers have index {index}, so connections are ambiguous")
        self._ids = {index: new_layer_id() for index in self._records}
        self._biases = {
            wire.source
            for record in contents.records
            if record.kind in _WITH_BIAS
            for wire in record.inputs[2:]
            if wire
        }
        # The orders in which layers want each tensor. None is as it is stored.
        self._orders: dict[int, set[Dimensions | None]] = {}

    def network(self) -> Network:
        contents = self._contents
        positions = {record.index: position for position, record in enumerate(contents.records)}
        records = self._in_binding_order()
        ops = {}
        try:
            for record in records:
                ops[record.index] = self._operation(record)
                self._note_orders(record, ops[record.index])
            for record in records:
                self._add(record, ops[record.index])
        except ModelError as error:
            raise ModelError(f"{describe(record, positions[record.index])}: {error}") from None
        changes = []
        if contents.newer_tables:
            tables = ", ".join(contents.newer_tables)
            self._notes.append(f"Fields newer than Atrous's schema are ignored, in {tables}.")
            changes.append(f"Dropped fields newer than Atrous's schema, in {tables}.")
        origin = FileOrigin(contents.generation, contents.release, tuple(changes))
        generation = f"Arm NN {contents.generation}"
        self._draft.source = Source("armnn", generation, tuple(self._notes), origin)
        return self._draft.finish()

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

    def _operation(self, record: Record) -> Operation:
        if not record.known:
            reason = "it is newer than Atrous's schema"
            return Opaque(record.kind, _results(record), writable=False, reason=reason)
        if record.kind in NO_ARITHMETIC:
            return Opaque(record.kind, _results(record), reason="it has no arithmetic of its own")
        try:
            return self._known_operation(record)
        except UnsupportedOperatorError as error:
            return Opaque(record.kind, _results(record), reason=str(error))

    def _known_operation(self, record: Record) -> Operation:
        descriptor = record.descriptor
        match record.kind:
            case "Input":
                return Input(_input_shape(record), descriptor["id"])
            case "Output":
                return Output(descriptor["id"])
            case "Constant":
                if "input" not in record.tensors:
                    raise ModelError("its values are missing")
                return Constant(record.tensors["input"].value)
            case "Concat" | "Merger":
                return views.read_join(descriptor)
            case "Splitter":
                return views.read_split(descriptor, self._shape_at(record, 0))
            case "Cast" if self._has_scales(record):
                return StoredCast()
            case "ReverseV2" if self._source_kind(record, 1) == "Input":
                raise UnsupportedOperatorError("its axes are only known at run time")
        op = _read_operation(record.kind, tuple(descriptor.items()))
        if isinstance(op, Fill):
            return replace(op, shape=stored_shape(_only_output(record)) or ())
        if isinstance(op, Pad) and (grid := read_type(_only_output(record)).quantization):
            return replace(op, value=(op.value - grid.zero_point) * grid.scale)
        return op

    def _has_scales(self, record: Record) -> bool:
        given = self._info_at(record, 0)
        scaled = given and read_type(given).quantization not in (None, Quantization.per_tensor(1))
        return bool(scaled or self._output_type(record, _only_output(record)).quantization)

    def _note_orders(self, record: Record, op: Operation) -> None:
        for slot, wire in enumerate(record.inputs):
            if wire and self._source_kind(record, slot) == "Constant":
                reorders = slot == 1 and not wire.seen_as
                order = weights.to_canonical(op, record.descriptor) if reorders else None
                self._orders.setdefault(wire.source, set()).add(order)

    def _shared_order(self, index: int) -> Dimensions | None:
        """The order that all readers of a constant want, in which it is then kept."""
        orders = self._orders.get(index, ())
        return next(iter(orders)) if len(orders) == 1 else None

    def _add(self, record: Record, op: Operation) -> None:
        name, identity = record.name.decode(errors="replace"), self._ids[record.index]
        if isinstance(op, Constant):
            stored = record.tensors["input"]
            spelt = read_type(stored.info, is_bias=record.index in self._biases)
            op, tensor = _constant(stored, spelt, self._shared_order(record.index))
            origin = Origin(Record("Constant", record.name), (spelt,))
            self._draft.put(Layer(name, op, (), (tensor,), origin, identity))
            return
        inputs = [self._port(wire, name) for wire in record.inputs]
        spelt_outputs = tuple(self._output_type(record, info) for info in record.outputs)
        outputs = tuple(_tensor(record, each) for each in spelt_outputs)
        unused, shape_source = dict(record.tensors), None
        if isinstance(op, Fill) and self._source_kind(record, 0) not in ("Constant", "Shape"):
            shape_source, inputs = next(iter(inputs), None), []
        elif record.kind == "UnidirectionalSequenceLstm" and len(outputs) == 1:
            # Before 22.05 the sequence was its only output.
            outputs, spelt_outputs = (Tensor(), Tensor(), *outputs), spelt_outputs * 3
        elif record.kind == "ScatterNd" and not record.descriptor["m_InputEnabled"]:
            inputs[:1] = [self._zeros(record, name, inputs[:1])]
        if not isinstance(op, Opaque):
            self._connect_weights(record, op, name, inputs, unused)
        while inputs and inputs[-1] is None and op.slot(len(inputs) - 1).optional:
            inputs.pop()
        origin = Origin(replace(record, tensors=unused), spelt_outputs, shape_source)
        self._draft.put(Layer(name, op, tuple(inputs), outputs, origin, identity))

    def _output_type(self, record: Record, info: Values) -> Spelt:
        """What Arm NN makes of an output's type, which is not always what the file says."""
        spelt = read_type(info, is_bias=record.index in self._biases)
        if record.kind == "Reshape" and (given := self._info_at(record, 0)):
            return read_type(given)._replace(info=info)
        if record.kind == "Softmax" and spelt.dtype == UINT8:
            return spelt._replace(quantization=SOFTMAX_QUANTIZATION)
        if spelt.dtype == INT32 and record.kind != "Input":  # it computes only plain integers
            return spelt._replace(quantization=None)
        return spelt

    def _connect_weights(
        self,
        record: Record,
        op: Operation,
        name: str,
        inputs: list[Port | None],
        unused: dict[str, Stored],
    ) -> None:
        order = weights.to_canonical(op, record.descriptor)
        is_embedded = bool(record.tensors)
        wire = record.inputs[1] if len(inputs) > 1 else None
        if order and wire and self._shared_order(wire.source) != order:
            inputs[1] = self._adapt(Transpose(order), inputs[1], name, Adapter.WEIGHT_ORDER)
        if record.kind in _WITH_BIAS:
            wired_bias = len(inputs) == 3 and not is_embedded
            if wired_bias and not record.descriptor["biasEnabled"]:
                self._notes.append(f"Layer '{name}' has a bias input but disables it: ignored.")
                del inputs[2]
            elif record.descriptor["biasEnabled"] and not (
                "biases" in unused or (len(inputs) > 2 and inputs[2])
            ):
                self._notes.append(f"Layer '{name}' enables a bias but has none: ignored.")
        for slot, field in weights.embeddable(op).items():
            if field in unused and weights.is_enabled(op, slot, record.descriptor):
                stored = unused.pop(field)
                spelt = read_type(stored.info, is_bias="bias" in field.lower())
                is_old = isinstance(op, DepthwiseConvolution2d) and self._contents.old_depthwise
                constant, tensor = _constant(
                    stored,
                    spelt,
                    order if field == "weights" else None,
                    old_depthwise=is_old and field == "weights",
                )
                origin = Origin(Record("Constant"), (spelt,))
                inputs += [None] * (slot + 1 - len(inputs))
                title = f"{name}/{op.slot(slot).name}"
                inputs[slot] = self._draft.add(constant, name=title, tensor=tensor, origin=origin)

    def _port(self, wire: Wire | None, reader: str) -> Port | None:
        source = self._records.get(wire.source) if wire else None
        if wire is None or source is None or wire.output >= len(source.outputs):
            return None
        output = wire.output
        if source.kind == "UnidirectionalSequenceLstm" and len(source.outputs) == 1:
            output = 2
        port = Port(self._ids[wire.source], output)
        shape = stored_shape(wire.seen_as) if wire.seen_as else None
        if shape is None or shape == stored_shape(source.outputs[wire.output]):
            return port
        return self._adapt(Reshape(shape), port, reader, Adapter.SLOT_SHAPE)

    def _adapt(self, op: Operation, port: Port | None, reader: str, why: Adapter) -> Port:
        return self._draft.add(op, port, name=f"{reader}/{op.type_name.lower()}", origin=why)

    def _zeros(self, record: Record, name: str, shape: list[Port | None]) -> Port:
        info = _only_output(record)
        op, tensor = Fill(stored_shape(info) or ()), _tensor(record, read_type(info))
        wires = shape if self._source_kind(record, 0) in ("Constant", "Shape") else ()
        return self._draft.add(
            op, *wires, name=f"{name}/zeros", tensor=tensor, origin=Adapter.ZEROS
        )

    def _source_kind(self, record: Record, slot: int) -> str | None:
        wire = record.inputs[slot] if slot < len(record.inputs) else None
        return self._records[wire.source].kind if wire and wire.source in self._records else None

    def _info_at(self, record: Record, slot: int) -> Values | None:
        """What the file says about the tensor that an input slot receives."""
        if self._source_kind(record, slot) is None:
            return None
        wire = record.inputs[slot]
        assert wire
        outputs = self._records[wire.source].outputs
        return wire.seen_as or (outputs[wire.output] if wire.output < len(outputs) else None)

    def _shape_at(self, record: Record, slot: int) -> Dimensions | None:
        info = self._info_at(record, slot)
        return stored_shape(info) if info else None


@functools.lru_cache(256)  # a network repeats a few descriptors many times
def _read_operation(kind: str, descriptor: tuple[tuple[str, object], ...]) -> Operation:
    return BY_KIND[kind].read(dict(descriptor))


def _only_output(record: Record) -> Values:
    if len(record.outputs) != 1:
        raise ModelError(f"it has {len(record.outputs)} outputs, but should have 1")
    return record.outputs[0]


def _input_shape(record: Record) -> Dimensions:
    info = _only_output(record)
    if (shape := stored_shape(info)) is not None:
        return shape
    sizes, known = info["dimensions"] or (), info["dimensionSpecificity"] or ()
    if info["dimensionality"] == UNKNOWN or len(sizes) != len(known):
        raise ModelError("the file does not give its shape")
    return tuple(
        size if is_known else Symbol(f"input{record.descriptor['id']}_{axis}" if axis else "batch")
        for axis, (size, is_known) in enumerate(zip(sizes, known, strict=True))
    )


def _tensor(record: Record, spelt: Spelt) -> Tensor:
    at_least_1d = stored_shape(spelt.info) != ()
    if record.kind == "Reshape":
        return Tensor(at_least_1d=at_least_1d)
    return Tensor("", spelt.dtype, spelt.quantization, at_least_1d=at_least_1d)


def _results(record: Record) -> tuple[TensorInfo | None, ...]:
    return tuple(
        None if (shape := stored_shape(info)) is None else TensorInfo(shape, *read_type(info)[1:])
        for info in record.outputs
    )


def _constant(
    stored: Stored,
    spelt: Spelt,
    order: Dimensions | None,
    *,
    old_depthwise: bool = False,
) -> tuple[Constant, Tensor]:
    value, quantization = stored.value, spelt.quantization
    if old_depthwise:
        value, quantization = weights.from_old_depthwise(value, quantization)
    elif order:
        value, quantization = weights.transposed(value, quantization, order)
    return Constant(value), Tensor("", spelt.dtype, quantization)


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
