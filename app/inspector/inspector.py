"""The inspector as a whole: a heading, the layer's problems, and its sections."""

import inspect
from collections import Counter
from collections.abc import Mapping

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QApplication, QFrame, QLineEdit, QScrollArea, QVBoxLayout, QWidget

from atrous.app.inspector import facts
from atrous.app.inspector.method import Method
from atrous.app.inspector.parameters import OutputType, Parameters, WeightSizes
from atrous.app.inspector.problem_card import ProblemCard
from atrous.app.inspector.section import Facts
from atrous.app.inspector.stored import InTheFile
from atrous.app.inspector.weights import Weights
from atrous.app.profiler import Profiler
from atrous.app.widgets import Text, counted, descendants, tooltip
from atrous.schema.analysis.receptive_field import ReceptiveField, receptive_fields
from atrous.schema.drawing.captions import own_name, title
from atrous.schema.edits.commands import Rename
from atrous.schema.edits.references import reference
from atrous.schema.ir.graph import LayerId
from atrous.schema.layers.geometry import Sliding

_HINT = "Select a layer, in the graph or in the list, to see and change its parameters."
_EDGE_HINT = "Press Enter to insert a layer here, or Delete to disconnect."


class Inspector(QScrollArea):
    """The sections that show and edit the selection."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__()
        self._profiler, self._document = profiler, profiler.document
        document = self._document
        self._named: LayerId | None = None
        self._reach: Mapping[LayerId, ReceptiveField] = {}
        self._ordered: list[QWidget] = []  # the parts that have their place in the tab order
        self._tracing = document.jobs.new_worker(quiet=True)
        self.heading, self.notes = Text(bold=True), Text(muted=True)
        self.notes.setContentsMargins(0, 8, 0, 0)
        self.name = QLineEdit(placeholderText="No name")
        self.name.setAccessibleName("The layer's name")
        self.problem = ProblemCard(document)
        self.parameters = Parameters(document)
        self.facts = Facts("")
        self.method = Method(profiler)
        self.weights = Weights(document)
        self.sizes, self.types = WeightSizes(document), OutputType(document)
        self.stored = InTheFile(document)
        content = QWidget()
        self._column = column = QVBoxLayout(content)
        column.setContentsMargins(8, 4, 8, 8)
        column.setSpacing(4)
        for widget in (
            *(self.heading, self.name, self.parameters, self.sizes, self.parameters.footprint),
            *(self.facts, self.notes, self.method, self.weights, self.types, self.stored),
        ):
            column.addWidget(widget)
        column.addStretch(1)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)

        self.problem.setParent(self)
        self.problem.changed.connect(self._place_problem)
        self.name.editingFinished.connect(self._rename)
        for signal in (document.changed, document.selection_changed, document.saved):
            signal.connect(self.refresh)
        document.opened.connect(self._prepare)
        document.changed.connect(self._trace_fields)
        profiler.result_changed.connect(self._show_facts)
        profiler.workload_changed.connect(self.method.refresh)
        self._place_problem()
        self.refresh()

    def minimumSizeHint(self) -> QSize:
        return QSize(self.fontMetrics().horizontalAdvance("0" * 38), 100)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._place_problem()

    def focus_name(self) -> None:
        self.name.setFocus()
        self.name.selectAll()

    def focus_parameters(self) -> None:
        first = next(iter(self.parameters.fields.values()), self.name)
        first.setFocus(Qt.FocusReason.TabFocusReason)

    def refresh(self) -> None:
        self._column.setEnabled(False)  # or each part that appears lays out all the others
        self._show_heading()
        for section in (self.parameters, self.method, self.weights, self.sizes, self.types):
            section.refresh()
        self.stored.refresh()
        self._show_facts()
        self._place_facts()
        self._column.setEnabled(True)
        self._column.invalidate()
        # Now, or a longer form would be painted once in the room of the shorter.
        QApplication.sendEvent(self, QEvent(QEvent.Type.LayoutRequest))
        self._column.activate()
        self._order_tabs()

    def _prepare(self) -> None:
        """Convolutions and pools have the largest forms, and are the first to be selected."""
        kinds = {type(each.op): each for each in self._document.network.listed}
        for layer in kinds.values():
            for section in (self.parameters, self.sizes) if isinstance(layer.op, Sliding) else ():
                section.prepare_for(layer)

    def _place_problem(self) -> None:
        """It lies under the rows that scroll, so its coming and going moves none of them."""
        card, width = self.problem, self.width()
        card.setVisible(card.has_problem)
        height = min(card.heightForWidth(width), self.height() // 2) if card.has_problem else 0
        if height != self.viewportMargins().bottom():
            self.setViewportMargins(0, 0, 0, height)
        card.setGeometry(0, self.height() - height, width, height)

    def _place_facts(self) -> None:
        """Several layers open on their totals, and one layer on its parameters."""
        column, is_many = self._column, len(self._document.selection) > 1
        if is_many != (column.indexOf(self.facts) < column.indexOf(self.parameters)):
            for widget in (self.facts, self.notes):
                column.removeWidget(widget)
                column.insertWidget(
                    column.indexOf(self.parameters if is_many else self.method), widget
                )

    def _show_heading(self) -> None:
        document, layers = self._document, self._document.selected_layers
        layer = layers[0] if len(layers) == 1 else None
        if layer:
            heading, notes = layer.op.type_name, []
            self.name.setText(layer.name)
            self.name.setCursorPosition(len(own_name(layer)))
        elif layers:
            types = Counter(title(each.op) for each in layers).most_common(4)
            heading = counted(len(layers), "layer")
            notes = ["\n".join(f"{count:,} × {name}" for name, count in types)]
        elif document.selected_edge:
            heading, notes = "Connection", [_EDGE_HINT]
        else:
            heading, notes = document.name, [*facts.network_notes(document.network), _HINT]
        self._named = layer.id if layer else None
        self.heading.setText(heading)
        self.heading.setToolTip(tooltip(inspect.getdoc(type(layer.op)) or "") if layer else "")
        self.name.setVisible(layer is not None)
        self.notes.setText("\n\n".join(notes))
        self.notes.setVisible(bool(notes))

    def _trace_fields(self) -> None:
        network = self._document.network
        self._tracing.start("Tracing", lambda _: receptive_fields(network), self._take_fields)

    def _take_fields(self, fields: Mapping[LayerId, ReceptiveField]) -> None:
        self._reach = fields
        self._show_facts()

    def _show_facts(self) -> None:
        document, profiler = self._document, self._profiler
        network, layers = document.network, document.selected_layers
        if len(layers) == 1:
            stated = facts.layer_facts(network, layers[0], self._reach.get(layers[0].id), profiler)
        elif layers:
            # Rows that came and went would move the fields below them.
            totals = facts.cost_facts(network, layers, profiler)
            stated = {caption: value or "–" for caption, value in totals.items()}
        elif document.selected_edge:
            stated = facts.edge_facts(network, document.selected_edge)
        else:
            stated = facts.network_facts(network, profiler)
        self.facts.show_facts(stated)

    def _order_tabs(self) -> None:
        """Fields would otherwise come in the order in which they were made, after all else."""
        parts: list[QWidget] = [*self.parameters.fields.values(), *self.sizes.fields.values()]
        parts += [self.method, self.weights, *self.types.fields.values(), self.problem]
        if parts == self._ordered:
            return
        self._ordered = parts
        previous: QWidget = self.name
        for part in parts:
            for widget in descendants(part):
                takes_tab = widget.focusPolicy() & Qt.FocusPolicy.TabFocus
                if takes_tab and not widget.focusProxy() and widget.window() is self.window():
                    self.setTabOrder(previous, widget)
                    previous = widget

    def _rename(self) -> None:
        network = self._document.network
        if self.name.isModified() and self._named and self._named in network.layers:
            self.name.setModified(False)
            self._document.apply(Rename(reference(network, self._named), self.name.text()))
            self._show_heading()
