"""Compiling a kernel, and keeping the result on disk.

Numba's own cache watches only the function's file, and trusts what it finds. So each kernel gets a
folder named after all the sources and the CPU, sealed with a checksum and moved into place whole.
"""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs

from atrous.engine.backends.cpu.kernels.target import FEATURES

# Every kernel takes the address of its arguments, and that of its thread's scratch memory.
Body = Callable[[int, int], None]

_SEAL = "sha256"
_lock = threading.RLock()
_sound: set[Path] = set()


@functools.cache
def cache_folder() -> Path:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        # Numba itself recompiles when a file's time changes, and would write into a sealed folder.
        digest.update(f"{source}{source.stat().st_mtime_ns}".encode() + source.read_bytes())
    tools = sys.version, numba.__version__, numba.config.CPU_NAME, sorted(FEATURES)
    digest.update(repr(tools).encode())
    root = os.environ.get("ATROUS_CACHE_DIR") or platformdirs.user_cache_dir("atrous")
    return Path(root, "kernels", digest.hexdigest()[:16])


def is_cached(name: str) -> bool:
    folder = cache_folder() / name
    try:
        return (folder / _SEAL).read_bytes() == _checksum(folder)
    except OSError:
        return False


def was_cached(name: str) -> bool:
    """Like ``is_cached``, but an entry that was sound once is not read again."""
    folder = cache_folder() / name
    if folder not in _sound and is_cached(name):
        _sound.add(folder)
    return folder in _sound


def compile_cached(name: str, body: Callable[..., None], *, parallel: bool = False) -> Any:
    """A C function or, if parallel, a dispatcher. With no usable cache, it is compiled afresh."""
    folder = cache_folder() / name
    body.__qualname__ = name
    with _lock:
        try:
            if is_cached(name):
                return _load(body, folder, parallel)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                fresh = Path(scratch, name)
                compiled = _compile(body, fresh, parallel)
                _publish(fresh, folder)
                return compiled
        except OSError:
            return _compile(body, None, parallel)


def _load(body: Callable[..., None], folder: Path, parallel: bool) -> Any:
    if os.access(folder, os.W_OK):
        return _compile(body, folder, parallel)
    with tempfile.TemporaryDirectory() as scratch:  # Numba ignores a folder that it cannot write
        for file in _files(folder):
            copy = Path(scratch, file.relative_to(folder))
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(file.read_bytes())
        return _compile(body, Path(scratch), parallel)


def _compile(body: Callable[..., None], folder: Path | None, parallel: bool) -> Any:
    options = {"cache": folder is not None, "error_model": "numpy"}
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
    try:
        if parallel:
            return numba.njit("void(int64, int64, int64)", parallel=True, nogil=True, **options)(
                body
            )
        return numba.cfunc("void(int64, int64)", **options)(body)
    finally:
        numba.config.CACHE_DIR = usual


def _publish(fresh: Path, folder: Path) -> None:
    (fresh / _SEAL).write_bytes(_checksum(fresh))
    if not is_cached(folder.name):  # another process may have been quicker
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*.nb?"))


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, _files(folder)))).hexdigest().encode()
