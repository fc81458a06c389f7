"""How far a run's outputs are from the expected ones, and whether that is too far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import FLOAT16, Array

FLOAT32_TOLERANCE = 1e-4  # of an output's largest value
FLOAT16_TOLERANCE = 1e-2  # runtimes round to 11 bits after different layers
STEPS_TOLERANCE = 5
FLIPS_TOLERANCE = 1e-3  # the share of indices or Booleans that near ties may flip
_LEVELS = 255


@dataclass(frozen=True)
class Check:
    """One run of the written file, against the network in memory."""

    runtime: str  # "Atrous" for the file as read back, else a name and version
    output: str  # the one that is furthest off
    difference: float  # the largest, in that output's stored values
    relative: float  # as a share of its largest value
    steps: float | None = None  # in quantization steps, where the network has any

    def __str__(self) -> str:
        if not self.difference:
            return "no difference"
        where = f" in output '{self.output}'" if self.output else ""
        if self.steps is not None:
            return f"largest difference {self.steps:.3g} step{'s' * (self.steps != 1)}{where}"
        share = f"{self.relative:.1e} of the largest value"
        return f"largest difference {self.difference:.2g} ({share}){where}"


@dataclass(frozen=True)
class Gap:
    check: Check
    excess: float  # as a multiple of what is allowed
    rule: str

    @property
    def too_large(self) -> bool:
        return self.excess > 1


class Judge:
    """Compares runs with the outputs that a network gave."""

    def __init__(self, network: Network, expected: Sequence[Array]) -> None:
        self._network, self._expected = network, expected
        self._ports = [layer.inputs[0] for layer in network.output_layers]
        computed, stored = [], []
        for port, info in network.analysis.tensors.items():
            op = network[port.layer].op
            if isinstance(op, Constant):
                stored.append(info)
            elif not isinstance(op, Input):  # whatever its type, nobody rounds an input
                computed.append(info)
        self.quantized = any(info.quantization for info in computed)
        # Given quantized weights, a runtime may quantize the float input on the fly.
        self.runtimes_may_round = self.quantized or any(info.quantization for info in stored)
        half = any(info.dtype == FLOAT16 for info in computed)
        self._tolerance = FLOAT16_TOLERANCE if half else FLOAT32_TOLERANCE

    def worst_gap(self, runtime: str, actual: Sequence[Array], *, in_steps: bool) -> Gap:
        """``actual`` has the expected shapes and types."""
        gaps = [
            self._gap(runtime, position, difference, in_steps)
            for position, difference in self._differences(actual, in_steps)
        ]
        nothing = Gap(Check(runtime, "", 0.0, 0.0), 0.0, "")
        return max(gaps, key=lambda gap: gap.excess, default=nothing)

    def _differences(self, actual: Sequence[Array], in_steps: bool) -> Iterator[tuple[int, Array]]:
        matched: dict[int, Array] = {}
        slack = STEPS_TOLERANCE / _LEVELS if in_steps else self._tolerance
        for positions in self._detectors():
            wanted, got = ([each[at] for at in positions] for each in (self._expected, actual))
            matched.update(zip(positions, _detection_differences(wanted, got, slack), strict=True))
        for position, pair in enumerate(zip(self._expected, actual, strict=True)):
            yield position, matched[position] if position in matched else _difference(*pair)

    def _gap(self, runtime: str, position: int, differences: Array, in_steps: bool) -> Gap:
        expected, port = self._expected[position], self._ports[position]
        name = self._network.output_layers[position].name
        difference = float(differences.max(initial=0))
        largest = float(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)) or 1
        relative = difference / largest
        info = self._network.info(port)
        assert info
        if not info.quantization and info.dtype.kind != "f":
            flips = int(np.count_nonzero(differences))
            rule = f"{flips} of its {expected.size} values differ"
            excess = flips / max(expected.size, 1) / FLIPS_TOLERANCE
            return Gap(Check(runtime, name, difference, relative), excess, rule)
        if in_steps:
            step = 1.0 if info.quantization else self._step(port) or largest / _LEVELS
            steps = round(difference / step, 3)
            rule = f"the limit is {STEPS_TOLERANCE}"
            check = Check(runtime, name, difference, relative, steps)
            return Gap(check, steps / STEPS_TOLERANCE, rule)
        rule = f"the limit is {self._tolerance:.0e}"
        return Gap(Check(runtime, name, difference, relative), relative / self._tolerance, rule)

    def _step(self, port: Port | None) -> float | None:
        """The scale of the quantized tensor whose values a float output has, if there is one."""
        while port and (info := self._network.info(port)):
            if info.quantization:
                return max(info.quantization.scales)
            layer = self._network[port.layer]
            if not layer.op.moves_data and not isinstance(layer.op, Dequantize):
                break
            port = layer.input(0)
        return None

    def _detectors(self) -> Iterator[list[int]]:
        """For each detector, the positions among the outputs of its four results."""
        for layer in self._network.order:
            if isinstance(layer.op, DetectionPostProcess) and set(layer.ports) <= set(self._ports):
                yield [self._ports.index(port) for port in layer.ports]


def _difference(expected: Array, actual: Array) -> Array:
    """Runtimes need not agree on what is undefined, but must not make anything so."""
    defined = np.isfinite(expected)
    gaps = np.abs(actual[defined].astype(np.float64) - expected[defined])
    return np.asarray(np.where(np.isnan(gaps), np.inf, gaps))


def _detection_differences(
    expected: Sequence[Array], actual: Sequence[Array], slack: float
) -> list[Array]:
    """For each of the four outputs, the largest distance from a detection to its best match.

    Detections within ``slack`` of the weakest may fall on either side of the cut, so only the best
    score is compared if all of them are.
    """
    wanted, got = _detections(*expected), _detections(*actual)
    if not len(wanted) or not len(got):
        return [np.zeros(0)] * 3 + [np.array([len(wanted) + len(got)])]
    cut = wanted[:, 5].min() + slack
    worst = np.array([0, 0, 0, 0, 0, abs(wanted[:, 5].max() - got[:, 5].max())])
    for rows, others in ((wanted, got), (got, wanted)):
        for row in rows[rows[:, 5] > cut]:
            distances = np.nan_to_num(np.abs(others - row), nan=np.inf)
            worst = np.maximum(worst, distances[distances.max(1).argmin()])
    return [worst[:4], worst[4:5], np.nan_to_num(worst[5:], nan=np.inf), np.zeros(0)]


def _detections(boxes: Array, classes: Array, scores: Array, count: Array) -> Array:
    """Rows of top, left, bottom, right, class and score. Past the count, runtimes leave litter."""
    rows = np.column_stack([boxes.reshape(-1, 4), classes.ravel(), scores.ravel()])
    return rows[: int(np.clip(np.nan_to_num(count.item()), 0, len(rows)))].astype(np.float64)
