"""Reading. The runtime has no verifier, so every offset and length is checked here."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats.flatbuffer.schema import Scalar, Struct, Table, Union, Values

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_short = struct.Struct("<H").unpack_from
_byte = struct.Struct("B").unpack_from
_Unpack = Callable[[bytes, int], tuple[Any, ...]]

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
    size: int  # the least that such a table takes
    # Each field's name and offset, and how to read it.
    numbers: list[tuple[str, int, _Unpack, tuple[str, ...]]]
    structs: list[tuple[str, int, _Unpack]]
    pointers: list[tuple[str, int, Callable[["Decoder", Any, int], Any], Any]]
    unions: list[tuple[str, int, int]]  # with the offset of the tag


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
        layout = self._layouts.get(key) or self._layout(*key)
        self._spend(layout.size)
        values = layout.defaults.copy()
        for name, offset, unpack, names in layout.numbers:
            number = unpack(data, position + offset)[0]
            values[name] = names[number] if names and 0 <= number < len(names) else number
        for name, offset, unpack in layout.structs:
            values[name] = unpack(data, position + offset)
        for name, offset, read, what in layout.pointers:
            values[name] = read(self, what, self._follow(position + offset))
        for name, offset, tag_offset in layout.unions:
            tag = _byte(data, position + tag_offset)[0] if tag_offset else 0
            values[name] = Unopened(tag, self._follow(position + offset))
        return values

    def _layout(self, table: Table, vtable: int) -> _Layout:
        if vtable < 0 or vtable & 1 or (length := _short(self._data, vtable)[0]) < 4 or length & 1:
            raise ModelError("it is damaged, or of another format: a table has no valid layout")
        self._spend(length)
        offsets = struct.unpack_from(f"<{length // 2 - 2}H", self._data, vtable + 4)
        if any(offsets[table.slots :]):
            self.newer.add(table.name)
        fields = [f for f in table.fields.values() if f.slot < len(offsets) and offsets[f.slot]]
        layout = _Layout(table.defaults(), 4 + len(fields), [], [], [], [])
        for field in fields:
            kind, place = field.type, (field.name, offsets[field.slot])
            if field.is_vector:
                read = Decoder._tables if isinstance(kind, Table) else Decoder._numbers
                layout.pointers.append((*place, read, field))
            elif isinstance(kind, Scalar):
                layout.numbers.append((*place, kind.packer.unpack_from, kind.names))
            elif isinstance(kind, Struct):
                layout.structs.append((*place, kind.packer.unpack_from))
            elif isinstance(kind, Union):
                layout.unions.append((*place, offsets[field.slot - 1]))
            elif isinstance(kind, Table):
                layout.pointers.append((*place, Decoder._table, kind))
            else:
                layout.pointers.append((*place, Decoder._string, None))
        self._layouts[table, vtable] = layout
        return layout

    def _string(self, _: None, position: int) -> bytes:
        start, length = self._extent(position, 1)
        return self._data[start : start + length]

    def _extent(self, position: int, item_size: int) -> tuple[int, int]:
        count = _unsigned(self._data, position)[0]
        if position + 4 + count * item_size > len(self._data):
            raise ModelError("it is cut short or damaged: a list runs past the end of the file")
        self._spend(count * item_size)
        return position + 4, count

    def _tables(self, field: Any, position: int) -> list[Values]:
        start, count = self._extent(position, 4)
        if count > self._max_tables:
            raise ModelError(f"it has {count} {field.name}; the limit is {self._max_tables}")
        places = range(start, start + 4 * count, 4)
        return [self._table(field.type, self._follow(place)) for place in places]

    def _numbers(self, field: Any, position: int) -> Any:
        packer = field.type.packer
        start, count = self._extent(position, packer.size)
        if "bulk" in field.attributes:
            view = np.frombuffer(self._data, packer.format, count, start)
            return view if view.flags.aligned else view.copy()
        return struct.unpack_from(f"<{count}{packer.format[-1]}", self._data, start)
