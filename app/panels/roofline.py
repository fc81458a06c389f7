"""Each step's speed against its arithmetic intensity, under the roof of this machine's peaks."""

import functools
from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from atrous.app import units
from atrous.app.jobs import Job
from atrous.app.panels.panel import Panel, no_result_hint, side_by_side
from atrous.app.panels.plots import ScatterPlot, select_by_click
from atrous.app.panels.table import Column, Table
from atrous.app.panels.timing_rows import TimingRow, step_row
from atrous.app.profiler import Profiler
from atrous.app.profiler.results import Result
from atrous.app.theme import theme
from atrous.engine.profiling.roofline import Roofline, RooflinePoint, measure_roofline
from atrous.engine.workload import RunConfig
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

Entry = tuple[TimingRow, RooflinePoint]
_COLUMNS: list[Column[Entry]] = [
    Column("@", lambda each: each[0].position, "000", str),
    Column("Layer", lambda each: each[0].title, "x" * 16, stretches=True),
    Column("MAC/B", lambda each: each[1].macs_per_byte, "00.00", units.digits),
    Column("GMAC/s", lambda each: each[1].macs_per_second / 1e9, "00.00", units.digits),
    Column("Of roof", lambda each: each[1].share_of_roof, "000%", "{:.0%}".format),
]


class LogPlot(ScatterPlot):
    """A scatter plot on logarithmic axes."""

    def show_between(self, low: Array, high: Array) -> None:
        self.plotItem.vb.setRange(None, (low[0], high[0]), (low[1], high[1]), padding=0)
        for side, least, most in zip(("bottom", "left"), low, high, strict=True):
            leads = (1, 2, 5) if most - least < 2 else (1, 3) if most - least < 3.5 else (1,)
            powers = range(int(np.floor(least)), int(most) + 1)
            values = [lead * 10.0**power for power in powers for lead in leads]
            self.plotItem.getAxis(side).setTicks([[(np.log10(x), f"{x:g}") for x in values], []])


class RooflinePanel(Panel):
    """The roofline plot and its table."""

    title = "Roofline"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.entries: list[Entry] = []
        self._asked: Result | None = None
        self._found: tuple[Result, Roofline] | None = None
        self._drawn: tuple[object, ...] = ()
        self._worker = profiler.queue.new_worker()
        self._worker.changed.connect(self.invalidate)
        profiler.changed.connect(self.invalidate)

    def build(self) -> QWidget:
        self.plot, self.table = LogPlot("Roofline"), Table("Speed of each step")
        self.plot.clicked.connect(self._click)
        self.table.chosen.connect(self._choose)
        return side_by_side([self.plot, self.table], [3, 2])

    def refresh(self) -> None:
        result = self.profiler.result
        if result is None:
            self._asked, self._found, self._drawn = None, None, ()
            purpose = "whether arithmetic or memory limits each layer"
            self.show_hint(no_result_hint(self.profiler, purpose))
            return
        if result is not self._asked:
            self._asked = result
            work = self.profiler.queue.in_turn(functools.partial(self._measure, result))
            self._worker.start("Roofline", work, self._take)
        if self._found is None:
            waiting = "Measuring this machine's peaks…"
            self.show_hint(
                waiting if self._worker.busy else "Press Profile to measure the roofline."
            )
        elif not self._found[1].points:
            self.show_hint("The roofline shows timed convolutions and matrix products: none here.")
        else:
            if self._drawn != (drawn := (self._found[0], theme().colours)):
                self._drawn = drawn
                self._draw(*self._found)
            self.show_content(self._summary(*self._found))

    def mark_selection(self) -> None:
        selected = set(self.document.selection)
        marks = [at for at, (row, _) in enumerate(self.entries) if selected & set(row.layers)]
        self.plot.highlight(marks)
        self.table.highlight(marks)

    def _measure(self, result: Result, job: Job) -> tuple[Result, Roofline]:
        if result.profile.on_host:  # the peaks are measured by cpu's kernels
            self.profiler.queue.compile_for(job, Network(), RunConfig())
        return result, measure_roofline(result.profile, job)

    def _take(self, found: tuple[Result, Roofline]) -> None:
        self._found = found
        self.invalidate()

    def _draw(self, result: Result, found: Roofline) -> None:
        plot = self.plot
        self.entries = [(step_row(result.profile, each.step), each) for each in found.points]
        self.table.show_rows(_COLUMNS, self.entries, self._describe)
        plot.start(len(self.entries), self._describe, "GMAC/s", "MACs per byte")
        plot.points = np.log10([(x.macs_per_byte, x.macs_per_second / 1e9) for x in found.points])
        low, high = plot.points.min(0) - 0.3, plot.points.max(0) + 0.3
        if peaks := found.peaks:
            roofs = _roofs(found)
            ridges = np.log10([rate / peaks.bytes_per_second for _, rate in roofs])
            low[0], high[0] = min(low[0], ridges.min() - 0.4), max(high[0], ridges.max() + 0.4)
            high[1] = max(high[1], np.log10(max(rate for _, rate in roofs) / 1e9) + 0.3)
            self._draw_roofs(roofs, peaks.bytes_per_second, low[0], high[0])
        inks = np.array([row.colour for row, _ in self.entries])
        for ink in dict.fromkeys(inks.tolist()):
            x, y = plot.points[inks == ink].T
            plot.add_points(x, y, ink, "o")
        plot.add_key({row.family: row.colour for row, _ in self.entries})
        plot.show_between(low, high)

    def _summary(self, result: Result, found: Roofline) -> str:
        parts = [] if self.profiler.is_current else ["Out of date"]
        parts += [f"{name} peak {units.macs(rate)}/s" for name, rate in _roofs(found)]
        if found.peaks:
            parts.append(f"memory {units.size(found.peaks.bytes_per_second)}/s")
        else:
            parts.append("No roof: these timings are not of this machine's CPU")
        return " · ".join([*parts, result.profile.whose])

    def _draw_roofs(
        self, roofs: Sequence[tuple[str, float]], bandwidth: float, left: float, right: float
    ) -> None:
        ink = theme().colours.muted
        for (name, rate), style in zip(
            roofs, (Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine), strict=False
        ):
            x = np.array([left, np.log10(rate / bandwidth), right])
            y = np.log10(np.minimum(rate, bandwidth * 10**x) / 1e9)
            pen = pg.mkPen(ink, width=1.5, style=style)
            self.plot.addItem(pg.PlotCurveItem(x, y, pen=pen, antialias=True))
            is_top = rate == max(each for _, each in roofs)  # the other's name goes below it
            anchor = 1, 0.9 if is_top else 0.1
            self.plot.add_text(f"{name} arithmetic", right, y[-1], anchor, ink)
        self.plot.add_text("memory", (left + x[1]) / 2, (y[0] + y[1]) / 2, (1, 0.9), ink)

    def _describe(self, number: int) -> str:
        row, point = self.entries[number]
        share = point.share_of_roof
        figures = [
            ("Kernel", row.kernel),
            ("Time", units.milliseconds(row.ms)),
            ("Intensity", f"{units.digits(point.macs_per_byte)} MACs per byte"),
            ("Speed", f"{units.macs(point.macs_per_second)}/s"),
            ("Of the roof", "" if share is None else f"{share:.0%}"),
            (
                "Note",
                "caches, or a method with fewer products, beat the roof" * ((share or 0) > 1.05),
            ),
        ]
        return units.tip(row.title, figures)

    def _click(self, number: int) -> None:
        select_by_click(self.document, self.entries[number][0].layers[:1])

    def _choose(self, numbers: list[int]) -> None:
        self.document.select(self.entries[number][0].layers[0] for number in numbers)


def _roofs(found: Roofline) -> list[tuple[str, float]]:
    """The peak rate of each kind of arithmetic that the network uses."""
    if found.peaks is None:
        return []
    rates = {"float32": found.peaks.macs_per_second, "8-bit": found.peaks.int8_macs_per_second}
    used = {"8-bit" if each.quantized else "float32" for each in found.points}
    return [(name, rate) for name, rate in rates.items() if name in used]
