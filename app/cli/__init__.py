"""The ``atrous`` command.

Each command is a module here, imported only when it is used. It has ``EXAMPLES``,
``add_arguments(parser)`` and ``run(arguments)``, which returns the exit status.
"""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from atrous.app.signals import Terminated, raising_on_termination
from atrous.app.terminal import print_details, printable
from atrous.schema import ModelError

COMMANDS = {
    "info": "list a model's layers, shapes and parameters",
    "check": "list a model's problems",
    "run": "run a model on an input",
    "edit": "change a model and save it",
    "convert": "write a model in another format, or for another Arm NN release",
    "profile": "time each layer",
    "evaluate": "measure a model's accuracy on a labelled folder",
    "diff": "list what differs between two models",
    "compare": "time two models against each other",
    "sweep": "time a layer with several values of a parameter",
    "fit": "search for the best model within limits on time, size, memory or accuracy",
    "example": "write the embedded example to a folder, with generated samples to try it on",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, or open the window, and return the exit status."""
    if argv is None:
        sys.excepthook = lambda *raised: print_details("".join(traceback.format_exception(*raised)))
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and words[0] in COMMANDS:
            with raising_on_termination():
                return _run_command(words[0], words[1:])
        return _open_window(words)
    except ModelError as error:
        print(f"atrous: {printable(error)}", file=sys.stderr)
    except MemoryError:
        print("atrous: there is not enough memory for this model", file=sys.stderr)
    except BrokenPipeError:  # as in `atrous info MODEL | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except Terminated as ending:
        return ending.status
    return 1


def _run_command(name: str, words: list[str]) -> int:
    command = importlib.import_module(f"{__name__}.{name}")
    parser = _parser(f"atrous {name}", f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}.")
    parser.epilog = f"examples:\n{command.EXAMPLES.strip(chr(10))}"
    command.add_arguments(parser)
    if name != "example":  # the others read a model
        _add_signature(parser)
    parser.set_defaults(all_words=words)  # for an option that acts before the later ones are read
    status: int = command.run(parser.parse_intermixed_args(words))
    return status


def _open_window(words: list[str]) -> int:
    parser = _parser("atrous", "Edit and profile .armnn, .tflite and .onnx models.")
    parser.usage = "atrous [MODEL]\n       atrous COMMAND ..."
    listing = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser.epilog = f"commands (each has its own --help):\n{listing}"
    parser.add_argument("--version", action="version", version=f"atrous {version('atrous')}")
    parser.add_argument(
        "model", nargs="?", type=Path, metavar="MODEL", help="open it in the window"
    )
    _add_signature(parser)
    if words and words[0].isalpha() and not Path(words[0]).exists():
        parser.error(f"there is no command '{words[0]}': choose from {', '.join(COMMANDS)}")
    arguments = parser.parse_args(words)
    from atrous.app.launch import launch  # Qt is imported only for the window

    try:
        return launch(arguments.model, arguments.signature)
    except ModelError as error:  # advice of several lines, given before any model is read
        print_details(f"atrous: {error}")
        return 1


def _add_signature(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--signature", metavar="NAME", help="another signature of a TFLite file")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _parser(program: str, description: str) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    return _Parser(program, description=description, formatter_class=formatter)
