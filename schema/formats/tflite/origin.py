"""What the reader remembers, so that a save changes only what was edited."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from atrous.schema.formats.tflite.container import Container
from atrous.schema.graph import Layer, LayerId, Port
from atrous.schema.network import Network


@dataclass(frozen=True, eq=False)
class OperatorOrigin:
    """The ``origin`` of each layer that an operator became."""

    container: Container
    name: str
    record: Any  # an OperatorT
    fused: bool = False  # this layer was the operator's fused activation

    @property
    def code(self) -> Any:
        return self.container.model.operatorCodes[self.record.opcodeIndex]


@dataclass(frozen=True, eq=False)
class TensorOrigin:
    """The ``origin`` of an input, a constant or a variable."""

    container: Container
    index: int


@dataclass(frozen=True, eq=False)
class Group:
    """An operator, and the layers that it became."""

    origin: OperatorOrigin
    layers: tuple[LayerId, ...]
    inputs: tuple[Port | None, ...]  # for each of the record's; None if it became a parameter
    outputs: tuple[Port, ...]


@dataclass(frozen=True, eq=False)
class FileOrigin:
    """The ``origin`` of the network's source."""

    container: Container
    network: Network  # as it was read
    groups: tuple[Group, ...]
    tensors: Mapping[Port, int]

    def as_read(self, layer: Layer) -> Layer | None:
        return self.network.layers.get(layer.id)
