"""A panel of views: it runs whichever of its views is in sight, and keeps each one's answer."""

from dataclasses import dataclass
from typing import Any

from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from atrous.app.inspector.fixes import with_brief_names
from atrous.app.panels.panel import Panel
from atrous.app.panels.tensors.choosers import ReferenceChooser
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import TensorView
from atrous.app.profiler import Profiler
from atrous.app.profiler.profiler import obstacle_in
from atrous.app.widgets import button, sentence


@dataclass
class Request:
    """What a view's answer was worked out for."""

    key: tuple[object, ...]
    answer: Any = None
    failure: str = ""


class ViewsPanel(Panel):
    """A panel with a tab for each of the views that ``create_views`` returns."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.views: list[TensorView] = []
        self._asked: dict[TensorView, Request] = {}
        self._running: Request | None = None
        self._shown: dict[TensorView, str] = {}  # each one's summary
        self._worker = profiler.queue.new_worker()
        self._worker.cancelled.connect(self._note_cancelled)
        profiler.workload_changed.connect(self.invalidate)
        self.document.opened.connect(self._forget)

    @property
    def view(self) -> TensorView:
        return self.views[self.tabs.currentIndex()]

    def create_views(self) -> list[TensorView]:
        raise NotImplementedError

    def create_controls(self) -> list[QWidget]:
        """The controls that all views share."""
        return []

    def build(self) -> QWidget:
        self.views = self.create_views()
        self.tabs, self._stack = QTabBar(), QStackedWidget()
        self.tabs.setDrawBase(False)
        self.tabs.setUsesScrollButtons(False)
        self.tabs.setAccessibleName("What to see")
        self.reference = ReferenceChooser(self.profiler)
        self.again = button("Run", "Run the network again", self._ask_again)
        self.add_controls(self.tabs, *self.create_controls(), self.reference, self.again)
        for view in self.views:
            self.tabs.setTabToolTip(self.tabs.addTab(view.title), view.tip)
            self._stack.addWidget(view)
            self.add_controls(*view.controls)
            view.changed.connect(self.invalidate)
        self.tabs.currentChanged.connect(self.invalidate)
        self.reference.changed.connect(self.invalidate)
        return self._stack

    def refresh(self) -> None:
        view, sides = self.view, Sides.of(self.profiler, self.reference.reference)
        self._stack.setCurrentWidget(view)
        obstacle = with_brief_names(sides.after.network, obstacle_in(sides.after.network))
        missing = f"The network cannot run yet: {obstacle}" if obstacle else view.missing(sides)
        asked = None if missing else self._ask(view, sides)
        if asked is None or asked.failure:
            self._shown.pop(view, None)
            self.show_hint(sentence(asked.failure) if asked else missing)
        elif asked.answer is not None:
            self._shown[view] = view.present(asked.answer)
            self.show_content(self._shown[view])
        elif view in self._shown:  # the last answer stays until the next, so nothing flickers
            self.show_content(view.meanwhile(self._shown[view]))
        else:
            self.show_hint("Running…")
        self.again.setVisible(bool(asked and asked.failure))
        for each in self.views:
            for control in each.controls:
                control.setVisible(each is view and not self.is_empty)

    def mark_selection(self) -> None:
        self.view.mark_selection()

    def _ask(self, view: TensorView, sides: Sides) -> Request:
        key, asked = (*sides.key, view.question()), self._asked.get(view)
        is_lost = (
            asked and asked.answer is None and not asked.failure and asked is not self._running
        )
        if asked and asked.key == key and not is_lost:
            return asked
        fresh = self._asked[view] = self._running = Request(key)

        def take(answer: Any) -> None:
            fresh.answer = answer
            self.invalidate()

        def fail(reason: str) -> None:
            fresh.failure = reason
            self.invalidate()

        self._worker.start(view.title, sides.queue.in_turn(view.work(sides)), take, fail)
        return fresh

    def _ask_again(self) -> None:
        self._asked.pop(self.view, None)
        self.invalidate()

    def _note_cancelled(self) -> None:
        if self._running:
            self._running.failure = "Cancelled."
        self.invalidate()

    def _forget(self) -> None:
        self._worker.cancel()
        self._asked.clear()
        self._shown.clear()
        self.show_hint("")
