"""Where nodes stand: as a model opens, and after the user has dragged them."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from atrous.app.graph.geometry import Geometry
from atrous.schema.drawing.diagram import Diagram
from atrous.schema.drawing.drawing import Drawing, Point
from atrous.schema.drawing.incremental import move_nodes
from atrous.schema.drawing.layered import lay_out
from atrous.schema.drawing.outline import Outline
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


class Opening(NamedTuple):
    """How a network is first shown."""

    outline: Outline
    closed: frozenset[str]
    geometry: Geometry


def opening_of(network: Network, *, merged: bool = True) -> Opening:
    outline = Outline(network, merged=merged)
    closed = outline.closed_at_first()
    _ = outline.members, outline.tree.kinds  # derived here, which may be on a worker
    return Opening(outline, closed, Geometry(lay_out(network, outline.diagram(closed))))


class Dragged:
    """How far the user has moved nodes and blocks from where the layout puts them."""

    def __init__(self) -> None:
        self._offsets: defaultdict[LayerId | str, list[Point]] = defaultdict(list)

    def move(self, drawing: Drawing, nodes: Collection[LayerId], by: Point) -> Drawing:
        """The drawing with these nodes moved. A whole block stays moved, open or closed."""
        diagram = drawing.diagram
        broken = {
            name for node, path in diagram.frames.items() if node not in nodes for name in path
        }
        for key in {next(x for x in _holders(diagram, node) if x not in broken) for node in nodes}:
            self._offsets[key].append(by)
        return move_nodes(drawing, nodes, by)

    def replay(self, drawing: Drawing) -> Drawing:
        """A fresh layout, with the same moves made in it."""
        diagram, moves = drawing.diagram, defaultdict[Point, set[LayerId]](set)
        for node in diagram.nodes if self._offsets else ():
            steps = [by for each in _holders(diagram, node) for by in self._offsets.get(each, ())]
            if any(offset := Point(sum(by.x for by in steps), sum(by.y for by in steps))):
                moves[offset].add(node)
        for offset, nodes in moves.items():
            drawing = move_nodes(drawing, nodes, offset)
        return drawing


def _holders(diagram: Diagram, node: LayerId) -> list[LayerId | str]:
    """The open blocks around a node, from the outermost; then the node, or the block that it is."""
    return [*diagram.frames.get(node, ()), diagram.closed.get(node, node)]
