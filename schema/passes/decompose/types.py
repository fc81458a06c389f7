"""Computing a layer in another type than its tensors are stored in."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.conversion import Cast, Conversion, Dequantize, Quantize
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.recurrent import QLstm, QuantizedLstm
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.layers.variables import Stateful
from atrous.schema.passes.rewriter import Result, Rewrite, Rewriter
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, DType, Quantization, TensorInfo

_WORTH_KEEPING_COMPRESSED = 1024  # elements


def numeric_inputs(rw: Rewriter) -> dict[int, TensorInfo]:
    """By slot, the inputs that the layer computes with."""
    return {
        slot: info for slot, info in enumerate(rw.inputs) if info and not rw.op.slot(slot).is_index
    }


def numeric_outputs(rw: Rewriter) -> tuple[TensorInfo, ...]:
    """The outputs that are neither indices nor Booleans."""
    return tuple(info for at, info in enumerate(rw.outputs) if at not in rw.op.index_outputs)


def is_encoded(info: TensorInfo) -> bool:
    """Whether a tensor is quantized or float16, and so not stored as it is computed with."""
    return info.quantization is not None or info.dtype == FLOAT16


def depends_on_storage(op: Operation) -> bool:
    """Whether a layer's tensors must keep their types: it does not work on their real values."""
    return isinstance(op, Opaque | ControlFlow | Stateful | StoredCast | QLstm | QuantizedLstm)


def converted(rw: Rewriter, port: Port, source: TensorInfo, target: TensorInfo) -> Port:
    """The same numbers in the type of ``target``."""
    if (source.dtype, source.quantization) == (target.dtype, target.quantization):
        return port
    if source.value is not None and isinstance(rw.builder[port.layer].op, Constant):
        compact = source.dtype.itemsize <= 2 and source.size >= _WORTH_KEEPING_COMPRESSED
        if not (compact and is_encoded(source) and target.dtype == FLOAT32):
            value = target.from_real(source.to_real(source.value))
            return rw.constant(value, target.quantization)
    if target.quantization:
        return rw.add(Quantize(), port, like=target)
    widens = is_encoded(source) and target.dtype == FLOAT32
    return rw.add(Dequantize() if widens else Cast(), port, like=target)


def in_type(rw: Rewriter, inner: TensorInfo) -> Result:
    """Convert the inputs to the type of ``inner``, compute in it, and convert the results."""
    operands = rw.operands
    for slot, info in numeric_inputs(rw).items():
        operands[slot] = converted(rw, rw.port(slot), info, inner)
    dynamic = rw.layer.inputs[len(operands) :]
    op = rw.edited if any(dynamic) else rw.static_op
    made = [info if at in op.index_outputs else inner for at, info in enumerate(rw.outputs)]
    results = rw.add_several(op, *operands, *dynamic, like=made)
    ports = [converted(rw, *each) for each in zip(results, made, rw.outputs, strict=True)]
    return ports[0] if len(ports) == 1 else ports


def in_float(rw: Rewriter, dtype: DType = FLOAT32) -> Result:
    """The layer computed in floats, between conversions."""
    return in_type(rw, TensorInfo((), dtype))


def computes(rewrite: Rewrite) -> Rewrite:
    """For rewrites into arithmetic, whose steps have no quantization of their own."""

    @functools.wraps(rewrite)
    def on_plain_numbers(rw: Rewriter) -> Result:
        infos = (*numeric_inputs(rw).values(), *rw.outputs)
        return in_float(rw) if any(map(is_encoded, infos)) else rewrite(rw)

    return on_plain_numbers


def computes_fractions(rewrite: Rewrite) -> Rewrite:
    """As ``computes``, for rewrites whose steps would be wrong on plain integers too."""

    @functools.wraps(rewrite)
    def on_floats(rw: Rewriter) -> Result:
        infos = (*numeric_inputs(rw).values(), *rw.outputs)
        return rewrite(rw) if all(info.dtype == FLOAT32 for info in infos) else in_float(rw)

    return on_floats


def absorb_quantization(network: Network) -> Network:
    """Where only a clamp's result is quantized, as QDQ models have it, quantize its input alike."""
    changed = {}
    for layer in network.order:
        uses, info = network.uses.get(layer.port(), ()), network.info(layer.port())
        if len(layer.outputs) != 1 or len(uses) != 1 or not info or info.dtype != FLOAT32:
            continue
        reader = network[uses[0].layer]
        clamps = isinstance(reader.op, Activation) and reader.op.clamp
        source = network.info(layer.input(0))
        if clamps and source and source.quantization and not isinstance(layer.op, Dequantize):
            after = network.info(reader.port())
            if after and after.quantization and after.quantization.axis is None:
                tensor = replace(
                    layer.outputs[0], dtype=after.dtype, quantization=after.quantization
                )
                changed[layer.id] = replace(layer, outputs=(tensor,))
    return network.with_layers(*changed.values()) if changed else network


def to_signed(network: Network) -> Network:
    """Store every quantized uint8 tensor as int8, but for the inputs and outputs themselves."""
    return _with_other_sign(network, _quantized_as(network, UINT8), INT8)


def to_unsigned(network: Network, weights: Collection[Port] = ()) -> Network:
    """Store int8 activations as uint8, but for the inputs and outputs; and these weights too."""
    constant = constant_layers(network)

    def changes(port: Port) -> bool:
        readers = (network[use.layer].op for use in network.readers(port))
        joins = all(op.joins_inputs and not isinstance(op, Conversion) for op in readers)
        return joins or port in weights or port.layer not in constant

    return _with_other_sign(network, list(filter(changes, _quantized_as(network, INT8))), UINT8)


def _quantized_as(network: Network, dtype: DType) -> list[Port]:
    tensors = network.analysis.tensors.items()
    return [port for port, info in tensors if info.dtype == dtype and info.quantization]


def _with_other_sign(network: Network, ports: Sequence[Port], dtype: DType) -> Network:
    builder, shift = Builder(network), 128 if dtype == UINT8 else -128

    def keeps_types(layer_id: LayerId) -> bool:
        op = builder[layer_id].op
        return isinstance(op, Input | Output) or depends_on_storage(op)

    for port in ports:
        info, layer = network.analysis.tensors[port], builder[port.layer]
        assert info.quantization
        shifted = tuple(zero + shift for zero in info.quantization.zero_points)
        quantization: Quantization = replace(info.quantization, zero_points=shifted)
        tensor = replace(layer.outputs[port.output], dtype=dtype, quantization=quantization)
        readers = builder.readers(port)
        ends = [use for use in readers if keeps_types(use.layer)]
        if ends == readers and (keeps_types(layer.id) or isinstance(layer.op, Constant)):
            continue
        if keeps_types(layer.id):
            name = f"{layer.name}/{dtype.name}"
            inner = builder.add(Quantize(), port, name=name, tensor=replace(tensor, name=name))
            for use in set(readers) - set(ends):
                builder.connect(use, inner)
            continue
        outputs = (*layer.outputs[: port.output], tensor, *layer.outputs[port.output + 1 :])
        op = layer.op
        if isinstance(op, Constant):
            op = replace(op, value=np.asarray(op.value.view(UINT8) ^ np.uint8(128)).view(dtype))
        builder.update(layer.id, op=op, outputs=outputs)
        for use in ends:
            back = Tensor("", info.dtype, info.quantization)
            builder.connect(use, builder.add(Quantize(), port, tensor=back, before=use.layer))
    return builder.finish() if ports else network
