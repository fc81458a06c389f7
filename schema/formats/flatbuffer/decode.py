"""Reading. The runtime has no verifier, so every offset and length is checked here."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats.flatbuffer.schema import Field, Scalar, Struct, Table, Union, Values

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_short = struct.Struct("<H").unpack_from

# Offsets may point at one object many times. This bounds the work by the file's size.
_MAX_VISITS_PER_BYTE = 8
_CUT_SHORT = "it is cut short or damaged: an offset points outside the file"


class Unopened(NamedTuple):
    """A union's value. The caller picks the table, since generations number their tags apart."""

    tag: int
    position: int


class _Layout(NamedTuple):
    """What one vtable says about its tables."""

    defaults: Values
    numbers: list[tuple[str, int, Callable[[bytes, int], Any]]]
    others: list[tuple[Field, int, int]]  # with the offsets of the value and of a union's tag
    size: int


class Decoder:
    """Reads tables from a buffer, or raises ModelError. Bulk vectors are views of the buffer."""

    def __init__(self, data: bytes, max_tables: int) -> None:
        """``max_tables`` is the most that one vector may hold."""
        self.newer: set[str] = set()  # the tables that had fields beyond the schema's
        self._data, self._max_tables = data, max_tables
        self._budget = _MAX_VISITS_PER_BYTE * len(data)
        self._layouts: dict[tuple[Table, int], _Layout] = {}

    def root(self, table: Table) -> Values:
        try:
            return self._table(table, self._follow(0))
        except struct.error:
            raise ModelError(_CUT_SHORT) from None

    def open(self, table: Table, value: Unopened) -> Values:
        try:
            return self._table(table, value.position)
        except struct.error:
            raise ModelError(_CUT_SHORT) from None

    def _follow(self, position: int) -> int:
        offset: int = _unsigned(self._data, position)[0]
        target = position + offset
        if not offset or target & 3:
            raise ModelError("it is damaged, or of another format: an offset is misaligned")
        return target

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise ModelError("it is damaged: it refers to the same data over and over")

    def _table(self, table: Table, position: int) -> Values:
        data = self._data
        key = table, position - _signed(data, position)[0]
        defaults, numbers, others, size = self._layouts.get(key) or self._layout(*key)
        self._spend(size)
        values = defaults.copy()
        for name, offset, unpack in numbers:
            values[name] = unpack(data, position + offset)[0]
        for field, offset, tag_offset in others:
            values[field.name] = self._value(field, position, offset, tag_offset)
        return values

    def _layout(self, table: Table, vtable: int) -> _Layout:
        if vtable < 0 or vtable & 1 or (length := _short(self._data, vtable)[0]) < 4 or length & 1:
            raise ModelError("it is damaged, or of another format: a table has no valid layout")
        self._spend(length)
        offsets = struct.unpack_from(f"<{length // 2 - 2}H", self._data, vtable + 4)
        if any(offsets[table.slots :]):
            self.newer.add(table.name)
        numbers, others = [], []
        for field in table.fields.values():
            if field.slot >= len(offsets) or not (offset := offsets[field.slot]):
                continue
            if isinstance(field.type, Scalar) and not field.is_vector and not field.type.names:
                numbers.append((field.name, offset, field.type.packer.unpack_from))
            else:
                others.append((field, offset, offsets[field.slot - 1]))
        size = 4 + len(numbers) + len(others)  # the least that such a table takes
        layout = _Layout(table.defaults(), list(numbers), others, size)
        self._layouts[table, vtable] = layout
        return layout

    def _value(self, field: Field, table: int, offset: int, tag_offset: int) -> Any:
        kind, position = field.type, table + offset
        if field.is_vector:
            return self._vector(field, self._follow(position))
        if isinstance(kind, Table):
            return self._table(kind, self._follow(position))
        if isinstance(kind, Scalar):
            number = kind.packer.unpack_from(self._data, position)[0]
            return kind.names[number] if 0 <= number < len(kind.names) else number
        if isinstance(kind, Struct):
            return kind.packer.unpack_from(self._data, position)
        if isinstance(kind, Union):
            tag = struct.unpack_from("B", self._data, table + tag_offset)[0] if tag_offset else 0
            return Unopened(tag, self._follow(position))
        start, length = self._extent(self._follow(position), 1)
        return self._data[start : start + length]

    def _extent(self, position: int, item_size: int) -> tuple[int, int]:
        count = _unsigned(self._data, position)[0]
        if position + 4 + count * item_size > len(self._data):
            raise ModelError("it is cut short or damaged: a list runs past the end of the file")
        self._spend(count * item_size)
        return position + 4, count

    def _vector(self, field: Field, position: int) -> Any:
        kind = field.type
        if isinstance(kind, Table):
            start, count = self._extent(position, 4)
            if count > self._max_tables:
                raise ModelError(f"it has {count} {field.name}; the limit is {self._max_tables}")
            return [self._table(kind, self._follow(start + 4 * index)) for index in range(count)]
        assert isinstance(kind, Scalar)
        start, count = self._extent(position, kind.packer.size)
        if "bulk" in field.attributes:
            view = np.frombuffer(self._data, kind.packer.format, count, start)
            return view if view.flags.aligned else view.copy()
        return struct.unpack_from(f"<{count}{kind.packer.format[-1]}", self._data, start)
