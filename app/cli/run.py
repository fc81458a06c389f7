"""``atrous run``"""

import argparse
from pathlib import Path

from atrous.app.cli import options
from atrous.app.cli.output import print_table
from atrous.engine import Session, write_outputs
from atrous.schema import format_shape, load, naming

EXAMPLES = """
  atrous run model.armnn --input in.npz -o out.npz
  atrous run model.onnx --input cat.png --normalise imagenet -o out.npz --threads 2
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_input(parser, required=True)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT.npz", help="keyed by binding id"
    )
    options.add_backend(parser)


def run(arguments: argparse.Namespace) -> int:
    network = load(arguments.model, arguments.signature)
    with naming(arguments.model):
        network.require_valid()
    inputs = options.given_inputs(network, arguments)
    with naming(arguments.model):
        session = Session(network, arguments.backend, arguments.threads, device=arguments.device)
        outputs = session.run(inputs)
    write_outputs(network, outputs, arguments.output)
    results = zip(network.outputs, outputs, strict=True)
    rows = (
        [each.binding_id, each.name, format_shape(a.shape), a.dtype.name] for each, a in results
    )
    print_table(("Key", "Output", "Shape", "Type"), rows)
    return 0
