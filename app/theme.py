"""Light and dark colours. Views read ``theme().colours``, and repaint on ``theme().changed``.

The hues are Okabe and Ito's, which stay apart under the common kinds of colour blindness. Nothing
is told by red against green.
"""

import functools
from dataclasses import dataclass

import qtawesome
from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QToolTip

MODES = ("system", "light", "dark")


@dataclass(frozen=True)
class Colours:
    """Each is ``#rrggbb``, which Qt and pyqtgraph both take."""

    dark: bool
    window: str  # toolbars and the frames of panels
    base: str  # lists, tables and plots
    canvas: str  # behind the graph
    raised: str  # nodes, buttons and fields
    border: str
    text: str
    muted: str  # secondary text, axes and edges
    accent: str  # the selection, and the current run
    on_accent: str
    preview: str  # what a rewrite would change
    error: str
    warning: str
    better: str
    worse: str
    baseline: str  # what the current run is compared with
    series: tuple[str, ...]  # categories
    ramp: tuple[str, ...]  # from little to much, ordered by lightness too

    def heat(self, share: float) -> QColor:
        """The ramp's colour for a share from 0 to 1."""
        position = min(max(share, 0.0), 1.0) * (len(self.ramp) - 1)
        below = min(int(position), len(self.ramp) - 2)
        return mix(self.ramp[below], self.ramp[below + 1], position - below)


LIGHT = Colours(
    dark=False,
    window="#f1f2f4",
    base="#ffffff",
    canvas="#f8f9fb",
    raised="#ffffff",
    border="#d0d4db",
    text="#1c2128",
    muted="#5f6875",
    accent="#0072b2",
    on_accent="#ffffff",
    preview="#b0508a",
    error="#c24400",
    warning="#946400",
    better="#0072b2",
    worse="#c24400",
    baseline="#b4bac4",
    series=("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8a900", "#7a828e"),
    ramp=("#fff6e0", "#fdd58a", "#f5a243", "#dd6316"),
)
DARK = Colours(
    dark=True,
    window="#25282e",
    base="#1b1d22",
    canvas="#16181c",
    raised="#30343c",
    border="#41464f",
    text="#e4e7ec",
    muted="#9aa3b0",
    accent="#56b4e9",
    on_accent="#0c1620",
    preview="#e79cc6",
    error="#ff8a50",
    warning="#f0c442",
    better="#56b4e9",
    worse="#ff8a50",
    baseline="#5a616d",
    series=("#56b4e9", "#e69f00", "#2fbf95", "#cc79a7", "#3d8fd1", "#ee7733", "#f0e442", "#9aa3b0"),
    ramp=("#35343a", "#64462c", "#9a561c", "#cf6410"),
)


class Theme(QObject):
    """The light or dark colours in force."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.mode = "system"
        self.colours = LIGHT
        self._applied = False

    def set_mode(self, mode: str) -> None:
        """Restyle the application; ``mode`` is one of MODES."""
        self.mode = mode
        hints = QGuiApplication.styleHints()
        system_is_dark = hints.colorScheme() == Qt.ColorScheme.Dark
        colours = DARK if mode == "dark" or (mode == "system" and system_is_dark) else LIGHT
        if not self._applied:
            QApplication.setStyle("Fusion")
            hints.colorSchemeChanged.connect(self._follow_system)
        elif colours is self.colours:
            return
        self.colours, self._applied = colours, True
        palette = _palette(colours)
        QApplication.setPalette(palette)
        QToolTip.setPalette(palette)
        self.changed.emit()

    def _follow_system(self) -> None:
        self.set_mode(self.mode)


@functools.cache
def theme() -> Theme:
    return Theme()


def icon(name: str, colour: str | None = None) -> QIcon:
    """A Material Design icon in the present theme's colours. Ask again when the theme changes."""
    colours = theme().colours
    faded = mix(colours.muted, colours.window, 0.5)
    drawn: QIcon = qtawesome.icon(
        f"mdi6.{name}", color=colour or colours.text, color_disabled=faded
    )
    return drawn


def problem_icon(warning: bool) -> QIcon:
    colours = theme().colours
    return icon("alert", colours.warning) if warning else icon("close-octagon", colours.error)


def mix(first: str | QColor, second: str | QColor, share: float) -> QColor:
    """``first``, with this share of ``second``."""
    names = (each if isinstance(each, str) else each.name() for each in (first, second))
    return QColor(*_mixed(*names, share=share))


@functools.lru_cache(1024)
def _mixed(*names: str, share: float) -> tuple[int, ...]:
    a, b = map(QColor, names)
    pairs = ((a.red(), b.red()), (a.green(), b.green()), (a.blue(), b.blue()))
    return tuple(round(start + (end - start) * share) for start, end in pairs)


def _palette(colours: Colours) -> QPalette:
    role = QPalette.ColorRole
    palette = QPalette(QColor(colours.raised), QColor(colours.window))
    texts = (role.WindowText, role.Text, role.ButtonText, role.ToolTipText)
    roles: dict[QPalette.ColorRole, str | QColor] = {
        role.Base: colours.base,
        role.AlternateBase: mix(colours.base, colours.window, 0.5),
        role.ToolTipBase: colours.raised,
        role.PlaceholderText: colours.muted,
        role.Highlight: colours.accent,
        role.Accent: colours.accent,
        role.Link: colours.accent,
        role.HighlightedText: colours.on_accent,
        role.Mid: colours.border,
        **dict.fromkeys(texts, colours.text),
    }
    for each, colour in roles.items():
        palette.setColor(each, QColor(colour))
    for each in texts:
        palette.setColor(
            QPalette.ColorGroup.Disabled, each, mix(colours.muted, colours.window, 0.4)
        )
    return palette
