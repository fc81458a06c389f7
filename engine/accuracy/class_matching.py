"""Matching a data folder's classes to a network's: by name, WordNet id or number."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import resources

from atrous.engine.accuracy.labels import COCO_GAPS, COCO_IDS, ClassNames, coco_indices
from atrous.schema.errors import ModelError

_SYNSET = re.compile(r"n[0-9]{8}(?![0-9])")
_NUMBER = re.compile(r"(?:class)?[ _-]?([0-9]{1,9})")
_NUMBER_FIRST = re.compile(r"[0-9]{1,9}[ ._-]+(.+)")
_IMAGENET_CLASSES = 1000
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass
class Matching:
    """The network's class for each of the data's that has one."""

    indices: dict[str, int] = field(default_factory=dict)
    unmatched: dict[str, str] = field(default_factory=dict)  # with the reason
    assumed: list[str] = field(default_factory=list)


def match_folders(folders: Collection[str], names: ClassNames) -> Matching:
    """The class of each folder; ModelError if nothing says which is which."""
    found = match_names(folders, names)
    _match_synsets(found, len(names))
    _match_numbers(found, names)
    is_named = any(names.lines)
    if not found.indices and _SPLITS.issuperset(map(str.lower, folders)):
        raise ModelError(f"it holds {' and '.join(folders)}, not classes: choose one of them")
    if found.unmatched and not is_named and len(folders) == len(names):
        order = {folder: index for index, folder in enumerate(sorted(folders))}
        return Matching(order, assumed=["the classes are the folders in alphabetical order"])
    if not found.indices or (not is_named and len(found.unmatched) > len(found.indices)):
        example, reason = next(iter(found.unmatched.items()))
        remedy = f"'{example}' {reason}" if is_named else "give a label file that names them"
        how_many = f"only {len(found.indices)}" if found.indices else "none"
        raise ModelError(
            f"{how_many} of its {len(folders)} folders can be matched to the network's "
            f"{len(names)} classes: {remedy}"
        )
    return found


def match_names(wanted: Iterable[str], names: ClassNames) -> Matching:
    """Match by WordNet id, else by a whole label, else by its first name, else by any."""
    tables: list[defaultdict[str, set[int]]] = [defaultdict(set) for _ in range(4)]
    for index, line in enumerate(names.lines):
        synset, label = _SYNSET.match(line), names.name(index)
        keys = [[synset[0]] if synset else [], [label], label.split(",")[:1], label.split(",")]
        for table, texts in zip(tables, keys, strict=True):
            for text in texts if line else ():
                table[_key(text)].add(index)
    exact = {line: index for index, line in enumerate(names.lines) if line}
    found, counts = Matching(), Counter(names.lines)
    for name in wanted:
        synset, numbered = _SYNSET.match(name.lower()), _NUMBER_FIRST.fullmatch(name)
        forms = [name, *([synset[0], name[synset.end() :]] if synset else ())]
        forms += [numbered[1]] if numbered else []
        matches = (table.get(_key(form)) for form in forms if form for table in tables)
        indices = sorted(next(filter(None, matches), ()))
        if len(indices) > 1 and counts[name] == 1:
            indices = [exact[name]]  # as "Cardigan" and "cardigan"
        if len(indices) == 1:
            found.indices[name] = indices[0]
        elif indices:
            numbers = " or ".join(str(each + names.shift) for each in indices)
            found.unmatched[name] = f"matches several classes: name it {numbers}"
        else:
            found.unmatched[name] = "matches no class"
    return found


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip() or name


def _match_synsets(found: Matching, classes: int) -> None:
    ids = {name: each[0] for name in found.unmatched if (each := _SYNSET.match(name.lower()))}
    if ids and (background := classes - _IMAGENET_CLASSES) in (0, 1):
        order = resources.files(__package__).joinpath("imagenet_synsets.txt").read_text().split()
        for name in (name for name in ids if ids[name] in order):
            found.indices[name] = order.index(ids[name]) + background
            del found.unmatched[name]
        after = ", after a background" * background
        found.assumed.append(f"the classes are ImageNet's in the order of their WordNet ids{after}")


def _match_numbers(found: Matching, names: ClassNames) -> None:
    numbers = {
        name: int(each[1]) for name in found.unmatched if (each := _NUMBER.fullmatch(name.lower()))
    }
    if not numbers:
        return
    low, high, classes = min(numbers.values()), max(numbers.values()), len(names)
    if names.shift and low - names.shift >= 0 and high - names.shift < classes:
        shift, reason = names.shift, "the label file's, from 0"
    elif low == 1 and high == classes and len(numbers) == classes:
        shift, reason = 1, "counted from 1"
    elif classes == _IMAGENET_CLASSES + 1 and low == 0 and high < _IMAGENET_CLASSES:
        shift, reason = -1, "counted without the network's background"
    else:
        shift, reason = 0, ""
    if shift:
        found.assumed.append(f"the folders' numbers are {reason}: {high} is class {high - shift}")
    for name, number in numbers.items():
        if 0 <= number - shift < classes:
            found.indices[name] = number - shift
            del found.unmatched[name]


def match_categories(
    categories: Mapping[int, str], names: ClassNames, *, are_indices: bool
) -> tuple[dict[int, int] | None, list[str]]:
    """The detector's class for each of the data's numbers, or None for the same; and the guesses.

    YOLO's numbers ``are_indices``, from 0 and without gaps. A COCO file's are arbitrary ids.
    """
    classes, ids = len(names), sorted(categories)
    by_name = match_names(categories.values(), names).indices
    if by_name and len(by_name) * 2 >= min(len(categories), len(names.used)):
        missing = [name for name in categories.values() if name not in by_name]
        lacking = [f"the network does not detect {', '.join(missing)}"] if missing else []
        return {
            each: by_name[name] for each, name in categories.items() if name in by_name
        }, lacking
    spread = coco_indices(classes)
    if are_indices:
        if 0 < len(names.used) < classes:
            guess = "the label files' numbers skip the network's unused classes"
            return dict(enumerate(names.used)), [guess]
        return (dict(enumerate(spread)), [COCO_GAPS]) if spread and not names.used else (None, [])
    if set(ids) <= set(COCO_IDS) and len(ids) != classes and (spread or classes == len(COCO_IDS)):
        places = spread or range(classes)
        return dict(zip(COCO_IDS, places, strict=True)), ["the categories' ids are COCO's own"]
    if classes and len(ids) != classes and max(ids, default=0) < classes + (0 not in ids):
        if 0 in ids:
            return None, ["the categories' ids are the network's classes"]
        return {each: each - 1 for each in ids}, ["the categories' ids count the classes from 1"]
    if classes and len(ids) > classes:
        raise ModelError(
            f"it has {len(ids)} categories and the network {classes} classes: "
            "give a label file that names the network's"
        )
    guess = "the network's classes are the categories in the order of their ids"
    return {each: index for index, each in enumerate(ids)}, [guess]
