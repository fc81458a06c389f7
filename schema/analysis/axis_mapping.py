"""Following the rows and columns of an image through a network."""

import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in, with_parameters
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.geometry import Sliding, Window
from atrous.schema.layers.indexing import Slice, Slicing
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.layout.permute import BROADCASTING, spatial_axes, subscript_parameters
from atrous.schema.tensors import Dimensions, TensorInfo

MERGE_REACH = 48  # layers between a reshape and the one that undoes it


class Axis(NamedTuple):
    port: Port
    number: int


def window_of(resolved: Resolved) -> Window:
    assert isinstance(resolved.op, Sliding)
    return resolved.op.window(*(info.shape for info in resolved.inputs[:2] if info))


def covered_axes(resolved: Resolved) -> list[bool]:
    """For each spatial axis of a sliding layer: is it a pool with one window for all of it?"""
    window = window_of(resolved)
    if not isinstance(resolved.op, Pooling):
        return [False] * len(window.image)
    if set(window.output) == {1}:
        return [True] * len(window.image)
    sizes = zip(window.output, window.span, window.image, strict=True)
    return [output == 1 and span >= image > 1 for output, span, image in sizes]


def image_axes(layer: Layer, op: Sliding | Resize) -> list[tuple[Axis, Axis]]:
    """Each spatial axis of the input, with that of the output."""
    assert layer.inputs[0]
    return [(Axis(layer.inputs[0], axis), Axis(layer.port(), axis)) for axis in spatial_axes(op)]


def links(layer: Layer, resolved: Resolved) -> Iterator[tuple[Axis, Axis]]:
    """Pairs of an input axis and an output axis whose neighbours are equally far apart."""
    op = resolved.op
    if isinstance(op, TransposeConvolution2d | Shape | BatchMatMul):
        return
    if isinstance(op, Sliding):
        steps = zip(image_axes(layer, op), op.stride, covered_axes(resolved), strict=True)
        yield from (pair for pair, stride, covered in steps if stride == 1 and not covered)
        return
    count = len(resolved.inputs) if isinstance(op, (*BROADCASTING, Concat)) else 1
    for slot, (port, x) in enumerate(zip(layer.inputs[:count], resolved.inputs, strict=False)):
        if port and x and op.slot(slot).role is Role.DATA:
            for output, y in zip(layer.ports, resolved.outputs, strict=True):
                for source, target in _linked_axes(resolved, x, y):
                    yield Axis(port, source), Axis(output, target)


def all_links(network: Network, layer: Layer) -> list[tuple[Axis, Axis]]:
    """A layer's links, and those across a stretch in which the axes were merged.

    A group normalization, for one, flattens the image and then restores it.
    """
    resolved = network.analysis.resolved[layer.id]
    direct = list(links(layer, resolved))
    if not isinstance(layer.op, Reshaping):
        return direct
    shape, linked = resolved.outputs[0].shape, {target.number for _, target in direct}
    missing = {axis for axis, size in enumerate(shape) if size > 1} - linked
    for port, old, merged in _reshapes_before(network, layer) if len(missing) > 1 else ():
        pairs = [pair for pair in _restored(old, merged, shape) if pair[1] in missing]
        if pairs:
            return direct + [(Axis(port, was), Axis(layer.port(), now)) for was, now in pairs]
    return direct


def _reshapes_before(
    network: Network, layer: Layer
) -> Iterator[tuple[Port, Dimensions, Dimensions]]:
    """The input of each, nearest first, with its shape and that of the output."""
    tensors, last = network.analysis.tensors, layer
    for _ in range(MERGE_REACH):
        known = (port for port in ports_in(layer, Role.DATA) if port in tensors)
        port = next((port for port in known if tensors[port].value is None), None)
        if port is None:
            return
        if layer is not last and isinstance(layer.op, Reshaping):
            yield port, tensors[port].shape, tensors[layer.port()].shape
        layer = network[port.layer]


def _restored(old: Dimensions, merged: Dimensions, new: Dimensions) -> list[tuple[int, int]]:
    """Axes of ``old`` that ``merged`` joined, each with its place in ``new``."""
    if old == new:
        return [(axis, axis) for axis in range(len(old))]
    for run in (run for extent in extents(merged) for run in runs_of(old, extent)):
        sizes = tuple(run.values())
        for first in range(len(new)) if sum(size > 1 for size in sizes) > 1 else ():
            if new[first : first + len(sizes)] == sizes:
                return list(zip(run, itertools.count(first)))
    return []


def _linked_axes(resolved: Resolved, x: TensorInfo, y: TensorInfo) -> list[tuple[int, int]]:
    op, axes = resolved.op, range(x.rank)
    match op:
        case Reordering():
            return [(source, target) for target, source in enumerate(op.order)]
        case Pad():
            return [(axis, axis) for axis in axes]
        case Slicing():
            parts = op.subscript(x.shape)
            sources = [part for part in parts if part is not None]
            kept = [axis for axis, part in enumerate(sources) if isinstance(part, slice)]
            results = [part for part in parts if not isinstance(part, int)]
            places = [(place, part) for place, part in enumerate(results) if part is not None]
            pairs = zip(kept, places, strict=True)
            return [(axis, place) for axis, (place, part) in pairs if part.step in (None, 1)]
        case Reducing() | ArgMinMax():
            dropped = op.axes if isinstance(op, Reducing) else (op.axis % x.rank,)
            kept = [axis for axis in axes if axis not in dropped]
            return [(axis, axis if op.keep_dims else place) for place, axis in enumerate(kept)]
        case Reshaping():
            after = {extent: place for place, extent in enumerate(extents(y.shape))}
            before = enumerate(extents(x.shape))
            return [
                (axis, after[each]) for axis, each in before if each in after and each[0] < each[1]
            ]
        case FullyConnected():
            return [(axis, axis) for axis in axes[:-1]] if op.keep_dims else []
    added = y.rank - x.rank
    if added and not isinstance(op, BROADCASTING):
        return []
    return [(axis, axis + added) for axis in axes if x.shape[axis] == y.shape[axis + added]]


def extents(shape: Dimensions) -> list[tuple[int, int]]:
    """For each axis, the products of the sizes before it and up to it.

    Axes of two shapes of the same elements hold the same ones where these ranges overlap.
    """
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))


def runs_of(shape: Dimensions, extent: tuple[int, int]) -> list[dict[int, int]]:
    """The runs of several axes that hold just this extent, longest first, as sizes by axis."""
    spans = extents(shape)
    runs = [
        {axis: shape[axis] for axis in range(first, last + 1)}
        for first, last in itertools.combinations(range(len(shape)), 2)
        if (spans[first][0], spans[last][1]) == extent
    ]
    return sorted(runs, key=len, reverse=True)


def cropped(layer: Layer, parts: list[slice | int]) -> Layer:
    """A Slice or StridedSlice with this subscript, which has one part to an axis."""
    if not isinstance(layer.op, Slice):
        return with_parameters(layer, **subscript_parameters(parts))
    slices = [part for part in parts if isinstance(part, slice)]
    size = tuple(-1 if part.stop is None else part.stop - part.start for part in slices)
    return with_parameters(layer, begin=tuple(part.start for part in slices), size=size)


def crop_parts(op: Slicing, shape: Dimensions) -> list[slice | int] | None:
    """The subscript of a layer that adds no axes."""
    parts = op.subscript(shape)
    return None if None in parts else [part for part in parts if part is not None]
