"""A diagram with everything in its place, and the wires that follow from that."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from atrous.schema.analysis.scopes import Path, shared_path
from atrous.schema.drawing.diagram import Diagram, Link
from atrous.schema.ir.graph import LayerId, Port

NODE_WIDTH, NODE_HEIGHT = 236.0, 40.0
ROW_PITCH = 76.0
NODE_GAP = 28.0  # between neighbours in a row
LANE_GAP = 14.0  # between wires that run side by side
STUB = 15.0  # a wire leaves its node straight, beside the tensor's shape
ARROW = 6.0
FRAME_HEAD, FRAME_FOOT, FRAME_SIDE = 22.0, 8.0, 8.0  # around the contents of an open block
_SOCKET_PITCH = 20.0

Key = TypeVar("Key", bound=Hashable)


class Point(NamedTuple):
    """A place in the drawing."""

    x: float
    y: float


Box = tuple[float, float, float, float]  # left, top, right and bottom


class Curve(NamedTuple):
    """A cubic Bézier curve."""

    start: Point
    first: Point
    second: Point
    end: Point


class Wire(NamedTuple):
    """The path of a link."""

    link: Link
    points: tuple[Point, ...]  # from the producer's lower edge to the consumer's upper edge

    def curves(self) -> Iterator[Curve]:
        """The pieces between the points. Each leaves and arrives heading down."""
        for start, end in itertools.pairwise(self.points):
            drop = end.y - start.y
            reach = 0.0 if start.x == end.x else max(drop * 0.8, min(14.0 - drop, 60.0))
            first, second = Point(start.x, start.y + reach), Point(end.x, end.y - reach)
            yield Curve(start, first, second, end)


@dataclass(frozen=True, eq=False)
class Drawing:
    """A diagram with the places of its nodes and long wires."""

    diagram: Diagram
    # The middle of each node's upper edge. Layers that an edit removed keep theirs, for undo.
    places: Mapping[LayerId, Point]
    lanes: Mapping[Link, float]  # where a wire that passes other rows runs down
    _outlets: dict[LayerId, dict[Port, float]] = field(default_factory=dict, repr=False)
    _inlets: dict[LayerId, dict[Link, float]] = field(default_factory=dict, repr=False)

    @cached_property
    def bounds(self) -> Box:
        places = [self.places[node] for node in self.diagram.nodes] or [Point(0, 0)]
        across, down = zip(*places, strict=True)
        sides = [min(across) - NODE_WIDTH / 2, max(across) + NODE_WIDTH / 2, *self.lanes.values()]
        nodes = min(sides), min(down), max(sides), max(down) + NODE_HEIGHT + STUB
        return _around([nodes, *self.frames.values()])

    @cached_property
    def frames(self) -> Mapping[str, Box]:
        """The box of each open block, outer ones first."""
        paths, boxes = self.diagram.frames, dict[str, Box]()
        contents: defaultdict[Path, list[Box]] = defaultdict(list)
        for node, path in paths.items():
            x, y = self.places[node]
            contents[path].append((x - NODE_WIDTH / 2, y, x + NODE_WIDTH / 2, y + NODE_HEIGHT + 9))
        runs: defaultdict[tuple[Path, Path], list[float]] = defaultdict(list)
        for (_, _, source, target), x in self.lanes.items():
            if source in paths and target in paths:
                runs[paths[source], paths[target]].append(x)
        for ends, across in runs.items():
            if path := shared_path(ends):  # a wire makes it wider, but no higher
                contents[path].append((min(across), math.inf, max(across), -math.inf))
        for depth in range(max(map(len, contents), default=0), 0, -1):
            for path in [each for each in contents if len(each) == depth]:
                left, top, right, bottom = _around(contents[path])
                box = left - FRAME_SIDE, top - FRAME_HEAD, right + FRAME_SIDE, bottom + FRAME_FOOT
                boxes[path[-1]] = box
                contents[path[:-1]].append(box)
        return dict(reversed(boxes.items()))

    @property
    def wires(self) -> tuple[Wire, ...]:
        return tuple(map(self.wire, self.diagram.links))

    def wire(self, link: Link) -> Wire:
        """Worked out when asked for, since a view shows few of them."""
        outlet, inlet = self._outlets_of(link.source)[link.port], self._inlets_of(link.target)[link]
        source, target = self.places[link.source], self.places[link.target]
        start = Point(source.x + outlet, source.y + NODE_HEIGHT)
        end = Point(target.x + inlet, target.y)
        lane = self.lanes.get(link)
        if start.x == end.x and lane in (None, start.x) and start.y < end.y:
            return Wire(link, (start, end))
        stub = STUB if lane is not None or end.y - start.y > STUB + ARROW else 0.0
        points = [start, Point(start.x, start.y + stub)]
        if lane is not None:
            points.append(Point(lane, source.y + ROW_PITCH - ARROW))
            points.append(Point(lane, target.y - ROW_PITCH + NODE_HEIGHT + ARROW))
        return Wire(link, (*points, Point(end.x, end.y - ARROW), end))

    def _outlets_of(self, node: LayerId) -> dict[Port, float]:
        if node not in self._outlets:
            headings: dict[Port, float] = {}
            for link in self.diagram.leaving[node]:
                heading = self.lanes.get(link, self.places[link.target].x) - self.places[node].x
                headings[link.port] = min(headings.get(link.port, heading), heading, key=abs)
            self._outlets[node] = _spread(headings)
        return self._outlets[node]

    def _inlets_of(self, node: LayerId) -> dict[Link, float]:
        if node not in self._inlets:
            headings = {
                link: self.lanes.get(link, self.places[link.source].x) - self.places[node].x
                for link in self.diagram.arriving[node]
            }
            self._inlets[node] = _spread(headings)
        return self._inlets[node]


def _around(boxes: Iterable[Box]) -> Box:
    left, top, right, bottom = zip(*boxes, strict=True)
    return min(left), min(top), max(right), max(bottom)


def _spread(headings: Mapping[Key, float]) -> dict[Key, float]:
    """Offsets along a node's edge, in the order of the headings, a straight wire in the middle."""
    if len(headings) == 1:
        return dict.fromkeys(headings, 0.0)
    order: Sequence[Key] = sorted(headings, key=headings.__getitem__)
    straight = [index for index, key in enumerate(order) if headings[key] == 0]
    middle = straight[0] if straight else (len(order) - 1) / 2
    pitch = min(_SOCKET_PITCH, (NODE_WIDTH / 2 - 12) / max(middle, len(order) - 1 - middle))
    return {key: (index - middle) * pitch for index, key in enumerate(order)}
