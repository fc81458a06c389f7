"""The bytes of a file: a FlatBuffer, perhaps buffers after it, perhaps a zip of label files."""

import copy
import functools
import io
import itertools
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

_IDENTIFIER = b"TFL3"
_ALIGNMENT = 16
_MAX_RECORDS = 4 * limits.MAX_LAYERS
_MAX_SHARING = 4  # list entries and characters for each byte of the file
_RECORD_BYTES = 512  # a generous guess, which saves the builder from growing
# The FlatBuffers runtime has no verifier: this is how it meets an offset that leads nowhere.
_DAMAGE = (struct.error, TypeError, ValueError, IndexError, OverflowError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, *_DAMAGE)


def names_of(enumeration: Any) -> dict[int, str]:
    """The names in one of the schema's enumerations, by number."""
    return {number: name for name, number in vars(enumeration).items() if name[0] != "_"}


OPTIONS_TABLES = names_of(schema.BuiltinOptions)


@dataclass(frozen=True, eq=False)
class Container:
    """A file, unpacked."""

    model: Any  # a ModelT, in which every buffer has its data
    content: bytes = b""
    attachments: tuple[str, ...] | None = None  # the files in the zip at the end of `content`
    outside: frozenset[int] = frozenset()  # the buffers that lie after the FlatBuffer
    has_newer_fields: bool = False
    main: int = 0  # the subgraph that the network is

    @property
    def subgraph(self) -> Any:
        """The main SubGraphT."""
        return self.model.subgraphs[self.main]


def unpack(content: bytes) -> Container:
    """The records in a file's bytes, or ModelError if it is damaged."""
    if content[4:8] != _IDENTIFIER:
        raise ModelError("it is not a TFLite model: it lacks the identifier TFL3")
    try:
        root = schema.Model.GetRootAs(content, 0)
        _check_counts(root, len(content))
        _check_overlaps(root, len(content))
        model = schema.ModelT.InitFromObj(root)
        outside = _fetch_outside(model, content)
        newer = any(_has_newer_fields(name, table) for name, table in _tables(root))
    except _DAMAGE as error:
        raise ModelError("it is damaged or cut short: an offset leads outside it") from error
    return Container(model, content, _attachments(content), outside, newer)


def _check_counts(root: Any, size: int) -> None:
    count = root.SubgraphsLength() + root.BuffersLength()
    for index in range(root.SubgraphsLength()):
        count += root.Subgraphs(index).TensorsLength() + root.Subgraphs(index).OperatorsLength()
        if count > size // 4:
            raise ModelError("it is damaged or cut short: it lists more records than it can hold")
        if count > _MAX_RECORDS:
            raise ModelError(
                f"it has more than the limit of {_MAX_RECORDS} tensors, buffers and operators"
            )


def _check_overlaps(root: Any, size: int) -> None:
    """Refuse a small file whose records share their lists, and so would unpack into a huge one."""
    for total in itertools.accumulate(_list_lengths(root)):
        if total > _MAX_SHARING * size:
            raise ModelError("it is damaged: its records hold more than the file can")


def _list_lengths(root: Any) -> Iterator[int]:
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        for tensor in map(subgraph.Tensors, range(subgraph.TensorsLength())):
            scales = tensor.Quantization()
            yield len(tensor.Name() or b"") + tensor.ShapeSignatureLength()
            yield scales.ScaleLength() + scales.ZeroPointLength() if scales else 0
        for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
            yield (
                operator.InputsLength() + operator.OutputsLength() + operator.IntermediatesLength()
            )


def _fetch_outside(model: Any, content: bytes) -> frozenset[int]:
    outside = set()
    for index, buffer in enumerate(model.buffers or ()):
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            outside.add(index)
        buffer.offset = buffer.size = 0
    for subgraph in model.subgraphs or ():
        for operator in subgraph.operators or ():
            offset, size = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
            if offset > 1:
                operator.customOptions = np.frombuffer(content, np.uint8, size, offset)
                operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    return frozenset(outside)


def _tables(root: Any) -> Iterator[tuple[str, Any]]:
    yield "Model", root._tab
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        yield "SubGraph", subgraph._tab
        for tensor in map(subgraph.Tensors, range(subgraph.TensorsLength())):
            yield "Tensor", tensor._tab
        for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
            yield "Operator", operator._tab
            kind, options = operator.BuiltinOptionsType(), operator.BuiltinOptions()
            if kind and kind in OPTIONS_TABLES and options:
                yield OPTIONS_TABLES[kind], options


def _has_newer_fields(name: str, table: Any) -> bool:
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    return bool(struct.unpack_from("<H", table.Bytes, vtable)[0] > 4 + 2 * _field_count(name))


@functools.cache
def _field_count(name: str) -> int:
    """How many fields a table has. The generated code tells that only to a builder."""
    counts: list[int] = []
    getattr(schema, f"{name}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


def _attachments(content: bytes) -> tuple[str, ...] | None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # A zip inside a buffer is found too, but does not end with the file.
            ends_file = content.startswith(b"PK\5\6", len(content) - len(archive.comment) - 22)
            return tuple(archive.namelist()) if ends_file else None
    except _ZIP_DAMAGE:
        return None


@dataclass
class _Buffer:
    """Stands in for a BufferT, whose own packing does not align the data as kernels need it."""

    data: Array | None
    offset: int = 0  # in the file, if the data lies after the FlatBuffer

    def Pack(self, builder: Any) -> Any:  # noqa: N802 - the generated code calls it
        if self.data is None:
            return schema.BufferT().Pack(builder)
        record = schema.BufferT()
        if self.offset:
            record.offset, record.size = self.offset, self.data.size
        else:
            builder.Prep(_ALIGNMENT, self.data.size)
            record.data = self.data
        return record.Pack(builder)


def buffers_outside(container: Container) -> frozenset[int]:
    """The buffers to write after the FlatBuffer: those that were, or all if they do not fit in it.

    Metadata stays inside, where its readers look for it.
    """
    model = container.model
    filled = {index for index, each in enumerate(model.buffers) if each.data is not None}
    outside = container.outside & filled
    if _size_bound(model) > limits.MAX_FLATBUFFER_BYTES:
        outside |= filled - {entry.buffer for entry in model.metadata or ()}
    return outside


def _size_bound(model: Any) -> int:
    records = sum(len(each.tensors or ()) + len(each.operators or ()) for each in model.subgraphs)
    data = sum(int(each.data.size) for each in model.buffers if each.data is not None)
    return _RECORD_BYTES * (records + 1) + data


def pack(container: Container, path: Path) -> None:
    """Write the file, with its weights aligned."""
    model = copy.copy(container.model)
    model.buffers = [_Buffer(buffer.data) for buffer in model.buffers]
    outside = [model.buffers[index] for index in sorted(container.outside)]
    size = _size_bound(model) - sum(buffer.data.size for buffer in outside)
    if outside:
        _place_outside(model, outside, size)
    with path.open("wb") as file:
        file.write(_flatten(model, size))
        for buffer in outside:
            file.write(bytes(buffer.offset - file.tell()))
            file.write(buffer.data)
        if container.attachments is not None:
            _attach(container.content, file)


def _flatten(model: Any, size: int) -> memoryview:
    builder = flatbuffers.Builder(size)
    builder.Finish(model.Pack(builder), _IDENTIFIER)
    return memoryview(builder.Bytes)[builder.Head() :]


def _place_outside(model: Any, buffers: list[Any], size: int) -> None:
    for buffer in buffers:
        buffer.offset = 1  # takes the same room as the real one
    end = len(_flatten(model, size))
    for buffer in buffers:
        buffer.offset = end + -end % _ALIGNMENT
        end = buffer.offset + buffer.data.size


def _attach(content: bytes, file: BinaryIO) -> None:
    """Append the zip anew, since its directory holds positions in the whole file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
            new.comment = old.comment
            for entry in old.infolist():
                with old.open(entry) as source, new.open(copy.copy(entry), "w") as target:
                    shutil.copyfileobj(source, target)
    except _ZIP_DAMAGE as error:
        raise ModelError(f"the files appended to the model cannot be copied: {error}") from error
