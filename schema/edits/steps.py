"""Each edit as a small value, for the history, recovery, recipes and the command line.

A step is also a list of words, such as ``set conv1 dilation=2``. It names layers by the text of
``references``, or as the command line does.
"""

import typing
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from atrous.schema import diagnosis
from atrous.schema.edits.layout import convert_layout
from atrous.schema.edits.parameters import as_settings, edit_together
from atrous.schema.edits.references import SETTING, references, resolve_all
from atrous.schema.errors import ModelError
from atrous.schema.graph import LayerId
from atrous.schema.layers.geometry import Layout
from atrous.schema.network import Network

Words = tuple[str, ...]
STEPS: dict[str, type["Step"]] = {}


@dataclass(frozen=True)
class Step:
    """An edit. Its fields are its words, in order; a tuple takes as many as there are."""

    verb: ClassVar[str]
    usage: ClassVar[str]

    def __init_subclass__(cls, verb: str, usage: str) -> None:
        cls.verb, cls.usage = verb, usage
        STEPS[verb] = cls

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


def parse_step(words: Sequence[str]) -> Step:
    """The step that has these ``words``."""
    kind = STEPS.get(words[0].lower().removeprefix("--").replace("_", "-")) if words else None
    if kind is None:
        raise ModelError(
            f"'{words[0] if words else ''}' is no edit: choose from {', '.join(STEPS)}"
        )
    hints, rest = typing.get_type_hints(kind), list(words[1:])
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
                values[name] = hints[name](rest.pop(0))
    except ValueError:
        raise wrong from None
    if rest or (kind is SetParameters and not values["settings"]):
        raise wrong
    return kind(**values)


def _required_words(kind: type[Step]) -> int:
    return sum(not word.startswith("[") for word in kind.usage.split())


def _ids(network: Network, texts: Words) -> list[LayerId]:
    return [layer.id for layer in resolve_all(network, texts)]


def _some(texts: Words) -> str:
    return texts[0] if len(texts) == 1 else f"{len(texts)} layers"


@dataclass(frozen=True)
class SetParameters(Step, verb="set", usage="LAYER... PARAM=VALUE..."):
    """Change parameters; each goes to those of the layers that have it."""

    layers: Words
    settings: Words

    @classmethod
    def of(cls, network: Network, layer_ids: Collection[LayerId], /, **values: Any) -> Self:
        return cls(references(network, layer_ids), as_settings(values))

    @property
    def label(self) -> str:
        return f"Set {' '.join(self.settings)} on {_some(self.layers)}"

    def apply(self, network: Network) -> Network:
        return edit_together(network, _ids(network, self.layers), self.settings)


@dataclass(frozen=True)
class ConvertLayout(Step, verb="layout", usage="NHWC|NCHW"):
    """Give the whole network one layout; inputs and outputs keep their shapes."""

    layout: str

    @property
    def label(self) -> str:
        return f"Convert to {self.layout.upper()}"

    def apply(self, network: Network) -> Network:
        if self.layout.upper() not in Layout.__members__:
            raise ModelError(f"the layout must be NHWC or NCHW, not '{self.layout}'")
        return convert_layout(network, Layout[self.layout.upper()])


@dataclass(frozen=True)
class AcceptFixes(Step, verb="fix", usage="[LAYER...]"):
    """Accept the fixes offered for these layers, or all fixes."""

    layers: Words = ()

    @property
    def label(self) -> str:
        return f"Fix {_some(self.layers)}" if self.layers else "Fix all problems"

    def apply(self, network: Network) -> Network:
        if not self.layers:
            return diagnosis.fix_all(network)
        return diagnosis.fix_layers(network, _ids(network, self.layers))
