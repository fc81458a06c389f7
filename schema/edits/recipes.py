"""A history of edits as text, to replay on another model. One edit to a line."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from atrous.schema.edits.command import EditContext, Report
from atrous.schema.edits.commands import Command, parse_command
from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replacing
from atrous.schema.ir.network import Network
from atrous.schema.progress import Progress, no_progress

VERSION = 1
MAX_BYTES = 2**31

_HEADER = re.compile(r"atrous\s+recipe\s+([0-9]{1,9})\s*(#.*)?", re.IGNORECASE)
_WORD = re.compile(r"""\s*(?:(#.*)|("(?:[^"\\]++|\\.)*+")|'([^']*)'|([^\s"']\S*)|(\S))""")
_PLAIN = re.compile(r"""[^\s"'#]\S*""")


class AppliedEdit(NamedTuple):
    """An edit, with the networks on either side of it."""

    command: Command
    before: Network
    after: Network
    report: Report | None = None


def format_recipe(commands: Iterable[Command]) -> str:
    """The text of a recipe."""
    lines = (" ".join(map(_quoted, command.words())) for command in commands)
    return "".join(f"{line}\n" for line in (f"atrous recipe {VERSION}", *lines))


def parse_recipe(text: str) -> list[Command]:
    """The edits in a recipe's text."""
    text = text.removeprefix("\ufeff")
    stripped = enumerate((line.strip() for line in re.split(r"\r\n|\r|\n", text)), 1)
    lines = [(number, line) for number, line in stripped if line and not line.startswith("#")]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    if header is None:
        raise ModelError(f"it is no recipe: its first line must be 'atrous recipe {VERSION}'")
    if int(header[1]) != VERSION:
        raise ModelError(f"it is a recipe of version {header[1]}; this Atrous reads {VERSION}")
    commands = []
    for number, line in lines[1:]:
        try:
            commands.append(parse_command(_words(line)))
        except ModelError as error:
            raise ModelError(f"line {number}: {error.reason}") from None
    return commands


def write_recipe(commands: Iterable[Command], path: str | os.PathLike[str]) -> None:
    """Write a recipe's file, atomically."""
    with replacing(Path(path)) as staged:
        staged.write_text(format_recipe(commands), encoding="utf-8")


def read_recipe(path: str | os.PathLike[str]) -> list[Command]:
    """The edits in a recipe's file."""
    with naming(path):
        try:
            if Path(path).stat().st_size > MAX_BYTES:
                raise ModelError(f"it is larger than the limit of {MAX_BYTES // 2**30} GiB")
            return parse_recipe(Path(path).read_text(encoding="utf-8"))
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error
        except UnicodeDecodeError:
            raise ModelError("it is no recipe: a recipe is text in UTF-8") from None


def replay(
    network: Network,
    commands: Iterable[Command],
    context: EditContext | None = None,
    on_report: Callable[[AppliedEdit], None] | None = None,
) -> Network:
    """The network after each edit in turn. ModelError names the first that no longer applies."""
    context = context or EditContext(network)
    for number, command in enumerate(commands, 1):
        try:
            after, report = command.run(network, context)
        except ModelError as error:
            reason = f"edit {number} ({command.label}) does not apply: {error.fault}"
            raise ModelError(reason, path=error.path) from error
        if report and on_report:
            on_report(AppliedEdit(command, network, after, report))
        network = after
    return network


def apply_recipe(network: Network, text: str, progress: Progress = no_progress) -> Network:
    """The network after a recipe's edits. It may have problems: see ``find_problems``."""
    return replay(network, parse_recipe(text), EditContext(network, progress))


def _quoted(word: str) -> str:
    if word.isprintable():
        return word if _PLAIN.fullmatch(word) else json.dumps(word, ensure_ascii=False)
    return json.dumps(word)


def _words(line: str) -> list[str]:
    words = []
    for match in _WORD.finditer(line):
        comment, escaped, literal, plain, stray = match.groups()
        if stray:
            raise ModelError("a quotation mark is not closed")
        if escaped:
            try:
                words.append(json.loads(escaped, strict=False))
            except ValueError:
                raise ModelError("between double quotes, a backslash must be doubled") from None
        elif comment is None:
            words.append(plain or literal)
    return words
