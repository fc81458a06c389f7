"""Calibration: the distribution of each tensor's values over the samples, in little memory."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.program import Progress
from atrous.engine.session import Session
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.normalization import Softmax
from atrous.schema.tensors import FLOAT32, Array

_BINS = 2**16  # one for each value of a float32's upper half, so no range need be known before
_COUNTED = 2**14  # elements of one sample's tensor; the extremes are those of all
_SOFTMAX_LEVELS = 256  # all the logits that are raised add up to less than one
_PRIMES = np.array([1, 7, 11, 13, 17, 23, 37, 53, 79, 113, 167, 251, 373, 557, 839, 1259, 1889])


@dataclass
class Distribution:
    """The extremes of a tensor, and a histogram whose bins are within 1% of their values."""

    lows: list[float] = field(default_factory=list)  # of each sample
    highs: list[float] = field(default_factory=list)
    size: int = 0  # of one sample's tensor
    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.uint32))
    peaks: Array | None = None  # the largest magnitude in each channel, if that was asked for
    fault: str = ""  # the first sample that gave a NaN or an infinity

    def add(self, values: Array, name: str, turn: int = 0, axis: int | None = None) -> None:
        """Count one sample's values. ``turn`` varies which of a large tensor's are counted."""
        if not values.size:
            return
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            self.fault = self.fault or name
            return
        self.lows.append(low)
        self.highs.append(high)
        self.size = values.size
        some = np.ascontiguousarray(spread(values, _COUNTED, turn), FLOAT32)
        np.add.at(self.counts, some.view(np.uint32) >> 16, np.uint32(1))
        if axis is not None:
            peaks = np.abs(values) if low < 0 else values
            for other in range(values.ndim):  # one axis at a time is several times as fast
                if other != axis % values.ndim:
                    peaks = peaks.max(other, keepdims=True)
            self.peaks = np.maximum(peaks.ravel(), 0 if self.peaks is None else self.peaks)

    @property
    def low(self) -> float:
        """The smallest value."""
        return min(self.lows, default=np.inf)

    @property
    def high(self) -> float:
        """The largest value."""
        return max(self.highs, default=-np.inf)

    @property
    def width(self) -> float:
        """The range that a scale would have to span, which holds 0."""
        return max(self.high, 0) - min(self.low, 0)

    @property
    def histogram(self) -> tuple[Array, Array]:
        """The values that occurred, in ascending order, and the share of each."""
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        values = ((bins << 16) | 0x8000).view(FLOAT32).clip(self.low, self.high)
        order = np.argsort(values)
        return values[order].astype(np.float64), self.counts[bins][order] / self.counts.sum()


class Statistics:
    """The distributions of a float network's tensors. Each is measured once, when first needed."""

    def __init__(self, network: Network, samples: Samples, progress: Progress) -> None:
        self.network, self._samples, self._progress = network, samples, progress
        self.known: dict[Port, Distribution] = {}

    def __getitem__(self, port: Port) -> Distribution:
        self.observe([port])
        return self.known[port]

    def watched_by(self, progress: Progress) -> "Statistics":
        """The same measurements, with further ones reported to another caller."""
        other = Statistics(self.network, self._samples, progress)
        other.known = self.known
        return other

    def require_finite(self, ports: Collection[Port]) -> None:
        """Raise ModelError, naming the first layer and a sample, if a tensor was not finite."""
        for port in (port for layer in self.network.order for port in layer.ports):
            if port in ports and (sample := self[port].fault):
                reason = f"{sample} gives it a NaN or an infinity, which no scale can hold"
                raise self.network.error(port.layer, reason)

    def observe(self, ports: Iterable[Port], channels: Mapping[Port, int] | None = None) -> None:
        """Measure these tensors in one pass, and each channel's peak along the given axes."""
        network, channels = self.network, channels or {}
        found = {port: Distribution() for port in (*ports, *channels) if port not in self.known}
        computed = []
        for port, distribution in found.items():
            if isinstance(op := network[port.layer].op, Constant):
                distribution.add(op.value, "its own values")
            else:
                computed.append(port)
        if computed:
            session = Session(network, threads=1, keep=computed)
            stream = self._samples.stream(network, self._progress, "Measuring ranges")
            for turn, sample in enumerate(stream):
                session.run(sample.inputs)
                for port in computed:
                    values = telling_values(network, port, session.tensor(port))
                    found[port].add(values, sample.name, turn, channels.get(port))
        self.known |= found


def spread(values: Array, count: int, turn: int = 0) -> Array:
    """About ``count`` of a tensor's elements, at a prime step, which visits all its channels."""
    step = _PRIMES[np.searchsorted(_PRIMES[:-1], values.size / count)]
    return np.asarray(values.ravel()[turn % step :: step])


def telling_values(network: Network, port: Port, values: Array) -> Array:
    """A tensor's real values, without the depths of logits that its softmax makes nothing of."""
    reader = only_reader(network, port)
    if not (reader and isinstance(op := reader.op, Softmax) and op.beta > 0 and values.size):
        return values
    margin = math.log(_SOFTMAX_LEVELS * values.shape[op.axis]) / op.beta
    return np.asarray(np.maximum(values, values.max(op.axis, keepdims=True) - margin))
