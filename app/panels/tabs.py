"""The tabs under the graph. Each answers one question, in one view or several."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QHBoxLayout,
    QStackedWidget,
    QTabBar,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from atrous.app.panels.accuracy.panel import AccuracyPanel

# In the order of the work. Each view has its tooltip.
TABS = {
    "Profile": {
        "Timings": "The time of each layer, against the baseline",
        "Roofline": "How near each layer comes to this CPU's peaks",
        "Memory": "The activations that are alive at each layer, and their peak",
    },
    "Accuracy": {
        "Scores": "Accuracy on the test folder, and the classes and samples that lost most",
        "Agreement": "Agreement, drift and saturation over the test folder",
        "Outputs": "The network's answer to one input",
        "Layer": "The selected layer's values, for one input",
        "Drift": "How far each layer's values have moved, for one input",
    },
    "Variants": {
        "Fit": "Search for the most accurate model within the budget",
        "Sweep": "Try several values of one setting",
    },
    "Changes": {"Changes": "What differs from the baseline, or from another model"},
    "Problems": {"Problems": "What is wrong, or what a target would refuse, with fixes"},
}


class PanelTabs(QWidget):
    """The row of tabs, the buttons for the current tab's views, and the panel of the chosen one."""

    changed = Signal()

    def __init__(self, panels: Mapping[str, QWidget]) -> None:
        """``panels`` has the panel for each view's title."""
        super().__init__()
        self._panels = panels
        self._tab_of = {view: at for at, views in enumerate(TABS.values()) for view in views}
        self._chosen = [next(iter(views)) for views in TABS.values()]  # of each tab
        self.bar, self._stack = QTabBar(documentMode=True, expanding=False), QStackedWidget()
        self.bar.setDrawBase(False)
        self.bar.setUsesScrollButtons(False)  # on a narrow screen, all five stay in reach
        self.bar.setElideMode(Qt.TextElideMode.ElideRight)
        self.bar.setAccessibleName("Panels")
        self.buttons: dict[str, QToolButton] = {}
        row = QHBoxLayout()
        row.setSpacing(2)
        row.addWidget(self.bar)
        row.addSpacing(24)
        for title, views in TABS.items():
            index = self.bar.addTab(title)
            self.bar.setTabToolTip(index, views.get(title) or ", ".join(views))
            for view, tip in views.items() if len(views) > 1 else ():
                made = self.buttons[view] = QToolButton(autoRaise=True)
                made.setText(view)
                made.setToolTip(tip)
                made.setCheckable(True)
                made.setAutoExclusive(True)
                made.clicked.connect(partial(self.show_view, view))
                row.addWidget(made, 0, Qt.AlignmentFlag.AlignVCenter)
        row.addStretch(1)
        for panel in dict.fromkeys(panels.values()):
            self._stack.addWidget(panel)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(row)
        column.addWidget(self._stack, 1)
        self.setFocusProxy(self.bar)
        self.bar.currentChanged.connect(self._follow)
        self._follow()

    @property
    def view(self) -> str:
        """The title of the view in front."""
        return self._chosen[self.bar.currentIndex()]

    @property
    def panel(self) -> QWidget:
        """The panel in front."""
        return self._panels[self.view]

    def show_view(self, view: str) -> None:
        """Bring a view, and so its tab, to the front."""
        self._chosen[self._tab_of[view]] = view
        self.bar.setCurrentIndex(self._tab_of[view])
        self._follow()

    def set_count(self, title: str, count: int) -> None:
        """Put a number after a tab's title, unless it is zero."""
        self.bar.setTabText(list(TABS).index(title), f"{title} ({count})" if count else title)

    def _follow(self) -> None:
        view, panel = self.view, self.panel
        for each, made in self.buttons.items():
            made.setVisible(self._tab_of[each] == self._tab_of[view])
        if view in self.buttons:
            self.buttons[view].setChecked(True)
        if isinstance(panel, AccuracyPanel):
            panel.show_view(view)
        self._stack.setCurrentWidget(panel)
        self.changed.emit()
