"""The part of the ``.fbs`` language that our schemas use.

Every type is declared before its first use, so no table holds itself and nesting is bounded.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flatbuffers import number_types

Values = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number or enum type."""

    flags: Any  # the runtime's description of the type
    names: tuple[str, ...] = ()  # of an enumeration's values, from 0

    @property
    def packer(self) -> struct.Struct:
        packer: struct.Struct = self.flags.packer_type
        return packer


@dataclass(frozen=True, eq=False)
class Struct:
    """A struct type, which is stored inline."""

    packer: struct.Struct


@dataclass(frozen=True, eq=False)
class String:
    """The string type."""

    pass


@dataclass(frozen=True, eq=False)
class Union:
    """A union of tables."""

    members: Mapping[int, "Table"]  # by tag


@dataclass(frozen=True, eq=False)
class Field:
    """A field of a table."""

    name: str
    slot: int  # of a union's value; its tag is in the slot before
    type: "Scalar | Struct | String | Union | Table"
    is_vector: bool
    default: Any
    attributes: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Table:
    """A table type."""

    name: str
    attributes: Mapping[str, str]
    fields: dict[str, Field] = field(default_factory=dict)

    @property
    def slots(self) -> int:
        return max((each.slot + 1 for each in self.fields.values()), default=0)

    def defaults(self) -> Values:
        return {name: each.default for name, each in self.fields.items()}


_NUMBERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64"
_DECLARATION = re.compile(r"\b(enum|struct|union|table) (\w+)([^{;]*)\{([^}]*)\}")
_FIELD = re.compile(r"(\w+): (\[?)(\w+)\]?(?: = ([\w.+-]+))?([^;]*);")


class Schema:
    """The types of an ``.fbs`` text."""

    def __init__(self, text: str) -> None:
        self.types: dict[str, Any] = {"string": String()}
        for name in _NUMBERS.split():
            self.types[name] = Scalar(getattr(number_types, f"{name.capitalize()}Flags"))
        for keyword, name, heading, body in _DECLARATION.findall(re.sub("//.*", "", text)):
            self.types[name] = getattr(self, f"_{keyword}")(name, heading, body)

    def table(self, name: str) -> Table:
        table: Table = self.types[name]
        return table

    def union(self, name: str) -> Union:
        union: Union = self.types[name]
        return union

    def _enum(self, name: str, heading: str, body: str) -> Scalar:
        return Scalar(self.types[heading.strip(": ")].flags, tuple(re.findall(r"\w+", body)))

    def _struct(self, name: str, heading: str, body: str) -> Struct:
        codes = (self.types[kind].packer.format[-1] for _, _, kind, _, _ in _FIELD.findall(body))
        return Struct(struct.Struct("<" + "".join(codes)))

    def _union(self, name: str, heading: str, body: str) -> Union:
        members, tag = {}, 0
        for member, stated in re.findall(r"(\w+)(?: = (\d+))?", body):
            tag = int(stated or tag + 1)
            members[tag] = self.types[member]
        return Union(members)

    def _table(self, name: str, heading: str, body: str) -> Table:
        table = Table(name, _attributes(heading))
        for member, bracket, type_name, stated, rest in _FIELD.findall(body):
            kind = self.types[type_name]
            slot = table.slots + isinstance(kind, Union)
            default = _default(kind, stated) if isinstance(kind, Scalar) and not bracket else None
            table.fields[member] = Field(
                member, slot, kind, bool(bracket), default, _attributes(rest)
            )
        return table


def _attributes(text: str) -> dict[str, str]:
    return dict(re.findall(r'(\w+)(?:: "([^"]*)")?', text))


def _default(kind: Scalar, stated: str) -> Any:
    if stated == "null":
        return None
    if kind.names:
        return stated or kind.names[0]
    if kind.flags.py_type is bool:
        return stated == "true"
    # Through the stored type, so that a default equals the same number read from a file.
    return kind.packer.unpack(kind.packer.pack(kind.flags.py_type(stated or 0)))[0]
