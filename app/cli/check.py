"""``atrous check``: list a model's problems."""

import argparse

from atrous.app.cli import options
from atrous.app.cli.output import print_line
from atrous.schema import TARGETS, ModelError, find_problems, load

EXAMPLES = """
  atrous check model.armnn
  atrous check model.onnx --target litert
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--target", choices=TARGETS, help="also warn of what this runtime would do")


def run(arguments: argparse.Namespace) -> int:
    network = load(arguments.model, arguments.signature)
    problems = find_problems(network, arguments.target)
    lines = {each: network.describe(each) for each in problems}
    for problem, line in lines.items():
        print_line(f"{'warning' if problem.warning else 'error'}: {line}")
        if problem.fix:
            print_line(f"  fix (atrous edit --fix): {problem.fix.label}")
    errors = [line for problem, line in lines.items() if not problem.warning]
    if errors:
        count = f"{len(errors)} problems, the first in" if errors[1:] else "a problem in"
        raise ModelError(f"{count} {errors[0]}", path=arguments.model)
    print_line(f"{arguments.model}: no problems{', but see the warnings' if problems else ''}")
    return 0
