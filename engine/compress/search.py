"""The search among ways to quantize one network, judged on samples that were set aside."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.fidelity import Fidelity
from atrous.engine.compress.fitting import fit_filters
from atrous.engine.compress.ranges import RangeMethod, choose_scale
from atrous.engine.compress.rounding import Choice, Rounding
from atrous.engine.compress.statistics import Statistics
from atrous.engine.program import Progress
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.passes.quantize.equalize import Link, equalize, find_links
from atrous.schema.passes.quantize.plan import Plan, ScaleGroup
from atrous.schema.passes.quantize.precision import with_activation
from atrous.schema.passes.quantize.weights import read_filters
from atrous.schema.tensors import FLOAT32, Array, DType, Quantization, TensorInfo

_HEADROOM = 1.25  # between an equalized channel's peak and the tensor's, for unseen samples
_LARGEST_FACTOR = 16
_SAMPLES_FOR_SHARES = 6


@dataclass(frozen=True)
class Scheme:
    """What is to be quantized, and to which types."""

    types: Mapping[LayerId, DType]  # of the layers that compute in integers
    rounded: Collection[LayerId]  # the layers that get int8 weights, float ones too
    ends: Mapping[LayerId, TensorInfo] = field(default_factory=dict)  # as for Plan

    def restricted_to(self, layer_ids: Collection[LayerId]) -> "Scheme":
        """The scheme in which only these layers are quantized."""
        types = {each: self.types[each] for each in layer_ids if each in self.types}
        return Scheme(types, [each for each in layer_ids if each in self.rounded])


@dataclass(frozen=True)
class Candidate:
    """One way to quantize: a float network with its statistics, a range method, and weights."""

    statistics: Statistics
    equalization: str = ""
    ranges: RangeMethod = RangeMethod.MIN_MAX
    weights: Mapping[LayerId, Choice] = field(default_factory=dict)  # others round to nearest
    noise: float = np.inf

    def observe(self, *schemes: Scheme) -> None:
        """Measure, in one pass, whatever ranges these schemes need and the statistics lack."""
        plans = (Plan(self.statistics.network, each.types, each.ends) for each in schemes)
        groups = (group for plan in plans for group in plan.groups)
        ports = {read.port for group in groups for read in group.reads}
        self.statistics.observe(ports)
        self.statistics.require_finite(ports)

    def build(self, scheme: Scheme) -> Network:
        """The quantized network."""
        network = self.statistics.network
        plan = Plan(network, scheme.types, scheme.ends)
        self.observe(scheme)
        filters = {key: self.weights[key].filters for key in scheme.rounded if key in self.weights}
        for layer_id in {*scheme.rounded} - filters.keys() - scheme.types.keys():
            filters[layer_id] = read_filters(network, layer_id).rounded(None)
        return plan.apply(self._scale, filters)

    def describe(self, scheme: Scheme) -> str:
        """Its methods, for people."""
        counts = Counter(each.method for each in self.weights.values())
        roundings = [f"{method} in {count}" for method, count in counts.most_common()]
        parts = (self.equalization, self.ranges if scheme.types else "")
        weights = f"{', '.join(roundings)} of the layers" if roundings else Rounding.NEAREST
        return "; ".join(filter(None, (*parts, weights)))

    def simulate(self, scheme: Scheme) -> Network:
        """The network with floats for 16 bits, whose kernels are slow and whose error is slight."""
        narrow = {key: dtype for key, dtype in scheme.types.items() if dtype.itemsize == 1}
        return self.build(replace(scheme, types=narrow))

    def _scale(self, group: ScaleGroup) -> Quantization:
        reads = [(read, self.statistics[read.port]) for read in dict.fromkeys(group.reads)]
        return choose_scale(reads, group.dtype, self.ranges)


class Search:
    """The candidates for a prepared float network. They learn from ``fit`` alone."""

    def __init__(self, network: Network, fit: Samples, aside: Samples, progress: Progress) -> None:
        self.network, self.fit, self.aside, self._progress = network, fit, aside, progress
        self.statistics = Statistics(network, fit, progress)
        self._fidelity: Fidelity | None = None

    def best(self, scheme: Scheme) -> Candidate:
        """The candidate with the least noise. With no samples set aside, it is the plainest."""
        plain = Candidate(self.statistics)
        plain.observe(scheme)
        if not self.aside:
            return plain
        narrow = [key for key, dtype in scheme.types.items() if dtype.itemsize == 1]
        methods = list(RangeMethod) if narrow else [RangeMethod.MIN_MAX]

        def with_best_ranges(base: Candidate) -> Candidate:
            found = (self._judged(replace(base, ranges=each), scheme) for each in methods)
            return min(found, key=lambda each: each.noise)

        finalists = [with_best_ranges(plain)]
        if equalized := [with_best_ranges(each) for each in self._equalized(narrow)]:
            finalists.append(min(equalized, key=lambda each: each.noise))
        first, *others = sorted(finalists, key=lambda each: each.noise)
        fitted = [self.with_fitted_weights(first, scheme)]
        # Where the weights made most of the noise, the order with nearest rounding says little.
        if fitted[0].noise < first.noise / 2:
            fitted += [self.with_fitted_weights(each, scheme) for each in others]
        return min((first, *fitted), key=lambda each: each.noise)

    def with_fitted_weights(self, base: Candidate, scheme: Scheme) -> Candidate:
        """The candidate with each layer's weights and bias chosen for this scheme."""
        network, base = base.statistics.network, replace(base, weights={})
        weights = fit_filters(
            network, base.simulate(scheme), scheme.rounded, self.fit, self.aside, self._progress
        )
        return self._judged(replace(base, weights=weights), scheme)

    def error_shares(
        self, candidate: Candidate, scheme: Scheme, progress: Progress
    ) -> dict[LayerId, float]:
        """The noise of each layer that alone is quantized, as a share of the sum over all."""
        network, parts, seen = candidate.statistics.network, {}, set[LayerId]()
        for layer in network.order:
            is_quantized = layer.id in scheme.types or layer.id in scheme.rounded
            if is_quantized and layer.id not in seen and not layer.op.moves_data:
                parts[layer.id] = unit = with_activation(network, layer.id)
                seen.update(unit)
        noises: dict[LayerId, float] = {}

        def waiting(*_: object) -> None:
            progress(len(noises), len(parts), "Measuring each layer's error")

        samples = self.aside or self.fit
        fidelity = Fidelity(network, samples.only(samples.names[:_SAMPLES_FOR_SHARES]), waiting)
        weights = {
            key: each._replace(filters=each.alone) for key, each in candidate.weights.items()
        }
        alone = replace(
            candidate, statistics=candidate.statistics.watched_by(waiting), weights=weights
        )
        schemes = {key: scheme.restricted_to(unit) for key, unit in parts.items()}
        alone.observe(*schemes.values())
        for layer_id, each in schemes.items():
            noises[layer_id] = fidelity.noise(alone.simulate(each), "")
        total = sum(noises.values()) or 1
        return {layer_id: noise / total for layer_id, noise in noises.items()}

    def _judged(self, candidate: Candidate, scheme: Scheme) -> Candidate:
        self._fidelity = self._fidelity or Fidelity(self.network, self.aside, self._progress)
        noise = self._fidelity.noise(candidate.simulate(scheme), "Comparing methods")
        return replace(candidate, noise=noise)

    def _equalized(self, layer_ids: Collection[LayerId]) -> list[Candidate]:
        links = find_links(self.network, layer_ids)
        free = [link for link in links if link.is_free]
        variants = {"equalization before depthwise layers": free} if free else {}
        variants |= {"equalization": links} if len(free) < len(links) else {}
        candidates = []
        for name, chosen in variants.items():
            network = equalize(self.network, {link: self._factors(link) for link in chosen})
            statistics = Statistics(network, self.fit, self._progress)
            scaled = {port for link in chosen for port in (link.port, Port(link.producer))}
            known = self.statistics.known.items()
            statistics.known = {port: seen for port, seen in known if port not in scaled}
            candidates.append(Candidate(statistics, name))
        return candidates

    def _factors(self, link: Link) -> Array:
        """What lifts each channel towards the largest: halfway, where weights pay for it."""
        peaks = self.statistics[link.port].peaks
        assert peaks is not None
        with np.errstate(all="ignore"):
            room = np.where(peaks > 0, peaks.max() / (peaks * _HEADROOM), 1)
        return np.asarray(room.clip(1, _LARGEST_FACTOR) ** (1 if link.is_free else 0.5), FLOAT32)
