"""What lies under the pointer."""

from collections.abc import Collection, Sequence

from PySide6.QtCore import QPointF

from atrous.app.graph.picture import ARROW_ROOM, SMALL_PRINT_ZOOM, Picture
from atrous.app.graph.sockets import Outlet, outlets
from atrous.schema.drawing.diagram import Link
from atrous.schema.ir.graph import LayerId

_REACH = 6  # pixels around a wire or socket


class Hit:
    """A point of a picture at some zoom. From afar, only nodes can be hit."""

    def __init__(self, picture: Picture, point: QPointF, zoom: float) -> None:
        self._picture, self._point, self._zoom = picture, point, zoom
        self._geometry = geometry = picture.geometry
        self.is_near = zoom >= picture.detail_zoom
        # A node, a wire, or the name of the open block whose heading this is.
        self.item: LayerId | Link | str | None
        if self.is_near:
            found = geometry.node_at(point) or geometry.link_at(point, _REACH / zoom)
            self.item = found or geometry.heading_at(point)
        else:
            self.item = geometry.node_at(point, 3 / zoom)

    @property
    def block(self) -> str | None:
        """The block, closed or open."""
        if isinstance(self.item, int):
            return self._geometry.diagram.closed.get(self.item)
        return self.item if isinstance(self.item, str) else None

    @property
    def is_on_arrow(self) -> bool:
        """Whether it is on the arrow that opens or closes its block."""
        rect = self._geometry.block_rect(self.block) if self.block and self.is_near else None
        return rect is not None and self._point.x() < rect.left() + ARROW_ROOM

    @property
    def layers(self) -> Sequence[LayerId]:
        """The layers that it stands for. A wire stands for the one that it comes from."""
        item, picture = self.item, self._picture
        if item is None:
            return ()
        if isinstance(item, Link):
            return [item.port.layer]
        if isinstance(item, str):
            return picture.outline.members[item]
        if self._zoom >= SMALL_PRINT_ZOOM and picture.tag_rect(item).contains(self._point):
            return self._geometry.diagram.tags[item].layers
        return picture.layers_of(item)

    @property
    def outlet(self) -> Outlet | None:
        geometry, point = self._geometry, self._point
        node = geometry.node_at(point, _REACH) if self.is_near else None
        offered = [] if node is None else outlets(self._picture.network, geometry, node)
        near = (each for each in offered if (each.point - point).manhattanLength() <= 2 * _REACH)
        return next(near, None)

    def nodes_to_move(self, selected: Collection[LayerId]) -> Collection[LayerId]:
        """What a drag from here moves."""
        item = self.item
        if not self.is_near or item is None or isinstance(item, Link):
            return ()
        if isinstance(item, str):
            return {node for node, path in self._geometry.diagram.frames.items() if item in path}
        return selected if item in selected else {item}
