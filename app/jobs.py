"""Long work, off the GUI thread, with progress and Cancel."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from atrous.engine.program import Cancelled
from atrous.schema import ModelError

Result = TypeVar("Result")

_SECONDS_BETWEEN_REPORTS = 0.05
_SECONDS_FOR_THE_SCREEN = 0.04  # housekeeping would compete with the repaint after an edit


@dataclass(eq=False)
class Job:
    """What the work receives. It is a ``Progress``, and raises Cancelled once it is unwanted."""

    title: str
    _announce: Callable[[], None]
    status: tuple[int, int, str] = (0, 0, "")
    cancelled: bool = False
    _interrupts: list[Callable[[], object]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _announced_at: float = 0.0

    def __call__(self, done: int, total: int, doing: str) -> None:
        if self.cancelled:
            raise Cancelled
        is_news = doing != self.status[2]
        self.status = (done, total, doing)
        if is_news or time.monotonic() - self._announced_at > _SECONDS_BETWEEN_REPORTS:
            self._announced_at = time.monotonic()
            self._announce()

    def on_cancel(self, interrupt: Callable[[], object]) -> None:
        """Name a way to stop work that is not reporting, such as ``Session.cancel``."""
        with self._lock:
            if self.cancelled:
                raise Cancelled
            self._interrupts.append(interrupt)

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
        for interrupt in self._interrupts:
            interrupt()


class _Task:
    """A job's work, and the call that it leads to on the GUI thread."""

    def __init__(
        self,
        work: Callable[[Job], Any],
        done: Callable[[Any], object],
        failed: Callable[[str], object],
    ) -> None:
        self._work, self._done, self._failed = work, done, failed
        self.ending: tuple[Callable[[Any], object], Any] = _ignore, None

    def run(self, job: Job) -> None:
        try:
            self.ending = self._done, self._work(job)
        except Cancelled:
            pass
        except ModelError as error:
            self.ending = self._failed, str(error)
        except MemoryError:
            self.ending = self._failed, f"{job.title}: there is not enough memory"
        except Exception as error:
            self.ending = _raise, error


class Worker(QObject):
    """A worker thread with one wanted job at a time. Starting another cancels the one before.

    A cancelled job's result is dropped, so it can never overwrite a newer one.
    """

    changed = Signal()  # a job started, reported progress or ended
    cancelled = Signal()  # by ``cancel``, not by a newer job
    _reported = Signal()
    _ended = Signal(object)

    def __init__(self, jobs: "Jobs", *, quiet: bool) -> None:
        super().__init__(jobs)
        self.quiet = quiet
        self.job: Job | None = None
        self._report_failure = jobs.failed.emit
        self._closed = False
        # They hold dialogs and plots, which would be destroyed on the thread that lets go last.
        self._tasks: dict[Job, _Task] = {}
        self._thread = ThreadPoolExecutor(1, "atrous-job")
        self._reported.connect(self.changed, Qt.ConnectionType.QueuedConnection)
        self._ended.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self.job is not None

    def start(
        self,
        title: str,
        work: Callable[[Job], Result],
        done: Callable[[Result], object],
        failed: Callable[[str], object] | None = None,
    ) -> None:
        """Run ``work`` on the worker, and then ``done`` or ``failed`` on the GUI thread.

        ``failed`` gets a ModelError's message; without it, ``Jobs.failed`` does.
        """
        if self._closed:
            return
        if self.job:
            self.job.cancel()
        self.job = Job(title, self._reported.emit)
        self._tasks[self.job] = _Task(work, done, failed or self._report_failure)
        self._thread.submit(self._run, self.job)
        self.changed.emit()

    def cancel(self) -> None:
        if job := self.job:
            self.job = None
            job.cancel()
            self.changed.emit()
            self.cancelled.emit()

    def close(self, *, wait: bool) -> None:
        self._closed = True
        self.cancel()
        self._thread.shutdown(wait)

    def _run(self, job: Job) -> None:
        if self.quiet and not job.cancelled:
            time.sleep(_SECONDS_FOR_THE_SCREEN)
        if not job.cancelled:
            self._tasks[job].run(job)
        self._ended.emit(job)

    def _deliver(self, job: Job) -> None:
        handle, value = self._tasks.pop(job).ending
        if job is self.job:
            self.job = None
            self.changed.emit()
            handle(value)


class Jobs(QObject):
    """All the workers of a window, which its status bar shows and its Cancel stops."""

    changed = Signal()
    failed = Signal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._workers: list[Worker] = []

    def new_worker(self, *, quiet: bool = False) -> Worker:
        """A quiet worker does housekeeping, which the user neither sees nor cancels."""
        worker = Worker(self, quiet=quiet)
        worker.changed.connect(self.changed)
        self._workers.append(worker)
        return worker

    @property
    def busy(self) -> bool:
        return any(worker.busy for worker in self._workers)

    @property
    def shown(self) -> list[Job]:
        return [worker.job for worker in self._workers if worker.job and not worker.quiet]

    def cancel(self) -> None:
        for worker in self._workers:
            if not worker.quiet:
                worker.cancel()

    def close(self, *, wait: bool = True) -> None:
        for worker in self._workers:
            worker.close(wait=False)
        if wait:
            for worker in self._workers:
                worker.close(wait=True)


def _ignore(_: object) -> None:
    """The ending of work that stopped itself."""


def _raise(error: Exception) -> None:
    """On the GUI thread, where it meets the same handler as any other unexpected exception."""
    raise error
