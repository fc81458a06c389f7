"""What the user is told after an export."""

from dataclasses import dataclass, field
from pathlib import Path

from atrous.engine.accuracy.tolerance import Difference
from atrous.schema.ir.network import Network


@dataclass(frozen=True)
class Check:
    """One run of the written file, compared with the network in memory or the original file."""

    runtime: str  # "Atrous" for the file as read back, else a name and version
    output: str  # the one that is furthest off
    difference: float  # the largest, in that output's stored values
    relative: float  # as a share of its largest value
    steps: float | None = None  # in quantization steps, where the network has any
    size: str = ""  # the inputs' shapes, in a further run at other dynamic sizes
    remark: str = ""  # what it was compared with, or why the difference is allowed

    @classmethod
    def of(
        cls, runtime: str, network: Network, worst: Difference, size: str, remark: str = ""
    ) -> "Check":
        """The check whose furthest output differs by ``worst``."""
        found, outputs = worst.deviation, network.output_layers
        name = outputs[worst.position].name if outputs else ""
        return cls(runtime, name, found.largest, found.relative, found.steps, size, remark)

    @property
    def place(self) -> str:
        """The runtime, and the size if it is a further one."""
        return f"{self.runtime} at {self.size}" if self.size else self.runtime

    def __str__(self) -> str:
        remark = f", {self.remark}" if self.remark else ""
        if not self.difference:
            return f"no difference{remark}"
        where = (f" in output '{self.output}'" if self.output else "") + remark
        if self.steps is not None:
            return f"largest difference {self.steps:.3g} step{'s' * (self.steps != 1)}{where}"
        share = f"{self.relative:.1e} of the largest value"
        return f"largest difference {self.difference:.2g} ({share}){where}"


@dataclass(frozen=True)
class ExportReport:
    """The outcome of an export that wrote its file."""

    path: Path
    checks: tuple[Check, ...] = ()
    skipped: str = ""  # which runs were left out, and why
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what was changed or dropped on the way
    file_bytes: int = 0  # with its external data
    verified: bool = False  # outputs were compared, and no check leaves a doubt

    @property
    def verdict(self) -> str:
        """A few words on how far the file can be trusted: "verified in Atrous", say."""
        runtimes = " and ".join(dict.fromkeys(check.runtime for check in self.checks))
        count = len(self.warnings)
        warned = f", with {count} warning{'s' * (count != 1)}" if count else ""
        return (f"verified in {runtimes}" if self.verified else "not verified") + warned

    def lines(self) -> list[str]:
        """The whole report, a sentence to a line."""
        return [
            f"Wrote {self.path}.",
            f"It has {self.file_bytes:,} bytes, and is {self.verdict}.",
            *(f"Warning: {warning}" for warning in self.warnings),
            *(
                f"{'Read back and run' if check.runtime == 'Atrous' else 'Run'} in {check.place}: "
                f"{check}."
                for check in self.checks
            ),
            *filter(None, [self.skipped]),
            *self.notes,
        ]


@dataclass
class Findings:
    """What the checks of one export have found so far."""

    checks: list[Check] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    in_doubt: bool = False

    def doubt(self, warning: str) -> None:
        """Add a warning that also keeps the file from counting as verified."""
        self.warnings.append(warning)
        self.in_doubt = True

    def report(self, path: Path, notes: list[str], file_bytes: int) -> ExportReport:
        """The report, with each run's checks together and nothing said twice."""
        sizes = list(dict.fromkeys(check.size for check in self.checks))
        return ExportReport(
            path,
            checks=tuple(sorted(self.checks, key=lambda check: sizes.index(check.size))),
            skipped=" ".join(dict.fromkeys(self.skipped)),
            warnings=tuple(dict.fromkeys(self.warnings)),
            notes=tuple(notes),
            file_bytes=file_bytes,
            verified=bool(self.checks) and not self.in_doubt,
        )
