"""The Accuracy panel."""

from functools import partial

from PySide6.QtWidgets import QWidget

from atrous.app.panels.accuracy.folder import FolderView
from atrous.app.panels.accuracy.scores import ScoresView
from atrous.app.panels.tensors.view import TensorView
from atrous.app.panels.tensors.views_panel import ViewsPanel
from atrous.app.profiler import Profiler
from atrous.app.widgets import button


class AccuracyPanel(ViewsPanel):
    """The panel that holds the views of the test folder."""

    title = "Accuracy"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.more = button("", "Go on from the sample to the whole folder", self._go_on)
        profiler.scores.changed.connect(self.invalidate)

    def create_views(self) -> list[TensorView]:
        self.scores, self.folder = ScoresView(self.profiler), FolderView(self.profiler)
        for view in (self.scores, self.folder):
            view.input_chosen.connect(partial(self.profiler.open_input, kind="sample"))
        return [self.scores, self.folder]

    def build(self) -> QWidget:
        content = super().build()
        self.add_controls(self.more)
        return content

    def refresh(self) -> None:
        super().refresh()
        scores = self.profiler.scores
        self.more.setText("Resume" if scores.paused else f"All {scores.total:,}")
        self.more.setVisible(scores.paused or scores.limit < scores.total)

    def _go_on(self) -> None:
        scores = self.profiler.scores
        if scores.paused:
            scores.resume()
        else:
            scores.score_all()
