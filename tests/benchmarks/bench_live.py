"""Live profiling of MobileNetV2 in the main window: the wait for a verdict, stalls and memory.

An argument sets the number of edits that memory is watched over.
"""

import os
import statistics
import sys
import tempfile
import time

import psutil
from PySide6.QtCore import QEventLoop, Qt, QTimer

from atrous.app.housekeeping import Housekeeping
from atrous.app.launch import start_qt
from atrous.app.profiler import profiler as profiler_module
from atrous.app.window.main import MainWindow
from atrous.engine.profiling.sources.source import Budget
from atrous.schema.edits.commands import SetParameters
from benchmarks.targets import report
from support.shared import MODELS


class Pulse:
    """Notes the longest time for which the GUI thread did not get round to a timer."""

    def __init__(self):
        self._timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._beat)
        self._timer.start()
        self.reset()

    def reset(self):
        self.longest, self._last = 0.0, time.perf_counter()

    def _beat(self):
        now = time.perf_counter()
        self.longest, self._last = max(self.longest, now - self._last), now


def pass_time(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_for_result(window):
    while window.document.jobs.busy or window.profiler.busy:
        pass_time(5)
    assert window.profiler.is_current, window.profiler.status_text


def edit(window, number):
    """Return the seconds from the edit to its first verdict."""
    document = window.document
    layers = [x for x in document.network.listed if x.op.type_name == "DepthwiseConvolution2d"]
    layer = layers[number % len(layers)]
    document.select([layer.id])
    pass_time(20)
    shown = []

    def note():
        if window.profiler.is_current:  # and the timer waits for the repaint
            QTimer.singleShot(0, lambda: shown.append(time.perf_counter()))

    window.profiler.result_changed.connect(note)
    start, dilation = time.perf_counter(), layer.op.dilation[0] % 3 + 1
    document.apply(SetParameters.of(document.network, [layer.id], dilation=(dilation, dilation)))
    wait_for_result(window)
    window.profiler.result_changed.disconnect(note)
    return min(shown, default=time.perf_counter()) - start


def time_verdicts(window):
    pulse, waits, stalls = Pulse(), [], []
    for number in range(20):
        pulse.reset()
        waits.append(edit(window, number))
        pass_time(100)
        stalls.append(pulse.longest * 1e3)
    for column, pick in (("Median", statistics.median), ("Longest of 20", max)):
        report("From an edit to its first verdict", pick(waits), "s", column=column, at_most=0.5)
        report(
            "The window's longest stall meanwhile", pick(stalls), "ms", column=column, at_most=50
        )


def watch_memory(window, edits):
    profiler_module.LIVE = Budget(runs=1)  # every edit is still planned, run and drawn
    sizes = []
    for number in range(edits):
        edit(window, number)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    part = max(edits // 10, 1)
    early, late = statistics.median(sizes[part : 2 * part]), statistics.median(sizes[-part:])
    report(f"Memory after {edits:,} live edits", late, "MB", at_most=600)
    report("Its growth, with all of them in the history", 100 * (late / early - 1), "%", at_most=10)


def main():
    if not MODELS.is_dir():
        sys.exit("This benchmark needs the published models.")
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    with tempfile.TemporaryDirectory() as home:
        os.environ["ATROUS_HOME"] = home
        application = start_qt()
        window = MainWindow()
        housekeeping = Housekeeping(window.profiler)
        window.resize(1600, 1000)
        window.show()
        window.start(MODELS / "mobilenet_v2_f32.tflite")
        wait_for_result(window)
        pass_time(1500)
        time_verdicts(window)
        watch_memory(window, int(sys.argv[1]) if sys.argv[1:] else 1000)
        window.close_without_asking()
        window.document.jobs.close()
        housekeeping.close()
        application.quit()


if __name__ == "__main__":
    main()
