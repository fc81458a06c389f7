"""The base of edits that the engine works out from samples, such as quantization."""

import os
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import ClassVar, Self

from atrous.schema.edits.command import Command, EditContext, EditResult, Names, name_words
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

Location = str | os.PathLike[str]  # stored as an absolute path, or empty


@dataclass(frozen=True, kw_only=True)
class DataCommand(Command):
    """An edit that needs samples, and takes long. A recipe names their folder, not the result.

    Its required fields are the words after its verb, and the others follow as ``name=value``.
    Fields are text, numbers, a ``Location`` or ``Names``.

    The schema cannot run a network. So a subclass only names its ``solver``, ``module:function``,
    which is loaded when the edit is made, and gets the command, the network and the context.
    """

    solver: ClassVar[str]
    needs_sound = True

    calibration: Location = ""
    normalise: str = ""
    resize: str = ""
    hold_out: float | None = None  # so many samples are left alone, for others to judge by

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hold_out is not None:
            if not (self.hold_out >= 0 and self.hold_out % 1 == 0):
                raise ModelError(f"hold-out takes a whole number, not {self.hold_out:g}")
            object.__setattr__(self, "hold_out", int(self.hold_out))
        for each in fields(self):
            if each.type == Location and (path := getattr(self, each.name)):
                object.__setattr__(self, each.name, str(Path(path).expanduser().absolute()))

    def apply(self, network: Network) -> Network:
        return self.run(network, EditContext(network)).network

    def run(self, network: Network, context: EditContext) -> EditResult:
        result: EditResult = pkgutil.resolve_name(self.solver)(self, network, context)
        return result

    def with_settings(self, **settings: object) -> Self:
        """The edit with those of these settings that it has, and that are not None."""
        known = {each.name for each in fields(self)}
        given = {key: value for key, value in settings.items() if value is not None}
        return replace(self, **{key: given[key] for key in given.keys() & known})  # type: ignore[arg-type]

    def with_references(self, translate: Callable[[str], str]) -> Self:
        names = (each.name for each in fields(self) if each.type == Names)
        return self.with_settings(
            **{name: tuple(map(translate, getattr(self, name))) for name in names}
        )

    def words(self) -> list[str]:
        required, settings = [self.verb], []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.default is MISSING:
                required.append(str(value))
            elif value != each.default:
                values = name_words(value) if each.type == Names else [value]
                settings += [f"{each.name.replace('_', '-')}={one}" for one in values]
        return required + settings

    @classmethod
    def from_words(cls, words: Sequence[str]) -> Self:
        required = [each.name for each in fields(cls) if each.default is MISSING]
        optional = {each.name: each.type for each in fields(cls) if each.default is not MISSING}
        types = {each.name: each.type for each in fields(cls)}
        if len(words) < len(required):
            raise ModelError(f"{cls.verb} takes {cls.usage}")
        pairs = list(zip(required, words, strict=False))
        for word in words[len(required) :]:
            key, equals, text = word.partition("=")
            if not equals or (name := key.strip().lower().replace("-", "_")) not in optional:
                known = ", ".join(optional).replace("_", "-")
                raise ModelError(f"{cls.verb} has no setting '{word}'; it has {known}")
            pairs.append((name, text))
        values: dict[str, object] = {}
        for name, text in pairs:
            if types[name] == Names:
                values[name] = tuple(each for key, each in pairs if key == name)
            elif types[name] in (float, float | None):
                values[name] = _number(cls.verb, text)
            else:
                values[name] = text
        return cls(**values)  # type: ignore[arg-type]


def _number(verb: str, text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise ModelError(f"{verb} takes a number, not '{text}'") from None
