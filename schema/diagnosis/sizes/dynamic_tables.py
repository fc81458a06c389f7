"""Layers that make a table at run time, for a map whose size has become dynamic."""

from dataclasses import replace

import numpy as np

from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import Factor, is_dynamic, new_value
from atrous.schema.diagnosis.sizes.run_time import Helpers
from atrous.schema.diagnosis.sizes.table_pieces import Piece, pieces_of, summed_axis
from atrous.schema.diagnosis.sizes.table_rules import BICUBIC, INTERPOLATED, Level, regenerated
from atrous.schema.ir.graph import Port
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reshaping import Reshape, Transpose, inverse_order
from atrous.schema.layers.shapes import Range
from atrous.schema.tensors import FLOAT32, INT32, Array


def computed_table(
    helpers: Helpers, values: Array, sizes: Sizes, tolerance: float
) -> tuple[Port, str] | None:
    """The table and its caveat: a grid with even steps, or a learnt map that is interpolated."""
    pieces = list(pieces_of(values, sizes))
    levels = [each.level for each in pieces if each.level.grid]
    with np.errstate(all="ignore"):
        larger = regenerated(list(map(_grown, levels)), tolerance, y_first=False)
    if larger and not all(
        _extends(a, b, tolerance) for a, b in zip(larger.levels, levels, strict=True)
    ):
        return None  # its steps depend on the size
    ports = []
    for piece in pieces:
        factors = [each for size in piece.sizes for each in size]
        if any(each.old != each.new and not is_dynamic((each,)) for each in factors):
            return None
        if not is_dynamic(tuple(factors)):
            ports.append(helpers.constant(piece.values, FLOAT32))
            continue
        parted = piece.values.reshape([each.old for each in factors])
        port = (
            _grid(helpers, parted, factors, tolerance) if larger else _map(helpers, parted, factors)
        )
        if port is None:
            return None
        ports.append(_merged(helpers, port, piece))
    whole = helpers.add(Concat(summed_axis(sizes) or 0), *ports) if len(ports) > 1 else ports[0]
    return whole, larger.caveat if larger else INTERPOLATED


def _grown(level: Level) -> Level:
    def doubled(factor: Factor) -> Factor:
        origin = factor.origin and factor.origin._replace(new=2 * factor.origin.old)
        return replace(factor, new=2 * factor.old, origin=origin)

    return Level(level.values, tuple(map(doubled, level.grid)))


def _extends(larger: Array, level: Level, tolerance: float) -> bool:
    corner = larger[tuple(map(slice, level.values.shape))]
    return bool(np.allclose(corner, level.values, 0, tolerance))


def _grid(helpers: Helpers, values: Array, factors: list[Factor], tolerance: float) -> Port | None:
    """The first entry, plus a step for each position along each dynamic factor."""
    free = [at for at, each in enumerate(factors) if is_dynamic((each,))]
    first = values[tuple(slice(1 if at in free else None) for at in range(values.ndim))]
    total, check = helpers.constant(first, FLOAT32), first
    for at in free:
        shape = tuple(-1 if axis == at else 1 for axis in range(values.ndim))
        box = [slice(1 if axis in free else None) for axis in range(values.ndim)]
        box[at] = slice(-1, None)
        step = (values[tuple(box)] - first) / max(factors[at].old - 1, 1)
        check = check + step * np.arange(factors[at].old).reshape(shape)
        length = helpers.add(Reshape(()), helpers.vector([(factors[at],)]))
        counts = helpers.add(Range(), None, length, dtype=INT32)
        counts = helpers.add(Reshape(shape), helpers.add(Cast(), counts, dtype=FLOAT32))
        steps = helpers.binary(Binary.MUL, counts, helpers.constant(step, FLOAT32))
        total = helpers.binary(Binary.ADD, total, steps)
    return total if np.allclose(check, values, 0, 2 * tolerance) else None


def _map(helpers: Helpers, values: Array, factors: list[Factor]) -> Port | None:
    """The values as an image, resized to the two dynamic factors."""
    free = [at for at, each in enumerate(factors) if is_dynamic((each,))]
    if len(free) != 2:
        return None
    order = (*free, *(at for at in range(values.ndim) if at not in free))
    image = values.transpose(order)
    stored = helpers.constant(image.reshape(1, *image.shape[:2], -1), FLOAT32)
    resized = helpers.add(BICUBIC, stored, helpers.vector([(factors[at],) for at in free]))
    parted = helpers.add(Reshape(), resized, helpers.vector([(factors[at],) for at in order]))
    return helpers.add(Transpose(inverse_order(order)), parted)


def _merged(helpers: Helpers, port: Port, piece: Piece) -> Port:
    shape = tuple(-1 if is_dynamic(size) else new_value(size) for size in piece.sizes)
    if shape.count(-1) == 1:
        return helpers.add(Reshape(shape), port)
    return helpers.add(Reshape(), port, helpers.vector(piece.sizes))
