import threading
import weakref

import numpy as np

from atrous.schema import ModelError
from atrous.schema.edits.commands import SetParameters
from atrous.schema.layers.boundary import Constant


def test_an_older_job_cannot_overwrite_a_newer_one(document, qtbot):
    worker, results = document.jobs.new_worker(), []
    started, release = threading.Event(), threading.Event()
    worker.start("Old", lambda _: (started.set(), release.wait()), results.append)
    started.wait()
    worker.start("New", lambda _: "new", results.append)
    release.set()
    qtbot.waitUntil(lambda: not worker.busy)
    assert results == ["new"]


def test_what_a_cancelled_job_held_is_released_on_the_gui_thread(document, qtbot):
    """It may be a closed dialog, and Qt crashes if its parts are destroyed on another."""
    worker, threads = document.jobs.new_worker(), []
    started, release = threading.Event(), threading.Event()

    def done(_):
        pass

    weakref.finalize(done, lambda: threads.append(threading.current_thread()))
    worker.start("Working", lambda _: (started.set(), release.wait()), done)
    del done
    started.wait()
    worker.cancel()
    release.set()
    qtbot.waitUntil(lambda: bool(threads))
    assert threads == [threading.main_thread()]


def test_a_model_error_comes_back_as_its_message(document, qtbot):
    def work(_):
        raise ModelError("it is cut short")

    with qtbot.waitSignal(document.jobs.failed) as failure:
        document.jobs.new_worker().start("Opening", work, print)
    assert failure.args == ["it is cut short"]


def test_long_work_shows_progress_and_is_cancelled_by_a_click(user, window, qtbot):
    interrupted, results = threading.Event(), []

    def work(job):
        job.on_cancel(interrupted.set)
        job(1, 4, "Thinking")
        interrupted.wait(60)

    user.document.jobs.new_worker().start("Working", work, results.append)
    qtbot.waitUntil(lambda: window.status.activity.text() == "Working: thinking")
    assert window.status.progress.value() / window.status.progress.maximum() == 0.25
    user.click(window.status.cancel)
    user.settle()
    assert (interrupted.is_set(), results, window.status.progress.isVisible()) == (True, [], False)


def test_a_long_history_copies_no_weights_and_undoes_exactly(document):
    for dilation in range(2, 52):
        document.apply(SetParameters(("depthwise",), (f"dilation={dilation}",)))
    constants = [each for each in document.original.order if isinstance(each.op, Constant)]
    assert all(np.shares_memory(x.op.value, document.network[x.id].op.value) for x in constants)
    assert "analysis" not in vars(document.edits[10].after)
    document.go_to(0)
    assert (document.network, document.modified) == (document.original, False)
