"""Writing, on the runtime's Builder."""

import struct
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from flatbuffers.builder import BuilderSizeError

from atrous.schema.errors import ModelError
from atrous.schema.formats.flatbuffer.schema import Field, Scalar, Struct, Table, Union, Values
from atrous.schema.tensors import Array


class Member(NamedTuple):
    """A union's value."""

    table: Table
    values: Values


def encode(root: Table, values: Values, expected_size: int = 0) -> memoryview:
    """Fields that are absent, None or at their default are left out.

    A bulk vector is any array whose items have the right width; its bytes go out in row-major
    order. With a good ``expected_size`` the buffer never grows, so each array is copied once.
    """
    try:
        builder = flatbuffers.Builder(min(expected_size, flatbuffers.Builder.MAX_BUFFER_SIZE))
        builder.Finish(_table(builder, root, values))
    except BuilderSizeError:
        raise ModelError("it would be larger than a FlatBuffer's limit of 2 GiB") from None
    return memoryview(builder.Bytes)[builder.Head() :]


def _table(builder: Any, table: Table, values: Values) -> int:
    present = [
        (field, value)
        for name, field in table.fields.items()
        if (value := values.get(name)) is not None
        and (field.default is None or value != field.default)
    ]
    # What a table points at is written before the table is started.
    offsets = [_pointee(builder, field, value) for field, value in present]
    builder.StartObject(table.slots)
    for (field, value), offset in zip(present, offsets, strict=True):
        kind = field.type
        if offset is not None:
            builder.PrependUOffsetTRelative(offset)
        elif isinstance(kind, Struct):
            builder.Prep(4, kind.packer.size)
            _place(builder, _packed(field, kind.packer.format, *value))
        else:
            assert isinstance(kind, Scalar)
            number = kind.names.index(value) if isinstance(value, str) else value
            builder.Prep(kind.packer.size, 0)
            _place(builder, _packed(field, kind.packer.format, number))
        builder.Slot(field.slot)
        if isinstance(kind, Union):
            tag = next(tag for tag, member in kind.members.items() if member is value.table)
            builder.PrependUint8Slot(field.slot - 1, tag, 0)
    return int(builder.EndObject())


def _pointee(builder: Any, field: Field, value: Any) -> Any:
    """Write what the field points at and return its offset; None for a value that is inline."""
    kind = field.type
    if isinstance(kind, Union):
        return _table(builder, *value)
    if isinstance(kind, Table) and field.is_vector:
        offsets = [_table(builder, kind, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if isinstance(kind, Table):
        return _table(builder, kind, value)
    if isinstance(kind, Scalar) and field.is_vector:
        size = kind.packer.size
        if "bulk" in field.attributes:
            builder.StartVector(size, value.size, size)
            _place_array(builder, value)
        else:
            builder.StartVector(size, len(value), size)
            _place(builder, _packed(field, f"<{len(value)}{kind.packer.format[-1]}", *value))
        return builder.EndVector()
    return None if isinstance(kind, Scalar | Struct) else builder.CreateString(value)


def _packed(field: Field, layout: str, *numbers: Any) -> bytes:
    try:
        return struct.pack(layout, *numbers)
    except (struct.error, OverflowError):
        shown = ",".join(map(str, numbers))
        raise ModelError(f"the format cannot hold {shown} in {field.name}") from None


def _place(builder: Any, payload: bytes) -> None:
    builder.head -= len(payload)
    builder.Bytes[builder.head : builder.head + len(payload)] = payload


def _place_array(builder: Any, array: Array) -> None:
    builder.head -= array.nbytes
    stored = array.dtype.newbyteorder("<")
    np.ndarray(array.shape, stored, builder.Bytes, builder.head)[...] = array
