"""What differs from the baseline or from another file: a list, and marks in both graphs."""

from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QWidget

from atrous.app import units
from atrous.app.document import Document
from atrous.app.graph import GraphView
from atrous.app.jobs import Job
from atrous.app.messages import choose_to_open, file_filter
from atrous.app.panels.panel import Panel, side_by_side
from atrous.app.panels.table import Column, Table
from atrous.app.profiler import Profiler
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, button, sentence, short_name
from atrous.schema import Change, Diff, LayerId, Network, diff_networks, load
from atrous.schema.formats import FORMATS


class ChangeRow(NamedTuple):
    """A change, with its layer's place in the open model; None for a removed layer."""

    change: Change
    position: int | None
    title: str


def _ink(row: ChangeRow) -> str | None:
    colours, change = theme().colours, row.change
    return colours.worse if not change.after else None if change.before else colours.better


_COLUMNS: list[Column[ChangeRow]] = [
    Column("@", lambda row: row.position, "000", str),
    Column("Layer", lambda row: row.title, "x" * 18, stretches=True),
    Column("Change", lambda row: row.change.text, "x" * 34, ink=_ink, stretches=True),
    Column(
        "Moved", lambda row: max(row.change.weights.values(), default=None), "000.0%", units.percent
    ),
]


class ChangesPanel(Panel):
    """The list of changes, beside the other model's graph. In sight, it marks the open one's."""

    title = "Changes"
    chosen = Signal(object)  # a LayerId
    opened = Signal()  # a file to compare with

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.rows: list[ChangeRow] = []
        self.other = Document(parent=self)  # only shown, never edited
        self._file: Network | None = None
        self._compared: tuple[Network, Network] | None = None
        self._diff: Diff | None = None  # of those two, once it is known
        self._choosing = False
        jobs = self.document.jobs
        self._reading, self._comparing = jobs.new_worker(), jobs.new_worker(quiet=True)
        self.against = Chooser("The model that this one is compared with")
        self.against.addItem("From the baseline")
        self.adopt = button("Make It the Baseline", "Time this model against that one", self._adopt)
        choose = button("Compare With…", "Open another model, in any format", self.ask_to_open)
        self.add_controls(self.against, choose, self.adopt)
        self.against.currentIndexChanged.connect(self.invalidate)
        self.document.opened.connect(self._forget)
        self.document.highlight_changed.connect(self._mark_graph)
        profiler.workload_changed.connect(self.invalidate)

    def ask_to_open(self) -> None:
        """Ask for the model to compare with."""
        kinds = [file_filter("Models", (f".{name}" for name in FORMATS))]
        choose_to_open(self.window(), "Compare With", kinds, self.open)

    def open(self, path: Path) -> None:
        """Compare with a file: with its signature of the same name, if it has one."""
        source = self.document.original.source

        def read(_: Job) -> Network:
            network = load(path)
            if source and network.source and source.signature in network.source.signatures:
                return load(path, source.signature)
            return network

        def show(network: Network) -> None:
            self._file = network
            self.against.removeItem(1)
            self.against.addItem(f"From {path.name}")
            self.against.setCurrentIndex(1)
            self.opened.emit()

        self._reading.start(f"Reading {path.name}", read, show)

    def build(self) -> QWidget:
        self.table, self.graph = Table("Changes"), GraphView(self.other)
        self.graph.setAccessibleName("The other model's graph")
        self.graph.set_colouring("type")
        self.graph.set_minimap_visible(False)
        self.table.chosen.connect(self._choose)
        self.other.selection_changed.connect(self._follow_other)
        return side_by_side([self.table, self.graph], [3, 2])

    def refresh(self) -> None:
        baseline, after = self.profiler.baseline, self.document.network
        before = baseline.network if baseline else self.document.original
        is_file = self.against.currentIndex() == 1
        self.adopt.setVisible(is_file and self._file is not before)
        before = self._file if is_file and self._file else before
        if self._compared != (before, after) or not (self._diff or self._comparing.busy):
            self._compare(before, after)
        elif self._diff and self._diff.changes:
            self.table.show_rows(_COLUMNS, self.rows, self._describe)
            self.show_content(sentence(str(self._diff)))
        elif self._diff:
            hint = "No layer differs. Edit the network, or compare it with another model."
            self.show_hint(hint)

    def mark_selection(self) -> None:
        if self._choosing:
            return
        here, there = set(self.document.selection), set(self.other.selection)
        changes = (row.change for row in self.rows)
        self.table.highlight(
            [
                number
                for number, change in enumerate(changes)
                if (change.after in here if change.after else change.before in there and not here)
            ]
        )
        self._mark_graph()

    def hideEvent(self, event: QHideEvent) -> None:
        if self.document.highlight == self._marked():
            self.document.set_highlight(())

    def _marked(self) -> set[LayerId]:
        is_current = self._compared and self._compared[1] is self.document.network
        changes = self._diff.changes if self._diff and is_current else ()
        return {change.after for change in changes if change.after}

    def _mark_graph(self) -> None:
        if self.isVisible() and not self.document.highlight:  # a rewrite's preview comes first
            self.document.set_highlight(self._marked())

    def _compare(self, before: Network, after: Network) -> None:
        stale = self._marked()
        self._compared, self._diff = (before, after), None
        if self.document.highlight == stale:
            self.document.set_highlight(())
        shown = self.other.network
        if self.is_empty:
            self.show_hint("Comparing…")

        def work(_: Job) -> Diff:
            diff = diff_networks(before, after)
            if diff.changes and before is not shown:
                GraphView.prepare(before)
            return diff

        def show(diff: Diff) -> None:
            self._diff, self.rows = diff, [_row(before, after, each) for each in diff.changes]
            if diff.changes and before is not self.other.network:
                self._choosing = True  # its empty selection is no choice of the user's
                self.other.open(before)
                self._choosing = False
            self.other.set_highlight(each.before for each in diff.changes if each.before)
            self.refresh()

        self._comparing.start("Comparing", work, show)

    def _describe(self, number: int) -> str:
        row = self.rows[number]
        note = "RMS of the change, over RMS of the old values" if row.change.weights else ""
        return units.tip(row.title, [("Change", row.change.text), ("Moved", note)])

    def _choose(self, numbers: list[int]) -> None:
        changes = [self.rows[number].change for number in numbers]
        self._choosing = True
        self.other.select(each.before for each in changes if each.before)
        self.document.select(each.after for each in changes if each.after)
        self._choosing = False
        if self.document.selection:
            self.chosen.emit(self.document.selection[-1])
        if self.other.selection:
            self.graph.jump_to(self.other.selection[-1])

    def _follow_other(self) -> None:
        if not self._choosing:
            there, changes = set(self.other.selection), (row.change for row in self.rows)
            self.document.select(x.after for x in changes if x.after and x.before in there)
            self.mark_selection()

    def _adopt(self) -> None:
        if self._file:
            self.profiler.use_as_baseline(self._file)

    def _forget(self) -> None:
        self._reading.cancel()
        self._comparing.cancel()
        self._file, self._compared, self._diff, self.rows = None, None, None, []
        self.against.removeItem(1)
        self.other.open(Network())
        self.show_hint("")
        self.invalidate()


def _row(before: Network, after: Network, change: Change) -> ChangeRow:
    if change.after:
        return ChangeRow(change, after.positions[change.after], short_name(after[change.after]))
    assert change.before
    return ChangeRow(change, None, short_name(before[change.before]))
