"""The base of all edits: a verb, a label, and a form as words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum, auto
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from atrous.schema.edits.parameters import as_settings
from atrous.schema.edits.references import SETTING
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.progress import Progress, no_progress

Words = tuple[str, ...]
# The types of a command's fields that take several words. A command stores each as Words.
Names = Sequence[str]  # one name, or several
Settings = Mapping[str, object] | Sequence[str]  # {"stride": (2, 1)}, or ["stride=2,1"]
Shapes = Sequence[int] | Mapping[str, Sequence[int]] | Sequence[str]  # a mapping names the inputs

COMMANDS: dict[str, type["Command"]] = {}


class Group(StrEnum):
    """The headings under which edits are listed."""

    PARAMETERS = auto()
    REWRITES = auto()
    STRUCTURE = auto()
    COMPRESSION = auto()


class Report(Protocol):
    """What an edit has found out."""

    def lines(self) -> list[str]:
        """The report, for people."""


class EditContext(NamedTuple):
    """What an edit may need besides the network that it changes."""

    original: Network  # before all edits
    progress: Progress = no_progress


class EditResult(NamedTuple):
    """An edited network, with the report of an edit that has one."""

    network: Network
    report: Report | None = None


@dataclass(frozen=True)
class Command:
    """An edit. Its fields, in order, are the words after its verb in a recipe.

    A subclass is also an option of ``atrous edit``, unless it has no ``group``. The option's help
    is the docstring's first line, and its words are ``option`` or else one of each in ``usage``.
    """

    verb: ClassVar[str]
    usage: ClassVar[str]
    group: ClassVar[Group | None]
    option: ClassVar[str]
    is_rewrite: ClassVar[bool] = False  # it works from shapes, and should keep the results
    needs_sound: ClassVar[bool] = False  # an Editor refuses it on a network with errors

    def __init_subclass__(
        cls, verb: str = "", usage: str = "", group: Group | None = None, option: str | None = None
    ) -> None:
        cls.verb, cls.usage, cls.group = verb, usage, group
        cls.option = usage.replace("...", "") if option is None else option
        if verb:
            COMMANDS[verb] = cls

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            if hint in _AS_WORDS:
                object.__setattr__(self, name, _AS_WORDS[hint](getattr(self, name)))

    @property
    def label(self) -> str:
        """What a history, or an Undo command, calls it."""
        raise NotImplementedError

    def apply(self, network: Network) -> Network:
        """The edited network, which may have problems. ModelError if the edit does not apply."""
        raise NotImplementedError

    def run(self, network: Network, context: EditContext) -> EditResult:
        """As ``apply``, for a caller who watches long edits and wants their reports."""
        return EditResult(self.apply(network))

    def with_references(self, translate: Callable[[str], str]) -> Self:
        """The edit with each word that may name a layer translated."""
        words = self.words()[1:]
        translated = list(map(translate, words))
        return self if translated == words else self.from_words(translated)

    def words(self) -> list[str]:
        """The verb and the arguments, as a recipe holds them."""
        words, settings = [self.verb], []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.name == "settings":
                settings = list(value)
            else:
                words += value if isinstance(value, tuple) else [str(value)]
        while words[-1] == "" and len(words) > 1 + self._required_words():
            words.pop()
        return words + settings

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Self:
        """The edit that has these words after its verb."""
        hints, rest = _hints(cls), list(words)
        wrong = ModelError(f"{cls.verb} takes {cls.usage}")
        if len(rest) < cls._required_words():
            raise wrong
        values: dict[str, Any] = {}
        if hints.pop("settings", None):
            start = len(rest)
            while start > 1 and SETTING.fullmatch(rest[start - 1]):
                start -= 1
            rest, values["settings"] = rest[:start], tuple(rest[start:])
        try:
            for name, hint in hints.items():
                if rest and hint in _AS_WORDS:
                    values[name], rest = tuple(rest), []
                elif rest:
                    values[name] = int(rest.pop(0)) if hint is int else rest.pop(0)
        except ValueError:
            raise wrong from None
        if rest or (values.get("settings") == () and cls.usage.endswith("VALUE...")):
            raise wrong
        return cls(**values)

    @classmethod
    def from_option(cls, words: Sequence[str]) -> Self:
        """The edit that its option's words ask for. One that takes a FILE reads it here."""
        return cls.from_words(words)

    @classmethod
    def _required_words(cls) -> int:
        return sum(not word.startswith("[") for word in cls.usage.split())


def name_words(names: Names) -> Words:
    """One name or several, as a tuple."""
    return (names,) if isinstance(names, str) else tuple(names)


def setting_words(settings: Settings) -> Words:
    """Settings as text, such as ``stride=2,1``."""
    return as_settings(settings) if isinstance(settings, Mapping) else name_words(settings)


def shape_words(shapes: Shapes) -> Words:
    """Shapes as text, such as ``1,320,320,3`` or ``image=1,320,320,3``."""
    if isinstance(shapes, Mapping):
        return tuple(f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items())
    if isinstance(shapes, str):
        return (shapes,)
    are_texts = all(isinstance(each, str) for each in shapes)
    return tuple(map(str, shapes)) if are_texts else (",".join(map(str, shapes)),)


_AS_WORDS: dict[object, Callable[[Any], Words]] = {
    Names: name_words,
    Settings: setting_words,
    Shapes: shape_words,
}


def _hints(kind: type[Command]) -> dict[str, object]:
    return {each.name: each.type for each in fields(kind)}
