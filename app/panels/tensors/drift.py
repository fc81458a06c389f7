"""How far each layer's values lie from the reference's, and where they first part."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from atrous.app import units
from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.panels.panel import side_by_side
from atrous.app.panels.plots import Plot, select_by_click
from atrous.app.panels.table import Column, Table
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import NOTHING_TO_COMPARE, TensorView
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, button, counted, short_name
from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import LayerDrift, measure_drift, worst
from atrous.schema.errors import ModelError

_NOTABLE_SATURATION = 0.01


@dataclass(frozen=True, slots=True)
class DriftRow:
    """One layer's drift."""

    title: str
    position: int | None
    drift: LayerDrift

    def figure(self, name: str) -> float | None:
        if name == "saturated":
            return self.drift.saturated_after
        value: float | None = getattr(self.drift.deviation, name, None)
        return value


@dataclass(frozen=True, eq=False)
class DriftAnswer:
    """What the Drift view shows."""

    rows: list[DriftRow]
    outputs: Deviation | None

    @cached_property
    def first(self) -> int | None:
        """The first row that diverges or, if none does, where rounding first passes one step."""
        diverging = (at for at, row in enumerate(self.rows) if row.drift.diverges)
        apart = (at for at, row in enumerate(self.rows) if (row.figure("steps") or 0) > 1)
        return next(itertools.chain(diverging, apart), None)


# What the plot can show: the chooser's entry, the axis's title and the factor.
_FIGURES = {
    "rms": ("RMS", "RMS drift, %", 100),
    "relative": ("Largest", "largest drift, %", 100),
    "steps": ("Steps", "steps", 1),
    "saturated": ("Saturated", "saturated, %", 100),
}


class DriftView(TensorView):
    """The view of drift, layer by layer."""

    title = "Drift"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.answer = DriftAnswer([], None)
        self.plot, self.table = Plot("Drift of each layer"), Table("Drift of each layer")
        self.row.addWidget(side_by_side([self.plot, self.table], [1, 1]))
        self.figure = Chooser("The figure to plot. Steps and saturation are for quantized layers")
        for key, (name, *_) in _FIGURES.items():
            self.figure.addItem(name, key)
        self.figure.currentIndexChanged.connect(self.changed)
        tip = "Select the first layer that rounding does not explain, or else is over a step off"
        self.jump = button("First divergence", tip, self._jump)
        self.controls = [self.figure, self.jump]
        self.plot.clicked.connect(self._click)
        self.table.chosen.connect(self._choose)

    def missing(self, sides: Sides) -> str:
        return "" if sides.before else NOTHING_TO_COMPARE.format("the drift of each layer")

    def work(self, sides: Sides) -> Callable[[Job], DriftAnswer]:
        def run(job: Job) -> DriftAnswer:
            before, after = sides.workloads(job)
            found, network = measure_drift(before, after, job), after.network
            if not found.layers:
                raise ModelError("the two networks have no layer in common")
            rows = [
                DriftRow(short_name(network[layer]), network.positions.get(layer), each)
                for each in found.layers
                for layer in [each.after.layer]
            ]
            return DriftAnswer(rows, worst(found.outputs))

        return run

    def present(self, answer: DriftAnswer) -> str:
        self.answer, first = answer, answer.first
        self.jump.setEnabled(first is not None)
        self.table.show_rows(_columns(answer.rows), answer.rows, self._describe)
        self._draw(answer.rows, first)
        outputs = f"outputs drift {answer.outputs}" if answer.outputs else "output shapes differ"
        if count := sum(bool(row.figure("rescaled")) for row in answer.rows):
            outputs += f" · {counted(count, 'equalized layer')} scaled back"
        if first is None:
            return f"No layer differs by more than rounding · {outputs}"
        row = answer.rows[first]
        found = f"First divergence at @{row.position}"
        if not row.drift.diverges:
            found = f"First over one step at @{row.position}, by rounding alone"
        return f"{found} · {outputs} · {row.title}"

    def mark_selection(self) -> None:
        selected = set(self.document.selection)
        marks = [at for at, x in enumerate(self.answer.rows) if x.drift.after.layer in selected]
        self.plot.highlight(marks)
        self.table.highlight(marks)

    def _draw(self, rows: list[DriftRow], first: int | None) -> None:
        plot, colours, key = self.plot, theme().colours, self.figure.currentData()
        _, axis, factor = _FIGURES[key]
        values = [(row.figure(key) or 0.0) * factor for row in rows]
        top = max(filter(math.isfinite, values), default=0.0) or 1.0
        heights = [value if math.isfinite(value) else top for value in values]
        plot.start(len(rows), self._describe, axis)
        if key == "saturated":
            before = [factor * (row.drift.saturated_before or 0.0) for row in rows]
            plot.add_bars(before, colours.baseline, 0.95)
            top = max(top, *before)
        plot.add_bars(
            heights, [colours.worse if x.drift.diverges else colours.accent for x in rows], 0.7
        )
        apart = [at for at, row in enumerate(rows) if row.drift.deviation is None][:300]
        plot.add_points(apart, [top / 20] * len(apart), colours.worse, "x", 7)
        if first is not None:
            plot.add_points([first], [heights[first] + top / 14], colours.text, "t", 9)
        plot.number_columns([row.position for row in rows])
        plot.frame(top, keep_zoom=True)

    def _describe(self, number: int) -> str:
        row = self.answer.rows[number]
        drift, found = row.drift, row.drift.deviation
        shares = {"Saturated": drift.saturated_after, "Saturated before": drift.saturated_before}
        figures = [
            ("Largest drift", str(found) if found else "the shapes differ"),
            ("RMS drift", units.percent(found.rms) if found else ""),
            *((name, units.percent(x)) for name, x in shares.items() if x is not None),
            ("Verdict", "diverges" if drift.diverges else "within rounding"),
        ]
        return units.tip(row.title, figures)

    def _jump(self) -> None:
        if (first := self.answer.first) is not None:
            self._choose([first])

    def _click(self, number: int) -> None:
        select_by_click(self.document, [self.answer.rows[number].drift.after.layer])

    def _choose(self, numbers: list[int]) -> None:
        self.document.select(self.answer.rows[at].drift.after.layer for at in numbers)


def _columns(rows: list[DriftRow]) -> list[Column[DriftRow]]:
    def diverging(row: DriftRow) -> str | None:
        return theme().colours.worse if row.drift.diverges else None

    def saturating(row: DriftRow) -> str | None:
        more = (row.drift.saturated_after or 0) - (row.drift.saturated_before or 0)
        return theme().colours.warning if more > _NOTABLE_SATURATION else None

    columns: list[Column[DriftRow]] = [
        Column("@", lambda row: row.position, "000", str),
        Column("Layer", lambda row: row.title, "x" * 16, stretches=True),
        Column("RMS", lambda row: row.figure("rms"), "0.0001%", units.percent, diverging),
        Column("Largest", lambda row: row.figure("relative"), "0.0001%", units.percent),
    ]
    if any(row.figure("steps") is not None for row in rows):
        columns += [
            Column("Steps", lambda row: row.figure("steps"), "000.0", units.digits),
            Column("Saturated", lambda row: row.figure("saturated"), "", units.percent, saturating),
        ]
    return columns
