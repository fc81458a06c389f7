"""Reading what is true of a picture: YOLO's label text, COCO's JSON, and masks."""

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from atrous.engine.inputs import is_picture, open_picture, reading
from atrous.engine.text_files import read_text
from atrous.schema.errors import ModelError, naming
from atrous.schema.tensors import Array

_MOST_TEXT_BYTES = 2**24
_MOST_JSON_BYTES = 2**30
_NO_ROW = "it is not 'class x y width height', all numbers"
_OVERSHOOT = 0.5  # of the picture, for a box that reaches beyond it


class Object(NamedTuple):
    """A labelled box. Its corners are shares of the picture's height and width."""

    top: float
    left: float
    bottom: float
    right: float
    category: int
    is_crowd: bool = False
    score: float = 1.0  # below 1 for a network's answer


@dataclass(frozen=True, eq=False)
class CocoFile:
    """The categories of a COCO file, and the objects in each picture by its path."""

    categories: dict[int, str]
    objects: dict[str, list[Object]]

    def entries_of(self, names: Iterable[str]) -> dict[str, str | None]:
        """The path in this file of each picture that it lists; None where that is ambiguous.

        They are matched by their names, and by as many folders as it takes to tell them apart.
        """
        found: dict[str, str | None] = {}
        names, entries, depth = list(names), list(self.objects), 1
        while names:
            listed, pictures = _by_ending(entries, depth), _by_ending(names, depth)
            names, entries, depth = [], [], depth + 1
            for ending in pictures.keys() & listed.keys():
                is_one = len(listed[ending]) == len(pictures[ending]) == 1
                found |= dict.fromkeys(pictures[ending], listed[ending][0] if is_one else None)
                if not is_one:
                    names += pictures[ending]
                    entries += listed[ending]
        return found


def _by_ending(paths: Iterable[str], depth: int) -> dict[tuple[str, ...], list[str]]:
    """The paths that have so many parts, by the last of them."""
    groups = defaultdict(list)
    for path in paths:
        if len(parts := path_key(path).split("/")) >= depth:
            groups[tuple(parts[-depth:])].append(path)
    return groups


def path_key(path: str) -> str:
    """A path as it is compared: the same from Windows, macOS and Linux."""
    return unicodedata.normalize("NFC", path.replace("\\", "/")).lower()


def read_yolo(path: Path) -> list[Object]:
    """The rows of ``class x y width height``. A row that is an outline gives the box around it."""
    objects: list[Object] = []
    title = None
    with naming(path):
        for number, line in enumerate(read_text(path, _MOST_TEXT_BYTES).splitlines(), 1):
            values = _numbers(re.split("#|```", line)[0])
            numbers = sum(map(math.isfinite, values))
            if values and not objects and numbers < min(len(values), 4):
                is_header = len(values) >= 5 and not numbers
                title = None if is_header else number
            elif values:
                objects.append(_yolo_object(values, number))
        if title and not objects:  # whatever it is, it does not say "no objects"
            raise ModelError(f"line {title}: {_NO_ROW}")
    return objects


def _numbers(line: str) -> list[float]:
    """A row's cells, with NaN for text. Commas are decimal if something else divides cells."""
    cells = re.findall(r"""[^\s;|"']+""", line)
    if len(cells) < 5 or any(each.startswith(",") or each.endswith(",") for each in cells):
        quoted = re.findall(r'"([^"]*)"|([^\s;|,"]+)', line)
        cells = [inside or bare for inside, bare in quoted if inside or bare]

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return math.nan

    return list(map(number, cells))


def _yolo_object(values: list[float], line: int) -> Object:
    if len(values) < 5 or not all(map(math.isfinite, values)):
        raise ModelError(f"line {line}: {_NO_ROW}")
    if not values[0].is_integer() or values[0] < 0:
        raise ModelError(f"line {line}: its class, {values[0]:g}, is no whole number from 0")
    is_outline = len(values) >= 7 and len(values) % 2 and max(values[1:]) <= 1 + _OVERSHOOT
    shares = values[1:] if is_outline else values[1:5]  # a score or keypoints may follow
    if not -_OVERSHOOT <= min(shares) <= max(shares) <= 1 + _OVERSHOOT:
        raise ModelError(f"line {line}: its box is not in shares of the picture, from 0 to 1")
    if is_outline:
        xs, ys = shares[::2], shares[1::2]
        return Object(min(ys), min(xs), max(ys), max(xs), int(values[0]))
    x, y, width, height = shares
    return Object(y - height / 2, x - width / 2, y + height / 2, x + width / 2, int(values[0]))


def read_coco(path: Path) -> CocoFile | None:
    """A COCO file's boxes; None for JSON of another kind."""
    with naming(path):
        try:
            data = json.loads(read_text(path, _MOST_JSON_BYTES))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"it is no valid JSON: {error}") from None
        if not isinstance(data, dict) or not {"images", "annotations", "categories"} <= set(data):
            return None
        try:
            pictures = {str(each["id"]): each for each in data["images"]}
            objects: dict[str, list[Object]] = {
                path_key(each["file_name"]): [] for each in pictures.values()
            }
            for each in data["annotations"]:
                picture = pictures[str(each["image_id"])]
                x, y, width, height = (
                    float(value) / float(picture[side])
                    for value, side in zip(each["bbox"], ("width", "height") * 2, strict=True)
                )
                if not math.isfinite(x + y + width + height):
                    raise ValueError(f"a box in {picture['file_name']} is {each['bbox']}")
                kind = int(each["category_id"]), bool(int(each.get("iscrowd") or 0))
                box = Object(y, x, y + height, x + width, *kind)
                objects[path_key(picture["file_name"])].append(box)
            return CocoFile(
                {int(each["id"]): str(each.get("name") or "") for each in data["categories"]},
                objects,
            )
        except KeyError as error:
            raise ModelError(f"it is no complete COCO file: {error} is missing") from None
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"it is no valid COCO file: {error}") from None


def read_mask(path: Path) -> Array:
    """The class number of each pixel."""
    mask: Array
    if is_picture(path):
        with open_picture(path) as picture:
            mask = np.asarray(picture)
    else:
        with reading(path):
            mask = np.asarray(np.load(path)).squeeze()
    if mask.ndim == 3 and is_picture(path):
        colours = mask[..., : 3 if mask.shape[2] > 2 else 1]
        if (colours != colours[..., :1]).any():
            reason = "it holds colours, not class numbers: save it as a grey or palette picture"
            raise ModelError(reason, path=path)
        mask = mask[..., 0]
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biu" or mask.min() < 0:
        raise ModelError("it holds no class number for each pixel", path=path)
    return mask.astype(np.min_scalar_type(int(mask.max())), copy=False)
