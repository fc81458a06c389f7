"""Writing files so that a failure, or a kill, leaves the old ones whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from atrous.schema.errors import ModelError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path of the same name in a scratch folder; on success, its files move into place.

    The folder lets a model and its side files be written, and tried, under their final names.
    """
    target = Path(os.path.realpath(path))  # write through a link instead of replacing it
    try:
        with tempfile.TemporaryDirectory(prefix=".atrous-", dir=target.parent) as scratch:
            staged = Path(scratch, path.name)
            yield staged
            side_files = [each for each in Path(scratch).iterdir() if each != staged]
            moves = [(each, target.with_name(each.name)) for each in side_files]
            moves.append((staged, target))
            for written, final in moves:
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
                if final.is_file():
                    shutil.copymode(final, written)
            for written, final in moves:
                written.replace(final)
    except OSError as error:
        raise ModelError(f"{path}: cannot write it: {error.strerror or error}") from error
