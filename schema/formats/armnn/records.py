"""Records: a file's layers as they are stored, and the schema that lays them out."""

from dataclasses import dataclass, field
from importlib import resources
from typing import NamedTuple

from atrous.schema.formats.flatbuffer.schema import Schema, Table, Values
from atrous.schema.tensors import Array

_FOLDER = resources.files(__package__)
SCHEMA = Schema("".join((_FOLDER / name).read_text() for name in ("armnn.fbs", "legacy.fbs")))
OLD, NEW = "20.08", "23.08"
NO_ARITHMETIC = ("StandIn", "Switch", "Merge")
# The kinds that may either embed their weights or take them through input slots.
WEIGHTS_AS_INPUTS = ("Convolution2d", "DepthwiseConvolution2d", "FullyConnected")
BIAS_AS_INPUT = (*WEIGHTS_AS_INPUTS, "Convolution3d")


def layer_table(kind: str) -> Table:
    """The schema's table for layers of this kind."""
    return SCHEMA.table(f"{kind}Layer")


def descriptor_table(kind: str) -> Table | None:
    """The schema's table for the descriptor of this kind, if it has one."""
    descriptor = layer_table(kind).fields.get("descriptor")
    return descriptor.type if descriptor and isinstance(descriptor.type, Table) else None


class ConstTensor(NamedTuple):
    """A constant tensor: its TensorInfo table, and its values in the stored shape and order."""

    info: Values
    value: Array


class Connection(NamedTuple):
    """The output slot that feeds an input slot."""

    source: int  # LayerBase.index
    output: int
    override: Values | None = None  # the slot's own TensorInfo, if it overrides the source's


@dataclass
class Record:
    """One layer of a file."""

    kind: str  # the table's name without "Layer", or a description if it is unknown
    name: bytes = b""
    index: int = 0
    inputs: list[Connection | None] = field(default_factory=list)
    outputs: list[Values] = field(default_factory=list)  # TensorInfo tables
    descriptor: Values = field(default_factory=dict)  # an Input's or Output's has its binding id
    tensors: dict[str, ConstTensor] = field(default_factory=dict)  # embedded, by field name
    known: bool = True


class Target(NamedTuple):
    """The release that a file is written for."""

    release: str
    # To work around that release's quirks, or refuse. Otherwise they only draw a warning.
    strict: bool
