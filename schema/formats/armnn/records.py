"""A file as it is stored: the schema, and one record for each layer."""

from dataclasses import dataclass, field
from enum import Enum
from importlib import resources
from typing import NamedTuple

from atrous.schema.formats.flatbuffer.schema import Schema, Table, Values
from atrous.schema.ir.graph import Port
from atrous.schema.tensors import Array, DType, Quantization

_FOLDER = resources.files(__package__)
SCHEMA = Schema("".join((_FOLDER / name).read_text() for name in ("armnn.fbs", "legacy.fbs")))
OLD, NEW = "20.08", "23.08"
NO_ARITHMETIC = ("StandIn", "Switch", "Merge")


def layer_table(kind: str) -> Table:
    return SCHEMA.table(f"{kind}Layer")


def descriptor_table(kind: str) -> Table | None:
    descriptor = layer_table(kind).fields.get("descriptor")
    return descriptor.type if descriptor and isinstance(descriptor.type, Table) else None


class Stored(NamedTuple):
    """A constant tensor: its TensorInfo table, and its values in the stored shape and order."""

    info: Values
    value: Array


class Wire(NamedTuple):
    """What feeds an input slot."""

    source: int  # LayerBase.index
    output: int
    seen_as: Values | None = None  # the slot's own TensorInfo, if it overrides the source's


@dataclass
class Record:
    kind: str  # the table's name without "Layer", or a description if it is unknown
    name: bytes = b""
    index: int = 0
    inputs: list[Wire | None] = field(default_factory=list)
    outputs: list[Values] = field(default_factory=list)  # TensorInfo tables
    descriptor: Values = field(default_factory=dict)  # an Input's or Output's has its binding id
    tensors: dict[str, Stored] = field(default_factory=dict)  # embedded, by field name
    known: bool = True


class Spelt(NamedTuple):
    """How a tensor's type was stored, and what that was taken to mean."""

    info: Values
    dtype: DType
    quantization: Quantization | None


@dataclass(frozen=True, eq=False)
class Origin:
    """How the file spelt a layer. The writer reuses whatever of it still holds."""

    record: Record  # with only those tensors that did not become constants
    outputs: tuple[Spelt, ...]
    shape_source: Port | None = None  # of a Fill: an input whose values Arm NN never reads


class Adapter(Enum):
    """The origin of a layer that the file only implies, and that saving folds away again."""

    WEIGHT_ORDER = "a Transpose that puts computed weights in the canonical order"
    SLOT_SHAPE = "a Reshape for an input slot that overrides its tensor's shape"
    ZEROS = "a Fill for a ScatterNd that is given a shape instead of a tensor"


class Target(NamedTuple):
    release: str
    # To step around that release's defects, or refuse. Otherwise they only draw a warning.
    strict: bool


@dataclass(frozen=True)
class FileOrigin:
    generation: str
    release: str  # the generation that a plain save writes
    notes: tuple[str, ...] = ()  # what any save changes
