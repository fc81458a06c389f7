"""Pruning a network, and the report on it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.fidelity import Fidelity, decibels
from atrous.engine.compress.pruning.budget import Option, allocate, most_saved
from atrous.engine.compress.pruning.options import (
    FewerChannels,
    LowerRank,
    NoBranch,
    Survey,
    size_of,
)
from atrous.engine.compress.quantization import quantize_like
from atrous.engine.compress.reconstruction import Changes, bound, reconstruct
from atrous.engine.compress.refitting import QUANTIZED_AGAIN, divide, in_float
from atrous.engine.program import Progress, no_progress
from atrous.schema.analysis.channels import find_channels
from atrous.schema.analysis.summary import total_macs
from atrous.schema.edits.command import Names, name_words
from atrous.schema.edits.pruning import require_percent
from atrous.schema.edits.references import resolve_all
from atrous.schema.errors import ModelError
from atrous.schema.ir import queries
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.passes.prune.branches import remove_branch
from atrous.schema.passes.prune.channels import remove_channels
from atrous.schema.passes.prune.rank import factor
from atrous.schema.passes.prune.widths import groups_of, surplus
from atrous.schema.passes.quantize.weights import with_filters
from atrous.schema.tensors import Array

_USUAL_MULTIPLE = 8
_NARROW = 64  # channels, up to which a network's widest group is pruned one at a time
_FORGETS = "Pruning forgets what the samples lack: check the accuracy on other data"


@dataclass(frozen=True)
class Pruned:
    """A pruned network, and what it has lost."""

    network: Network
    macs_before: int
    macs_after: int
    channels: int  # removed
    factored: int  # layers that became two of lower rank
    blocks: int  # residual branches removed
    sqnr_db: float  # in float, on the samples set aside, before a final softmax or selection
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        """The report, for people."""
        saved = 1 - self.macs_after / max(self.macs_before, 1)
        return [
            f"MACs fall by {saved:.1%}, from {self.macs_before:,} to {self.macs_after:,}",
            f"Channels removed: {self.channels:,}; layers factored: {self.factored}; "
            f"blocks removed: {self.blocks}",
            f"Signal to noise on the samples set aside: {self.sqnr_db:.1f} dB",
            *self.notes,
        ]


class Pruner:
    """Prunes one network by any percentage. Its layers are measured once, on first need.

    With ``layers``, only they lose filters, and percentages are of their MACs. Widths are kept to
    multiples of ``multiple``: by default 8, or 1 in a narrow network. With ``keep_layers``, none
    is factored or removed. A quantized network is pruned in float, and quantized again.
    """

    def __init__(
        self,
        network: Network,
        samples: Samples,
        *,
        layers: Names = (),
        multiple: int | None = None,
        keep_layers: bool = False,
        progress: Progress = no_progress,
    ) -> None:
        if multiple is not None and multiple < 1:
            raise ModelError(f"widths cannot be multiples of {multiple}")
        named = {layer.id for layer in resolve_all(network, name_words(layers))}
        self._network, self._samples, self._progress = network, samples, progress
        self._real = in_float(network)
        self._fit, self._aside, self._notes = divide(samples, self._real, progress)
        self._bound = bound(self._real, self._fit)
        self._channels = find_channels(self._real)
        self._survey = Survey(self._bound, self._channels, self._fit, progress)
        self._chosen: Collection[LayerId] = named or self._real.layers.keys()
        resolved = self._bound.analysis.resolved
        self._macs = sum(resolved[key].macs for key in self._chosen if key in resolved)
        widest = max((len(each.numbers) for each in self._channels.groups), default=0)
        self._multiple = multiple or (_USUAL_MULTIPLE if widest > _NARROW else 1)
        self._keep_layers = keep_layers

    @property
    def most_percent(self) -> float:
        """The most that can be pruned; 0 if nothing can."""
        return min(100 * most_saved(self._options, self._survey.sizes) / max(self._macs, 1), 99.0)

    def prune(self, percent: float) -> Pruned:
        """The network with at least this many percent fewer MACs, refitted."""
        require_percent(percent)
        if percent > (most := self.most_percent):
            left = f"at most {int(most)}% of the MACs can be pruned, not {percent:g}%"
            nothing = "no channel can be removed, and no layer factored"
            raise ModelError(left if most else nothing)
        steps = allocate(self._options, self._survey.sizes, self._macs * percent / 100)
        removed, ranks, ends = [np.zeros(0, int)], {}, []
        for option, step in zip(self._options, steps, strict=True):
            amount = int(option.amounts[step])
            if amount and isinstance(option, FewerChannels):
                removed.append(option.order[:amount])
            elif amount and isinstance(option, LowerRank):
                ranks[option.layer] = self._survey.sizes[option.layer].rank - amount
            elif amount and isinstance(option, NoBranch):
                ends.append(option.layer)
        return self._apply(np.concatenate(removed), ranks, ends)

    def narrow(self, filters: Mapping[LayerId, int]) -> Pruned:
        """The network in which these layers have this many filters, and the others follow."""
        groups = groups_of(self._real, self._channels, filters)
        with threadpool_limits(1, "blas"):
            orders = dict(zip(groups, self._survey.orders(groups), strict=True))
        return self._apply(surplus(self._real, self._channels, filters, orders), {}, [])

    @cached_property
    def _options(self) -> list[Option]:
        # On a busy machine, BLAS threads that wait for each other make this many times slower.
        with threadpool_limits(1, "blas"):
            return self._survey.options(
                self._chosen, self._multiple, self._aside, keep_layers=self._keep_layers
            )

    @cached_property
    def _fidelity(self) -> Fidelity:
        return Fidelity(self._real, self._aside, self._progress)

    def _apply(self, removed: Array, ranks: Mapping[LayerId, int], ends: list[LayerId]) -> Pruned:
        builder = Builder(remove_channels(self._real, self._channels, removed))
        for end in ends:
            if end in builder.layers:
                remove_branch(builder, Port(end))
        cut = builder.finish()
        sized = bound(cut, self._fit)
        ranks = {key: rank for key, rank in ranks.items() if _gains(sized, key, rank)}
        kept = {
            port.layer: np.flatnonzero(~np.isin(each.numbers, removed))
            for port, each in self._channels.tensors.items()
            if port.layer in self._survey.sizes
        }
        with threadpool_limits(1, "blas"):
            filters = reconstruct(
                cut, self._real, self._fit, self._aside, Changes(kept, ranks), self._progress
            )
            builder, names = Builder(with_filters(cut, filters)), queries.Names(cut.order)
            for key, rank in ranks.items():
                factor(builder, key, rank, names)
            result = builder.finish()
            noise = self._fidelity.noise(result, "Running the pruned model")
        macs, notes = total_macs(bound(result, self._fit)), [_FORGETS, *self._notes]
        if stored := quantize_like(result, self._network, self._samples, self._progress):
            result = stored.network
            notes.insert(0, QUANTIZED_AGAIN)
        return Pruned(
            inherit(self._network, result),
            total_macs(self._bound),
            macs,
            len(removed),
            len(ranks),
            len(ends),
            decibels(noise),
            tuple(notes),
        )


def prune(
    network: Network,
    percent: float,
    samples: Samples,
    *,
    layers: Names = (),
    multiple: int | None = None,
    keep_layers: bool = False,
    progress: Progress = no_progress,
) -> Pruned:
    """The network with at least ``percent`` fewer MACs, without training. See ``Pruner``."""
    require_percent(percent)
    return Pruner(
        network,
        samples,
        layers=layers,
        multiple=multiple,
        keep_layers=keep_layers,
        progress=progress,
    ).prune(percent)


def _gains(network: Network, layer_id: LayerId, rank: int) -> bool:
    """Whether a layer is still there, and still wide enough for this rank to save MACs."""
    if layer_id not in network.layers:
        return False
    size = size_of(network, layer_id)
    factors = rank * size.macs_per_rank(size.features, size.filters)
    return bool(rank < size.rank and factors < size.features * size.filters)
