"""What ``profile``, ``compare`` and ``sweep`` share."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

from atrous.app.cli import options
from atrous.engine.profiling.measuring import Budget
from atrous.engine.profiling.profile import layer_title
from atrous.engine.profiling.statistics import Timing
from atrous.engine.profiling.subject import Setup, Subject
from atrous.engine.session import require_runnable
from atrous.schema import Network, load
from atrous.schema.formats import naming
from atrous.schema.graph import LayerId


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    options.add_backend(parser)
    parser.add_argument(
        "--runs", type=options.positive, metavar="N", help="default: until the figure is stable"
    )
    parser.add_argument(
        "--budget",
        type=seconds,
        default=Budget.seconds,
        metavar="SECONDS",
        help="how long to wait for a stable figure (default: %(default)g)",
    )
    options.add_input(parser)
    options.add_input_shape(parser)


def budget(arguments: argparse.Namespace) -> Budget:
    return Budget(arguments.budget, arguments.runs)


def open_network(path: Path, shapes: Sequence[str]) -> Network:
    network = load(path)
    if not shapes:
        return network
    from atrous.schema.edits.input_size import set_input_shapes

    with naming(path):
        return set_input_shapes(network, shapes)


def open_subject(path: Path, arguments: argparse.Namespace) -> Subject:
    network = open_network(path, arguments.input_shape)
    with naming(path):
        require_runnable(network)
    setup = Setup(arguments.backend, arguments.threads, arguments.device)
    return Subject(network, setup, options.given_inputs(network, arguments))


def describe(timing: Timing) -> str:
    return (
        f"median {timing.median_ms:.3f} ms, minimum {timing.min_ms:.3f}, "
        f"spread {timing.spread_ms:.3f}, {timing.runs:,} run{'s' * (timing.runs != 1)}"
    )


def positions(network: Network, layers: Sequence[LayerId]) -> str:
    return ",".join(str(network.positions[each]) for each in layers if each in network.positions)


def titles(network: Network, layers: Sequence[LayerId]) -> str:
    return " + ".join(layer_title(network, each) for each in layers)
