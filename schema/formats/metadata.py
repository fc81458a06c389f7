"""What a model's file says about its use: class names, preprocessing and task."""

import ast
import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from atrous.schema.ir.network import Network, Source


@dataclass(frozen=True)
class Metadata:
    """A file's statements. Whatever it does not state, or states unreadably, is empty."""

    labels: str = ""  # the text of a label file
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    ultralytics_task: str = ""  # "detect", "classify", "segment", "pose"...
    picture_size: tuple[int, int] | None = None  # height and width


_READ: WeakKeyDictionary[Source, Metadata] = WeakKeyDictionary()


def read_metadata(network: Network) -> Metadata:
    """The metadata of the file that the network came from. Arm NN's files have none."""
    source = network.source
    if source is None or source.origin is None or source.format == "armnn":
        return Metadata()
    if source not in _READ:
        module = importlib.import_module(f"{__package__}.{source.format}.description")
        _READ[source] = module.describe(source.origin)
    return _READ[source]


def parse_literal(text: str) -> object:
    """The value of a Python literal, as exporters write them; None if it is none."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def from_properties(properties: Mapping[str, object]) -> Metadata:
    """The metadata in an exporter's keys and values: Ultralytics', or plain lists."""
    found = {key.lower(): value for key, value in properties.items()}
    names = next((found[key] for key in _NAME_KEYS if key in found), None)
    if isinstance(names, list):
        names = dict(enumerate(names))
    lines = [f"{key}: {name}" for key, name in names.items()] if isinstance(names, dict) else []
    size = _numbers(found.get("imgsz"))
    return Metadata(
        "\n".join(lines),
        _numbers(found.get("mean", found.get("image_mean"))),
        _numbers(found.get("std", found.get("image_std"))),
        str(found.get("task", "")) if "imgsz" in found else "",
        (int(size[0]), int(size[-1])) if size and 1 <= min(size) <= max(size) < 2**14 else None,
    )


_NAME_KEYS = ("names", "id2label", "labels", "classes", "class_names")


def _numbers(value: object) -> tuple[float, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    numbers = tuple(float(each) for each in values if isinstance(each, int | float))
    return numbers if len(numbers) == len(values) else ()
