"""Where the time goes: a bar for each step with the baseline behind it, and a sortable table."""

from PySide6.QtWidgets import QWidget

from atrous.app import units
from atrous.app.panels.block_level import BlockLevel
from atrous.app.panels.panel import Panel, no_result_hint, side_by_side
from atrous.app.panels.plots import Plot, select_by_click
from atrous.app.panels.table import Column, Table
from atrous.app.panels.timing_rows import (
    TimingRow,
    removed_rows,
    rows_by_block,
    rows_by_step,
    rows_by_type,
)
from atrous.app.profiler import Profiler
from atrous.app.profiler.results import Result
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, counted
from atrous.engine.timings.statistics import Verdict
from atrous.schema.drawing.colours import blend
from atrous.schema.ir.graph import LayerId


class TimingsPanel(Panel):
    """The plot and table of step times."""

    title = "Timings"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.rows: list[TimingRow] = []
        self._drawn: tuple[object, ...] = ()
        self.grouping = Chooser("A bar for each step of the plan, each type of layer or each block")
        self.grouping.addItems(["By layer", "By type", "By block"])
        self.level = BlockLevel(self.document)
        self.level.changed.connect(self.invalidate)
        self.grouping.currentIndexChanged.connect(self.level.leave_all)
        self.add_controls(self.grouping, self.level)
        self.level.hide()
        profiler.changed.connect(self.invalidate)

    @property
    def by_type(self) -> bool:
        return self.grouping.currentIndex() == 1

    @property
    def by_block(self) -> bool:
        return self.grouping.currentIndex() == 2

    def build(self) -> QWidget:
        self.plot, self.table = Plot("Time of each step"), Table("Time of each step")
        self.plot.clicked.connect(self._click)
        self.table.chosen.connect(self._choose)
        self.table.confirmed.connect(self._enter)
        return side_by_side([self.plot, self.table], [5, 7])

    def refresh(self) -> None:
        result = self.profiler.result
        if result is None:
            self.rows, self._drawn = [], ()
            purpose = "each layer's time. To see a device's timings, drop its profile here"
            self.show_hint(no_result_hint(self.profiler, purpose))
        elif not result.profile.steps:
            whole = f"{result.profile.backend} gives no times of layers: {result.headline}."
            self.show_hint("\n".join([whole, *result.warnings]), self._summary(result))
        else:
            drawn = result, self.grouping.currentIndex(), self.level.path, theme().colours
            if self._drawn != drawn:
                self._drawn = drawn
                self._draw(result)
            self.show_content(self._summary(result))

    def mark_selection(self) -> None:
        selected = set(self.document.selection)
        marks = [at for at, row in enumerate(self.rows) if not selected.isdisjoint(row.layers)]
        self.plot.highlight([at for at in marks if at < self.plot.marks])
        self.table.highlight(marks)

    def _summary(self, result: Result) -> str:
        total, profiler = result.profile.total, self.profiler
        state = "Measuring… " if profiler.busy else "" if profiler.is_current else "Out of date: "
        figures = (
            f"minimum {units.digits(total.min_ms)}, spread {units.digits(total.spread_ms)}, "
            f"{counted(total.runs, 'run')}"
        )
        warnings = [f"⚠ {warning}" for warning in result.warnings]
        whose = [result.profile.whose]
        if result.profile.estimated or not total.runs:
            return " · ".join([state + result.headline, *whose, *warnings])
        if result.profile.imported_from:
            return " · ".join([state + result.headline, *whose, *warnings, figures])
        return " · ".join([state + result.headline, *warnings, figures, *whose])

    def _draw(self, result: Result) -> None:
        if self.by_block:
            parts = self.level.parts(result.profile.network)
            self.rows = bars = rows_by_block(result, parts, is_top=not self.level.path)
        elif self.by_type:
            self.rows = bars = rows_by_type(result)
        else:
            bars = rows_by_step(result)
            self.rows = bars + removed_rows(result.profile)
        rows, whole = self.rows, result.profile.steps_ms or 1.0

        def describe(number: int) -> str:
            return rows[number].tip(whole)

        self.table.show_rows(self._columns(result, whole), rows, describe)
        self.plot.start(len(bars), describe, "ms")
        self._draw_bars(bars, compared=any(row.before_ms is not None for row in bars))

    def _draw_bars(self, bars: list[TimingRow], *, compared: bool) -> None:
        plot, colours = self.plot, theme().colours
        before = [row.before_ms or 0.0 for row in bars]
        if compared:
            plot.add_bars(before, colours.baseline, 0.92)
        inks = [blend(colours.base, row.colour, 0.5) if row.guessed else row.colour for row in bars]
        plot.add_bars([row.ms for row in bars], inks, 0.56 if compared else 0.8)
        tallest = [max(row.ms, old) for row, old in zip(bars, before, strict=True)]
        highest = max(tallest, default=0.0)
        # A wait or a transfer may dwarf every layer: it runs off the top, and is named there.
        of_layers = (height for row, height in zip(bars, tallest, strict=True) if row.layers)
        top = min(highest, 1.5 * max(of_layers, default=0.0) or highest)
        if highest > 1.12 * top:
            cut = tallest.index(highest)
            label = f"{bars[cut].title} {units.milliseconds(bars[cut].ms)}"
            plot.add_text(
                label, cut, top, (1.15 if 2 * cut > len(bars) else -0.15, 0.6), colours.muted
            )
        for verdict, ink, symbol in (
            (Verdict.SLOWER, colours.worse, "t1"),
            (Verdict.FASTER, colours.better, "t"),
        ):
            at = [index for index, row in enumerate(bars) if row.verdict is verdict][:300]
            plot.add_points(at, [min(tallest[x], top) + top / 18 for x in at], ink, symbol, 7)
        if self.by_type:
            plot.title_columns([row.title for row in bars])
        else:
            plot.number_columns([row.position for row in bars])
        longest_first = sorted(bars, key=lambda row: -row.ms)
        key = {"Baseline": colours.baseline} if compared else {}
        plot.add_key(key | {row.family: row.colour for row in longest_first})
        plot.frame(top, keep_zoom=True)

    def _columns(self, result: Result, whole: float) -> list[Column[TimingRow]]:
        columns: list[Column[TimingRow]] = [
            Column("Type", lambda row: row.title, "DepthwiseConvolution2d", stretches=True),
            Column("Layers", lambda row: len(row.layers), "000", str),
        ]
        if self.by_block:
            columns[0] = Column("Block or layer", lambda row: row.title, "x" * 18, stretches=True)
            columns.insert(0, Column("@", lambda row: row.position, "000", str))
            columns.append(Column("Kind", lambda row: row.block and row.block.kind, "AA"))
        elif not self.by_type:
            longest_kernel = max((row.kernel for row in self.rows), key=len)
            columns = [
                Column("@", lambda row: row.position, "000", str),
                Column("Layer", _title, "x" * 18, stretches=True),
                Column("Kernel", lambda row: row.kernel, longest_kernel[:20]),
            ]
        columns.append(Column("ms", lambda row: row.ms, "00.000", "{:.3f}".format))
        if (cycles := result.profile.cycles) and (per_ms := cycles / whole):
            columns.append(
                Column("Cycles", lambda row: round(row.ms * per_ms), "000,000", "{:,}".format)
            )
        if result.comparison:
            columns += [
                Column("Baseline", lambda row: row.before_ms, "00.000", "{:.3f}".format),
                Column("Change", _change, "+000%", lambda value: value[1], _verdict_ink),
            ]
        return [
            *columns,
            Column("Share", lambda row: row.ms / whole, "00.0%", "{:.1%}".format, optional=True),
            Column(
                "MMAC", lambda row: row.macs / 1e6 or None, "000.0", units.digits, optional=True
            ),
        ]

    def _layers(self, number: int) -> tuple[LayerId, ...]:
        """Of a fused step, only its main layer, so that the inspector shows that one."""
        row = self.rows[number]
        return row.layers if self.by_type or row.block else row.layers[:1]

    def _enter(self, number: int) -> None:
        self.level.enter(self.rows[number].block)

    def _click(self, number: int) -> None:
        select_by_click(self.document, self._layers(number))

    def _choose(self, numbers: list[int]) -> None:
        self.document.select(layer for number in numbers for layer in self._layers(number))


def _title(row: TimingRow) -> str:
    return f"{row.title} (guess)" if row.guessed else row.title


def _change(row: TimingRow) -> tuple[float, str] | None:
    """A row's change. It sorts by the time gained or lost, which matters more than the ratio."""
    return None if row.change_ms is None else (row.change_ms, row.change)


def _verdict_ink(row: TimingRow) -> str | None:
    colours = theme().colours
    inks = {Verdict.SLOWER: colours.worse, Verdict.FASTER: colours.better}
    return inks.get(row.verdict, colours.muted) if row.verdict else None
