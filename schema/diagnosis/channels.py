"""Carrying a cut in a layer's filters through the layers that read them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from atrous.schema.analysis.channels import find_channels, mixes_channels
from atrous.schema.diagnosis.sizes.findings import InexactFix
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, execution_order
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.lineage import last_without_errors, regrouped_layers, with_caveats
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import downstream, with_replacements
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.initialization import with_new_weights
from atrous.schema.passes.prune.channels import remove_channels
from atrous.schema.passes.prune.widths import by_magnitude, groups_of, surplus

_CAVEAT = (
    "its channels were chosen by their weights alone, and nothing was refitted, which costs much "
    "accuracy: a calibration folder does better"
)


@dataclass(frozen=True)
class ChannelFix(InexactFix):
    """The fix for a cut in filters that needs no samples."""


class Narrowing(NamedTuple):
    """A network with the filters back that edits have cut, and how many each layer is to have."""

    network: Network
    filters: dict[LayerId, int]


def find_narrowing(network: Network) -> Narrowing | None:
    """The cuts in filters since the network last had no errors, if there are any."""
    valid = last_without_errors(network)
    if valid is None:
        return None
    filters: dict[LayerId, int] = {}
    restored: list[Layer] = []
    for layer in network.order:
        was = valid.layers.get(layer.id)
        if not (was and was.inputs[1:] != layer.inputs[1:] and mixes_channels(valid, was)):
            continue
        op, x = was.op, valid.info(was.input(0))
        old, new = valid.info(was.input(1)), network.info(layer.input(1))
        assert isinstance(op, Weighted)
        if not (x and old and new and new.rank == old.rank):
            continue
        if new.shape[op.filter_axis] < old.shape[op.filter_axis]:
            filters[layer.id] = new.shape[op.filter_axis]
            weights = (valid[port.layer] for port in was.inputs[1:] if port)
            back = replace(layer, inputs=(layer.inputs[0], *was.inputs[1:]))
            made = [*reversed(execution_order(valid.layers, weights)), back]
            kernel = tuple(new.shape[axis] for axis in op.kernel_axes)
            if kernel != tuple(old.shape[axis] for axis in op.kernel_axes):
                made = with_new_weights(valid, back, x, {"kernel": kernel}, keep=True)
            restored += made
    return Narrowing(with_replacements(network, restored), filters) if filters else None


def as_refitted(network: Network) -> Network:
    """The network without the warnings that its cuts in filters were never refitted."""
    stale = (key for key, text in network.lineage.caveats.items() if text == _CAVEAT)
    return with_caveats(network, dict.fromkeys(stale, ""))


def with_channel_fix(network: Network, problems: list[Problem]) -> list[Problem]:
    """The problems, with one that has a fix in place of those that fewer filters have caused."""
    narrowing = find_narrowing(network)
    if narrowing is None:
        return problems
    whole, filters = narrowing
    later = downstream(network, filters) - {each.layer for each in whole.analysis.problems}
    caused = [each for each in problems if each.layer in later and not each.warning]
    if not caused:
        regrouped = regrouped_layers(last_without_errors(network), network)
        misread = "its weights were trained for more channels"
        caused = [Problem(key, misread) for key in regrouped if key in later]
    if not caused or not all(whole.resolved(key) for key in filters):
        return problems
    if all(each.fix for each in caused):  # such as new layers, which need no trained weights
        return problems
    others, channels = (
        [each for each in problems if each.warning or each.layer not in later],
        find_channels(whole),
    )
    try:
        groups = groups_of(whole, channels, filters)
        orders = {group: by_magnitude(whole, channels, group) for group in groups}
        fixed = remove_channels(whole, channels, surplus(whole, channels, filters, orders))
    except ModelError as error:
        message = f"{caused[0].message} ({error.fault})"
        return [replace(caused[0], message=message), *caused[1:], *others]
    first = next(iter(filters))
    changed = [each for each in fixed.order[::-1] if network.layers.get(each.id) is not each]
    layers = (fixed[first], *(each for each in changed if each.id != first))
    fix = ChannelFix("Carry the change through to the later layers", layers, _CAVEAT)
    broken = next(
        (each.layer for each in network.analysis.problems if not each.warning), caused[0].layer
    )
    message = f"it has {filters[first]} filters, but {network.label(broken)} expects more channels"
    return [Problem(first, message, fix), *others]
