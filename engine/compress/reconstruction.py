"""Refitting a changed network's layers in order, each to the results of the original's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tensors import tensor_info
from atrous.engine.compress.frontier import Frontier
from atrous.engine.compress.lockstep import Lockstep, Track
from atrous.engine.compress.low_rank import Spectrum
from atrous.engine.compress.patches import Patches
from atrous.engine.compress.regression import Targets, activity, regress
from atrous.engine.inputs import is_picture
from atrous.engine.program import Progress
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.prune.branches import sum_after
from atrous.schema.passes.prune.rank import kernel_to_factor
from atrous.schema.passes.quantize.weights import Filters, has_filters, read_filters, write_filters
from atrous.schema.tensors import FLOAT32, Array

_ROWS_PER_FEATURE = 48
_FEWEST_ROWS, _MOST_ROWS = 4096, 20480
_MOST_ELEMENTS = 2**26  # of one layer's patches
_MOST_INPUT_BYTES = 2**29
_UNCHANGED = 1e-9  # a share of the results' energy that is only rounding
_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Changes:
    """What is known of how a network was made from its original."""

    kept: Mapping[LayerId, Array] = field(default_factory=dict)  # the original filters that stay
    ranks: Mapping[LayerId, int] = field(default_factory=dict)  # that the weights must come to


def bound(network: Network, samples: Samples) -> Network:
    """The network with the first sample's sizes for its dynamic dimensions."""
    first = samples.read(network, samples.names[0])
    return bind_to_shapes(network, [array.shape for array in first.inputs])


def alike(network: Network, samples: Samples, progress: Progress) -> Samples:
    """Those samples that have a bound network's shapes, as far as memory allows."""
    infos = [tensor_info(network, layer.port()) for layer in network.input_layers]
    most = max(_MOST_INPUT_BYTES // max(sum(info.nbytes for info in infos), 1), 8)
    stream = samples.only(samples.names[:most]).stream(network, progress, skipped={})
    shapes = [info.shape for info in infos]
    return samples.only(each.name for each in stream if [x.shape for x in each.inputs] == shapes)


def patches_for(network: Network, layer_id: LayerId, samples: int, share: float = 1) -> Patches:
    """Enough of a layer's positions to fit its filters, or a share of that."""
    layer, resolved = network[layer_id], network.analysis.resolved[layer_id]
    (x, weights), op = resolved.inputs[:2], layer.op
    assert isinstance(op, Weighted)
    assert x
    assert weights
    features = weights.size // weights.shape[op.filter_axis]
    rows = int(np.clip(_ROWS_PER_FEATURE * features, _FEWEST_ROWS, _MOST_ROWS))
    rows = min(rows, _MOST_ELEMENTS // (op.group_count(x.shape) * features))
    return Patches(resolved, samples, max(1, int(rows * share) // samples))


def clamp_after(network: Network, port: Port) -> tuple[float, float]:
    """The bounds of the ReLU that alone reads a tensor; infinite if there is none."""
    reader = only_reader(network, port)
    clamp = reader.op.clamp if reader and isinstance(reader.op, Activation) else None
    return clamp or _UNBOUNDED


def reconstruct(
    network: Network,
    original: Network,
    fit: Samples,
    aside: Samples,
    changes: Changes,
    progress: Progress,
) -> dict[LayerId, Filters]:
    """New filters for those layers of a float network that they bring nearer to the original.

    A layer takes part if the original has it too, with a map of the same size.
    """
    network, original = bound(network, fit), bound(original, fit)
    fit, aside = alike(network, fit, progress), alike(network, aside, progress)
    fitter = _Fitter(network, original, changes)
    layer_ids, found = fitter.layers(), dict[LayerId, Filters]()
    views = _views(fit, aside or fit)
    is_aside = np.array([judges for _, _, judges in views])
    done = 0

    def waiting() -> None:
        progress(done, len(layer_ids), "Refitting layers")

    graphs = ((original, original), (network, fitter.builder))
    lockstep = Lockstep([Track(n, graph, _inputs(n, fit, views)) for n, graph in graphs], waiting)
    for layer_id in layer_ids:
        waiting()
        frontiers = lockstep.at(layer_id)
        if filters := fitter.fit(layer_id, *frontiers, is_aside=is_aside[: lockstep.count]):
            found[layer_id] = filters
            write_filters(fitter.builder, layer_id, filters)
        done += 1
    return found


def _views(fit: Samples, aside: Samples) -> list[tuple[str, bool, bool]]:
    """Each sample's name, whether it is mirrored, and whether it judges.

    The first few always hold some that are fitted and some that judge.
    """
    fitted = [(name, False, False) for name in fit.names]
    fitted += [(name, True, False) for name in fit.names if is_picture(name)]
    judging = [(name, False, True) for name in aside.names]
    placed = [(at / len(part), each) for part in (fitted, judging) for at, each in enumerate(part)]
    return [each for _, each in sorted(placed)]


def _inputs(
    network: Network, samples: Samples, views: Sequence[tuple[str, bool, bool]]
) -> list[list[Array]]:
    read = {name: samples.read(network, name).inputs for name in {name for name, _, _ in views}}
    return [[_mirrored(x) if flip else x for x in read[name]] for name, flip, _ in views]


def _mirrored(picture: Array) -> Array:
    has_channels_last = picture.ndim > 2 and picture.shape[-1] <= 4
    return np.flip(picture, -1 - has_channels_last)


class _Fitter:
    """Poses and solves each layer's regression."""

    def __init__(self, network: Network, original: Network, changes: Changes) -> None:
        self._network, self._original, self._changes = network, original, changes
        self.builder = Builder(network)
        self._places = {layer.id: at for at, layer in enumerate(original.order)}
        self._own_places = {layer.id: at for at, layer in enumerate(network.order)}

    def layers(self) -> list[LayerId]:
        """The layers that can be refitted, in order."""
        return [
            layer.id
            for layer in self._original.order
            if layer.id in self._network.layers
            and has_filters(self._network, layer.id)
            and has_filters(self._original, layer.id)
            and _positions(self._network, layer.id) == _positions(self._original, layer.id)
        ]

    def fit(
        self, layer_id: LayerId, exact: Frontier, changed: Frontier, *, is_aside: Array
    ) -> Filters | None:
        """The layer's new filters, or None if it should keep its own."""
        if changed.has_run(layer_id) or exact.has_run(layer_id):
            return None  # an edit has put it before a layer that it followed
        source, start = self._network[layer_id].inputs[0], read_filters(self.builder, layer_id)
        assert source
        patches = patches_for(self._network, layer_id, len(is_aside))
        order = np.argsort(is_aside, kind="stable")
        cut = int((~is_aside).sum()) * patches.rows

        def picked(frontier: Frontier, port: Port) -> list[Array]:
            held = frontier.values(port)
            return [held[at] for at in order]

        def results(frontier: Frontier, network: Network, port: Port) -> Array:
            return patches.results(picked(frontier, port), _channel_axis(network, layer_id))

        x = patches.gather(picked(changed, source), tensor_info(self._network, source))
        y = results(exact, self._original, Port(layer_id))
        kept = self._kept(layer_id, y, x, start)
        if kept is None:
            return None
        y, (shortcuts, clamp) = y[:, kept], self._after(layer_id)
        beside = np.zeros((), FLOAT32)
        if shortcuts:  # the layer also makes up for what the other side of the sum has lost
            beside = _grouped(results(changed, self._network, shortcuts[1]), len(x))
            y += results(exact, self._original, shortcuts[0])[:, kept]
        plain = _grouped(y, len(x)) - beside
        low, high = (np.asarray(each - beside, FLOAT32) for each in clamp)
        targets = Targets(x, plain.clip(low, high), low, high)
        fit, aside = targets.rows(slice(cut)), targets.rows(slice(cut, None))
        best = start
        if aside.error(start) > _UNCHANGED * np.square(aside.y).mean():
            best = regress(start, fit, aside, plain[:, :cut])
        if layer_id in self._changes.ranks and (kernel := kernel_to_factor(self.builder, layer_id)):
            spectrum = Spectrum(best, kernel, fit.x[0], activity(plain, low, high)[0])
            best = spectrum.fitted(self._changes.ranks[layer_id], targets, cut, plain[:, :cut])
        return None if best is start else best

    def _kept(self, layer_id: LayerId, y: Array, x: Array, start: Filters) -> Array | None:
        """The original filter that each filter stands for: failing knowledge, the most alike."""
        if layer_id in self._changes.kept:
            return self._changes.kept[layer_id]
        if start.bias.size >= y.shape[1]:
            return np.arange(y.shape[1]) if start.bias.size == y.shape[1] else None
        now = (x @ start.weights.mT).transpose(1, 0, 2).reshape(len(y), -1)
        centred = y - y.mean(0)
        likeness = now.T @ centred / (np.linalg.norm(centred, axis=0) + 1e-20)
        return np.asarray(likeness.argmax(1))

    def _after(self, layer_id: LayerId) -> tuple[tuple[Port, Port] | None, tuple[float, float]]:
        """What each network adds to the layer's result, if it is ready; and the clamp after."""
        networks, port = (self._original, self._network), Port(layer_id)
        old, new = (sum_after(each, port) for each in networks)
        shortcuts = None
        if old and new and old.layer == new.layer:
            pairs = ((self._places, old), (self._own_places, new))
            if all(places[each.other.layer] < places[layer_id] for places, each in pairs):
                shortcuts, port = (old.other, new.other), Port(old.layer)
        was, now = (clamp_after(each, port) for each in networks)
        return shortcuts, was if was == now else _UNBOUNDED


def _channel_axis(network: Network, layer_id: LayerId) -> int:
    op = network[layer_id].op
    assert isinstance(op, Weighted)
    return op.channel_axis


def _positions(network: Network, layer_id: LayerId) -> list[int]:
    """The shape of a layer's output without its channels."""
    shape = list(tensor_info(network, Port(layer_id)).shape)
    del shape[_channel_axis(network, layer_id)]
    return shape


def _grouped(results: Array, groups: int) -> Array:
    return results.reshape(len(results), groups, -1).transpose(1, 0, 2)
