"""The docks around the graph, and their places from one start to the next."""

import base64
import zlib
from collections.abc import Mapping

from PySide6.QtCore import QByteArray, QObject, QSize, Qt, Signal
from PySide6.QtWidgets import QDockWidget, QMainWindow, QWidget

from atrous.app.panels.tabs import PanelTabs
from atrous.app.settings import recall, remember

_VERSION = 1
_FRAME = QSize(8, 40)  # a title bar and borders, whose real size is known only once shown
# Alt+1 counts these, and older settings hold the front view's place here. A new one goes last.
NUMBERED_VIEWS = (
    *("Timings", "Roofline", "Memory", "Outputs", "Sweep", "Problems"),
    *("Scores", "Fit", "Changes"),
)
_Area = Qt.DockWidgetArea
_AREAS = {
    "Layers": _Area.LeftDockWidgetArea,
    "History": _Area.LeftDockWidgetArea,
    "Inspector": _Area.RightDockWidgetArea,
    "Panels": _Area.BottomDockWidgetArea,
}


class Arrangement(QObject):
    """The window's docks, with their saved and default places."""

    changed = Signal()

    def __init__(
        self, window: QMainWindow, sides: Mapping[str, QWidget], panels: Mapping[str, QWidget]
    ) -> None:
        super().__init__(window)
        self._window, self._panels = window, panels
        self.tabs = PanelTabs(panels)
        self.docks: dict[str, QDockWidget] = {}
        for title, content in {**sides, "Panels": self.tabs}.items():
            dock = self.docks[title] = QDockWidget(title, window)
            dock.setObjectName(title)
            dock.setWidget(content)
            dock.visibilityChanged.connect(self.changed)
        self.docks["Panels"].setTitleBarWidget(QWidget())  # the tabs say enough
        self.tabs.changed.connect(self.changed)

    def reset(self) -> None:
        window = self._window
        window.setCorner(Qt.Corner.BottomRightCorner, _Area.RightDockWidgetArea)
        for title, dock in self.docks.items():
            dock.setFloating(False)
            window.addDockWidget(_AREAS[title], dock)
            dock.show()
        layers, history, inspector, panels = self.docks.values()
        width, height = window.width(), window.height()
        widths = [max(272, width // 6), max(312, width // 6)]
        window.resizeDocks([layers, inspector], widths, Qt.Orientation.Horizontal)
        heights = [round(height * share) for share in (0.4, 0.14, 0.33)]
        window.resizeDocks([layers, history, panels], heights, Qt.Orientation.Vertical)

    def restore(self) -> None:
        window = self._window
        screen = window.screen().availableGeometry().size() - _FRAME
        window.resize(screen.boundedTo((screen * 0.85).expandedTo(QSize(1280, 800))))
        window.restoreGeometry(_unpack(recall("geometry", "")))
        self.reset()
        window.restoreState(_unpack(recall("docks", "")), _VERSION)
        numbered = NUMBERED_VIEWS[recall("panel", 0) % len(NUMBERED_VIEWS)]
        if (front := recall("front_panel", numbered)) in self._panels:
            self.tabs.show_view(front)

    def remember(self) -> None:
        geometry, docks = self._window.saveGeometry(), self._window.saveState(_VERSION)
        remember(geometry=_pack(geometry), docks=_pack(docks), front_panel=self.tabs.view)

    def is_shown(self, title: str) -> bool:
        return not self.docks[title].isHidden()

    def toggle(self, title: str) -> None:
        self.docks[title].setHidden(self.is_shown(title))

    def reveal(self, title: str, *, focus: bool = False) -> None:
        """Bring a dock, or one of the tabs' views, into sight."""
        dock = self.docks.get(title, self.docks["Panels"])
        dock.show()
        dock.raise_()
        if title in self._panels:
            self.tabs.show_view(title)
        if focus and (content := dock.widget()):
            content.setFocus(Qt.FocusReason.ShortcutFocusReason)


def _pack(state: QByteArray) -> str:
    """Qt's state as text, through zlib for its checksum: Qt trusts the bytes that it gets back."""
    return base64.b64encode(zlib.compress(state.data())).decode()


def _unpack(text: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(text))
    except (ValueError, zlib.error):
        return b""
