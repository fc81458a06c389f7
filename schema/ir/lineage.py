"""What an edited network remembers of its past: which sizes its constants were chosen for.

A 7×7 pool is a fine layer on any map. Only the earlier network shows that it was meant to cover
all of it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Concatenate, NamedTuple, ParamSpec
from weakref import WeakKeyDictionary

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.blocks import SpaceToBatchNd
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Resize

P = ParamSpec("P")
Edit = Callable[Concatenate[Network, P], Network]

HOLDS_SIZES = (Reshape, Resize, Slicing, Pooling, SpaceToBatchNd)


class _Fit(NamedTuple):
    op: Operation
    network: Network


_fits: WeakKeyDictionary[Network, Mapping[LayerId, _Fit]] = WeakKeyDictionary()
_last_valid: WeakKeyDictionary[Network, Network] = WeakKeyDictionary()


def last_without_errors(network: Network) -> Network | None:
    """For a network with errors, the latest one before it that had none."""
    return _last_valid.get(network)


def has_errors(network: Network) -> bool:
    return any(not problem.warning for problem in network.analysis.problems)


def fitted_in(network: Network, layer: Layer) -> Network | None:
    """The earlier network for whose sizes the layer's constants were chosen."""
    fit = _fits.get(network, {}).get(layer.id)
    return fit.network if fit and fit.op == layer.op else None


def inherit(before: Network, after: Network, *, refitted: bool = False) -> Network:
    """Note that ``after`` came of ``before``. New parameters count as meant, unless refitted."""
    if after is before:
        return after
    valid = _last_valid.get(before) if has_errors(before) else before
    if valid and has_errors(after):
        _last_valid[after] = valid
    known, fits = _fits.get(before, {}), {}
    for layer in after.layers.values():
        if not isinstance(layer.op, HOLDS_SIZES) or layer.id not in before.layers:
            continue
        was = before[layer.id]
        if was.op == layer.op or refitted:
            if earlier := fitted_in(before, was):
                fits[layer.id] = _Fit(layer.op, earlier)
            elif was.op == layer.op and layer.id in before.analysis.resolved:
                fits[layer.id] = _Fit(layer.op, before)
    _fits[after] = known if fits == known else fits
    return after


def inherit_across_layouts(before: Network, after: Network) -> Network:
    """As ``inherit``, for a rewrite that reorders axes: old shapes say nothing about those."""

    def reads_alike(layer_id: LayerId) -> bool:
        old, new = (each.info(each[layer_id].input(0)) for each in (before, after))
        return old is not None and new is not None and old.shape == new.shape

    known = _fits.get(before, {}).items()
    if after is not before:
        _fits[after] = {key: fit for key, fit in known if key in after.layers and reads_alike(key)}
    return after


def edit(function: Edit[P]) -> Edit[P]:
    """Marks an edit that may change shapes, so that diagnosis can tell what no longer fits."""

    @functools.wraps(function)
    def remembering(network: Network, /, *args: P.args, **kwargs: P.kwargs) -> Network:
        return inherit(network, function(network, *args, **kwargs))

    return remembering
