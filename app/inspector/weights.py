"""A layer's weights, as a histogram or as images, with import and export."""

import re
from pathlib import Path

import numpy as np
from PySide6.QtCore import QRectF, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QWidget

from atrous.app.document import Document
from atrous.app.inspector.section import Section
from atrous.app.inspector.weight_pictures import WeightSummary, summarise
from atrous.app.inspector.weight_values import ValuesDialog
from atrous.app.messages import choose_to_open, choose_to_save, file_filter, present
from atrous.app.theme import theme
from atrous.app.widgets import Chooser, IconButton, Text, sentence
from atrous.schema.edits.commands import ImportWeights
from atrous.schema.edits.weights import export_weights, weight_slots
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.queries import constant_info, stored_constant
from atrous.schema.passes.initialization import is_untrained

_NPY = "NumPy array"


class WeightPlot(QWidget):
    """Weights as a histogram, or as images."""

    def __init__(self) -> None:
        super().__init__()
        self.summary: WeightSummary | None = None
        self.as_images = False
        self.setFixedHeight(104)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.summary:
            with QPainter(self) as painter:
                paint = self._paint_images if self.as_images else self._paint_histogram
                paint(painter, self.summary)

    def _paint_histogram(self, painter: QPainter, summary: WeightSummary) -> None:
        colours = theme().colours
        floor = self.height() - painter.fontMetrics().height() - 2
        painter.fillRect(QRectF(0, 0, self.width(), floor), QColor(colours.base))
        edges = np.linspace(0, self.width(), len(summary.counts) + 1).round()
        heights = np.ceil(summary.counts / max(summary.counts.max(), 1) * (floor - 4))
        for left, right, height in zip(edges, edges[1:], heights, strict=False):
            bar = QRectF(left, floor - height, right - left - 1, height)
            painter.fillRect(bar, QColor(colours.accent))
        painter.setPen(QColor(colours.muted))
        axis = QRectF(0, floor + 2, self.width(), self.height())
        painter.drawText(axis, Qt.AlignmentFlag.AlignLeft, f"{summary.lowest:.3g}")
        painter.drawText(axis, Qt.AlignmentFlag.AlignRight, f"{summary.highest:.3g}")

    def _paint_images(self, painter: QPainter, summary: WeightSummary) -> None:
        colours, values = theme().colours, summary.picture[..., None]
        zero, negative, positive = (
            np.array(QColor(each).getRgb()) for each in (colours.base, *colours.series[:2])
        )
        blended = zero + np.abs(values) * (np.where(values < 0, negative, positive) - zero)
        pixels = np.ascontiguousarray(np.nan_to_num(blended), np.uint8)
        height, width, _ = pixels.shape
        image = QImage(pixels.data, width, height, QImage.Format.Format_RGBA8888)
        size = QSizeF(image.size()).scaled(QSizeF(self.size()), Qt.AspectRatioMode.KeepAspectRatio)
        painter.drawImage(QRectF(0, 0, max(size.width(), 16), max(size.height(), 16)), image)


class Weights(Section):
    """The selected layer's weights."""

    def __init__(self, document: Document) -> None:
        super().__init__("Weights")
        self._document = document
        self._drawing = document.jobs.new_worker(quiet=True)
        self._files = document.jobs.new_worker()
        self._drawn: Layer | None = None
        self.slots = Chooser("Which of the layer's constants to show")
        self.images = IconButton("view-grid-outline", "Show as images: blue is negative")
        self.images.setCheckable(True)
        self.values = IconButton("table", "Show the values, and their scales")
        save = IconButton("tray-arrow-up", "Export the stored values as .npy")
        load = IconButton("tray-arrow-down", "Import values from .npy")
        self.plot, self.figures = WeightPlot(), Text(muted=True)
        row = QHBoxLayout()
        row.setSpacing(2)
        row.addWidget(self.slots, 1)
        for button in (self.images, self.values, save, load):
            row.addWidget(button)
        self.column.addLayout(row)
        self.column.addWidget(self.plot)
        self.column.addWidget(self.figures)
        self.slots.activated.connect(self.refresh)
        self.images.toggled.connect(self._switch_view)
        self.values.clicked.connect(self.show_values)
        save.clicked.connect(self.ask_to_export)
        load.clicked.connect(self.ask_to_import)

    def refresh(self) -> None:
        network, layer = self._document.network, self._document.current
        ports = weight_slots(network, layer.id) if layer else {}
        found = {slot: stored_constant(network, port) for slot, port in ports.items()}
        constants = {slot: constant for slot, constant in found.items() if constant}
        self.setVisible(bool(constants) and len(self._document.selection) == 1)
        if layer is None or self.isHidden():
            self._drawn = None  # or it would outlive its model
            return
        self.heading.setText("Weights (untrained)" if is_untrained(network, layer) else "Weights")
        chosen = self.slots.currentData()
        self.slots.clear()
        for slot, constant in constants.items():
            self.slots.addItem(f"{slot} {constant_info(constant)}", slot)
        self.slots.setCurrentIndex(max(self.slots.findData(chosen), 0))
        if (constant := constants[self.slots.currentData()]) is not self._drawn:
            self._drawn = constant
            if network.info(constant.port()):
                self._drawing.start(
                    "Drawing", lambda _: summarise(constant_info(constant)), self._show
                )
            else:  # its quantization is faulty
                self._drawing.cancel()
                self._show(None)

    def show_values(self) -> None:
        """Open the shown constant as tables."""
        if self._drawn and self._document.network.info(self._drawn.port()):
            title = sentence(self.slots.currentData())
            present(ValuesDialog(self.window(), title, constant_info(self._drawn)))
        else:
            self._document.refused.emit("These weights have a problem: mend it first")

    def ask_to_export(self) -> None:
        document, slot = self._document, self.slots.currentData()
        network, layer = document.network, document.selected_layers[-1]

        def write(path: Path) -> None:
            self._files.start(
                f"Writing {path.name}",
                lambda _: export_weights(network, layer.id, slot, path),
                lambda _: document.notice.emit(f"Saved {path.name}"),
            )

        name = re.sub(r"\W+", "_", f"{layer.name[-60:]} {slot}").strip("_")
        choose_to_save(self, "Export Weights", name, {_NPY: ".npy"}, lambda path, _: write(path))

    def ask_to_import(self) -> None:
        document, slot = self._document, self.slots.currentData()
        network, layer = document.network, document.selected_layers[-1]

        def read(path: Path) -> None:
            self._files.start(
                f"Reading {path.name}",
                lambda _: ImportWeights.of(network, layer.id, slot, path),
                document.apply,
            )

        choose_to_open(self, "Import Weights", [file_filter(_NPY, [".npy"])], read)

    def _show(self, summary: WeightSummary | None) -> None:
        self.plot.summary = summary
        self.plot.update()
        self.figures.setText(summary.text if summary else "")

    def _switch_view(self, as_images: bool) -> None:
        self.plot.as_images = as_images
        self.plot.update()
