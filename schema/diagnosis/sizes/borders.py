"""Rules for the layers that cut an axis: slices, splits and TopK."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.symbolic_sizes import (
    Size,
    became_dynamic,
    between,
    boundary,
    changed,
    is_dynamic,
    new_value,
    old_value,
)
from atrous.schema.diagnosis.sizes.findings import STATIC_ONLY, Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.indexing import Slice, StridedSlice
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.parameters import format_value
from atrous.schema.layers.sorting import TopK
from atrous.schema.tensors import Dimensions, format_shape

_FAR = 2**30  # past the end of any axis
_Formula = Callable[[Helpers], Port]


class _Bounds:
    """Moves old positions on one axis, and remembers what was in doubt."""

    def __init__(self, size: Size) -> None:
        self.size, self.old, self.new = size, old_value(size), new_value(size)
        self.is_sure = self.is_possible = True
        self.margin = 0  # the greatest distance of a bound from the nearer end
        # The start (False) and stop that only a run can work out, where they are dynamic.
        self.formulas: dict[bool, _Formula] = {}

    def moved(self, index: int | None, *, is_stop: bool = False) -> int | None:
        """A bound of a slice. Those that count from the end, or lie past it, follow already."""
        if index is None or index < 0 or index >= max(self.old + 1, self.new, _FAR * self._open):
            return index
        found = boundary(self.size, min(index, self.old))
        self.is_sure &= found.is_sure
        self.margin = max(self.margin, min(index, self.old - index))
        self.is_possible &= 0 <= found.place <= self.new
        if not self._open or found.from_start:
            return found.place
        before = None if found.from_end else between(self.size, 0, index, None)
        if before and is_computable([before]):
            self.formulas[is_stop] = lambda helpers: helpers.vector([before])
            return found.place
        self.is_possible &= found.from_end
        return found.place - self.new or (None if is_stop else self.new)

    def element(self, index: int) -> int:
        """The index of one element, which is the last if it was."""
        if not changed(self.size):
            return index
        if 0 < index == self.old - 1:
            self.is_sure &= self.old > 2
            return -1 if self._open else self.new - 1
        place = self.moved(index) or 0
        self.is_possible &= not self.formulas
        return place

    @property
    def _open(self) -> bool:
        return became_dynamic(self.size)


def moved_index(size: Size, index: int) -> tuple[int, bool]:
    """Where the element at an old index is now, and whether that is certain."""
    bounds = _Bounds(size)
    return bounds.element(index), bounds.is_sure and bounds.is_possible


def crop(site: Site) -> Finding | None:
    """A slice keeps to the pieces of a Concat, to the tensor that it joins, or to its margins."""
    op, given = site.written, site.given
    subscript = op.subscript(site.old_shape)
    parts, axes, caveat, target = list(subscript), iter(given), "", 0
    formulas: dict[tuple[int, bool], _Formula] = {}
    for place, part in enumerate(subscript):
        if part is not None:
            bounds = _Bounds(next(axes))
            if isinstance(part, int):
                parts[place] = bounds.element(part)
            else:
                parts[place] = _moved_slice(part, bounds, site.partner(target))
            if not bounds.is_possible:
                lacks = f"does not fit in {format_shape(site.new_shape)}"
                why = STATIC_ONLY if is_dynamic(bounds.size) else lacks
                return obstacle(f"its box in {format_shape(site.old_shape)} {why}")
            formulas |= {(place, is_stop): each for is_stop, each in bounds.formulas.items()}
            block = site.trace.constraints.blocks.get(Axis(site.layer.port(), target), 0)
            if not (bounds.is_sure or bounds.margin < block):  # as windows are shifted
                caveat = (
                    f"two readings fit: [{_text([part])}] of {bounds.old} is taken to be "
                    f"[{_text([parts[place]])}] of {bounds.new}"
                )
        target += not isinstance(part, int)
    if formulas:
        return _computed_crop(site, parts, formulas, caveat)
    if tuple(parts) == subscript and not site.is_repaired:
        return warning(caveat)
    old, new = format_shape(site.old_shape), format_shape(site.new_shape)
    message = f"its box was made for an input of {old}, not {new}"
    if old == new:
        message = f"its box in {new} no longer matches the tensor that it joins"
    found = Finding(message, f"Crop to [{_text(parts)}]", (_sliced(site, parts),), caveat)
    opened = any(map(became_dynamic, given))
    return site.finding(found._replace(harmful=opened), dynamic=opened)


def _moved_slice(part: slice, bounds: _Bounds, partner: Size | None) -> slice:
    start, stop, step = part.indices(bounds.old)
    moved = part
    if changed(bounds.size) and step < 0:
        first = bounds.element(part.start) if 0 <= (part.start or -1) < bounds.old else part.start
        moved = slice(first, bounds.moved(part.stop), part.step)
    elif changed(bounds.size):
        moved = slice(bounds.moved(part.start), bounds.moved(part.stop, is_stop=True), part.step)
    length = len(range(bounds.new)[moved])
    # A stated stop says nothing of the margin after it, which may vary with the size.
    varies = partner is not None and became_dynamic(partner) and 0 < (part.stop or 0) < bounds.old
    varies = varies and is_computable([partner or (), bounds.size])
    is_crop = step == 1 and 1 < stop - start < bounds.old
    if partner is None or not is_crop or (is_dynamic(partner) and not varies):
        bounds.is_possible &= length > 0 or start == stop
        return moved
    wanted = new_value(partner)
    bounds.is_sure, bounds.is_possible = True, wanted <= bounds.new
    if wanted == length and not varies:
        return moved
    room, lead = bounds.new - wanted, start - (bounds.old - stop)
    is_centred = start and abs(lead) <= 1
    first = room if stop == bounds.old else min(start, room)
    first = (room + (lead > 0)) // 2 if is_centred else first

    def begin(helpers: Helpers) -> Port:
        if not is_centred:
            return helpers.constant([first])
        return helpers.half(helpers.difference(bounds.size, partner), rounds_up=lead > 0)

    def end(helpers: Helpers) -> Port:
        return helpers.binary(Binary.ADD, begin(helpers), helpers.vector([partner]))

    bounds.formulas = {False: begin, True: end} if varies else {}
    return slice(first, first + wanted, part.step)


def _computed_crop(
    site: Site,
    parts: list[slice | int | None],
    formulas: dict[tuple[int, bool], _Formula],
    caveat: str,
) -> Finding | None:
    message = f"its box in {format_shape(site.old_shape)}"
    slices = [part for part in parts if isinstance(part, slice) and (part.step or 1) > 0]
    if len(slices) < len(parts):
        return obstacle(f"{message} {STATIC_ONLY}")
    begin = tuple(part.start or 0 for part in slices)
    end = tuple(_FAR if part.stop is None else part.stop for part in slices)
    op = StridedSlice(begin, end, tuple(part.step or 1 for part in slices))
    helpers, layer = Helpers(site.layer), replace(site.layer, op=op, inputs=site.layer.inputs[:1])
    for slot, (is_stop, numbers) in enumerate(((False, begin), (True, end)), 1):
        entries = [
            formula(helpers) if (formula := formulas.get((place, is_stop))) else number
            for place, number in enumerate(numbers)
        ]
        layer, *added = helpers.feeding(layer, slot, helpers.joined(entries))
    message += " was made for a size that is now dynamic"
    return site.finding(
        Finding(message, "Compute its box at run time", (layer, *added), caveat, True)
    )


def _sliced(site: Site, parts: list[slice | int | None]) -> Layer:
    op = site.written
    ends = (end for part in parts if isinstance(part, slice) for end in (part.start, part.stop))
    if isinstance(op, Slice) and any(end and end < 0 for end in ends):
        op = StridedSlice()  # a Slice cannot count from the end
    values = op.parameters_for([slice(None) if part is None else part for part in parts])
    if None in parts:
        values["new_axis_mask"] = sum(1 << at for at, part in enumerate(parts) if part is None)
    return replace(site.layer, op=replace(op, **values), inputs=site.layer.inputs[:1])


def _text(parts: list[slice | int | None]) -> str:
    return ", ".join(
        f"{part.start or ''}:{part.stop or ''}" if isinstance(part, slice) else str(part)
        for part in parts
    )


def split(site: Site) -> Finding | None:
    """The pieces of a split are those of a Concat, or equal if they were, or keep their margins."""
    op, old = site.written, site.old.op
    assert isinstance(old, Splitter)
    size = site.given[old.axis]
    if not op.sizes or not (changed(size) or site.is_repaired):
        return None
    cuts = [boundary(size, end) for end in itertools.accumulate(old.sizes, initial=0)]
    pairs = list(itertools.pairwise(cuts))
    sizes: tuple[int, ...] = tuple(stop.place - start.place for start, stop in pairs)
    is_sure = all(each.is_sure for each in cuts)
    if is_equal := not is_sure and len(set(old.sizes)) == 1 and -1 not in op.sizes:
        sizes = (new_value(size) // old.parts,) * old.parts
        is_sure = is_equal = sum(sizes) == new_value(size)
        sizes = (*sizes[:-1], new_value(size) - sum(sizes[:-1]))
    elif not is_sure and -1 in op.sizes:
        sizes, is_sure = op.sizes, True
    stated = f"its pieces of {format_value(op.sizes)}"
    if opened := became_dynamic(size):
        stay = [(a.from_start and b.from_start) or (a.from_end and b.from_end) for a, b in pairs]
        if sizes is not op.sizes:
            sizes = tuple(n if stays else -1 for n, stays in zip(sizes, stay, strict=True))
        if sizes.count(-1) > 1 and not is_equal:
            return _computed_split(site, size, old.sizes)
    elif min(sizes) < 0 and sizes is not op.sizes:
        return obstacle(f"{stated} do not fit in an axis of {new_value(size)}")
    layer = site.with_values(sizes=() if opened and is_equal else sizes, parts=old.parts)
    message = f"{stated} were made for an axis of {old_value(size)}, not {new_value(size)}"
    caveat = "" if is_sure else f"two readings fit: {stated} are taken to be {format_value(sizes)}"
    label = "Split equally" if is_equal else f"Split into {format_value(sizes)}"
    return site.finding(Finding(message, label, (layer,), caveat, is_sure), dynamic=opened)


def _computed_split(site: Site, size: Size, lengths: Dimensions) -> Finding | None:
    message = f"each of its pieces of {format_value(lengths)} depends on a size that is now dynamic"
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    pieces = [
        each for start, stop in ends if (each := between(size, start, stop, None)) is not None
    ]
    if len(pieces) < len(lengths) or not is_computable(pieces):
        return obstacle(f"{message}: give that size as a number")
    helpers = Helpers(site.layer)
    layers = helpers.feeding(
        site.with_values(sizes=tuple(map(new_value, pieces))), 1, helpers.vector(pieces)
    )
    return site.finding(Finding(message, "Compute its pieces at run time", layers, harmful=True))


def top_k(site: Site) -> Finding | None:
    """A TopK takes no more than there are, and all if it took all."""
    op = site.old.op
    assert isinstance(op, TopK)
    size = site.given[op.axis]
    k = new_value(size) if op.k == old_value(size) else min(op.k, new_value(size))
    caveat = ""
    if k != op.k:
        caveat = f"it gives {k} results, not {op.k}"
    elif became_dynamic(size):
        caveat = f"it fails at sizes that give it fewer than {k} elements"
    message = f"it takes the best {op.k} of what are now {new_value(size)} elements"
    return site.finding(Finding(message, f"Set k to {k}", (site.with_values(k=k),), caveat))
