"""Filling the kernel cache in a child process.

Numba's compiler competes for the GIL and cannot be interrupted, so a window must not run it.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING

from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.layers.control import Call, ControlFlow

if TYPE_CHECKING:
    from atrous.engine.backends.cpu.kernels import Kernel


def warmup_command(network: Network, plan: Callable[[], object]) -> list[str] | None:
    """The command that compiles what ``cpu`` needs for this network; None if all is cached.

    ``plan`` makes a session, to show which of the rarer kernels that is. The command prints a line
    "DONE TOTAL" after each kernel. This imports Numba: call it on a worker.
    """
    from atrous.engine.backends.cpu import kernels_for
    from atrous.engine.backends.cpu.kernels import ON_DEMAND, noting_kernels

    optional = _missing(ON_DEMAND)
    # A subgraph may be planned only during a run.
    ops = (layer.op for layer in network.layers.values())
    if optional and not any(isinstance(op, ControlFlow) and not isinstance(op, Call) for op in ops):
        with noting_kernels() as needed, suppress(ModelError):  # the real plan will report it
            plan()
        optional = [kernel for kernel in optional if kernel in needed]
    return _command(_missing(kernels_for(network)) + optional)


def background_command() -> list[str] | None:
    """The command that compiles every other kernel, so that no edit has to wait for one."""
    from atrous.engine.backends.cpu.kernels import EVERY_KERNEL

    return _command(_missing(EVERY_KERNEL))


def _missing(kernels: "list[Kernel]") -> "list[Kernel]":
    from atrous.engine.backends.cpu.kernels.cache import was_cached

    return [kernel for kernel in kernels if not was_cached(kernel.name)]


def _command(kernels: "list[Kernel]") -> list[str] | None:
    return [sys.executable, "-m", __name__, *(each.name for each in kernels)] if kernels else None


def _compile(names: list[str]) -> None:
    from atrous.engine.backends.cpu.kernels import EVERY_KERNEL, compiled

    kernels = {each.name: each for each in EVERY_KERNEL}
    for done, name in enumerate(names, 1):
        compiled(kernels[name])
        print(done, len(names), flush=True)


if __name__ == "__main__":
    # Its worker is a daemon, so SIGTERM exits at once, and that removes the cache's scratch folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ThreadPool(1).apply(_compile, [sys.argv[1:]])
