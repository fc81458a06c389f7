"""The record of an imported file, from which the writer repeats whatever was not edited."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from onnx import ModelProto

from atrous.schema.formats.onnx.container import Payload
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array, Dimensions


class HasValues(Protocol):
    """A constant that may compute its values on demand."""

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
    """A file's model, and how its nodes and tensors map to the network as it was read."""

    model: ModelProto  # without the payloads
    payloads: Mapping[str, Payload]
    as_read: Network
    groups: Mapping[LayerId, Group]
    ports: Mapping[str, Port]  # for each computed tensor, a port of the same shape
    constants: Mapping[LayerId, Mapping[View, str]]
    constant_nodes: frozenset[int]  # nodes that compute constants, and became no layers
    folded: Mapping[str, HasValues]  # their outputs
    unnamed_sizes: Mapping[str, str]  # names that the reader made up, and what the file has
    misinferred: frozenset[int]  # nodes whose shapes ONNX's own inference gets wrong

    def is_unedited(self, network: Network) -> bool:
        """Whether a network still has the very layers that were read."""
        return network.layers == self.as_read.layers


def record_of(network: Network) -> FileRecord | None:
    """The record of the ONNX file that a network was read from, if it was."""
    record = network.source.origin if network.source else None
    return record if isinstance(record, FileRecord) else None


def layers_by_node_name(network: Network) -> dict[str, LayerId]:
    """The layers by the names of the file's nodes, which ONNX Runtime's profiles use."""
    if not (record := record_of(network)):
        return {}
    nodes = record.model.graph.node
    return {
        nodes[index].name: layer.id
        for layer in reversed(network.listed)
        if layer.inputs and layer.outputs and layer.id in record.groups
        for index in record.groups[layer.id].nodes
        if nodes[index].name
    }
