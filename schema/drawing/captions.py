"""The words on nodes and wires."""

from collections.abc import Iterator
from typing import NamedTuple

from atrous.schema.analysis.structure import variant
from atrous.schema.drawing.diagram import Diagram, Link
from atrous.schema.drawing.drawing import ARROW, Drawing, Point
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.operation import Elementwise, Operation, Role
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reduction import ArgMinMax, Reduce
from atrous.schema.passes.recognize import recognize
from atrous.schema.tensors import Dimensions, format_shape

_TELLING_PARAMETERS = ("axis", "axes", "order", "block")
_MOST_OPERANDS = 4
_ACTIVATIONS = {
    Function.RELU: "ReLU",
    Function.LEAKY_RELU: "Leaky ReLU",
    Function.TANH: "Tanh",
    Function.SOFT_RELU: "Softplus",
    Function.ELU: "ELU",
    Function.HARD_SWISH: "Hard swish",
    Function.HARD_SIGMOID: "Hard sigmoid",
    Function.GELU: "GELU",
    Function.GELU_TANH: "GELU (tanh)",
}
_WITH_VARIANT = {Pooling: "{}Pool", Reduce: "Reduce{}", ArgMinMax: "Arg{}", Elementwise: "{}"}


class Caption(NamedTuple):
    """The texts on a node."""

    title: str
    detail: str
    name: str
    tag: str = ""  # the activation that follows


def title(op: Operation) -> str:
    """What an operation does, in a word: "Add" or "ReLU6", where its type is more general."""
    if isinstance(op, Activation) and op.function is Function.BOUNDED_RELU:
        return f"ReLU{op.a:g}" if op.b == 0 else "Clip"
    if isinstance(op, Activation):
        return _ACTIVATIONS.get(op.function, op.function.value)
    form = next((form for kind, form in _WITH_VARIANT.items() if isinstance(op, kind)), None)
    if form and (chosen := variant(op)):
        return form.format(chosen.value)
    return one_line(op.type_name.replace("Convolution", "Conv").replace("Normalization", "Norm"))


def caption(network: Network, node: LayerId, diagram: Diagram | None = None) -> Caption:
    """The texts on a node of this diagram, or on a layer's own."""
    layer = network[node]
    name = one_line(own_name(layer))
    if diagram and (whole := diagram.composites.get(node)):
        return Caption(str(whole.kind), f"{len(whole.layers)} layers", name)
    details = list(_details(network, layer))
    if not (diagram and diagram.is_merged) and (composite := recognize(network).get(node)):
        details.append(f"in {composite.kind}")
    tag = diagram.tags.get(node) if diagram else None
    activation = str(tag.kind or title(network[tag.layers[0]].op)) if tag else ""
    return Caption(title(layer.op), "  ".join(details), name, activation)


def own_name(layer: Layer) -> str:
    """TFLite joins the names of all that it fused with semicolons. The first is the layer's."""
    return layer.name.partition(";")[0] or layer.name


def one_line(text: str) -> str:
    """Text from a model, without the control characters that would break a label or an SVG."""
    end = text[-300:]
    return end if end.isprintable() else "".join(x if x.isprintable() else "�" for x in end)


def shape_text(network: Network, port: Port) -> str:
    """The shape that is written on a wire."""
    info = network.info(port)
    return format_shape(info.shape) if info else "?"


def shape_anchor(drawing: Drawing, link: Link) -> Point:
    """Where a wire's shape is written: the left end of the text's baseline.

    A layer with several outputs has no room for them all, so theirs go at the wires' other ends.
    """
    siblings, points = drawing.diagram.leaving[link.source], drawing.wire(link).points
    if siblings[0].port != siblings[-1].port or link.port != siblings[0].port:
        return Point(points[-1].x + 7, points[-1].y - ARROW + 2)
    return Point(points[0].x + 7, points[0].y + 12)


def _details(network: Network, layer: Layer) -> Iterator[str]:
    op = layer.op
    if isinstance(op, Sliding):
        yield from _window_details(network, layer, op)
    elif isinstance(op, Input | Constant):
        if info := network.info(layer.port()):
            yield info.dtype.name
    elif isinstance(op, Activation) and op.function is Function.BOUNDED_RELU:
        if op.b != 0:
            yield f"{op.b:g} to {op.a:g}"
    else:
        values = {name: getattr(op, name) for name in parameters_of(type(op))}
        if (chosen := variant(op)) and not isinstance(op, tuple(_WITH_VARIANT)):
            yield str(chosen.value)
        yield from (
            f"{name} {format_value(values[name])}" for name in _TELLING_PARAMETERS if name in values
        )
        yield from _constant_operands(network, layer)


def _constant_operands(network: Network, layer: Layer) -> Iterator[str]:
    """A constant has no node of its own, so its reader shows its value or its shape."""
    for slot, port in enumerate(layer.inputs[:_MOST_OPERANDS]):
        producer, info = network.layers.get(port.layer) if port else None, network.info(port)
        if not (producer and info and isinstance(producer.op, Constant)):
            continue
        if layer.op.slot(slot).role is Role.DATA and not isinstance(layer.op, Output):
            values = producer.op.value
            yield (
                f"{info.to_real(values).item():.4g}"
                if info.size == 1
                else f"[{format_shape(info.shape)}]"
            )
        elif slot == 1 and layer.op.slot(slot).role is Role.WEIGHT:
            yield f"[{format_shape(info.shape)}]"


def _window_details(network: Network, layer: Layer, op: Sliding) -> Iterator[str]:
    x, weights = network.info(layer.input(0)), network.info(layer.input(1))
    if getattr(op, "whole_map", False):
        yield "global"
        return
    # Any tensor can be wired in as weights, and one of another rank has no kernel axes.
    has_kernel = weights.rank == len(op.stride) + 2 if weights else len(op.slots) == 1
    if has_kernel:
        yield format_shape(op.kernel(x.shape if x else (), weights.shape if weights else ()))
    for name, values in (("stride", op.stride), ("dilation", op.dilation)):
        if set(values) != {1}:
            yield f"{name} {_per_axis(values)}"


def _per_axis(values: Dimensions) -> str:
    return str(values[0]) if len(set(values)) == 1 else format_shape(values)
