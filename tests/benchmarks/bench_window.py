"""The window: its start, the wait after an edit, its memory, and 5,000 random actions.

Arguments pick among the parts: start, edits, stress. A number seeds the random actions.
"""

import faulthandler
import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from atrous.app.housekeeping import Housekeeping
from atrous.app.launch import start_qt
from atrous.app.override_errors import survive_override_errors
from atrous.app.window.main import MainWindow
from atrous.engine import BACKENDS, Session
from atrous.schema.edits.commands import SetParameters
from atrous.schema.layers.boundary import Constant
from benchmarks.targets import report
from support.driving import Driver, let_events_pass, wait_until
from support.monkey import monkey_in
from support.shared import MODELS

DEEPLAB = MODELS / "deeplabv3_257_f32-armnn.armnn"

# The real start, with two listeners added.
_START = """
import sys
from pathlib import Path
from atrous.app.launch import launch
from atrous.app.window.main import MainWindow
from PySide6.QtCore import QTimer

def listen(window, model, signature, start=MainWindow.start):
    def profiled():
        if window.profiler.result:
            print("profiled", flush=True)
            window.close()
    window.document.opened.connect(lambda: QTimer.singleShot(0, lambda: print("shown", flush=True)))
    window.profiler.result_changed.connect(profiled)
    start(window, model, signature)

MainWindow.start = listen
launch(Path(sys.argv[1]))
"""


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def start():
    with tempfile.TemporaryDirectory() as cache:
        for which, patience in (("First start, compiling", 25), ("Later start", 3)):
            began, environment = time.perf_counter(), {**os.environ, "ATROUS_CACHE_DIR": cache}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has its bytecode
            command = [sys.executable, "-c", _START, DEEPLAB]
            with subprocess.Popen(
                command, env=environment, stdout=subprocess.PIPE, text=True
            ) as child:
                seconds = {line.strip(): time.perf_counter() - began for line in child.stdout}
            report(f"{which}: DeepLab on screen", seconds["shown"], "s", at_most=3)
            report(f"{which}: its first profile", seconds["profiled"], "s", at_most=patience)


def open_window(model):
    window = MainWindow()
    window.resize(1600, 1000)
    window.show()
    user = Driver(window)
    window.start(model)
    user.settle()
    return user


def edits():
    user = open_window(DEEPLAB)
    window, document = user.window, user.document
    report("Memory with DeepLab open and profiled", megabytes(), "MB", at_most=600)
    layers = [each for each in document.network.listed if "Depthwise" in each.op.type_name]
    to_screen, to_plan = [], []
    for layer in layers:
        user.click_layer(f"@{document.network.positions[layer.id]}")
        user.settle()
        spin = window.inspector.parameters.fields["dilation"].spins[0]
        began = time.perf_counter()
        spin.stepUp()
        let_events_pass()
        to_screen.append(time.perf_counter() - began)
        window.profiler.cancel()
        Session(document.network)
        to_plan.append(time.perf_counter() - began)
    report(
        "From an edit to new shapes on screen", 1e3 * statistics.median(to_screen), "ms", at_most=50
    )
    report("From an edit to a new plan", 1e3 * statistics.median(to_plan), "ms", at_most=150)

    window.profiler.set_live(False)
    before = megabytes()
    for number in range(1000):
        document.apply(SetParameters.of(document.network, [layers[0].id], dilation=3 + number % 2))
        let_events_pass()
    user.settle()
    networks = (edit.after for edit in document.edits)
    held = {
        id(x.op.value)
        for each in networks
        for x in each.layers.values()
        if isinstance(x.op, Constant)
    }
    own = {id(x.op.value) for x in document.original.order if isinstance(x.op, Constant)}
    report("1,000 undo steps: arrays of weights copied", len(held - own), at_most=0)
    report("1,000 undo steps: memory", megabytes() - before, "MB")
    window.profiler.set_live(True)
    window.close_without_asking()


def stress(actions=5000):
    seed = int(next(filter(str.isdecimal, sys.argv[1:]), 0))
    errors, sizes = [], []
    sys.excepthook = lambda *error: errors.append(traceback.print_exception(*error))
    user = open_window(None)
    housekeeping = Housekeeping(user.window.profiler)
    with tempfile.TemporaryDirectory() as folder, monkey_in(user, Path(folder), seed) as monkey:
        real = shutil.copy(MODELS / "tiny_resnet8_f32-armnn.armnn", folder)
        monkey.models[Path(real)] = Path(folder, "stripes")
        for backend in reversed(BACKENDS):  # their libraries load once, which is no growth
            user.window.profiler.set_backend(backend)
            user.settle()
        for number in range(1, actions + 1):
            monkey.act()
            if number % 50 == 0:
                monkey.check()  # it waits, so that profiles arrive too, and are not all overtaken
            if number % (actions // 10) == 0:
                wait_until(lambda: not housekeeping.is_due, 240)
                sizes.append(megabytes())
        housekeeping.close()
        user.window.close_without_asking()
        user.document.close()
    sys.excepthook = sys.__excepthook__
    report(f"{actions:,} random actions, profiling live: exceptions", len(errors), at_most=0)
    print("Not reached:", *sorted(monkey.uncovered))
    report("Commands, panels and dialogs that they did not reach", len(monkey.uncovered))
    report("Memory after them", sizes[-1], "MB")
    report("Its growth over their second half", 100 * (sizes[-1] / sizes[4] - 1), "%", at_most=10)


def main():
    faulthandler.enable()
    survive_override_errors()
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    with tempfile.TemporaryDirectory() as home:
        os.environ["ATROUS_HOME"] = home
        application = start_qt()
        gc.disable()  # as in the application, only the GUI thread collects
        for part in (start, edits, stress):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
                application.processEvents()


if __name__ == "__main__":
    main()
