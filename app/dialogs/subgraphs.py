"""A view into the subgraphs of a control-flow layer."""

from collections.abc import Mapping

from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QHBoxLayout,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from atrous.app.document import Document
from atrous.app.graph import GraphView
from atrous.app.inspector import facts
from atrous.app.inspector.section import Facts
from atrous.app.messages import present
from atrous.app.profiler import Profiler
from atrous.app.widgets import Text, short_name, without_mnemonics
from atrous.schema import LayerId, ModelError, Network, list_layers, subgraphs_of

_HINT = "Subgraphs are read-only. Rewrite ▸ Inline Subgraphs brings in those of known course."


def show_subgraphs(parent: QWidget, profiler: Profiler, network: Network, layer: LayerId) -> bool:
    """Open a dialog on the layer's subgraphs. False if it has none to show."""
    try:
        subgraphs = subgraphs_of(network, layer)
    except ModelError as error:
        profiler.document.refused.emit(str(error))
        return False
    if subgraphs:
        present(SubgraphsDialog(parent, profiler, short_name(network[layer]), subgraphs))
    return bool(subgraphs)


class SubgraphsDialog(QDialog):
    """A tab for each subgraph. A layer in it that has subgraphs of its own opens in turn."""

    def __init__(
        self, parent: QWidget, profiler: Profiler, title: str, subgraphs: Mapping[str, Network]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Inside {title}")
        self.resize(900, 700)
        self.tabs, self.pages = QTabWidget(), [_Page(profiler, each) for each in subgraphs.values()]
        for name, page in zip(subgraphs, self.pages, strict=True):
            self.tabs.addTab(page, without_mnemonics(name))
            self.finished.connect(page.close_document)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        column.addWidget(self.tabs)
        column.addWidget(buttons)
        self.pages[0].graph.setFocus()


class _Page(QWidget):
    def __init__(self, profiler: Profiler, network: Network) -> None:
        super().__init__()
        self._profiler, self.document = profiler, Document(network, parent=self)
        self._summaries = {each.position: each for each in list_layers(network)}
        self.graph = GraphView(self.document)
        self.graph.set_colouring("type")
        self.heading, self.facts, hint = Text(bold=True), Facts(""), Text(muted=True)
        hint.setText(_HINT)
        side = QWidget()
        side.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 38))
        column, row = QVBoxLayout(side), QHBoxLayout(self)
        for widget in (self.heading, self.facts, hint):
            column.addWidget(widget)
        column.addStretch(1)
        row.addWidget(self.graph, 1)
        row.addWidget(side)
        self.document.selection_changed.connect(self._describe)
        self.graph.activated.connect(self._open)
        self._describe()

    def close_document(self) -> None:
        self.document.close(wait=False)

    def _open(self, layer: LayerId) -> None:
        show_subgraphs(self.window(), self._profiler, self.document.network, layer)

    def _describe(self) -> None:
        network, layer = self.document.network, self.document.current
        if layer is None:
            stated = {**facts.network_facts(network, self._profiler), "Format": ""}
        else:
            settings = self._summaries[network.positions[layer.id]].settings
            stated = {"Name": short_name(layer), "Parameters": "\n".join(settings)}
            stated |= facts.layer_facts(network, layer, None, self._profiler)
        self.heading.setText(layer.op.type_name if layer else "Subgraph")
        self.facts.show_facts({**stated, "Time": ""})
