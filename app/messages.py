"""Messages, questions and the choice of a file."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QMessageBox, QPushButton, QWidget

from atrous.app.settings import recall, remember
from atrous.app.widgets import sentence

_LINES_SHOWN = 12


def drop_stock_icons(dialog: QDialog) -> None:
    """Qt's own icons for OK and Cancel suit neither theme."""
    for button in dialog.findChildren(QPushButton):
        button.setIcon(QIcon())


def present(dialog: QDialog) -> None:
    drop_stock_icons(dialog)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    if parent := dialog.parentWidget():  # without a window manager, nothing gives the keys back
        dialog.finished.connect(
            lambda: (QApplication.activeModalWidget() or parent).activateWindow()
        )
    dialog.open()


def tell(parent: QWidget, title: str, lines: Iterable[str], *, error: bool = False) -> QMessageBox:
    box = _box(parent, QMessageBox.Icon.Warning if error else QMessageBox.Icon.Information, title)
    said = list(lines)
    if len(said) > _LINES_SHOWN:
        box.setDetailedText("\n".join(said))
        said[_LINES_SHOWN:] = [f"…and {len(said) - _LINES_SHOWN} more."]
    box.setText("\n\n".join(said))
    box.addButton(QMessageBox.StandardButton.Ok)
    present(box)
    return box


def complain(parent: QWidget, message: str) -> None:
    shown = sentence(message) if message.split(" ")[0].isalpha() else message  # not a file's name
    tell(parent, "Atrous", [shown], error=True)


def ask(
    parent: QWidget,
    title: str,
    question: str,
    answers: Mapping[str, Callable[[], object]],
    *,
    refusal: str = "Cancel",
) -> QMessageBox:
    """The first answer is the default. Escape refuses, which does nothing."""
    box = _box(parent, QMessageBox.Icon.Question, title)
    box.setText(question)
    buttons = {
        box.addButton(text, QMessageBox.ButtonRole.AcceptRole): answer
        for text, answer in answers.items()
    }
    box.setDefaultButton(next(iter(buttons)))
    box.setEscapeButton(box.addButton(refusal, QMessageBox.ButtonRole.RejectRole))

    def answered() -> None:
        for each, answer in buttons.items():
            if each is box.clickedButton():
                answer()

    box.finished.connect(answered)
    present(box)
    return box


def file_filter(description: str, suffixes: Iterable[str]) -> str:
    return f"{description} ({' '.join(f'*{suffix}' for suffix in suffixes)})"


def choose_to_open(
    parent: QWidget, title: str, filters: Iterable[str], chosen: Callable[[Path], object]
) -> None:
    dialog = _file_dialog(parent, title, [*filters, "All files (*)"], chosen)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    present(dialog)


def choose_folder(parent: QWidget, title: str, chosen: Callable[[Path], object]) -> None:
    """Ask for a folder that exists."""
    dialog = _file_dialog(parent, title, [], chosen)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    present(dialog)


def choose_to_save(
    parent: QWidget,
    title: str,
    name: str,
    kinds: Mapping[str, str],
    chosen: Callable[[Path, str], object],
) -> None:
    """``kinds`` maps descriptions to suffixes, the default first. ``chosen`` gets one too."""
    filters = {file_filter(kind, [suffix]): kind for kind, suffix in kinds.items()}
    dialog = _file_dialog(
        parent,
        title,
        list(filters),
        lambda path: chosen(path, filters[dialog.selectedNameFilter()]),
    )
    default = next(iter(kinds.values()))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(default)
    dialog.filterSelected.connect(lambda picked: dialog.setDefaultSuffix(kinds[filters[picked]]))
    dialog.selectFile(name + default)
    present(dialog)


def last_folder() -> Path:
    return Path(recall("folder", str(Path.cwd())))


def _file_dialog(
    parent: QWidget, title: str, filters: list[str], chosen: Callable[[Path], object]
) -> QFileDialog:
    dialog = QFileDialog(parent, title, str(last_folder()))
    dialog.setNameFilters(filters)

    def accepted() -> None:
        path = Path(dialog.selectedFiles()[0])
        remember(folder=str(path.parent))
        chosen(path)

    dialog.accepted.connect(accepted)
    return dialog


def _box(parent: QWidget, icon: QMessageBox.Icon, title: str) -> QMessageBox:
    box = QMessageBox(icon, title, "", parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    return box
