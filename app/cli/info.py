"""``atrous info``: list a model's layers."""

import argparse
from typing import Any

from atrous.app.cli import options
from atrous.app.cli.output import json_value, print_json, print_line, print_notes, print_table
from atrous.schema import (
    Binding,
    Block,
    LayerSummary,
    Network,
    find_blocks,
    find_problems,
    format_of,
    format_shape,
    list_layers,
    load,
    total_macs,
    weight_bytes,
)

EXAMPLES = """
  atrous info model.tflite
  atrous info model.armnn --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    network = load(arguments.model, arguments.signature)
    assert network.source
    macs = total_macs(network)
    problems = [network.describe(each) for each in find_problems(network)]
    if arguments.json:
        print_json(
            {
                "format": format_of(arguments.model),
                "generation": network.source.generation,
                "inputs": list(map(_binding, network.inputs)),
                "outputs": list(map(_binding, network.outputs)),
                "macs": macs,
                "weight_bytes": weight_bytes(network),
                "layers": list(map(_layer, list_layers(network))),
                "blocks": [_block(network, each) for each in find_blocks(network)],
                "problems": problems,
                "notes": network.source.notes,
                "signatures": network.source.signatures,
            }
        )
        return 0
    print_line(f"{arguments.model}: {network.source.generation}")
    print_line(
        f"{len(network.listed)} layers, {macs:,} MACs, {weight_bytes(network):,} bytes of weights"
    )
    print_line()
    rows = map(_row, list_layers(network))
    print_table(("@", "Type", "Output", "MACs", "Parameters", "Name"), rows, numeric=("@", "MACs"))
    print_notes([*network.source.notes, *problems])
    return 0


def _row(layer: LayerSummary) -> list[object]:
    kernel = [format_shape(layer.kernel)] if layer.kernel else []
    macs = f"{layer.macs:,}" if layer.macs else ""
    settings = " ".join([*kernel, *layer.settings])
    return [layer.position, layer.type, layer.output or "?", macs, settings, layer.name]


def _layer(layer: LayerSummary) -> dict[str, Any]:
    return {
        "position": layer.position,
        "name": layer.name,
        "type": layer.type,
        "shape": layer.output and layer.output.shape,
        "dtype": layer.output and layer.output.dtype.name,
        "macs": layer.macs,
        "params": {name: json_value(value) for name, value in layer.params.items()},
        "inputs": layer.inputs,
    }


def _block(network: Network, block: Block) -> dict[str, Any]:
    return {
        "name": block.name,
        "positions": [network.positions[layer] for layer in block.layers],
        "kind": block.kind,
        "parent": block.parent,
    }


def _binding(binding: Binding) -> dict[str, Any]:
    return {
        "name": binding.name,
        "binding_id": binding.binding_id,
        "shape": binding.shape,
        "symbols": binding.shape and [getattr(size, "name", None) for size in binding.shape],
        "dtype": None if binding.dtype is None else binding.dtype.name,
        "scale": binding.scale,
        "zero_point": binding.zero_point,
    }
