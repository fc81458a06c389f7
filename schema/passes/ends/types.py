"""The number type of the inputs and outputs."""

from dataclasses import replace

import numpy as np

from atrous.schema.analysis.pixels import WHITE, folded_normalization
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader, same_type
from atrous.schema.layers.conversion import Cast, Conversion, Dequantize, Quantize
from atrous.schema.passes.ends.adapters import add_after, add_before_output, typed
from atrous.schema.passes.quantization import real_range, spanning
from atrous.schema.tensors import FLOAT32, DType, Quantization, TensorInfo


def set_io_type(network: Network, dtype: DType) -> Network:
    """Store the inputs and outputs that hold real numbers in this type.

    An integer type takes its scale from the quantized layers next to it. Without one, an input is
    a ModelError, and an output stays as it is.
    """
    builder = Builder(network)
    for layer in network.input_layers:
        if (info := builder.info(layer.port())) and _is_real(info) and info.dtype != dtype:
            _set_input(network, builder, builder[layer.id], info, dtype)
    for layer in network.output_layers:
        if (info := builder.info(builder[layer.id].input(0))) and _is_real(info):
            _set_output(builder, builder[layer.id], info, dtype)
    return builder.finish() if builder.layers != network.layers else network


def _set_input(
    network: Network, builder: Builder, layer: Layer, old: TensorInfo, dtype: DType
) -> None:
    moves, port = [], layer.port()
    while (reader := only_reader(builder, port)) and _only_moves(builder, reader):
        moves.append(reader)
        port = reader.port()
    readers = [builder[use.layer] for use in builder.readers(port)]
    inner = {each: info for each in readers if (info := _converted(builder, each))}
    if dtype != FLOAT32 and folded_normalization(layer):
        new: TensorInfo | None = TensorInfo((), dtype, spanning(0, WHITE, dtype))
    else:
        new = _in_type([old] if old.quantization else list(inner.values()), dtype)
    if new is None:
        raise network.error(
            layer.id,
            f"no scale is known for it in {dtype.name}: quantize the network first, "
            "or fold its preprocessing so that it takes pixels",
        )
    if len(inner) == len(readers):
        _follow(builder, moves)
        for conversion, result in inner.items():
            _reconvert(builder, conversion, new, result)
    else:
        add_after(builder, layer.port(), _conversion(new, old), like=old)
    builder.update(layer.id, outputs=(typed(layer.outputs[0], new),))


def _set_output(builder: Builder, layer: Layer, old: TensorInfo, dtype: DType) -> None:
    port, moves, is_private = layer.inputs[0], [], True
    while port:
        producer, is_private = builder[port.layer], is_private and len(builder.readers(port)) == 1
        if not _only_moves(builder, producer):
            break
        moves.append(producer)
        port = producer.input(0)
    inner = builder.info(producer.input(0)) if _converted(builder, producer) else None
    bounded = producer.op.fixed_quantization(dtype) if dtype != FLOAT32 else None
    new = _in_type([old if old.quantization or not inner else inner], dtype)
    new = new or (TensorInfo((), dtype, bounded) if bounded else None)
    if new is None or old.dtype == dtype:
        return
    if inner and is_private:
        _follow(builder, moves)
        _reconvert(builder, producer, inner, new)
    else:
        add_before_output(builder, layer, _conversion(old, new), new)


def _is_real(info: TensorInfo | None) -> bool:
    if info and info.quantization:
        return info.quantization.axis is None
    return info is not None and info.dtype.kind == "f"


def _only_moves(builder: Builder, layer: Layer) -> bool:
    """Whether it is a Transpose, Reshape or the like, which works in any type."""
    is_simple = layer.op.moves_data and not layer.op.variadic and len(layer.outputs) == 1
    return is_simple and same_type(builder.info(layer.input(0)), builder.info(layer.port()))


def _converted(builder: Builder, layer: Layer) -> TensorInfo | None:
    """The layer's result, if it only stores real numbers in another type."""
    x, y = builder.info(layer.input(0)), builder.info(Port(layer.id))
    return y if isinstance(layer.op, Conversion) and _is_real(x) and _is_real(y) else None


def _in_type(like: list[TensorInfo], dtype: DType) -> TensorInfo | None:
    """This type, with the widest range of those tensors; None if a range is needed but absent."""
    if dtype == FLOAT32:
        return TensorInfo(())
    ranges = {each: real_range(each) for each in like if each.quantization}
    widest = max(ranges, key=lambda each: ranges[each][1] - ranges[each][0], default=None)
    if widest is None or widest.quantization is None:
        return None
    if widest.dtype.itemsize > dtype.itemsize:
        return TensorInfo((), dtype, spanning(*ranges[widest], dtype))
    steps, shift = widest.quantization, np.iinfo(dtype).min - np.iinfo(widest.dtype).min
    return TensorInfo((), dtype, Quantization.per_tensor(steps.scale, steps.zero_point + shift))


def _conversion(source: TensorInfo, target: TensorInfo) -> Conversion:
    if target.quantization:
        return Quantize()
    return Dequantize() if source.quantization and target.dtype == FLOAT32 else Cast()


def _follow(builder: Builder, layers: list[Layer]) -> None:
    """Let these layers derive their type from their input's."""
    for layer in layers:
        builder.update(layer.id, outputs=(typed(layer.outputs[0], None),))


def _reconvert(builder: Builder, layer: Layer, source: TensorInfo, target: TensorInfo) -> None:
    """Make a conversion go from one type to the other, or drop it if they are the same."""
    if same_type(source, target):
        builder.redirect(layer.port(), builder[layer.id].input(0))
        builder.remove(layer.id)
    else:
        outputs = (typed(layer.outputs[0], target),)
        op = _conversion(source, target)
        builder.put(replace(builder[layer.id], op=op, outputs=outputs, origin=None))
