"""Filling the kernel cache in a child process.

Numba's compiler competes for the GIL and cannot be interrupted, so a window must not run it.
"""

import signal
import sys
from multiprocessing.pool import ThreadPool

from atrous.schema.ir.network import Network


def warmup_command(network: Network) -> list[str] | None:
    """The command that compiles what ``cpu`` needs for this network; None if all is cached.

    It prints a line "DONE TOTAL" after each kernel. This imports Numba: call it on a worker.
    """
    from atrous.engine.backends.cpu import kernels_for
    from atrous.engine.backends.cpu.kernels.cache import is_cached

    missing = [kernel.name for kernel in kernels_for(network) if not is_cached(kernel.name)]
    return [sys.executable, "-m", __name__, *missing] if missing else None


def _compile(names: list[str]) -> None:
    from atrous.engine.backends.cpu.kernels import FOR_ALL, FOR_BYTES, FOR_DETECTORS, compiled

    kernels = {each.name: each for each in FOR_ALL + FOR_BYTES + FOR_DETECTORS}
    for done, name in enumerate(names, 1):
        compiled(kernels[name])
        print(done, len(names), flush=True)


if __name__ == "__main__":
    # Its worker is a daemon, so SIGTERM exits at once, and that removes the cache's scratch folder.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ThreadPool(1).apply(_compile, [sys.argv[1:]])
