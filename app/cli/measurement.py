"""What ``profile``, ``compare`` and ``sweep`` share."""

import argparse
import math
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from atrous.app.cli import options
from atrous.app.cli.output import print_line, print_notes
from atrous.engine import BACKENDS, Board, RunConfig, Workload, require_runnable
from atrous.engine.profiling import REPORT_SUFFIXES, Budget, Profile, suggest_fix
from atrous.schema import (
    LayerId,
    ModelError,
    Network,
    layer_title,
    load,
    naming,
    repair_sizes,
    require_sound,
)
from atrous.schema.edits import SetInputShapes

_LONGEST_TITLE = 42


def seconds(text: str) -> float:
    """A positive time as typed."""
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def report_path(text: str) -> Path:
    """A report's path as typed, if its suffix is known."""
    if Path(text).suffix.lower() not in REPORT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"its suffix must be one of {', '.join(REPORT_SUFFIXES)}")
    return Path(text)


def add_report(parser: argparse.ArgumentParser) -> None:
    """Add ``--report``."""
    parser.add_argument(
        "--report",
        type=report_path,
        metavar="FILE",
        help="also write a table (.csv), a Chrome trace (.json) or a page (.html)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add the options that ``config`` reads."""
    options.add_backend(parser)
    options.add_vela(parser)
    _add_board(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    add_device(parser)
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


def _add_board(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on a board, with --backend litert or onnxruntime")
    group.add_argument("--board", metavar="HOST", help="whatever ssh takes, as in pi@raspberrypi")
    group.add_argument("--board-python", metavar="PATH", help=f"default: {Board.python}")
    group.add_argument("--delegate", metavar="LIBRARY", help="LiteRT's external delegate there")
    group.add_argument("--delegate-option", action="append", default=[], metavar="NAME=VALUE")
    group.add_argument("--provider", metavar="NAME", help="ONNX Runtime's execution provider")


def _board(arguments: argparse.Namespace) -> Board | None:
    names = filter(None, (arguments.backend, getattr(arguments, "backend_b", None)))
    formats = {BACKENDS[name].exports for name in names}
    for option, given, needed, is_met in (
        ("--board", arguments.board is not None, "--backend litert or onnxruntime", any(formats)),
        ("--delegate", arguments.delegate, "--backend litert", "tflite" in formats),
        ("--provider", arguments.provider, "--backend onnxruntime", "onnx" in formats),
    ):
        if given and not is_met:
            raise ModelError(f"{option} needs {needed}")
    settings = arguments.delegate, tuple(arguments.delegate_option), arguments.provider
    if arguments.board is not None:
        return Board(arguments.board, arguments.board_python or Board.python, *settings)
    if arguments.board_python or any(settings):
        raise ModelError("a board's options need --board")
    return None


def budget(arguments: argparse.Namespace) -> Budget:
    """The budget that the options ask for."""
    return Budget(arguments.budget, arguments.runs)


def config(arguments: argparse.Namespace) -> RunConfig:
    """The configuration that the options ask for."""
    vela, board = options.vela(arguments), _board(arguments)
    return RunConfig(arguments.backend, arguments.threads, arguments.device, vela=vela, board=board)


def read_network(path: Path, arguments: argparse.Namespace) -> Network:
    """A model's chosen signature, at the input shapes given if any."""
    network, shapes = load(path, arguments.signature), arguments.input_shape
    if not shapes:
        return network
    with naming(path):
        return repaired(SetInputShapes(shapes).apply(network), path)


def repaired(resized: Network, path: Path) -> Network:
    """A resized network with its static shapes repaired. Nothing is saved, so nobody is asked."""
    network = repair_sizes(resized)
    require_sound(network)
    changed = (each for each in resized.listed if network.layers.get(each.id) is not each)
    if names := [title(resized, each.id) for each in changed]:
        print_notes([f"{path.name}: fitted to the new size: {some(names, 3)}"])
    caveats = network.lineage.caveats.items()
    print_notes(f"warning: {network.label(layer_id)}: {text}" for layer_id, text in caveats)
    return network


def runnable(network: Network, path: Path) -> Network:
    """The network, or a ModelError that names its file."""
    with naming(path):
        require_runnable(network)
    return network


def open_workload(path: Path, arguments: argparse.Namespace) -> Workload:
    """A model with the options' shapes, configuration and input."""
    network = runnable(read_network(path, arguments), path)
    return Workload(network, config(arguments), options.given_inputs(network, arguments))


def some(names: Sequence[str], most: int) -> str:
    """The first few names, and a count of the rest."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def describe(profile: Profile) -> str:
    """The time of a run, and the device's own figures, in a line."""
    total = profile.total
    if profile.time_ms is None:
        time = "no time"
    elif profile.estimated:
        time = f"{'at least ' * bool(profile.fallbacks)}{total.median_ms:.3f} ms"
    else:
        time = (
            f"median {total.median_ms:.3f} ms, minimum {total.min_ms:.3f}, "
            f"spread {total.spread_ms:.3f}, {total.runs:,} run{'s' * (total.runs != 1)}"
        )
    figures = (
        (profile.cycles, "cycles"),
        (profile.memory_bytes, "bytes of RAM"),
        (profile.flash_bytes, "bytes of flash"),
    )
    return ", ".join([time, *(f"{each:,} {unit}" for each, unit in figures if each is not None)])


def print_fallbacks(profile: Profile, indent: str = "") -> None:
    """A line for each cause of fallbacks, with the layers that have it."""
    network, by_cause = profile.network, defaultdict(list)
    for each in profile.fallbacks:
        name = f"@{positions(network, [each.layer])} {title(network, each.layer)}"
        fix = suggest_fix(profile, each)
        advice = f". Try: atrous edit --{fix.verb} {shlex.join(fix.words()[1:3])}" if fix else ""
        by_cause[profile.explain(each) + advice].append(name)
    for cause, names in by_cause.items():
        print_line(f"{indent}{some(names, 3)}: {cause}")


def positions(network: Network, layers: Sequence[LayerId]) -> str:
    """The layers' positions, between commas."""
    return ",".join(str(network.positions[each]) for each in layers if each in network.positions)


def titles(network: Network, layers: Sequence[LayerId]) -> str:
    """The names of one step's layers."""
    return " + ".join(title(network, each) for each in layers)


def title(network: Network, layer_id: LayerId) -> str:
    """A layer's name. Converters write very long ones, so a terminal gets only their ends."""
    name = layer_title(network, layer_id)
    if len(name) > _LONGEST_TITLE and sys.stdout.isatty():
        return f"{name[: _LONGEST_TITLE // 3]}…{name[-2 * _LONGEST_TITLE // 3 :]}"
    return name
