"""What a comparison of outputs means for an export: a check, a warning or a failure."""

from collections.abc import Sequence

from atrous.engine.accuracy.tolerance import Difference, beyond, largest
from atrous.engine.export.report import Check, Findings
from atrous.engine.export.samples import Sample
from atrous.schema.errors import ModelError


def record_comparison(
    findings: Findings, runtime: str, sample: Sample, found: Sequence[Difference]
) -> None:
    """Record differences that are all within the tolerance, or within the measured rounding."""
    large = [each for each in beyond(found) if not each.is_slight]
    worst = largest(large or found)
    remark = "within what rounding does to this network" if worst.excess > 1 else ""
    check = Check.of(runtime, sample.run.network, worst, sample.size, remark)
    findings.checks.append(check)
    if large:
        findings.doubt(
            f"run in {check.place}, output '{check.output}' differs by {worst}. Rounding alone "
            "moves it about as far on this input, so a fault could hide there: try a real input."
        )


def off_error(check: Check, worst: Difference) -> ModelError:
    """The failure for a difference that nothing explains."""
    return ModelError(f"run in {check.place}, the written file is off: {check}; {worst.limit}")
