"""The layers and connections that a picture shows. Weights fold into the layer that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from atrous.schema.graph import Layer, LayerId, Port, Use
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.layers.operation import Role
from atrous.schema.network import Network


class Link(NamedTuple):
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
    nodes: tuple[LayerId, ...]  # in execution order
    links: tuple[Link, ...]  # in the order of their targets
    hosts: Mapping[LayerId, LayerId]  # for each folded layer, the node that stands for it

    def node_for(self, layer_id: LayerId) -> LayerId:
        return self.hosts.get(layer_id, layer_id)


def diagram_of(network: Network) -> Diagram:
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
        first = layer.input(0)
        if isinstance(layer.op, Constant) or (
            first
            and first.layer in fixed
            and all(port.layer in fixed for port in layer.inputs if port)
        ):
            fixed[layer.id] = layer
    hosts: dict[LayerId, LayerId] = {}
    for layer in reversed(fixed.values()):
        uses = [use for port in layer.ports for use in network.uses.get(port, ())]
        if uses and all(use.layer in hosts or _absorbs(network, use, layer) for use in uses):
            hosts[layer.id] = hosts.get(uses[0].layer, uses[0].layer)
    return hosts


def _absorbs(network: Network, use: Use, producer: Layer) -> bool:
    reader = network[use.layer].op
    if isinstance(producer.op, Constant):
        return not isinstance(reader, Output)
    return reader.slot(use.slot).role is not Role.DATA
