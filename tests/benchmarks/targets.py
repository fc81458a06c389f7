"""One way to give a figure beside its target: printed now, and kept for the manual's tables."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

FIGURES_FILE = "ATROUS_BENCH_FIGURES"  # the variable that names where figures are appended


@dataclass(frozen=True)
class Figure:
    row: str
    column: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self):
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )

    @property
    def text(self):
        """Three significant digits, and whole numbers as they are."""
        size = abs(self.value)
        digits = 0 if isinstance(self.value, int) or size >= 100 else 1 if size >= 10 else 2
        digits += 0 < size < 0.095
        return self._with_unit(f"{self.value:z,.{digits}f}")

    @property
    def target(self):
        low, high = self.at_least, self.at_most
        if low is None:
            return "" if high is None else self._with_unit(f"≤ {high:,g}")
        return self._with_unit(f"≥ {low:,g}" if high is None else f"{low:,g} to {high:,g}")

    def _with_unit(self, text):
        return f"{text}{self.unit}" if self.unit in ("", "%", "×") else f"{text} {self.unit}"


def report(what, figure, unit="", *, column="Measured", at_most=None, at_least=None):
    """Figures of one ``what`` make one row of a table."""
    value = figure if isinstance(figure, int) else float(figure)
    made = Figure(what.strip(), column, value, unit, at_most, at_least)
    verdict = f"{'met' if made.is_met else 'MISSED':7}({made.target})" if made.target else ""
    title = what if column == "Measured" else f"{what} [{column}]"
    print(f"{title:76}{made.text:>14}  {verdict}", flush=True)
    _keep(asdict(made))


def ran_on(device):
    """Name the hardware that was measured, where that is not the CPU."""
    print(device)
    _keep(device)


def _keep(entry):
    if path := os.environ.get(FIGURES_FILE):
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps(entry), file=file)


def read_figures(path, machine):
    """The figures that a benchmark kept, and the hardware that it named, or else ``machine``."""
    entries = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    named = next((each for each in entries if isinstance(each, str)), machine)
    return [Figure(**each) for each in entries if isinstance(each, dict)], named
