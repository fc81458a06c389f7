"""Layers of several nodes that are one layer in the vocabulary."""

import math
from dataclasses import dataclass, field, replace

from atrous.schema.formats.onnx.origin import Group
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import ExpandDims, Reshaping
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import FLOAT32, TensorInfo

# Layers that runtimes compute on quantized tensors, besides those that only move data.
_QUANTIZABLE = (
    Activation, BatchMatMul, Concat, Convolution, ElementwiseBinary, FullyConnected,
    Pad, Pooling, Prelu, Reducing, Resize, Softmax,
)  # fmt: skip


@dataclass
class Fusion:
    builder: Builder
    infos: dict[Port, TensorInfo]
    groups: dict[LayerId, Group]
    moved: dict[Port, Port] = field(default_factory=dict)  # from layers that are gone

    def run(self) -> None:
        fusions = {
            ElementwiseUnary: self._take_gelu,
            FullyConnected: self._take_bias,
            Quantize: self._take_quantization,
        }
        for kind, fuse in fusions.items():
            for layer in list(self.builder.layers.values()):
                if type(layer.op) is kind:
                    fuse(self.builder[layer.id])

    def _take_gelu(self, erf: Layer) -> None:
        """``x * (erf(x / √2) + 1) / 2``, which is how opsets before 20 have it."""
        scaling = self.builder[erf.inputs[0].layer] if erf.inputs[0] else erf
        if erf.op != ElementwiseUnary(Unary.ERF) or self._only_reader(scaling) is not erf:
            return
        x = self._beside(scaling, Binary.DIV, 2**0.5) or self._beside(scaling, Binary.MUL, 0.5**0.5)
        shift = self._only_reader(erf)
        if not x or not shift or not self._beside(shift, Binary.ADD, 1):
            return
        if products := self._halved_product(shift, x):
            spare, last = products
            self.builder.update(last.id, op=Activation(Function.GELU), inputs=(x,))
            for layer in (spare, shift, erf, scaling):
                self._merge(last.id, layer.id)
                self.builder.remove(layer.id)
                self.moved[layer.port()] = last.port()

    def _halved_product(self, factor: Layer, x: Port) -> tuple[Layer, Layer] | None:
        """The two multiplications of ``factor * x * 0.5``, however they are bracketed."""
        first = self._only_reader(factor)
        if not first or not self._multiplies(first, factor.port()):
            return None
        other = first.inputs[first.inputs[0] == factor.port()]
        before, after = self.builder[other.layer] if other else first, self._only_reader(first)
        if self._beside(before, Binary.MUL, 0.5) == x and self._only_reader(before) is first:
            return before, first
        if after and other == x and self._beside(after, Binary.MUL, 0.5):
            return first, after
        if after and self._beside(first, Binary.MUL, 0.5) and self._multiplies(after, x):
            return first, after
        return None

    def _only_reader(self, layer: Layer) -> Layer | None:
        uses = self.builder.uses(layer.port())
        return self.builder[uses[0].layer] if len(uses) == 1 else None

    def _multiplies(self, layer: Layer, x: Port) -> bool:
        return layer.op == ElementwiseBinary(Binary.MUL) and x in layer.inputs

    def _beside(self, layer: Layer, operation: Binary, number: float) -> Port | None:
        """The other operand, if the layer is this operation with this scalar."""
        for slot in (1,) if operation is Binary.DIV else (1, 0):
            port = layer.input(slot) if layer.op == ElementwiseBinary(operation) else None
            op = self.builder[port.layer].op if port else None
            scalar = isinstance(op, Constant) and op.value.shape == () and op.value.dtype == FLOAT32
            if scalar and math.isclose(op.value, number, rel_tol=1e-6):  # type: ignore[union-attr]
                return layer.input(1 - slot)
        return None

    def _take_bias(self, dense: Layer) -> None:
        uses, product = self.builder.uses(dense.port()), self.infos.get(dense.port())
        if len(uses) != 1 or dense.input(2) or not product:
            return
        addition = self.builder[uses[0].layer]
        if addition.op != ElementwiseBinary(Binary.ADD):
            return
        bias = addition.inputs[1 - uses[0].slot]
        if bias and self._is_constant(bias) and self.infos[bias].shape == product.shape[-1:]:
            self.builder.update(dense.id, inputs=(*dense.inputs, bias), outputs=addition.outputs)
            self._absorb(addition, dense.port())

    def _take_quantization(self, quantize: Layer) -> None:
        """DequantizeLinear, a layer, clamps and QuantizeLinear become quantized layers.

        Quantizing before a clamp as well as after it changes nothing, since both keep the order.
        """
        (result,), (port,) = quantize.outputs, quantize.inputs
        chain: list[Layer] = []
        while port and len(self.builder.uses(port)) == 1 and self._is_float32(port):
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
            shape = self.infos[layer.port()].shape
            self.infos[layer.port()] = TensorInfo(
                shape, result.dtype or FLOAT32, result.quantization
            )
        self._absorb(quantize, chain[0].port())

    def _reads_quantized(self, layer: Layer, result: Tensor) -> bool:
        op, quantization = layer.op, result.quantization
        if len(layer.outputs) != 1 or quantization is None or quantization.axis is not None:
            return False
        if not isinstance(op, _QUANTIZABLE) and not op.moves_data:
            return False
        for index, port in enumerate(layer.inputs):
            slot = op.slot(index)
            if port is None or slot.role is Role.DYNAMIC or slot.name in ("bias", "indices"):
                continue
            dequantizer = self._dequantizer(layer, port)
            stored = dequantizer and dequantizer.inputs[0] and self.infos.get(dequantizer.inputs[0])
            if not stored or not stored.quantization:
                return False
            if stored.quantization.axis is not None and slot.role is not Role.WEIGHT:
                return False
            same = (stored.dtype, stored.quantization) == (result.dtype, quantization)
            if not same and not isinstance(op, _QUANTIZABLE):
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
            if not self.builder.uses(dequantizer.port()):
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

    def _is_constant(self, port: Port) -> bool:
        layer = self.builder[port.layer]
        source = layer.input(0) if isinstance(layer.op, Dequantize) else port
        return source is not None and isinstance(self.builder[source.layer].op, Constant)

    def _is_float32(self, port: Port) -> bool:
        return (
            port in self.infos and self.infos[port].dtype == FLOAT32 and port.layer in self.groups
        )
