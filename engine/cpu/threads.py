"""Starting the runner on one thread or on Numba's pool, and reading its clock."""

import ctypes
import functools
import sys
import threading
import time

import numba

from atrous.engine.cpu.kernels import Kernel, address, compiled, runner

# Numba's own thread pool aborts the process if two threads enter it at once.
_pool_lock = threading.Lock()
_WORK, _TEAM = Kernel(runner.work), Kernel(runner.team)


def run_table(table: int, threads: int) -> None:
    """Both ways release the GIL."""
    if threads == 1:
        compiled(_WORK).ctypes(table, 0)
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
