"""``atrous info``"""

import argparse
import math
from typing import Any

from atrous.app.cli import options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table
from atrous.schema import load
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.diagnosis import find_problems
from atrous.schema.formats import format_of
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.tensors import TensorInfo, format_shape, symbol_names

EXAMPLES = """
  atrous info model.tflite
  atrous info model.armnn --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    network = load(arguments.model)
    assert network.source
    macs = sum(each.macs for each in network.analysis.resolved.values())
    problems = [f"{network.label(each.layer)}: {each.message}" for each in find_problems(network)]
    if arguments.json:
        print_json(
            {
                "format": format_of(arguments.model),
                "generation": network.source.generation,
                "inputs": list(map(_binding, network.inputs)),
                "outputs": list(map(_binding, network.outputs)),
                "macs": macs,
                "weight_bytes": weight_bytes(network),
                "layers": [_layer(network, layer) for layer in network.listed],
                "problems": problems,
                "notes": network.source.notes,
            }
        )
        return 0
    print_line(f"{arguments.model}: {network.source.generation}")
    print_line(
        f"{len(network.listed)} layers, {macs:,} MACs, {weight_bytes(network):,} bytes of weights"
    )
    print_line()
    rows = (_row(network, layer) for layer in network.listed)
    print_table(("@", "Type", "Output", "MACs", "Parameters", "Name"), rows, numeric=("@", "MACs"))
    print_notes([*network.source.notes, *problems])
    return 0


def _result(network: Network, layer: Layer) -> TensorInfo | None:
    return network.info(layer.port() if layer.outputs else layer.input(0))


def _row(network: Network, layer: Layer) -> list[object]:
    resolved = network.analysis.resolved.get(layer.id)
    settings = [
        f"{name}={format_value(getattr(layer.op, name))}"
        for name, parameter in parameters_of(type(layer.op)).items()
        if getattr(layer.op, name) != parameter.default and (name != "shape" or layer.inputs)
    ]
    if kernel := _kernel(network, layer):
        settings.insert(0, format_shape(kernel))
    macs = f"{resolved.macs:,}" if resolved and resolved.macs else ""
    result = _result(network, layer) or "?"
    return [
        network.positions[layer.id],
        layer.op.type_name,
        result,
        macs,
        " ".join(settings),
        layer.name,
    ]


def _kernel(network: Network, layer: Layer) -> tuple[int, ...] | None:
    resolved = network.analysis.resolved.get(layer.id)
    if resolved and isinstance(resolved.op, Sliding):
        return resolved.op.window(*(info.shape for info in resolved.inputs[:2] if info)).kernel
    return None


def _layer(network: Network, layer: Layer) -> dict[str, Any]:
    """Parameters are the numbers in force, where a name or another layer supplies them."""
    resolved, result = network.analysis.resolved.get(layer.id), _result(network, layer)
    op = resolved.op if resolved else layer.op
    params = {name: _plain(getattr(op, name)) for name in parameters_of(type(op))}
    if isinstance(layer.op, Sliding):
        is_named = isinstance(layer.op.padding, NamedPadding)
        params["padding_name"] = layer.op.padding if is_named else None
        params["kernel"] = _kernel(network, layer)
    return {
        "position": network.positions[layer.id],
        "name": layer.name,
        "type": op.type_name,
        "shape": result and result.shape,
        "dtype": result and result.dtype.name,
        "macs": resolved.macs if resolved else 0,
        "params": params,
        "inputs": [
            network.positions[port.layer]
            for port in layer.inputs
            if port and port.layer in network.positions
        ],
    }


def _plain(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _binding(binding: Binding) -> dict[str, Any]:
    return {
        "name": binding.name,
        "binding_id": binding.binding_id,
        "shape": binding.shape,
        "symbols": None if binding.shape is None else symbol_names(binding.shape),
        "dtype": None if binding.dtype is None else binding.dtype.name,
        "scale": binding.scale,
        "zero_point": binding.zero_point,
    }
