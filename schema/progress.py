"""How long work reports on itself."""

from collections.abc import Callable

# Long work reports (done, total, what it is doing). The callback may raise Cancelled to stop it.
Progress = Callable[[int, int, str], None]


def no_progress(done: int, total: int, doing: str) -> None:
    """The Progress of callers who do not watch."""
