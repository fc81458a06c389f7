"""Keeping an edited network's lineage: the shapes that its layers' sizes were chosen for.

A 7×7 pool is a fine layer on any map. Only the earlier network shows that it was meant to cover
all of it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Concatenate, ParamSpec

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Analysis
from atrous.schema.ir.network import Lineage, Network, SizedFor
from atrous.schema.ir.queries import downstream, stored_constant
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import symbol_names

P = ParamSpec("P")
Edit = Callable[Concatenate[Network, P], Network]


def last_without_errors(network: Network) -> Network | None:
    """For a network with errors, the latest one before it that had none."""
    return network.lineage.last_valid


def independent_layers(network: Network) -> set[LayerId]:
    """The layers that depend on no input of the network."""
    return network.layers.keys() - downstream(network, (each.id for each in network.input_layers))


def fitted_in(network: Network, layer: Layer) -> Network | None:
    """The earlier network for whose shapes the layer's sizes were chosen."""
    known = network.lineage.sized_for.get(layer.id)
    is_kept = known and _same_op(known.op, layer.op) and known.tables == _tables(network, layer)
    return known.network if known and is_kept else None


def has_other_sizes(network: Network, earlier: Analysis) -> bool:
    """Whether any tensor has another shape than it had, or has lost its shape."""
    tensors = network.analysis.tensors
    for port, old in earlier.tensors.items():
        new = tensors.get(port)
        if new is old or port.layer not in network.layers:
            continue
        if new is None or new.shape != old.shape:
            return True
        if symbol_names(new.shape) != symbol_names(old.shape):
            return True
    return False


def inherit(before: Network, after: Network, *, repaired: bool = False) -> Network:
    """``after`` with ``before`` in its lineage. New parameters count as meant, unless repaired."""
    if after is before:
        return after
    # An ancestor needs no lineage of its own, and one would keep the whole history alive.
    parent, earlier = before.with_lineage(Lineage()), before.lineage.last_valid
    valid = earlier if before.has_errors or regrouped_layers(earlier, before) else parent
    known, constants = before.lineage.sized_for, independent_layers(before)
    sized_for: dict[LayerId, SizedFor] = {}
    touched_constants = any(after.layers.get(key) is not before[key] for key in constants)
    for layer in after.layers.values():
        was = before.layers.get(layer.id)
        if was is None or not (was.id in known or _may_hold_sizes(before, was, constants)):
            continue
        tables, entry = _tables(after, layer), known.get(layer.id)
        is_untouched = layer is was and not touched_constants
        old_tables = tables if is_untouched else _tables(before, was)
        is_same = _same_op(was.op, layer.op) and old_tables == tables
        if entry and _same_op(entry.op, was.op) and entry.tables == old_tables:
            if is_same or repaired:
                sized_for[layer.id] = (
                    entry if is_same else SizedFor(layer.op, tables, entry.network)
                )
        elif is_same and before.resolved(layer.id):
            sized_for[layer.id] = SizedFor(layer.op, tables, parent)
    earlier_caveats = before.lineage.caveats
    caveats = {
        key: text
        for key, text in {**earlier_caveats, **after.lineage.caveats}.items()
        if key in after.layers and key in before.layers
        if repaired or earlier_caveats.get(key) != text or after[key].op == before[key].op
    }
    kept = known if sized_for == known else _with_few_ancestors(sized_for, before, parent)
    is_broken = after.has_errors or regrouped_layers(valid, after)
    return after.with_lineage(Lineage(kept, valid if is_broken else None, caveats))


def regrouped_layers(valid: Network | None, network: Network) -> list[LayerId]:
    """The depthwise layers whose old weights happen to fit another number of channels.

    With half the channels, they pass for a depth multiplier of 2, and inference sees no error.
    """

    def groups(graph: Network, layer: Layer) -> int | None:
        x = graph.info(layer.input(0))
        return layer.op.group_count(x.shape) if x and isinstance(layer.op, Weighted) else None

    return [
        layer.id
        for layer in network.layers.values()
        if valid and layer.op.category is Category.DEPTHWISE and layer.id in valid.layers
        if valid[layer.id].inputs[1:] == layer.inputs[1:]
        if network.resolved(layer.id) and groups(valid, layer) != groups(network, layer)
    ]


def with_caveats(network: Network, caveats: Mapping[LayerId, str]) -> Network:
    """The network with these warnings on its layers. An empty text removes a layer's."""
    merged = {key: text for key, text in {**network.lineage.caveats, **caveats}.items() if text}
    if merged == network.lineage.caveats:
        return network
    return network.with_lineage(network.lineage._replace(caveats=merged))


def inherit_across_layouts(before: Network, after: Network) -> Network:
    """As ``inherit``, for a rewrite that reorders axes: old shapes say nothing about those."""

    def reads_alike(layer_id: LayerId) -> bool:
        old, new = (each.info(each[layer_id].input(0)) for each in (before, after))
        return old is not None and new is not None and old.shape == new.shape

    if after is before:
        return after
    known = before.lineage.sized_for.items() if after.has_errors else ()
    kept = {key: each for key, each in known if key in after.layers and reads_alike(key)}
    return after.with_lineage(Lineage(kept, None, before.lineage.caveats))


def _may_hold_sizes(network: Network, layer: Layer, constants: set[LayerId]) -> bool:
    """Whether a layer's parameters or tables could depend on the sizes of the inputs."""
    op = layer.op
    if isinstance(op, Weighted):
        y = network.info(layer.port()) if isinstance(op, Sliding) else None
        return isinstance(op, Sliding) and y is not None and 1 in op.layout.sizes(y.shape)[1]
    if layer.id in constants and not layer.inputs and not op.slots:  # weights: half of all layers
        return False
    if isinstance(op, Input | Sliding | ControlFlow) or any(
        slot.role is Role.DYNAMIC for slot in op.slots
    ):
        return True
    return layer.id not in constants and any(p and p.layer in constants for p in layer.inputs)


def _same_op(first: Operation, second: Operation) -> bool:
    # A dynamic dimension equals the number that stands in for it.
    is_input = isinstance(first, Input)
    return first is second or (repr(first) == repr(second) if is_input else first == second)


def _tables(network: Network, layer: Layer) -> tuple[Operation, ...]:
    if isinstance(layer.op, Weighted):
        return ()
    return tuple([each.op for port in layer.inputs if (each := stored_constant(network, port))])


def _with_few_ancestors(
    sized_for: Mapping[LayerId, SizedFor], before: Network, parent: Network
) -> Mapping[LayerId, SizedFor]:
    """Let the parent stand for every ancestor of the same sizes, as each one costs a trace."""
    ancestors = {each.network for each in sized_for.values()}
    if parent not in ancestors or len(ancestors) == 1:
        return sized_for
    alike = {each for each in ancestors if not has_other_sizes(before, each.analysis)}
    alike -= {each.network for key, each in sized_for.items() if is_repaired(before, key)}
    return {
        key: each._replace(network=parent) if each.network in alike else each
        for key, each in sized_for.items()
    }


def is_repaired(network: Network, layer_id: LayerId) -> bool:
    """Whether a fix has changed a layer since its sizes were chosen."""
    known = network.lineage.sized_for.get(layer_id)
    if known is None or (old := known.network[layer_id]) is network.layers.get(layer_id):
        return False
    return not _same_op(old.op, known.op) or _tables(known.network, old) != known.tables


def edit(function: Edit[P]) -> Edit[P]:
    """Marks an edit that may change shapes, so that diagnosis can tell what no longer fits."""

    @functools.wraps(function)
    def remembering(network: Network, /, *args: P.args, **kwargs: P.kwargs) -> Network:
        return inherit(network, function(network, *args, **kwargs))

    return remembering
