"""The receptive field and output stride of each layer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakKeyDictionary

from atrous.schema.analysis.axis_mapping import Axis, all_links, covered_axes, image_axes, window_of
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.tensors import format_shape


@dataclass(frozen=True)
class ReceptiveField:
    """In pixels of the network's input, for each spatial axis. Padding counts as input."""

    size: tuple[int, ...]  # how much of the input one output element depends on
    stride: tuple[float, ...] | None  # between neighbouring outputs; None after a global pool

    def __str__(self) -> str:
        if self.stride is None:
            return f"{format_shape(self.size)}, the whole image"
        strides = dict.fromkeys(f"{each:.3g}" for each in self.stride)
        return f"{format_shape(self.size)}, stride {'×'.join(strides)}"


class _Reach(NamedTuple):
    size: Fraction | int = 1
    jump: Fraction | int = 1  # 0 where all positions hold the same
    rank: int = 0  # which spatial axis it is


_latest: WeakKeyDictionary[Network, Mapping[LayerId, ReceptiveField]] = WeakKeyDictionary()


def receptive_fields(network: Network) -> Mapping[LayerId, ReceptiveField]:
    """From the first convolution or pool on, for as long as a tensor's positions can be traced."""
    if (fields := _latest.get(network)) is None:
        fields = _trace(network)
        _latest.clear()  # a history keeps every network alive
        _latest[network] = fields
    return fields


def _trace(network: Network) -> dict[LayerId, ReceptiveField]:
    reaches: dict[Axis, _Reach] = {}
    fields: dict[LayerId, ReceptiveField] = {}
    for layer_id, resolved in network.analysis.resolved.items():
        layer = network[layer_id]
        if not (layer.inputs and layer.outputs):
            continue
        given = (fields.get(port.layer) for port in ports_in(layer, Role.DATA))
        whole = next((each for each in given if each and each.stride is None), None)
        own = dict(_scaled(layer, resolved, reaches, whole))
        if not isinstance(layer.op, Sliding | Resize):
            for source, target in all_links(network, layer):
                if source in reaches:
                    own[target] = _joined(reaches[source], own.get(target))
            if whole:  # a gate from a global pool widens the field of the map that it scales
                own = {axis: _joined(_across(whole, each.rank), each) for axis, each in own.items()}
        reaches.update(own)
        first = sorted((each for axis, each in own.items() if not axis.port.output), key=_rank)
        if first:
            jumps = tuple(float(each.jump) for each in first)
            sizes = tuple(math.ceil(each.size) for each in first)
            fields[layer_id] = ReceptiveField(sizes, jumps if any(jumps) else None)
        elif whole:
            fields[layer_id] = whole
    return fields


def _across(whole: ReceptiveField, rank: int) -> _Reach:
    return _Reach(whole.size[min(rank, len(whole.size) - 1)], 0, rank)


def _rank(reach: _Reach) -> int:
    return reach.rank


def _joined(new: _Reach, old: _Reach | None) -> _Reach:
    if old is None:
        return new
    return _Reach(max(old.size, new.size), old.jump or new.jump, old.rank)


def _scaled(
    layer: Layer, resolved: Resolved, reaches: Mapping[Axis, _Reach], whole: ReceptiveField | None
) -> Iterator[tuple[Axis, _Reach]]:
    for rank, (source, target, taps, step) in enumerate(_steps(layer, resolved)):
        reach = reaches.get(source)
        if reach is None and whole and isinstance(layer.op, Sliding | Resize):
            reach = _across(whole, rank)
        elif reach is None and not isinstance(layer.op, Resize | Reducing | Slicing):
            reach = _Reach(rank=rank)
        if reach:
            if isinstance(layer.op, Reducing) and not layer.op.keep_dims:
                target = Axis(target.port, -1 - rank)  # the axis is gone, but its reach is shown
            yield (
                target,
                _Reach(reach.size + (taps - 1) * reach.jump, reach.jump * step, reach.rank),
            )


def _steps(layer: Layer, resolved: Resolved) -> list[tuple[Axis, Axis, int, Fraction | int]]:
    """For each axis that it resamples: how many inputs an output spans, and their distance."""
    op, x, port = resolved.op, resolved.inputs[0] if resolved.inputs else None, layer.inputs[0]
    if x is None or port is None:
        return []
    moves: dict[int, tuple[int, Fraction | int]] = {}
    match op:
        case Sliding():
            axes = (source.number for source, _ in image_axes(layer, op))
            facts = zip(
                axes, window_of(resolved).span, op.stride, covered_axes(resolved), strict=True
            )
            for axis, span, stride, covered in facts:
                if isinstance(op, TransposeConvolution2d):
                    moves[axis] = -(-span // stride), Fraction(1, stride)
                else:
                    moves[axis] = span, 0 if covered else stride
        case Resize():
            taps = {Interpolation.NEAREST: 1, Interpolation.BILINEAR: 2}.get(op.method, 4)
            for (source, _), size in zip(image_axes(layer, op), op.size, strict=True):
                old = x.shape[source.number]
                inset = op.coordinates is Coordinates.ALIGN_CORNERS and min(old, size) > 1
                moves[source.number] = (
                    1 if old == size else taps,
                    Fraction(old - inset, size - inset),
                )
        case SpaceToBatchNd() | BatchToSpaceNd() | SpaceToDepth() | DepthToSpace():
            blocks = op.block if isinstance(op.block, tuple) else (op.block, op.block)
            shrinks = isinstance(op, SpaceToBatchNd | SpaceToDepth)
            for axis, block in zip(op.layout.sizes((0, 1, 2, 3))[1], blocks, strict=True):
                taps = block if isinstance(op, SpaceToDepth) else 1
                moves[axis] = taps, block if shrinks else Fraction(1, block)
        case Reducing():
            moves = {axis: (x.shape[axis], 0) for axis in op.axes}
        case Slicing() if x.rank == resolved.outputs[0].rank:
            parts = enumerate(op.subscript(x.shape))
            steps = {axis: part.step or 1 for axis, part in parts if isinstance(part, slice)}
            moves = {axis: (1, abs(step)) for axis, step in steps.items() if step != 1}
    return [(Axis(port, axis), Axis(layer.port(), axis), *moves[axis]) for axis in moves]
