"""What all steps share: a verb, a label, and a spelling as words."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from atrous.schema.edits.references import SETTING
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

Words = tuple[str, ...]
COMMANDS: dict[str, type["Command"]] = {}


@dataclass(frozen=True)
class Command:
    """An edit. Its fields are its words, in order; a tuple takes as many as there are."""

    verb: ClassVar[str]
    usage: ClassVar[str]

    def __init_subclass__(cls, verb: str, usage: str) -> None:
        cls.verb, cls.usage = verb, usage
        COMMANDS[verb] = cls

    @property
    def label(self) -> str:
        """What a history, or an Undo command, calls it."""
        raise NotImplementedError

    def apply(self, network: Network) -> Network:
        """The edited network, which may have problems. ModelError if the step does not apply."""
        raise NotImplementedError

    def words(self) -> list[str]:
        words, settings = [self.verb], []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name == "settings":
                settings = list(value)
            else:
                words += value if isinstance(value, tuple | list) else [str(value)]
        while words[-1] == "" and len(words) > 1 + _required_words(type(self)):
            words.pop()
        return words + settings


def from_words(kind: type[Command], words: Sequence[str]) -> Command:
    """A step of this kind, from the words after its verb."""
    hints, rest = typing.get_type_hints(kind), list(words)
    wrong = ModelError(f"{kind.verb} takes {kind.usage}")
    if len(rest) < _required_words(kind):
        raise wrong
    values: dict[str, Any] = {}
    if "settings" in hints:
        start = len(rest)
        while start > 1 and SETTING.fullmatch(rest[start - 1]):
            start -= 1
        rest, values["settings"] = rest[:start], tuple(rest[start:])
    try:
        for name in (each.name for each in fields(kind) if rest and each.name != "settings"):
            if hints[name] == Words:
                values[name], rest = tuple(rest), []
            else:
                values[name] = int(rest.pop(0)) if hints[name] is int else rest.pop(0)
    except ValueError:
        raise wrong from None
    if rest or (values.get("settings") == () and kind.usage.endswith("VALUE...")):
        raise wrong
    return kind(**values)


def _required_words(kind: type[Command]) -> int:
    return sum(not word.startswith("[") for word in kind.usage.split())
