"""The atomic writer: a failure, or a kill, leaves every old file whole."""

import atexit
import errno
import filecmp
import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from atrous.schema.errors import ModelError

_destinations: dict[Path, Path] = {}  # of the files that are being staged


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path of the same name in a scratch folder; on success, one rename puts it in place.

    Any other file in the folder is a side file, which goes first and needs a name that is free
    beside ``destination_of`` the path. A FIFO or character device is written through instead.

    Write with Python's own files: ``ndarray.tofile``, ``np.save`` and Qt ignore a failed flush.
    """
    try:
        is_stream = _is_stream(path)
        with _scratch_folder(_staging_place(path, is_stream)) as scratch:
            staged = scratch / path.name
            _destinations[staged] = path
            try:
                yield staged
                (_write_through if is_stream else _move_into_place)(staged, path)
            finally:
                del _destinations[staged]
    except OSError as error:
        raise ModelError(f"cannot write it: {error.strerror or error}", path=path) from error


def destination_of(staged: Path) -> Path:
    """The path that a staged file is going to replace. Any other file is where it belongs."""
    return _destinations.get(staged, staged)


def replaces_link(staged: Path) -> bool:
    """Whether the destination is a link that gives way to the file, instead of being followed.

    Side files must be beside the name that is opened, so other links to the same target would
    break. A target that has lost the suffix is a download cache's blob, named after its contents.
    """
    path = destination_of(staged)
    if not path.is_symlink() or _is_stream(path):
        return False
    return bool(_side_files(staged) or (path.suffix and not _real(path).suffix))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _side_files(staged: Path) -> list[Path]:
    return [each for each in staged.parent.iterdir() if each != staged]


def _is_stream(path: Path) -> bool:
    """Whether it is a FIFO or character device. OSError for what cannot take a file at all."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(mode):
        raise OSError("it is a folder")
    if stat.S_ISBLK(mode) or stat.S_ISSOCK(mode):
        raise OSError("it is a block device or a socket")
    return not stat.S_ISREG(mode)


def _staging_place(path: Path, is_stream: bool) -> Path:
    if is_stream:
        return Path(tempfile.gettempdir())
    beside_target = _real(path).parent  # which, in a cache, may be read-only
    return beside_target if os.access(beside_target, os.W_OK) else _real(path.parent)


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Unlike TemporaryDirectory, it also goes if a signal interrupts its making or its removal."""
    folder = parent / f".atrous-{secrets.token_hex(6)}"
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(remove)
    try:
        folder.mkdir(0o700)
        yield folder
    finally:
        remove()
        atexit.unregister(remove)


def _write_through(staged: Path, path: Path) -> None:
    if _side_files(staged):
        raise OSError("a FIFO or device cannot take a model with external data")
    try:  # a plain open would wait for a reader for ever
        descriptor = os.open(path, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError as error:
        if error.errno == errno.ENXIO and path.is_fifo():
            raise OSError("nothing is reading this FIFO") from error
        raise
    with os.fdopen(descriptor, "wb") as stream, staged.open("rb") as file:
        if sys.platform != "win32":
            os.set_blocking(descriptor, True)
        shutil.copyfileobj(file, stream)


def _move_into_place(staged: Path, path: Path) -> None:
    target = _real(path.parent) / path.name if replaces_link(staged) else _real(path)
    with ExitStack() as stack:
        files = [staged, *_side_files(staged)]
        if staged.parent.parent != target.parent:  # a rename cannot cross file systems
            nearer = stack.enter_context(_scratch_folder(target.parent))
            files = [Path(shutil.move(each, nearer / each.name)) for each in files]
        for each in files:
            _flush(each)
            _copy_access(target, each)
        main, *side_files = files
        added: list[Path] = []
        try:
            for each in side_files:
                final = target.with_name(each.name)
                if not (final.is_file() and filecmp.cmp(each, final, shallow=False)):
                    final.touch(exist_ok=False)  # fails if another save has just taken the name
                    added.append(final)
                    each.replace(final)
            if added:
                with suppress(OSError):  # not every system can flush a folder
                    _flush(target.parent, os.O_RDONLY)
            main.replace(target)
        finally:
            if main.exists():
                for final in added:
                    final.unlink()


def _flush(path: Path, access: int = os.O_RDWR) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_access(old: Path, new: Path) -> None:
    """Give a file the group, owner and mode of the one that it replaces, as far as is allowed."""
    if not old.is_file():
        return
    status = old.stat()
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    with suppress(PermissionError):  # FAT has no modes
        new.chmod(stat.S_IMODE(status.st_mode))
