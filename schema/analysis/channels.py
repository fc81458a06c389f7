"""Which channels go together: those that can only be removed from several tensors at once.

Each filter of a convolution or dense layer starts a channel. The axis maps carry it on, until
another such layer sums over it. Channels that meet, as in a residual sum, become one.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import has_dynamic_dims, ports_in, stored_constant
from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.operation import Role, shapes_of
from atrous.schema.layers.reshaping import extents
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array, Dimensions

_FOREIGN = 0  # the number of every channel that no filter makes


class Numbered(NamedTuple):
    """A tensor's axis of channels, and the number of the channel at each position of it."""

    axis: int
    numbers: Array


@dataclass(frozen=True, eq=False)
class ChannelGroup:
    """Channels that pass through the same tensors. Any of them may go, if one stays."""

    numbers: Array
    ports: tuple[Port, ...]  # in execution order
    producers: tuple[LayerId, ...]  # the layers whose filters make them
    consumers: tuple[LayerId, ...]  # those whose filters sum over them


@dataclass(frozen=True)
class Channels:
    """A network's channels."""

    tensors: Mapping[Port, Numbered]
    features: Mapping[LayerId, Array]  # the channel at each position of a consumer's depth
    groups: tuple[ChannelGroup, ...]  # of the channels that can be removed
    held_by: Mapping[int, LayerId]  # for others, a layer that needs them all


def find_channels(network: Network) -> Channels:
    """The channels of a network, and the groups in which they can be removed."""
    tracer = _Tracer(network)
    for layer in network.order:
        tracer.visit(layer)
    return tracer.result()


def mixes_channels(network: Network, layer: Layer) -> bool:
    """Whether a layer has stored filters, each of which reads all the channels of its input."""
    op, x = layer.op, network.info(layer.input(0))
    if not (isinstance(op, Weighted) and x and network.resolved(layer.id)):
        return False
    is_stored = all(stored_constant(network, port) for port in ports_in(layer, Role.WEIGHT))
    return is_stored and op.group_count(x.shape) == 1 and op.category is not Category.DEPTHWISE


def maps_of(resolved: Resolved) -> list[AxisMap]:
    """The axis maps of a layer."""
    return resolved.op.axis_maps(shapes_of(resolved.inputs), shapes_of(resolved.outputs))


class _Tracer:
    """Numbers the channels in one walk, and unites those that meet."""

    def __init__(self, network: Network) -> None:
        self._network, self._is_dynamic = network, has_dynamic_dims(network, first_axis=1)
        self._tensors: dict[Port, Numbered] = {}
        self._features: dict[LayerId, Array] = {}
        self._parents = [_FOREIGN]
        self._held: list[tuple[Array, LayerId]] = []

    def visit(self, layer: Layer) -> None:
        ports = enumerate(layer.inputs)
        given = {slot: self._tensors[port] for slot, port in ports if port in self._tensors}
        resolved = self._network.resolved(layer.id)
        if resolved and mixes_channels(self._network, layer):
            is_followed = self._mix(layer, resolved, given.get(0))
        elif resolved and given and layer.outputs:
            is_followed = self._carry(layer, resolved, given)
        else:
            is_followed = False
        if not is_followed:
            self._held += ((each.numbers, layer.id) for each in given.values())

    def result(self) -> Channels:
        roots = np.array([self._root(number) for number in range(len(self._parents))])
        tensors = {port: Numbered(axis, roots[old]) for port, (axis, old) in self._tensors.items()}
        features = {key: roots[old] for key, old in self._features.items()}
        held_by = {each: key for old, key in self._held[::-1] for each in roots[old].tolist()}
        places = defaultdict(list)
        for port, (_, numbers) in tensors.items():
            distinct, counts = np.unique(numbers, return_counts=True)
            for number, count in zip(distinct.tolist(), counts.tolist(), strict=True):
                if number != _FOREIGN and number not in held_by:
                    places[number].append((port, count))
        alike = defaultdict(list)
        for number, found in places.items():
            alike[tuple(found)].append(number)
        groups = [self._group(numbers, [port for port, _ in at]) for at, numbers in alike.items()]
        return Channels(tensors, features, tuple(groups), held_by)

    def _group(self, numbers: list[int], ports: list[Port]) -> ChannelGroup:
        network = self._network
        producers = (each.layer for each in ports if mixes_channels(network, network[each.layer]))
        readers = (use.layer for port in ports for use in network.readers(port))
        consumers = (each for each in readers if each in self._features)
        return ChannelGroup(np.array(numbers), tuple(ports), tuple(producers), tuple(consumers))

    def _mix(self, layer: Layer, resolved: Resolved, given: Numbered | None) -> bool:
        assert isinstance(resolved.op, Weighted)
        shape = resolved.outputs[0].shape
        axis = resolved.op.channel_axis % len(shape)
        self._tensors[layer.port()] = Numbered(axis, self._fresh(shape[axis]))
        maps = maps_of(resolved) if given else ()
        summed = [e.source for e in maps if e.slot == 0 and e.effect is Effect.CONTRACTED]
        if given is None or given.axis not in summed:
            return False
        x = shapes_of(resolved.inputs)[0]
        self._features[layer.id] = _merged(given, x, summed)
        return True

    def _carry(self, layer: Layer, resolved: Resolved, given: Mapping[int, Numbered]) -> bool:
        """Number the outputs of a layer that passes channels on. False if it does not."""
        op, maps = resolved.op, maps_of(resolved)
        if op.category is Category.SHAPE and not maps and op.index_outputs:
            return True  # it reads the sizes alone
        if any(op.slot(slot).role is not Role.DATA for slot in given):
            return False
        own = [e for e in maps if e.slot in given and e.source == given[e.slot].axis]
        if any(each.target is None for each in own):
            return False
        targets = {(each.output, each.target) for each in own}
        if {each.slot for each in own} != given.keys() or len(targets) != len(dict(targets)):
            return False
        found: list[tuple[AxisMap, Array]] = []
        for each in maps:
            if (each.output, each.target) not in targets:
                continue
            if each in own:
                numbers = self._through(layer, resolved, each, given[each.slot])
            elif each.effect is Effect.RESHAPED:
                continue  # an axis that is merged with the channels
            else:
                numbers = self._beside(layer, resolved, each)
            if numbers is None:
                return False
            found.append((each, numbers))
        for output, axis in sorted(targets):
            assert axis is not None
            parts = [numbers for each, numbers in found if each.output == output]
            self._tensors[layer.port(output)] = Numbered(axis, self._joined(parts))
        return True

    def _through(
        self, layer: Layer, resolved: Resolved, axis: AxisMap, given: Numbered
    ) -> Array | None:
        """The channel that an input brings to each position of the output, or -1; None if mixed."""
        assert axis.target is not None
        old, new = shapes_of(resolved.inputs)[axis.slot], resolved.outputs[axis.output].shape
        size, op = new[axis.target], resolved.op
        # Computed sizes would have to give way to numbers.
        if self._is_dynamic and op.moves_data and len(new) > 2 and ports_in(layer, Role.DYNAMIC):
            return None
        match axis.effect:
            case Effect.KEPT:
                return given.numbers
            case Effect.REPEATED if len(given.numbers) == 1:
                self._held.append((given.numbers, layer.id))
                return np.full(size, -1)
            case Effect.GROUPED if axis.span == 1:
                return given.numbers.repeat(size // len(given.numbers))
            case Effect.PIECE:
                return _shifted(given.numbers, axis.offset, size)
            case Effect.SHIFTED if isinstance(op, Slicing) and axis.step == 1:
                is_plain = op.parts(old) and not self._is_dynamic
                return _shifted(given.numbers, axis.offset, size) if is_plain else None
            case Effect.SHIFTED if isinstance(op, Pad) and op.mode is PadMode.CONSTANT:
                is_plain = min(op.pairs[axis.source]) >= 0
                return _shifted(given.numbers, axis.offset, size) if is_plain else None
            case Effect.RESHAPED:
                low, high = extents(new)[axis.target]
                run = [at for at, (a, b) in enumerate(extents(old)) if low <= a and b <= high]
                is_merged = given.axis in run and math.prod(old[at] for at in run) == size
                return _merged(given, old, run) if is_merged else None
        return None

    def _beside(self, layer: Layer, resolved: Resolved, axis: AxisMap) -> Array | None:
        """The same for an input that has no channels of ours on that axis."""
        assert axis.target is not None
        size = resolved.outputs[axis.output].shape[axis.target]
        length = shapes_of(resolved.inputs)[axis.slot][axis.source]
        is_stored = stored_constant(self._network, layer.input(axis.slot))
        if axis.effect is Effect.PIECE:
            return _shifted(np.full(length, _FOREIGN), axis.offset, size)
        if length == 1 or (is_stored and axis.effect is Effect.KEPT):
            return np.full(size, -1)
        return None

    def _joined(self, parts: list[Array]) -> Array:
        """One channel for each position, into which all that meet there are united."""
        joined = parts[0].copy()
        for part in parts[1:]:
            both = (joined >= 0) & (part >= 0)
            for pair in zip(joined[both].tolist(), part[both].tolist(), strict=True):
                first, second = sorted(map(self._root, pair))
                self._parents[second] = first
            joined = np.maximum(joined, part)
        joined[joined < 0] = self._fresh(int((joined < 0).sum()))
        return joined

    def _fresh(self, count: int) -> Array:
        numbers = np.arange(count) + len(self._parents)
        self._parents += numbers.tolist()
        return numbers

    def _root(self, number: int) -> int:
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number


def _shifted(numbers: Array, offset: int, size: int) -> Array:
    at = np.arange(size) + offset
    return np.where((at >= 0) & (at < len(numbers)), numbers.take(at, mode="clip"), -1)


def _merged(given: Numbered, shape: Dimensions, axes: list[int]) -> Array:
    """The channel at each position of the axis that these neighbouring axes are flattened to."""
    before = math.prod(shape[axis] for axis in axes if axis < given.axis)
    after = math.prod(shape[axis] for axis in axes if axis > given.axis)
    return np.tile(given.numbers.repeat(after), before)
