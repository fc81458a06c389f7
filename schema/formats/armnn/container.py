"""The container: bytes of any generation to records, and records to bytes of today's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn.records import (
    BIAS_AS_INPUT,
    NEW,
    OLD,
    SCHEMA,
    Connection,
    ConstTensor,
    Record,
    layer_table,
)
from atrous.schema.formats.armnn.tensors import stored_dtype, stored_shape
from atrous.schema.formats.flatbuffer.decode import Decoder, Unopened
from atrous.schema.formats.flatbuffer.encode import Member, encode
from atrous.schema.formats.flatbuffer.schema import Table, Values
from atrous.schema.tensors import BOOL, format_shape

_LAYERS = SCHEMA.union("Layer").members
_LAYERS_1905 = {**_LAYERS, **SCHEMA.union("Layer1905").members}
_CONVOLUTIONS = ("Convolution2d", "DepthwiseConvolution2d")
_BINDABLE = ("Input", "Output")
_DATA_BY_WIDTH = {1: "ByteData", 2: "ShortData", 4: "IntData", 8: "LongData"}
_RECORD_BYTES = 1024  # more than a layer takes, its weights, scales and name apart


@dataclass(frozen=True)
class Contents:
    """A file's records, and what its header and layout say about them."""

    records: list[Record]
    generation: str
    release: str  # the one of our two releases that it is saved as
    input_ids: Sequence[int]
    output_ids: Sequence[int]
    ids_are_indices: bool  # of layers, as they were before 20.02; else binding ids
    old_depthwise: bool  # weights are [multiplier, inputs, height, width]
    newer_tables: Sequence[str]  # those with fields that the schema does not have

    @cached_property
    def by_index(self) -> Mapping[int, Record]:
        """The records, by the index that connections name them with."""
        return {record.index: record for record in self.records}

    @cached_property
    def biases(self) -> set[int]:
        """The indices of the records that feed a bias slot."""
        with_bias = (record for record in self.records if record.kind in BIAS_AS_INPUT)
        return {each.source for record in with_bias for each in record.inputs[2:] if each}

    def source_kind(self, record: Record, slot: int) -> str | None:
        """The kind of the record that feeds an input slot."""
        connection = record.inputs[slot] if slot < len(record.inputs) else None
        source = self.by_index.get(connection.source) if connection else None
        return source.kind if source else None

    def input_info(self, record: Record, slot: int) -> Values | None:
        """The TensorInfo table of what an input slot receives."""
        if self.source_kind(record, slot) is None:
            return None
        connection = record.inputs[slot]
        assert connection
        source, output, override = connection
        outputs = self.by_index[source].outputs
        return override or (outputs[output] if output < len(outputs) else None)


def unpack(data: bytes) -> Contents:
    """The contents of a file of any generation."""
    decoder = Decoder(data, limits.MAX_LAYERS)
    graph = decoder.root(SCHEMA.table("SerializedGraph"))
    if graph["layers"] is None or not all(each["layer"] for each in graph["layers"]):
        raise ModelError("it is damaged, or of another format: its layers are missing")
    layers = [each["layer"] for each in graph["layers"]]
    versions = graph["featureVersions"] or SCHEMA.table("FeatureCompatibilityVersions").defaults()
    generation, tables, dilated = OLD, _LAYERS, True
    if graph["featureVersions"] is None:
        generation, tables, dilated = _layout_of_2019(Decoder(data, limits.MAX_LAYERS), layers)
    records = []
    for position, layer in enumerate(layers):
        record = Record(f"Layer type {layer.tag}", known=False)
        try:
            _fill(record, decoder, layer, tables.get(layer.tag), dilated)
        except ModelError as error:
            raise ModelError(f"{describe(record, position)}: {error.reason}") from None
        records.append(record)
    is_new = versions["weightsLayoutScheme"] > 0
    if is_new:
        embeds = any(each.kind in _CONVOLUTIONS and each.tensors for each in records)
        generation = "21.08" if embeds else NEW
    return Contents(
        records,
        generation,
        NEW if is_new else OLD,
        graph["inputIds"] or (),
        graph["outputIds"] or (),
        ids_are_indices=not versions["bindingIdsScheme"],
        old_depthwise=not is_new,
        newer_tables=sorted(decoder.newer - {"UnknownLayer"}),
    )


def describe(record: Record, position: int) -> str:
    """The label of a record in messages, for a layer that is not in a network yet."""
    name = f"'{record.name.decode(errors='replace')}' " if record.name else ""
    return f"layer {name}({record.kind}, number {position} in the file)"


def _layout_of_2019(
    probe: Decoder, layers: Sequence[Unopened]
) -> tuple[str, Mapping[int, Table], bool]:
    """The generation, its layer tags, and whether its convolutions have dilation fields."""
    # Tag 9 was Output in 19.02 and has been Input since.
    for layer in (each for each in layers if each.tag == 9):
        bindable = probe.open(layer_table("Input"), layer)["base"]
        if bindable and bindable["base"] and bindable["base"]["layerType"] == "Output":
            return "19.02", SCHEMA.union("Layer1902").members, False
    convolutions = (layer for layer in layers if layer.tag in (6, 7))
    if any(_is_undilated(probe.open(SCHEMA.table("ProbeLayer"), each)) for each in convolutions):
        return "19.04 (development)", _LAYERS_1905, False
    for layer in (each for each in layers if 36 <= each.tag <= 39):
        base = probe.open(SCHEMA.table("UnknownLayer"), layer)["base"]
        if base and f"{base['layerType']}Layer" == _LAYERS_1905[layer.tag].name:
            return "19.05", _LAYERS_1905, True
        return "19.08 or 19.11", _LAYERS, True
    return "19.05, 19.08 or 19.11", _LAYERS, True


def _is_undilated(layer: Values) -> bool:
    slots = layer["descriptor"]
    if slots is None or slots["slot8"] is not None or slots["slot9"] is not None:
        return False
    return (slots["slot6"] is not None and layer["biases"] is not None) or slots["slot7"] == 0


def _fill(
    record: Record, decoder: Decoder, layer: Unopened, table: Table | None, dilated: bool
) -> None:
    if table:
        record.kind, record.known = table.name.removesuffix("Layer"), True
    if record.kind in _CONVOLUTIONS and not dilated:
        table = SCHEMA.table("UndilatedLayer")
        record.descriptor = {"dilationX": 1, "dilationY": 1}
    values = decoder.open(table or SCHEMA.table("UnknownLayer"), layer)
    base = _required(values, "base")
    if record.kind in _BINDABLE:
        record.descriptor, base = {"id": base["layerBindingId"]}, _required(base, "base")
    record.name, record.index = base["layerName"] or b"", base["index"]
    record.inputs = [_connection(slot) for slot in _in_order(base["inputSlots"])]
    record.outputs = [_required(slot, "tensorInfo") for slot in _in_order(base["outputSlots"])]
    if len(record.outputs) > limits.MAX_OUTPUTS_PER_LAYER:
        raise ModelError(f"it has more than the limit of {limits.MAX_OUTPUTS_PER_LAYER} outputs")
    if record.kind == "Gather" and values["descriptor"] is None:  # it got one in 20.08
        record.descriptor = {"axis": 0}
    elif "descriptor" in values:
        record.descriptor |= _required(values, "descriptor")
    embedded = _required(values, "inputParams") if "inputParams" in values else values
    for name, tensor in embedded.items():
        if tensor and name not in ("base", "descriptor"):
            record.tensors[name] = _stored(decoder, name, tensor)


def _required(values: Values, name: str) -> Values:
    if values[name] is None:
        raise ModelError(f"its {name} is missing")
    table: Values = values[name]
    return table


def _in_order(slots: list[Values] | None) -> list[Values]:
    ordered = sorted(slots or (), key=lambda slot: slot["index"])
    if any(slot["index"] != index for index, slot in enumerate(ordered)):
        raise ModelError("its slots are not numbered from 0 without gaps")
    return ordered


def _connection(slot: Values) -> Connection | None:
    if slot["connection"] is None:
        return None
    source, output = slot["connection"]
    return Connection(
        source, output, slot["overriddenTensorInfo"] if slot["isOverridden"] else None
    )


def _stored(decoder: Decoder, name: str, tensor: Values) -> ConstTensor:
    info = _required(tensor, "info")
    dtype, shape, data = stored_dtype(info), stored_shape(info), tensor["data"]
    what = "constant" if name == "input" else name
    if shape is None or data is None:
        raise ModelError(f"the shape or the values of its {what} are missing")
    # 20.08 writes QAsymmS8 values with no tag.
    table = SCHEMA.union("ConstTensorData").members.get(data.tag or 1)
    if table is None or table.name != _DATA_BY_WIDTH[dtype.itemsize]:
        raise ModelError(f"the values of its {what} are not stored as {info['dataType']} needs")
    raw = decoder.open(table, data)["data"]
    count, wanted = 0 if raw is None else raw.size, math.prod(shape)
    if count != wanted or not count:
        raise ModelError(
            f"its {what} of {format_shape(shape)} should have {wanted} values, "
            f"but the file holds {count}"
        )
    return ConstTensor(info, (raw != 0 if dtype == BOOL else raw.view(dtype)).reshape(shape))


def pack(records: Sequence[Record], release: str) -> memoryview:
    """A file's bytes. Each record's index must be its position: Arm NN mixes the two up."""
    is_new = int(release == NEW)
    graph = {
        "layers": [{"layer": _layer(record)} for record in records],
        "inputIds": [each.descriptor["id"] for each in records if each.kind == "Input"],
        "outputIds": [each.descriptor["id"] for each in records if each.kind == "Output"],
        "featureVersions": {
            "bindingIdsScheme": 1,
            "weightsLayoutScheme": is_new,
            "constantTensorsAsInputs": is_new,
        },
    }
    size = sum(map(_size_bound, records))
    if size - _RECORD_BYTES * len(records) > limits.MAX_FLATBUFFER_BYTES:
        raise ModelError("it would be larger than the format's limit of 2 GiB")
    return encode(SCHEMA.table("SerializedGraph"), graph, size)


def _size_bound(record: Record) -> int:
    infos = (*record.outputs, *(tensor.info for tensor in record.tensors.values()))
    scales = sum(len(info.get("quantizationScales") or ()) for info in infos)
    weights = sum(tensor.value.nbytes for tensor in record.tensors.values())
    return _RECORD_BYTES + len(record.name) + 4 * scales + weights


def _layer(record: Record) -> Member:
    table = layer_table(record.kind)
    base: Values = {
        "index": record.index,
        "layerName": record.name,
        "layerType": record.kind,
        "inputSlots": [_slot(index, connection) for index, connection in enumerate(record.inputs)],
        "outputSlots": [
            {"index": index, "tensorInfo": info} for index, info in enumerate(record.outputs)
        ],
    }
    if record.kind in _BINDABLE:
        base = {"base": base, "layerBindingId": record.descriptor["id"]}
    tensors = {name: _constant(tensor) for name, tensor in record.tensors.items()}
    embedded = {"inputParams": tensors} if "inputParams" in table.fields else tensors
    return Member(table, {"base": base, "descriptor": record.descriptor, **embedded})


def _slot(index: int, connection: Connection | None) -> Values:
    if connection is None:
        return {"index": index}
    override = (
        {"isOverridden": True, "overriddenTensorInfo": connection.override}
        if connection.override
        else {}
    )
    return {"index": index, "connection": (connection.source, connection.output), **override}


def _constant(tensor: ConstTensor) -> Values:
    table = SCHEMA.table(_DATA_BY_WIDTH[tensor.value.itemsize])
    return {"info": tensor.info, "data": Member(table, {"data": tensor.value})}
