"""What a model's file says in its own terms, for people to read.

Each format's ``inspection`` module has ``metadata(network)`` and ``operators(network, layer)``.
"""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_MOST_VALUES = 12
_LONGEST_TEXT = 300


class FileOperator(NamedTuple):
    """An operator as its file has it. Long values are cut short."""

    name: str
    attributes: Mapping[str, str]


def file_metadata(network: Network) -> dict[str, str]:
    """What the file says of the whole model, such as its producer. Long values are cut short."""
    found = _format(network.source.format).metadata(network) if network.source else ()
    return {name: text for name, value in found if (text := _text(value))}


def file_operators(network: Network, layer: LayerId) -> list[FileOperator]:
    """The operators that a layer was read from, before any edit. A new layer has none."""
    if network.source is None:
        return []
    return [
        FileOperator(name, {key: _text(value) for key, value in attributes.items()})
        for name, attributes in _format(network.source.format).operators(network, network[layer])
    ]


def _format(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{name}.inspection")


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    if isinstance(value, list | tuple | np.ndarray):
        more = [f"… ({len(value):,} values)"] * (len(value) > _MOST_VALUES)
        return f"[{', '.join([*map(_text, value[:_MOST_VALUES]), *more])}]"
    text = "" if value is None else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
