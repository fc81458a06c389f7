"""The profiler's state: how to run, on what, against which baseline, and what was found."""

import mimetypes
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from atrous.app import units
from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.profiler.baseline import Baseline
from atrous.app.profiler.data import WHAT_SAMPLES_ARE, Data
from atrous.app.profiler.devices import is_elsewhere, recall_device, remember_device
from atrous.app.profiler.feed import Feed
from atrous.app.profiler.results import NO_DIFFERENCE, Cost, Result, cost_between, main_figure
from atrous.app.profiler.run_queue import RunQueue
from atrous.app.profiler.scores import Scores, Subject
from atrous.app.settings import recall, remember
from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.accuracy.labels import read_labels
from atrous.engine.backends import DEFAULT_BACKEND, find_backend
from atrous.engine.backends.runtimes.board import disconnect_boards
from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES
from atrous.engine.profiling.comparison import ProfileComparison, compare
from atrous.engine.profiling.limits import Limits
from atrous.engine.profiling.measuring import profile
from atrous.engine.profiling.reports import write_report
from atrous.engine.profiling.sources.source import LIVE, Budget
from atrous.engine.program import DeviceError
from atrous.engine.session import require_runnable
from atrous.engine.timings.imported import import_profile, looks_like_profile
from atrous.engine.timings.statistics import Difference
from atrous.engine.workload import RunConfig
from atrous.schema.analysis.summary import total_macs
from atrous.schema.diagnosis import find_problems
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_PAUSE_MS = 60  # after an edit: the window repaints, and a held key makes its next edit


class Profiler(QObject):
    """Times the document's network against a baseline, after each edit or on request."""

    changed = Signal()  # anything at all
    result_changed = Signal()  # another result, or the old one went out of date
    workload_changed = Signal()  # the network, config, input or baseline
    times_changed = Signal(object)  # seconds by layer
    status_changed = Signal(str)
    processors_changed = Signal(object)  # by layer, whether an NPU leaves it to the CPU
    limits_changed = Signal()
    cost_measured = Signal()
    message = Signal(str)
    _found_early = Signal(object, object)  # from the worker: its job, and a Result
    file_opened = Signal(
        str
    )  # "input", "sample" (an input to look at), "labels", "data" or "profile"

    def __init__(self, document: Document, parent: QObject | None = None) -> None:
        super().__init__(parent or document)
        self.document = document
        self.queue = RunQueue(document.jobs)
        self.live = recall("live", True)
        self.config = RunConfig()  # the device
        self.limits = Limits()  # its budget
        self.board_worker = document.jobs.new_worker()
        self.feed = Feed()
        self.data = Data(document)
        self.scores = Scores(self.data, self.queue)
        self.baseline: Baseline | None = None
        self.result: Result | None = None
        self.obstacle = ""  # why the last measurement failed
        self._imported: Result | None = None
        self._outdated = False
        self._followed_scorer: object = None
        self._differences: WeakKeyDictionary[Network, Difference] = WeakKeyDictionary()
        self._costs: WeakKeyDictionary[Network, Cost] = WeakKeyDictionary()
        self._figures: WeakKeyDictionary[Network, str] = WeakKeyDictionary()
        self._worker = self.queue.new_worker()
        self._files = {kind: document.jobs.new_worker() for kind in ("input", "text", "report")}
        self._pause = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._pause.timeout.connect(self._measure_live)
        self._worker.cancelled.connect(self._announce)
        self._found_early.connect(self._take_early, Qt.ConnectionType.QueuedConnection)
        self.data.changed.connect(self._follow_data)
        document.undo_stack.indexChanged.connect(self._score)
        document.saved.connect(self._remember)
        document.opened.connect(self._start_afresh)
        document.changed.connect(self._start_again)
        self._start_afresh()
        self._start_again()

    @property
    def busy(self) -> bool:
        return self._worker.busy or self._pause.isActive()

    @property
    def is_current(self) -> bool:
        """Whether the result is of the network on screen, as it would be run now."""
        result = self.result
        return bool(result and result.network is self.document.network and not self._outdated)

    @property
    def status_text(self) -> str:
        if self.result and self.is_current:
            return self.result.status
        if self.obstacle:
            return f"Not profiled: {self.obstacle}"
        if self.result:
            return f"{'Measuring…' if self.busy else 'Out of date.'} Before: {self.result.status}"
        work = units.macs(total_macs(self.document.network))
        return f"{'Measuring…' if self.busy else 'Not profiled yet'} · {work}"

    def profile(self) -> None:
        """Measure now, for longer than live mode does."""
        self._imported = None
        self._measure(Budget())

    def cancel(self) -> None:
        self._pause.stop()
        self._worker.cancel()

    def close(self) -> None:
        self._pause.stop()
        self.queue.close()
        disconnect_boards()

    def set_live(self, live: bool) -> None:
        self.live = live
        remember(live=live)
        if live and not self.is_current:
            self._pause.start()
        self._announce()

    def pin_baseline(self) -> None:
        """Compare later edits, and other backends or thread counts, with this state."""
        self.use_as_baseline(self.document.network, pinned=True)

    def use_as_baseline(self, network: Network, *, pinned: bool = False) -> None:
        """Compare with this network, which may be another file's."""
        if obstacle := obstacle_in(network):
            self.message.emit(f"This cannot be the baseline: {obstacle}")
            return
        config = self.config if pinned else replace(self.config, methods={})
        self._set_baseline(Baseline(network, config, pinned))
        self._imported = None
        self._start_again()

    def set_backend(self, backend: str, device: str | None = None) -> None:
        methods = self.config.methods if backend == self.config.backend else {}
        threads = None if self.config.board else self.config.threads
        self.set_config(RunConfig(backend, threads, device, methods, self.config.vela))

    def set_limits(self, limits: Limits) -> None:
        """Give the device this budget."""
        if limits != self.limits:
            self.limits = limits
            self._remember()
            self.limits_changed.emit()
            self._announce()

    def fall_back(self, reason: str) -> None:
        """Leave a backend that is missing, or that cannot run this network, and say why."""
        if (backend := self.config.backend) != DEFAULT_BACKEND:
            self.set_backend(DEFAULT_BACKEND)
            self.message.emit(
                f"Carrying on with {DEFAULT_BACKEND}, since {backend} failed: {reason}"
            )

    def set_threads(self, threads: int | None) -> None:
        self.set_config(replace(self.config, threads=threads))

    def force_method(self, layer_id: LayerId, method: str | None) -> None:
        methods = {layer: each for layer, each in self.config.methods.items() if layer != layer_id}
        self.set_config(
            replace(self.config, methods=methods | ({layer_id: method} if method else {}))
        )

    def set_config(self, config: RunConfig) -> None:
        if config != self.config:
            if replace(config, methods={}) != replace(self.config, methods={}):
                self._costs.clear()  # they are another device's
                self._figures.clear()
                self.cost_measured.emit()
            self.config, self._imported = config, None
            self._remember()
            self._differences.clear()
            baseline, plain = self.baseline, replace(config, methods={})
            if baseline and not baseline.pinned and baseline.config != plain:
                self._set_baseline(Baseline(baseline.network, plain))
            self._start_again()

    def set_feed(self, feed: Feed) -> None:
        self.feed = feed
        if self.baseline:
            self.baseline = replace(self.baseline, workload=None)
        self._start_again()

    def inputs_for(self, network: Network) -> list[Array]:
        """The chosen input, fitted to this network. A worker may call it."""
        return self.feed.arrays_or_random(network)

    def cost_of(self, network: Network) -> Cost | None:
        """What the edit that led to this network cost, if it was measured."""
        return self._costs.get(network)

    def figure_of(self, network: Network) -> str:
        """The time of a run as it was last measured, or the RAM where a device gives no time."""
        return self._figures.get(network, "")

    def subject(self, network: Network) -> Subject:
        """A network as ``scores`` knows it, on the chosen backend."""
        return Subject.of(network, self.config)

    @property
    def accuracy(self) -> Evaluation | AccuracyChange | None:
        """The accuracy of the network on screen as far as it is known, against the baseline's."""
        now, baseline = self.subject(self.document.network), self.baseline
        change = baseline and self.scores.change(Subject.of(baseline.network, baseline.config), now)
        return change or self.scores.of(now).evaluation

    def open_file(self, path: Path) -> None:
        """Take a folder as data, a picture or arrays as the input, else a profile or labels."""
        if path.is_dir():
            self._open_folder(path.absolute())
            return
        if path.suffix.lower() in ARRAY_SUFFIXES + PICTURE_SUFFIXES:
            self.open_input(path)
            return
        network = self.document.network

        def read(job: Job) -> Result | Path:
            if (mimetypes.guess_type(path)[0] or "").startswith(("audio/", "video/")):
                raise ModelError(f"it is a recording. {WHAT_SAMPLES_ARE}", path=path)
            return _import(network, path) if looks_like_profile(path) else _checked_labels(path)

        self._files["text"].start(f"Reading {path.name}", read, self._take_file)

    def open_input(
        self, path: Path, kind: str = "input", fail: Callable[[str], None] | None = None
    ) -> None:
        network = self.document.network
        feed = replace(self.feed, path=path, chosen_for=None)

        def take(_: object) -> None:
            self.set_feed(replace(self.feed, path=path, chosen_for=network))
            self.file_opened.emit(kind)

        self._files["input"].start(
            f"Reading {path.name}", lambda _: feed.arrays_for(network), take, fail
        )

    def open_labels(self, path: Path) -> None:
        self._files["text"].start(
            f"Reading {path.name}", lambda _: _checked_labels(path), self._take_file
        )

    def import_profile(self, path: Path) -> None:
        network = self.document.network
        title = f"Importing {path.name}"
        self._files["text"].start(title, lambda _: _import(network, path), self._take_file)

    def save_report(self, path: Path) -> None:
        """Write what the panels show, as CSV, a Chrome trace or HTML, by the suffix."""
        if (result := self.result) is None:
            self.message.emit("There is nothing to report yet: profile the network first")
            return

        title, saved = self.document.name, f"Saved the report {path.name}"
        accuracy = self.accuracy if self.is_current else None

        def write(job: Job) -> None:
            write_report(result.comparison or result.profile, path, title, accuracy)

        self._files["report"].start(
            f"Writing {path.name}", write, lambda _: self.document.notice.emit(saved)
        )

    def _open_folder(self, folder: Path) -> None:
        try:
            choice = self.data.choice.with_folder(folder)
        except ModelError as error:
            self.document.jobs.failed.emit(str(error))
            return
        self.data.choose(choice)
        if choice.calibration == folder:
            self.document.notice.emit(f"{folder.name} is now the calibration folder")
        self.file_opened.emit("data")

    def _take_file(self, content: Result | Path) -> None:
        if isinstance(content, Path):
            self.data.choose(replace(self.data.choice, labels=content))
        elif content.network is self.document.network:
            self.cancel()
            self._imported = content
            self._show(content)
        else:
            self.message.emit("The network changed while its profile was read: import it again")
            return
        self.file_opened.emit("labels" if isinstance(content, Path) else "profile")

    def _start_afresh(self) -> None:
        for kind in ("input", "text"):
            self._files[kind].cancel()
        network = self.document.network
        unchanged = replace(self.config, methods={}), Limits()  # a budget is one model's
        self.config, self.limits = recall_device(self.document.path) or unchanged
        self.limits_changed.emit()
        self.feed, self.result, self._imported = Feed(), None, None
        self._set_baseline(None if obstacle_in(network) else Baseline(network, self.config))
        self._costs.clear()
        self.data.start_afresh()

    def remember_for(self, path: Path) -> None:
        """Let an exported copy open with this device, budget and data."""
        remember_device(path, self.config, self.limits)
        self.data.remember_for(path)

    def _remember(self) -> None:
        remember_device(self.document.path, self.config, self.limits)

    def _follow_data(self) -> None:
        """A network that is being built from nothing settles its own preprocessing."""
        choice = self.data.choice
        is_settled = self.document.original.input_layers or choice.normalization or choice.resizing
        self.feed = replace(
            self.feed, preprocessing=self.data.preprocessing if is_settled else None
        )
        self._score()
        self.workload_changed.emit()
        if (scorer := self.data.scorer) is not self._followed_scorer:
            self._followed_scorer = scorer
            if scorer and self.feed.path is None and not self._files["input"].busy:
                # A real input shows more in Outputs, and checks an export better, than noise.
                samples = scorer.samples
                self.open_input(samples.folder / samples.names[0], "input", lambda _: None)

    def _score(self) -> None:
        """Ask for the accuracy of the network on screen, once its time is known."""
        document, baseline = self.document, self.baseline
        if self.busy or self.obstacle or self.data.scorer is None:
            return
        now = self.subject(document.network)
        before = Subject.of(baseline.network, baseline.config) if baseline else None
        previous = next((each.before for each in document.edits if each.after is now.network), None)
        edit = (self.subject(previous), now) if previous and not previous.has_errors else None
        self.scores.want(baseline=(before, now), edit=edit)

    def _set_baseline(self, baseline: Baseline | None) -> None:
        self.baseline = baseline
        self._differences.clear()

    def _start_again(self) -> None:
        network = self.document.network
        self._outdated, self.obstacle = True, obstacle_in(network)
        self.scores.want(baseline=None, edit=None, panel=None)
        self._pause.stop()
        if self._imported and self._imported.network is network:
            self._worker.cancel()
            self._show(self._imported)
        else:
            if self.live and not self.obstacle:
                self._pause.start()
                if self._worker.job:  # unlike Cancel, this lets the kernels go on compiling
                    self._worker.start("Profiling", lambda _: None, lambda _: None)
            else:
                self._worker.cancel()
            self._announce_result()
        self.workload_changed.emit()

    def _measure_live(self) -> None:
        self._measure(LIVE)

    def _measure(self, budget: Budget) -> None:
        self._pause.stop()
        network, config, feed = self.document.network, self.config, self.feed
        self.obstacle = obstacle_in(network)
        if self.obstacle:
            self._announce_result()
            return
        if self.baseline is None:
            self._set_baseline(Baseline(network, replace(config, methods={})))
        baseline, queue = self.baseline, self.queue
        assert baseline

        def work(job: Job) -> Result | DeviceError:
            try:
                return measure(job)
            except DeviceError as error:
                return error

        def measure(job: Job) -> Result:
            require_runnable(network)
            before = baseline.ready(queue, feed, job)
            if (baseline.network, baseline.config) == (network, config):
                return Result.of(network, profile(before, budget, job))
            after = queue.workload(
                job, network, config, feed.arrays_or_random(network), timed_only=True
            )

            def pass_on(found: ProfileComparison) -> None:
                self._found_early.emit(job, Result.of(network, found, is_early=True))

            return Result.of(network, compare(before, after, budget, job, on_early=pass_on))

        self._worker.start("Profiling", queue.in_turn(work), self._take_measurement, self._give_up)
        self._announce()

    def _take_early(self, job: Job, result: Result) -> None:
        if job is self._worker.job:
            self._take_measurement(result)

    def _take_measurement(self, result: Result | DeviceError) -> None:
        if isinstance(result, DeviceError):  # the device and the baseline stay, for the next try
            self._report_obstacle(str(result))
            return
        difference = result.comparison.difference if result.comparison else NO_DIFFERENCE
        self._differences[result.network] = difference
        self._figures[result.network] = main_figure(result.profile)
        if index := self.document.undo_stack.index():
            self._record_cost(result, self.document.edits[index - 1].before)
        self.cost_measured.emit()
        self._show(result)

    def _record_cost(self, result: Result, previous: Network) -> None:
        baseline, network = self.baseline, result.network
        was_baseline = baseline and (baseline.network, baseline.config) == (previous, self.config)
        before = NO_DIFFERENCE if was_baseline else self._differences.get(previous)
        if before and before.is_comparable and self._differences[network].is_comparable:
            self._costs[network] = cost_between(before, self._differences[network])
        elif network not in self._costs:
            self._costs[network] = Cost(main_figure(result.profile), None)

    def _give_up(self, reason: str) -> None:
        baseline = self.baseline
        # This machine's time would be no answer to a question about another.
        stays = is_elsewhere(self.config) and (
            self.config.board or find_backend(self.config.backend).is_installed
        )
        if self.config.backend != DEFAULT_BACKEND and not stays:
            self.fall_back(reason)
        elif baseline and baseline.config.backend != DEFAULT_BACKEND and not stays:
            self._set_baseline(Baseline(baseline.network, replace(self.config, methods={})))
            self.message.emit(
                f"The baseline moves to {DEFAULT_BACKEND}, since its backend failed: {reason}"
            )
        elif (
            baseline and baseline.workload is None and baseline.network is not self.document.network
        ):
            self._set_baseline(None)  # it is the baseline that cannot run
        else:
            self._report_obstacle(reason)
            return
        self._measure(LIVE)

    def _report_obstacle(self, reason: str) -> None:
        self.obstacle, self._outdated = reason, True
        self._announce_result()
        if is_elsewhere(self.config):
            self.message.emit(reason)

    def _show(self, result: Result) -> None:
        self.result, self.obstacle, self._outdated = result, "", False
        self._announce_result()

    def _announce_result(self) -> None:
        self.times_changed.emit(
            self.result.seconds_in(self.document.network) if self.result else {}
        )
        current = self.result if self.is_current else None
        self.processors_changed.emit(current.left_to_cpu if current else {})
        self.document.set_device_problems(current.problems if current else ())
        self.result_changed.emit()
        self._announce()

    def _announce(self) -> None:
        self.status_changed.emit(self.status_text)
        self.changed.emit()
        self._score()


def _checked_labels(path: Path) -> Path:
    read_labels(path)
    return path.absolute()


def _import(network: Network, path: Path) -> Result:
    return Result.of(network, import_profile(network, path))


def obstacle_in(network: Network) -> str:
    """Why a network cannot run, as far as that shows at once."""
    faults = [each for each in find_problems(network) if not each.warning]
    for problem in faults or network.analysis.problems:
        return network.describe(problem)
    return "" if network.output_layers else "the network has no outputs"
