"""Rules for the layers that cut an axis or add to it: slices, splits and pads."""

import itertools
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
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site, bound_op
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.queries import with_parameters
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.indexing import Slice, StridedSlice
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.parameters import format_value
from atrous.schema.layers.sorting import TopK
from atrous.schema.tensors import Dimensions, format_shape

_STATIC_ONLY = "depends on a size that is now dynamic: give that size as a number"


class _Bounds:
    """Moves old positions on one axis, and remembers what was in doubt."""

    def __init__(self, size: Size) -> None:
        self.size, self.old, self.new = size, old_value(size), new_value(size)
        self.is_sure = self.is_possible = True
        self.margin = 0  # the greatest distance of a bound from the nearer end

    def moved(self, index: int | None, *, is_stop: bool = False) -> int | None:
        """A bound of a slice. Those that count from the end, or lie past it, follow already."""
        if index is None or index < 0 or index >= max(self.old + 1, self.new, 2**30 * self._open):
            return index
        found = boundary(self.size, min(index, self.old))
        self.is_sure &= found.is_sure
        self.margin = max(self.margin, min(index, self.old - index))
        self.is_possible &= 0 <= found.place <= self.new
        if not self._open or found.from_start:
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
        return self.moved(index) or 0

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
    for place, part in enumerate(subscript):
        if part is not None:
            bounds = _Bounds(next(axes))
            if isinstance(part, int):
                parts[place] = bounds.element(part)
            else:
                parts[place] = _moved_slice(part, bounds, site.partner(target))
            if not bounds.is_possible:
                lacks = f"does not fit in {format_shape(site.new_shape)}"
                why = _STATIC_ONLY if is_dynamic(bounds.size) else lacks
                return obstacle(f"its box in {format_shape(site.old_shape)} {why}")
            block = site.trace.constraints.blocks.get(Axis(site.layer.port(), target), 0)
            if not (bounds.is_sure or bounds.margin < block):  # as windows are shifted
                caveat = (
                    f"two readings fit: [{_text([part])}] of {bounds.old} is taken to be "
                    f"[{_text([parts[place]])}] of {bounds.new}"
                )
        target += not isinstance(part, int)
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
    if partner is None or step != 1 or not 1 < stop - start < bounds.old or is_dynamic(partner):
        bounds.is_possible &= length > 0 or start == stop
        return moved
    wanted = new_value(partner)
    bounds.is_sure, bounds.is_possible = True, wanted <= bounds.new
    if wanted == length:
        return moved
    is_centred = start and abs(start - (bounds.old - stop)) <= 1
    room = bounds.new - wanted
    first = room // 2 if is_centred else room if stop == bounds.old else min(start, room)
    return slice(first, first + wanted, part.step)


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


def pad(site: Site) -> Finding | None:
    """A border that filled up to whole blocks, or to the tensor that it joins, still does."""
    op, pads, caveat = site.written, list[int](), ""
    for axis, (size, (before, after)) in enumerate(zip(site.given, op.pairs, strict=True)):
        partner, total, length = site.partner(axis), before + after, new_value(size)
        block = site.trace.constraints.blocks.get(Axis(site.layer.port(), axis), 0)
        if partner is not None and (before or after):
            total = new_value(partner) - length
        elif changed(size) and 0 <= total < block and (old_value(size) + total) % block == 0:
            if total and became_dynamic(size):
                return obstacle(f"its padding to whole blocks of {block} {_STATIC_ONLY}")
            if not total and length % block:
                caveat = f"it now pads axis {axis} to whole blocks, and nothing crops that again"
            total = -length % block
        if total != before + after:
            is_centred = before and abs(before - after) <= 1
            if abs(after) == 1 and not before and abs(total) > 1 and partner is not None:
                caveat = "two readings fit: its border is taken to stay at the end, not centred"
            before = total // 2 if is_centred else total if before and not after else before
            after = total - before
        pads += before, after
    message = f"its pads of {format_value(op.pads)} were made for tensors of other sizes"
    label = f"Pad by {format_value(tuple(pads))}"
    return site.finding(Finding(message, label, (site.with_values(pads=tuple(pads)),), caveat))


def space_to_batch(site: Site) -> Finding | None:
    """It pads the end to whole blocks, and the BatchToSpace that follows crops as much more."""
    op = bound_op(site.graph, site.layer)
    closing = _closing_layer(site)
    assert isinstance(op, SpaceToBatchNd)
    if closing is None or not (any(map(changed, site.given)) or site.is_repaired):
        return None
    old, closing_op = site.written, bound_op(site.graph, closing)
    if any(became_dynamic(site.given[axis]) for axis in old.layout.spatial_axes):
        return obstacle(f"its padding {_STATIC_ONLY}, or fold the dilation first")
    if site.now or not isinstance(closing_op, BatchToSpaceNd) or closing_op.block != old.block:
        return None
    image = old.layout.sizes(site.new_shape)[1]
    pads, crops = list(op.pads), list(closing_op.crops)
    message = (
        f"its pads of {format_value(tuple(pads))} do not make whole blocks of "
        f"{format_shape(old.block)} from {format_shape(image)}"
    )
    for axis, (length, block) in enumerate(zip(image, old.block, strict=True)):
        end = 2 * axis + 1
        spare = min(pads[end], crops[end])
        extra = -(length + pads[end - 1] + pads[end] - spare) % block - spare
        pads[end], crops[end] = pads[end] + extra, crops[end] + extra
    layers = site.with_values(pads=tuple(pads)), with_parameters(closing, crops=tuple(crops))
    return Finding(message, f"Pad by {format_value(tuple(pads))}, and crop to match", layers)


def _closing_layer(site: Site) -> Layer | None:
    layer, seen = site.layer, set()
    while not isinstance(layer.op, BatchToSpaceNd):
        uses = site.graph.readers(layer.port())
        if not uses or layer.id in seen:
            return None
        seen.add(layer.id)
        layer = site.graph[uses[0].layer]
    return layer
