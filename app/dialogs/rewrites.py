"""The options of each rewrite."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from atrous.app.dialogs.rewrite import RewriteDialog
from atrous.app.document import Document
from atrous.app.inspector.fields import ShapeField
from atrous.app.inspector.parameters import axis_names, resize_input
from atrous.app.jobs import Worker
from atrous.app.widgets import Chooser, Text, short_name, ticked
from atrous.schema.analysis.layout import guess_layout
from atrous.schema.edits.command import shape_words
from atrous.schema.edits.commands import (
    AcceptFixes,
    Command,
    ConvertLayout,
    Fold,
    SetInputShapes,
    SetOutputStride,
    StrideToDilation,
)
from atrous.schema.edits.references import reference
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.passes.fold import FOLDS
from atrous.schema.passes.stride import output_stride
from atrous.schema.tensors import Dimensions

_COARSEST = 1024
_FOLD_TITLES = {
    "constants": "Constants and computed shapes",
    "dilation": "SpaceToBatch and BatchToSpace, into a dilation",
    "padding": "Pad, into its convolution",
    "normalization": "Batch normalization, into its convolution",
}


class OutputStrideDialog(RewriteDialog):
    """Sets the network's output stride."""

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        purpose = "Strides become dilation, for denser maps, or the other way. The weights stay."
        now = output_stride(document.network)
        super().__init__(parent, document, workers, "Output Stride", purpose)
        self.strides = Chooser("Input pixels between neighbours in the coarsest map")
        finer = [each for each in range(min(now // 2, _COARSEST), 0, -1) if now % each == 0]
        for stride in (*finer, 2 * now, 4 * now):
            self.strides.addItem(str(stride), stride)
        self.strides.activated.connect(self.preview)
        self.options.addRow(f"From {now} to", self.strides)

    def commands(self) -> Sequence[Command]:
        return [SetOutputStride(self.strides.currentData())]


class StrideToDilationDialog(RewriteDialog):
    """Trades one layer's stride for dilation."""

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        purpose = "This layer's stride goes to 1, its shortcut follows, and later layers dilate."
        super().__init__(parent, document, workers, "Stride to Dilation", purpose)
        self._layer = reference(document.network, document.selection[-1])
        self.options.addRow("Layer", Text(short_name(document.selected_layers[-1])))

    def commands(self) -> Sequence[Command]:
        return [StrideToDilation(self._layer)]


class InputSizeDialog(RewriteDialog):
    """Sets the inputs' shapes."""

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        purpose = "Shapes follow the input. Some layers hold a size of their own, which must too."
        super().__init__(parent, document, workers, "Input Size", purpose)
        self._network = document.network
        self.fields: list[ShapeField] = []
        for layer in self._network.input_layers:
            assert isinstance(layer.op, Input)
            if layer.op.shape:
                field = ShapeField(parameters_of(Input)["shape"], axis_names(layer.op.shape))
                field.show_value(layer.op.shape, None)
                field.edited.connect(self._follow)
                self.fields.append(field)
                self.options.addRow(Text(layer.name[-24:] or "Input"), field)
        self.repair = ticked("Repair the reshapes, resizes, crops and pools")
        self.repair.toggled.connect(self.preview)
        self.options.addRow(self.repair)
        if self.fields:
            self.fields[0].setFocus()

    def commands(self) -> Sequence[Command]:
        network = self._network
        layers = (x for x in network.input_layers if isinstance(x.op, Input) and x.op.shape)
        pairs = zip(layers, self.fields, strict=True)
        each = [resize_input(network, layer, field.shape) for layer, field in pairs]
        resize = SetInputShapes(
            tuple(shape for command in each for shape in shape_words(command.shapes))
        )
        return [resize, AcceptFixes()] if self.repair.isChecked() else [resize]

    def _follow(self, shape: Dimensions) -> None:
        field = self.sender()
        assert isinstance(field, ShapeField)
        field.show_value(shape, None)
        self.preview()


class LayoutDialog(RewriteDialog):
    """Converts every layer to one layout."""

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        purpose = (
            "Every layer takes one layout; inputs and outputs keep their shapes. Only .armnn "
            "stores it: saving as TFLite restores NHWC, and as ONNX, NCHW."
        )
        super().__init__(parent, document, workers, "Layout", purpose)
        now = guess_layout(document.network)
        self.layouts = Chooser("The order of the axes")
        self.layouts.addItems([each.value for each in sorted(Layout, key=lambda x: x is now)])
        self.layouts.activated.connect(self.preview)
        self.options.addRow("Convert to", self.layouts)

    def commands(self) -> Sequence[Command]:
        return [ConvertLayout(self.layouts.currentText())]


class FoldDialog(RewriteDialog):
    """Chooses which folds to apply."""

    def __init__(self, parent: QWidget, document: Document, workers: Sequence[Worker]) -> None:
        super().__init__(parent, document, workers, "Fold", "Fewer layers, with the same results.")
        self.kinds = {kind: ticked(_FOLD_TITLES.get(kind, kind)) for kind in FOLDS}
        for box in self.kinds.values():
            box.toggled.connect(self.preview)
            self.options.addRow(box)

    def commands(self) -> Sequence[Command]:
        kinds = tuple(kind for kind, box in self.kinds.items() if box.isChecked())
        return [Fold(() if len(kinds) == len(FOLDS) else kinds)] if kinds else []
