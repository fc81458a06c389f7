"""What the rest of a network asks of each axis: which sizes must match, and which must stay."""

from collections import defaultdict
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple
from weakref import WeakKeyDictionary

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.lineage import independent_layers
from atrous.schema.ir.network import Network
from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.operation import AlongAxis, Elementwise, Role, shapes_of
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reshaping import Reshaping
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Fill, Range


class Need(IntFlag):
    """What later layers do with an axis. The higher, the less its size can change."""

    NONE = 0
    RESIZED = auto()  # a Resize brings it to a fixed size
    MIXED = auto()  # its positions are related to each other, so it holds no batch
    TABLE = auto()  # a constant has an entry for each position
    WEIGHTS = auto()  # trained weights have


class _Author(IntEnum):
    """What sets the size of an axis. Where two axes must match, the later kind gives way."""

    ARITHMETIC = auto()
    POOL = auto()
    RESHAPE = auto()
    RESIZE_FACTOR = auto()
    RESIZE = auto()
    PARAMETER = auto()
    FURTHER_INPUT = auto()
    CONSTANT = auto()


class _Edge(NamedTuple):
    source: Axis
    target: Axis | None
    map: AxisMap
    is_tie: bool  # both ends have the same size, at every size of the input


class Constraints:
    """The constraints on the axes of a network, from one pass forwards and one backwards."""

    def __init__(self, network: Network) -> None:
        self.constants = independent_layers(network)
        self.partners: dict[Axis, Axis] = {}  # an axis that this one is joined to, and gives way to
        self.needs: defaultdict[Axis, Need] = defaultdict(lambda: Need.NONE)
        self.blocks: dict[Axis, int] = {}  # the length of the blocks into which it is cut
        self.precedence: dict[Axis, tuple[_Author, int]] = {}
        sizes = {each.id: network.info(each.port()) for each in network.input_layers}
        main = max(sizes, key=lambda key: info.size if (info := sizes[key]) else 0, default=None)
        edges = [(layer, _edges(network, layer)) for layer in network.order]
        for place, (layer, own) in enumerate(edges):
            if layer.id in self.constants:
                continue
            further = isinstance(layer.op, Input) and layer.id != main
            self._rank(network, layer, own, place, _Author.FURTHER_INPUT if further else None)
        for layer, own in reversed(edges):
            self._match(own)
            self._pass_blocks(own)
            self._pass_needs(network, layer, own)

    def rank_of(self, axis: Axis) -> tuple[_Author, int]:
        """Lower for the axis whose size prevails in a join."""
        return self.precedence.get(axis, (_Author.CONSTANT, 0))

    def _rank(
        self, network: Network, layer: Layer, edges: list[_Edge], place: int, author: _Author | None
    ) -> None:
        authors = {each.target: _author(layer, each.map) for each in edges}
        for each in edges:
            if each.is_tie and each.target:
                rank = self.rank_of(each.source)
                self.precedence[each.target] = min(rank, self.precedence.get(each.target, rank))
        for port in layer.ports:
            info = network.info(port)
            for axis in (Axis(port, number) for number in range(info.rank if info else 0)):
                own = author or authors.get(axis, _Author.ARITHMETIC)
                self.precedence.setdefault(axis, (own, place))

    def _match(self, edges: list[_Edge]) -> None:
        joined = defaultdict[Axis, list[Axis]](list)
        for each in edges:
            if each.is_tie and each.target:
                joined[each.target].append(each.source)
        for target, sources in joined.items():
            leader = min(sources, key=self.rank_of)
            for source in sources:
                if self.rank_of(leader) < self.rank_of(source):
                    self.partners[source] = leader
                elif target in self.partners:
                    self.partners[source] = self.partners[target]
            # A Resize gives way after all to an earlier crop or pad, if it is computed from that.
            author, place = self.rank_of(leader)
            for source in sources if author >= _Author.RESIZE_FACTOR else ():
                other, earlier = self.rank_of(source)
                if other <= _Author.PARAMETER and earlier < place:
                    self.partners[leader] = source

    def _pass_blocks(self, edges: list[_Edge]) -> None:
        """A map keeps its blocks through slices and Concats, by which windows are shifted."""
        for source, target, each, is_tie in edges:
            is_cut = each.effect in (Effect.PIECE, Effect.SHIFTED) and each.step == 1
            if target and target in self.blocks and (is_tie or is_cut):
                self.blocks[source] = self.blocks[target]

    def _pass_needs(self, network: Network, layer: Layer, edges: list[_Edge]) -> None:
        fixed = [each for each in edges if each.source.port.layer in self.constants]
        by_target: dict[Axis | None, Need] = {}
        for each in fixed:
            if each.map.effect is Effect.CONTRACTED or each.is_tie:
                is_table = each.is_tie and layer.op.slot(each.map.slot).role is Role.DATA
                by_target[each.target] = Need.TABLE if is_table else Need.WEIGHTS | Need.MIXED
        pieces = defaultdict[Axis, list[Axis]](list)
        for source, target, (_, _, effect, *_), _ in edges:
            need = by_target.get(target, Need.NONE)
            if effect is Effect.RESHAPED and target:
                pieces[source].append(target)
            elif effect is Effect.INTERPOLATED:
                need |= Need.RESIZED if _author(layer, None) is _Author.RESIZE else Need.NONE
            elif effect is Effect.REDUCED:
                continue
            elif target:
                need |= self.needs[target]
            if effect in (Effect.MIXED, Effect.CONTRACTED):
                need |= Need.MIXED
            self.needs[source] |= need
        outermost = {targets[0]: source for source, targets in reversed(pieces.items())}
        for source, targets in pieces.items():
            common = ~Need.RESIZED
            if outermost.get(targets[0]) == source:  # a batch before it could be split off
                common &= ~Need.MIXED
            for target in targets:
                common &= self.needs[target]
            self.needs[source] |= common
            if len(targets) > 1:
                last = targets[-1]
                self.blocks[source] = network.analysis.tensors[last.port].shape[last.number]


_known: WeakKeyDictionary[Network, Constraints] = WeakKeyDictionary()


def constraints_of(network: Network) -> Constraints:
    """The constraints of a network, which are worked out once."""
    if network not in _known:
        _known[network] = Constraints(network)
    return _known[network]


def _author(layer: Layer, edge: AxisMap | None) -> _Author:
    op = layer.op
    if isinstance(op, Resize):
        return _Author.RESIZE_FACTOR if any(op.scale) or layer.input(2) else _Author.RESIZE
    if isinstance(op, Pooling):
        return _Author.POOL
    if isinstance(op, Reshaping):
        return _Author.RESHAPE
    by_parameter = edge and edge.effect in (Effect.SHIFTED, Effect.REPEATED)
    return _Author.PARAMETER if by_parameter or isinstance(op, Fill | Range) else _Author.ARITHMETIC


def _edges(network: Network, layer: Layer) -> list[_Edge]:
    resolved = network.resolved(layer.id)
    if resolved is None:
        return _edges_of_broken_join(network, layer)
    inputs, outputs, edges = shapes_of(resolved.inputs), shapes_of(resolved.outputs), []
    for each in resolved.op.axis_maps(inputs, outputs):
        if (port := layer.input(each.slot)) is None:
            continue
        size, target, is_tie = inputs[each.slot][each.source], None, False
        if each.target is not None:
            target = Axis(layer.port(each.output), each.target)
            broadcasts = size == 1 and len(inputs) > 1 and isinstance(layer.op, Elementwise)
            is_tie = keeps_size(each, size, outputs[each.output][each.target]) and not broadcasts
        edges.append(_Edge(Axis(port, each.source), target, each, is_tie))
    return edges


def keeps_size(edge: AxisMap, before: int, after: int) -> bool:
    """Whether an axis that has these sizes at the ends of an edge keeps any size along it."""
    follows = edge.effect in (Effect.KEPT, Effect.MIXED, Effect.WINDOW, Effect.UPSAMPLED)
    return follows and before == after and edge.step == 1


def _edges_of_broken_join(network: Network, layer: Layer) -> list[_Edge]:
    op = layer.op
    known = {port: info for port in layer.inputs if port and (info := network.info(port))}
    if not op.joins_inputs or len({info.rank for info in known.values()}) != 1:
        return []
    return [
        _Edge(Axis(port, axis), Axis(layer.port(), axis), AxisMap(axis, axis), True)
        for port, info in known.items()
        for axis, size in enumerate(info.shape)
        if size > 1 and not (isinstance(op, AlongAxis) and op.axis % info.rank == axis)
    ]
