"""Devices and budgets as the settings keep them: one choice for each model, and the boards."""

import json
from contextlib import suppress
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from atrous.app import units
from atrous.app.settings import recall, recall_for, remember, remember_for
from atrous.engine.backends import BACKENDS
from atrous.engine.backends.runtimes.board import Board
from atrous.engine.backends.runtimes.vela import VelaOptions
from atrous.engine.profiling.limits import Limits
from atrous.engine.search.costs import FitLimits
from atrous.engine.workload import RunConfig
from atrous.schema.errors import ModelError

_EXACT_UNITS = {"MiB": 2**20, "MB": 10**6, "KiB": 2**10, "kB": 10**3, "B": 1}
_DAMAGED = (ValueError, TypeError, KeyError, AttributeError, ModelError)


def device_title(config: RunConfig) -> str:
    """A device's name in the toolbar."""
    if board := config.board:
        plugin = Path(board.delegate).name if board.delegate else board.provider
        return f"{board.host}: {config.backend}" + (f", {plugin}" if plugin else "")
    return f"{config.backend}: {config.device}" if config.device else config.backend


def full_title(config: RunConfig) -> str:
    """Its name, with the configuration that its backend takes by default."""
    device = config.device or BACKENDS[config.backend].default_device
    return device_title(replace(config, device=device))


def describe(limits: Limits) -> str:
    """A budget in a few words; none if it has no limits."""
    parts = (
        limits.time_ms and units.milliseconds(limits.time_ms),
        limits.memory_bytes and f"{_comparable_size(limits.memory_bytes)} of RAM",
        limits.flash_bytes and f"{_comparable_size(limits.flash_bytes)} of flash",
        limits.macs and units.macs(limits.macs),
        limits.drop is not None and f"{limits.drop:g} point{'s' * (limits.drop != 1)} of accuracy",
    )
    return ", ".join(each for each in parts if isinstance(each, str))


def _comparable_size(size: int) -> str:
    """In the decimal units of every measured size, and in binary ones too if it is round there."""
    exact = exact_size(size)
    return f"{exact} ({units.size(size)})" if exact.endswith("iB") else units.size(size)


def exact_size(size: int | None) -> str:
    """A size in the largest unit that loses nothing."""
    fitting = (f"{size // n} {unit}" for unit, n in _EXACT_UNITS.items() if size and size % n == 0)
    return next(fitting, "")


def is_elsewhere(config: RunConfig) -> bool:
    """Whether its figures are those of another machine than this one."""
    return config.runnable is not config


def remember_device(model: Path | None, config: RunConfig, limits: Limits) -> None:
    """Keep the device and its budget for the next time that this model is opened."""
    remember_for(model, "device", {**_stored(config), "limits": asdict(limits)})


def recall_device(model: Path | None) -> tuple[RunConfig, Limits] | None:
    """What was last chosen for a model, if anything."""
    with suppress(*_DAMAGED):
        stored = recall_for(model, "device")
        limits = Limits(**stored["limits"])
        FitLimits(*astuple(limits))  # which refuses a limit that is out of range
        return _restored(stored), limits
    return None


def known_boards() -> list[RunConfig]:
    """The boards that have been added, each with its runtime."""
    boards = []
    for entry in recall("boards", list[str]()):
        with suppress(*_DAMAGED):
            boards.append(_restored(json.loads(entry)))
    return [each for each in boards if each.board]


def replace_board(old: RunConfig | None, new: RunConfig | None) -> None:
    """Add, change or forget a board. No two have the same title."""
    titles = {device_title(each) for each in (old, new) if each}
    kept = [each for each in known_boards() if device_title(each) not in titles]
    remember(boards=[json.dumps(_stored(each)) for each in (*kept, new) if each])


def _stored(config: RunConfig) -> dict[str, object]:
    vela = asdict(config.vela) | {"config": config.vela.config and str(config.vela.config)}
    return {
        "backend": config.backend,
        "threads": config.threads,
        "device": config.device,
        "vela": vela,
        "board": config.board and asdict(config.board),
    }


def _restored(stored: dict[str, Any]) -> RunConfig:
    backend, threads, device = (stored[each] for each in ("backend", "threads", "device"))
    vela, board = stored["vela"], stored["board"]
    texts = [device, vela["system_config"], vela["memory_mode"]]
    if board:
        board = Board(**board | {"delegate_options": tuple(board["delegate_options"])})
        texts += [board.delegate, board.provider, *board.delegate_options]
    is_sound = isinstance(threads, int | None) and all(isinstance(x, str | None) for x in texts)
    if backend not in BACKENDS or not is_sound:
        raise ValueError(stored)
    vela = VelaOptions(**vela | {"config": Path(vela["config"]) if vela["config"] else None})
    return RunConfig(backend, threads, device, vela=vela, board=board or None)
