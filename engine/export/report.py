"""What the user is told after an export."""

from dataclasses import dataclass
from pathlib import Path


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
class ExportReport:
    path: Path
    checks: tuple[Check, ...] = ()
    skipped: str = ""  # which runs were left out, and why
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what was changed or dropped on the way

    def lines(self) -> list[str]:
        """The whole report, a sentence to a line."""
        return [
            f"Wrote {self.path}.",
            *(f"Read back and run in {check.runtime}: {check}." for check in self.checks[:1]),
            *(f"Run in {check.runtime}: {check}." for check in self.checks[1:]),
            *filter(None, [self.skipped]),
            *(f"Warning: {warning}" for warning in self.warnings),
            *self.notes,
        ]
