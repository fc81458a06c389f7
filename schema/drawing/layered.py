"""The layered layout.

Nodes take rows by their longest path from an input. The graph is then cut into strands: chains
that are drawn as one vertical line. The heaviest is the spine. The others are packed against it
on either side, short ones first, so that long branches and shortcuts nest around them. A tensor
that is read far below gets one thin line, its trunk, which all its readers share. Trunks between
the same nodes run side by side, as one strand.

An open block has its rows to itself, so that its frame holds no other node.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from atrous.schema.analysis.scopes import shared_path
from atrous.schema.drawing.diagram import Diagram, Link, diagram_of
from atrous.schema.drawing.drawing import (
    FRAME_FOOT,
    FRAME_HEAD,
    LANE_GAP,
    NODE_GAP,
    NODE_WIDTH,
    ROW_PITCH,
    Drawing,
    Point,
)
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.operation import Role
from atrous.schema.tensors import Array


@dataclass(eq=False)
class _Strand:
    top: int
    bottom: int
    nodes: list[LayerId] = field(default_factory=list)
    lanes: list[list[Link]] = field(default_factory=list)  # the long wires down each of its lines
    neighbours: list["_Strand"] = field(default_factory=list)
    x: float = 0.0
    is_minor: bool = False  # it only computes shapes, and so goes outermost

    @property
    def span(self) -> int:
        return self.bottom - self.top


def lay_out(network: Network, diagram: Diagram | None = None) -> Drawing:
    """A drawing of the network's diagram, or of this one, in rows from inputs to outputs."""
    diagram = diagram or diagram_of(network)
    if not diagram.nodes:
        return Drawing(diagram, {}, {})
    onward = _onward_links(diagram)
    live = _fed_by_inputs(network, diagram, onward)
    rows = _rows(network, diagram, onward, live)
    strands = _cut_into_strands(network, diagram, onward, rows, live)
    strands += _add_trunks(strands, onward, rows)
    _pack(strands, rows)
    for strand in strands:
        strand.neighbours.clear()  # or they would wait for the garbage collector, with their links
    heights = _heights(diagram, rows)
    places = {node: Point(each.x, heights[rows[node]]) for each in strands for node in each.nodes}
    lanes = {
        link: strand.x + (place - (len(strand.lanes) - 1) / 2) * LANE_GAP
        for strand in strands
        for place, line in enumerate(strand.lanes)
        for link in line
    }
    for link in diagram.links:
        source, target = places[link.source], places[link.target]
        if target.y <= source.y:  # it closes a cycle
            lanes[link] = max(source.x, target.x) + (NODE_WIDTH + LANE_GAP) / 2
    return Drawing(diagram, places, lanes)


_Onward = Mapping[LayerId, list[Link]]


def _onward_links(diagram: Diagram) -> _Onward:
    """The links out of each node, in execution order, without those that close a cycle."""
    position = {node: index for index, node in enumerate(diagram.nodes)}
    onward: dict[LayerId, list[Link]] = {node: [] for node in diagram.nodes}
    for link in diagram.links:
        if position[link.source] < position[link.target]:
            onward[link.source].append(link)
    return onward


def _fed_by_inputs(network: Network, diagram: Diagram, onward: _Onward) -> set[LayerId]:
    """All nodes but constants and what is computed from them alone."""
    live: set[LayerId] = set()
    for node in diagram.nodes:
        is_derived = any(network[node].inputs) or isinstance(network[node].op, Constant)
        if node in live or not is_derived or diagram.frames:
            live.add(node)
            live.update(link.target for link in onward[node])
    return live


def _rows(
    network: Network, diagram: Diagram, onward: _Onward, live: set[LayerId]
) -> dict[LayerId, int]:
    rows, lowest, floor = dict.fromkeys(onward, 0), dict[LayerId, int](), 0
    for _, run in itertools.groupby(onward, diagram.frames.get):
        band = list(run)
        for node in band:
            rows[node] = max(rows[node], floor)
            for link in onward[node]:
                if node in live or link.target not in live:
                    rows[link.target] = max(rows[link.target], rows[node] + 1)
        floor = max(map(rows.__getitem__, band)) + 1
        lowest.update(dict.fromkeys(band, floor - 1))
    for node in reversed(rows):
        if onward[node] and (node not in live or isinstance(network[node].op, Input)):
            rows[node] = min(lowest[node], *(rows[link.target] - 1 for link in onward[node]))
    top = min(rows.values())
    return {node: row - top for node, row in rows.items()}


def _heights(diagram: Diagram, rows: Mapping[LayerId, int]) -> list[float]:
    """The upper edge of each row, with room for the frames that end and begin above it."""
    paths = {rows[node]: path for node, path in diagram.frames.items()}
    heights = [0.0]
    for row in range(max(rows.values())):
        above, below = paths.get(row, ()), paths.get(row + 1, ())
        shared = len(above) if above == below else len(shared_path([above, below]))
        room = FRAME_FOOT * (len(above) - shared) + FRAME_HEAD * (len(below) - shared)
        heights.append(heights[-1] + ROW_PITCH + room)
    return heights


def _weight(network: Network, node: LayerId) -> float:
    """How much a node draws the spine to itself: layers with weights most, shape sums least."""
    layer = network[node]
    info = network.info(layer.port())
    if info and info.value is not None:
        return 0.001
    return 4.0 if any(slot.role is Role.WEIGHT for slot in layer.op.slots) else 1.0


def _cut_into_strands(
    network: Network,
    diagram: Diagram,
    onward: _Onward,
    rows: Mapping[LayerId, int],
    live: set[LayerId],
) -> list[_Strand]:
    """Follow the heaviest way down from each node that is still free. The spine comes first."""
    weights = {node: 4.0 if node in diagram.closed else _weight(network, node) for node in onward}
    below: dict[LayerId, float] = {}
    for node in reversed(list(onward)):
        heaviest = max((below[link.target] for link in onward[node]), default=0.0)
        below[node] = weights[node] + heaviest
    free = set(onward)
    strands = []
    for first in sorted(onward, key=lambda node: (node not in live, -below[node])):
        nodes, candidates = [], [first] if first in free else []
        while candidates:
            nodes.append(max(candidates, key=below.__getitem__))
            free.remove(nodes[-1])
            candidates = [link.target for link in onward[nodes[-1]] if link.target in free]
        if nodes:
            is_minor = all(weights[node] < 1 for node in nodes)
            strands.append(_Strand(rows[first], rows[nodes[-1]], nodes, is_minor=is_minor))
    return strands


def _add_trunks(
    strands: list[_Strand], onward: _Onward, rows: Mapping[LayerId, int]
) -> list[_Strand]:
    """Give each long wire a line to run down, and tell the strands which others they touch."""
    home = {node: strand for strand in strands for node in strand.nodes}
    trunks = []
    for strand in strands:
        down_its_own = list[Link]()
        for node, following in zip(strand.nodes, [*strand.nodes[1:], None], strict=True):
            links = onward[node]
            carriers: defaultdict[Port, list[Link]] = defaultdict(list)
            own = _own_tensor(links, following, rows)
            for link in links:
                last = rows[link.target] - 1
                if last > rows[node]:
                    if link.port != own or (following is not None and last >= rows[following]):
                        carriers[link.port].append(link)
                        continue
                    down_its_own.append(link)
                    strand.bottom = max(strand.bottom, last)
                _touch(strand, home[link.target])
            alike: dict[tuple[LayerId, ...], list[list[Link]]] = {}
            for carried in carriers.values():
                alike.setdefault(tuple([link.target for link in carried]), []).append(carried)
            for targets, lanes in alike.items():
                top, bottom = rows[node] + 1, max(map(rows.__getitem__, targets)) - 1
                trunks.append(_Strand(top, bottom, lanes=lanes, is_minor=strand.is_minor))
                for other in (strand, *map(home.__getitem__, targets)):
                    _touch(trunks[-1], other)
        strand.lanes = [down_its_own]
    return trunks


def _own_tensor(
    links: list[Link], following: LayerId | None, rows: Mapping[LayerId, int]
) -> Port | None:
    """The output that carries on down a node's own strand."""
    if following is not None:
        return next(link.port for link in links if link.target == following)
    return max(links, key=lambda link: rows[link.target]).port if links else None


def _touch(one: _Strand, other: _Strand) -> None:
    if one is not other:
        one.neighbours.append(other)
        other.neighbours.append(one)


def _packing_order(strands: list[_Strand]) -> list[_Strand]:
    """The spine's neighbours, short ones first, each followed by those that hang from it."""
    spine = strands[0]
    inner = sorted(dict.fromkeys(spine.neighbours), key=lambda each: (each.span, -len(each.nodes)))
    seen = {spine, *inner}
    order = []
    for index, root in enumerate([*inner, *strands]):
        if index >= len(inner) and root in seen:
            continue
        seen.add(root)
        queue = deque([root])
        while queue:
            order.append(queue.popleft())
            fresh = [each for each in dict.fromkeys(order[-1].neighbours) if each not in seen]
            seen.update(fresh)
            queue.extend(sorted(fresh, key=lambda each: each.span))
    return sorted(order, key=lambda each: each.is_minor)


def _pack(strands: list[_Strand], rows: Mapping[LayerId, int]) -> None:
    """Push each strand against the outline of what is already there, on the left or the right."""
    spine = strands[0]
    outlines = {side: np.zeros(max(rows.values()) + 1) for side in (1, -1)}
    for outline in outlines.values():
        outline[spine.top : spine.bottom + 1] = _half_widths(spine, rows)
    sides: dict[_Strand, int] = {}
    for strand in _packing_order(strands):
        half, within = _half_widths(strand, rows), slice(strand.top, strand.bottom + 1)
        reach = {side: float((outline[within] + half).max()) for side, outline in outlines.items()}
        if strand not in sides:
            _keep_together(strand, min(reach, key=reach.__getitem__), sides, spine)
        side = sides[strand]
        outlines[side][within] = reach[side] + half
        strand.x = side * reach[side]


def _half_widths(strand: _Strand, rows: Mapping[LayerId, int]) -> Array:
    half = np.full(strand.span + 1, len(strand.lanes) * LANE_GAP / 2)
    half[[rows[node] - strand.top for node in strand.nodes]] = (NODE_WIDTH + NODE_GAP) / 2
    return half


def _keep_together(first: _Strand, side: int, sides: dict[_Strand, int], spine: _Strand) -> None:
    """Strands that touch take one side, so that no wire between them crosses the spine."""
    pending = [first]
    while pending:
        strand = pending.pop()
        if strand is not spine and strand not in sides:
            sides[strand] = side
            pending += strand.neighbours
