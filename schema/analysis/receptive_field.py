"""The receptive field and output stride of each layer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakKeyDictionary

from atrous.schema.analysis.axis_mapping import Axis, AxisEdge, aligned_axes, spatial_edges
from atrous.schema.analysis.layout import layout_of
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.operation import Role
from atrous.schema.tensors import format_shape


@dataclass(frozen=True)
class ReceptiveField:
    """What a layer sees of the network's input, in pixels on each axis. Padding counts too."""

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


_RESAMPLING = (
    Effect.WINDOW, Effect.UPSAMPLED, Effect.INTERPOLATED, Effect.INTERLEAVED, Effect.REDUCED
)  # fmt: skip
_latest: WeakKeyDictionary[Network, Mapping[LayerId, ReceptiveField]] = WeakKeyDictionary()


def receptive_fields(network: Network) -> Mapping[LayerId, ReceptiveField]:
    """Each layer's field, from the first convolution or pool on, while positions can be traced."""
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
        edges = spatial_edges(layer, resolved)
        own = dict(_resampled(layer, edges, reaches, whole))
        if not (own and layout_of(layer)):
            for source, target in aligned_axes(network, layer, edges):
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


def _resampled(
    layer: Layer,
    edges: list[AxisEdge],
    reaches: Mapping[Axis, _Reach],
    whole: ReceptiveField | None,
) -> Iterator[tuple[Axis, _Reach]]:
    """The reach of each axis that the layer resamples. One with a layout knows it to be spatial."""
    resampling = (
        each
        for each in edges
        if each.map.effect in _RESAMPLING
        or (each.map.effect is Effect.SHIFTED and each.map.step != 1)
    )
    for rank, (source, target, how, _) in enumerate(resampling):
        reach = reaches.get(source)
        if reach is None and layout_of(layer):
            first = None if how.effect is Effect.INTERPOLATED else _Reach(rank=rank)
            reach = _across(whole, rank) if whole else first
        if reach:
            step = how.step if how.step > 0 else -how.step
            size, jump = reach.size + (how.span - 1) * reach.jump, reach.jump * step
            # An axis that is gone still has its reach shown.
            yield target or Axis(layer.port(), -1 - rank), _Reach(size, jump, reach.rank)
