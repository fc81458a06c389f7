"""What the user is told after an export."""

from dataclasses import dataclass
from pathlib import Path

from atrous.engine.accuracy.tolerance import Check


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
