"""The Accuracy panel: it runs whichever of its views is in sight, and keeps each one's answer."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from PySide6.QtWidgets import QStackedWidget, QWidget

from atrous.app.inspector.fixes import with_brief_names
from atrous.app.panels.accuracy.folder import FolderView
from atrous.app.panels.accuracy.scores import ScoresView
from atrous.app.panels.panel import Panel
from atrous.app.panels.tensors.channels import ChannelsView
from atrous.app.panels.tensors.choosers import ReferenceChooser
from atrous.app.panels.tensors.drift import DriftView
from atrous.app.panels.tensors.outputs import OutputsView
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import TensorView
from atrous.app.profiler import Profiler
from atrous.app.profiler.choosers import InputChooser
from atrous.app.profiler.profiler import obstacle_in
from atrous.app.widgets import button, sentence


@dataclass
class Request:
    """What a view's answer was worked out for."""

    key: tuple[object, ...]
    answer: Any = None
    failure: str = ""


class AccuracyPanel(Panel):
    """The network's values beside the other side's: over the test folder, or for one input."""

    title = "Accuracy"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.views: dict[str, TensorView] = {}
        self._chosen = ScoresView.title
        self._asked: dict[TensorView, Request] = {}
        self._running: Request | None = None
        self._shown: dict[TensorView, str] = {}  # each one's summary
        self._worker = profiler.queue.new_worker()
        self._worker.cancelled.connect(self._note_cancelled)
        profiler.workload_changed.connect(self.invalidate)
        profiler.scores.changed.connect(self._follow_scores)
        self.document.opened.connect(self._forget)

    @property
    def view(self) -> TensorView:
        return self.views[self._chosen]

    def show_view(self, title: str) -> None:
        if title != self._chosen:
            self._chosen = title
            self.show_hint("")  # at once, or the last view would pass for this one
            self.invalidate()

    def build(self) -> QWidget:
        profiler, document = self.profiler, self.document
        self.scores, self.folder = ScoresView(profiler), FolderView(profiler)
        self.outputs, self.channels = OutputsView(profiler), ChannelsView(document)
        self.drift = DriftView(document)
        views = self.scores, self.folder, self.outputs, self.channels, self.drift
        self.views, self._stack = {view.title: view for view in views}, QStackedWidget()
        self.inputs, self.reference = InputChooser(profiler), ReferenceChooser(profiler)
        self.again = button("Run", "Run the network again", self._ask_again)
        self.more = button("", "Go on from the sample to the whole folder", self._go_on)
        self.add_controls(self.reference, self.inputs, self.again, self.more)
        for view in views:
            self._stack.addWidget(view)
            self.add_controls(*view.controls)
            view.changed.connect(self.invalidate)
        for each in (self.scores, self.folder):
            each.input_chosen.connect(partial(profiler.open_input, kind="sample"))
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
        scores, is_of_folder = self.profiler.scores, self._is_of_folder
        self.inputs.setVisible(not is_of_folder)
        self.more.setText("Resume" if scores.paused else f"All {scores.total:,}")
        self.more.setVisible(is_of_folder and (scores.paused or scores.limit < scores.total))
        for each in self.views.values():
            for control in each.controls:
                control.setVisible(each is view and not self.is_empty)

    def mark_selection(self) -> None:
        self.view.mark_selection()

    @property
    def _is_of_folder(self) -> bool:
        return self._chosen in (ScoresView.title, FolderView.title)

    def _follow_scores(self) -> None:
        if self._is_of_folder or self._chosen == OutputsView.title:
            self.invalidate()

    def _follow_selection(self) -> None:
        if self._chosen == ChannelsView.title:
            self.invalidate()
        else:
            super()._follow_selection()

    def _go_on(self) -> None:
        scores = self.profiler.scores
        if scores.paused:
            scores.resume()
        else:
            scores.score_all()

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
