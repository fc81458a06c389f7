"""The status bar, and the passing messages over the graph."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QIcon, QMouseEvent
from PySide6.QtWidgets import QLabel, QProgressBar, QStatusBar, QToolButton

from atrous.app import units
from atrous.app.graph import GraphView
from atrous.app.inspector.fixes import with_brief_names
from atrous.app.panels.problems import problem_count
from atrous.app.profiler import Profiler
from atrous.app.theme import icon, mix, problem_icon, theme
from atrous.app.widgets import IconButton, Line, counted, sentence, tooltip
from atrous.engine.accuracy.change import AccuracyChange

_PATIENCE_MS = 250  # quicker work shows no progress, which would only flicker
_LONGEST_MESSAGE = 500


class StatusBar(QStatusBar):
    """The bar of timings, problems and running jobs."""

    problems_wanted = Signal()

    def __init__(self, profiler: Profiler) -> None:
        super().__init__()
        self._document = document = profiler.document
        self.figures = Line(profiler.status_text)
        self.figures.setContentsMargins(6, 0, 0, 0)
        self.activity, self.generation = QLabel(), QLabel()
        for label in (self.activity, self.generation):
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setContentsMargins(4, 0, 4, 0)
        self.generation.setToolTip("The format of the file that was opened")
        self.progress = QProgressBar(textVisible=False)
        self.progress.setFixedSize(110, 10)
        self.cancel = IconButton("close-circle-outline", "Cancel")
        self.problems = QToolButton(autoRaise=True)
        self.problems.setToolTip("Show the problems")
        self.problems.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.budget = BudgetButton(profiler)
        self.accuracy = AccuracyButton(profiler)
        self.setSizeGripEnabled(False)
        self.setFixedHeight(self.cancel.sizeHint().height() + 4)
        self.addPermanentWidget(self.figures, 1)
        marks = self.accuracy, self.budget, self.problems, self.generation
        for widget in (self.activity, self.progress, self.cancel, *marks):
            self.addPermanentWidget(widget)
        self._patience = QTimer(self, singleShot=True, interval=_PATIENCE_MS)
        self._patience.timeout.connect(self._show_progress)
        self.cancel.clicked.connect(document.jobs.cancel)
        self.problems.clicked.connect(self.problems_wanted)
        profiler.status_changed.connect(self._show_figures)
        document.jobs.changed.connect(self._follow_jobs)
        document.problems_changed.connect(self._follow_document)
        theme().changed.connect(self._follow_document)
        self._show_progress()
        self._follow_document()

    def _follow_jobs(self) -> None:
        if self.progress.isVisible() or not self._document.jobs.shown:
            self._patience.stop()
            self._show_progress()
        elif not self._patience.isActive():
            self._patience.start()

    def _show_figures(self, text: str) -> None:
        self.figures.setText(with_brief_names(self._document.network, text))

    def _show_progress(self) -> None:
        jobs = self._document.jobs.shown
        for widget in (self.activity, self.progress, self.cancel):
            widget.setVisible(bool(jobs))
        if jobs:
            job = jobs[-1]  # saving and opening come after profiling, and matter more
            done, total, doing = job.status
            text = f"{job.title}: {doing[:1].lower()}{doing[1:]}" if doing else job.title
            self.activity.setText(
                self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, 340)
            )
            # Or it repaints at once, and with it all else in the window that has changed.
            self.progress.setUpdatesEnabled(False)
            self.progress.setRange(0, 1000 if total else 0)
            self.progress.setValue(1000 * done // total if total else 0)
            self.progress.setUpdatesEnabled(True)

    def _follow_document(self) -> None:
        problems, source = self._document.problems, self._document.network.source
        self.problems.setVisible(bool(problems))
        self.problems.setText(problem_count(problems))
        self.problems.setIcon(problem_icon(all(problem.warning for problem in problems)))
        self.generation.setText(source.generation if source else "")


class AccuracyButton(QToolButton):
    """The score on the test folder, and its change from the baseline."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(autoRaise=True)
        self._profiler = profiler
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        for signal in (profiler.scores.changed, profiler.workload_changed):
            signal.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        profiler = self._profiler
        known = profiler.accuracy
        self.setVisible(known is not None)
        if known is not None:
            found = known.after if isinstance(known, AccuracyChange) else known
            points = f" ({-known.drop:+z.1f})" if isinstance(known, AccuracyChange) else ""
            self.setText(f"{found.title} {units.percent(found.score)}{points}")
            opened = profiler.scores.of(profiler.subject(profiler.document.original))
            is_doubtful = found.warnings or opened.better_normalization
            self.setIcon(problem_icon(True) if is_doubtful else QIcon())
            self.setToolTip(tooltip(f"Over {counted(found.count, 'sample')}: {known}"))


class BudgetButton(QToolButton):
    """Whether the model fits its device. A click opens the limits."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(autoRaise=True)
        self._profiler = profiler
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        for signal in (profiler.result_changed, profiler.limits_changed, theme().changed):
            signal.connect(self._refresh)
        profiler.scores.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        profiler, limits, colours = self._profiler, self._profiler.limits, theme().colours
        profile = profiler.result.profile if profiler.result and profiler.is_current else None
        checks = limits.check(profile, self._points_lost()) if profile else []
        over = ", ".join(each.resource for each in checks if each.met is False)
        if profile and not profile.runnable:
            text, mark = "Does not run", problem_icon(False)
        elif over:
            text, mark = f"Over budget: {over}", problem_icon(False)
        elif not all(each.met for each in checks):
            text, mark = "May not fit", problem_icon(True)
        elif checks:
            text, mark = "Fits", icon("check-circle", colours.better)
        else:
            text, mark = "", QIcon()
        self.setVisible(bool(text))
        self.setText(text)
        self.setIcon(mark)
        lines = [f"{sentence(str(each))}." for each in checks]
        self.setToolTip(tooltip("\n".join(lines)))

    def _points_lost(self) -> float | None:
        profiler = self._profiler
        if isinstance(known := profiler.accuracy, AccuracyChange):
            return known.drop
        baseline = profiler.baseline
        return 0.0 if baseline and baseline.network is profiler.document.network else None


class Toast(QLabel):
    """A message at the top of a view. It goes after time enough to read it, or at a click."""

    def __init__(self, view: GraphView) -> None:
        super().__init__(view)
        self._view = view
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setMargin(8)
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.hide)
        view.moved.connect(self._place)
        self.hide()

    def inform(self, message: str) -> None:
        self._show(message, theme().colours.accent, 3000)

    def warn(self, message: str) -> None:
        self._show(sentence(message), theme().colours.error, 8000)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.hide()

    def _show(self, message: str, colour: str, least_ms: int) -> None:
        colours = theme().colours
        fill = mix(colours.base, colour, 0.14).name()
        self.setStyleSheet(
            f"QLabel {{ color: {colours.text}; background: {fill}; "
            f"border: 1px solid {colour}; border-radius: 5px }}"
        )
        self.setText(message[:_LONGEST_MESSAGE])
        self._place()
        self.show()
        self.raise_()
        self._timer.start(least_ms + 40 * len(self.text()))

    def _place(self) -> None:
        room = self._view.width()
        width = min(self.fontMetrics().horizontalAdvance(self.text()) + 30, room - 40, 640)
        self.setGeometry((room - width) // 2, 10, width, self.heightForWidth(width))
