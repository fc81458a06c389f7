"""What the reader keeps of a file, so that the writer can repeat whatever was not edited."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from onnx import ModelProto

from atrous.schema.formats.onnx.container import Payload
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array, Dimensions


class HasValues(Protocol):
    @property
    def values(self) -> Array: ...


class View(NamedTuple):
    """How a Constant layer stands for one of the file's constants.

    ONNX's tensor is ``value.transpose(order)``, dequantized if ``real``, and without the height
    that a 1-D convolution's weights gain if ``flat``.
    """

    order: Dimensions | None = None
    real: bool = False
    flat: bool = False


@dataclass(eq=False)
class Group:
    """Nodes of the file, by index, and the layers that they became together.

    A DequantizeLinear that became a tensor's quantization is in the group of each of its readers.
    """

    nodes: set[int] = field(default_factory=set)
    layers: list[LayerId] = field(default_factory=list)
    sized: bool = False  # the nodes and the layers only agree on inputs of the shapes as read


@dataclass(frozen=True, eq=False)
class FileRecord:
    model: ModelProto  # without the payloads
    payloads: Mapping[str, Payload]
    as_read: Network
    groups: Mapping[LayerId, Group]
    ports: Mapping[str, Port]  # for each computed tensor, a port of the same shape
    constants: Mapping[LayerId, Mapping[View, str]]
    constant_nodes: frozenset[int]  # nodes that compute constants, and became no layers
    folded: Mapping[str, HasValues]  # their outputs
    unnamed_sizes: Mapping[str, str]  # symbols that the reader made up, and the file's names
