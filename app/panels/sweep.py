"""Trying several values of a setting, and applying the one that suits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from atrous.app import units
from atrous.app.inspector.fixes import brief
from atrous.app.jobs import Job
from atrous.app.panels import sweep_values
from atrous.app.panels.accuracy.scores import verdict_ink
from atrous.app.panels.panel import Panel, side_by_side
from atrous.app.panels.plots import Plot
from atrous.app.panels.table import Column, Table
from atrous.app.profiler import Profiler
from atrous.app.profiler.results import main_figure
from atrous.app.profiler.scores import SAMPLE
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, button, counted, sentence, tooltip
from atrous.engine.profiling.sources.source import LIVE
from atrous.engine.profiling.sweeps import SweepPoint, sweep
from atrous.schema.edits import commands
from atrous.schema.edits.references import references
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


class SweepRow(NamedTuple):
    """A value as it was typed, and its result."""

    value: str
    point: SweepPoint


@dataclass(eq=False)
class SweepRun:
    """One sweep, with the points measured so far."""

    title: str
    layers: tuple[LayerId, ...]
    fix: bool
    entries: list[SweepRow] = field(default_factory=list)
    applied: tuple[int, Network] | None = None  # the point in use, and the network that it led to
    # The history keeps this, and so it is not the run itself, which holds every point's network.
    gesture: object = field(default_factory=object)


def _outcome(entry: SweepRow) -> str:
    comparison = entry.point.comparison
    if comparison is None:
        return "breaks the network"
    if not comparison.difference.is_comparable:
        return main_figure(comparison.after) + ", other fallbacks" * comparison.fallbacks_differ
    return (
        comparison.difference.change if comparison.after.estimated else str(comparison.difference)
    )


def _warning(point: SweepPoint) -> str:
    first, *others = point.warnings
    return brief(point.network, first) + f" (and {len(others):,} more)" * bool(others)


def _kilobytes(point: SweepPoint) -> float | None:
    size = point.comparison.after.memory_bytes if point.comparison else None
    return size and size / 1e3


_COLUMNS: list[Column[SweepRow]] = [
    Column("Value", lambda each: "⚠ " * bool(each.point.warnings) + each.value, "⚠ 000x000"),
    Column(
        "Outcome",
        _outcome,
        "+00.0%, within noise",
        ink=lambda each: theme().colours.error if each.point.problem else None,
        stretches=True,
    ),
    Column("ms", lambda each: each.point.median_ms, "00.000", units.digits),
    Column("Drift", lambda each: each.point.drift, "000.0%", units.percent),
]
_ACCURACY: Column[SweepRow] = Column(
    "Accuracy",
    lambda each: each.point.accuracy and each.point.accuracy.after.score,
    "100.0%",
    units.percent,
    lambda each: verdict_ink(each.point.accuracy) if each.point.accuracy else None,
)
_MEASURES: dict[str, Callable[[SweepPoint], float | None]] = {
    "ms": lambda point: point.median_ms,
    "MMAC": lambda point: None if point.macs is None else point.macs / 1e6,
    "output drift, %": lambda point: None if point.drift is None else min(100 * point.drift, 1e6),
}
# With data, accuracy takes the place of drift.
_SCORED_MEASURES = dict(list(_MEASURES.items())[:-1]) | {
    "accuracy, %": lambda point: point.accuracy and 100 * point.accuracy.after.score
}


class SweepPanel(Panel):
    """The controls of a sweep, and its plots and table."""

    title = "Sweep"
    _measured = Signal(object, object)

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.run: SweepRun | None = None
        self._failure = ""
        self._worker = profiler.queue.new_worker()
        self.setting = Chooser("What to vary: a setting of the selected layers, or of the run")
        for key, name in sweep_values.SETTINGS.items():
            self.setting.addItem(name, key)
        self.values = QLineEdit()
        self.values.setFixedWidth(170)
        self.values.setAccessibleName("Values")
        self.values.setToolTip("The values to try, with spaces between them: 1 2 4 2,1")
        self.fix = QCheckBox("With fixes")
        self.fix.setToolTip("Accept the fixes offered for a value that breaks the network")
        self.start_button = button(
            "Sweep", "Time each value against the network as it is", self.start
        )
        self.add_controls(self.setting, self.values, self.fix, self.start_button)
        self.setting.currentIndexChanged.connect(self._offer_values)
        self.values.returnPressed.connect(self.start)
        self._measured.connect(self._add_entry, Qt.ConnectionType.QueuedConnection)
        self._worker.cancelled.connect(self.invalidate)
        self.document.opened.connect(self._forget)
        self.document.changed.connect(self._follow_edit)
        self.document.selection_changed.connect(self._follow_layers)
        self._offer_values()

    def start(self) -> None:
        profiler, network, setting = (
            self.profiler,
            self.document.network,
            self.setting.currentData(),
        )
        layers = sweep_values.swept_layers(setting, self.document.selected_layers)
        self._forget_run()
        if not self._can_start():
            return
        try:
            values = sweep_values.split_values(setting, self.values.text())
        except ModelError as error:
            self._fail(str(error))
            return
        whose = (
            f"@{network.positions.get(layers[0].id)}"
            if len(layers) == 1
            else counted(len(layers), "layer")
        )
        title = self.setting.currentText() + (f" of {whose}" if layers else "")
        run = self.run = SweepRun(title, tuple(each.id for each in layers), self.fix.isChecked())
        config, feed, report = profiler.config, profiler.feed, self._measured.emit
        # Data that cannot be scored has its message in the Accuracy panel.
        scorer = (
            None if profiler.scores.of(profiler.subject(network)).failure else profiler.data.scorer
        )

        def work(job: Job) -> None:
            few = scorer and scorer.on(scorer.samples.split(SAMPLE)[0])
            workload = profiler.queue.workload(job, network, config, feed.arrays_or_random(network))
            typed = sweep_values.as_settings(setting, values, network, layers, config)

            def pass_on(point: SweepPoint) -> None:
                if not job.cancelled:
                    report(run, SweepRow(typed[point.label], point))

            sweep(workload, run.layers, list(typed), LIVE, job, pass_on, fix=run.fix, scorer=few)

        self._worker.start("Sweeping", profiler.queue.in_turn(work), self._finish, self._fail)

    def apply(self, number: int) -> None:
        """Make a point's edit, in place of the one that the last click made."""
        run, document = self.run, self.document
        assert run
        point = run.entries[number].point
        if point.problem:
            document.notice.emit(f"That value breaks {point.problem}")
            return
        base = document.base(run.gesture)
        fixes = [commands.AcceptFixes()] if run.fix else []
        if not all(layer in base.layers for layer in run.layers):
            document.notice.emit("The layer that was swept is no longer in the network")
            return
        if point.settings:
            edit = commands.SetParameters(references(base, run.layers), point.settings)
            document.apply(edit, *fixes, gesture=run.gesture)
        elif point.input_shapes:
            document.apply(commands.SetInputShapes(point.input_shapes), *fixes, gesture=run.gesture)
        else:
            self.profiler.set_config(point.config)
        if point.warnings:
            document.notice.emit(f"⚠ {sentence(_warning(point))}")
        run.applied = number, document.network
        self.invalidate()

    def build(self) -> QWidget:
        self.plots = [Plot(name) for name in _MEASURES]
        self.table = Table("Swept values")
        for plot in self.plots:
            plot.clicked.connect(self.apply)
        self.table.confirmed.connect(self.apply)
        return side_by_side([*self.plots, self.table], [3, 3, 3, 6])

    def refresh(self) -> None:
        run = self.run
        self.start_button.setEnabled(self._can_start())
        if run and run.entries:
            scored = any(entry.point.accuracy for entry in run.entries)
            self.table.show_rows(_COLUMNS + [_ACCURACY] * scored, run.entries, self._describe)
            measures = _SCORED_MEASURES if scored else _MEASURES
            if not any(entry.point.median_ms for entry in run.entries):  # a device with no times
                measures = {"RAM, kB": _kilobytes} | dict(list(measures.items())[1:])
            for plot, (name, measure) in zip(self.plots, measures.items(), strict=True):
                self._draw(plot, name, run, [measure(entry.point) for entry in run.entries])
            state = "measuring…" if self._worker.busy else "click a bar to apply it"
            if warned := next((each for each in run.entries if each.point.warnings), None):
                state += f" · ⚠ With {warned.value}, {_warning(warned.point)}"
            self.show_content(f"{run.title}: {self._failure or state}")
        else:
            self.show_hint(sentence(self._failure) or self._instructions())

    def mark_selection(self) -> None:
        applied = self.run and self.run.applied
        marks = [applied[0]] if applied and applied[1] is self.document.network else []
        for plot in self.plots:
            plot.highlight(marks)
        self.table.highlight(marks)

    def _can_start(self) -> bool:
        setting = self.setting.currentData()
        if setting in sweep_values.OF_THE_WHOLE_NETWORK:
            return bool(self.document.network.input_layers)
        return bool(sweep_values.swept_layers(setting, self.document.selected_layers))

    def _instructions(self) -> str:
        if self._worker.busy:
            return "Measuring…"
        then = "press Sweep to plot the time, MACs and output drift of each value."
        return (
            sentence(then) if self._can_start() else f"Select a convolution or a pool, and {then}"
        )

    def _draw(self, plot: Plot, name: str, run: SweepRun, heights: list[float | None]) -> None:
        colours = theme().colours
        top = max((each for each in heights if each), default=1.0)
        plot.start(len(heights), self._describe, name)
        ink = colours.series[self.plots.index(plot)]
        plot.add_bars([each or 0.0 for each in heights], ink, 0.6)
        broken = [at for at, entry in enumerate(run.entries) if entry.point.problem]
        plot.add_points(broken, [top / 12] * len(broken), colours.error, "x", 12)
        for at, height in enumerate(heights):
            if at not in broken and len(heights) <= 8:
                text = "n/a" if height is None else units.digits(height) if height else "0"
                plot.add_text(text, at, height or 0.0, (0.5, 0.85), colours.muted)
        plot.title_columns([entry.value for entry in run.entries])
        plot.frame(1.1 * top)

    def _describe(self, number: int) -> str:
        assert self.run
        point = self.run.entries[number].point
        if point.problem or point.comparison is None:
            return units.tip(point.label, []) + tooltip(f"It breaks {point.problem}")
        figures = [
            ("Result", main_figure(point.comparison.after)),
            *((name, f"{x:,}") for name, x in point.comparison.after.device_figures.items()),
            ("Change", str(point.comparison.difference)),
            ("Work", units.macs(point.macs or 0)),
            ("Output drift", str(point.deviation or "the outputs' shapes differ")),
            ("Accuracy", str(point.accuracy or "")),
        ]
        return units.tip(point.label, figures) + tooltip("\n".join(point.warnings))

    def _offer_values(self) -> None:
        setting = self.setting.currentData()
        self.values.setText(sweep_values.offered_values(setting, self.document.network))
        self.fix.setChecked(setting == "input")  # hardly any model takes another size without
        self.fix.setEnabled(setting not in ("method", *sweep_values.OF_THE_WHOLE_NETWORK))
        self.start_button.setEnabled(self._can_start())
        self._failure = ""
        self.invalidate()

    def _add_entry(self, run: SweepRun, entry: SweepRow) -> None:
        run.entries = [*run.entries, entry]
        self.invalidate()

    def _finish(self, _: None) -> None:
        self.invalidate()

    def _fail(self, reason: str) -> None:
        self._failure = reason
        self.invalidate()

    def _follow_layers(self) -> None:
        self.start_button.setEnabled(self._can_start())
        if self.is_empty:
            self._failure = ""
            self.invalidate()

    def _follow_edit(self) -> None:
        self._worker.cancel()  # live profiling is waiting for its turn; the points so far stay
        self.invalidate()

    def _forget_run(self) -> None:
        self._worker.cancel()
        self.run, self._failure = None, ""
        self.show_hint("")  # at once, so that no bar of the old run can be clicked
        self.invalidate()

    def _forget(self) -> None:
        self._forget_run()
        self._offer_values()
