"""Searching for the best model within the budget, and applying a candidate."""

from collections.abc import Callable
from dataclasses import astuple
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from atrous.app import units
from atrous.app.jobs import Job
from atrous.app.panels.accuracy.scores import verdict_ink
from atrous.app.panels.panel import Panel, side_by_side
from atrous.app.panels.plots import ScatterPlot
from atrous.app.panels.table import Column, Table
from atrous.app.profiler import Profiler
from atrous.app.profiler.data_dialog import choose_calibration
from atrous.app.profiler.device_dialog import choose_budget
from atrous.app.profiler.devices import describe, full_title
from atrous.app.profiler.profiler import obstacle_in
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, Line, button, sentence
from atrous.engine.profiling.limits import Limits
from atrous.engine.profiling.sources.source import LIVE
from atrous.engine.search import Candidate, Fit, FitLimits, FitSearch
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

_INSTRUCTIONS = (
    "Fit tries quantization, pruning, input sizes and strides, "
    "to find the most accurate model within the budget."
)


class _Axis(NamedTuple):
    title: str
    unit: float


_AXES = {
    "time": _Axis("Time, ms", 1),
    "size": _Axis("Size, kB", 1e3),
    "RAM": _Axis("RAM, kB", 1e3),
    "MACs": _Axis("MMAC", 1e6),
}


class FitPanel(Panel):
    """The candidates of a search, on a plot of accuracy against cost and in a table."""

    title = "Fit"
    _found = Signal(object, object)

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.found: Fit | None = None
        self.rows: list[Candidate] = []
        self._search: FitSearch | None = None
        self._run: object = None  # tells this search's news from an earlier one's
        self._state = self._searched_within = ""
        self._best_shown: Candidate | None = None
        self._worker = profiler.queue.new_worker()
        self.start_button = button("Fit", "Search from the network as it is", self.start_or_stop)
        self.best_button = button("Apply Best", "Make its edits, as one step", self._apply_best)
        self.pin_button = button("Pin", "Show the network as it is now beside these", self.pin)
        self.axis = Chooser("The cost to plot")
        for resource, axis in _AXES.items():
            self.axis.addItem(axis.title, resource)
        self.add_controls(self.start_button, self.best_button, self.pin_button, self.axis)
        self.axis.currentIndexChanged.connect(self.invalidate)
        self._found.connect(self._take_news, Qt.ConnectionType.QueuedConnection)
        self._worker.cancelled.connect(lambda: self._show("stopped"))
        self.document.opened.connect(self._forget)
        for signal in (profiler.workload_changed, profiler.limits_changed, self.document.changed):
            signal.connect(self.invalidate)

    def start_or_stop(self) -> None:
        """What the button does. After a stop, the candidates so far stay."""
        if self._worker.busy:
            self._worker.cancel()
        else:
            self.ask_and_start()

    def ask_and_start(self) -> None:
        """Ask for the budget and the calibration folder if they are missing, and search."""
        if self._worker.busy:
            return
        if self.profiler.limits == Limits():
            choose_budget(self.profiler, self, self._ask_for_data)
        else:
            self._ask_for_data()

    def _ask_for_data(self) -> None:
        if self.profiler.limits == Limits() or self.profiler.data.choice.calibration:
            self.start()
        else:
            choose_calibration(self.profiler.data, self, self.start)

    def start(self) -> None:
        """Search from the network on screen, with the window's device, data and budget."""
        profiler, network, original = self.profiler, self.document.network, self.document.original
        choice, config, report = profiler.data.choice, profiler.config, self._found.emit
        try:
            if (limits := FitLimits(*astuple(profiler.limits))) == FitLimits():
                raise ModelError("set a limit first, with Budget in the toolbar")
            if (calibration := choice.calibration) is None:
                raise ModelError("choose a calibration folder of typical inputs, with Data")
            if obstacle := obstacle_in(network):
                raise ModelError(f"the network cannot run yet: {obstacle}")
        except ModelError as error:
            self._show(str(error))
            return
        self._forget()
        run = self._run = object()
        self._searched_within = describe(profiler.limits)
        self.axis.setCurrentIndex(self.axis.findData(next(iter(limits.on_cost), "time")))

        def work(job: Job) -> None:
            profiler.queue.compile_for(job, network, config.runnable)
            search = FitSearch(
                network,
                limits,
                calibration,
                choice.folder,
                labels=choice.labels,
                task=choice.task,
                normalization=choice.normalization,
                resizing=choice.resizing,
                config=config,
                budget=LIVE,
                original=original,
                progress=job,
            )
            report(run, search)
            search.run(job, lambda _: report(run, search))

        self._begin("Fitting", work)

    def pin(self) -> None:
        """Measure the network on screen as the candidates were, and show it beside them."""
        search, network, start = self._search, self.document.network, self._start_in_history()
        assert search
        assert start is not None
        commands = [
            command
            for edit in self.document.edits[start : self.document.undo_stack.index()]
            for command in edit.commands
        ]
        label = f"pinned: {'; '.join(each.label for each in commands)}"
        self._begin("Measuring", lambda job: search.pin(label, network, commands, job))

    def apply(self, number: int) -> None:
        """Make a candidate's edits as one step, in place of the last candidate's."""
        document, candidate, start = self.document, self.rows[number], self._start_in_history()
        if candidate.network is document.network:
            return
        if start is None or self._row_of(document.network) is None:
            advice = "Undo or redo to the network that was searched"
            document.notice.emit(advice if start is None else "Pin or undo your later edits first")
            return
        document.go_to(start)
        if candidate.commands:
            document.commit(candidate.commands, candidate.network, f"Fit: {candidate.label}")

    def build(self) -> QWidget:
        self.plot, self.table = ScatterPlot("Accuracy against cost"), Table("Candidates")
        self.plot.clicked.connect(self.apply)
        self.table.setSelectionMode(Table.SelectionMode.SingleSelection)
        self.table.chosen.connect(lambda rows: self.apply(rows[-1]) if rows else None)
        self.notes = Line()
        content = QWidget()
        column = QVBoxLayout(content)
        column.setContentsMargins(0, 0, 0, 2)
        column.setSpacing(2)
        column.addWidget(side_by_side([self.plot, self.table], [2, 3]), 1)
        column.addWidget(self.notes)
        self.notes.setContentsMargins(6, 0, 6, 0)
        return content

    def refresh(self) -> None:
        found, busy = self.found, self._worker.busy
        self.start_button.setText("Stop" if busy else "Fit")
        is_new = (
            self._start_in_history() is not None and self._row_of(self.document.network) is None
        )
        self.pin_button.setEnabled(is_new and not busy)
        best = found and found.chosen
        self.best_button.setEnabled(bool(best and best.network is not self.document.network))
        for each in (self.best_button, self.pin_button, self.axis):
            each.setVisible(found is not None)
        if found is None:
            self.show_hint(sentence(self._state) or _INSTRUCTIONS, self._plan())
            return
        self.table.show_rows(self._columns(), self.rows, self._describe)
        self._draw(found)
        outcome, accuracy, *details = found.lines()
        outcome = "Nothing fits yet" if busy and not found.chosen else outcome
        self.notes.setText(" · ".join(map(sentence, (accuracy, *details, *found.notes))))
        parts = sentence(self._state), outcome, f"Budget: {self._searched_within}"
        self.show_content(" · ".join(filter(None, parts)))
        if found.chosen and found.chosen is not self._best_shown:
            self._best_shown = found.chosen
            self.table.scroll_to(self.rows.index(found.chosen))

    def mark_selection(self) -> None:
        row = self._row_of(self.document.network)
        for view in (self.plot, self.table):
            view.highlight([] if row is None else [row])

    def _apply_best(self) -> None:
        assert self.found
        self.apply(self.rows.index(self.found.chosen or self.found.baseline))

    def _plan(self) -> str:
        """What a search would use."""
        profiler, choice = self.profiler, self.profiler.data.choice
        calibration = choice.calibration.name if choice.calibration else "none yet"
        budget = describe(profiler.limits) or "none yet"
        return (
            f"Device: {full_title(profiler.config)} · Budget: {budget}"
            f" · Calibration folder: {calibration}"
        )

    def _columns(self) -> list[Column[Candidate]]:
        def verdict(each: Candidate) -> str:
            return "best" if each is chosen else "yes" if each.fits else "no"

        chosen = self.found and self.found.chosen
        is_partial = any(each.cost.fallbacks and each.cost.time_ms for each in self.rows)
        time_title = "≥ ms" if is_partial else "ms"  # a fallback's time is not known
        return [
            Column("Candidate", lambda each: each.label, "x" * 24, stretches=True),
            Column("Fits", verdict, "best", ink=self._ink),
            Column("Accuracy", lambda each: each.accuracy.after.score, "100.0%", units.percent),
            Column(
                "Points",
                lambda each: 0 - each.accuracy.drop,
                "-00.0",
                "{:+z.1f}".format,
                lambda each: verdict_ink(each.accuracy),
            ),
            Column(time_title, lambda each: each.cost.time_ms, "00.000", units.digits),
            Column("Size", lambda each: each.cost.amounts["size"], "00.0 MB", units.size),
            Column(
                "RAM", lambda each: each.cost.memory_bytes, "00.0 MB", units.size, optional=True
            ),
            Column("Work", lambda each: each.cost.macs, "00.0 MMAC", units.macs, optional=True),
        ]

    def _ink(self, candidate: Candidate) -> str:
        return self._inks()["fits" if candidate.fits else "does not fit"]

    def _inks(self) -> dict[str, str]:
        colours = theme().colours
        return {"fits": colours.accent, "does not fit": colours.muted}

    def _draw(self, found: Fit) -> None:
        plot, colours, resource = self.plot, theme().colours, self.axis.currentData()
        axis, baseline = _AXES[resource], found.baseline
        plot.start(
            len(self.rows), self._describe, f"{baseline.accuracy.after.title}, %", axis.title
        )
        # A candidate without this figure stands at zero, where its tooltip says so.
        plot.points = np.array(
            [
                ((each.cost.amounts[resource] or 0) / axis.unit, 100 * each.accuracy.after.score)
                for each in self.rows
            ]
        )
        special = {baseline: "s", found.chosen: "star"} | dict.fromkeys(found.pinned, "d")
        for each, (x, y) in zip(self.rows, plot.points, strict=True):
            symbol = special.get(each, "o")
            plot.add_points([x], [y], self._ink(each), symbol, 8 if symbol in "os" else 13)
        plot.add_key(self._inks())
        xs, ys = plot.points.T.tolist()
        for check in baseline.checks:
            if check.resource == resource:
                xs.append(check.limit / axis.unit)
                plot.add_level(xs[-1], colours.error, upright=True)
        if found.limits.drop is not None:
            ys.append(ys[0] - found.limits.drop)
            plot.add_level(ys[-1], colours.error)
        room = 0.1 * (max(ys) - min(ys)) + 0.5
        ranges = (0, 1.08 * max(xs) or 1), (min(ys) - room, max(ys) + room)
        plot.plotItem.vb.setRange(None, *ranges, padding=0)

    def _describe(self, number: int) -> str:
        candidate = self.rows[number]
        cost = candidate.cost
        time = "not known" if cost.time_ms is None else units.milliseconds(cost.time_ms)
        figures = [
            ("Accuracy", str(candidate.accuracy)),
            ("Time", f"{time}, without {cost.fallbacks} fallbacks" if cost.fallbacks else time),
            ("File", units.size(cost.file_bytes)),
            ("RAM", units.size(cost.memory_bytes)),
            ("Work", units.macs(cost.macs)),
            *(("Not met", str(each)) for each in candidate.checks if not each.met),
        ]
        return units.tip(candidate.label, figures)

    def _row_of(self, network: Network) -> int | None:
        return next((at for at, each in enumerate(self.rows) if each.network is network), None)

    def _start_in_history(self) -> int | None:
        """How many edits lead to the network that was searched, if they are all still made."""
        document = self.document
        made = document.edits[: document.undo_stack.index()]
        networks = [document.original, *(edit.after for edit in made)]
        start = self.found and self.found.baseline.network
        return next((at for at, each in enumerate(networks) if each is start), None)

    def _begin(self, title: str, work: Callable[[Job], object]) -> None:
        in_turn = self.profiler.queue.in_turn(work)
        self._worker.start(title, in_turn, lambda _: self._show(""), self._show)
        self._show(f"{title}…")

    def _take_news(self, run: object, search: FitSearch) -> None:
        if run is self._run:
            self._search = search
            self._show(self._state)

    def _show(self, state: str) -> None:
        """Show the search's result as it stands, with a word on its state."""
        self._state = state
        found = self.found = self._search.result if self._search else None
        self.rows = [found.baseline, *found.candidates, *found.pinned] if found else []
        self.invalidate()

    def _forget(self) -> None:
        self._worker.cancel()
        self._search = self._run = self._best_shown = None
        self.show_hint("")  # at once, so that no point of the old search can be clicked
        self._show("")
