"""The list of shortcuts and gestures."""

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from atrous.app.actions import Actions

_IN_THE_GRAPH = {
    "Arrow keys": "Move along the graph; with Shift, select on the way",
    "Home, End": "Go to the first or the last layer",
    "Enter": "Edit the layer, or insert one on the edge",
    "E": "Select the next edge into the layer",
    "Drag": "Pan; move a node; from its socket, connect",
    "Shift+drag": "Select the layers in a box",
    "Ctrl+click": "Add a layer to the selection, or take it out",
    "Ctrl+wheel": "Zoom",
}


class KeysDialog(QDialog):
    """A list of the keys and mouse gestures."""

    def __init__(self, parent: QWidget, commands: Actions) -> None:
        super().__init__(parent)
        self.setWindowTitle("Keyboard and Mouse")
        self.resize(600, 560)
        native = QKeySequence.SequenceFormat.NativeText
        rows = (row for row in commands.rows.values() if row.keys)
        anywhere = {commands[row.id].shortcut().toString(native): row.tip for row in rows}
        tree = QTreeWidget(columnCount=2)
        tree.setHeaderHidden(True)
        for title, entries in {"In the graph": _IN_THE_GRAPH, "Anywhere": anywhere}.items():
            group = QTreeWidgetItem(tree, [title])
            group.addChildren([QTreeWidgetItem(list(entry)) for entry in entries.items()])
        tree.expandAll()
        tree.resizeColumnToContents(0)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        column.addWidget(tree)
        column.addWidget(buttons)
