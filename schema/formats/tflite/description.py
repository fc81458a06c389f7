"""Class names and preprocessing, from ``TFLITE_METADATA`` and the files appended to a model."""

import io
import json
import struct
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace

from flatbuffers.number_types import Float32Flags, Uint8Flags
from flatbuffers.table import Table

from atrous.schema.formats.metadata import Metadata, from_properties, parse_literal
from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.container import Container
from atrous.schema.formats.tflite.origin import FileOrigin, TensorOrigin
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input

_ANCHORS = b"DETECTOR_METADATA"  # the name of MediaPipe's entry for them
_MOST_BYTES = 2**22  # of an appended file
# Field numbers in TensorFlow's metadata_schema.fbs, for which LiteRT ships no reader.
_SUBGRAPHS, _INPUTS, _PROCESS_UNITS = 3, 2, 4
_OPTIONS_TYPE, _OPTIONS, _MEAN, _DEVIATION = 0, 1, 0, 1
_NORMALIZATION_OPTIONS = 1


def describe(origin: FileOrigin) -> Metadata:
    """What the file states. Damaged metadata states nothing: runtimes never read it."""
    found = Metadata()
    with suppress(zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError):
        found = _from_attachments(origin.container)
    model = origin.container.model
    for entry in model.metadata or ():
        data = model.buffers[entry.buffer].data
        if records.text(entry.name) == "TFLITE_METADATA" and data is not None:
            with suppress(struct.error, TypeError, ValueError, IndexError, OverflowError):
                found = _with_normalization(found, bytes(data))
    return found


def outdated_sizes(origin: FileOrigin, network: Network) -> list[str]:
    """Notes on the metadata that was made for another input size. It is kept as it is."""
    model = origin.container.model
    pairs = (
        (records.numbers(model.subgraphs[0].tensors[each.index].shape), layer.op.shape)
        for layer in network.input_layers
        if isinstance(each := layer.origin, TensorOrigin) and isinstance(layer.op, Input)
        if each.container is origin.container and each.index < len(model.subgraphs[0].tensors)
    )
    if all(tuple(old[1:]) == new[1:] for old, new in pairs):
        return []
    stale = ["the appended 'imgsz'"] if describe(origin).picture_size else []
    for entry in model.metadata or ():
        data = model.buffers[entry.buffer].data
        if data is not None and _ANCHORS in bytes(data):
            stale.append("the anchors in 'DETECTOR_METADATA'")
    return [f"The metadata still has the old input size: update {each}." for each in stale]


def _from_attachments(container: Container) -> Metadata:
    if not container.attachments:
        return Metadata()
    with zipfile.ZipFile(io.BytesIO(container.content)) as archive:
        files = [each for each in archive.infolist() if each.file_size <= _MOST_BYTES]
        texts = {each.filename: archive.read(each).decode(errors="replace") for each in files}
    for name, text in texts.items():
        if text.startswith("{"):
            properties = json.loads(text) if name.endswith(".json") else parse_literal(text)
            if isinstance(properties, dict):
                return from_properties({str(key): each for key, each in properties.items()})
    labels = (text for name, text in texts.items() if "label" in name.lower())
    return Metadata(next(labels, ""))


def _with_normalization(found: Metadata, content: bytes) -> Metadata:
    root = Table(content, struct.unpack_from("<I", content)[0])
    first_input = _tables(_tables(root, _SUBGRAPHS)[0], _INPUTS)[0]
    for unit in _tables(first_input, _PROCESS_UNITS):
        if unit.GetSlot(4 + 2 * _OPTIONS_TYPE, 0, Uint8Flags) == _NORMALIZATION_OPTIONS:
            options = Table(content, unit.Indirect(unit.Pos + _offset(unit, _OPTIONS)))
            mean, deviation = (
                tuple(options.GetVectorAsNumpy(Float32Flags, offset).tolist()) if offset else ()
                for offset in (_offset(options, _MEAN), _offset(options, _DEVIATION))
            )
            return replace(found, mean=mean, deviation=deviation)
    return found


def _offset(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _tables(table: Table, field: int) -> list[Table]:
    if not (offset := _offset(table, field)):
        return []
    places = (table.Vector(offset) + 4 * each for each in range(table.VectorLen(offset)))
    return [Table(table.Bytes, table.Indirect(place)) for place in places]
