"""The ways in which a network can lose MACs, and what each does to its results."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tensors import tensor_info
from atrous.engine.compress.fidelity import Fidelity
from atrous.engine.compress.lockstep import Lockstep, Track
from atrous.engine.compress.low_rank import Spectrum
from atrous.engine.compress.pruning.budget import Effect, Option, Size
from atrous.engine.compress.pruning.importance import Reading, removal_order
from atrous.engine.compress.reconstruction import alike, clamp_after, patches_for
from atrous.engine.compress.regression import activity
from atrous.engine.program import Progress
from atrous.schema.analysis.axis_mapping import window_of
from atrous.schema.analysis.channels import ChannelGroup, Channels
from atrous.schema.analysis.summary import total_macs
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.passes.prune.branches import branch_layers
from atrous.schema.passes.prune.rank import kernel_to_factor
from atrous.schema.passes.quantize.weights import Filters, has_filters, read_filters, with_filters
from atrous.schema.tensors import Array

_PROBED_ERROR = 0.04  # of its consumers' variance: where an option is tried on the whole network
_HOPELESS_ERROR = 0.25  # a factoring that starts to save only here is not tried
_LEAST_GAIN = 0.85  # of a layer's MACs, that its factors may have: a layer more has its own cost
_LEAST_SHARE = 0.002  # of the network's MACs, in a layer that is worth factoring
_FEWEST_LEFT = 1 / 8  # of a group's channels, or a layer's rank
_PROBING_MACS = 6e11  # for all probes together
_FEWEST_PROBED = 8


@dataclass(frozen=True, eq=False)
class FewerChannels(Option):
    """Removes the first of a group's channels, in this order."""

    order: Array


@dataclass(frozen=True, eq=False)
class LowerRank(Option):
    """Factors a layer. The amounts count down from its full rank."""

    layer: LayerId


@dataclass(frozen=True, eq=False)
class NoBranch(Option):
    """Removes the residual branch that ends in this layer."""

    layer: LayerId


# An option with the errors of the layers that it changes; a step; and the filters at that step.
_Draft = tuple[Option, int, dict[LayerId, Filters]]


class Survey:
    """The statistics of a float network's layers on some samples, and the options that follow."""

    def __init__(
        self, network: Network, channels: Channels, samples: Samples, progress: Progress
    ) -> None:
        self._network, self._channels, self._progress = network, channels, progress
        self._samples = samples
        self._readings: defaultdict[ChannelGroup, dict[LayerId, Reading]] = defaultdict(dict)
        self._spectra: dict[LayerId, Spectrum] = {}

    @cached_property
    def sizes(self) -> dict[LayerId, Size]:
        """The size of each layer with stored filters."""
        network = self._network
        return {key: size_of(network, key) for key in network.layers if has_filters(network, key)}

    def orders(self, groups: Collection[ChannelGroup]) -> list[Array]:
        """Each group's channels, the one that matters least first."""
        self._measure(groups, ())
        return [each.numbers[removal_order([*self._readings[each].values()])[0]] for each in groups]

    def options(
        self, layer_ids: Collection[LayerId], multiple: int, aside: Samples, *, keep_layers: bool
    ) -> list[Option]:
        """The options for these layers, each tried once on the samples set aside."""
        network, total = self._network, total_macs(self._network)
        groups = [
            group
            for group in self._channels.groups
            if len(group.numbers) > multiple and group.consumers and group.producers
            if any(port.layer in layer_ids for port in group.ports)
        ]
        chosen = [] if keep_layers else [key for key in self.sizes if key in layer_ids]
        factored = [
            key
            for key in chosen
            if kernel_to_factor(network, key)
            and network.analysis.resolved[key].macs >= _LEAST_SHARE * total
        ]
        ends = [key for key in chosen if self._is_removable(key, layer_ids)]
        self._measure(groups, factored)
        count = len(groups) + len(factored) + len(ends)
        probed = max(_FEWEST_PROBED, int(_PROBING_MACS / max(total * count, 1)))
        done = 0

        def progress(_done: int, _total: int, _doing: str) -> None:
            self._progress(done, count, "Trying each layer")

        def drafts() -> Iterator[_Draft | None]:
            yield from (self._fewer_channels(group, multiple) for group in groups)
            yield from (self._lower_rank(key, multiple) for key in factored)
            yield from map(self._no_branch, ends)

        some = alike(network, aside.only(aside.names[:probed]), progress) or self._samples
        fidelity, found = Fidelity(network, some, progress), []
        for draft in drafts():
            done += 1
            if draft:
                option, step, filters = draft
                noise = fidelity.noise(with_filters(network, filters), "")
                errors = option.errors + 1e-9 * option.amounts  # so that none is zero
                found.append(replace(option, errors=errors * min(noise, 1e6) / errors[step]))
        return found

    def _is_removable(self, end: LayerId, layer_ids: Collection[LayerId]) -> bool:
        network, branch = self._network, branch_layers(self._network, Port(end))
        computing = [key for key in branch if network.analysis.resolved[key].macs]
        return bool(branch) and all(key in self.sizes and key in layer_ids for key in computing)

    def _measure(self, groups: Collection[ChannelGroup], whole: Collection[LayerId]) -> None:
        """Find how these groups are read, and the spectra of these layers."""
        network, read = self._network, defaultdict(list)
        for group in groups:
            for key in group.consumers:
                read[key].append(group)
        layers = [each for each in network.order if each.id in read or each.id in whole]
        done = 0

        def waiting() -> None:
            self._progress(done, len(layers), "Measuring channels")

        inputs = [
            each.inputs for each in alike(network, self._samples, self._progress).stream(network)
        ]
        lockstep = Lockstep([Track(network, network, inputs)], waiting)
        for layer in layers:
            [frontier], source = lockstep.at(layer.id), layer.inputs[0]
            assert source
            patches = patches_for(network, layer.id, lockstep.count, share=0.4)
            x = patches.gather(frontier.values(source), tensor_info(network, source))
            filters = read_filters(network, layer.id)
            y = (x @ filters.weights.mT).transpose(1, 0, 2).reshape(x.shape[1], -1)
            y += filters.bias.ravel()
            if not np.isfinite(y).all():
                raise network.error(layer.id, "its results hold a NaN or an infinity")
            weights = activity(y, *clamp_after(network, layer.port()))
            weights /= np.sqrt((y.var(0) * weights**2).sum()) or 1
            if layer.id in whole and (kernel := kernel_to_factor(network, layer.id)):
                self._spectra[layer.id] = Spectrum(filters, kernel, x[0], weights)
            for group in read[layer.id]:
                columns = self._columns(group, layer.id)
                scaled = filters.weights[0] * weights[:, None]
                self._readings[group][layer.id] = Reading.of(x[0], scaled, columns)
            done += 1

    def _columns(self, group: ChannelGroup, layer_id: LayerId) -> Array:
        depth = self._channels.features[layer_id]
        numbers = np.tile(depth, self.sizes[layer_id].features // len(depth))
        columns = np.flatnonzero(np.isin(numbers, group.numbers))
        by_channel = columns[np.argsort(numbers[columns], kind="stable")]
        return by_channel.reshape(len(group.numbers), -1).T

    def _fewer_channels(self, group: ChannelGroup, multiple: int) -> _Draft | None:
        readings = self._readings[group]
        order, errors = removal_order([*readings.values()])
        amounts = _amounts(len(order), multiple, len(order))
        errors = np.concatenate(([0], errors))[amounts]
        made = {
            port.layer: int((self._channels.tensors[port].numbers == group.numbers[0]).sum())
            for port in group.ports
            if port.layer in self.sizes
        }
        read = {key: len(each.columns) for key, each in readings.items()}
        effects = [Effect(key, read.get(key, 0), made.get(key, 0)) for key in made | read]
        step = _probed_step(errors)
        filters = {
            key: each.without(read_filters(self._network, key), order[: amounts[step]])
            for key, each in readings.items()
        }
        return FewerChannels(amounts, errors, effects, group.numbers[order]), step, filters

    def _lower_rank(self, layer_id: LayerId, multiple: int) -> _Draft | None:
        size, spectrum = self.sizes[layer_id], self._spectra.pop(layer_id)
        even = size.features * size.filters / size.macs_per_rank(size.features, size.filters)
        amounts = _amounts(size.rank, multiple, float(even * _LEAST_GAIN))
        errors = np.concatenate(([0], np.cumsum(spectrum.shares[::-1])))[amounts]
        if len(amounts) == 1 or errors[1] > _HOPELESS_ERROR:
            return None
        option, step = (
            LowerRank(amounts, errors, [Effect(layer_id, rank=1)], layer_id),
            _probed_step(errors),
        )
        return option, step, {layer_id: spectrum.truncated(size.rank - amounts[step])}

    def _no_branch(self, end: LayerId) -> _Draft:
        branch, old = branch_layers(self._network, Port(end)), read_filters(self._network, end)
        effects = [Effect(key, present=1) for key in self.sizes if key in branch]
        silent = Filters(np.zeros_like(old.weights), np.zeros_like(old.bias))
        return NoBranch(np.arange(2), np.arange(2.0), effects, end), 1, {end: silent}


def size_of(network: Network, layer_id: LayerId) -> Size:
    """The size of a layer with stored filters."""
    groups, filters, features = read_filters(network, layer_id).weights.shape
    resolved, kernel = network.analysis.resolved[layer_id], kernel_to_factor(network, layer_id)
    size = Size(resolved.macs // (groups * filters * features), features, groups * filters)
    if kernel is None or kernel.width == 1:
        return size
    window = window_of(resolved)
    return size._replace(width=kernel.width, stretch=window.image[1] / window.output[1])


def _amounts(count: int, multiple: int, most: float) -> Array:
    """0, and what has to go from ``count`` to leave each multiple, up to the ``most``."""
    left = [
        each for each in range(multiple, count, multiple) if _FEWEST_LEFT * most <= each <= most
    ]
    return np.array([count - each for each in (count, *reversed(left))])


def _probed_step(errors: Array) -> int:
    return int(np.clip(np.searchsorted(errors, _PROBED_ERROR), 1, len(errors) - 1))
