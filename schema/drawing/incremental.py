"""Following an edit without moving anything: new layers and wires take the nearest free space."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from atrous.schema.drawing.diagram import Diagram, Link, diagram_of
from atrous.schema.drawing.drawing import (
    LANE_GAP,
    NODE_GAP,
    NODE_HEIGHT,
    NODE_WIDTH,
    ROW_PITCH,
    Drawing,
    Point,
)
from atrous.schema.drawing.layered import lay_out
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_MOST_NEW_NODES = 200  # past this, a fresh layout reads better than so many detours
_HALF_ROOM = (NODE_WIDTH + NODE_GAP) / 2


def follow_edit(
    drawing: Drawing, network: Network, near: Point | None = None, diagram: Diagram | None = None
) -> Drawing:
    """The drawing of an edited network. A new layer with no connections goes ``near`` a point."""
    diagram = diagram or diagram_of(network)
    if diagram == drawing.diagram:
        return drawing
    kept = set(drawing.diagram.nodes).intersection(diagram.nodes)
    if not kept or sum(node not in drawing.places for node in diagram.nodes) > _MOST_NEW_NODES:
        return lay_out(network, diagram)
    places = dict(drawing.places)
    links, earlier, lanes = set(diagram.links), set(drawing.diagram.links), dict(drawing.lanes)
    for link in earlier - links:
        lanes.pop(link, None)
    space = _Space([places[node] for node in kept], lanes, places)
    _place_new_nodes(diagram, kept, places, space, near or Point(0, 0))
    return _route(Drawing(diagram, places, lanes), links - earlier, space)


def move_nodes(drawing: Drawing, nodes: Collection[LayerId], by: Point) -> Drawing:
    """The drawing with these nodes moved, and their wires routed anew."""
    diagram, places = drawing.diagram, dict(drawing.places)
    places.update({node: Point(places[node].x + by.x, places[node].y + by.y) for node in nodes})
    loose = {link for link in diagram.links if link.source in nodes or link.target in nodes}
    lanes = {link: x for link, x in drawing.lanes.items() if link not in loose}
    for link in [each for each in loose if each.source in nodes and each.target in nodes]:
        loose.remove(link)
        if link in drawing.lanes:
            lanes[link] = drawing.lanes[link] + by.x
    space = _Space(map(places.__getitem__, diagram.nodes), lanes, places)
    return _route(Drawing(diagram, places, lanes), loose, space)


def _route(drawing: Drawing, links: Collection[Link], space: "_Space") -> Drawing:
    """Give a lane to each of these links that passes other rows."""
    places, lanes = drawing.places, dict(drawing.lanes)
    sources = {link.source for link in links}
    trunks = {link.port: x for link, x in lanes.items() if link.source in sources}
    for link in sorted(links):
        source, target = places[link.source], places[link.target]
        if not 0 < target.y - source.y < ROW_PITCH + NODE_HEIGHT:
            lane = space.take_lane(source, target, trunks.get(link.port))
            lanes[link] = trunks[link.port] = lane
    return Drawing(drawing.diagram, places, lanes)


def _place_new_nodes(
    diagram: Diagram, kept: set[LayerId], places: dict[LayerId, Point], space: "_Space", near: Point
) -> None:
    placed = set(kept)
    new = [node for node in diagram.nodes if node not in kept]
    # Those that undo brings back go first, and constants last, once their consumers have a place.
    for node in sorted(new, key=lambda node: (node not in places, not diagram.arriving[node])):
        above = [places[x.source] for x in diagram.arriving[node] if x.source in placed]
        below = [places[x.target] for x in diagram.leaving[node] if x.target in placed]
        places[node] = space.take_place(places.get(node) or _wanted_place(above, below, near))
        placed.add(node)


def _wanted_place(above: list[Point], below: list[Point], near: Point) -> Point:
    producer = max(above, key=lambda place: place.y, default=None)
    consumer = min(below, key=lambda place: place.y, default=None)
    if producer and consumer:
        drop = (consumer.y - producer.y) / 2
        return Point(producer.x, producer.y + (min(drop, ROW_PITCH) if drop > 0 else ROW_PITCH))
    if producer:
        return Point(producer.x, producer.y + ROW_PITCH)
    if consumer:
        return Point(consumer.x, consumer.y - ROW_PITCH)
    return Point(near.x, round(near.y / ROW_PITCH) * ROW_PITCH)


class _Space:
    """What nodes and long wires cover, as rows of left, top, right and bottom."""

    def __init__(
        self, nodes: Iterable[Point], lanes: Mapping[Link, float], places: Mapping[LayerId, Point]
    ) -> None:
        above = np.array([places[link.source].y for link in lanes])
        below = np.array([places[link.target].y for link in lanes])
        runs = _runs(np.fromiter(lanes.values(), float), above, below)
        self._covered = np.vstack([_boxes(nodes), runs])

    def take_place(self, wanted: Point) -> Point:
        level = self._level_with(_boxes([wanted]))
        options = itertools.chain([wanted.x], _beside(level, wanted.x, _HALF_ROOM))
        place = Point(next(x for x in options if _clear(level, x, _HALF_ROOM)), wanted.y)
        self._covered = np.vstack([self._covered, _boxes([place])])
        return place

    def take_lane(self, source: Point, target: Point, trunk: float | None) -> float:
        level = self._level_with(_runs(0, source.y, target.y))
        if trunk is not None and _clear(level[level[:, 0] != trunk - LANE_GAP / 2], trunk, 1):
            lane = trunk
        else:
            options = itertools.chain([source.x, target.x], _beside(level, source.x, LANE_GAP / 2))
            lane = next(x for x in options if _clear(level, x, LANE_GAP / 2))
        self._covered = np.vstack([self._covered, _runs(lane, source.y, target.y)])
        return lane

    def _level_with(self, box: Array) -> Array:
        _, top, _, bottom = box.ravel()
        level: Array = self._covered[(self._covered[:, 1] < bottom) & (self._covered[:, 3] > top)]
        return level


def _boxes(places: Iterable[Point]) -> Array:
    x, y = np.fromiter(itertools.chain.from_iterable(places), float).reshape(-1, 2).T
    return np.column_stack([x - _HALF_ROOM, y - 4, x + _HALF_ROOM, y + NODE_HEIGHT + 4])


def _runs(x: Array | float, source: Array | float, target: Array | float) -> Array:
    """The boxes of the lanes at ``x``, between nodes at these heights."""
    downwards = np.array([source + ROW_PITCH, target - ROW_PITCH + NODE_HEIGHT])
    ends = np.where(target > source, downwards, np.array([target, source + NODE_HEIGHT]))
    return np.column_stack([x - LANE_GAP / 2, ends.min(0), x + LANE_GAP / 2, ends.max(0)])


def _clear(level: Array, x: float, half: float) -> bool:
    return not ((level[:, 0] < x + half - 0.01) & (level[:, 2] > x - half + 0.01)).any()


def _beside(level: Array, x: float, half: float) -> Iterator[float]:
    """Positions that touch something on this level, nearest first. The outermost are free."""
    options = {*(level[:, 2] + half).tolist(), *(level[:, 0] - half).tolist()}
    yield from sorted(options, key=lambda option: (abs(option - x), -option))
