"""Adding, testing, changing and forgetting a board."""

from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QLineEdit, QWidget

from atrous.app.jobs import Job
from atrous.app.messages import present
from atrous.app.profiler.devices import replace_board
from atrous.app.profiler.profiler import Profiler
from atrous.app.widgets import Chooser, Finding, Text, button, counted, sentence
from atrous.engine.backends import BACKENDS
from atrous.engine.backends.runtimes.board import Board, BoardInfo, check_board
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.workload import RunConfig
from atrous.schema.errors import ModelError


class BoardDialog(QDialog):
    """A board's host and runtime. With ``known``, those of a board that was added before."""

    def __init__(self, parent: QWidget, profiler: Profiler, known: RunConfig | None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Board")
        self.setMinimumWidth(560)
        self._profiler, self._known, self._worker = profiler, known, profiler.board_worker
        self.host = QLineEdit(placeholderText="Whatever ssh takes: pi@raspberrypi.local")
        self.python = QLineEdit(placeholderText=f"{Board.python}; or ~/venv/bin/python")
        self.runtime = Chooser("The runtime that the board has")
        for name, backend in sorted(BACKENDS.items()):
            if backend.exports:
                self.runtime.addItem(RUNTIMES[backend.exports].name, name)
        self.delegate = QLineEdit(placeholderText="None; or /usr/lib/libvx_delegate.so")
        self.options = QLineEdit(placeholderText="NAME=VALUE; NAME=VALUE")
        self.provider = QLineEdit(placeholderText="CPU; or XNNPACK, ACL, CUDA")
        self.outcome = Finding()
        self.outcome.setMinimumHeight(3 * self.fontMetrics().height())
        self.test = button("&Test", "Connect, and ask the board what it has", self._test)
        self.forget = button("&Forget", "Take this board off the list", self._forget)
        self._form = self._lay_out()
        if known and (board := known.board):
            self.runtime.setCurrentIndex(self.runtime.findData(known.backend))
            self.host.setText(board.host)
            self.python.setText(board.python)
            self.delegate.setText(board.delegate or "")
            self.options.setText("; ".join(board.delegate_options))
            self.provider.setText(board.provider or "")
        for field in (self.host, self.python, self.delegate, self.options, self.provider):
            field.textChanged.connect(self._preview)
        self.runtime.currentIndexChanged.connect(self._preview)
        self._preview()

    def accept(self) -> None:
        if config := self._preview():
            replace_board(self._known, config)
            self._profiler.set_config(config)
            super().accept()

    def done(self, result: int) -> None:
        self._worker.cancel()
        super().done(result)

    def _lay_out(self) -> QFormLayout:
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        self.ok = buttons.button(kinds.Ok)
        for each in (self.test, self.forget):
            buttons.addButton(each, QDialogButtonBox.ButtonRole.ActionRole)
        self.forget.setVisible(self._known is not None)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        promise = "Atrous uses your own ssh, with its keys and config, and installs nothing there."
        form.addRow(Text(promise, muted=True))
        form.addRow("&Host", self.host)
        form.addRow("&Python", self.python)
        form.addRow("&Runtime", self.runtime)
        form.addRow("&Delegate", self.delegate)
        form.addRow("Its &options", self.options)
        form.addRow("Pro&vider", self.provider)
        form.addRow(self.outcome)
        form.addRow(buttons)
        return form

    def _preview(self) -> RunConfig | None:
        self._worker.cancel()
        backend, host, config = self.runtime.currentData(), self.host.text().strip(), None
        is_litert = BACKENDS[backend].exports == "tflite"
        for field in (self.delegate, self.options, self.provider):
            self._form.setRowVisible(field, is_litert != (field is self.provider))
        options = filter(None, map(str.strip, self.options.text().split(";")))
        self.outcome.say("")
        try:
            board = Board(
                host,
                self.python.text().strip() or Board.python,
                self.delegate.text().strip() or None if is_litert else None,
                tuple(options) if is_litert else (),
                None if is_litert else self.provider.text().strip() or None,
            )
            config = RunConfig(backend, board=board)
        except ModelError as error:
            self.outcome.say(*((sentence(str(error)), False) if host else ("", None)))
        for each in (self.ok, self.test):
            each.setEnabled(config is not None)
        return config

    def _test(self) -> None:
        config = self._preview()
        assert config
        board, format_name = config.board, BACKENDS[config.backend].exports
        assert board
        assert format_name

        def work(job: Job) -> str:
            return _describe(check_board(board, job, needs=format_name), format_name)

        self.outcome.say(f"Connecting to {board.host}…")
        self._worker.start(
            "Testing the board",
            work,
            lambda text: self.outcome.say(text, True),
            lambda reason: self.outcome.say(sentence(reason), False),
        )

    def _forget(self) -> None:
        replace_board(self._known, None)
        self._profiler.set_config(RunConfig())
        self.reject()


def _describe(info: BoardInfo, format_name: str) -> str:
    return f"{info.cpu}, with {counted(info.cores, 'core')} and {info.runtimes[format_name]}."


def add_board(profiler: Profiler, parent: QWidget) -> None:
    """Open the dialog for a new board."""
    present(BoardDialog(parent.window(), profiler, None))


def change_board(profiler: Profiler, parent: QWidget) -> None:
    """Open the dialog for the board that is in use."""
    present(BoardDialog(parent.window(), profiler, profiler.config))
