"""The Tensors panel: the values that one input leads to."""

from PySide6.QtWidgets import QWidget

from atrous.app.panels.tensors.channels import ChannelsView
from atrous.app.panels.tensors.drift import DriftView
from atrous.app.panels.tensors.outputs import OutputsView
from atrous.app.panels.tensors.view import TensorView
from atrous.app.panels.tensors.views_panel import ViewsPanel
from atrous.app.profiler.choosers import InputChooser


class TensorsPanel(ViewsPanel):
    """The panel that holds the views of values."""

    title = "Tensors"

    def create_views(self) -> list[TensorView]:
        self.outputs, self.channels = OutputsView(self.document), ChannelsView(self.document)
        self.drift = DriftView(self.document)
        return [self.outputs, self.channels, self.drift]

    def create_controls(self) -> list[QWidget]:
        self.inputs = InputChooser(self.profiler)
        return [self.inputs]

    def _follow_selection(self) -> None:
        if self.views and self.view is self.channels:
            self.invalidate()
        else:
            super()._follow_selection()
