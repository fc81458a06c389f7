"""What a comparison of outputs means for an export: a check, a warning or a failure."""

from collections.abc import Sequence

import numpy as np

from atrous.engine.accuracy.tolerance import Difference, Tolerance, beyond, largest
from atrous.engine.export.report import Check, Findings
from atrous.engine.export.samples import Sample
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array


def record_if_reordered(
    findings: Findings, runtime: str, sample: Sample, tolerance: Tolerance, outputs: list[Array]
) -> bool:
    """Record outputs that are right but for the order of near ties, and say whether they are."""
    expected, aligned = sample.run.results, sample.rankings.aligned(outputs)
    if all(map(np.array_equal, aligned, outputs)):
        return False
    found = tolerance.compare(expected, aligned)
    if beyond(found):
        noise = tolerance.compare(expected, sample.rankings.aligned(sample.run.perturbed))
        if beyond(found, noise):
            return False
    record_comparison(findings, runtime, sample, found, sample.rankings.remark)
    return True


def record_comparison(
    findings: Findings, runtime: str, sample: Sample, found: Sequence[Difference], how: str = ""
) -> None:
    """Record differences that are all within the tolerance, or within the measured rounding."""
    large = [each for each in beyond(found) if not each.is_slight]
    worst = largest(large or found)
    rounding = "within what rounding does to this network" if worst.excess > 1 else ""
    remark = ", ".join(filter(None, (rounding, how)))
    check = Check.of(runtime, sample.run.network, worst, sample.size, remark)
    findings.checks.append(check)
    if large:
        findings.doubt(
            f"run in {check.place}, output '{check.output}' differs by {worst}. Rounding alone "
            "moves it about as far on this input, so a fault could hide there: "
            "try another input, preferably a real one."
        )


def off_error(check: Check, worst: Difference) -> ModelError:
    """The failure for a difference that nothing explains."""
    return ModelError(f"run in {check.place}, the written file is off: {check}; {worst.limit}")
