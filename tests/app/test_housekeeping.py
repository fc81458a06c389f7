"""What is no longer needed is freed, and the system gets it back."""

import gc
import platform
import subprocess
import sys
import weakref

import pytest
from PySide6.QtWidgets import QTabBar

from atrous.app.housekeeping import Housekeeping
from atrous.app.profiler.data import DataChoice
from atrous.schema.edits.commands import SetParameters
from atrous.schema.layers.boundary import Constant
from support.driving import let_events_pass, wait_until
from support.networks import small_classifier
from support.stripes import stripe_classifier, write_stripes

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc")


@pytest.fixture
def housekeeping(window):
    yield (made := Housekeeping(window.profiler))
    made.close()
    gc.unfreeze()


def test_the_keystrokes_of_a_number_keep_no_closed_model(document):
    for dilation in (2, 23):
        document.apply(SetParameters("depthwise", {"dilation": dilation}), gesture="typing")
    networks = weakref.ref(document.original), weakref.ref(document.network)
    document.open(small_classifier())
    gc.collect()
    assert [each() for each in networks] == [None, None]


def test_a_profiled_model_and_its_samples_go_when_another_opens(user, housekeeping, tmp_path):
    profiler, folder = user.window.profiler, write_stripes(tmp_path / "stripes", 4)
    user.document.open(stripe_classifier())
    profiler.data.choose(DataChoice(folder, folder))
    user.settle()
    profiler.profile()
    user.settle()
    assert gc.get_freeze_count()
    samples, network = weakref.ref(profiler.data.scorer.samples), weakref.ref(user.document.network)
    user.document.open(small_classifier())
    user.settle()
    assert (samples(), network()) == (None, None)


def test_samples_go_as_soon_as_another_folder_is_chosen(user, tmp_path):
    data, folder = user.window.profiler.data, write_stripes(tmp_path / "stripes", 4)
    user.document.open(stripe_classifier())
    data.choose(DataChoice(folder, folder))
    user.settle()
    assert user.window.profiler.accuracy
    cache = weakref.ref(data.scorer.samples._cache)
    data.choose(DataChoice())
    user.settle()
    assert cache() is None


def test_memory_is_given_back_once_the_last_job_ends(window, housekeeping, monkeypatch):
    jobs, was_busy = window.document.jobs, []
    monkeypatch.setattr(
        "atrous.app.housekeeping.release_free_pages", lambda: was_busy.append(jobs.busy)
    )
    jobs.new_worker().start("Working", lambda _: None, lambda _: None)
    let_events_pass()
    wait_until(lambda: was_busy)
    assert was_busy == [False]


_JOBS = """
import psutil
from concurrent.futures import ThreadPoolExecutor
from atrous.app import heap

def job():
    blocks = [b"x" * 50_000 for _ in range(400)]
    return blocks[::40] + blocks[-1:]  # so that the rest leaves holes

def megabytes():
    return psutil.Process().memory_info().rss // 10**6

heap.share_one_arena()
workers, before = [ThreadPoolExecutor(1) for _ in range(6)], megabytes()
results = [each.submit(job).result() for each in workers]
held = megabytes()
heap.release_free_pages()
print(held - before, megabytes() - before)
"""


@needs_glibc
def test_six_workers_hold_what_one_job_needed_and_then_nothing():
    held, left = map(int, subprocess.check_output([sys.executable, "-c", _JOBS]).split())
    assert 15 < held < 40  # a job needs 20 MB
    assert left < 10


def test_no_panel_keeps_a_closed_model(user, housekeeping, tmp_path):
    """Not even one that is out of sight, and so has not drawn the new one."""
    housekeeping.close()  # so that no collection hides a cycle
    window, folder = user.window, write_stripes(tmp_path / "stripes", 4)
    user.document.open(stripe_classifier())
    window.profiler.data.choose(DataChoice(folder, folder))
    user.settle()
    user.click_layer("@1")
    user.document.apply(SetParameters("@1", {"dilation": 2}))
    window.profiler.profile()
    for title, panel in window.panels.items():
        window.arrangement.reveal(title)
        user.settle()
        for tabs in panel.findChildren(QTabBar):
            for index in range(tabs.count()):
                tabs.setCurrentIndex(index)
                user.settle()
    window.arrangement.reveal("Problems")
    layers = user.document.network.order
    weights = [weakref.ref(each.op.value) for each in layers if isinstance(each.op, Constant)]
    del layers
    user.document.open(small_classifier())
    user.settle()
    assert {each() is None for each in weights} == {True}
