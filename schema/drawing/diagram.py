"""The layers and connections that a picture shows. Weights fold into the layer that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from atrous.schema.ir.graph import Layer, LayerId, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.layers.operation import Role


class Link(NamedTuple):
    """A connection from a tensor to an input slot."""

    port: Port
    use: Use

    @property
    def source(self) -> LayerId:
        return self.port.layer

    @property
    def target(self) -> LayerId:
        return self.use.layer


@dataclass(frozen=True)
class Diagram:
    """The nodes and links of a network's picture, without their places."""

    nodes: tuple[LayerId, ...]  # in execution order
    links: tuple[Link, ...]  # in the order of their targets
    hosts: Mapping[LayerId, LayerId]  # for each folded layer, the node that stands for it

    def node_for(self, layer_id: LayerId) -> LayerId:
        return self.hosts.get(layer_id, layer_id)

    @cached_property
    def leaving(self) -> Mapping[LayerId, list[Link]]:
        links: dict[LayerId, list[Link]] = {node: [] for node in self.nodes}
        for link in self.links:
            links[link.port.layer].append(link)
        return links

    @cached_property
    def arriving(self) -> Mapping[LayerId, list[Link]]:
        links: dict[LayerId, list[Link]] = {node: [] for node in self.nodes}
        for link in self.links:
            links[link.use.layer].append(link)
        return links


def connected_alike(first: Network, second: Network) -> bool:
    """A quick way to know that two networks have the same diagram."""
    return len(first.layers) == len(second.layers) and all(
        old is new or (old.id, old.inputs, type(old.op)) == (new.id, new.inputs, type(new.op))
        for old, new in zip(first.layers.values(), second.layers.values(), strict=True)
    )


def diagram_of(network: Network) -> Diagram:
    """The diagram of a network."""
    hosts = _folded_layers(network)
    shown = [layer for layer in network.order if layer.id not in hosts]
    links = (
        Link(port, Use(layer.id, slot))
        for layer in shown
        for slot, port in enumerate(layer.inputs)
        if port and port.layer not in hosts and port.layer in network.layers
    )
    return Diagram(tuple(layer.id for layer in shown), tuple(links), hosts)


def _folded_layers(network: Network) -> dict[LayerId, LayerId]:
    """Constants that some layer computes with, and the chains that only prepare weights."""
    fixed: dict[LayerId, Layer] = {}
    for layer in network.order:
        first = layer.inputs[0] if layer.inputs else None
        if first is None:
            if isinstance(layer.op, Constant):
                fixed[layer.id] = layer
        elif first.layer in fixed and all(port.layer in fixed for port in layer.inputs if port):
            fixed[layer.id] = layer
    hosts: dict[LayerId, LayerId] = {}
    for layer in reversed(fixed.values()):
        if host := _host(network, layer, hosts):
            hosts[layer.id] = host
    return hosts


def _host(network: Network, layer: Layer, hosts: Mapping[LayerId, LayerId]) -> LayerId | None:
    host = None
    for output in range(len(layer.outputs)):
        for reader, slot in network.uses.get(Port(layer.id, output), ()):
            op = network.layers[reader].op
            needs_node = op.slot(slot).role is Role.DATA if layer.inputs else isinstance(op, Output)
            if needs_node and reader not in hosts:
                return None
            host = host or hosts.get(reader, reader)
    return host
