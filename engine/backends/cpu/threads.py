"""Starting the runner on one thread or on Numba's pool, and reading its clock."""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import numba

from atrous.engine.backends.cpu.kernels import Kernel, address, compiled, runner

# Numba's own thread pool aborts the process if two threads enter it at once.
_pool_lock = threading.Lock()
_LATE = 0.0005  # seconds; waking a pool on idle cores takes far less
_WORK, _TEAM = Kernel(runner.work), Kernel(runner.team)
_pool_after_fork: ThreadPoolExecutor | None = None


def _replace_inherited_pool() -> None:
    """A forked process has none of Numba's threads, and GNU OpenMP aborts if it is asked."""
    global _pool_after_fork
    with suppress(ValueError):  # Numba has not started a pool yet, so this process may
        numba.threading_layer()
        _pool_after_fork = ThreadPoolExecutor(pool_size(), "atrous-kernels")


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_replace_inherited_pool)


@functools.cache
def alone() -> Callable[[int, int], None]:
    """The runner as a function of a table and a thread's number, which releases the GIL."""
    work: Callable[[int, int], None] = compiled(_WORK).ctypes
    return work


def run_table(table: int, threads: int) -> None:
    """Run a table of kernel calls on this many threads, without the GIL."""
    if threads == 1:
        alone()(table, 0)
        return
    if _pool_after_fork:
        work = alone()
        others = [_pool_after_fork.submit(work, table, each) for each in range(1, threads)]
        try:
            work(table, 0)
        finally:
            wait(others)
        return
    team = compiled(_TEAM)
    with _pool_lock:
        if threads == numba.config.NUMBA_NUM_THREADS:
            team(address(runner.work), table, threads)
            return
        usual = numba.get_num_threads()
        numba.set_num_threads(threads)  # or the whole pool would wake up
        try:
            team(address(runner.work), table, threads)
        finally:
            numba.set_num_threads(usual)


class Crowding:
    """Notices that other programs have the cores, and then advises one thread for a while.

    Tasks never wait for an absent thread, but the end of a parallel region does, and a time slice
    can be fifty times a small network's run.
    """

    def __init__(self) -> None:
        self._late_runs = 0
        self._alone_until = 0.0

    def threads(self, wanted: int, now: float) -> int:
        return 1 if now < self._alone_until else wanted

    def note(self, working: float, waiting: float, now: float) -> None:
        """Seconds that a parallel region spent on its tasks, and around them."""
        self._late_runs = self._late_runs + 1 if waiting > max(working, _LATE) else 0
        if self._late_runs >= 2:
            self._alone_until = now + min(20 * waiting, 1.0)


def pool_size() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


@functools.cache
def yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def seconds_per_tick() -> float:
    # This kind of call keeps the GIL, so no other thread gets between the two clocks.
    read = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address(runner.clock))

    def reading() -> tuple[float, float, int]:
        ticks, before = ctypes.c_int64(), time.perf_counter()
        read(ctypes.byref(ticks), 0)
        return time.perf_counter() - before, before, ticks.value

    _, start, first = min(reading() for _ in range(9))
    time.sleep(0.01)
    _, stop, last = min(reading() for _ in range(9))
    return (stop - start) / (last - first)
