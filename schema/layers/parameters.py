"""Parameters as users meet them: listed, checked, read from text and shown as text.

All of it derives from the annotations of an operation's fields.
"""

import math
import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from enum import Enum, StrEnum
from typing import Annotated, Any, NamedTuple, TypeVar

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.layers.operation import LayerError, Operation, require
from atrous.schema.tensors import Array

Op = TypeVar("Op", bound=Operation)


class Bounds(NamedTuple):
    """The values that a number, or each number of a list, may take."""

    lowest: float = -math.inf
    highest: float = math.inf


class Hidden:
    """Marks a field that is data, not a setting."""


POSITIVE = Bounds(1, limits.MAX_EXTENT)
NOT_NEGATIVE = Bounds(0, limits.MAX_EXTENT)
Count = Annotated[int, POSITIVE]
Pair = Annotated[tuple[int, int], POSITIVE]  # height, width
Triple = Annotated[tuple[int, int, int], POSITIVE]  # depth, height, width


@dataclass(frozen=True)
class Parameter:
    """A setting that takes one of ``choices``, or numbers, or (a padding) either."""

    name: str
    default: Any
    scalar: type | None  # bool, int or float; None if it takes only choices
    is_list: bool
    length: int | None  # of a list, if fixed
    choices: tuple[StrEnum, ...]
    bounds: Bounds

    def parse(self, text: str) -> Any:
        """A value as typed on the command line. Its range is checked later, as a problem."""
        for choice in self.choices:
            if _plain(text) in (_plain(choice.value), _plain(choice.name)):
                return choice
        try:
            return self._parse_numbers(text)
        except (KeyError, ValueError):
            raise ModelError(f"{self.name} takes {self.expects}, not '{text}'") from None

    @property
    def expects(self) -> str:
        forms = [choice.value for choice in self.choices]
        noun = "whole number" if self.scalar is int else "number"
        if self.scalar is bool:
            forms.append("true or false")
        elif self.is_list:
            forms.append(f"{self.length} {noun}s" if self.length else f"a list of {noun}s")
        elif self.scalar:
            forms.append(f"a {noun}")
        return " or ".join(filter(None, (", ".join(forms[:-1]), forms[-1])))

    def _parse_numbers(self, text: str) -> Any:
        if self.scalar is None:
            raise ValueError(text)
        if self.scalar is bool:
            return _TRUTH[_plain(text)]
        if not self.is_list:
            return self.scalar(text)
        words = re.findall(r"[^\s,;x×]+", text.lower().strip().strip("[]()"))
        numbers = tuple(map(self.scalar, words))
        if self.length and len(numbers) == 1:
            return numbers * self.length
        if self.length and len(numbers) != self.length:
            raise ValueError(text)
        return numbers


_declared: dict[type[Operation], dict[str, Parameter]] = {}
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.lower()).replace("centered", "centred")


def parameters_of(kind: type[Operation]) -> Mapping[str, Parameter]:
    """The settings of a layer type, by name."""
    if kind not in _declared:
        _declared[kind] = _read_declaration(kind)
    return _declared[kind]


def _read_declaration(kind: type[Operation]) -> dict[str, Parameter]:
    hints = typing.get_type_hints(kind, include_extras=True)
    found = {}
    for each in fields(kind):
        hint, marks = hints[each.name], []
        if typing.get_origin(hint) is Annotated:
            hint, *marks = typing.get_args(hint)
        if Hidden not in marks:
            bounds = next((mark for mark in marks if isinstance(mark, Bounds)), Bounds())
            found[each.name] = _describe(each.name, each.default, hint, bounds)
    return found


def _describe(name: str, default: Any, hint: Any, bounds: Bounds) -> Parameter:
    scalar, is_list, length = None, False, None
    choices: tuple[StrEnum, ...] = ()
    is_union = typing.get_origin(hint) not in (None, tuple)
    for form in typing.get_args(hint) if is_union else (hint,):
        if typing.get_origin(form) is tuple:
            items = typing.get_args(form)
            scalar, is_list, length = items[0], True, None if ... in items else len(items)
        elif issubclass(form, StrEnum):
            choices = tuple(form)
        else:
            scalar = form
    return Parameter(name, default, scalar, is_list, length, choices, bounds)


def format_value(value: Any) -> str:
    """Text that ``Parameter.parse`` reads back exactly."""
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def check_ranges(op: Operation) -> None:
    """Raise LayerError, with a repair, for the first parameter that is out of its bounds."""
    for name, parameter in parameters_of(type(op)).items():
        value = getattr(op, name)
        if isinstance(value, Enum | bool):
            continue
        lowest, highest = parameter.bounds
        numbers = value if parameter.is_list else (value,)
        if parameter.length and len(numbers) != parameter.length:
            raise LayerError(f"{name} takes {parameter.expects}, not {format_value(value)}")
        if not all(lowest <= number <= highest for number in numbers):
            raise _out_of_range(op, parameter, numbers)


def _out_of_range(op: Operation, parameter: Parameter, numbers: tuple[Any, ...]) -> LayerError:
    lowest, highest = parameter.bounds
    stated = f"{parameter.name} is {format_value(numbers)}"
    if any(map(math.isnan, numbers)):
        return LayerError(f"{stated}, which is not a number")
    rule = f"at least {lowest}" if min(numbers) < lowest else f"at most {highest}"
    clamped = tuple(min(max(number, lowest), highest) for number in numbers)
    changes: dict[str, Any] = {parameter.name: clamped if parameter.is_list else clamped[0]}
    remedy = f"Set {parameter.name} to {format_value(clamped)}"
    return LayerError(f"{stated}, but must be {rule}", replace(op, **changes), remedy)


def with_dynamic_value(op: Op, name: str, value: Array) -> Op:
    """The operation with this value for a dynamic parameter, or LayerError."""
    parameter = parameters_of(type(op))[name]
    assert parameter.scalar
    require(value.size <= limits.MAX_OUTPUTS_PER_LAYER, f"its {name} has {value.size} values")
    require(parameter.is_list or value.size == 1, f"its {name} must be a single number")
    require(parameter.scalar is float or value.dtype.kind in "iu", f"its {name} must be integers")
    numbers = tuple(map(parameter.scalar, value.ravel().tolist()))
    changes: dict[str, Any] = {name: numbers if parameter.is_list else numbers[0]}
    bound = replace(op, **changes)
    try:
        check_ranges(bound)
    except LayerError as error:  # its remedy would set a parameter that the input overrides
        raise LayerError(str(error)) from None
    return bound
