"""``atrous run``"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from atrous.app.cli import options
from atrous.app.cli.output import print_table
from atrous.engine import Session
from atrous.schema import load
from atrous.schema.files import replacing
from atrous.schema.formats import naming
from atrous.schema.tensors import format_shape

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
    network = load(arguments.model)
    with naming(arguments.model):
        network.require_valid()
    inputs = options.given_inputs(network, arguments)
    with naming(arguments.model):
        session = Session(network, arguments.backend, arguments.threads, device=arguments.device)
        results = list(zip(network.outputs, session.run(inputs), strict=True))
    arrays: dict[str, Any] = {str(binding.binding_id): array for binding, array in results}
    with replacing(arguments.output) as staged, staged.open("wb") as file:
        np.savez(file, **arrays)
    rows = (
        [each.binding_id, each.name, format_shape(a.shape), a.dtype.name] for each, a in results
    )
    print_table(("Key", "Output", "Shape", "Type"), rows)
    return 0
