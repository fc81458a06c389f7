"""The one place where the device's budget, and an Ethos-U's system, are chosen."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QWidget

from atrous.app.messages import file_filter, present
from atrous.app.profiler.data_dialog import PathField
from atrous.app.profiler.devices import exact_size, full_title
from atrous.app.profiler.profiler import Profiler
from atrous.app.widgets import Chooser, Text
from atrous.engine.backends import find_backend
from atrous.engine.backends.runtimes import vela
from atrous.engine.profiling.limits import COUNTS, Limits, Usage, parse_quantity
from atrous.schema.analysis.summary import total_macs
from atrous.schema.errors import ModelError

_ADVICE = (
    "A percentage is of the baseline. Fit searches within these limits, "
    "and the status bar says whether the model keeps to them."
)


class DeviceDialog(QDialog):
    """Limits on cost and accuracy and, for an Ethos-U, the choices that Vela has."""

    def __init__(self, parent: QWidget, profiler: Profiler) -> None:
        super().__init__(parent)
        self.setWindowTitle("Device and Budget")
        self.setMinimumWidth(520)
        self._profiler, limits, config = profiler, profiler.limits, profiler.config
        result = profiler.result
        baseline = result and (result.comparison.before if result.comparison else result.profile)
        self._baseline = Usage.of(baseline) if baseline else None
        self._macs = total_macs(baseline.network if baseline else profiler.document.original)
        time = "" if limits.time_ms is None else f"{limits.time_ms:g} ms"
        self.time = QLineEdit(time, placeholderText="3 ms")
        self.memory = QLineEdit(exact_size(limits.memory_bytes), placeholderText="256 KiB")
        self.flash = QLineEdit(exact_size(limits.flash_bytes), placeholderText="1 MB")
        self.macs = QLineEdit(str(limits.macs or ""), placeholderText="150M")
        self.drop = QLineEdit("" if limits.drop is None else f"{limits.drop:g}")
        self.drop.setPlaceholderText("No limit; or points, as 1.5")
        for field in (self.time, self.memory, self.flash, self.macs):
            field.setPlaceholderText(f"No limit; or {field.placeholderText()}, or 50%")
        self.effect = Text(muted=True)
        self.effect.setMinimumHeight(4 * self.fontMetrics().height())
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        self.ok = buttons.button(kinds.Ok)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        form.addRow("Device", Text(full_title(config), bold=True))
        fields = self.time, self.memory, self.flash, self.macs, self.drop
        names = "&Time", "&RAM", "&Flash, or size", "MA&Cs", "&Accuracy to lose"
        for name, field in zip(names, fields, strict=True):
            form.addRow(name, field)
            field.textChanged.connect(self._preview)
        backend = find_backend(config.backend)
        self._has_vela = backend.uses_vela and backend.is_installed
        if self._has_vela:
            self._add_vela(form, config.vela)
        form.addRow(self.effect)
        form.addRow(buttons)
        self._preview()

    def accept(self) -> None:
        if chosen := self._preview():
            self._profiler.set_limits(chosen[0])
            self._profiler.set_config(replace(self._profiler.config, vela=chosen[1]))
            super().accept()

    def _add_vela(self, form: QFormLayout, options: vela.VelaOptions) -> None:
        kinds = [file_filter("Vela configurations", [".ini"])]
        self.file = PathField("Vela Configuration", options.config, "Arm's", kinds=kinds)
        self.system = Chooser("The clock and the memories around the NPU")
        self.mode = Chooser("Which memory holds the weights, the arena and the cache")
        self.least_sram = QCheckBox("For the least SRAM, not the fewest cycles")
        self.least_sram.setChecked(options.optimize_size)
        form.addRow("Vela configuration", self.file)
        form.addRow("&System", self.system)
        form.addRow("&Memory mode", self.mode)
        form.addRow("Optimize", self.least_sram)
        self._list_sections(options.system_config, options.memory_mode)
        self.file.text.textChanged.connect(self._follow_file)
        for signal in (self.system.activated, self.mode.activated, self.least_sram.toggled):
            signal.connect(self._preview)

    def _follow_file(self) -> None:
        self._list_sections(self.system.currentData(), self.mode.currentData())
        self._preview()

    def _list_sections(self, *chosen: str | None) -> None:
        try:
            sections = vela.list_sections(self.file.path)
        except ModelError:  # which the preview shows
            return
        for chooser, names, current in zip((self.system, self.mode), sections, chosen, strict=True):
            chooser.clear()
            for name in (None, *names):
                chooser.addItem(name or "Automatic", name)
            chooser.setCurrentIndex(max(chooser.findData(current), 0))

    def _preview(self) -> tuple[Limits, vela.VelaOptions] | None:
        config, chosen = self._profiler.config, None
        effect = _ADVICE
        try:
            texts = self.time.text(), self.memory.text(), self.flash.text()
            limits, options = Limits.parse(*texts, self._baseline), config.vela
            if macs := self.macs.text().strip():
                limits = replace(
                    limits, macs=math.ceil(parse_quantity(macs, COUNTS, self._macs or None))
                )
            limits = replace(limits, drop=_points(self.drop.text()))
            if self._has_vela:
                sections = self.system.currentData(), self.mode.currentData()
                options = vela.VelaOptions(self.file.path, *sections, self.least_sram.isChecked())
                effect += (
                    f" Its figures are Arm's estimates for {vela.resolve(config.device, options)}."
                )
            chosen = limits, options
        except ModelError as error:
            effect = f"⚠ {error}"
        self.effect.setText(effect)
        self.ok.setEnabled(chosen is not None)
        return chosen


def _points(text: str) -> float | None:
    with suppress(ValueError):
        if 0 <= (points := float(text.replace(",", "."))) <= 100:
            return points
    if text.strip():
        raise ModelError(f"the accuracy to lose is a number of points from 0 to 100, not '{text}'")
    return None


def choose_budget(
    profiler: Profiler, parent: QWidget, then: Callable[[], object] = lambda: None
) -> None:
    """Open the dialog, and go on if it is accepted."""
    dialog = DeviceDialog(parent.window(), profiler)
    dialog.accepted.connect(then)
    present(dialog)
