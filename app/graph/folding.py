"""Which blocks are closed. The graph and the layer list share it."""

from collections.abc import Iterable, Sequence

from PySide6.QtCore import QObject, Signal

from atrous.schema.drawing.outline import Outline
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


class Folding(QObject):
    """The outline of the network on show, and the names of its closed blocks."""

    changed = Signal(object)  # the name of the block to keep in its place, or None

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.outline = Outline(Network(), merged=True)
        self.closed = frozenset[str]()

    def toggle(self, name: str) -> None:
        self._set(self.closed ^ {name}, name)

    def open(self, names: Sequence[str]) -> None:
        self._set(self.closed.difference(names), names[0] if names else None)

    def open_all(self) -> None:
        self._set(frozenset(), None)

    def close_all(self) -> None:
        self._set(frozenset(self.outline.members), None)

    def reveal(self, layers: Iterable[LayerId]) -> None:
        """Open the way to these layers, if they are those of one node."""
        nodes = set(map(self.outline.whole.node_for, layers))
        if len(nodes) == 1:
            self.open([name for name in self.outline.path_to(nodes.pop()) if name in self.closed])

    def _set(self, closed: frozenset[str], anchor: str | None) -> None:
        if closed != self.closed:
            self.closed = closed
            self.changed.emit(anchor)
