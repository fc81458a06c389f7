"""Keeping an edited network's lineage: the shapes that its layers' sizes were chosen for.

A 7×7 pool is a fine layer on any map. Only the earlier network shows that it was meant to cover
all of it.
"""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Lineage, Network, SizedFor

P = ParamSpec("P")
Edit = Callable[Concatenate[Network, P], Network]


def last_without_errors(network: Network) -> Network | None:
    """For a network with errors, the latest one before it that had none."""
    return network.lineage.last_valid


def has_errors(network: Network) -> bool:
    return network.has_errors


def fitted_in(network: Network, layer: Layer) -> Network | None:
    """The earlier network for whose shapes the layer's sizes were chosen."""
    known = network.lineage.sized_for.get(layer.id)
    return known.network if known and known.op == layer.op else None


def inherit(before: Network, after: Network, *, repaired: bool = False) -> Network:
    """``after`` with ``before`` in its lineage. New parameters count as meant, unless repaired."""
    if after is before:
        return after
    # An ancestor needs no lineage of its own, and one would keep the whole history alive.
    broken, parent = before.has_errors, before.with_lineage(Lineage())
    valid = before.lineage.last_valid if broken else parent
    sized_for = {}
    for layer in after.layers.values():
        if not layer.op.holds_sizes or layer.id not in before.layers:
            continue
        was = before[layer.id]
        if was.op == layer.op or repaired:
            if earlier := fitted_in(before, was):
                sized_for[layer.id] = SizedFor(layer.op, earlier)
            elif was.op == layer.op and before.resolved(layer.id):
                sized_for[layer.id] = SizedFor(layer.op, parent)
    known = before.lineage.sized_for
    lineage = Lineage(
        known if sized_for == known else sized_for, valid if after.has_errors else None
    )
    return after.with_lineage(lineage)


def inherit_across_layouts(before: Network, after: Network) -> Network:
    """As ``inherit``, for a rewrite that reorders axes: old shapes say nothing about those."""

    def reads_alike(layer_id: LayerId) -> bool:
        old, new = (each.info(each[layer_id].input(0)) for each in (before, after))
        return old is not None and new is not None and old.shape == new.shape

    if after is before:
        return after
    known = before.lineage.sized_for.items()
    kept = {key: each for key, each in known if key in after.layers and reads_alike(key)}
    return after.with_lineage(Lineage(kept))


def edit(function: Edit[P]) -> Edit[P]:
    """Marks an edit that may change shapes, so that diagnosis can tell what no longer fits."""

    @functools.wraps(function)
    def remembering(network: Network, /, *args: P.args, **kwargs: P.kwargs) -> Network:
        return inherit(network, function(network, *args, **kwargs))

    return remembering
