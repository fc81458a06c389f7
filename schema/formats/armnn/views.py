"""Concat and Splitter, which a file describes by the box of each piece."""

import itertools
from collections.abc import Sequence

from atrous.schema.errors import ModelError
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.joining import Concat, Splitter
from atrous.schema.layers.operation import Operation, with_size
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.tensors import Dimensions, TensorInfo


def read_join(descriptor: Values) -> Operation:
    """The stored axis may be wrong, so the origins decide."""
    origins = _vectors(descriptor["viewOrigins"])
    axis = _common_axis(origins, descriptor["concatAxis"])
    return ViewConcat(_flat(origins)) if axis is None else Concat(axis)


def read_split(descriptor: Values, whole: Dimensions | None) -> Operation:
    origins = _vectors(descriptor["origins"] and descriptor["origins"]["viewOrigins"])
    sizes = _vectors(descriptor["viewSizes"])
    axis = _common_axis(origins, 0)
    if axis is not None and whole and all(len(each) == len(whole) for each in (*sizes, *origins)):
        lengths = tuple(size[axis] for size in sizes)
        pieces = [with_size(whole, axis, length) for length in lengths]
        if sizes == pieces and origins == _origins(pieces, axis) and sum(lengths) == whole[axis]:
            # Equal parts follow a change of the input's size.
            return Splitter(axis, () if len(set(lengths)) == 1 else lengths, len(lengths))
    return ViewSplitter(_flat(origins), _flat(sizes))


def write_join(resolved: Resolved) -> Values:
    op, parts = resolved.op, [each for each in resolved.inputs if each]
    return _origins_descriptor(op, parts)


def write_split(resolved: Resolved) -> Values:
    return {
        "origins": _origins_descriptor(resolved.op, resolved.outputs),
        "viewSizes": [{"data": part.shape} for part in resolved.outputs],
    }


def _origins_descriptor(op: Operation, parts: Sequence[TensorInfo]) -> Values:
    rank = parts[0].rank
    if isinstance(op, Concat | Splitter):
        axis, origins = op.axis, _origins([part.shape for part in parts], op.axis)
    else:
        assert isinstance(op, ViewConcat | ViewSplitter)
        axis = 0
        origins = [op.origins[start : start + rank] for start in range(0, len(op.origins), rank)]
    return {
        "concatAxis": axis,
        "numViews": len(parts),
        "numDimensions": rank,
        "viewOrigins": [{"data": origin} for origin in origins],
    }


def _origins(shapes: Sequence[Dimensions], axis: int) -> list[Dimensions]:
    starts = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return [with_size((0,) * len(shapes[0]), axis, start) for start in starts]


def _vectors(tables: Sequence[Values] | None) -> list[Dimensions]:
    if not tables or not all(each["data"] for each in tables):
        raise ModelError("its views are missing")
    return [each["data"] for each in tables]


def _flat(vectors: Sequence[Dimensions]) -> Dimensions:
    return tuple(itertools.chain(*vectors))


def _common_axis(origins: Sequence[Dimensions], stated: int) -> int | None:
    """The one axis along which the origins rise from 0, if there is one."""
    if any(origins[0]) or len(set(map(len, origins))) > 1:
        return None
    if len(origins) == 1:
        return stated if stated < len(origins[0]) else 0
    columns = list(zip(*origins, strict=True))
    axis, *others = [axis for axis, column in enumerate(columns) if any(column)] or [0]
    rising = all(low < high for low, high in itertools.pairwise(columns[axis]))
    return axis if rising and not others else None
