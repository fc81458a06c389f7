"""Outputs in the order of a TopK, which rounding may change where scores nearly tie."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.accuracy.tensors import output_ports
from atrous.schema.analysis.axis_mapping import axis_edges
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.sorting import TopK
from atrous.schema.tensors import Array, Dimensions

_NOISE_MARGIN = 3  # scores tie if they are this many times their measured rounding apart
_REACH = 64  # the most places by which a result may move


class _Ranking(NamedTuple):
    """The results of one TopK: a list of ``k`` for each position on its other axes."""

    axes: dict[int, Dimensions]  # by output, its axes for those of the TopK, the ranked one last
    scores: Array  # lists × k, falling
    at_cut: Array  # lists × k: whether it ties with one that was not taken
    slack: float


class Rankings:
    """The ranked outputs of a run, and the other orders that are just as right."""

    def __init__(self, run: ReferenceRun, waiting: Callable[[], None]) -> None:
        self._run, self._waiting = run, waiting

    def aligned(self, outputs: Sequence[Array]) -> list[Array]:
        """Another run's outputs, with results that nearly tie in the order of this run.

        Those that tie with the best one that was not taken are this run's own.
        """
        expected, aligned = self._run.results, list(outputs)
        for ranking in self._rankings:
            if any(expected[at].shape != outputs[at].shape for at in ranking.axes):
                continue
            wanted, got = (
                [_rows(each[at], axes) for at, axes in ranking.axes.items()]
                for each in (expected, outputs)
            )
            lists = zip(ranking.scores, _joined(wanted, wanted), _joined(got, wanted), strict=True)
            order = np.stack(
                [
                    _matches(*each, skipped, ranking.slack)
                    for each, skipped in zip(lists, ranking.at_cut, strict=True)
                ]
            )
            for (at, axes), ours, theirs in zip(ranking.axes.items(), wanted, got, strict=True):
                rows = np.take_along_axis(theirs, order[..., None], 1)
                rows[ranking.at_cut] = ours[ranking.at_cut]
                aligned[at] = outputs[at].copy()
                view = np.moveaxis(aligned[at], axes, range(len(axes)))
                view[...] = rows.reshape(view.shape)
        return aligned

    @property
    def remark(self) -> str:
        """What a comparison of aligned outputs has let pass, for the report."""
        count = sum(int(each.at_cut.sum()) for each in self._rankings)
        left_out = f" and {count} at its cut left out" if count else ""
        return f"with near ties of a TopK in any order{left_out}"

    @cached_property
    def _rankings(self) -> list[_Ranking]:
        network = self._run.network
        ranked = _ranked_outputs(network)
        if not ranked:
            return []
        sources = [port for layer in ranked if (port := layer.input(0))]
        run, found = ReferenceRun(network, self._run.inputs, self._waiting, sources), []
        for (layer, axes), *keys in zip(ranked.items(), run.results, run.perturbed, strict=True):
            op = network.analysis.resolved[layer.id].op
            assert isinstance(op, TopK)
            exact, noisy = (_falling(each, op) for each in keys)
            with np.errstate(invalid="ignore"):
                noise = np.abs(noisy - exact)
                slack = _NOISE_MARGIN * float(noise[np.isfinite(noise)].max(initial=0))
                scores, rest = exact[:, : op.k], exact[:, op.k : op.k + 1]
                at_cut = scores - rest.max(1, keepdims=True, initial=-np.inf) <= slack
            if at_cut.mean(1).max() <= 0.5:  # or too little would be left to show a fault
                found.append(_Ranking(axes, scores, at_cut, slack))
        return found


def _ranked_outputs(network: Network) -> dict[Layer, dict[int, Dimensions]]:
    """For each TopK, the outputs that are in its order, with their axes for its own."""
    outputs, found = output_ports(network), dict[int, tuple[Layer, Dimensions]]()
    for layer in network.order:
        resolved = network.resolved(layer.id)
        if not (resolved and isinstance(resolved.op, TopK) and resolved.outputs[0].size):
            continue
        shape, ranked = resolved.outputs[0].shape, resolved.op.axis
        own = [*(axis for axis, size in enumerate(shape) if size > 1 and axis != ranked), ranked]
        followed = [_kept_axes(network, layer, axis) for axis in own]
        for at, port in enumerate(outputs):
            axes = tuple(each[port] for each in followed if port in each)
            if len(set(axes)) == len(own) and network.analysis.tensors[port].size:
                found[at] = layer, axes  # of several, the last one decides
    result: dict[Layer, dict[int, Dimensions]] = {}
    for at, (layer, axes) in found.items():
        result.setdefault(layer, {})[at] = axes
    return result


def _kept_axes(network: Network, source: Layer, axis: int) -> dict[Port, int]:
    """The tensors that have this axis of a layer's outputs, position for position, and where."""
    found = dict.fromkeys(source.ports, axis)
    for layer in network.order:
        resolved = network.resolved(layer.id)
        if resolved is None or found.keys().isdisjoint(layer.inputs):
            continue
        for edge in (each for role in Role for each in axis_edges(layer, resolved, role)):
            is_followed = found.get(edge.source.port) == edge.source.number
            if is_followed and edge.target and edge.map.effect is Effect.KEPT:
                found[edge.target.port] = edge.target.number
    return found


def _falling(keys: Array, op: TopK) -> Array:
    lists = np.moveaxis(keys, op.axis, -1).reshape(-1, keys.shape[op.axis]).astype(np.float64)
    return -np.sort(-lists if op.function is Extreme.MAX else lists)


def _rows(output: Array, axes: Dimensions) -> Array:
    """An output as lists × k × the values of one result."""
    moved = np.moveaxis(output, axes, range(len(axes)))
    lists = int(np.prod(moved.shape[: len(axes) - 1]))
    return moved.reshape(lists, output.shape[axes[-1]], -1)


def _joined(outputs: Sequence[Array], like: Sequence[Array]) -> Array:
    """All that is known of each result, as shares of each output's largest value."""

    def finite(values: Array) -> Array:
        return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)

    pairs = zip(outputs, like, strict=True)
    return np.dstack([finite(a) / (np.abs(finite(b)).max(initial=0) or 1) for a, b in pairs])


def _matches(scores: Array, wanted: Array, got: Array, skipped: Array, slack: float) -> Array:
    """For each wanted result, the place of the nearest one among its ties. None serves twice."""
    order, free = np.arange(len(scores)), np.ones(len(scores), bool)
    for place in np.flatnonzero(~skipped).tolist():
        near = np.arange(max(place - _REACH, 0), min(place + _REACH + 1, len(scores)))
        ties = near[free[near] & np.isclose(scores[near], scores[place], 0, slack)]
        if ties.size:
            order[place] = ties[np.abs(got[ties] - wanted[place]).max(1, initial=0).argmin()]
            free[order[place]] = False
    return order
