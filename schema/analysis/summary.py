"""A network's totals, and its layers as plain facts."""

from collections.abc import Mapping
from dataclasses import dataclass

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.tensors import Dimensions, TensorInfo


@dataclass(frozen=True)
class LayerSummary:
    """One row of a network's list of layers."""

    id: LayerId
    position: int  # the N of @N
    name: str
    type: str
    output: TensorInfo | None  # its first; None if a problem leaves it unknown
    macs: int
    kernel: Dimensions | None  # of a convolution or a pool
    params: Mapping[str, object]  # the values in force, also where a rule or a layer supplies them
    settings: tuple[str, ...]  # those that are not at their defaults, such as "stride=2,2"
    inputs: tuple[int, ...]  # the positions of the listed layers that it reads


def list_layers(network: Network) -> list[LayerSummary]:
    """The layers in execution order, without the constants that only hold weights."""
    return [_summary(network, layer) for layer in network.listed]


def total_macs(network: Network) -> int:
    """The multiply-accumulates of one run."""
    return sum(resolved.macs for resolved in network.analysis.resolved.values())


def weight_bytes(network: Network) -> int:
    """The size of all constants, as they are stored."""
    ops = (layer.op for layer in network.layers.values())
    return sum(op.value.nbytes for op in ops if isinstance(op, Constant))


def layer_title(network: Network, layer_id: LayerId) -> str:
    """A layer's name or, if it has none, its type and position."""
    layer, position = network[layer_id], network.positions.get(layer_id)
    return layer.name or layer.op.type_name + ("" if position is None else f" @{position}")


def _summary(network: Network, layer: Layer) -> LayerSummary:
    resolved = network.analysis.resolved.get(layer.id)
    op = resolved.op if resolved else layer.op
    params = {name: getattr(op, name) for name in parameters_of(type(op))}
    kernel = None
    if resolved and isinstance(op, Sliding):
        kernel = op.window(*(info.shape for info in resolved.inputs[:2] if info)).kernel
    if isinstance(layer.op, Sliding):
        padding = layer.op.padding
        params["padding_name"] = padding if isinstance(padding, NamedPadding) else None
        params["kernel"] = kernel
    settings = (
        f"{name}={format_value(getattr(layer.op, name))}"
        for name, parameter in parameters_of(type(layer.op)).items()
        if getattr(layer.op, name) != parameter.default and (name != "shape" or layer.inputs)
    )
    sources = (port.layer for port in layer.inputs if port and port.layer in network.positions)
    return LayerSummary(
        layer.id,
        network.positions[layer.id],
        layer.name,
        op.type_name,
        network.info(layer.port() if layer.outputs else layer.input(0)),
        resolved.macs if resolved else 0,
        kernel,
        params,
        tuple(settings),
        tuple(network.positions[source] for source in sources),
    )
