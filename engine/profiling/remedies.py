"""The edit that is likely to bring a fallback onto the device, where there is one."""

from atrous.engine.timings.profile import Fallback, Profile
from atrous.schema.edits import Command, QuantizeNetwork, Replace, SetIoType
from atrous.schema.edits.references import reference
from atrous.schema.edits.replacement import replaceable
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.traits import Category
from atrous.schema.tensors import FLOAT16, FLOAT32, UINT8


def suggest_fix(profile: Profile, fallback: Fallback) -> Command | None:
    """An edit for one of a profile's fallbacks. It changes values, and one may need samples."""
    network, layer = profile.network, profile.network[fallback.layer]
    if isinstance(layer.op, Quantize | Dequantize) and _is_at_an_end(network, layer):
        return SetIoType("int8")
    types = {info.dtype for info in map(network.info, (layer.input(0), *layer.ports)) if info}
    # An NPU takes only integers. tflite-micro takes float32, but neither float16 nor uint8.
    wrong_types = {FLOAT16, FLOAT32} if profile.runnable else {FLOAT16, UINT8}
    if types & wrong_types and (layer.op.quantizable or isinstance(layer.op, Dequantize)):
        return QuantizeNetwork("int8")
    is_clamp = isinstance(layer.op, Activation) and layer.op.clamp
    if layer.op.category is Category.ACTIVATION and not is_clamp:
        for match in replaceable(network, [layer.id]):
            return Replace(match.names[0], "ReLu", (reference(network, layer.id),))
    return None


def _is_at_an_end(network: Network, layer: Layer) -> bool:
    sources = [port.layer for port in layer.inputs if port]
    readers = [use.layer for use in network.readers(layer.port())]
    return any(isinstance(network[each].op, Input | Output) for each in (*sources, *readers))
