"""Finding the files in a data folder, as people keep one."""

import os
from pathlib import Path

from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES, reading
from atrous.schema.errors import ModelError

MAX_FILES = 2_000_000
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__")


def subfolder(folder: Path, name: str) -> Path | None:
    """The folder of this name directly inside another, in any letter case."""
    with reading(folder):
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((each for each in entries if each.name.lower() == name and each.is_dir()), None)


def visible_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes in a folder and below it, hidden ones apart, in order."""
    found: list[Path] = []
    entered = set()
    for place, folders, files in os.walk(folder, followlinks=True):
        entered.add(os.path.realpath(place))
        folders[:] = [
            each
            for each in folders
            if not each.startswith(".")
            and each not in _LITTER
            and os.path.realpath(Path(place, each)) not in entered
        ]
        wanted = (each for each in files if each.lower().endswith(suffixes) and each[0] != ".")
        found += (path for each in wanted if (path := Path(place, each)).is_file())
        if len(found) > MAX_FILES:
            raise ModelError(f"it holds more than the limit of {MAX_FILES:,} files", path=folder)
    return sorted(found)


def input_files(folder: Path) -> list[Path]:
    """The pictures and arrays in a folder and below it, hidden ones apart."""
    if not folder.is_dir():
        raise ModelError("there is no such folder", path=folder)
    if paths := visible_files(folder, ARRAY_SUFFIXES + PICTURE_SUFFIXES):
        return paths
    raise ModelError("it holds no pictures, .npy or .npz files", path=folder)
