"""The rules by which tables of positions are made: grids, anchors, sinusoids and masks.

A rule counts only if it reproduces the old table. Where a map has become finer, each position keeps
the value of its place in the picture.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.symbolic_sizes import Factor, Origin, derived, new_value, old_value
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.tensors import Array

BICUBIC = Resize(method=Interpolation.BICUBIC, coordinates=Coordinates.HALF_PIXEL)
INTERPOLATED = (
    "no rule gives its table, so it is interpolated, which is inexact: check the accuracy"
)
CAUSAL_MASK, BORDER_MASK = "causal mask", "mask"
_MAX_ROLES = 64  # a table with more rows than this holds no coordinates
_SLOPES = (1, 2, -1, -2)
_CENTRES = (0, 0.5, 1)  # where in its cell a position lies
_STARTS = (0, -1, -0.5, 1)


@dataclass(frozen=True)
class Level:
    """The part of a table that belongs to one map, as [role, column, *grid].

    The roles are the same for every map, such as x and y. Columns are a map's own, such as anchors.
    """

    values: Array
    grid: tuple[Factor, ...]

    @property
    def new_shape(self) -> tuple[int, ...]:
        """The shape that the values must get."""
        return (*self.values.shape[:2], *(each.new for each in self.grid))

    def flattened(self) -> "Level":
        """The level with its positions in one row."""
        whole = derived(self.grid, old_value(self.grid), new_value(self.grid), None)
        return Level(self.values.reshape(*self.values.shape[:2], -1), (whole,))


class Table(NamedTuple):
    """The new values of each level, and what kind of table they make."""

    levels: list[Array]
    kind: str
    caveat: str = ""
    growth: float = 0.0  # if it holds coordinates in cells or pixels, how much larger they get
    holds_angles: bool = False  # the table is the sine of the levels

    @property
    def values(self) -> list[Array]:
        """The entries of each level."""
        return [np.sin(each) for each in self.levels] if self.holds_angles else self.levels


class _Unit(Enum):
    CELL = auto()
    PIXEL = auto()
    SHARE_OF_MAP = auto()
    SHARE_OF_INPUT = auto()
    CORNER_TO_CORNER = auto()

    def steps(self, factor: Factor) -> tuple[float, float]:
        """The old and the new distance between neighbours."""
        stride, density = float(factor.stride), float(factor.density)
        if self in (_Unit.CELL, _Unit.PIXEL):
            step = 1 if self is _Unit.CELL else stride
            return step, step / density
        if self is _Unit.SHARE_OF_INPUT and factor.origin:
            return stride / factor.origin.old, stride / density / factor.origin.new
        inset = self is _Unit.CORNER_TO_CORNER
        return 1 / max(factor.old - inset, 1), 1 / max(factor.new - inset, 1)

    @property
    def is_share(self) -> bool:
        return self not in (_Unit.CELL, _Unit.PIXEL)


class _Reading(NamedTuple):
    """One role of a table, for the new sizes."""

    levels: list[Array]  # each broadcasts to [column, *grid]
    direction: Origin | None = None
    unit: _Unit | None = None  # None if the role is the same at every position
    caveat: str = ""


def regenerated(levels: Sequence[Level], tolerance: float, *, y_first: bool) -> Table | None:
    """The table for the new sizes, if a rule gives the old one within the tolerance."""
    flat = [each.flattened() for each in levels]
    for view in (levels, flat) if any(len(each.grid) > 1 for each in levels) else (levels,):
        table = _coordinates(view, tolerance, y_first) or _sinusoids(view, tolerance)
        if table:
            pairs = zip(table.levels, view, levels, strict=True)
            whole = [np.broadcast_to(new, a.new_shape).reshape(b.new_shape) for new, a, b in pairs]
            return table._replace(levels=whole)
    return _triangle(levels) or _borders(levels)


def interpolated(levels: Sequence[Level]) -> Table:
    """The table resampled to the new sizes."""
    results = []
    for level in levels:
        values = level.values
        for axis, factor in enumerate(level.grid, 2):
            indices, weights = replace(BICUBIC, size=(factor.new, 1)).taps(0, factor.old)
            lines = np.moveaxis(values, axis, -1)
            values = np.moveaxis((lines[..., indices] * weights).sum(-1), -1, axis)
        results.append(values)
    return Table(results, "learnt table", INTERPOLATED)


def _close(first: Array, second: Array, tolerance: float) -> bool:
    return bool((np.abs(first - second) <= tolerance).all())


def _profile(values: Array, axis: int | None, tolerance: float) -> Array | None:
    """[column, *grid] with size 1 on every axis of the grid but one, if that loses nothing."""
    others = tuple(each for each in range(1, values.ndim) if each != axis)
    low, high = values.min(others, keepdims=True), values.max(others, keepdims=True)
    return (low + high) / 2 if _close(low, high, tolerance) else None


def _positions(count: int, axis: int, rank: int) -> Array:
    return np.arange(count, dtype=np.float64).reshape(
        [-1 if at == axis else 1 for at in range(rank)]
    )


def _directions(levels: Sequence[Level]) -> dict[Origin | None, list[int]]:
    """The input axes that every level follows, in their order, with the grid axis in each level."""
    origins = [[each.origin for each in level.grid] for level in levels]
    shared = [each for each in origins[0] if all(own.count(each) == 1 for own in origins)]
    shared.sort(key=lambda each: each.axis.number if each else -1)
    return {each: [own.index(each) for own in origins] for each in shared}


def _coordinates(levels: Sequence[Level], tolerance: float, y_first: bool) -> Table | None:
    roles = len(levels[0].values)
    if roles > _MAX_ROLES:
        rows = [each.values.reshape(-1, *each.values.shape[2:]) for each in levels]
        same = [profile for each in rows if (profile := _profile(each, None, 0)) is not None]
        pairs = zip(same, levels, strict=False)
        shaped = [new.reshape(*each.values.shape[:2], *new.shape[1:]) for new, each in pairs]
        return Table(shaped, "uniform table") if len(same) == len(levels) else None
    readings: list[_Reading] = []
    for role in range(roles):
        profiles = [_profile(each.values[role], None, tolerance) for each in levels]
        uniform = [each for each in profiles if each is not None]
        found = _Reading(uniform) if len(uniform) == len(levels) else _ramp(levels, role, tolerance)
        if found is None:
            return None
        readings.append(found)
    ramps = {role: each for role, each in enumerate(readings) if each.unit}
    if ramps:
        for role in set(range(roles)) - set(ramps):
            readings[role] = _anchor_size(levels, readings[role], ramps.get(role - 2))
    else:
        steps = [
            _step(levels, each, (role + y_first) % 2, tolerance)
            for role, each in enumerate(readings)
        ]
        readings = [each for each in steps if each] if all(steps) else readings
    stacked = [
        np.stack([np.broadcast_to(each.levels[at], level.new_shape[1:]) for each in readings])
        for at, level in enumerate(levels)
    ]
    kind = "grid" if ramps else "table of strides or sizes"
    kind = "anchor table" if ramps and len(ramps) < roles else kind
    counts = any(each.unit and not each.unit.is_share for each in ramps.values())
    before = max(np.abs(each.values).max() for each in levels)
    growth = max(np.abs(each).max() for each in stacked) / before if counts else 0
    return Table(stacked, kind, max(each.caveat for each in readings), float(growth))


def _ramp(levels: Sequence[Level], role: int, tolerance: float) -> _Reading | None:
    """A role that grows evenly along one direction."""
    for direction, axes in _directions(levels).items():
        pairs = list(zip(levels, axes, strict=True))
        found = [_profile(level.values[role], axis + 1, tolerance) for level, axis in pairs]
        profiles = [each for each in found if each is not None]
        if len(profiles) < len(levels):
            continue
        lines = [
            _Line(profile, level.grid[axis], axis + 1)
            for profile, (level, axis) in zip(profiles, pairs, strict=True)
        ]
        for family in (_exact_ramps, _shifted_ramps, _any_ramp):
            fits = list(family(lines, tolerance))
            if not fits:
                continue
            (unit, best), caveat = fits[0], ""
            rivals = (pair for _, new in fits for pair in zip(best, new, strict=True))
            if family is _any_ramp or not all(_close(a, b, 2 * tolerance) for a, b in rivals):
                caveat = "two readings fit its grid: it is taken to keep its "
                caveat += "ends" if unit.is_share else "steps"
            return _Reading(best, direction, unit, caveat)
    return None


class _Line(NamedTuple):
    """The values of a role along one axis of one level."""

    values: Array
    factor: Factor
    axis: int

    def ramp(self, unit: _Unit, slope: float, *, new: bool = False) -> Array:
        count = self.factor.new if new else self.factor.old
        return slope * unit.steps(self.factor)[new] * _positions(count, self.axis, self.values.ndim)

    def zoom(self, unit: _Unit) -> float:
        """By how much a length in the picture changes, in this unit."""
        old, new = unit.steps(self.factor)
        return new * float(self.factor.density) / old


_Fits = Iterator[tuple[_Unit, list[Array]]]


def _exact_ramps(lines: Sequence[_Line], tolerance: float) -> _Fits:
    """start + slope * (i + centre) units, with the same numbers for every map."""
    longest = max(lines, key=lambda line: line.factor.old)
    for unit, slope in itertools.product(_Unit, _SLOPES):
        if np.ptp(longest.values - longest.ramp(unit, slope)) > 2 * tolerance:
            continue
        for centre, start in itertools.product(_CENTRES, _STARTS):
            firsts = [slope * centre * unit.steps(line.factor)[0] for line in lines]
            pairs = list(zip(lines, firsts, strict=True))
            if all(_close(a.values, start + b + a.ramp(unit, slope), tolerance) for a, b in pairs):
                yield (
                    unit,
                    [start + b * a.zoom(unit) + a.ramp(unit, slope, new=True) for a, b in pairs],
                )
                break


def _shifted_ramps(
    lines: Sequence[_Line], tolerance: float, slopes: Sequence[float] = (1,)
) -> _Fits:
    """The same, with a shift of its own for each column, as the corners of anchors have."""
    for unit, slope in itertools.product(_Unit, slopes):
        shifts = [line.values - line.ramp(unit, slope) for line in lines]
        even = [found for each in shifts if (found := _profile(each, None, tolerance)) is not None]
        if len(even) == len(lines):
            pairs = zip(lines, even, strict=True)
            yield unit, [b * a.zoom(unit) + a.ramp(unit, slope, new=True) for a, b in pairs]


def _any_ramp(lines: Sequence[_Line], tolerance: float) -> _Fits:
    longest = max(lines, key=lambda line: line.factor.old)
    if longest.factor.old > 2:
        slope = float(np.diff(longest.values, axis=longest.axis).mean())
        yield from itertools.islice(_shifted_ramps(lines, tolerance, (slope,)), 1)


def _lines(levels: Sequence[Level], reading: _Reading, axes: Sequence[int]) -> list[_Line]:
    parts = zip(reading.levels, levels, axes, strict=True)
    return [_Line(values, level.grid[axis], axis + 1) for values, level, axis in parts]


def _anchor_size(levels: Sequence[Level], reading: _Reading, centre: _Reading | None) -> _Reading:
    """The width or height of anchors. Beside centres that are shares of the picture, it is one."""
    if not (centre and centre.unit and centre.unit.is_share and centre.direction):
        return reading
    lines = _lines(levels, reading, _directions(levels)[centre.direction])
    caveat = "two readings fit: its anchors are taken to keep their size in pixels"
    is_same = centre.direction.old == centre.direction.new
    values = [line.values * line.zoom(_Unit.SHARE_OF_INPUT) for line in lines]
    return _Reading(values, caveat="" if is_same else caveat)


def _step(
    levels: Sequence[Level], reading: _Reading, is_y: int, tolerance: float
) -> _Reading | None:
    """A role that is each map's stride, as a share of the picture's width or height."""
    fits = []
    for direction, axes in _directions(levels).items():
        lines = _lines(levels, reading, axes)
        for unit in (_Unit.SHARE_OF_INPUT, _Unit.SHARE_OF_MAP):
            pairs = [(line, np.asarray(unit.steps(line.factor)[0])) for line in lines]
            is_step = all(_close(line.values, step, tolerance) for line, step in pairs)
            if direction and direction.axis.number and is_step and min(b for _, b in pairs) < 1:
                fits.append([np.full_like(a.values, b * a.zoom(unit)) for a, b in pairs])
                break
    if not fits:
        return None
    chosen = fits[0 if is_y else -1]
    is_sure = all(all(map(np.allclose, chosen, each)) for each in fits)
    caveat = "two readings fit: the rows of its strides are taken to alternate between x and y"
    return _Reading(chosen, caveat="" if is_sure else caveat)


def _sinusoids(levels: Sequence[Level], tolerance: float) -> Table | None:
    """Each role is the sine or cosine of the position along one axis, at a frequency of its own."""
    if max(np.abs(each.values).max() for each in levels) > 1 + tolerance:
        return None
    results = []
    for level in levels:
        rows = level.values.reshape(-1, *level.values.shape[2:])
        new = np.full((len(rows), *level.new_shape[2:]), np.nan)
        pending = np.ones(len(rows), bool)
        for axis, factor in enumerate(level.grid, 1):
            lines = np.moveaxis(rows, axis, 1).reshape(len(rows), factor.old, -1)
            own = pending & (np.ptp(lines, axis=2).max(1) <= tolerance)
            if factor.old > 2 and own.any():
                waves = _waves(lines[own, :, 0], factor, max(tolerance, 2e-7 * factor.old, 2e-6))
                shape = [-1, *(n if at == axis else 1 for at, n in enumerate(new.shape) if at)]
                new[own] = waves.reshape(shape)
                pending &= np.isnan(new).reshape(len(rows), -1).any(1)
        if pending.any():
            return None
        results.append(new.reshape(level.new_shape))
    return Table(results, "table of sinusoids", holds_angles=True)


def _waves(lines: Array, factor: Factor, tolerance: float) -> Array:
    """For rows of sin(frequency * (i + first) + phase), the angles at the new size; else NaN."""
    best = np.full((len(lines), factor.new), np.nan)
    for first in (0, 1, 0.5):
        old = np.arange(factor.old) + first
        errors, frequencies, phases = np.full(len(lines), np.inf), *np.zeros((2, len(lines)))
        for phase, at in itertools.product((0, math.pi / 2), (int(first == 0), -1)):
            value = np.clip(lines[:, at], -1, 1)
            guess = (np.arccos(value) if phase else np.arcsin(value)) / old[at]
            for _ in range(4):  # Gauss-Newton
                angles = guess[:, None] * old + phase
                slopes = old * np.cos(angles)
                guess += (slopes * (lines - np.sin(angles))).sum(1) / ((slopes**2).sum(1) + 1e-30)
            error = np.abs(np.sin(guess[:, None] * old + phase) - lines).max(1)
            better = error < errors
            errors[better], frequencies[better], phases[better] = (
                error[better],
                guess[better],
                phase,
            )
        fits = errors <= tolerance
        new = np.arange(factor.new) / float(factor.density) + first
        if math.isclose(frequencies[fits].max(initial=0) * factor.old, math.tau, rel_tol=1e-3):
            new = (np.arange(factor.new) + first) * factor.old / factor.new  # one turn per map
        if fits.sum() > np.isfinite(best[:, 0]).sum():
            best = np.where(fits[:, None], frequencies[:, None] * new + phases[:, None], np.nan)
    return best


def _triangle(levels: Sequence[Level]) -> Table | None:
    """A causal mask: one value below the diagonal, one on it and one above."""
    level, *others = levels
    grid = [each for each in level.grid if each.old > 1]
    if others or len(grid) != 2 or (grid[0].old, grid[0].origin) != (grid[1].old, grid[1].origin):
        return None
    squares = level.values.reshape(-1, grid[0].old, grid[1].old)
    three = squares[:, (0, 0, 1), (1, 0, 0)]

    def mask(rows: int, columns: int) -> Array:
        return three[:, 1 + np.sign(np.arange(rows)[:, None] - np.arange(columns))]

    if not np.array_equal(mask(grid[0].old, grid[1].old), squares):
        return None
    shape = (*level.values.shape[:2], *(each.new if each.old > 1 else 1 for each in level.grid))
    new = mask(grid[0].new, grid[1].new).reshape(shape)
    return Table([np.broadcast_to(new, level.new_shape)], CAUSAL_MASK)


def _borders(levels: Sequence[Level]) -> Table | None:
    """A table that differs only in its first or last row and column, as shifted windows' masks."""
    results, caveat = [], ""
    for level in levels:
        values = level.values
        if len(np.unique(values)) > 2 and min(each.old for each in level.grid) < 4:
            return None
        for axis, factor in enumerate(level.grid, 2):
            inner = values.take(range(1, factor.old - 1), axis)
            if not (inner == inner.take(range(min(1, inner.shape[axis])), axis)).all():
                return None
            if factor.old == 2 < factor.new:
                caveat = "two readings fit: the first row of its mask is taken to repeat"
            rows = np.full(factor.new, int(factor.old > 2))
            rows[0], rows[-1] = 0, factor.old - 1
            values = values.take(rows, axis)
        results.append(values)
    return Table(results, BORDER_MASK, caveat)
