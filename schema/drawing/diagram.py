"""The nodes and connections that a picture shows. One node may stand for several layers."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from atrous.schema.analysis.blocks import auxiliary_layers
from atrous.schema.analysis.scopes import Path
from atrous.schema.analysis.structure import HEAVY, variant
from atrous.schema.ir.graph import Layer, LayerId, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.layers.operation import Role
from atrous.schema.passes.recognize import Composite, Kind, composites

_ACTIVATIONS = (Kind.SILU, Kind.GELU, Kind.HARD_SWISH)


class Link(NamedTuple):
    """A connection from a tensor to an input slot, and the nodes that stand for its two ends."""

    port: Port
    use: Use
    source: LayerId
    target: LayerId


class Merged(NamedTuple):
    """Layers that are drawn as one node, or as one tag."""

    layers: tuple[LayerId, ...]
    kind: Kind | None  # None for a single layer


@dataclass(frozen=True)
class Diagram:
    """The nodes and links of a network's picture, without their places.

    A node has the identity of one of the layers that it stands for.
    """

    nodes: tuple[LayerId, ...]  # in execution order; those of an open block come together
    links: tuple[Link, ...]
    hosts: Mapping[LayerId, LayerId]  # for each layer with no node, the one that stands for it
    is_merged: bool = False
    composites: Mapping[LayerId, Merged] = field(default_factory=dict)
    tags: Mapping[LayerId, Merged] = field(default_factory=dict)  # the activation after a node
    bundles: Collection[Link] = frozenset()  # these stand for several uses of their tensor
    covers: Mapping[LayerId, LayerId] = field(default_factory=dict)  # as `hosts`, for closed blocks
    closed: Mapping[LayerId, str] = field(default_factory=dict)  # the block that a node is
    frames: Mapping[LayerId, Path] = field(default_factory=dict)  # the open blocks around a node

    def node_for(self, layer_id: LayerId) -> LayerId:
        node = self.hosts.get(layer_id, layer_id)
        return self.covers.get(node, node)

    def result_of(self, node: LayerId) -> LayerId:
        """The layer whose outputs are the node's."""
        return self.tags[node].layers[-1] if node in self.tags else node

    @cached_property
    def leaving(self) -> Mapping[LayerId, list[Link]]:
        links: dict[LayerId, list[Link]] = {node: [] for node in self.nodes}
        for link in self.links:
            links[link.source].append(link)
        return links

    @cached_property
    def arriving(self) -> Mapping[LayerId, list[Link]]:
        links: dict[LayerId, list[Link]] = {node: [] for node in self.nodes}
        for link in self.links:
            links[link.target].append(link)
        return links


def connected_alike(first: Network, second: Network) -> bool:
    """A quick way to know that two networks have the same diagram."""
    return len(first.layers) == len(second.layers) and all(
        old is new or (_outline(old) == _outline(new) and not isinstance(new.op, Constant))
        for old, new in zip(first.layers.values(), second.layers.values(), strict=True)
    )


def _outline(layer: Layer) -> tuple[object, ...]:
    return layer.id, layer.inputs, type(layer.op), variant(layer.op)


def diagram_of(network: Network, *, merged: bool = False) -> Diagram:
    """The diagram of a network. Weights fold into the layer that uses them.

    If ``merged``, so do computed constants and shape arithmetic; a composite is one node, and an
    activation is a tag on the convolution or dense layer before it.
    """
    auxiliary = auxiliary_layers(network) if merged else constant_layers(network)
    wholes = _composites(network, auxiliary) if merged else {}
    owners = {layer: node for node, whole in wholes.items() for layer in whole.layers[:-1]}
    tags = dict(_tags(network, wholes, owners, auxiliary)) if merged else {}
    for node, tag in tags.items():
        wholes.pop(tag.layers[-1], None)
        owners.update(dict.fromkeys(tag.layers, node))
    hosts = dict(owners)
    for layer in reversed(network.order):
        if layer.id in auxiliary and (host := _host(network, layer, hosts, merged=merged)):
            hosts[layer.id] = host
    every_link = (
        link if source == link.source and target == link.target else Link(*link[:2], source, target)
        for layer in network.order
        if (target := owners.get(layer.id, layer.id)) not in hosts
        for link in _links_into(layer)
        if (source := owners.get(link.source, link.source)) not in hosts
        if link.source in network.layers and (source != target or link.source == layer.id)
    )
    links, bundles = bundle(every_link, wholes)
    nodes = tuple(layer.id for layer in network.order if layer.id not in hosts)
    return Diagram(nodes, links, hosts, merged, wholes, tags, bundles)


_links: WeakKeyDictionary[Layer, list[Link]] = WeakKeyDictionary()


def _links_into(layer: Layer) -> Sequence[Link]:
    """Its links where nothing is merged. The diagrams before and after an edit share them."""
    if (links := _links.get(layer)) is None:
        links = _links[layer] = [Link(port, use, port.layer, layer.id) for port, use in layer.reads]
    return links


def bundle(
    links: Iterable[Link], groups: Collection[LayerId]
) -> tuple[tuple[Link, ...], set[Link]]:
    """The links, with one for each tensor that enters a group; and those that stand for several."""
    kept, bundles = list[Link](), set[Link]()
    firsts: dict[tuple[Port, LayerId], Link] = {}
    for link in links:
        first = firsts.setdefault((link.port, link.target), link) if link.target in groups else link
        if first is link:
            kept.append(link)
        else:
            bundles.add(first)
    return tuple(kept), bundles


def _composites(network: Network, auxiliary: set[LayerId]) -> dict[LayerId, Merged]:
    """By their last layers. Nothing is recognized behind an error, so those from before it stay."""
    earlier = network.lineage.last_valid if network.has_errors else None

    def is_intact(composite: Composite) -> bool:
        return not earlier or all(
            layer in network.layers and _outline(network[layer]) == _outline(earlier[layer])
            for layer in composite.layers
        )

    return {
        each.layers[-1]: Merged(each.layers, each.kind)
        for each in composites(earlier or network)
        if is_intact(each) and auxiliary.isdisjoint(each.layers)
    }


def _tags(
    network: Network,
    wholes: Mapping[LayerId, Merged],
    owners: Mapping[LayerId, LayerId],
    auxiliary: set[LayerId],
) -> Iterator[tuple[LayerId, Merged]]:
    """The layers with weights whose result only an activation reads, each with that activation."""
    for layer in network.order:
        if layer.id in auxiliary or layer.op.category not in HEAVY or len(layer.outputs) != 1:
            continue
        readers = {owners.get(use.layer, use.layer) for use in network.readers(layer.port())}
        if len(readers) != 1 or layer.id in wholes or layer.id in owners:
            continue
        (reader,) = readers
        if reader in wholes:
            if wholes[reader].kind in _ACTIVATIONS:
                yield layer.id, wholes[reader]
        elif isinstance(network[reader].op, Activation):
            yield layer.id, Merged((reader,), None)


def _host(
    network: Network, layer: Layer, hosts: Mapping[LayerId, LayerId], *, merged: bool
) -> LayerId | None:
    """The node that an auxiliary layer folds into, unless it needs its own."""
    host = None
    for port in layer.ports:
        for reader, slot in network.uses.get(port, ()):
            op = network.layers[reader].op
            is_data = layer.inputs and not merged and op.slot(slot).role is Role.DATA
            if (is_data or isinstance(op, Output)) and reader not in hosts:
                return None
            host = host or hosts.get(reader, reader)
    return host
