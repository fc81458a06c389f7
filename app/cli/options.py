"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from atrous.app.cli.output import print_line, print_notes
from atrous.engine import (
    BACKENDS,
    NORMALIZATIONS,
    RESIZINGS,
    Normalization,
    Preprocessing,
    RunConfig,
    VelaOptions,
    list_devices,
    read_inputs,
    sample_inputs,
)
from atrous.schema import RELEASES, ModelError, Network, load


class _DeviceOrList(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, into: Any, value: Any, *_: Any) -> None:
        if value == "list":
            ahead = argparse.ArgumentParser(parser.prog, add_help=False)
            ahead.add_argument("--backend", choices=BACKENDS, default=into.backend)
            _list_devices(ahead.parse_known_args(into.all_words)[0].backend)
            parser.exit()
        into.device = value


def _list_devices(chosen: str) -> None:
    """Print the chosen backend's devices or, if it has none, those of the first that has."""
    backend = next(name for name in (chosen, *BACKENDS) if BACKENDS[name].has_devices)
    for position, name in enumerate(list_devices(backend)):
        print_line(f"{position}: {name}")


def positive(text: str) -> int:
    """A whole number from 1 up, as typed."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add ``MODEL``."""
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an .armnn, .tflite or .onnx file"
    )


def load_second(path: Path, first: Network) -> Network:
    """The model to set against another: its signature of the same name, if it has several."""
    network, signature = load(path), first.source.signature if first.source else None
    assert network.source
    return load(path, signature) if signature and len(network.source.signatures) > 1 else network


def add_json(parser: argparse.ArgumentParser) -> None:
    """Add ``--json``."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_backend(parser: argparse.ArgumentParser) -> None:
    """Add ``--backend``, ``--threads`` and ``--device``."""
    parser.add_argument(
        "--backend", choices=BACKENDS, default=RunConfig.backend, help="default: %(default)s"
    )
    parser.add_argument("--threads", type=positive, metavar="N", help="default: all usable cores")
    parser.add_argument(
        "--device",
        action=_DeviceOrList,
        help="a backend's device, by position or part of its name; 'list' shows them",
    )


def add_vela(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``--backend ethos-u``."""
    group = parser.add_argument_group("with --backend ethos-u")
    group.add_argument("--vela-config", type=Path, metavar="FILE", help="default: Arm's vela.ini")
    group.add_argument("--system-config", metavar="NAME", help="a system in that file")
    group.add_argument("--memory-mode", metavar="NAME", help="a memory mode in that file")
    group.add_argument(
        "--optimize-size", action="store_true", help="for the least SRAM, not the fewest cycles"
    )


def vela(arguments: argparse.Namespace) -> VelaOptions:
    """What the options of ``add_vela`` ask for. They are refused where they would do nothing."""
    chosen = VelaOptions(
        arguments.vela_config,
        arguments.system_config,
        arguments.memory_mode,
        arguments.optimize_size,
    )
    names = filter(None, (arguments.backend, getattr(arguments, "backend_b", None)))
    if chosen != VelaOptions() and not any(BACKENDS[name].uses_vela for name in names):
        raise ModelError("Vela's options need --backend ethos-u")
    return chosen


def add_release(parser: argparse.ArgumentParser) -> None:
    """Add ``--release``."""
    parser.add_argument("--release", choices=RELEASES, help="the Arm NN runtime to write for")


def add_input(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    """Add ``--input``, and the options for a picture."""
    parser.add_argument(
        "--input",
        type=Path,
        required=required,
        metavar="FILE",
        help="an .npz (keyed by binding id or name), an .npy or a picture",
    )
    add_preprocessing(parser)


def normalization(text: str) -> str:
    """A normalization as typed, if it can be read."""
    try:
        Normalization.parse(text)
    except ModelError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_preprocessing(parser: argparse.ArgumentParser) -> None:
    """Add ``--normalise`` and ``--resize``."""
    parser.add_argument(
        "--normalise",
        type=normalization,
        metavar="N",
        help=f"how to scale a picture's values: {', '.join(NORMALIZATIONS)} or MEAN/DEVIATION",
    )
    parser.add_argument("--resize", choices=RESIZINGS, help="how to fit a picture")


def add_input_shape(parser: argparse.ArgumentParser) -> None:
    """Add ``--input-shape``."""
    parser.add_argument(
        "--input-shape",
        action="append",
        default=[],
        metavar="[NAME=]1,320,320,3",
        help="change an input's shape",
    )


def given_inputs(network: Network, arguments: argparse.Namespace) -> list[NDArray[Any]]:
    """What ``--input`` holds, or random values."""
    if arguments.input is None:
        return sample_inputs(network)
    return read_inputs(network, arguments.input, *picture_options(network, arguments))


def picture_options(
    network: Network, arguments: argparse.Namespace
) -> tuple[str | None, str | None, Callable[[str], None]]:
    """The last arguments of ``read_inputs``. Scripts count on ``--input`` being stretched."""
    resizing = arguments.resize
    usual = Preprocessing.of(network).resizing
    if resizing is None and usual != "stretch":
        resizing = "stretch"
        if arguments.input and arguments.input.suffix.lower() not in (".npy", ".npz"):
            print_notes([f"the picture is stretched, though this model expects --resize {usual}"])
    return arguments.normalise, resizing, cache(lambda guess: print_notes([f"assumed {guess}"]))
