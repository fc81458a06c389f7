"""Quantization, previewed with what it costs in accuracy and with each layer's share of that."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtWidgets import QCheckBox, QWidget

from atrous.app import units
from atrous.app.dialogs.calibrated import CalibratedDialog, row
from atrous.app.dialogs.rewrite import Preview
from atrous.app.document import Document
from atrous.app.jobs import Worker
from atrous.app.panels.plots import Plot, select_by_click
from atrous.app.profiler import Profiler
from atrous.app.profiler.device_dialog import choose_budget
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, Line, button, counted, short_name
from atrous.engine.backends import find_backend
from atrous.engine.compress import Precision, Quantized
from atrous.schema import LayerId
from atrous.schema.edits import Command, DataCommand, QuantizeNetwork, SetIoType
from atrous.schema.edits.references import references

_PRECISIONS = {
    Precision.INT8: "int8",
    Precision.UINT8: "uint8, with int8 weights",
    Precision.INT16X8: "int16, with int8 weights",
    Precision.WEIGHTS: "int8 weights alone",
    Precision.FLOAT16: "float16 weights alone",
}
_END_TYPES = {Precision.INT8: "int8", Precision.UINT8: "uint8"}
_MORE_BITS = {"float": "float", "int16": "16 bits"}


class QuantizeDialog(CalibratedDialog):
    """The options of quantization. Its folders and its limit are the window's."""

    doing = "Quantizing…"

    def __init__(
        self, profiler: Profiler, parent: QWidget, document: Document, workers: Sequence[Worker]
    ) -> None:
        purpose = (
            "Several methods are tried, and the best on samples set aside is kept. A quantized "
            "network is calibrated again."
        )
        super().__init__(profiler.data, parent, document, workers, "Quantize", purpose)
        self._kept: dict[LayerId, str] = {}
        self.shares: dict[LayerId, float] = {}
        self.precisions, self.promotions = Chooser("The types"), Chooser("What such layers get")
        for precision, title in _PRECISIONS.items():
            self.precisions.addItem(title, precision.value)
        for key, title in _MORE_BITS.items():
            self.promotions.addItem(f"by keeping layers in {title}", key)
        self._profiler = profiler
        self.limited, self.ends = QCheckBox(), QCheckBox("Inputs and outputs too")
        self.ends.setToolTip("As an NPU needs. Your application then feeds and reads integers")
        self.ends.setChecked(not find_backend(profiler.config.backend).runs)  # a microcontroller
        budget = button(
            "Budget…", "Set the accuracy to lose", partial(choose_budget, profiler, self)
        )
        self.kept = Line()
        tip = "Do that to the layers selected in the plot or the graph"
        self.keep_buttons = [
            button(f"Keep in {title.title()}", tip, partial(self._keep, key))
            for key, title in _MORE_BITS.items()
        ]
        self.clear = button("Clear", "Quantize all layers", partial(self._keep, None))
        self.plot = Plot("Each layer's share of the error")
        self.plot.setFixedHeight(130 if self.screen().availableGeometry().height() > 600 else 70)
        self.options.addRow("To", row(self.precisions, self.ends))
        self.add_folder()
        self.options.addRow("Accuracy", row(self.limited, self.promotions, budget))
        self.options.addRow("By hand", row(self.kept, *self.keep_buttons, self.clear))
        self.column.insertWidget(self.column.indexOf(self.check) + 1, self.plot)
        for signal in (self.precisions.activated, self.promotions.activated, self.limited.toggled):
            signal.connect(self.preview)
        self.ends.toggled.connect(self.preview)
        profiler.limits_changed.connect(self._follow_budget)
        self._follow_budget()
        self.plot.clicked.connect(self._click)
        document.selection_changed.connect(self._follow_selection)

    def commands(self) -> Sequence[Command]:
        choice, network = self._choice, self.document.network
        precision = Precision(self.precisions.currentData())

        def kept(kind: str) -> tuple[str, ...]:
            return references(network, [key for key in self._kept if self._kept[key] == kind])

        command: DataCommand = QuantizeNetwork(precision, kept("float"), kept("int16"))
        if precision is not Precision.FLOAT16:
            command = self.calibrated(command, required=precision.activations is not None)
        if self.limited.isChecked():
            command = command.with_settings(
                max_drop=self._profiler.limits.drop,
                promote=self.promotions.currentData(),
                data=choice.folder,
                labels=choice.labels,
            )
        ends = _END_TYPES.get(precision) if self.ends.isChecked() else None
        return [command, SetIoType(ends)] if ends else [command]

    def preview(self) -> None:
        layers = self.document.network.layers
        self._kept = {key: kind for key, kind in self._kept.items() if key in layers}
        self.kept.setText(counted(len(self._kept), "layer") if self._kept else "None")
        self.clear.setEnabled(bool(self._kept))
        self.promotions.setVisible(self.limited.isChecked())
        self.ends.setEnabled(Precision(self.precisions.currentData()) in _END_TYPES)
        self._draw({})
        super().preview()

    def describe(self, preview: Preview) -> None:
        """The report, then the accuracy, then the plot."""
        result = preview.reports[0]
        assert isinstance(result, Quantized)
        self._say("\n".join(line for each in preview.reports for line in each.lines()))

        def plot() -> None:
            self._checking.start("Finding sensitive layers", result.error_shares, self._draw)

        self.measure_accuracy(preview, plot)

    def _follow_budget(self) -> None:
        drop = self._profiler.limits.drop
        self.limited.setText(
            "Keep to a limit: none is set" if drop is None else f"Lose at most {drop:g}"
        )
        self.limited.setEnabled(drop is not None)
        self.limited.setChecked(drop is not None)
        self.preview()

    def _draw(self, shares: dict[LayerId, float]) -> None:
        self.shares, plot, colours = shares, self.plot, theme().colours
        percents = [100 * share for share in shares.values()]
        plot.start(len(shares), self._tip, "% of the error")
        plot.add_bars(percents, colours.accent, 0.8)
        plot.number_columns([self.document.network.positions.get(each) for each in shares])
        plot.frame(max(percents, default=0))
        plot.setVisible(bool(shares))
        self._follow_selection()
        self._make_room()

    def _tip(self, number: int) -> str:
        layer_id, share = list(self.shares.items())[number]
        layer = self.document.network.layers.get(layer_id)
        name = short_name(layer) if layer else "A part of a decomposed layer"
        return units.tip(name, [("Share of the error", units.percent(share))])

    def _click(self, number: int) -> None:
        select_by_click(self.document, [list(self.shares)[number]])

    def _keep(self, kind: str | None) -> None:
        self._kept = self._kept | dict.fromkeys(self.document.selection, kind) if kind else {}
        self.preview()

    def _follow_selection(self) -> None:
        selected = set(self.document.selection)
        self.plot.highlight([at for at, each in enumerate(self.shares) if each in selected])
        for each in self.keep_buttons:
            each.setEnabled(bool(selected))
