"""What is remembered between starts. A damaged file or value gives the default, never an error."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from atrous.schema import ModelError
from atrous.schema.files import replacing

Value = TypeVar("Value", bound=str | int | list[str])

_VERSION = 1
_NAME = "settings.json"
_MODELS_REMEMBERED = 50


def state_folder() -> Path:
    """Where settings and unsaved edits are kept."""
    chosen = os.environ.get("ATROUS_HOME")
    return Path(chosen) if chosen else platformdirs.user_data_path("atrous", appauthor=False)


def recall(key: str, default: Value) -> Value:
    """The remembered value, if it has the default's type."""
    value: Any = _read().get(key)
    if type(value) is not type(default):
        return default
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        return default
    remembered: Value = value
    return remembered


def remember(**values: str | int | bool | list[str]) -> None:
    text = json.dumps({**_read(), **values, "version": _VERSION}, indent=1)
    with suppress(OSError, ModelError):  # a read-only home only makes the window forgetful
        state_folder().mkdir(parents=True, exist_ok=True)
        with replacing(_file()) as staged:
            staged.write_text(text, "utf-8")


def recall_for(model: Path | None, key: str) -> dict[str, Any]:
    """What is remembered of one model. It may be empty, or damaged in any way."""
    start = _entry_start(model)
    for entry in recall(key, list[str]()):
        if start and entry.startswith(start):
            with suppress(ValueError, TypeError, RecursionError):
                return dict(json.loads(entry.removeprefix(start)))
    return {}


def remember_for(model: Path | None, key: str, values: Mapping[str, object]) -> None:
    """Remember these values for one model, as one of the latest few."""
    if start := _entry_start(model):
        entries = recall(key, list[str]())
        others = [each for each in entries if not each.startswith(start)]
        updated = [start + json.dumps(values)] * bool(values) + others[:_MODELS_REMEMBERED]
        if updated != entries:
            remember(**{key: updated})


def _entry_start(model: Path | None) -> str:
    return f"{json.dumps(str(model.absolute()))} " if model else ""


def stored_version(path: Path) -> int:
    """The version that one of our JSON files states; 0 if it is missing or damaged."""
    version = _parsed(path).get("version")
    return version if isinstance(version, int) else 0


def starts_afresh() -> bool:
    """Whether the only settings are a newer Atrous's. This one keeps its own beside them."""
    return _are_newer() and not _file().exists()


def _are_newer() -> bool:
    return stored_version(state_folder() / _NAME) > _VERSION


def _file() -> Path:
    return state_folder() / (f"settings-{_VERSION}.json" if _are_newer() else _NAME)


def _read() -> dict[str, Any]:
    stored = _parsed(_file())
    return stored if stored.get("version") == _VERSION else {}


def _parsed(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else None  # a FIFO would block
    except (OSError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}
