"""How far the values of two networks, or of two backends, lie apart, layer by layer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from atrous.engine.accuracy.deviation import Deviation, compare_values
from atrous.engine.accuracy.input_adaptation import paired_workloads
from atrous.engine.accuracy.tensors import (
    capture,
    channels_last,
    resample,
    saturation,
    tensor_info,
)
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import Workload
from atrous.schema.analysis.matching import match_layers, matching_boundaries
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.tensors import FLOAT16, Array, TensorInfo

_MOST_KEPT_BYTES = 2**29  # in one pass; a larger network is run several times
# The root-mean-square drift that one layer's rounding explains.
_ROUNDING_FLOAT32 = 1e-3
_ROUNDING_FLOAT16 = 0.02
_ROUNDING_INTEGERS = 0.05
_MOST_ROUNDING = 0.25  # as between a quantized network and its float twin
_GROWTH = 4  # by which a layer can amplify the coarse rounding of those before it
_FEWEST_FOR_A_GAIN = 16  # values in a channel; a gain would explain anything of fewer


@dataclass(frozen=True, slots=True)
class LayerDrift:
    """How one tensor differs between the two networks."""

    before: Port
    after: Port
    deviation: Deviation | None  # None if the shapes cannot be compared
    diverges: bool  # by more than rounding explains
    saturated_before: float | None
    saturated_after: float | None


@dataclass(frozen=True)
class Drift:
    """How two networks differ, tensor by tensor."""

    layers: tuple[LayerDrift, ...]  # in the later network's order
    outputs: tuple[Deviation | None, ...]

    @property
    def first_diverging(self) -> LayerDrift | None:
        """The earliest tensor that differs by more than rounding explains."""
        return next((each for each in self.layers if each.diverges), None)


def measure_drift(
    before: Network | Workload, after: Network | Workload, progress: Progress = no_progress
) -> Drift:
    """Run both, and compare every tensor that they have in common.

    A workload runs on its own inputs. A bare network gets the other's, or both the same random one.
    """
    before, after = paired_workloads(before, after)
    old, new = before.network, after.network
    pairs = list(dict.fromkeys(_paired_ports(old, new)))
    rows: list[LayerDrift] = []
    without_gains: dict[int, Deviation] = {}  # by row, where that is what rounding explains
    inherited = 0.0
    for batch in _batches(old, new, pairs):
        progress(len(rows), len(pairs), "Running")
        old_values = capture(before, (first for first, _ in batch))
        progress(len(rows), len(pairs), "Running")
        new_values = capture(after, (second for _, second in batch))
        for first, second in batch:
            progress(len(rows), len(pairs), "Comparing")
            values = old_values[first], new_values[second]
            infos = tensor_info(old, first), tensor_info(new, second)
            found = deviation(old, first, values[0], new, second, values[1])
            rounding = _rounding(*infos)
            diverges = found is None or _beyond_rounding(found, rounding, inherited)
            explained = None if diverges else found
            if found and rounding == _MOST_ROUNDING:
                sides = channels_last(old, first, values[0]), channels_last(new, second, values[1])
                rest = _without_gains(*sides, _step(*infos))
                if rest and rest.rms < min(found.rms / 2, rounding):
                    explained = without_gains[len(rows)] = rest
            if explained and rounding > _ROUNDING_FLOAT32:
                inherited = max(inherited, explained.rms)
            rows.append(LayerDrift(first, second, found, diverges, *map(saturation, infos, values)))
    _allow_for_equalization(new, rows, without_gains)
    return Drift(tuple(rows), tuple(output_deviations(old, before.run(), new, after.run())))


def paired_outputs(before: Network, after: Network) -> list[tuple[int, int]]:
    """The positions of the outputs that correspond."""
    pairs = matching_boundaries(before.output_layers, after.output_layers)
    old, new = ({x: i for i, x in enumerate(each.output_layers)} for each in (before, after))
    return sorted((old[first], new[second]) for first, second in pairs)


def output_deviations(
    before: Network, old: Sequence[Array], after: Network, new: Sequence[Array]
) -> list[Deviation | None]:
    """The deviation of each output; None for one that has no comparable counterpart."""
    found = []
    for first, second in paired_outputs(before, after):
        old_port, new_port = output_port(before, first), output_port(after, second)
        found.append(deviation(before, old_port, old[first], after, new_port, new[second]))
    return found + [None] * abs(len(old) - len(new))


def output_port(network: Network, position: int) -> Port:
    """The tensor that an output returns."""
    port = network.output_layers[position].input(0)
    assert port
    return port


def worst(deviations: Iterable[Deviation | None]) -> Deviation | None:
    """The largest deviation; None if any is unknown, since that one might be anything."""
    found = list(deviations)
    known = [each for each in found if each]
    return max(known, key=lambda each: each.relative) if known and known == found else None


def deviation(
    before: Network, old_port: Port, old: Array, after: Network, new_port: Port, new: Array
) -> Deviation | None:
    """Compare stored values as real numbers, whatever their types and layouts."""
    first, second = channels_last(before, old_port, old), channels_last(after, new_port, new)
    resampled = False
    if first.squeeze().shape != second.squeeze().shape:
        if old.shape == new.shape:  # one of the layouts was misjudged
            first = tensor_info(before, old_port).to_real(old)
            second = tensor_info(after, new_port).to_real(new)
        elif first.ndim == second.ndim == 4 and first.shape[::3] == second.shape[::3] and new.size:
            second, resampled = resample(second, first.shape[1:3]), True
        else:
            return None
    step = _step(tensor_info(before, old_port), tensor_info(after, new_port))
    return replace(compare_values(first.ravel(), second.ravel(), step), resampled=resampled)


def _step(*infos: TensorInfo) -> float:
    return max((max(each.quantization.scales) for each in infos if each.quantization), default=0)


def _without_gains(old: Array, new: Array, step: float) -> Deviation | None:
    """The deviation once each channel, on the last axis, is scaled to fit the baseline best."""
    if old.shape != new.shape or not old.size or np.prod(old.shape[:-1]) < _FEWEST_FOR_A_GAIN:
        return None
    old, new = (each.reshape(-1, old.shape[-1]) for each in (old, new))
    with np.errstate(all="ignore"):
        gains = np.einsum("ic,ic->c", old, new) / np.einsum("ic,ic->c", old, old)
    gains = np.where(np.isfinite(gains) & (gains > 0), gains, 1)
    return replace(compare_values(old, new / gains, step), rescaled=True)


def _allow_for_equalization(
    network: Network, rows: list[LayerDrift], without_gains: dict[int, Deviation]
) -> None:
    """Take out the gains that later layers undo. One that lasts, as of a wrong scale, is drift."""
    places = {row.after: place for place, row in enumerate(rows)}
    lasts: dict[LayerId, bool] = {}  # whether a difference in its input goes on
    for layer in reversed(network.order):
        lasts[layer.id] = isinstance(layer.op, Output)
        for port in layer.ports:
            goes_on = any(lasts.get(use.layer, True) for use in network.uses.get(port, ()))
            if (place := places.get(port)) in without_gains:
                if not goes_on:
                    rows[place] = replace(
                        rows[place], deviation=without_gains[place], diverges=False
                    )
            elif place is not None:
                goes_on = rows[place].diverges
            lasts[layer.id] |= goes_on


def _rounding(old: TensorInfo, new: TensorInfo) -> float:
    if old.quantization or new.quantization:
        return _ROUNDING_INTEGERS if old.quantization and new.quantization else _MOST_ROUNDING
    return _ROUNDING_FLOAT16 if FLOAT16 in (old.dtype, new.dtype) else _ROUNDING_FLOAT32


def _beyond_rounding(found: Deviation, rounding: float, inherited: float) -> bool:
    allowed = min(max(rounding, _GROWTH * inherited), _MOST_ROUNDING)
    return found.resampled or (found.rms > allowed and (found.steps is None or found.steps > 1))


def _paired_ports(before: Network, after: Network) -> Iterator[tuple[Port, Port]]:
    matches = match_layers(before, after)
    for new in after.listed:
        if new.id in matches and not isinstance(new.op, Constant):
            old = before[matches[new.id]]
            for first, second in zip(old.ports, new.ports, strict=False):
                yield comparable_ports(before, first, after, second)


def comparable_ports(before: Network, old: Port, after: Network, new: Port) -> tuple[Port, Port]:
    """These, or the clamps that read them: a quantized range clamps as an activation does."""
    if tensor_info(before, old).quantization == tensor_info(after, new).quantization:
        return old, new
    return (
        _after_clamp(before, before[old.layer]) or old,
        _after_clamp(after, after[new.layer]) or new,
    )


def _after_clamp(network: Network, layer: Layer) -> Port | None:
    uses = network.uses.get(layer.port(), ())
    reader = network[uses[0].layer] if len(uses) == len(layer.outputs) == 1 else None
    return (
        reader.port() if reader and isinstance(reader.op, Activation) and reader.op.clamp else None
    )


def _batches(
    before: Network, after: Network, pairs: Sequence[tuple[Port, Port]]
) -> Iterator[list[tuple[Port, Port]]]:
    batch: list[tuple[Port, Port]] = []
    size = 0
    for first, second in pairs:
        batch.append((first, second))
        size += tensor_info(before, first).nbytes + tensor_info(after, second).nbytes
        if size > _MOST_KEPT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
