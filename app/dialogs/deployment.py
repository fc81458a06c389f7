"""The options of the edits that suit a network to a device and an application."""

from collections import Counter
from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from atrous.app.dialogs.rewrite import RewriteDialog
from atrous.app.document import Document
from atrous.app.jobs import Worker
from atrous.app.widgets import Chooser, counted, ticked
from atrous.schema import ModelError
from atrous.schema.analysis.pixels import NORMALIZATIONS
from atrous.schema.edits import Command, FoldPreprocessing, Replace, SetIoLayout, SetIoType
from atrous.schema.edits.deployment import IO_TYPES
from atrous.schema.edits.palette import palette
from atrous.schema.edits.references import references
from atrous.schema.edits.replacement import replaceable
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.traits import Category

_UNCHANGED = "As it is"


class ReplaceDialog(RewriteDialog):
    """Asks what to replace, by what and where. It starts from the selected layer's kind."""

    compares = False

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        network, selection = document.network, document.selection
        counts = Counter(each.names[0] for each in replaceable(network))
        if not counts:
            raise ModelError("There is no layer to replace")
        purpose = "Another function gives other results: check the accuracy, or retrain."
        super().__init__(parent, document, workers, "Replace", purpose)
        self._selected = references(network, selection)
        self.old, self.new = Chooser("What to replace"), Chooser("What takes its place")
        for name in sorted(counts, key=str.lower):
            self.old.addItem(f"{name} ({counts[name]})", name)
        likeliest = next(replaceable(network, selection), None)
        self.old.setCurrentIndex(self.old.findData(likeliest.names[0]) if likeliest else 0)
        entries = (x for x in palette().values() if x.op.category is not Category.BOUNDARY)
        self.new.addItems([each.name for each in entries])
        self.new.setCurrentText("ReLu6" if self.old.currentData() == "ReLu" else "ReLu")
        self.only_selected = ticked(f"Only in the selection of {counted(len(selection), 'layer')}")
        self.only_selected.setChecked(len(selection) > 1)
        self.options.addRow("Replace", self.old)
        self.options.addRow("By", self.new)
        self.options.addRow(self.only_selected)
        self.options.setRowVisible(self.only_selected, bool(selection))
        for changed in (self.old.activated, self.new.activated, self.only_selected.toggled):
            changed.connect(self.preview)

    def commands(self) -> Sequence[Command]:
        layers = self._selected if self.only_selected.isChecked() else ()
        return [Replace(self.old.currentData(), self.new.currentText(), layers)]


class EndsDialog(RewriteDialog):
    """Asks for the layout and type of the inputs and outputs, and for a normalization to fold."""

    compares = False

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        purpose = "How an application gives the network its inputs, and takes its outputs."
        super().__init__(parent, document, workers, "Inputs and Outputs", purpose)
        self.layouts = self._choice("Layout", "The order of an image's axes", [*Layout])
        self.types = self._choice("Type", "How real numbers are stored", IO_TYPES)
        self.normalizations = self._choice(
            "Fold normalization",
            "The one that the network expects, or MEAN/DEVIATION. It then takes pixels",
            [*NORMALIZATIONS],
        )
        self.normalizations.setEditable(True)
        self.normalizations.editTextChanged.connect(self.preview)

    def commands(self) -> Sequence[Command]:
        choices = (
            (FoldPreprocessing, self.normalizations.currentText()),
            (SetIoLayout, self.layouts.currentText()),
            (SetIoType, self.types.currentText()),
        )
        return [kind(text) for kind, text in choices if text not in ("", _UNCHANGED)]

    def _choice(self, title: str, tip: str, choices: Sequence[str]) -> Chooser:
        chooser = Chooser(tip)
        chooser.addItems([_UNCHANGED, *map(str, choices)])
        chooser.activated.connect(self.preview)
        self.options.addRow(title, chooser)
        return chooser
