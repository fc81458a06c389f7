"""Fusion on import: GELU, a dense layer's bias and QDQ, each several nodes but one layer."""

from dataclasses import dataclass, field, replace

from atrous.schema.formats.onnx.origin import Group
from atrous.schema.formats.onnx.type_rules import has_quantized_kernel
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use
from atrous.schema.ir.queries import stored_constant
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reshaping import ExpandDims, Reshaping
from atrous.schema.passes.patterns import Op, Value
from atrous.schema.tensors import FLOAT32

_X = Value()
_GATE = Op(ElementwiseUnary(Unary.ERF), _X / 2**0.5 | _X * 0.5**0.5) + 1
_GELU = _X * 0.5 * _GATE | _GATE * _X * 0.5 | _GATE * 0.5 * _X

_DENSE, _BIAS = Op(FullyConnected), Value(stored_constant)
_BIASED = _DENSE + _BIAS


@dataclass
class Fusion:
    """Fuses layers in a builder, and merges their groups of nodes to match."""

    builder: Builder
    groups: dict[LayerId, Group]
    moved: dict[Port, Port] = field(default_factory=dict)  # from layers that are gone

    def run(self) -> None:
        for kind, fuse in (
            (ElementwiseBinary, self._take_gelu),
            (ElementwiseBinary, self._take_bias),
            (Quantize, self._take_quantization),
        ):
            for layer in [each for each in self.builder.layers.values() if type(each.op) is kind]:
                fuse(self.builder[layer.id])

    def _take_gelu(self, last: Layer) -> None:
        """x * (erf(x / √2) + 1) / 2 -> Gelu(x), which opsets before 20 lack."""
        if match := _GELU.match(self.builder, last.port(), closed=True):
            self.builder.update(last.id, op=Activation(Function.GELU), inputs=(match.port(_X),))
            for layer in match.layers[1:]:
                self._absorb(layer, last.port())

    def _take_bias(self, addition: Layer) -> None:
        """FullyConnected(x) + bias -> FullyConnected(x, bias)."""
        match = _BIASED.match(self.builder, addition.port(), closed=True)
        if not match or (dense := match.layer(_DENSE)).input(2):
            return
        product = self.builder.info(dense.port())
        if product and match.info(_BIAS).shape == product.shape[-1:]:
            inputs = (*dense.inputs, match.port(_BIAS))
            self.builder.update(dense.id, inputs=inputs, outputs=addition.outputs)
            self._absorb(addition, dense.port())

    def _take_quantization(self, quantize: Layer) -> None:
        """Quantize(clamps(layer(Dequantize(x)))) -> the layer and the clamps, quantized.

        Quantizing before a clamp as well as after it changes nothing, since both keep the order.
        """
        (result,), (port,) = quantize.outputs, quantize.inputs
        chain: list[Layer] = []
        while port and len(self.builder.readers(port)) == 1 and self._is_float32(port):
            chain.append(layer := self.builder[port.layer])
            if self._reads_quantized(layer, result):
                break
            clamps = isinstance(layer.op, Activation) and layer.op.clamp
            port = layer.input(0) if clamps or isinstance(layer.op, Reshaping) else None
        else:
            return
        self._bypass_dequantizers(chain[-1])
        for layer in chain:
            tensor = result if layer is chain[0] else replace(result, name="")
            self.builder.update(layer.id, outputs=(tensor,))
            self._merge(chain[-1].id, layer.id)
        self._absorb(quantize, chain[0].port())

    def _reads_quantized(self, layer: Layer, result: Tensor) -> bool:
        op, quantization = layer.op, result.quantization
        if len(layer.outputs) != 1 or quantization is None or quantization.axis is not None:
            return False
        if not has_quantized_kernel(op) and not op.moves_data:
            return False
        for index, port in enumerate(layer.inputs):
            slot = op.slot(index)
            if port is None or slot.role is Role.DYNAMIC or slot.is_index or slot.name == "bias":
                continue
            dequantizer = self._dequantizer(layer, port)
            stored = dequantizer and self.builder.info(dequantizer.inputs[0])
            if not stored or not stored.quantization:
                return False
            if stored.quantization.axis is not None and slot.role is not Role.WEIGHT:
                return False
            same = (stored.dtype, stored.quantization) == (result.dtype, quantization)
            if not same and not has_quantized_kernel(op):
                return False
        return True

    def _dequantizer(self, reader: Layer, port: Port) -> Layer | None:
        """The Dequantize behind an input, also past the ExpandDims of a 1-D layer."""
        producer = self.builder[port.layer]
        source = producer.input(0) if isinstance(producer.op, ExpandDims) else None
        if source and self.groups.get(producer.id) is self.groups[reader.id]:
            producer = self.builder[source.layer]
        return producer if isinstance(producer.op, Dequantize) else None

    def _bypass_dequantizers(self, layer: Layer) -> None:
        for slot, port in enumerate(layer.inputs):
            dequantizer = port and self._dequantizer(layer, port)
            if not port or not dequantizer or not (stored := dequantizer.inputs[0]):
                continue
            direct = port.layer == dequantizer.id
            self.builder.connect(Use(layer.id, slot) if direct else Use(port.layer, 0), stored)
            if borrowed := self.groups.get(dequantizer.id):
                self.groups[layer.id].nodes |= borrowed.nodes
            self.moved[dequantizer.port()] = stored
            if not self.builder.readers(dequantizer.port()):
                self.builder.remove(dequantizer.id)

    def _absorb(self, layer: Layer, into: Port) -> None:
        self._merge(into.layer, layer.id)
        self.builder.redirect(layer.port(), into)
        self.builder.remove(layer.id)
        self.moved[layer.port()] = into

    def _merge(self, kept: LayerId, other: LayerId) -> None:
        group, absorbed = self.groups[kept], self.groups[other]
        if group is not absorbed:
            group.nodes |= absorbed.nodes
            group.layers += absorbed.layers
            group.sized |= absorbed.sized
            self.groups.update(dict.fromkeys(absorbed.layers, group))

    def _is_float32(self, port: Port) -> bool:
        info = self.builder.info(port)
        return info is not None and info.dtype == FLOAT32 and port.layer in self.groups
