"""Layers that make a table at run time, for a map whose size has become dynamic.

The table's rule is applied at a few sizes, and a formula in the positions and lengths is fitted to
all the results. So a table is the same whether its size is given as a number or at run time.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import Factor, Size, is_dynamic, new_value
from atrous.schema.diagnosis.sizes.run_time import Helpers, NotComputableError
from atrous.schema.diagnosis.sizes.table_pieces import by_rule, restored, summed_axis
from atrous.schema.diagnosis.sizes.table_rules import (
    BICUBIC,
    BORDER_MASK,
    CAUSAL_MASK,
    Table,
    interpolated,
)
from atrous.schema.ir.graph import Port
from atrous.schema.layers.elementwise import Binary, ElementwiseUnary, Unary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reshaping import Reshape, Transpose, inverse_order
from atrous.schema.tensors import FLOAT32, Array

# For each probe, how many times as long the inputs' axes are, in turn. The first is the old size.
_PROBES = ((1, 1, 1), (2, 3, 1), (3, 1, 2), (1, 2, 3), (2, 2, 2))
_UNEVEN = "its table is in shares of the picture, and so exact only where the strides divide that"
_MOST_FITTED = 2**22  # entries; the probes together have some twenty times as many
_EXACT = 1e-9  # of the largest value: a formula is the rule, or has nothing to do with it


class _Part(NamedTuple):
    """One map's part of a table, with an axis for each dynamic factor and each run of others."""

    values: Array
    free: dict[int, Factor]  # by axis
    sizes: Sizes  # of its axes in the table


class _Term(NamedTuple):
    """The position along one axis, times or over the length of one. None stands for 1."""

    position: int | None = None
    times: int | None = None
    over: int | None = None
    inset: int = 0  # taken from the length that divides


def computed_table(
    helpers: Helpers,
    values: Array,
    sizes: Sizes,
    tolerance: float,
    *,
    is_text: bool,
    is_quantized: bool,
) -> tuple[Port, str]:
    """The table in float32, and its caveat. With ``is_text`` its rows are tokens."""

    def probe(times: Sequence[int], short: int = 0) -> tuple[list[_Part], Table, bool]:
        pieces, table = by_rule(values, _scaled(sizes, times, short), tolerance)
        made = table or interpolated([each.level for each in pieces if each.level.grid])
        arrays = restored(pieces, made.levels)
        return [_part(a, b.sizes) for a, b in zip(arrays, pieces, strict=True)], made, not table

    parts, table, is_learnt = probe(_PROBES[0])
    if is_learnt and is_text and len(parts) == len(parts[0].free) == 1:
        [(axis, factor)] = parts[0].free.items()
        rows = helpers.positions((factor,))
        ports = [helpers.add(Gather(axis), helpers.constant(parts[0].values, FLOAT32), rows)]
        table = table._replace(caveat=f"its table has no more than {factor.old} positions")
    elif is_learnt:
        ports = [_resized(helpers, each) for each in parts]
    elif table.kind in (CAUSAL_MASK, BORDER_MASK):
        ports = [(_triangle if table.kind == CAUSAL_MASK else _borders)(helpers, p) for p in parts]
    elif values.size > _MOST_FITTED:
        raise NotComputableError("the table is too large to find its formula")
    else:
        others = [probe(times)[0] for times in _PROBES[1:]]
        ports = [_formula(helpers, each) for each in zip(parts, *others, strict=True)]
        peaks = [max(np.abs(each.values).max() for each in p) for p in (parts, *others)]
        if is_quantized and not table.holds_angles and not np.allclose(peaks, peaks[0]):
            raise NotComputableError("its quantized range holds no larger values")
        # What is in doubt shows only at a size that the strides do not divide.
        uneven, made, _ = probe(_PROBES[-1], short=1)
        pairs = zip(uneven, others[-1], strict=True)
        is_same = all(np.allclose(a.values, b.values) for a, b in pairs)
        table = table._replace(caveat=made.caveat or ("" if is_same else _UNEVEN))
    if table.holds_angles:
        sine = ElementwiseUnary(Unary.SIN)
        ports = [helpers.add(sine, a) if b.free else a for a, b in zip(ports, parts, strict=True)]
    ports = [_merged(helpers, *each) for each in zip(ports, parts, strict=True)]
    whole = helpers.add(Concat(summed_axis(sizes) or 0), *ports) if len(ports) > 1 else ports[0]
    return whole, table.caveat


def _scaled(sizes: Sizes, times: Sequence[int], short: int) -> Sizes:
    """The sizes if the dynamic inputs' axes were so many times their old length, less ``short``."""

    def scaled(factor: Factor) -> Factor:
        if not is_dynamic((factor,)):
            return factor
        origin = factor.origin
        count = times[origin.axis.number % len(times) if origin else 0]
        origin = origin and origin._replace(new=count * origin.old - short)
        terms = tuple(tuple(map(scaled, term)) for term in factor.terms)
        new = sum(map(new_value, terms)) if terms else count * factor.old
        return replace(factor, new=new, origin=origin, terms=terms)

    return tuple(tuple(map(scaled, size)) for size in sizes)


def _part(values: Array, sizes: Sizes) -> _Part:
    shape, free = list[int](), dict[int, Factor]()
    factors = (each for size in sizes for each in size if each.new > 1 or is_dynamic((each,)))
    for varies, run in itertools.groupby(factors, lambda each: is_dynamic((each,))):
        for size in ((each,) for each in run) if varies else [tuple(run)]:
            free |= {len(shape): size[0]} if varies else {}
            shape.append(new_value(size))
    return _Part(values.reshape(shape), free, sizes)


def _families(axes: Sequence[int]) -> Iterator[list[_Term]]:
    """The formulas to try: even steps, a flat index, shares of the map, and corner to corner."""
    even = [_Term(), *map(_Term, axes)]
    yield even
    yield [*even, *itertools.starmap(_Term, itertools.pairwise(axes))]
    for inset in (0, 1):
        yield [*even, *(_Term(at, over=a, inset=inset) for a in axes for at in (None, a))]


def _formula(helpers: Helpers, probes: Sequence[_Part]) -> Port:
    part, axes = probes[0], list(probes[0].free)
    if not axes:
        return helpers.constant(part.values, FLOAT32)
    shape = [1 if axis in axes else size for axis, size in enumerate(part.values.shape)]
    moved = (np.moveaxis(each.values, axes, range(len(axes))) for each in probes)
    wanted = np.concatenate([each.reshape(-1, math.prod(shape)) for each in moved])
    limit = _EXACT * np.abs(wanted).max()
    for terms in _families(axes) if np.isfinite(limit) else ():
        basis = np.concatenate([_basis(terms, each) for each in probes])
        weights = np.linalg.lstsq(basis, wanted, rcond=None)[0]
        if np.abs(basis @ weights - wanted).max() > limit:
            continue
        weights[np.abs(weights) <= limit] = 0
        total = helpers.constant(weights[0].reshape(shape), FLOAT32)
        for term, weight in zip(terms[1:], weights[1:], strict=True):
            if weight.any() or term == _Term(term.position):  # those give the result its shape
                product = _term(
                    helpers, helpers.constant(weight.reshape(shape), FLOAT32), term, part
                )
                total = helpers.binary(Binary.ADD, total, product)
        return total
    raise NotComputableError("no formula gives the table at every size")


def _basis(terms: Sequence[_Term], part: _Part) -> Array:
    """The value of each term, at each combination of positions."""
    lengths = {axis: factor.new for axis, factor in part.free.items()}
    grid = np.indices(list(lengths.values())).reshape(len(lengths), -1)
    positions = dict[int | None, Array](zip(lengths, grid, strict=True))
    positions[None] = np.ones(grid.shape[1])
    return np.column_stack(
        [
            positions[each.position]
            * (1 if each.times is None else lengths[each.times])
            / (1 if each.over is None else max(lengths[each.over] - each.inset, 1))
            for each in terms
        ]
    )


def _term(helpers: Helpers, weight: Port, term: _Term, part: _Part) -> Port:
    if term.over is not None:
        length = helpers.vector([(part.free[term.over],)])
        if term.inset:
            length = helpers.binary(Binary.SUB, length, term.inset)
            length = helpers.binary(Binary.MAXIMUM, length, 1)
        weight = helpers.binary(Binary.DIV, weight, helpers.real(length))
    if term.times is not None:
        length = helpers.vector([(part.free[term.times],)])
        weight = helpers.binary(Binary.MUL, weight, helpers.real(length))
    if term.position is None:
        return weight
    counts = _along(helpers, (part.free[term.position],), term.position, part.values.ndim)
    return helpers.binary(Binary.MUL, helpers.real(counts), weight)


def _along(helpers: Helpers, size: Size, axis: int, rank: int) -> Port:
    shape = tuple(-1 if at == axis else 1 for at in range(rank))
    return helpers.add(Reshape(shape), helpers.positions(size))


def _triangle(helpers: Helpers, part: _Part) -> Port:
    """A causal mask: one of three values, by the side of the diagonal."""
    first, *others = part.free
    if others != [first + 1] or part.values.shape[first] < 2:
        raise NotComputableError("the mask's rows and columns must both vary")
    rows, columns = (_along(helpers, (part.free[first + at],), at, 2) for at in (0, 1))
    side = helpers.binary(Binary.SUB, helpers.binary(Binary.ADD, rows, 1), columns)
    side = helpers.binary(Binary.MINIMUM, helpers.binary(Binary.MAXIMUM, side, 0), 2)
    corner = np.moveaxis(part.values, (first, first + 1), (0, 1))[[0, 0, 1], [1, 0, 0]]
    three = np.moveaxis(corner, 0, first)
    return helpers.add(Gather(first), helpers.constant(three, FLOAT32), side)


def _borders(helpers: Helpers, part: _Part) -> Port:
    """A mask that keeps its first and last row, and repeats one between them."""
    table = helpers.constant(part.values, FLOAT32)
    for axis, factor in part.free.items():
        places = helpers.positions((factor,))
        from_end = helpers.binary(Binary.SUB, places, helpers.vector([(factor,)]))
        last = helpers.binary(Binary.MUL, helpers.binary(Binary.ADD, from_end, 2), factor.old - 1)
        others = helpers.binary(Binary.MINIMUM, places, int(factor.old > 2))
        table = helpers.add(Gather(axis), table, helpers.binary(Binary.MAXIMUM, others, last))
    return table


def _resized(helpers: Helpers, part: _Part) -> Port:
    """The values as an image, resized to one or two dynamic factors. Others of 1 repeat it."""
    values, free = part.values, {axis: f for axis, f in part.free.items() if f.old > 1}
    if len(free) > 2 or not np.isfinite(values).all():
        raise NotComputableError("no rule gives the table, and it is no image to interpolate")
    table = helpers.constant(values, FLOAT32)
    if free:
        order = (*free, *(axis for axis in range(values.ndim) if axis not in free))
        sizes: list[Size] = [(each,) for each in free.values()]
        image = values.transpose(order)
        sides = (*image.shape[: len(free)], 1)[:2]
        stored = helpers.constant(image.reshape(1, *sides, -1), FLOAT32)
        resized = helpers.add(BICUBIC, stored, helpers.vector([*sizes, ()][:2]))
        rest = [(Factor(size, size),) for size in image.shape[len(free) :]]
        parted = helpers.add(Reshape(), resized, helpers.vector(sizes + rest))
        table = helpers.add(Transpose(inverse_order(order)), parted)
    units = {axis: each for axis, each in part.free.items() if axis not in free}
    for axis, factor in units.items():
        firsts = helpers.binary(Binary.MINIMUM, helpers.positions((factor,)), 0)
        table = helpers.add(Gather(axis), table, firsts)
    return table


def _merged(helpers: Helpers, port: Port, part: _Part) -> Port:
    shape = tuple(-1 if is_dynamic(size) else new_value(size) for size in part.sizes)
    if shape.count(-1) <= 1:
        return helpers.add(Reshape(shape), port)
    return helpers.add(Reshape(), port, helpers.vector(part.sizes))
