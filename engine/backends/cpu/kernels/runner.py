"""The loop that runs a table of kernel calls, on one thread or several, and times each call.

A stage has at most one task per thread. A thread takes its own task, then any that nobody has
claimed, then waits for the tasks, not the threads: a late thread costs time but cannot deadlock.
"""

from collections.abc import Callable
from typing import NamedTuple

from numba import prange

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import (
    acquire,
    call,
    increment,
    pause,
    peek,
    poke,
    read,
    ticks,
)

CACHE_LINE = 64
_SPINS = 2000  # then the core is offered to whoever holds the missing task


class Table(NamedTuple):
    first_stage: int
    last_stage: int
    stages: int  # where each stage's tasks start
    tasks: int  # where each task's calls start
    calls: int  # each call's address: the kernel, the ticks that it took, its arguments
    claims: int  # a cache line per task, zeroed before a run
    finishes: int  # a cache line per stage: how many tasks are done, and when the last one was
    started: int  # zeroed before a run: threads that came, when the first did, the region's ticks
    cancelled: int
    scratch: int
    scratch_bytes: int  # of each thread
    yield_core: int  # the system's function


def work() -> Body:
    def body(table: int, thread: int) -> None:
        a = read(Table, table)
        if increment(a.started) == 0:
            poke(a.started, 1, ticks())
        scratch = a.scratch + thread * a.scratch_bytes
        for stage in range(a.first_stage, a.last_stage):
            first = peek(a.stages, stage)
            count = peek(a.stages, stage + 1) - first
            finish = a.finishes + stage * CACHE_LINE
            for turn in range(count if thread < count else 0):
                task = first + (thread + turn) % count
                claim = a.claims + task * CACHE_LINE
                if acquire(claim) or increment(claim):
                    continue
                now = ticks()
                for index in range(peek(a.tasks, task), peek(a.tasks, task + 1)):
                    if acquire(a.cancelled):
                        return
                    record, start = peek(a.calls, index), now
                    call(peek(record, 0), record + 16, scratch)
                    now = ticks()
                    poke(record, 1, now - start)
                if increment(finish) == count - 1:
                    poke(finish, 1, now)
            spins = 0
            while acquire(finish) < count:
                if acquire(a.cancelled):
                    return
                spins += 1
                if spins > _SPINS:
                    call(a.yield_core, 0, 0)
                pause()

    return body


def clock() -> Body:
    def body(address: int, unused: int) -> None:
        poke(address, 0, ticks())

    return body


def team() -> Callable[[int, int, int], None]:
    """Start ``work`` on each thread of one parallel region, and note how long the region took."""

    def body(worker: int, table: int, threads: int) -> None:
        start = ticks()
        for thread in prange(threads):
            call(worker, table, thread)
        poke(read(Table, table).started, 2, ticks() - start)

    return body
