"""Text for a terminal, which would take a model's control characters as commands."""

import sys


def printable(text: object) -> str:
    """The text on one line, with its control characters written out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def print_details(text: str) -> None:
    """Print several lines on stderr, such as a traceback's."""
    print(*map(printable, text.rstrip("\n").split("\n")), sep="\n", file=sys.stderr)
