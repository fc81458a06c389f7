"""The menus and the toolbar, built from the table of actions."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QMenu, QToolBar, QToolButton

from atrous.app.graph import COLOURINGS
from atrous.app.profiler.choosers import toolbar_widgets
from atrous.app.widgets import tooltip, without_mnemonics

if TYPE_CHECKING:
    from atrous.app.window.main import MainWindow

_SUBMENUS = {"view.colour": "&Colour By", "view.theme": "&Theme", "window.profile": "Pr&ofile"}
_CONTEXT = (
    *("layer.edit", "layer.subgraphs", "layer.rename", "rewrite.dilate", None),
    *("layer.insert", "layer.add", "layer.replace", "layer.connect", None),
    *("edit.copy", "edit.paste", "edit.duplicate", "edit.delete", None),
    *("layer.mark_output", "layer.remove_output", "layer.cut_after", "layer.extract", None),
    *("edit.select_similar", "edit.select_counterparts", None),
    *("view.open_block", "view.close_block", "view.fit"),
)
_TOOLBAR = (
    *("file.open", "file.save", "file.export", None, "edit.undo", "edit.redo", None),
    *("profile.run", "profile.live", "profile.pin", None),
)
_CHOICES = {"profile.data": "Data", "profile.device": "Budget"}
_ICON_ONLY = ("edit.undo", "edit.redo", "profile.pin", "view.fit")


def build(window: "MainWindow") -> QMenu:
    """Fill the menu bar and the toolbar, and return the menu for a right click on a layer."""
    _build_menu_bar(window)
    _build_toolbar(window)
    context = QMenu(window, toolTipsVisible=True)
    _fill(context, window, _CONTEXT)
    return context


def _build_menu_bar(window: "MainWindow") -> None:
    menus: dict[str, QMenu] = {}

    def menu_at(path: str) -> QMenu:
        if path not in menus:
            above, _, name = path.rpartition(".")
            parent = menu_at(above) if above else window.menuBar()
            menus[path] = QMenu(
                _SUBMENUS.get(path, f"&{name.title()}"), window, toolTipsVisible=True
            )
            parent.addMenu(menus[path])
        return menus[path]

    for row in window.commands.table:
        if row:
            menu = menu_at(row.id.rpartition(".")[0])
            menu.addAction(window.commands[row.id])
        else:
            menu.addSeparator()
    recent = QMenu("Open &Recent", window, toolTipsVisible=True)
    recent.aboutToShow.connect(partial(_list_recent, recent, window))
    menus["file"].insertMenu(window.commands["file.example"], recent)
    signatures = QMenu("Open Signat&ure", window)
    signatures.aboutToShow.connect(partial(_list_signatures, signatures, window))
    menus["file"].insertMenu(window.commands["file.example"], signatures)


def _list_signatures(menu: QMenu, window: "MainWindow") -> None:
    menu.clear()
    source, path = window.document.original.source, window.document.path
    if not (source and source.signatures and path):
        menu.addAction("This model has no signatures").setEnabled(False)
        return
    for name in source.signatures:
        entry = menu.addAction(without_mnemonics(name))
        entry.triggered.connect(lambda _=False, name=name: window.files.open(path, signature=name))


def _list_recent(menu: QMenu, window: "MainWindow") -> None:
    menu.clear()
    for number, path in enumerate(window.files.recent, 1):
        entry = menu.addAction(f"&{number % 10}  {without_mnemonics(path.name)}")
        entry.setToolTip(tooltip(str(path)))
        entry.triggered.connect(lambda _=False, path=path: window.files.open(path))
    if menu.isEmpty():
        menu.addAction("Models that you open appear here").setEnabled(False)


def _build_toolbar(window: "MainWindow") -> None:
    bar = QToolBar("Toolbar", window, movable=False)
    bar.setObjectName("Toolbar")
    bar.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    bar.setIconSize(QSize(18, 18))
    if row := bar.layout():  # a style sheet would keep its colours when the theme changes
        row.setSpacing(3)
    bar.toggleViewAction().setVisible(False)
    window.addToolBar(bar)
    _fill(bar, window, _TOOLBAR)
    for widget in toolbar_widgets(window.profiler):
        bar.addWidget(widget)
    _fill(bar, window, (*_CHOICES, None))
    for key, title in COLOURINGS.items():
        window.colourings.addItem(f"Colour: {title if title[1].isupper() else title.lower()}", key)
    bar.addWidget(window.colourings)
    _fill(bar, window, ["view.fit"])
    for action_id in (*filter(None, _TOOLBAR), "view.fit"):
        action = window.commands[action_id]
        action.setIconText(action.iconText().rstrip("…"))
        button = bar.widgetForAction(action)
        if action_id in _ICON_ONLY and isinstance(button, QToolButton):
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonIconOnly)
    for action_id, text in _CHOICES.items():
        window.commands[action_id].setIconText(text)


def _fill(holder: QMenu | QToolBar, window: "MainWindow", ids: Iterable[str | None]) -> None:
    for action_id in ids:
        if action_id:
            holder.addAction(window.commands[action_id])
        else:
            holder.addSeparator()
