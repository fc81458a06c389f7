"""The choosers of the device, the threads and the input."""

from dataclasses import replace

from PySide6.QtWidgets import QWidget

from atrous.app.messages import choose_to_open, file_filter
from atrous.app.profiler.board_dialog import add_board, change_board
from atrous.app.profiler.data_dialog import LABEL_FILES
from atrous.app.profiler.devices import device_title, known_boards
from atrous.app.profiler.profiler import Profiler
from atrous.app.table_model import Role
from atrous.app.widgets import Chooser, counted
from atrous.engine.backends import BACKENDS, list_devices
from atrous.engine.host import usable_cores
from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES
from atrous.engine.workload import RunConfig

_BOARD_THREADS = 8
_TIPS = {
    "cpu": "This machine's CPU, with Atrous's kernels",
    "reference": "Plain NumPy: slow, and what the others are checked against",
    "opencl": "This machine's GPU, through OpenCL",
    "gles": "This machine's GPU, through OpenGL ES",
    "onnxruntime": "This machine's CPU, with ONNX Runtime",
    "litert": "This machine's CPU, with LiteRT",
    "ethos-u": "Arm's estimates of time, RAM and flash for an Ethos-U NPU",
    "tflite-micro": "The RAM and flash that a microcontroller needs",
}
_LETTERS = 11  # a longer name is cut short, so that the toolbar fits a small screen


def toolbar_widgets(profiler: Profiler) -> list[QWidget]:
    """The toolbar's choosers, in their order."""
    return [DeviceChooser(profiler), ThreadChooser(profiler)]


def narrow(chooser: Chooser) -> Chooser:
    """The chooser, made narrow enough for a toolbar."""
    chooser.setSizeAdjustPolicy(Chooser.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    chooser.setMinimumContentsLength(_LETTERS)
    chooser.view().setMinimumWidth(260)
    return chooser


class DeviceChooser(Chooser):
    """The one choice of where figures come from: a backend, one of its devices, or a board."""

    _ADD, _CHANGE = "Add a board…", "Change this board…"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("The device that every time and size is measured, or estimated, for")
        self._profiler = profiler
        self._worker = profiler.document.jobs.new_worker(quiet=True)
        self._devices: dict[str, list[str]] = {}  # of the backends that have been chosen so far
        self._entries: dict[str, RunConfig] = {}
        self._followed: RunConfig | None = None
        narrow(self).setMinimumContentsLength(_LETTERS + 4)
        self.setMaxVisibleItems(30)
        self.textActivated.connect(self._choose)
        profiler.workload_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        config = self._profiler.config
        if config == self._followed:
            return
        self._followed, backend = config, config.backend
        self._fill()
        # Asked for its devices, one that is missing says what to install.
        is_missing = not (config.board or BACKENDS[backend].is_installed)
        if (BACKENDS[backend].has_devices or is_missing) and backend not in self._devices:

            def take(names: list[str]) -> None:
                self._devices[backend] = names
                self._fill()

            def fail(reason: str) -> None:
                if self._profiler.config.backend == backend:
                    self._profiler.fall_back(reason)

            self._worker.start("Listing devices", lambda _: list_devices(backend), take, fail)

    def _fill(self) -> None:
        config = self._profiler.config
        if config.device is None and (names := self._devices.get(config.backend)):
            config = replace(config, device=BACKENDS[config.backend].default_device or names[0])
        local = [
            RunConfig(name, device=device)
            for name in BACKENDS
            for device in self._devices.get(name) or (None,)
        ]
        self._entries = {device_title(each): each for each in (*local, *known_boards())}
        self._entries.setdefault(device_title(config), config)
        self.clear()
        self.addItems([*self._entries, self._ADD, *[self._CHANGE] * bool(config.board)])
        for index, entry in enumerate(self._entries.values()):
            self.setItemData(
                index, "" if entry.board else _TIPS.get(entry.backend), Role.ToolTipRole
            )
        self.setCurrentText(device_title(config))

    def _choose(self, text: str) -> None:
        if text in (self._ADD, self._CHANGE):
            self._fill()
            (add_board if text == self._ADD else change_board)(self._profiler, self)
        elif (chosen := self._entries[text]).board:
            self._profiler.set_config(chosen)
        else:
            self._profiler.set_backend(chosen.backend, chosen.device)


class ThreadChooser(Chooser):
    """The choice of a thread count."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("How many threads run the network")
        self._profiler = profiler
        self.activated.connect(lambda: profiler.set_threads(self.currentData()))
        profiler.workload_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        config = self._profiler.config
        most = _BOARD_THREADS if config.board else usable_cores() - 1
        counts = sorted({*range(1, most + 1), config.threads or 1})
        entries: dict[str, int | None] = {counted(each, "thread"): each for each in counts}
        entries["All cores" if config.board else counted(usable_cores(), "thread")] = None
        if list(entries) != list(map(self.itemText, range(self.count()))):
            self.clear()
            for text, count in entries.items():
                self.addItem(text, count)
        chosen = self.findText(counted(config.threads, "thread")) if config.threads else -1
        self.setCurrentIndex(chosen if chosen >= 0 else list(entries.values()).index(None))
        self.setEnabled(BACKENDS[config.backend].runs)


class InputChooser(Chooser):
    """The choice between random values and a file."""

    _RANDOM, _OTHER = "Random input", "Picture or arrays…"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("What the network runs on: random values, a picture, .npy or .npz")
        self._profiler = profiler
        narrow(self)
        self.activated.connect(self._choose)
        profiler.workload_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        feed = self._profiler.feed
        names = [*([feed.name] if feed.path else []), self._RANDOM, self._OTHER]
        if names != list(map(self.itemText, range(self.count()))):
            self.clear()
            self.addItems(names)
        self.setCurrentIndex(0)

    def _choose(self, index: int) -> None:
        profiler, from_the_end = self._profiler, self.count() - index
        self.setCurrentIndex(0)
        if from_the_end == 1:
            choose_input(profiler, self)
        elif from_the_end == 2 and profiler.feed.path:
            profiler.set_feed(replace(profiler.feed, path=None, chosen_for=None))


def choose_input(profiler: Profiler, parent: QWidget) -> None:
    """Ask for a picture or arrays to run on."""
    kinds = [file_filter("Pictures and arrays", PICTURE_SUFFIXES + ARRAY_SUFFIXES)]
    choose_to_open(parent, "Choose Input", kinds, profiler.open_input)


def choose_labels(profiler: Profiler, parent: QWidget) -> None:
    """Ask for a file of class names."""
    choose_to_open(parent, "Open Labels", LABEL_FILES, profiler.open_labels)
