"""Following the axes of tensors through a network, by the axis maps of its layers."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from atrous.schema.analysis.layout import layout_of
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.geometry import Sliding, Window
from atrous.schema.layers.operation import Role, shapes_of
from atrous.schema.layers.reshaping import Reshaping, extents
from atrous.schema.tensors import Dimensions

MERGE_REACH = 48  # layers between a reshape and the one that undoes it


class Axis(NamedTuple):
    """An axis of one of a network's tensors."""

    port: Port
    number: int


class AxisEdge(NamedTuple):
    """An axis map, between the tensors that a layer reads and writes."""

    source: Axis
    target: Axis | None
    map: AxisMap
    is_aligned: bool  # neighbours are as far apart in the target as in the source


def axis_edges(layer: Layer, resolved: Resolved, role: Role = Role.DATA) -> list[AxisEdge]:
    """What a layer does to the axes of its inputs of this role."""
    op, edges = resolved.op, []
    inputs, outputs = shapes_of(resolved.inputs), shapes_of(resolved.outputs)
    for each in op.axis_maps(inputs, outputs):
        port = layer.input(each.slot)
        if port is None or op.slot(each.slot).role is not role:
            continue
        target, is_aligned = None, False
        if each.target is not None:
            target = Axis(layer.port(each.output), each.target)
            if each.effect in (Effect.MIXED, Effect.INTERPOLATED):
                is_aligned = inputs[each.slot][each.source] == outputs[each.output][each.target]
            elif each.effect in (Effect.KEPT, Effect.SHIFTED, Effect.WINDOW):
                is_aligned = each.step == 1
        edges.append(AxisEdge(Axis(port, each.source), target, each, is_aligned))
    return edges


def spatial_edges(layer: Layer, resolved: Resolved) -> list[AxisEdge]:
    """The edges along which an image's positions can be followed.

    They cannot through a product of two computed tensors, which relates positions to each other.
    """
    edges = axis_edges(layer, resolved)
    relates = any(each.map.slot and each.map.effect is Effect.CONTRACTED for each in edges)
    return [] if relates else edges


def aligned_axes(network: Network, layer: Layer, edges: list[AxisEdge]) -> list[tuple[Axis, Axis]]:
    """The ends of those of a layer's edges that are aligned, and the axes that it unmerges.

    A group normalization, for one, flattens the image and then restores it.
    """
    direct = [(each.source, each.target) for each in edges if each.is_aligned and each.target]
    if not isinstance(layer.op, Reshaping):
        return direct
    shape = network.analysis.tensors[layer.port()].shape
    missing = {axis for axis, size in enumerate(shape) if size > 1} - {b.number for _, b in direct}
    for port, old, merged in _reshapes_before(network, layer) if len(missing) > 1 else ():
        pairs = [pair for pair in _restored(old, merged, shape) if pair[1] in missing]
        if pairs:
            return direct + [(Axis(port, was), Axis(layer.port(), now)) for was, now in pairs]
    return direct


def window_of(resolved: Resolved) -> Window:
    """The window of a convolution or pool."""
    assert isinstance(resolved.op, Sliding)
    return resolved.op.window(*shapes_of(resolved.inputs[:2]))


def covered_axes(resolved: Resolved) -> list[bool]:
    """For each spatial axis of a convolution or pool: does one window reduce all of it?"""
    assert isinstance(resolved.op, Sliding)
    maps = resolved.op.axis_maps(shapes_of(resolved.inputs), shapes_of(resolved.outputs))
    return [maps[axis].effect is Effect.REDUCED for axis in resolved.op.layout.spatial_axes]


def image_axes(layer: Layer) -> list[tuple[Axis, Axis]]:
    """Each spatial axis of the input of a layer that has a layout, with that of its output."""
    source, layout = layer.input(0), layout_of(layer)
    assert source
    assert layout
    return [(Axis(source, axis), Axis(layer.port(), axis)) for axis in layout.spatial_axes]


def runs_of(shape: Dimensions, extent: tuple[int, int]) -> list[dict[int, int]]:
    """The runs of several axes that hold just this extent, longest first, as sizes by axis."""
    spans = extents(shape)
    runs = [
        {axis: shape[axis] for axis in range(first, last + 1)}
        for first, last in itertools.combinations(range(len(shape)), 2)
        if (spans[first][0], spans[last][1]) == extent
    ]
    return sorted(runs, key=len, reverse=True)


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
