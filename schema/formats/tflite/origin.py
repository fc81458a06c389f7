"""Origins: the records that layers were read from, so that a save changes only what was edited."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite.container import Container
from atrous.schema.formats.tflite.records import numbers
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.operation import Role
from atrous.schema.tensors import DType, Quantization

# The records of these repeat something of their inputs' sizes.
_SIZED = (
    "Convolution2DTransposeBias",
    "DEPTHWISE_CONV_2D",
    "SCATTER_ND",
    "SPLIT",
    "TRANSPOSE_CONV",
)


@dataclass(frozen=True, eq=False)
class OperatorOrigin:
    """The ``origin`` of each layer that an operator became."""

    container: Container
    name: str
    record: Any  # an OperatorT
    fused: bool = False  # this layer was the operator's fused activation

    @property
    def code(self) -> Any:
        """The operator's OperatorCodeT."""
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

    @cached_property
    def parameter_tensors(self) -> frozenset[int]:
        """The constants that became parameters. Other operators may take them as data too."""
        found = set()
        for group in self.groups:
            read = {port for layer_id in group.layers for port in self.network[layer_id].inputs}
            for index, port in zip(numbers(group.origin.record.inputs), group.inputs, strict=True):
                if port is None or (port not in read and self._is_constant(port)):
                    found.add(index)
        return frozenset(found - {-1})

    @cached_property
    def imported_tensors(self) -> frozenset[int]:
        """The indices of the tensors that the network has."""
        return frozenset(self.tensors.values())

    def _is_constant(self, port: Port) -> bool:
        return isinstance(self.network[port.layer].op, Constant)

    def holds(self, layer: Layer) -> bool:
        """Whether the layer was read from this file, and not pasted from another."""
        origin = layer.origin
        is_tflite = isinstance(origin, OperatorOrigin | TensorOrigin)
        return is_tflite and origin.container is self.container

    def is_unedited(self, network: Network) -> bool:
        """Whether the network has the very layers that were read."""
        return dict(network.layers) == dict(self.network.layers)

    def keeps_dynamic_parameters(self, layer: Layer) -> bool:
        """Whether the layer has those that it was read with, in its operator's own form."""
        was, ports = self.as_read(layer), ports_in(layer, Role.DYNAMIC)
        return bool(was and ports and ports == ports_in(was, Role.DYNAMIC))

    def as_read(self, layer: Layer) -> Layer | None:
        """The layer before any edit; None for a new one."""
        return self.network.layers.get(layer.id)

    def resolved_as_read(self, layer: Layer) -> Resolved | None:
        """The layer that this one was read as, or that it is part of the decomposition of."""
        layer_id = self._by_origin.get((layer.origin, type(layer.op))) if _ours(layer) else None
        return None if layer_id is None else self.network.analysis.resolved.get(layer_id)

    def lost_4_bit_weights(self, layer: Layer) -> bool:
        """Whether an edit replaced an input that the file had in 4 bits, which it shows as int8."""
        was, records = self.as_read(layer), self.container.subgraph.tensors
        replaced = set(was.inputs) - set(layer.inputs) if was else ()
        indices = (self.tensors[port] for port in replaced if port and port in self.tensors)
        return any(records[index].type == schema.TensorType.INT4 for index in indices)

    def untouched(self, network: Network) -> dict[LayerId, Group]:
        """The groups whose record still holds, by layer and with their current inputs."""
        current = (self._reconnected(group, network) for group in self.groups)
        return {layer_id: group for group in current if group for layer_id in group.layers}

    @cached_property
    def _by_origin(self) -> Mapping[tuple[OperatorOrigin, type], LayerId]:
        return {(each.origin, type(each.op)): each.id for each in self.network.layers.values()}

    def _reconnected(self, group: Group, network: Network) -> Group | None:
        members, moved = set(group.layers), dict[Port, Port]()
        for layer_id in group.layers:
            old, new = self.network[layer_id], network.layers.get(layer_id)
            if new is None or new.op != old.op or _types(new) != _types(old):
                return None
            for was, now in itertools.zip_longest(old.inputs, new.inputs):
                if was is None or now is None or was.layer in members:
                    if was != now:
                        return None
                elif moved.setdefault(was, now) != now or self._differs(group, was, now, network):
                    return None
            inner = set(new.ports) - set(group.outputs)
            if any(
                use.layer not in members for port in inner for use in network.uses.get(port, ())
            ):
                return None
        for port in group.inputs:  # a computed input that no layer needed, such as an output shape
            if port and port not in moved and not self._is_constant(port):
                if port.layer not in network.layers:
                    return None
                moved[port] = port
        return replace(group, inputs=tuple(port and moved.get(port) for port in group.inputs))

    def _differs(self, group: Group, was: Port, now: Port, network: Network) -> bool:
        """Whether an input has changed in a way that the record, or its kernel, may depend on."""
        old, new = self.network.info(was), network.info(now)
        if old is None or new is None:
            return False
        resized = old.rank != new.rank or (group.origin.name in _SIZED and old.shape != new.shape)
        return resized or (old.dtype, old.quantization) != (new.dtype, new.quantization)


def file_origin(network: Network) -> FileOrigin | None:
    """The TFLite file that the network was read from, if it was."""
    origin = network.source.origin if network.source else None
    return origin if isinstance(origin, FileOrigin) else None


def _ours(layer: Layer) -> bool:
    return isinstance(layer.origin, OperatorOrigin)


def _types(layer: Layer) -> list[tuple[DType | None, Quantization | None]]:
    return [(tensor.dtype, tensor.quantization) for tensor in layer.outputs]
