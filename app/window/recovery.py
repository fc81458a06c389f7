"""Unsaved edits, kept on disk so that they outlive the process.

Each window has a locked folder. It holds a copy of the model as it was opened, since saving
replaces that, and a journal of the edits since. A folder whose lock is stale was left by a kill.
An edit that needed samples is kept as its result, since their folder may be gone.
"""

import json
import shutil
import threading
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtCore import QLockFile, QObject

from atrous.app.document import Document
from atrous.app.settings import state_folder, stored_version
from atrous.engine.program import Progress
from atrous.schema import ModelError, Network, load
from atrous.schema.edits.commands import Command, parse_command
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.edits.patches import apply_patch, format_patch
from atrous.schema.edits.recipes import replay
from atrous.schema.files import replacing

_VERSION = 2  # it adds results and the signature; a journal without them is written as 1
_JOURNAL = "journal.json"
_PATCH = ".patch"


class FileState(NamedTuple):
    """A file as it was at some time."""

    path: Path
    stamp: str  # empty if it was missing

    @classmethod
    def of(cls, path: Path) -> "FileState":
        try:
            status = path.stat()
        except OSError:
            return cls(path, "")
        return cls(path, f"{status.st_size} {status.st_mtime_ns}")

    @property
    def is_current(self) -> bool:
        return self == FileState.of(self.path)


class JournalEntry(NamedTuple):
    """One undo step: its label and its commands."""

    label: str
    commands: Sequence[Command]
    result: str = ""  # if they need samples, the file beside the journal that holds their patch


@dataclass(frozen=True)
class Journal:
    """The file that was opened, and the edits made since."""

    name: str
    base: FileState | None  # what was opened; None for a new network
    saved: FileState | None  # where Save goes, as it was last read or written
    entries: Sequence[JournalEntry]
    signature: str | None = None

    def as_text(self) -> str:
        files = {"base": self.base, "saved": self.saved}
        states = {key: state and [str(state.path), state.stamp] for key, state in files.items()}
        edits = [
            [label, [command.words() for command in commands], *filter(None, [result])]
            for label, commands, result in self.entries
        ]
        chosen = {"signature": self.signature} if self.signature else {}
        version = _VERSION if chosen or any(each.result for each in self.entries) else 1
        return json.dumps(
            {"version": version, "name": self.name, **states, **chosen, "edits": edits}
        )

    @classmethod
    def read(cls, folder: Path) -> "Journal | None":
        """None if it is missing, damaged or of another version."""
        try:
            stored = json.loads((folder / _JOURNAL).read_bytes())
            base, saved = (
                FileState(Path(stored[key][0]), str(stored[key][1])) if stored[key] else None
                for key in ("base", "saved")
            )
            entries = [
                JournalEntry(
                    str(label),
                    [parse_command([str(word) for word in words]) for words in commands],
                    *(Path(each).name for each in result),
                )
                for label, commands, *result in stored["edits"]
            ]
            journal = cls(str(stored["name"]), base, saved, entries, stored.get("signature"))
            return journal if stored["version"] in (1, _VERSION) else None
        except (OSError, ValueError, LookupError, TypeError, RecursionError, ModelError):
            return None


class Store:
    """A recovery folder. Nothing is written until there is something to lose."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or _root() / uuid.uuid4().hex
        self._claim = QLockFile(str(self.folder / "lock"))
        self._claim.setStaleLockTime(0)  # stale only once its process is gone
        self._turn = threading.RLock()
        self._closed = False
        self._result_names: WeakKeyDictionary[Network, str] = WeakKeyDictionary()

    def claim(self) -> bool:
        return self._claim.isLocked() or self._claim.tryLock(0)

    def release(self) -> None:
        self._claim.unlock()

    def keep_base(self, base: FileState | None) -> None:
        with self._turn:
            if self._closed:
                return
            self.folder.mkdir(parents=True, exist_ok=True)
            self.claim()
            if base and not self._copy_of(base).exists() and base.is_current:
                with replacing(self._copy_of(base)) as staged:
                    shutil.copyfile(base.path, staged)

    def result_name(self, after: Network) -> str:
        """The file for the patch that leads to this network."""
        return self._result_names.setdefault(after, f"{uuid.uuid4().hex}{_PATCH}")

    def write(
        self, journal: Journal | None, results: Iterable[tuple[Network, Network]] = ()
    ) -> None:
        """Store the journal and, once each, its results, as the networks before and after."""
        with self._turn:
            if journal is None:
                (self.folder / _JOURNAL).unlink(missing_ok=True)
            elif not self._closed:
                self.keep_base(journal.base)
                for before, after in results:
                    if not (path := self.folder / self.result_name(after)).exists():
                        with replacing(path) as staged:
                            staged.write_text(format_patch(before, after), "utf-8")
                with replacing(self.folder / _JOURNAL) as staged:
                    staged.write_text(journal.as_text(), "utf-8")

    def discard(self) -> None:
        with self._turn:
            self._closed = True
            self.release()
            shutil.rmtree(self.folder, ignore_errors=True)

    def replay(self, journal: Journal, progress: Progress) -> list[Network]:
        """The network as it was opened, and after each edit."""
        networks = [Network()]
        if base := journal.base:
            # The file itself is better than its copy: it may have weights beside it.
            is_kept = not base.is_current and self._copy_of(base).exists()
            networks = [load(self._copy_of(base) if is_kept else base.path, journal.signature)]
        for done, (label, commands, result) in enumerate(journal.entries):
            progress(done, len(journal.entries), "Replaying the edits")
            try:
                if result:
                    patch = (self.folder / result).read_text("utf-8")
                    networks.append(apply_patch(networks[-1], patch))
                    self._result_names[networks[-1]] = result
                else:
                    networks.append(replay(networks[-1], commands))
            except OSError as error:
                raise ModelError(f"cannot recover '{label}': {error}") from error
            except ModelError as error:
                raise ModelError(f"cannot recover '{label}': {error.fault}") from error
        return networks

    def _copy_of(self, base: FileState) -> Path:
        return self.folder / f"base{base.path.suffix}"


def abandoned() -> tuple[Store, Journal] | None:
    """The newest folder that a killed process left, claimed. Those without edits are cleared."""
    with suppress(OSError):
        for folder in sorted(_root().iterdir(), key=lambda each: -each.stat().st_mtime):
            store = Store(folder)
            if store.claim():
                if journal := Journal.read(folder):
                    return store, journal
                if (folder / _JOURNAL).exists():  # a newer Atrous may be able to read it
                    store.release()
                else:
                    store.discard()
    return None


def has_newer_journal() -> bool:
    """Whether there are unsaved edits that only a newer Atrous can read."""
    return any(stored_version(each) > _VERSION for each in _root().glob(f"*/{_JOURNAL}"))


class Recovery(QObject):
    """Keeps the journal up to date with the document."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._worker = document.jobs.new_worker(quiet=True)
        self._store = Store()
        self._base: FileState | None = None
        self._has_failed = False
        self.saved: FileState | None = None
        document.undo_stack.indexChanged.connect(self._write)  # `changed` comes too early
        document.undo_stack.cleanChanged.connect(self._write)
        document.saved.connect(self._write)

    def follow(self, base: FileState | None, saved: FileState | None, store: Store | None) -> None:
        """Start on another model, and forget the edits of the last."""
        self.close()
        self._store, self._base, self.saved = store or Store(), base, saved

    def before_saving(self, path: Path) -> None:
        """On the saving worker: the file that the journal starts from is about to be replaced."""
        if self._base and self._base.path.resolve() == path.resolve():
            with suppress(OSError, ModelError):
                self._store.keep_base(self._base)

    def close(self) -> None:
        self._worker.cancel()
        self._store.discard()

    def _write(self) -> None:
        document, store, journal = self._document, self._store, None
        results = []
        if document.modified:
            entries = []
            for edit in document.edits[: document.undo_stack.index()]:
                name = ""
                if any(isinstance(command, DataCommand) for command in edit.commands):
                    name = store.result_name(edit.after)
                    results.append((edit.before, edit.after))
                entries.append(JournalEntry(edit.text(), edit.commands, name))
            source = document.original.source
            journal = Journal(
                document.name, self._base, self.saved, entries, source.signature if source else None
            )

        def work(_: object) -> None:
            try:
                store.write(journal, results)
            except OSError as error:
                if journal:
                    raise ModelError(str(error.strerror), path=store.folder) from error

        self._worker.start("Keeping the edits", work, lambda _: None, self._warn)

    def _warn(self, reason: str) -> None:
        if not self._has_failed:
            self._has_failed = True
            self._document.refused.emit(f"Unsaved edits would not survive a crash: {reason}")


def _root() -> Path:
    return state_folder() / "recovery"
