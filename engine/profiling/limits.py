"""A device's budget: limits on cost and accuracy, and whether a model keeps to them."""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

from atrous.engine.memory import footprint
from atrous.engine.timings.profile import Profile
from atrous.schema.analysis.summary import total_macs
from atrous.schema.errors import ModelError

_QUANTITY = re.compile(r"((?:[0-9]{1,15}\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?) *([a-zμ%]*)")
MILLISECONDS = {"ms": 1.0, "s": 1e3, "us": 1e-3, "μs": 1e-3, "": 1.0}
BYTES = {
    "": 1.0,
    "B": 1.0,
    "kB": 1e3,
    "KiB": 2.0**10,
    "MB": 1e6,
    "MiB": 2.0**20,
    "GB": 1e9,
    "GiB": 2.0**30,
}
COUNTS = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_FORMS = {"time": "{:,.4g} ms", "MACs": "{:,.0f}", "accuracy lost": "{:.3g} points"}


@dataclass(frozen=True)
class Usage:
    """What a model takes of a device. Where the device gives no size, it is the network's own."""

    time_ms: float | None  # None if the device gives no time
    memory_bytes: int
    flash_bytes: int

    @classmethod
    def of(cls, profile: Profile) -> Self:
        """The usage that a profile shows. With fallbacks, its time is only a lower bound."""
        own = footprint(profile.network)
        return cls(
            profile.time_ms,
            own.peak_bytes if profile.memory_bytes is None else profile.memory_bytes,
            own.weight_bytes if profile.flash_bytes is None else profile.flash_bytes,
        )


class LimitCheck(NamedTuple):
    """One limit, and what a model takes of it."""

    resource: str  # "time", in milliseconds; "MACs"; "accuracy lost", in points; others in bytes
    used: float | None
    limit: float
    met: bool | None  # None if that cannot be told

    @classmethod
    def of(cls, resource: str, used: float | None, limit: float, *, whole: bool = True) -> Self:
        """The check of a figure. One that is not ``whole`` can exceed a limit, but not meet it."""
        return cls(
            resource, used, limit, None if used is None else used <= limit and (whole or None)
        )

    def __str__(self) -> str:
        limit = self._amount(self.limit)
        if self.met is None or self.used is None:
            return f"{self.resource} is not known in full, and the limit is {limit}"
        verb = "are" if self.resource == "MACs" else "is"
        return f"{self.resource} {verb} {self._amount(self.used)}, and the limit is {limit}"

    def _amount(self, value: float) -> str:
        return _FORMS.get(self.resource, "{:,.0f} bytes").format(value)


@dataclass(frozen=True)
class Limits:
    """The most that a model may take of a device. None is no limit."""

    time_ms: float | None = None
    memory_bytes: int | None = None
    flash_bytes: int | None = None
    macs: int | None = None
    drop: float | None = None  # points of accuracy

    @classmethod
    def parse(
        cls,
        time: str | None = None,
        memory: str | None = None,
        flash: str | None = None,
        baseline: Usage | None = None,
    ) -> Self:
        """Limits as typed: ``3ms``, ``256KiB``, ``4MB`` or, with a baseline, ``50%`` of that."""
        wholes = astuple(baseline) if baseline else (None, None, None)
        units = MILLISECONDS, BYTES, BYTES
        time_ms, *sizes = (
            parse_quantity(text, unit, whole) if text and text.strip() else None
            for text, unit, whole in zip((time, memory, flash), units, wholes, strict=True)
        )
        return cls(time_ms, *(None if each is None else round(each) for each in sizes))

    def check(self, profile: Profile, drop: float | None = None) -> list[LimitCheck]:
        """A check for each limit that is set. ``drop`` is the points lost, if that is known.

        A time that leaves layers out meets no limit.
        """
        if self == Limits():
            return []
        usage = Usage.of(profile)
        rows = (
            ("time", usage.time_ms, self.time_ms, not profile.fallbacks),
            ("RAM", usage.memory_bytes, self.memory_bytes, profile.runnable),
            ("flash", usage.flash_bytes, self.flash_bytes, True),
            ("MACs", total_macs(profile.network), self.macs, True),
            ("accuracy lost", drop, self.drop, True),
        )
        return [
            LimitCheck.of(name, used, limit, whole=whole)
            for name, used, limit, whole in rows
            if limit is not None
        ]

    def fits(self, profile: Profile, drop: float | None = None) -> bool | None:
        """Whether the device runs the model within every limit; None if that cannot be told."""
        results = {profile.runnable, *(each.met for each in self.check(profile, drop))}
        return False if False in results else None if None in results else True


def parse_quantity(text: str, units: Mapping[str, float], whole: float | None = None) -> float:
    """A positive number in one of ``units``, in any letter case, or a percentage of ``whole``."""
    factors = {name.casefold(): factor for name, factor in units.items()}
    if whole is not None:
        factors["%"] = whole / 100
    found = _QUANTITY.fullmatch(text.strip().casefold())
    if found and found[2] == "%" and whole is None:
        raise ModelError(f"the limit '{text}' is a share, and there is no figure to take it of")
    if not found or found[2] not in factors or not float(found[1]):
        names = ", ".join(filter(None, units))
        raise ModelError(
            f"the limit '{text}' is not a positive number with one of the units {names}"
        )
    return float(found[1]) * factors[found[2]]
