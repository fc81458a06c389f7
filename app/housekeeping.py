"""When the window collects its garbage, and gives memory back."""

import gc

from pyqtgraph.util.garbage_collector import GarbageCollector
from PySide6.QtCore import QObject, QTimer

from atrous.app.heap import release_free_pages
from atrous.app.profiler import Profiler

_REST_MS = 1000


class Housekeeping(QObject):
    """Frees what finished jobs leave. It turns automatic collection off."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self._profiler, self._jobs = profiler, profiler.document.jobs
        self._is_frozen = False
        # Garbage holds Qt objects, which a collection on a worker thread would destroy there.
        self._collector = GarbageCollector(interval=1.0)
        self._rest = QTimer(self, singleShot=True, interval=_REST_MS)
        self._rest.timeout.connect(self._release)
        self._jobs.changed.connect(self._rest.start)
        profiler.result_changed.connect(self._freeze)

    @property
    def is_due(self) -> bool:
        """Whether memory is about to be given back."""
        return self._rest.isActive()

    def close(self) -> None:
        self._collector.timer.stop()
        self._rest.stop()

    def _freeze(self) -> None:
        """By the first profile, all the large libraries are in. No collection need walk them again.

        The first model is frozen with them, so it must be in no cycle, or it would never be freed.
        """
        if self._profiler.result and not self._is_frozen:
            self._is_frozen = True
            gc.freeze()

    def _release(self) -> None:
        if not self._jobs.busy:
            release_free_pages()
