"""``atrous example``: the embedded example and its generated samples, in a folder."""

import argparse
from pathlib import Path

from atrous.app.cli.output import print_line, progress_bar
from atrous.app.example import SAMPLES, write_example
from atrous.schema import ModelError

EXAMPLES = """
  atrous example demo
  atrous evaluate demo/model.armnn --data demo/val
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    if any(folder.glob("*")):
        raise ModelError("this folder is not empty: name a new one", path=folder)
    with progress_bar() as progress:
        write_example(folder, progress)
    print_line(f"{folder / 'model.armnn'}: segments discs, squares and triangles")
    print_line(f"{folder / 'photos'}: {SAMPLES} generated pictures, to calibrate on")
    print_line(f"{folder / 'val'}: {SAMPLES} more with their masks, to judge by")
    return 0
