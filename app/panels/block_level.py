"""One level of the tree of blocks, for a panel that goes into them and out again."""

from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QToolButton

from atrous.app import units
from atrous.app.document import Document
from atrous.app.widgets import without_mnemonics
from atrous.schema import LayerId, Network
from atrous.schema.analysis.blocks import Block, block_tree


class Part(NamedTuple):
    """A block, or a layer that is in none at this level."""

    layers: tuple[LayerId, ...]
    block: Block | None

    @property
    def title(self) -> str:
        """A block's name, with a sign that it opens."""
        return f"{self.block.title} ▸" if self.block else ""


class BlockLevel(QToolButton):
    """The block that a panel shows the inside of, as the button that leaves it."""

    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.path: tuple[str, ...] = ()
        self.setToolTip("Go out of this block")
        self.setAutoRaise(True)
        self.clicked.connect(lambda: self._go(self.path[:-1]))
        document.opened.connect(self.leave_all)

    def enter(self, block: Block | None) -> None:
        """Show the inside of a block of this level."""
        if block:
            self._go((*self.path, block.name))

    def leave_all(self) -> None:
        """Go back to the top level."""
        self._go(())

    def parts(self, network: Network) -> list[Part]:
        """What this level holds, in execution order. The blocks are those of the opened model."""
        tree = block_tree(self._document.original)
        tree = tree if network is self._document.original else tree.after_edit(network)
        while self.path and self.path[-1] not in tree.blocks:
            self.path = self.path[:-1]
        depth, found = len(self.path), dict[object, Part]()
        for layer in network.listed:
            path = tree.paths.get(layer.id, ())
            if path[:depth] == self.path and len(path) == depth:
                found[layer.id] = Part((layer.id,), None)
            elif path[:depth] == self.path and path[depth] not in found:
                block = tree.blocks[path[depth]]
                found[block.name] = Part(block.layers, block)
        self._show_path()
        return list(found.values())

    def _go(self, path: tuple[str, ...]) -> None:
        self.path = path
        self._show_path()
        self.changed.emit()

    def _show_path(self) -> None:
        self.setText(without_mnemonics(f"◂ {units.tail(self.path[-1], 30)}") if self.path else "")
        self.setVisible(bool(self.path))
