"""Taking a quantized or float16 network back to float32."""

import math
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names, only_reader, real_values
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.conversion import Cast, Conversion
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.decompose.types import depends_on_storage, is_encoded
from atrous.schema.tensors import FLOAT32, TensorInfo


def dequantize(network: Network) -> Network:
    """The network in float32, its inputs and outputs included; the same object if it is already.

    Converters drop a ReLU whose work the range of a tensor does. Such a ReLU comes back.
    """
    network.require_valid()
    encoded = {port for port, info in network.analysis.tensors.items() if is_encoded(info)}
    if not encoded:
        return network
    builder = Builder(network)
    for layer in network.order:
        if not encoded.isdisjoint((*layer.inputs, *layer.ports)):
            _to_float(network, builder, layer)
    names = Names(network.order)
    for port, clamp in _implied_clamps(network).items():
        name = names.fresh(f"{network[port.layer].name or 'layer'}/relu")
        builder.redirect(port, builder.add(clamp, port, name=name))
    for layer in network.order:
        infos = [network.info(port) for port in (*layer.inputs, *layer.ports)]
        converts = isinstance(layer.op, Conversion) and all(map(_is_real, infos))
        if converts and any(info and is_encoded(info) for info in infos):
            builder.redirect(layer.port(), builder[layer.id].input(0))
            builder.remove(layer.id)
    return builder.finish()


def _is_real(info: TensorInfo | None) -> bool:
    return bool(info and (info.quantization or info.dtype.kind == "f"))


def _to_float(network: Network, builder: Builder, layer: Layer) -> None:
    op = layer.op
    if depends_on_storage(op) or op.category is Category.CONTROL or not network.resolved(layer.id):
        raise network.error(layer.id, "it is quantized, and cannot be taken to float")
    if isinstance(op, Constant):
        op = replace(op, value=real_values(network, layer.port()))
    elif isinstance(op, Conversion) and not _is_real(network.info(layer.input(0))):
        op = Cast()
    declared = FLOAT32 if op.scale_rule is ScaleRule.DECLARED else None

    def in_float(port: Port, tensor: Tensor) -> Tensor:
        is_coded = is_encoded(network.analysis.tensors[port])
        return replace(tensor, dtype=declared, quantization=None) if is_coded else tensor

    builder.update(layer.id, op=op, outputs=tuple(map(in_float, layer.ports, layer.outputs)))


def _implied_clamps(network: Network) -> dict[Port, Activation]:
    """The tensors whose range starts at 0 although their layer can give less, with that clamp."""
    clamps: dict[Port, Activation] = {}
    positive: set[Port] = set()
    given: set[Port] = set()  # the inputs, moved or converted: their range is a promise
    for layer in network.order:
        op, sources = layer.op, [p for p in layer.inputs if p and _is_real(network.info(p))]
        copies = op.moves_data or op.category is Category.CONVERSION
        if isinstance(op, Input) or (copies and given.issuperset(sources)):
            given.update(layer.ports)
        if _is_never_negative(network, layer, positive.issuperset(sources)):
            positive.update(layer.ports)
        for port in set(layer.ports) - positive:
            info, reader = network.info(port), only_reader(network, port)
            if not (info and (scales := info.quantization)) or isinstance(op, Constant):
                continue
            limits = np.iinfo(info.dtype)
            if set(scales.zero_points) != {limits.min}:
                continue
            positive.add(port)
            if port not in given and not (reader and _floor(reader) >= 0):
                is_six = abs(scales.scale * (limits.max - limits.min) - 6) < scales.scale / 2
                clamps[port] = Activation(Function.BOUNDED_RELU, 6, 0) if is_six else Activation()
    return clamps


def _floor(layer: Layer) -> float:
    """The bound to which a layer clamps from below."""
    clamp = layer.op.clamp if isinstance(layer.op, Activation) else None
    return clamp[0] if clamp else -math.inf


def _is_never_negative(network: Network, layer: Layer, inputs_are_not: bool) -> bool:
    op = layer.op
    if isinstance(op, Constant):
        return bool(real_values(network, layer.port()).min(initial=0) >= 0)
    if _floor(layer) >= 0 or (op.fixed_range and op.fixed_range[0] >= 0):
        return True
    if isinstance(op, ElementwiseBinary):
        return inputs_are_not and op.operation is not Binary.SUB
    keeps_sign = isinstance(op, Weighted | Reducing | Conversion) or op.scale_rule is ScaleRule.KEPT
    return inputs_are_not and keeps_sign
