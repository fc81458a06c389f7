"""Whether two runs of what should be the same network differ by more than rounding explains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from atrous.engine.accuracy.deviation import Deviation, compare_values
from atrous.engine.accuracy.tensors import output_ports
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import FLOAT16, Array, format_shape

FLOAT32_TOLERANCE = 1e-4  # of a tensor's largest value
FLOAT16_TOLERANCE = 1e-2  # runtimes round to 11 bits after different layers
STEPS_TOLERANCE = 5
FLIPS_TOLERANCE = 1e-3  # the share of indices or Booleans that near ties may flip
# Past these, a difference is more than slight even where rounding explains it.
_SLIGHT_SHARE, _SLIGHT_STEPS, _NEAR_ZERO = 1e-2, 15, 1e-5
_NOISE_MARGIN = 3  # one draw of rounding errors may be this many times another
_LEVELS = 255


@dataclass(frozen=True)
class Difference:
    """How one tensor differs between two runs, measured against its fixed tolerance."""

    position: int  # among the compared tensors
    deviation: Deviation  # in stored values
    excess: float  # as a multiple of the tolerance
    limit: str  # the tolerance, for a message
    is_slight: bool  # small enough that a wrong layer would not hide in it

    def is_like(self, noise: "Difference") -> bool:
        """Whether it is no larger than a difference that rounding alone is known to cause."""
        return (
            math.isfinite(self.excess)
            and math.isfinite(noise.excess)
            and self.excess <= _NOISE_MARGIN * noise.excess
            # A single value that flipped excuses no shift of them all.
            and self.deviation.rms <= _NOISE_MARGIN * noise.deviation.rms
        )

    def __str__(self) -> str:
        steps = self.deviation.steps
        if steps is not None:
            return f"{steps:.3g} step{'s' * (steps != 1)}"
        return f"{self.deviation.relative:.1e} of the largest value"


def beyond(differences: Sequence[Difference], *noises: Sequence[Difference]) -> list[Difference]:
    """The differences that exceed their tolerance, and every measured noise of their tensor."""
    return [
        each
        for each in differences
        if each.excess > 1 and not any(each.is_like(noise[each.position]) for noise in noises)
    ]


def largest(differences: Sequence[Difference]) -> Difference:
    """The difference that takes up most of its tolerance."""
    nothing = Difference(0, Deviation(0.0, 0.0, 0.0, None), 0.0, "", True)
    return max(differences, key=lambda each: each.excess, default=nothing)


class Tolerance:
    """The fixed tolerances for tensors of a network, by default its outputs.

    ``in_runtime`` is for another runtime's results: given quantized weights, it may quantize a
    float input on the fly.
    """

    def __init__(
        self, network: Network, ports: Sequence[Port] | None = None, *, in_runtime: bool = False
    ) -> None:
        self._network = network
        self._ports = ports or output_ports(network)
        ignored = Input if in_runtime else Input | Constant  # nobody rounds these
        tensors = network.analysis.tensors.items()
        self.in_steps = any(
            info.quantization and not isinstance(network[port.layer].op, ignored)
            for port, info in tensors
        )
        half = any(
            info.dtype == FLOAT16 and not isinstance(network[port.layer].op, Input | Constant)
            for port, info in tensors
        )
        self._share = FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE

    def compare(self, expected: Sequence[Array], actual: Sequence[Array]) -> list[Difference]:
        """A difference for each tensor. Another shape or type is an infinite one."""
        pairs = dict(enumerate(zip(expected, actual, strict=True)))
        for positions in self._detectors():
            wanted, got = ([each[at] for at in positions] for each in (expected, actual))
            if list(map(_type, wanted)) == list(map(_type, got)):
                slack = STEPS_TOLERANCE / _LEVELS if self.in_steps else self._share
                pairs.update(zip(positions, _matched_detections(wanted, got, slack), strict=True))
        return [self._difference(position, *pair) for position, pair in pairs.items()]

    def _difference(self, position: int, expected: Array, actual: Array) -> Difference:
        if _type(expected) != _type(actual):
            endless = Deviation(math.inf, math.inf, math.inf, None)
            limit = f"it is {_type(actual)}, not {_type(expected)}"
            return Difference(position, endless, math.inf, limit, False)
        # Runtimes need not agree on what is undefined, but must not make anything so.
        defined = np.isfinite(expected)
        expected, actual = expected[defined], actual.reshape(defined.shape)[defined]
        info = self._network.info(port := self._ports[position])
        quantized = bool(info and info.quantization)
        if not quantized and expected.dtype.kind != "f":
            flips = int(np.count_nonzero(expected != actual))
            share = flips / max(expected.size, 1)
            limit = f"{flips} of its {expected.size} values differ"
            found = compare_values(expected, actual)
            return Difference(
                position, found, share / FLIPS_TOLERANCE, limit, share <= _SLIGHT_SHARE
            )
        magnitude = float(np.abs(expected.astype(float)).max(initial=0)) or 1
        if self.in_steps:
            step = 1.0 if quantized else self._step(port) or magnitude / _LEVELS
            found = compare_values(expected, actual, step)
            steps, limit = found.steps or 0, f"the limit is {STEPS_TOLERANCE}"
            is_slight = steps <= _SLIGHT_STEPS or found.largest <= _NEAR_ZERO
            return Difference(position, found, steps / STEPS_TOLERANCE, limit, is_slight)
        found = compare_values(expected, actual)
        is_slight = found.relative <= _SLIGHT_SHARE or found.largest <= _NEAR_ZERO
        excess = found.largest / magnitude / self._share
        return Difference(position, found, excess, f"the limit is {self._share:.0e}", is_slight)

    def _step(self, port: Port | None) -> float | None:
        """The scale of the quantized tensor whose values a float tensor has, if there is one."""
        while port and (info := self._network.info(port)):
            if info.quantization:
                return max(info.quantization.scales)
            layer = self._network[port.layer]
            if not layer.op.moves_data and not isinstance(layer.op, Dequantize):
                break
            port = layer.input(0)
        return None

    def _detectors(self) -> Iterator[list[int]]:
        """For each detector, the positions of its four results among the compared tensors."""
        for layer in self._network.order:
            if isinstance(layer.op, DetectionPostProcess) and set(layer.ports) <= set(self._ports):
                yield [self._ports.index(port) for port in layer.ports]


def _type(array: Array) -> str:
    """Shape and type. A format may have [1] for a scalar."""
    return f"{format_shape(array.shape or (1,))} {array.dtype}"


def _matched_detections(
    expected: Sequence[Array], actual: Sequence[Array], slack: float
) -> list[tuple[Array, Array]]:
    """Boxes, classes, scores and counts to compare, with each detection beside its best match.

    Detections within ``slack`` of the weakest may fall on either side of the cut. They match
    themselves, so only the best score is compared if all of them are that weak.
    """
    wanted, got = _detections(*expected), _detections(*actual)
    if not len(wanted) or not len(got):
        return [(np.zeros(0), np.zeros(0))] * 3 + [(expected[3], actual[3])]
    cut = wanted[:, 5].min() + slack

    def match(row: Array, others: Array) -> Array:
        distances = np.nan_to_num(np.abs(others - row), nan=np.inf).max(1)
        return np.asarray(others[distances.argmin()]) if row[5] > cut else row

    ours = np.vstack([wanted, *(match(row, wanted) for row in got)])
    theirs = np.vstack([*(match(row, got) for row in wanted), got])
    scores = np.append(ours[:, 5], wanted[:, 5].max()), np.append(theirs[:, 5], got[:, 5].max())
    return [(ours[:, :4], theirs[:, :4]), (ours[:, 4], theirs[:, 4]), scores, (expected[3],) * 2]


def _detections(boxes: Array, classes: Array, scores: Array, count: Array) -> Array:
    """Rows of top, left, bottom, right, class and score. Past the count, runtimes leave litter."""
    rows = np.column_stack([boxes.reshape(-1, 4), classes.ravel(), scores.ravel()])
    return rows[: int(np.clip(np.nan_to_num(count.item()), 0, len(rows)))].astype(np.float64)
