"""Choosing the type that each layer of a float network will compute in."""

from collections.abc import Callable, Mapping
from enum import StrEnum

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, downstream, only_reader, upstream
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.operation import Role
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantize.weights import has_filters
from atrous.schema.passes.recognize import Kind, recognize
from atrous.schema.tensors import FLOAT32, INT8, INT16, UINT8, DType

# One tensor of 8 bits leaves a part 16 levels if another part's range is so many times as wide.
_WIDEST_RATIO = 16


class Precision(StrEnum):
    """What a network can be quantized to."""

    INT8 = "int8"
    UINT8 = "uint8"  # of the activations; weights are int8, as a scale per channel needs
    INT16X8 = "int16x8"
    WEIGHTS = "weights"  # int8 weights for float layers
    FLOAT16 = "float16"  # likewise

    @classmethod
    def parse(cls, text: str) -> "Precision":
        """The one with this name, in any letter case."""
        try:
            return cls(text.strip().lower())
        except ValueError:
            raise ModelError(f"quantize takes {', '.join(cls)}, not '{text}'") from None

    @property
    def activations(self) -> DType | None:
        """The integer type of the tensors between layers; None if they stay in float."""
        return {"int8": INT8, "uint8": UINT8, "int16x8": INT16}.get(self.value)


def real_inputs(network: Network, layer: Layer) -> dict[int, Port]:
    """By slot, the float tensors that a layer computes with. A weighted layer has just one."""
    ports = layer.inputs[:1] if isinstance(layer.op, Weighted) else layer.inputs
    return {
        slot: port
        for slot, port in enumerate(ports)
        if port
        and layer.op.slot(slot).role is not Role.DYNAMIC
        and (info := network.info(port))
        and info.dtype == FLOAT32
    }


def obstacle(network: Network, layer: Layer) -> str | None:
    """Why a layer that computes with floats cannot be quantized; None if it can."""
    composite = recognize(network).get(layer.id)
    if composite and composite.kind is Kind.LAYER_NORM:
        return "8 bits cannot hold the variance of a layer normalization"
    if isinstance(layer.op, Weighted) and not has_filters(network, layer.id):
        return "computed weights"
    return None if layer.op.quantizable else "no integer kernel"


def computing_layers(network: Network) -> list[Layer]:
    """The layers that compute with floats which depend on the inputs."""
    constant, passive = constant_layers(network), (Category.BOUNDARY, Category.SHAPE)
    return [
        layer
        for layer in network.order
        if layer.id not in constant
        and layer.op.category not in passive
        and real_inputs(network, layer)
    ]


def with_activation(network: Network, layer_id: LayerId) -> tuple[LayerId, ...]:
    """A layer, or all of its activation, and the activation that alone reads its result."""

    def whole(each: LayerId) -> tuple[LayerId, ...]:
        composite = recognize(network).get(each)
        if composite and isinstance(composite.op, Activation):
            return composite.layers
        return (each,) if isinstance(network[each].op, Activation) else ()

    readers = {use.layer for use in network.readers(Port(layer_id))}
    following = whole(next(iter(readers))) if readers else ()
    return whole(layer_id) or (layer_id, *(following if readers <= {*following} else ()))


def assign_types(
    network: Network, default: DType, chosen: Mapping[LayerId, DType]
) -> dict[LayerId, DType]:
    """The integer type of each layer that gets one. ``chosen`` has other types, float32 too."""
    chosen = {
        each: dtype
        for layer_id, dtype in chosen.items()
        for each in with_activation(network, layer_id)
    } | dict(chosen)
    layers = [layer for layer in computing_layers(network) if not obstacle(network, layer)]
    types = {layer.id: chosen.get(layer.id, default) for layer in layers}
    types = {layer_id: dtype for layer_id, dtype in types.items() if dtype != FLOAT32}
    # Between two float layers, rounding just to move or clamp the values would gain nothing.
    idle: dict[LayerId, Layer] = {}
    for layer in layers:
        sources = {port.layer for port in real_inputs(network, layer).values()}
        is_light = layer.op.scale_rule is ScaleRule.KEPT or is_clamp(layer)
        if is_light and all(each not in types or each in idle for each in sources):
            idle[layer.id] = layer
    for layer in reversed(idle.values()):
        if not any(use.layer in types for port in layer.ports for use in network.readers(port)):
            types.pop(layer.id, None)
    return types


def is_clamp(layer: Layer) -> bool:
    """Whether a layer only bounds its input, as a ReLU does."""
    return isinstance(layer.op, Activation) and layer.op.clamp is not None


def head_layers(network: Network) -> set[LayerId]:
    """The layers after the last convolutions and dense layers."""
    weighted = (layer.id for layer in network.order if isinstance(layer.op, Weighted))
    return network.layers.keys() - upstream(network, weighted)


def head_joins(network: Network) -> dict[LayerId, list[Port]]:
    """The layers of the head that put several tensors into one, with those tensors."""
    head = head_layers(network)
    return {
        layer.id: parts
        for layer in computing_layers(network)
        if layer.id in head and layer.op.moves_data
        if len(parts := list(real_inputs(network, layer).values())) > 1
    }


def fragile_head(network: Network, width: Callable[[Port], float]) -> set[LayerId]:
    """The layers of a detector's head that one scale would ruin.

    That is where boxes in pixels join scores, with the arithmetic before and all that follows, and
    what computes with detections or class numbers. ``width`` gives the range of a joined tensor.
    """
    head, roots = head_layers(network), set[LayerId]()
    for join, parts in head_joins(network).items():
        widths = [each for port in parts if (each := _bounded_width(network, port) or width(port))]
        if widths and max(widths) > _WIDEST_RATIO * min(widths):
            roots.add(join)
    arithmetic = set(roots)
    for layer in reversed(network.order):
        readers = {use.layer for port in layer.ports for use in network.readers(port)}
        is_free = layer.id in head and not layer.op.fixed_range
        if is_free and readers and readers <= arithmetic:
            arithmetic.add(layer.id)
    declared = (Category.DETECTION, Category.CONVERSION)
    roots.update(each for each in head if network[each].op.category in declared)
    return downstream(network, roots) | arithmetic


def _bounded_width(network: Network, port: Port) -> float | None:
    """The width of a bounded function's range, however little of it the samples have shown."""
    layer = network[port.layer]
    while layer.op.moves_data and (source := layer.input(0)) and not layer.op.variadic:
        layer = network[source.layer]
    bounds = layer.op.fixed_range
    return bounds[1] - bounds[0] if bounds else None


def follows_alone(network: Network, layer: Layer) -> bool:
    """Whether a layer is the only reader of its first input."""
    source = layer.input(0)
    return source is not None and only_reader(network, source) is layer
