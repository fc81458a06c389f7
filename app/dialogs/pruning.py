"""Pruning, refitting, and carrying a cut in filters through."""

from collections.abc import Sequence

from PySide6.QtWidgets import QCheckBox, QSpinBox, QWidget

from atrous.app.dialogs.calibrated import CalibratedDialog
from atrous.app.dialogs.rewrite import Preview
from atrous.app.document import Document
from atrous.app.jobs import Worker
from atrous.app.profiler.data import Data
from atrous.app.widgets import Chooser, counted
from atrous.schema import ModelError
from atrous.schema.diagnosis.channels import ChannelFix
from atrous.schema.edits import AcceptFixes, Command, FollowChannels, Prune, Refit
from atrous.schema.edits.references import references


class PruneDialog(CalibratedDialog):
    """The options of pruning."""

    doing = "Pruning…"

    def __init__(
        self, data: Data, parent: QWidget, document: Document, workers: Sequence[Worker]
    ) -> None:
        purpose = (
            "MACs go where they cost least, and later layers are refitted. Nothing is trained."
        )
        super().__init__(data, parent, document, workers, "Prune", purpose)
        self._selected = tuple(document.selection)
        self.percent = QSpinBox(
            suffix="% of the MACs", minimum=1, maximum=99, value=20, singleStep=5
        )
        self.percent.setKeyboardTracking(False)
        self.percent.setAccessibleName("The share of the MACs to remove")
        self.scope, self.multiple = Chooser("The layers to prune"), Chooser("The step of widths")
        self.scope.addItem("The whole network", False)
        if self._selected:
            self.scope.addItem(f"The {counted(len(self._selected), 'selected layer')}", True)
        self.multiple.addItem("Automatic", None)
        for each in (1, 4, 8, 16, 32):
            self.multiple.addItem(f"Multiples of {each}" if each > 1 else "Any", each)
        self.restructure = QCheckBox("Also factor layers and remove blocks")
        self.restructure.setChecked(True)
        self.options.addRow("Remove", self.percent)
        self.options.addRow("Of", self.scope)
        self.options.addRow("Widths", self.multiple)
        self.options.addRow("", self.restructure)
        self.add_folder()
        for signal in (self.scope.activated, self.multiple.activated, self.restructure.toggled):
            signal.connect(self.preview)
        self.percent.valueChanged.connect(self.preview)

    def commands(self) -> Sequence[Command]:
        network = self.document.network
        layers = self._selected if self.scope.currentData() else ()
        if not all(each in network.layers for each in layers):
            raise ModelError("a layer that was selected is gone")
        by = "any" if self.restructure.isChecked() else "channels"
        names, multiple = references(network, layers), self.multiple.currentData()
        return [self.calibrated(Prune(self.percent.value(), names, multiple, by))]


class RefitDialog(CalibratedDialog):
    """Refitting to the network as it was opened."""

    doing = "Refitting…"

    def __init__(
        self, data: Data, parent: QWidget, document: Document, workers: Sequence[Worker]
    ) -> None:
        purpose = "Each layer's weights are fitted to its results in the model that was opened."
        super().__init__(data, parent, document, workers, "Refit", purpose)
        self.add_folder()

    def commands(self) -> Sequence[Command]:
        return [self.calibrated(Refit())]

    def _show_preview(self, preview: Preview) -> None:
        if preview.after is preview.before:
            self._refuse(". ".join(preview.reports[0].lines()))
        else:
            super()._show_preview(preview)


class FollowChannelsDialog(CalibratedDialog):
    """The fix for a cut in filters, which does better with a calibration folder."""

    def __init__(
        self, data: Data, parent: QWidget, document: Document, workers: Sequence[Worker]
    ) -> None:
        purpose = (
            "With a calibration folder, the channels are chosen by their activations, and later "
            "layers are refitted. Without one, they are chosen by the weights alone."
        )
        super().__init__(data, parent, document, workers, "Carry Filters Through", purpose)
        self.add_folder()

    def commands(self) -> Sequence[Command]:
        cut = [each.layer for each in self.document.problems if isinstance(each.fix, ChannelFix)]
        if not cut:
            raise ModelError("no layer has lost filters that later layers still expect")
        if self._choice.calibration:
            return [self.calibrated(FollowChannels())]
        return [AcceptFixes(references(self.document.network, cut))]
