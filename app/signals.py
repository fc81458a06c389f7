"""Ending on a signal by the ordinary way out, which removes scratch folders and stops children."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ENDINGS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.5


class Terminated(BaseException):
    """A signal ends the process, with the status that a shell would give it."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.status = 128 + number


@contextmanager
def on_termination(handle: Callable[[int], object]) -> Iterator[None]:
    """Call ``handle`` for Ctrl+C, SIGTERM and SIGHUP, unless ignored, as under ``nohup``."""
    is_main = threading.current_thread() is threading.main_thread()
    usual = {
        each: signal.signal(each, lambda number, _: handle(number))
        for each in _ENDINGS
        if is_main and signal.getsignal(each) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for each, handler in usual.items():
            signal.signal(each, handler)


@contextmanager
def raising_on_termination() -> Iterator[None]:
    """Raise Terminated in the block when such a signal comes."""
    retries: list[threading.Timer] = []

    def handle(number: int) -> None:
        if _is_terminating():  # `timeout` sends two signals; the second must not stop the cleanup
            return
        # Python drops an exception in a destructor or in a callback from C, so it is sent again.
        retries.append(threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]))
        retries[-1].start()
        raise Terminated(number)

    with on_termination(handle):
        try:
            yield
        finally:
            for retry in retries:
                retry.cancel()
                retry.join()


def _is_terminating() -> bool:
    error = sys.exception()
    while error and not isinstance(error, Terminated):
        error = error.__context__
    return error is not None
