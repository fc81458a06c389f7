"""The toolbar's choosers: backend, device, threads and input."""

from dataclasses import replace

from PySide6.QtWidgets import QHBoxLayout, QWidget

from atrous.app.jobs import Job
from atrous.app.messages import choose_to_open, file_filter
from atrous.app.profiler.data_dialog import LABEL_FILES
from atrous.app.profiler.profiler import Profiler
from atrous.app.widgets import Chooser, counted
from atrous.engine.backends import BACKENDS, DEFAULT_BACKEND, list_devices
from atrous.engine.host import usable_cores
from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES

_LETTERS = 11  # a longer name is cut short, so that the toolbar fits a small screen


def toolbar_widgets(profiler: Profiler) -> list[QWidget]:
    """The choosers, in their order."""
    return [BackendChooser(profiler), ThreadChooser(profiler), InputChooser(profiler)]


def narrow(chooser: Chooser) -> Chooser:
    """The chooser, made narrow enough for a toolbar."""
    chooser.setSizeAdjustPolicy(Chooser.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    chooser.setMinimumContentsLength(_LETTERS)
    chooser.view().setMinimumWidth(260)
    return chooser


class BackendChooser(QWidget):
    """The list of backends and, for one that has devices of its own, a list of those."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__()
        self._profiler = profiler
        self._lane = profiler.document.jobs.lane(quiet=True)
        self._listed_for = DEFAULT_BACKEND
        self.backends = Chooser("The backend that runs and times the network")
        # A missing one for other hardware stays in the list: choosing it says what to install.
        self.backends.addItems(
            [name for name, each in BACKENDS.items() if each.is_installed or not each.on_host]
        )
        self.devices = narrow(Chooser("The device that the backend runs on"))
        self.devices.hide()
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(4)
        row.addWidget(self.backends)
        row.addWidget(self.devices)
        self.backends.textActivated.connect(profiler.set_backend)
        self.devices.textActivated.connect(self._choose_device)
        profiler.workload_changed.connect(self._follow)
        self._follow()

    def _follow(self) -> None:
        backend = self._profiler.config.backend
        self.backends.setCurrentText(backend)
        if backend != self._listed_for:
            self._listed_for = backend
            self.devices.hide()

            def find(job: Job) -> list[str]:
                return list_devices(backend) if BACKENDS[backend].has_devices else []

            self._lane.start("Listing devices", find, self._list, self._profiler.fall_back)

    def _list(self, names: list[str]) -> None:
        self.devices.clear()
        self.devices.addItems(names)
        self.devices.setVisible(bool(names))

    def _choose_device(self, name: str) -> None:
        self._profiler.set_backend(self._profiler.config.backend, name)


class ThreadChooser(Chooser):
    """The choice of a thread count."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__("How many threads run the network")
        self._profiler = profiler
        for count in range(1, usable_cores() + 1):
            self.addItem(counted(count, "thread"), count)
        self.activated.connect(self._choose)
        profiler.workload_changed.connect(self._follow)
        self._follow()

    def _choose(self) -> None:
        count = self.currentData()
        self._profiler.set_threads(None if count == usable_cores() else count)

    def _follow(self) -> None:
        count = self._profiler.config.threads or usable_cores()
        if self.findData(count) < 0:
            self.addItem(counted(count, "thread"), count)
        self.setCurrentIndex(self.findData(count))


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
