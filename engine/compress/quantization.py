"""Quantizing a network, and the report on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.calibration import split_samples
from atrous.engine.compress.fidelity import decibels
from atrous.engine.compress.mixed_precision import AccuracyLimit, Trial, meet_limit
from atrous.engine.compress.search import Candidate, Scheme, Search
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import require_runnable
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.edits.command import Names, name_words
from atrous.schema.edits.references import resolve_all
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, real_values, stored_constant
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantize.dequantize import dequantize
from atrous.schema.passes.quantize.equalize import find_links
from atrous.schema.passes.quantize.plan import Plan
from atrous.schema.passes.quantize.precision import (
    Precision,
    assign_types,
    computing_layers,
    fragile_head,
    head_joins,
    obstacle,
)
from atrous.schema.passes.quantize.prepare import prepare
from atrous.schema.passes.quantize.weights import compress_constants, has_filters
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, INT16, DType, TensorInfo

_MOST_NAMED = 3


@dataclass(frozen=True)
class Quantized:
    """A quantized network, and how it came about."""

    network: Network
    summary: str
    method: str = ""  # what measured best
    sqnr_db: float | None = None  # on the samples set aside, before a final softmax or selection
    notes: tuple[str, ...] = ()
    _chosen: tuple[Search, Candidate, Scheme] | None = field(default=None, repr=False)

    def lines(self) -> list[str]:
        """The report, for people."""
        method = [f"Method: {self.method}"] if self.method else []
        if self.sqnr_db is not None:
            method.append(f"Signal to noise on the samples set aside: {self.sqnr_db:.1f} dB")
        return [self.summary, *method, *self.notes]

    def error_shares(self, progress: Progress = no_progress) -> dict[LayerId, float]:
        """Each layer's share of the error, in execution order; nothing if no samples were given.

        Each layer in turn is the only one quantized, with its activation. That takes a while.
        """
        if self._chosen is None:
            return {}
        search, candidate, scheme = self._chosen
        with threadpool_limits(1, "blas"):
            return search.error_shares(candidate, scheme, progress)


def quantize(
    network: Network,
    precision: Precision | str = Precision.INT8,
    samples: Samples | None = None,
    *,
    keep_float: Names = (),
    keep_16_bit: Names = (),
    limit: AccuracyLimit | None = None,
    ends_of: Network | None = None,
    progress: Progress = no_progress,
) -> Quantized:
    """The network in fewer bits, by the methods that measure best on some of the samples.

    A quantized network is calibrated anew. Inputs and outputs keep their types, unless only the
    weights are to be compressed, which needs no samples. Layers are given as on the command line.
    With ``ends_of``, inputs and outputs get the types that they have in that earlier network.
    """
    precision = Precision.parse(precision)
    if samples is None and precision.activations is not None:
        raise ModelError(f"quantizing to {precision} needs a calibration folder of typical inputs")
    if limit and (samples is None or precision is Precision.FLOAT16):
        raise ModelError("an accuracy limit needs a calibration folder, and integer weights")
    if (keep_16_bit or (limit and limit.in_16_bits)) and precision.activations is None:
        raise ModelError(f"with {precision}, no layer computes in integers of 16 bits or of 8")
    chosen = {
        layer.id: dtype
        for names, dtype in ((keep_16_bit, INT16), (keep_float, FLOAT32))
        for layer in resolve_all(network, name_words(names))
    }
    kept = {layer_id for layer_id, dtype in chosen.items() if dtype == FLOAT32}
    real = dequantize(network)
    _require_finite_weights(real)
    if samples is None or precision is Precision.FLOAT16:
        dtype = FLOAT16 if precision is Precision.FLOAT16 else INT8
        result = Quantized(compress_constants(real, dtype, kept), "")
    else:
        prepared, ends = prepare(real, kept), _quantized_ends(ends_of or network)
        present = {key: dtype for key, dtype in chosen.items() if key in prepared.layers}
        request = _Request(prepared, precision.activations, present, ends)
        # On a busy machine, BLAS threads that wait for each other make this many times slower.
        with threadpool_limits(1, "blas"):
            result = _calibrate(request, samples, limit, progress)
        if gone := chosen.keys() - present.keys():
            note = f"Folded away or removed, so not kept: {_named(network, gone)}"
            result = replace(result, notes=(note, *result.notes))
    old, new = weight_bytes(network), weight_bytes(result.network)
    summary = f"{result.summary}Weights take {new:,} bytes, {new / max(old, 1):.0%} of before"
    return replace(result, network=inherit(network, result.network), summary=summary)


def quantize_like(
    network: Network, earlier: Network, samples: Samples, progress: Progress
) -> Quantized | None:
    """A float network in the precision of the one it was made from; None if that is float32."""
    weighted = [each for each in earlier.order if isinstance(each.op, Weighted)]
    inputs = {layer.id: earlier.info(layer.input(0)) for layer in weighted}
    integers = Counter(info.dtype for info in inputs.values() if info and info.quantization)
    constants = (stored_constant(earlier, layer.input(1)) for layer in weighted)
    stored = {constant_info(each).dtype for each in constants if each}
    if integers:
        [(dtype, _)] = integers.most_common(1)
        precision = next((each for each in Precision if each.activations == dtype), Precision.INT8)
    elif stored - {FLOAT32}:
        precision = Precision.FLOAT16 if FLOAT16 in stored else Precision.WEIGHTS
    else:
        return None
    floats = [key for key, info in inputs.items() if integers and info and not info.quantization]
    kept = [f"@{network.positions[key]}" for key in floats if key in network.layers]
    return quantize(
        network, precision, samples, keep_float=kept, ends_of=earlier, progress=progress
    )


@dataclass(frozen=True)
class _Request:
    """What the user asked for, of a network that has been prepared."""

    network: Network
    default: DType | None  # of the activations
    chosen: Mapping[LayerId, DType]
    ends: Mapping[LayerId, TensorInfo]

    def keeping(self, layer_ids: Iterable[LayerId], dtype: DType) -> "_Request":
        return replace(self, chosen=dict.fromkeys(layer_ids, dtype) | dict(self.chosen))

    @property
    def scheme(self) -> Scheme:
        filtered = [each.id for each in self.network.order if has_filters(self.network, each.id)]
        if self.default is None:
            return Scheme({}, [each for each in filtered if each not in self.chosen])
        types = assign_types(self.network, self.default, self.chosen)
        return Scheme(types, [each for each in filtered if each in types], self.ends)


def _calibrate(
    request: _Request, samples: Samples, limit: AccuracyLimit | None, progress: Progress
) -> Quantized:
    network, scheme = request.network, request.scheme
    require_runnable(network)
    obstacles = _float_notes(network) if request.default is not None else []
    if not (scheme.types or scheme.rounded):
        raise ModelError("; ".join(["it has no layer to quantize", *obstacles]))
    fit, aside, notes = split_samples(samples, network, progress)
    search = Search(network, fit, aside, progress)
    if scheme.types and (
        head := _observe(search, scheme) & scheme.types.keys() - {*request.chosen}
    ):
        request = request.keeping(head, FLOAT32)
        scheme, why = request.scheme, "one scale cannot serve boxes, scores and classes"
        obstacles.append(f"Kept in float ({why}): {_named(network, head)}")
    best = search.best(scheme)
    if limit:
        wider = INT16 if limit.in_16_bits else FLOAT32
        trial = meet_limit(
            search, best, lambda layers: request.keeping(layers, wider).scheme, limit, progress
        )
        best, scheme, request = (
            trial.candidate,
            trial.scheme,
            request.keeping(trial.promoted, wider),
        )
        obstacles += _limit_notes(network, trial, limit)
    result = best.build(scheme)
    if request.default is None:
        result = compress_constants(result, INT8, request.chosen)
    count = len(computing_layers(network))
    return Quantized(
        result,
        f"{len(scheme.types)} of {count} layers compute in integers. " if scheme.types else "",
        best.describe(scheme),
        decibels(best.noise) if aside else None,
        (*obstacles, *_constant_notes(search, scheme), *notes),
        (search, best, scheme),
    )


def _limit_notes(network: Network, trial: Trial, limit: AccuracyLimit) -> list[str]:
    found, kind = trial.evaluation, "16 bits" if limit.in_16_bits else "float"
    measured = f"{found.title} changes by {0 - trial.drop:+.1f} points on {found.count} samples"
    if not trial.promoted:
        return [f"{measured}, within the limit"]
    return [
        f"Kept in {kind} (for the accuracy limit): {_named(network, trial.promoted)}",
        f"{measured}, which also steered that choice",
    ]


def _observe(search: Search, scheme: Scheme) -> set[LayerId]:
    """Measure all that the search will need, in one pass. Returns the head's fragile layers."""
    network, statistics = search.network, search.statistics
    reads = (read.port for group in Plan(network, scheme.types).groups for read in group.reads)
    parts = (port for ports in head_joins(network).values() for port in ports)
    links = find_links(network, scheme.types)
    statistics.observe((*reads, *parts), {link.port: link.axis for link in links})
    return fragile_head(network, lambda port: statistics[port].width)


def _quantized_ends(network: Network) -> dict[LayerId, TensorInfo]:
    ports = {layer.id: layer.port() for layer in network.input_layers}
    ports |= {layer.id: port for layer in network.output_layers if (port := layer.input(0))}
    infos = {layer_id: network.analysis.tensors[port] for layer_id, port in ports.items()}
    return {layer_id: info for layer_id, info in infos.items() if info.quantization}


def _require_finite_weights(network: Network) -> None:
    for layer in network.order:
        ports = layer.inputs[1:] if isinstance(layer.op, Weighted) else ()
        stored = (port for port in ports if stored_constant(network, port))
        if not all(np.isfinite(real_values(network, port)).all() for port in stored):
            raise network.error(layer.id, "its weights hold a NaN or an infinity")


def _float_notes(network: Network) -> list[str]:
    by_reason = defaultdict(list)
    for layer in computing_layers(network):
        if reason := obstacle(network, layer):
            by_reason[reason].append(layer.id)
    return [f"Kept in float ({why}): {_named(network, ids)}" for why, ids in by_reason.items()]


def _constant_notes(search: Search, scheme: Scheme) -> list[str]:
    constant = [
        port.layer
        for port, seen in search.statistics.known.items()
        if seen.low == seen.high and port.layer in scheme.types
    ]
    cause = "Every sample gave one and the same value, so the scale is a guess"
    return [f"{cause}: {_named(search.network, constant)}"] if constant else []


def _named(network: Network, layer_ids: Iterable[LayerId]) -> str:
    wanted = set(layer_ids)
    labels = [network.label(layer.id) for layer in network.order if layer.id in wanted]
    more = len(labels) - _MOST_NAMED
    return ", ".join(labels[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
