"""An editor for any declared parameter, chosen by its type."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QSpinBox,
    QWidget,
)

from atrous.app.widgets import Chooser, IconButton
from atrous.schema import ModelError
from atrous.schema.layers.parameters import Bounds, Parameter, format_value

_LARGEST = 2**31 - 1  # of a spin box
_AXES = {
    2: ("height", "width"),
    3: ("depth", "height", "width"),
    4: ("top", "bottom", "left", "right"),
    6: ("front", "back", "top", "bottom", "left", "right"),
}


class Field(QWidget):
    """``gesture`` is the same object for all the keystrokes of one number, and else None."""

    edited = Signal(object, object)  # value, gesture
    misread = Signal(str)

    def __init__(self, parameter: Parameter) -> None:
        super().__init__()
        self.parameter = parameter
        self.setObjectName(parameter.name)

    def show_value(self, value: Any, resolved: Any) -> None:
        """``resolved`` is what the value comes to, such as a named padding's numbers."""
        raise NotImplementedError

    def start_afresh(self) -> None:
        """Forget what the user chose for the layers that were selected before."""

    def _line(self, *widgets: QWidget) -> QHBoxLayout:
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for widget in widgets:
            layout.addWidget(widget)
        self.setFocusProxy(widgets[0])
        return layout


def field_for(parameter: Parameter) -> Field:
    if parameter.choices:
        return ChoiceField(parameter) if parameter.scalar is None else PaddingField(parameter)
    if parameter.scalar is bool:
        return FlagField(parameter)
    if parameter.scalar is int and parameter.length in (4, 6):
        return PaddingField(parameter)
    if parameter.scalar is int and (parameter.length in _AXES or not parameter.is_list):
        return NumbersField(parameter, _AXES.get(parameter.length or 1, ("",)))
    return TextField(parameter)


class Spin(QSpinBox):
    """A whole number that is reported while it is typed."""

    edited = Signal(object)  # the gesture

    def __init__(self, bounds: Bounds, name: str) -> None:
        super().__init__()
        self._lowest = int(max(bounds.lowest, -_LARGEST - 1))
        self._highest = int(min(bounds.highest, _LARGEST))
        self._gesture = object()
        self.setAccessibleName(name)
        self.setToolTip(name)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.valueChanged.connect(self._report)
        self.editingFinished.connect(self._end_gesture)

    def show_value(self, value: int) -> None:
        """A file may hold a value that is out of range. It is shown as it is."""
        value = max(-_LARGEST - 1, min(value, _LARGEST))
        limits = min(self._lowest, value), max(self._highest, value)
        with QSignalBlocker(self):
            if limits != (self.minimum(), self.maximum()):
                self.setRange(*limits)
            if value != self.value():
                self.setValue(value)

    def stepBy(self, steps: int) -> None:
        self._end_gesture()
        super().stepBy(steps)
        self._end_gesture()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()

    def sizeHint(self) -> QSize:
        return QSize(self.fontMetrics().horizontalAdvance("0000") + 26, super().sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        return QSize(self.fontMetrics().horizontalAdvance("00") + 22, super().sizeHint().height())

    def _report(self) -> None:
        self.edited.emit(self._gesture)

    def _end_gesture(self) -> None:
        self._gesture = object()


class NumbersField(Field):
    """A spin box for each axis. While they are equal, the others follow the first.

    A later one is edited alone, so that 2, Tab, 1 gives 2×1. The chain button overrules both.
    """

    def __init__(self, parameter: Parameter, axes: Sequence[str]) -> None:
        super().__init__(parameter)
        names = (f"{parameter.name}, {axis}" if axis else parameter.name for axis in axes)
        self.spins = [Spin(parameter.bounds, name) for name in names]
        layout = self._line(self.spins[0])
        for spin in self.spins[1:]:
            layout.addWidget(QLabel("×"))
            layout.addWidget(spin)
        for spin in self.spins:
            layout.setStretchFactor(spin, 1)
            spin.edited.connect(self._report)
        self.link = IconButton("link-variant", "Change all axes together")
        self.link.setCheckable(True)
        self.link.clicked.connect(self._overrule)
        self._is_overruled = False
        self._gesture: object = None
        self._together = False  # in this gesture, whose keystrokes may pass through equal values
        if len(self.spins) > 1:
            layout.addWidget(self.link)

    def show_value(self, value: Any, resolved: Any) -> None:
        numbers = value if self.parameter.is_list else (value,)
        for spin, number in zip(self.spins, numbers, strict=False):
            spin.show_value(number)
        if not self._is_overruled:
            self.link.setChecked(len(set(numbers)) == 1)

    def start_afresh(self) -> None:
        self._is_overruled, self._gesture = False, None

    def _overrule(self) -> None:
        self._is_overruled, self._gesture = True, None

    def _report(self, gesture: object) -> None:
        edited = self.sender()
        assert isinstance(edited, Spin)
        if gesture is not self._gesture:
            leads = self._is_overruled or edited is self.spins[0]
            self._gesture, self._together = gesture, self.link.isChecked() and leads
        numbers = tuple((edited if self._together else spin).value() for spin in self.spins)
        self.edited.emit(numbers if self.parameter.is_list else numbers[0], gesture)


class ShapeField(Field):
    """An input's sizes. Where it is a picture, height and width can change together."""

    def __init__(self, parameter: Parameter, axes: Sequence[str]) -> None:
        super().__init__(parameter)
        self.spins = [Spin(Bounds(1, parameter.bounds.highest), axis) for axis in axes]
        self._image = [spin for spin in self.spins if spin.toolTip() in _AXES[2]]
        self.link = IconButton("link-variant", "Change height and width together")
        self.link.setCheckable(True)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        for row, (axis, spin) in enumerate(zip(axes, self.spins, strict=True)):
            grid.addWidget(spin, row, 0)
            grid.addWidget(QLabel(axis), row, 1)
            spin.edited.connect(self._report)
        if self._image:
            grid.addWidget(self.link, self.spins.index(self._image[0]), 2, 2, 1)
        grid.setColumnStretch(0, 1)
        self.setFocusProxy((self._image or self.spins)[0])
        self._is_new = True

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(spin.value() for spin in self.spins)

    def show_value(self, value: Any, resolved: Any) -> None:
        for spin, size in zip(self.spins, value, strict=True):
            spin.show_value(size)
        if self._is_new:
            self.link.setChecked(len({spin.value() for spin in self._image}) == 1)
            self._is_new = False

    def start_afresh(self) -> None:
        self._is_new = True

    def _report(self, gesture: object) -> None:
        edited = self.sender()
        assert isinstance(edited, Spin)
        together = self._image if self.link.isChecked() and edited in self._image else []
        sizes = ((edited if spin in together else spin).value() for spin in self.spins)
        self.edited.emit(tuple(sizes), gesture)


class PaddingField(Field):
    """A number for each side, under a choice of named rules if the parameter has any."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        sides = _AXES[parameter.length or 4]
        self.spins = [Spin(parameter.bounds, f"{parameter.name}, {side}") for side in sides]
        self.chooser = Chooser("A named padding follows later edits; numbers stay as they are")
        self.chooser.addItems([*(choice.value for choice in parameter.choices), "numbers"])
        self.chooser.activated.connect(self._choose)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        if parameter.choices:
            grid.addWidget(self.chooser, 0, 0, 1, 2)
        for index, (side, spin) in enumerate(zip(sides, self.spins, strict=True)):
            spin.setPrefix(f"{side} ")
            spin.edited.connect(self._report)
            grid.addWidget(spin, 1 + index // 2, index % 2)
        self.setFocusProxy(self.chooser if parameter.choices else self.spins[0])

    def show_value(self, value: Any, resolved: Any) -> None:
        is_named = not isinstance(value, tuple)
        self.chooser.setCurrentText(value.value if is_named else "numbers")
        numbers = resolved if is_named else value
        if isinstance(numbers, tuple):
            for spin, number in zip(self.spins, numbers, strict=False):
                spin.show_value(number)

    def _choose(self, index: int) -> None:
        if index < len(self.parameter.choices):
            self.edited.emit(self.parameter.choices[index], None)
        else:
            self._report(None)

    def _report(self, gesture: object) -> None:
        self.edited.emit(tuple(spin.value() for spin in self.spins), gesture)


class ChoiceField(Field):
    """A parameter that is one of a list."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.chooser = Chooser(parameter.name)
        self.chooser.addItems([choice.value for choice in parameter.choices])
        self.chooser.activated.connect(self._choose)
        self._line(self.chooser)

    def show_value(self, value: Any, resolved: Any) -> None:
        self.chooser.setCurrentText(value.value)

    def _choose(self, index: int) -> None:
        self.edited.emit(self.parameter.choices[index], None)


class FlagField(Field):
    """A parameter that is on or off."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.box = QCheckBox()
        self.box.setAccessibleName(parameter.name)
        self.box.clicked.connect(self._report)
        self._line(self.box)

    def show_value(self, value: Any, resolved: Any) -> None:
        self.box.setChecked(bool(value))

    def _report(self) -> None:
        self.edited.emit(self.box.isChecked(), None)


class TextField(Field):
    """Real numbers and lists, typed as on the command line."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.entry = QLineEdit()
        self.entry.setAccessibleName(parameter.name)
        self.entry.setToolTip(f"{parameter.name} takes {parameter.expects}")
        self.entry.editingFinished.connect(self._report)
        self._line(self.entry)

    def show_value(self, value: Any, resolved: Any) -> None:
        numbers = value if self.parameter.is_list else (value,)
        # A file's float32 comes with a tail of meaningless digits.
        words = (
            f"{each:.7g}" if isinstance(each, float) else format_value(each) for each in numbers
        )
        self.entry.setText(", ".join(words))
        self.entry.setCursorPosition(0)

    def _report(self) -> None:
        if not self.entry.isModified():
            return
        self.entry.setModified(False)
        try:
            value = self.parameter.parse(self.entry.text())
        except ModelError as error:
            self.misread.emit(str(error))
        else:
            self.edited.emit(value, None)
