"""Class names, from the files that people keep them in."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from atrous.engine.text_files import read_text
from atrous.schema.errors import ModelError
from atrous.schema.formats import naming

MAX_LABEL_BYTES = 2**25
_NUMBERED = re.compile(r"""\{?\s*["']?([0-9]{1,9})["']?(?:\s*[:,;=|\t]|[.)]?\s)\s*(\S.*)""")
_NUMBER_LAST = re.compile(r"""(\S.*)[:,;\t] ?"?([0-9]{1,9})"?""")
_WHOLE = re.compile("([0-9]{1,9})(?:[.,]0+)?")
_SYNSET = re.compile(r"n[0-9]{8}[\s,;:]+")
_PADDING = " \t,;"  # what a spreadsheet leaves of empty cells
_TITLE_LINES = 3
_NAME_COLUMNS = ("displayname", "classname", "name", "label", "class", "category")
_NUMBER_COLUMNS = ("index", "id", "classid", "number")


@dataclass(frozen=True)
class Labels:
    """A label file, parsed in each way that it can be. The count of classes picks one."""

    file: str
    candidates: tuple[Mapping[int, str], ...]

    def names(self, classes: int) -> list[str]:
        """A name for each class. A leading "background" may be there or not, on either side."""
        for surplus in (0, 1, -1):
            for candidate in self.candidates:
                last = max(candidate)
                if last + 1 == classes + surplus:
                    return [
                        candidate.get(index + surplus)
                        or ("background" if index == 0 else str(index))
                        for index in range(classes)
                    ]
        raise ModelError(
            f"{self.file} has {len(self.candidates[0])} labels, "
            f"but the network has {classes} classes"
        )


def read_labels(path: str | os.PathLike[str]) -> Labels:
    """Read names one to a line, numbered or not, or JSON, or a TensorFlow label map."""
    with naming(path):
        text = read_text(path, MAX_LABEL_BYTES)
        forms = (_from_json, _from_label_map, _from_table, _from_lines)
        try:
            candidates = list(filter(None, next(filter(None, (read(text) for read in forms)))))
        except csv.Error as error:
            raise ModelError(f"it is no list of labels: {error}") from None
        if not candidates:
            raise ModelError("it holds no labels")
    return Labels(Path(path).name, tuple(candidates))


def _from_json(text: str) -> list[Mapping[int, str]]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if isinstance(data, dict):
        data = data.get("id2label", data)
    if isinstance(data, list):
        data = dict(enumerate(data))
    if not isinstance(data, dict):
        return []
    if all(isinstance(value, int) for value in data.values()):
        data = {number: name for name, number in data.items()}
    # Keras stores [synset, name].
    names = {
        str(key): each[-1] if isinstance(each, list) and each else each
        for key, each in data.items()
    }
    if not all(re.fullmatch("[0-9]{1,9}", key) and isinstance(names[key], str) for key in names):
        raise ModelError("its JSON is neither a list of names nor names by number")
    return [{int(key): name for key, name in names.items()}]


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
    return _SYNSET.sub("", name, 1) if _SYNSET.match(name) else name
