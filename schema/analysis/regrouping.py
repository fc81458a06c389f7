"""How a reshape deals the factors of its input's sizes out to the axes of its output."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.symbolic_sizes import (
    Factor,
    Size,
    changed,
    derived,
    new_value,
    old_value,
)
from atrous.schema.layers.reshaping import extents
from atrous.schema.tensors import Dimensions, format_shape


class Regrouping:
    """The symbolic sizes of a reshape's output.

    ``shape`` is its old output and ``needs`` what is asked of those axes. ``free`` are the axes
    that the layer itself lets change, and ``copied`` says where it puts input axes by position.
    """

    def __init__(
        self,
        given: Sequence[Size],
        shape: Dimensions,
        needs: Sequence[Need],
        free: Collection[int],
        copied: Mapping[int, int],
    ) -> None:
        self.doubt = ""  # the other reading, if two fit
        self.obstacle = ""  # why no reading fits
        self._shape, self._needs, self._free = shape, needs, free
        self._extents = extents(shape)
        self._axes: list[list[Factor]] = [[] for _ in shape]
        self._taken = set(copied.values())
        rest: list[Factor] = []
        for axis, size in enumerate(given):
            if axis in copied and old_value(size) == 1:
                self._axes[copied[axis]] += size
            else:
                rest += (each for each in size if each.old > 1 or each.origin or each.changed)
        placed = list(self._aligned(rest)) if shape else []
        self._single_blocks = self._find_single_blocks(placed)
        for start, factor in placed:
            if factor.old == 1:
                self._axes[self._place_of_unit(start, factor)].append(factor)
            else:
                self._deal(start, factor)
        self.sizes = tuple(map(_rejoined, self._axes))

    def _aligned(self, factors: list[Factor]) -> Iterator[tuple[int, Factor]]:
        """Each factor and the product of those before it. Those that no cut parts are merged."""
        start, run = 1, list[Factor]()
        for factor in factors:
            run.append(factor)
            stop = start * old_value(run)
            if any(max(end, stop) % min(end, stop) for _, end in self._extents):
                continue
            if len(run) > 1:
                factor = derived(tuple(run), old_value(run), new_value(run), None)
                if changed(tuple(run)):
                    self.doubt = "its axes do not line up with those of its input"
            yield start, factor
            start, run = stop, []

    def _units_at(self, start: int) -> list[int]:
        return [axis for axis, extent in enumerate(self._extents) if extent == (start, start)]

    def _find_single_blocks(self, placed: list[tuple[int, Factor]]) -> dict[int, int]:
        """Where a map was cut into just one window: for its rows and columns, the axis of 1."""
        found: dict[int, int] = {}
        for start, factor in placed:
            spare = len(self._units_at(start)) - sum(
                at == start and each.old == 1 for at, each in placed
            )
            if factor.origin and (start, start * factor.old) in self._extents and factor.old > 1:
                found |= {start: self._units_at(start)[-1]} if spare > 0 else {}
        return found if len(found) > 1 else {}

    def _place_of_unit(self, start: int, factor: Factor) -> int:
        """The axis for a factor that was 1, which the old shape does not show."""
        units = self._units_at(start)
        if vacant := [axis for axis in units if axis not in self._taken]:
            self._taken.add(vacant[0])
            return vacant[0]
        if units and units[-1] > 0:
            return units[-1]
        spans = enumerate(self._extents)
        around = [axis for axis, (low, high) in spans if low <= start <= high and low < high]
        if len(around) < 2:
            return (around or units)[0]
        before, after = around
        needs = (self._needs[axis] for axis in around)
        costs = [(Need.MIXED in each) * (1 + (Need.WEIGHTS in each)) for each in needs]
        if factor.changed and costs[0] == costs[1]:
            self.doubt = f"the axis that was 1 could join axis {before} as well as axis {after}"
        return before if costs[0] < costs[1] else after

    def _deal(self, start: int, factor: Factor) -> None:
        stop = start * factor.old
        pieces = {
            axis: min(high, stop) // max(low, start)
            for axis, (low, high) in enumerate(self._extents)
            if max(low, start) < min(high, stop)
        }
        if start in self._single_blocks:
            pieces = {self._single_blocks[start]: 1} | pieces
        if len(pieces) == 1:
            self._axes[next(iter(pieces))].append(factor)
            return
        lengths, inner = self._new_pieces(factor, pieces), factor.old
        for place, (axis, old) in enumerate(pieces.items()):
            inner //= old
            piece = Factor(old, old)
            if axis in lengths:
                divisor, stride = factor.divisor * factor.old // old, factor.stride * inner
                piece = replace(factor, old=old, new=lengths[axis], stride=stride, divisor=divisor)
            self._axes[axis].append(replace(piece, terms=(), cut_from=(factor, place)))

    def _new_pieces(self, factor: Factor, pieces: dict[int, int]) -> dict[int, int]:
        """Which pieces of a factor follow it, and their new lengths."""

        def cost(axis: int) -> tuple[Need, bool]:
            need = self._needs[axis] & ~Need.RESIZED
            return need if need >= Need.TABLE else Need.NONE, axis not in self._free

        def text(reading: dict[int, int]) -> str:
            return format_shape(tuple((pieces | reading).values()))

        best, *others = sorted(pieces, key=cost)
        readings = [
            {axis: factor.new * pieces[axis] // factor.old}
            for axis in (best, *others)
            if factor.new * pieces[axis] % factor.old == 0 and cost(axis)[0] == cost(best)[0]
        ]
        if not factor.changed:
            return readings[0]
        side = math.isqrt(factor.new)
        is_square = list(pieces.values()) == [math.isqrt(factor.old)] * 2 and side**2 == factor.new
        if is_square and cost(best) == cost(others[0]) and not factor.source:
            readings.insert(0, dict.fromkeys(pieces, side))
        if not readings:
            block = factor.old // pieces[best]
            self.obstacle = (
                f"it cuts an axis of {factor.old} into {text({})}, and the new {factor.new} "
                f"is no multiple of {block}: choose another size"
            )
            return {best: pieces[best]}
        chosen, *rivals = readings
        rivals = [each for each in rivals if cost(next(iter(each))) == cost(best)]
        if rivals or list(chosen) != [best]:
            other = f", not {text(rivals[0])}" if rivals and not factor.source else ""
            self.doubt = f"what it cut into {text({})} is taken to be {text(chosen)} now{other}"
            if factor.source:
                self.doubt = f"of the {text({})} that it cuts, {pieces[best]} is taken to vary"
        return chosen


def _rejoined(factors: list[Factor]) -> Size:
    """The factors, with the pieces of one that are back in their order as that one."""
    result: list[Factor] = []
    for whole, group in itertools.groupby(factors, lambda each: each.cut_from and each.cut_from[0]):
        run = list(group)
        places = [each.cut_from[1] for each in run if each.cut_from]
        is_whole = whole and old_value(run) == whole.old and new_value(run) == whole.new
        in_order = places == list(range(len(run))) and len(run) > 1
        result += [whole] if whole and is_whole and in_order else run
    return tuple(result)
