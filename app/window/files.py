"""Opening and saving, without ever dropping work unasked."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from atrous.app.dialogs.export import DESTINATIONS, Destination, ExportDialog
from atrous.app.example import EXAMPLE, LABELS, PICTURE, write_example
from atrous.app.graph import GraphView
from atrous.app.jobs import Job
from atrous.app.messages import (
    ask,
    choose_to_open,
    choose_to_save,
    complain,
    file_filter,
    present,
    tell,
)
from atrous.app.profiler import Profiler
from atrous.app.profiler.data import DataChoice
from atrous.app.settings import recall, remember, state_folder
from atrous.app.widgets import counted
from atrous.app.window.recovery import (
    FileState,
    Journal,
    Recovery,
    Store,
    abandoned,
    has_newer_journal,
)
from atrous.engine.export import ExportReport, export
from atrous.schema import Network, load
from atrous.schema.diagnosis import find_problems, require_sound
from atrous.schema.errors import naming
from atrous.schema.formats import FORMATS

MODEL_SUFFIXES = tuple(f".{name}" for name in FORMATS)
_MOST_RECENT = 10

Then = Callable[[], object]


class Files(QObject):
    """Opening, saving and exporting, for a window."""

    def __init__(self, window: QWidget, profiler: Profiler) -> None:
        super().__init__(window)
        self._window, self._profiler, self._document = window, profiler, profiler.document
        self.recovery = Recovery(self._document)
        jobs = self._document.jobs
        self._opening, self._saving, self._exporting = (
            jobs.new_worker(),
            jobs.new_worker(),
            jobs.new_worker(),
        )
        self._drawing = jobs.new_worker()
        self._release: str | None = None  # as last chosen in Save As
        self._after_saving: Then | None = None
        self._told: tuple[str, ...] = ()

    @property
    def recent(self) -> list[Path]:
        return [Path(each) for each in recall("recent", list[str]())]

    @property
    def has_work_at_stake(self) -> bool:
        return self._document.modified or self._saving.busy

    def ask_to_open(self) -> None:
        choose_to_open(self._window, "Open", [file_filter("Models", MODEL_SUFFIXES)], self.open)

    def open(self, path: Path, then: Then | None = None, signature: str | None = None) -> None:
        """The open model stays until the new one has been read."""

        def read(job: Job) -> tuple[FileState, Network]:
            state, network = FileState.of(path.absolute()), load(path, signature)
            job(0, 0, "Deriving shapes")
            find_problems(network)
            job(0, 0, "Laying out the graph")
            GraphView.prepare(network)
            return state, network

        def show(state: FileState, network: Network) -> None:
            if state.is_current:
                self._show(network, state)
                if then:
                    then()
            else:  # saving, a moment ago, may have replaced it
                self._document.undo_stack.setClean()
                self.open(path, then, signature)

        self._opening.start(
            f"Opening {path.name}", read, lambda found: self.confirm(partial(show, *found))
        )

    def open_example(self) -> None:
        self.open(EXAMPLE, self._feed_example)

    def new(self) -> None:
        self._opening.cancel()
        self.confirm(lambda: self._show(Network(), None))

    def confirm(self, then: Then) -> None:
        """Go on once no unsaved work is at stake."""
        if self._saving.busy:
            self._after_saving = partial(self.confirm, then)
        elif self._document.modified:
            question = f"{self._document.name} has edits that are not saved."
            answers: dict[str, Then] = {
                "&Save": partial(
                    self.save, partial(self.confirm, then)
                ),  # edits may go on meanwhile
                "&Discard": then,
            }
            ask(self._window, "Unsaved Edits", question, answers)
        else:
            then()

    def save(self, then: Then | None = None) -> None:
        saved = self.recovery.saved
        if saved is None:
            self.save_as(then)
        elif self._saving.busy:
            self._after_saving = partial(self.save, then)
        elif saved.is_current or not FileState.of(saved.path).stamp:
            self._write(saved.path, self._release, then)
        else:
            answers: dict[str, Then] = {
                "Save &As…": partial(self.save_as, then),
                "&Overwrite": partial(self._write, saved.path, self._release, then),
            }
            question = f"{saved.path.name} has changed on disk since Atrous last read or wrote it."
            ask(self._window, "Changed on Disk", question, answers)

    def save_as(self, then: Then | None = None) -> None:
        name, source = Path(self._document.name), self._document.network.source
        offered = dict(DESTINATIONS)
        if source and source.format == "armnn":
            offered = {"Arm NN, keeping its generation": Destination(".armnn"), **offered}
        usual = name.suffix.lower() or ".armnn"
        kinds = sorted(offered.items(), key=lambda each: each[1].suffix != usual)

        def write(path: Path, kind: str) -> None:
            release = offered[kind].release if path.suffix.lower() == ".armnn" else None
            self._write(path, release, then)

        suffixes = {kind: destination.suffix for kind, destination in kinds}
        choose_to_save(self._window, "Save As", name.stem, suffixes, write)

    def export(self) -> None:
        present(ExportDialog(self._window, self._profiler, self._exporting))

    def offer_recovery(self, *, asked: bool = False) -> None:
        if found := abandoned():
            store, journal = found
            edits = counted(len(journal.entries), "edit")
            question = f"Atrous stopped with {edits} to {journal.name} unsaved."
            answers: dict[str, Then] = {
                "&Recover": partial(self._recover, store, journal),
                "&Discard": store.discard,
            }
            box = ask(self._window, "Recover Edits", question, answers, refusal="&Later")
            box.finished.connect(lambda: store.release())
        elif has_newer_journal():
            news = "A newer version of Atrous left unsaved edits. Start that one to recover them."
            tell(self._window, "Recover Edits", [news])
        elif asked:
            self._document.notice.emit("There are no edits to recover")

    def _recover(self, store: Store, journal: Journal) -> None:
        def show(networks: list[Network]) -> None:
            document = self._document
            store.claim()
            self.recovery.follow(journal.base, journal.saved, store)
            self._release, self._told = None, ()
            document.open(networks[0], journal.saved and journal.saved.path, journal.name)
            document.undo_stack.resetClean()  # the file may have been saved since
            for (label, commands, _), network in zip(journal.entries, networks[1:], strict=True):
                document.commit(commands, network, label)
            if journal.base and journal.base.path == EXAMPLE:
                self._feed_example()

        self._opening.start(
            f"Recovering {journal.name}",
            partial(store.replay, journal),
            lambda networks: self.confirm(partial(show, networks)),
        )

    def _show(self, network: Network, state: FileState | None) -> None:
        saved = None if state is None or state.path == EXAMPLE else state
        self.recovery.follow(state, saved, None)
        self._release, self._told = None, ()
        self._document.open(network, saved and saved.path, state.path.name if state else "Untitled")
        if saved:
            self._note_as_recent(saved.path)

    def _feed_example(self) -> None:
        data, opened = self._profiler.data, self._document.original
        folder, named = (
            state_folder() / "example",
            DataChoice(labels=LABELS, normalization="signed", resizing="stretch"),
        )

        def take(_: object) -> None:
            if self._document.original is opened and data.choice == named:
                data.choose(replace(named, folder=folder / "val", calibration=folder / "photos"))

        def fail(reason: str) -> None:
            self._document.notice.emit(f"The example has no samples: {reason}")

        data.choose(named)
        self._profiler.open_input(PICTURE)
        self._drawing.start("Drawing samples", partial(write_example, folder), take, fail)

    def _write(self, path: Path, release: str | None, then: Then | None) -> None:
        network, opened = self._document.network, self._document.original

        def write(job: Job) -> ExportReport:
            with naming(path):
                require_sound(network)
            self.recovery.before_saving(path)
            return export(network, path, release=release, progress=job)

        def finish(report: ExportReport) -> None:
            waiting, self._after_saving = self._after_saving, None
            if self._document.original is opened:
                self.recovery.saved, self._release = FileState.of(path), release
                self._document.mark_saved(network, path)
            self._note_as_recent(path)
            self._report(report, then or waiting)

        self._after_saving = None
        self._saving.start(f"Saving {path.name}", write, finish, self._explain_failure)

    def _report(self, report: ExportReport, then: Then | None) -> None:
        self._document.notice.emit(f"Saved {report.path.name}: {report.verdict}")
        news = (*report.warnings, *report.notes)
        if news and news != self._told:
            self._told = news
            box = tell(self._window, "Saved", report.lines())
            if then:
                box.finished.connect(lambda: then())
        elif then:
            then()

    def _explain_failure(self, reason: str) -> None:
        advice = "No file was changed. File ▸ Save Recipe keeps the edits as they are."
        complain(self._window, f"{reason}\n\n{advice}")

    def _note_as_recent(self, path: Path) -> None:
        paths = dict.fromkeys([path, *self.recent])
        remember(recent=[str(each) for each in paths][:_MOST_RECENT], folder=str(path.parent))
