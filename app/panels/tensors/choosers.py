"""The Tensors panel's choices: how a picture becomes an input, and what to compare with."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QActionGroup
from PySide6.QtWidgets import QMenu, QPushButton

from atrous.app.messages import choose_to_open, file_filter
from atrous.app.panels.tensors.sides import Reference
from atrous.app.profiler import Profiler
from atrous.app.profiler.choosers import choose_input, choose_labels, narrow
from atrous.app.widgets import Chooser
from atrous.engine.backends import BACKENDS, installed_backends
from atrous.engine.preprocessing import NORMALIZATIONS, RESIZINGS
from atrous.schema.formats import FORMATS, load
from atrous.schema.ir.network import Network


class InputMenu(QPushButton):
    """The menu for the input, its preprocessing and the labels."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("Input")
        self._profiler = profiler
        self.setToolTip("The input, how a picture is resized and normalized, and class labels")
        menu = QMenu(self)
        menu.addAction("&Picture or arrays…").triggered.connect(self._ask_for_input)
        menu.addAction("&Labels file…").triggered.connect(self._ask_for_labels)
        resizings: dict[str | None, str] = {key: key.capitalize() for key in RESIZINGS}
        presets: dict[str | None, str] = {None: "Automatic"}
        presets.update((key, each.description) for key, each in NORMALIZATIONS.items())
        self.presets: dict[tuple[str, str | None], QAction] = {}
        for setting, title, options in (
            ("resizing", "&Resize", resizings),
            ("normalization", "&Normalize", presets),
        ):
            submenu, group = menu.addMenu(title), QActionGroup(self)
            group.triggered.connect(self._choose)
            for key, text in options.items():
                action = self.presets[setting, key] = group.addAction(submenu.addAction(text))
                action.setCheckable(True)
        menu.aboutToShow.connect(self._tick)
        self.setMenu(menu)

    def _tick(self) -> None:
        for (setting, key), action in self.presets.items():
            action.setChecked(getattr(self._profiler.feed, setting) == key)

    def _choose(self, chosen: QAction) -> None:
        setting, key = next(each for each, action in self.presets.items() if action is chosen)
        self._profiler.set_feed(replace(self._profiler.feed, **{setting: key}))  # type: ignore[arg-type]

    def _ask_for_input(self) -> None:
        choose_input(self._profiler, self)

    def _ask_for_labels(self) -> None:
        choose_labels(self._profiler, self)


class ReferenceChooser(Chooser):
    """The choice of what to compare with."""

    changed = Signal()
    _OTHER_FILE = "Another file…"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("What to compare with: the baseline, another backend or another file")
        self._document = profiler.document
        self._lane = profiler.document.jobs.lane()
        self._fixed = [
            Reference(),
            *(Reference(x, backend=x) for x in installed_backends() if BACKENDS[x].runs),
        ]
        self._options = self._fixed
        self.reference = Reference()
        narrow(self)
        self.activated.connect(self._choose)
        self._document.opened.connect(self._forget)
        self._list()

    def compare_with_file(self, path: Path) -> None:
        def take(network: Network) -> None:
            self.reference = Reference(path.name, network)
            self._options = [*self._fixed, self.reference]
            self._list()

        self._lane.start(f"Opening {path.name}", lambda _: load(path), take)

    def _choose(self, index: int) -> None:
        if index < len(self._options):
            self.reference = self._options[index]
            self.changed.emit()
            return
        self.setCurrentIndex(self._options.index(self.reference))
        kinds = [file_filter("Models", (f".{suffix}" for suffix in FORMATS))]
        choose_to_open(self, "Compare With", kinds, self.compare_with_file)

    def _forget(self) -> None:
        self._lane.cancel()
        self.reference, self._options = Reference(), self._fixed
        self._list()

    def _list(self) -> None:
        self.clear()
        self.addItems([*(f"vs {each.title}" for each in self._options), self._OTHER_FILE])
        self.setCurrentIndex(self._options.index(self.reference))
        self.changed.emit()
