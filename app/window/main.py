"""The main window: where each view goes, and which of them hear of each other."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

from PySide6.QtCore import QEvent, QObject, QPoint, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QLineEdit, QMainWindow, QSpinBox

from atrous.app.actions import Actions
from atrous.app.dialogs.rewrite import RewriteDialog
from atrous.app.dialogs.subgraphs import show_subgraphs
from atrous.app.document import Document
from atrous.app.graph import COLOURINGS, GraphView
from atrous.app.inspector.inspector import Inspector
from atrous.app.messages import complain
from atrous.app.panels import create_panels
from atrous.app.panels.changes import ChangesPanel
from atrous.app.panels.fit import FitPanel
from atrous.app.panels.history import History
from atrous.app.panels.layers import LayerList
from atrous.app.panels.problems import Problems
from atrous.app.profiler import Profiler
from atrous.app.settings import recall, remember
from atrous.app.theme import MODES, theme
from atrous.app.widgets import Chooser
from atrous.app.window import menus
from atrous.app.window.action_table import action_table
from atrous.app.window.arrangement import Arrangement
from atrous.app.window.desktop import ICON
from atrous.app.window.editing import RECIPE_SUFFIX, Editing
from atrous.app.window.files import MODEL_SUFFIXES, Files
from atrous.app.window.status import StatusBar, Toast
from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES
from atrous.schema import ModelError


class MainWindow(QMainWindow):
    """The graph, the docks around it, and the menus."""

    def __init__(self) -> None:
        mode = recall("theme", "system")
        theme().set_mode(mode if mode in MODES else "system")
        super().__init__()
        self.setWindowIcon(QIcon(str(ICON)))
        self.setAcceptDrops(True)
        self.document = document = Document(parent=self)
        self.profiler = Profiler(document)
        self.files, self.editing = Files(self, self.profiler), Editing(self, document)
        self.graph, self.inspector = GraphView(document), Inspector(self.profiler)
        self.layers, self.history = LayerList(document, self.graph.folding), History(self.profiler)
        self.panels = create_panels(self.profiler)
        self.problems = cast(Problems, self.panels["Problems"])
        self.changes = cast(ChangesPanel, self.panels["Changes"])
        self.status, self.toast = StatusBar(self.profiler), Toast(self.graph)
        self.colourings = Chooser("What the colours in the graph stand for")
        self.rewrite: RewriteDialog | None = None
        self._rewrite_workers = document.jobs.new_worker(), document.jobs.new_worker()
        self.has_minimap = True
        self._may_close = False
        self.graph.setMinimumSize(320, 200)
        self.setCentralWidget(self.graph)
        self.setStatusBar(self.status)
        sides = {"Layers": self.layers, "History": self.history, "Inspector": self.inspector}
        self.arrangement = Arrangement(self, sides, self.panels)
        self.commands = Actions(action_table(self), self)
        self._context_menu = menus.build(self)
        self.arrangement.restore()
        self._connect_views()
        self._connect_commands()
        self.colour_by(recall("colouring", "time"))
        self.show_minimap(recall("minimap", True))
        self._show_title()
        self.graph.setFocus()

    def start(self, model: Path | None, signature: str | None = None) -> None:
        if model:
            self.files.open(model, signature=signature)
        else:
            self.files.open_example()
        self.files.offer_recovery()

    def open_files(self, paths: list[Path]) -> None:
        """A model opens first. The other files are its recipe, input, data, labels or profile."""
        models = [path for path in paths if path.suffix.lower() in MODEL_SUFFIXES]
        others = [path for path in paths if path not in models]
        if models:
            self.files.open(models[0], partial(self.open_files, others))
            return
        for path in others:
            if path.suffix.lower() == RECIPE_SUFFIX:
                self.editing.apply_recipe(path)
            else:
                self.profiler.open_file(path)
                if path.suffix.lower() in PICTURE_SUFFIXES + ARRAY_SUFFIXES:
                    self.arrangement.reveal("Outputs")

    def start_rewrite(self, kind: Callable[..., RewriteDialog]) -> None:
        if self.rewrite:
            self.rewrite.reject()
        try:
            self.rewrite = dialog = kind(self, self.document, self._rewrite_workers)
        except ModelError as error:
            self.toast.warn(str(error))
            return
        dialog.finished.connect(self._end_rewrite)
        dialog.adjustSize()
        # To one side, clear of the layers that it marks in the graph.
        dialog.move(
            self.mapToGlobal(QPoint(self.width() - dialog.width() - 12, self.graph.y() + 40))
        )
        dialog.show()
        dialog.activateWindow()
        dialog.preview()

    def colour_by(self, key: str) -> None:
        key = key if key in COLOURINGS else "time"
        self.graph.set_colouring(key)
        self.colourings.setCurrentIndex(self.colourings.findData(key))
        self.commands.refresh()

    def show_minimap(self, shown: bool) -> None:
        self.has_minimap = shown
        self.graph.set_minimap_visible(shown)
        self.commands.refresh()

    def edit_parameters(self) -> None:
        self.arrangement.reveal("Inspector")
        self.inspector.focus_parameters()

    def fit_to_budget(self) -> None:
        """Show the Fit panel, and start a search unless one is under way."""
        self.arrangement.reveal("Fit")
        cast(FitPanel, self.panels["Fit"]).ask_and_start()

    def open_subgraphs(self) -> bool:
        """Show what is inside the current layer. False if it has no subgraphs."""
        network, layer = self.document.network, self.document.current
        return layer is not None and show_subgraphs(self, self.profiler, network, layer.id)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        urls = event.mimeData().urls()
        self.open_files([Path(url.toLocalFile()) for url in urls if url.isLocalFile()])

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self._may_close and self.files.has_work_at_stake:
            event.ignore()
            self.files.confirm(self.close_without_asking)
            return
        self.arrangement.remember()
        remember(colouring=self.graph.colouring, minimap=self.has_minimap)
        self.hide()
        if self.rewrite:
            self.rewrite.reject()
        self.profiler.close()
        self.document.close(wait=False)
        self.changes.other.close(wait=False)
        self.files.recovery.close()

    def close_without_asking(self) -> None:
        self._may_close = True
        self.close()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """A field would keep Undo and Redo for its own text, though its edit is in the history."""
        if event.type() != QEvent.Type.ShortcutOverride or not isinstance(event, QKeyEvent):
            return False
        keys = QKeySequence(event.keyCombination())
        if keys in self.commands["file.export"].shortcuts():  # on X11, also "end of line"
            return True
        is_ours = any(
            keys in self.commands[each].shortcuts() for each in ("edit.undo", "edit.redo")
        )
        return is_ours and not (isinstance(watched, QLineEdit) and watched.isModified())

    def _connect_views(self) -> None:
        document, profiler, graph = self.document, self.profiler, self.graph
        document.jobs.failed.connect(self._complain)
        document.notice.connect(self.toast.inform)
        document.refused.connect(self.toast.warn)
        document.changed.connect(self.toast.hide)
        profiler.message.connect(self.toast.warn)
        profiler.times_changed.connect(graph.set_times)
        profiler.processors_changed.connect(graph.set_processors)
        document.dialog_wanted.connect(self._open_dialog_of)
        profiler.file_opened.connect(self._show_opened_file)
        graph.connection_drawn.connect(self.editing.join)
        graph.rewiring_drawn.connect(self.editing.connect_all)
        graph.insert_requested.connect(self.commands["layer.insert"].trigger)
        graph.activated.connect(self._activate)
        graph.menu_requested.connect(self._show_context_menu)
        self.layers.chosen.connect(graph.jump_to)
        self.layers.activated.connect(self._activate)
        self.layers.menu_requested.connect(self._show_context_menu)
        self.problems.chosen.connect(graph.jump_to)
        self.changes.chosen.connect(graph.jump_to)
        self.changes.opened.connect(partial(self.arrangement.reveal, "Changes"))
        self.status.problems_wanted.connect(self.commands["window.problems"].trigger)
        self.status.budget.clicked.connect(self.commands["profile.device"].trigger)
        self.status.accuracy.clicked.connect(self.commands["window.accuracy.scores"].trigger)
        self.colourings.activated.connect(self._choose_colouring)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._watch_field)

    def _connect_commands(self) -> None:
        document, stack = self.document, self.document.undo_stack
        for signal in (stack.cleanChanged, document.opened, document.saved):
            signal.connect(self._show_title)
        for signal in (stack.indexChanged, document.selection_changed, self.arrangement.changed):
            signal.connect(self.commands.refresh)
        # One edit sends some thirty of these, and a refresh asks every action.
        soon = QTimer(self, singleShot=True, interval=0)
        soon.timeout.connect(self.commands.refresh)
        for signal in (document.problems_changed, document.jobs.changed, self.profiler.changed):
            signal.connect(soon.start)
        document.problems_changed.connect(self._count_problems)

    def _activate(self) -> None:
        if not self.open_subgraphs():
            self.edit_parameters()

    def _watch_field(self) -> None:
        field = self.focusWidget()
        if isinstance(field, QLineEdit | QSpinBox):
            field.installEventFilter(self)

    def _show_title(self) -> None:
        source = self.document.original.source
        signature = f" ({source.signature})" if source and source.signature else ""
        self.setWindowTitle(f"{self.document.name}{signature}[*] - Atrous")
        self.setWindowModified(self.document.modified)

    def _count_problems(self) -> None:
        self.arrangement.tabs.set_count("Problems", len(self.document.problems))

    def _choose_colouring(self) -> None:
        self.colour_by(self.colourings.currentData())

    def _show_context_menu(self, where: QPoint) -> None:
        self._context_menu.popup(where)

    def _show_opened_file(self, kind: str) -> None:
        if panel := {"profile": "Timings", "data": "Scores", "sample": "Outputs"}.get(kind):
            self.arrangement.reveal(panel)

    def _open_dialog_of(self, verb: str) -> None:
        self.commands[f"rewrite.{verb}"].trigger()

    def _complain(self, message: str) -> None:
        complain(self, message)

    def _end_rewrite(self) -> None:
        self.rewrite = None
        self.activateWindow()
