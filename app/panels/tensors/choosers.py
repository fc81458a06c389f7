"""The choice of what a panel compares the network with."""

from pathlib import Path

from PySide6.QtCore import Signal

from atrous.app.messages import choose_to_open, file_filter
from atrous.app.panels.tensors.sides import Reference
from atrous.app.profiler import Profiler
from atrous.app.profiler.choosers import narrow
from atrous.app.widgets import Chooser
from atrous.engine.backends import BACKENDS, installed_backends
from atrous.schema.formats import FORMATS, load
from atrous.schema.ir.network import Network


class ReferenceChooser(Chooser):
    """The choice of what to compare with."""

    changed = Signal()
    _OTHER_FILE = "Another file…"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("What to compare with: the baseline, another backend or another file")
        self._document = profiler.document
        self._worker = profiler.document.jobs.new_worker()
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

        self._worker.start(f"Opening {path.name}", lambda _: load(path), take)

    def _choose(self, index: int) -> None:
        if index < len(self._options):
            self.reference = self._options[index]
            self.changed.emit()
            return
        self.setCurrentIndex(self._options.index(self.reference))
        kinds = [file_filter("Models", (f".{suffix}" for suffix in FORMATS))]
        choose_to_open(self, "Compare With", kinds, self.compare_with_file)

    def _forget(self) -> None:
        self._worker.cancel()
        self.reference, self._options = Reference(), self._fixed
        self._list()

    def _list(self) -> None:
        self.clear()
        self.addItems([*(f"vs {each.title}" for each in self._options), self._OTHER_FILE])
        self.setCurrentIndex(self._options.index(self.reference))
        self.changed.emit()
