"""``atrous convert``: write a model in another format, and check what was written."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from atrous.app.cli import options
from atrous.app.cli.output import print_line, print_notes, progress_bar
from atrous.engine import BACKENDS, RunConfig
from atrous.engine.export import C_SUFFIXES, ExportReport, export, export_firmware
from atrous.schema import ModelError, Network, find_problems, format_of, load, naming, require_sound
from atrous.schema.edits import SetInputShapes

EXAMPLES = """
  atrous convert model.armnn model.onnx
  atrous convert model.tflite model.armnn --release 20.08
  atrous convert model.onnx model.tflite --input-shape 1,3,320,320 --input cat.png
  atrous convert model.onnx model_data.cc --backend ethos-u --device u55-128
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "out", type=Path, metavar="OUT", help="its suffix picks the format; .c, .cc or .h a C array"
    )
    options.add_release(parser)
    parser.add_argument(
        "--backend",
        choices=[name for name, each in BACKENDS.items() if not each.runs],
        help="write TFLite for a microcontroller; for ethos-u, compiled by Vela",
    )
    parser.add_argument("--device", help="the Ethos-U, such as u55-128")
    options.add_vela(parser)
    options.add_input_shape(parser)
    options.add_input(parser)
    parser.add_argument(
        "--no-verify", action="store_true", help="read the written file back, but do not run it"
    )


def run(arguments: argparse.Namespace) -> int:
    write = _exporter(arguments)  # before the wait for a large model
    network = load(arguments.model, arguments.signature)
    print_notes(network.source.notes if network.source else ())
    with naming(arguments.model):
        if arguments.input_shape:
            network = _resized(network, arguments.input_shape)
        network.require_valid()
    inputs = options.given_inputs(network, arguments) if arguments.input else None
    with progress_bar() as progress:
        report = write(
            network, arguments.out, inputs=inputs, verify=not arguments.no_verify, progress=progress
        )
    for line in report.lines():
        print_line(line)
    return 0


def _exporter(arguments: argparse.Namespace) -> Callable[..., ExportReport]:
    backend, vela = arguments.backend or RunConfig.backend, options.vela(arguments)
    if arguments.device and not BACKENDS[backend].uses_vela:
        raise ModelError("--device needs --backend ethos-u")
    if not arguments.backend and arguments.out.suffix.lower() not in C_SUFFIXES:
        format_of(arguments.out)
        return partial(export, release=arguments.release)
    if arguments.release:
        raise ModelError("only an .armnn file is written for a release")
    return partial(export_firmware, config=RunConfig(backend, device=arguments.device, vela=vela))


def _resized(network: Network, shapes: list[str]) -> Network:
    network = SetInputShapes(shapes).apply(network)
    try:
        require_sound(network)
    except ModelError as error:
        if all(each.fix or each.warning for each in find_problems(network)):
            error.reason += "; `atrous edit` with --fix mends that, and converts"
        raise
    return network
