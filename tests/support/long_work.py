"""Calibration, a search and a board's run, caught in the middle, after an unsaved edit."""

import threading
import time
from unittest import mock

import psutil

from atrous.app.jobs import Job
from atrous.app.profiler.data import DataChoice
from atrous.engine import Board, RunConfig
from atrous.engine.backends.runtimes.probe.model import ProbedModel
from atrous.engine.profiling import Limits
from atrous.schema import save
from atrous.schema.edits import Rename
from support.driving import wait_until
from support.stripes import stripe_classifier, write_stripes

KINDS = {"calibration": "Previewing", "search": "Fitting", "board": "Profiling"}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def begin(user, kind, folder, released):
    """Return once the work is under way. It stays so until it is cancelled or `released` is set."""
    window, profiler = user.window, user.window.profiler
    save(stripe_classifier(), folder / "model.tflite")
    data = write_stripes(folder / "data", 16)
    window.files.open(folder / "model.tflite")
    user.settle()
    profiler.data.choose(DataChoice(data, data))
    board = Board("board") if kind == "board" else None
    profiler.set_config(RunConfig("litert" if board else "reference", board=board))
    profiler.set_limits(Limits(flash_bytes=4000))
    user.document.apply(Rename("mix", "blend"))
    user.settle()
    under_way = threading.Event()

    def report(job, done, total, doing, usual=Job.__call__):
        usual(job, done, total, doing)
        if job.title == KINDS[kind] and kind != "board" and done > 1:
            under_way.set()
            while not (job.cancelled or released.is_set()):
                time.sleep(0.005)

    def run(model, untimed, runs, waiting, usual=ProbedModel.run):
        """So many runs that the board would be busy for hours."""
        return usual(model, 10**9, runs, lambda: (under_way.set(), waiting()))

    with mock.patch.object(Job, "__call__", report), mock.patch.object(ProbedModel, "run", run):
        if kind == "search":
            window.arrangement.reveal("Fit")
            window.panels["Fit"].start()
        else:
            window.commands["profile.run" if kind == "board" else "rewrite.quantize"].trigger()
        wait_until(lambda: under_way.is_set() or not user.document.jobs.busy, 120)
    assert under_way.is_set()
