"""What commands print. Text from a model is never read as markup or as terminal codes."""

import json
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as ProgressBar
from rich.table import Column, Table

from atrous.app.terminal import printable
from atrous.engine import Progress

_UNWRAPPED = 100_000  # the width of a pipe, where a row must stay on one line


def print_line(text: str = "") -> None:
    """Print one line, with its control characters made visible."""
    _print_encodable(printable(text))


def _print_encodable(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"atrous: {printable(note)}", file=sys.stderr)


def print_json(data: object) -> None:
    """Print a record as JSON."""
    print(json.dumps(data, indent=2))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()
) -> None:
    columns = (
        Column(printable(header), justify="right" if header in numeric else "left", overflow="fold")
        for header in headers
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    width = None if sys.stdout.isatty() else _UNWRAPPED
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        _print_encodable(line.rstrip())


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal's stderr, which vanishes when the work ends."""
    console = Console(stderr=True)
    if not console.is_terminal:  # a disabled bar still prints an empty line in rich 13
        yield lambda done, total, doing: None
        return
    with ProgressBar(console=console, transient=True) as bar:
        task = bar.add_task("", total=None)

        def report(done: int, total: int, doing: str) -> None:
            text = printable(doing).replace("[", r"\[")
            bar.update(task, completed=done, total=total or None, description=text)

        yield report


def json_value(value: object) -> object:
    """A parameter's value as JSON can hold it: that has no infinity."""
    if isinstance(value, tuple):
        return list(map(json_value, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
