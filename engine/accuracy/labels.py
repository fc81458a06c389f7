"""Class names, from the files that people keep them in."""

import ast
import csv
import functools
import io
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from atrous.engine.text_files import read_text
from atrous.schema.errors import ModelError, naming
from atrous.schema.formats.metadata import read_metadata
from atrous.schema.ir.network import Network

MAX_LABEL_BYTES = 2**25
MAX_CLASSES = 2**16  # where no tensor's shape bounds them
COCO_IDS = [each for each in range(1, 91) if each not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
COCO_GAPS = "the network's classes are COCO's ids, with their gaps"
_PLACEHOLDERS = ("", "???", "n/a", "background", "__background__", "_background_")
_NUMBERED = re.compile(r"""\{?\s*["']?([0-9]{1,9})["']?(?:\s*[:,;=|\t]|[.)]?\s)\s*(\S.*)""")
_NUMBER_LAST = re.compile(r"""(\S.*)[:,;\t] ?"?([0-9]{1,9})"?""")
_WHOLE = re.compile("([0-9]{1,9})(?:[.,]0+)?")
_SYNSET = re.compile(r"n[0-9]{8}[\s,;:]+")
_USUAL_FILE = re.compile(r"(classes|labels|synset_words)\.txt|data(set)?\.ya?ml|[^.].*\.names")
_PADDING = " \t,;"  # what a spreadsheet leaves of empty cells
_TITLE_LINES = 3
_NAME_COLUMNS = ("displayname", "classname", "name", "label", "class", "category")
_NUMBER_COLUMNS = ("index", "id", "classid", "number")


@dataclass(frozen=True, eq=False)
class ClassNames:
    """The names of a network's classes. An unused or unnamed class has an empty one."""

    lines: tuple[str, ...]  # as the file has them, with any WordNet id
    shift: int = 0  # a class's number in the file, less its index
    assumed: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, index: int) -> str:
        """The class as users see it: by its name, or else its index."""
        return self._shown[index] if 0 <= index < len(self.lines) else str(index)

    @functools.cached_property
    def _shown(self) -> list[str]:
        first = "background" if any(self.lines) else "0"
        names = (_SYNSET.sub("", each, 1) if _SYNSET.match(each) else each for each in self.lines)
        return [name or (str(index) if index else first) for index, name in enumerate(names)]

    @property
    def used(self) -> list[int]:
        """The classes that are neither the background nor placeholders."""
        return _used(dict(enumerate(self.lines)))


@dataclass(frozen=True, eq=False)
class Labels:
    """A label file, parsed in each way that it can be. The count of classes picks one."""

    file: str
    candidates: tuple[Mapping[int, str], ...]
    _fitted: dict[int | None, ClassNames] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return max(self.candidates[0]) + 1

    def names(self, classes: int) -> list[str]:
        """A name for each class."""
        return list(map(self.fit(classes).name, range(classes)))

    def fit(self, classes: int | None) -> ClassNames:
        """The names for a network with so many classes; ModelError if the counts disagree.

        A leading background, and COCO's unused classes, may be there or not on either side.
        """
        if classes not in self._fitted:
            self._fitted[classes] = self._fit(classes or min(len(self), MAX_CLASSES))
        return self._fitted[classes]

    def _fit(self, classes: int) -> ClassNames:
        for shift, candidate in itertools.product((0, 1, -1), self.candidates):
            if max(candidate) + 1 == classes + shift:
                lines = tuple(candidate.get(index + shift, "") for index in range(classes))
                guess = {
                    1: f"the network lacks the first label of {self.file}, '{candidate.get(0)}'",
                    -1: f"the network's first class is a background that {self.file} lacks",
                }
                is_guess = shift < 0 or (shift > 0 and 0 in candidate)
                return ClassNames(lines, shift, (guess[shift],) if is_guess else ())
        first = self.candidates[0]
        used = [first[each] for each in _used(first)]
        if len(used) == classes:
            return ClassNames(tuple(used), 0, (f"the placeholders in {self.file} are no classes",))
        if len(used) == len(COCO_IDS) and (places := coco_indices(classes)):
            spread = dict(zip(places, used, strict=True))
            lines = tuple(spread.get(index, "") for index in range(classes))
            return ClassNames(lines, 0, (COCO_GAPS,))
        raise ModelError(
            f"{self.file} has {len(first)} labels, but the network has {classes} classes"
        )


def coco_indices(classes: int) -> list[int] | None:
    """Where COCO's 80 classes lie among a network's, if it has as many as COCO's ids need."""
    return [each - (classes == 90) for each in COCO_IDS] if classes in (90, 91) else None


def _used(names: Mapping[int, str]) -> list[int]:
    return [each for each in sorted(names) if names[each].lower() not in _PLACEHOLDERS]


def read_labels(path: str | os.PathLike[str]) -> Labels:
    """Read names one to a line, numbered or not; or JSON, YAML or a TensorFlow label map."""
    with naming(path):
        return _parse(read_text(path, MAX_LABEL_BYTES), Path(path).name)


def folder_labels(folder: Path) -> Labels | None:
    """The class names that a data folder holds under one of the usual names, if any."""
    files = (*sorted(folder.glob("*")), *sorted(folder.glob("[lL]abels/[cC]lasses.*")))
    listed = (each for each in files if _USUAL_FILE.fullmatch(each.name.lower()) and each.is_file())
    return next(map(read_labels, listed), None)


def embedded_labels(network: Network) -> Labels | None:
    """The class names in the metadata of the network's file, if it has any."""
    return _parse_embedded(read_metadata(network).labels)


@functools.lru_cache(4)
def _parse_embedded(text: str) -> Labels | None:
    with suppress(ModelError):
        return _parse(text, "the metadata")
    return None


def _parse(text: str, name: str) -> Labels:
    forms = (_from_json, _from_yaml, _from_label_map, _from_table, _from_lines)
    try:
        candidates = list(filter(None, next(filter(None, (read(text) for read in forms)))))
    except csv.Error as error:
        raise ModelError(f"it is no list of labels: {error}") from None
    if not candidates:
        raise ModelError("it holds no labels")
    return Labels(name, tuple(candidates))


def _from_yaml(text: str) -> list[Mapping[int, str]]:
    """The ``names`` of a YOLO data set."""
    if not re.search(r"^names\s*:", text, re.MULTILINE):
        return []
    try:
        plain = re.sub("^```.*", "", text, flags=re.MULTILINE)
        data = yaml.load(plain, yaml.BaseLoader)  # all text: a class may be called "no"
    except (yaml.YAMLError, RecursionError) as error:
        if _NUMBERED.fullmatch(text.strip().splitlines()[-1].strip()):
            return []  # numbered lines under a title
        raise ModelError(f"it is no valid YAML: {' '.join(str(error).split())}") from None
    names = data.get("names") if isinstance(data, dict) else None
    return _from_names(names) if isinstance(names, list | dict) else []


def _from_json(text: str) -> list[Mapping[int, str]]:
    """JSON, or a list or dictionary as Python prints it."""
    text = re.sub("^(```|//).*", "", text, flags=re.MULTILINE).strip()
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not text.startswith(("{", "[")):
            return []
        try:
            data = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if re.match(r'[{[]\s*"', text):  # read as lines, it would give nonsense
                raise ModelError(f"it is no valid JSON: {error}") from None
            return []
    if isinstance(data, dict):
        data = data.get("id2label", data.get("names", data))
    return _from_names(data)


def _from_names(data: object) -> list[Mapping[int, str]]:
    if isinstance(data, list):
        data = dict(enumerate(data))
    if not isinstance(data, dict):
        return []
    if all(isinstance(value, int) for value in data.values()):
        data = {number: name for name, number in data.items()}
    names = {str(key): _from_pair(each) for key, each in data.items()}
    if not all(re.fullmatch("[0-9]{1,9}", key) and isinstance(names[key], str) for key in names):
        raise ModelError("its JSON is neither a list of names nor names by number")
    return [{int(key): str(name) for key, name in names.items()}]


def _from_pair(entry: object) -> object:
    """Keras stores [WordNet id, name]."""
    if not isinstance(entry, list) or not entry or not isinstance(entry[-1], str):
        return entry
    return f"{entry[0]} {entry[-1]}" if _SYNSET.match(f"{entry[0]} ") else entry[-1]


def _from_label_map(text: str) -> list[Mapping[int, str]]:
    found = {}
    for item in re.findall(r"\bitem\s*\{([^{}]*)\}", text):
        fields = dict(re.findall(r"""\b(\w+)\s*:\s*("[^"]*"|'[^']*'|[0-9]{1,9})""", item))
        if fields.get("id", "").isdecimal():
            found[int(fields["id"])] = fields.get("display_name", fields.get("name", ""))[1:-1]
    return [found] if found else []


def _from_table(text: str) -> list[Mapping[int, str]]:
    """A table whose header says which of its columns hold the numbers and the names."""
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for header in itertools.islice(rows, _TITLE_LINES + 1):
            words = [re.sub("[^a-z]", "", cell.lower()) for cell in header]
            number = next((each for each in _NUMBER_COLUMNS if each in words), None)
            name = next((each for each in _NAME_COLUMNS if each in words), None)
            if number and name:
                records = (dict(zip(words, map(str.strip, row), strict=False)) for row in rows)
                cells = (
                    (_WHOLE.fullmatch(each.get(number, "")), each.get(name, "")) for each in records
                )
                return [{int(whole[1]): label for whole, label in cells if whole}]
    return []


def _from_lines(text: str) -> list[Mapping[int, str]]:
    lines = [
        line.strip(_PADDING) for line in text.splitlines() if not line.startswith(("#", "```"))
    ]
    filled = list(filter(None, lines))
    for titles in range(min(_TITLE_LINES + 1, len(filled))):
        if numbered := _numbered(filled[titles:]):
            return [numbered]
    if len(filled) == 1:
        return [dict(enumerate(map(_name, re.split("[,;\t]", filled[0]))))]
    # An empty line between names may hold the place of an unused class.
    spaced = "\n".join(lines).strip("\n").split("\n") if filled else []
    return [dict(enumerate(map(_name, each))) for each in (filled, spaced)]


def _numbered(lines: Sequence[str]) -> dict[int, str] | None:
    for pattern, number, name in ((_NUMBERED, 1, 2), (_NUMBER_LAST, 2, 1)):
        rows = [pattern.fullmatch(line) for line in lines]
        found = {int(row[number]): _name(row[name]) for row in rows if row}
        # Names such as "20 km/h" start with numbers too, but not from the first class.
        if len(found) == len(lines) > 1 and min(found) <= 1:
            return found
    return None


def _name(text: str) -> str:
    name = text.strip(_PADDING + "}")
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1].replace('""', '"')
    return name
