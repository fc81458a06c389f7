"""Quirks: what LiteRT gets wrong or cannot load, though the format can hold it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from atrous.schema.formats.tflite.origin import OperatorOrigin
from atrous.schema.formats.tflite.records import OPERATOR_NAMES
from atrous.schema.formats.tflite.type_rules import has_16_bit_offset
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.shapes import Fill, Rank, Shape
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import FLOAT32, INT16, Quantization, TensorInfo

_REGISTERED_CUSTOM = ("AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess")


def empty_slice(rw: Rewriter[StridedSlice]) -> Port | None:
    """A slice that ends at 0 -> one with a stride of 2 there, which is as empty.

    XNNPACK takes such an end for the end of the axis, but leaves strides to LiteRT's own kernel.
    """
    op = rw.op
    if set(op.stride) != {1} or ports_in(rw.layer, Role.DYNAMIC):
        return None
    masked = op.end_mask | op.shrink_axis_mask
    stride = tuple(1 + (end == 0 and not masked >> at & 1) for at, end in enumerate(op.end))
    return None if stride == op.stride else rw.clone_with(stride=stride)


def empty_constants(rw: Rewriter[Operation]) -> Result | None:
    """A layer that reads empty constants -> the same, reading empty Fills.

    Such a constant has no buffer, and XNNPACK crashes on it.
    """
    inputs = list(rw.layer.inputs)
    for slot, (port, info) in enumerate(zip(inputs, rw.inputs, strict=False)):
        if port and info and not info.size and isinstance(rw.builder[port.layer].op, Constant):
            inputs[slot] = rw.add(Fill(info.shape), like=info)
    return rw.update(inputs=tuple(inputs)) if rw.added else None


def remove_16_bit_zero_points(legalization: Legalization, kept: Collection[LayerId]) -> None:
    """Store each 16-bit tensor as int16 with zero point 0, the only kind that LiteRT takes.

    The type rules have put such tensors between conversions. Adding the offset to the real numbers
    before, and taking it off after, keeps the rounding and the saturation as they were.
    """
    network = legalization.network
    shifted = {p: info for p, info in network.analysis.tensors.items() if has_16_bit_offset(info)}
    if not shifted:
        return
    builder = Builder(network)
    for port, info in shifted.items():
        producer, readers = network[port.layer], [network[u.layer] for u in network.readers(port)]
        if any(each.id in kept or isinstance(each.op, Opaque) for each in (producer, *readers)):
            continue
        ends = [each for each in (producer, *readers) if isinstance(each.op, Input | Output)]
        if not _is_between_conversions(producer, readers) or (ends and info.dtype != INT16):
            reason = f"LiteRT takes 16-bit tensors only as int16 with zero point 0, not {info}"
            legalization.refuse(producer.id, reason)
            continue
        _remove_zero_point(builder, port, info)
        legalization.notes += [
            f"The integers of {legalization.label(end.id)} are unchanged, but the file gives their "
            f"zero point as 0, not {info.quantization and info.quantization.zero_point}: "
            "LiteRT takes no other for int16."
            for end in ends
        ]
    legalization.network = builder.finish()


def _is_between_conversions(producer: Layer, readers: list[Layer]) -> bool:
    quantization = producer.outputs[0].quantization
    return (
        isinstance(producer.op, Input | Quantize)
        and bool(quantization and quantization.axis is None)
        and all(isinstance(each.op, Dequantize | Output | Shape | Rank) for each in readers)
    )


def _remove_zero_point(builder: Builder, port: Port, info: TensorInfo) -> None:
    assert info.quantization
    scale, producer = info.quantization.scale, builder[port.layer]
    middle = 0 if info.dtype == INT16 else 2**15
    offset = np.array((info.quantization.zero_point - middle) * scale, FLOAT32)
    tensor = replace(producer.outputs[0], dtype=INT16, quantization=Quantization.per_tensor(scale))
    builder.update(producer.id, outputs=(tensor,))
    if producer.inputs:
        name, at = f"{producer.name}/offset", producer.id
        amount = builder.constant(offset, name=name, before=at)
        raised = builder.add(ElementwiseBinary(), producer.input(0), amount, name=name, before=at)
        builder.update(at, inputs=(raised,))
    for reader in [builder[use.layer] for use in builder.readers(port)]:
        if isinstance(reader.op, Dequantize):
            name, at = f"{reader.name}/offset", reader.id
            real = builder.add(reader.op, port, name=name, tensor=Tensor("", FLOAT32), before=at)
            amount = builder.constant(-offset, name=name, before=at)
            builder.update(at, op=ElementwiseBinary(), inputs=(real, amount))


def warn_of_load_failures(legalization: Legalization, kept: Collection[LayerId]) -> None:
    """Warn of the operators that are saved as they were read, and that LiteRT would not load."""
    network = legalization.network
    for layer in network.order:
        origin = layer.origin
        if not isinstance(origin, OperatorOrigin):
            continue
        infos = map(network.info, (*layer.inputs, *layer.ports))
        if origin.code.customCode:
            if origin.name not in _REGISTERED_CUSTOM:
                reason = f"the custom operator '{origin.name}' needs its own delegate or kernel"
                legalization.warn(layer.id, reason)
        elif origin.name not in OPERATOR_NAMES.values():
            legalization.warn(layer.id, f"{origin.name} is newer than the installed release")
        elif (
            layer.id in kept
            and not layer.op.moves_data
            and any(info and has_16_bit_offset(info) for info in infos)
        ):
            legalization.warn(layer.id, "it takes int16 tensors only with zero point 0")
