"""Making, exporting and importing weights."""

import base64
import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from atrous.schema.edits.references import slot_index
from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replacing
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use
from atrous.schema.ir.lineage import edit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, real_values, stored_constant
from atrous.schema.layers.boundary import Constant
from atrous.schema.passes.quantization import rescale_bias, stored_weights
from atrous.schema.tensors import Array, Quantization, TensorInfo, format_shape


def weight_slots(network: Network, layer_id: LayerId) -> dict[str, Port]:
    """A layer's constant inputs, by the name of their slot. A Constant has its own ``value``."""
    layer = network[layer_id]
    if isinstance(layer.op, Constant):
        return {"value": layer.port()}
    return {
        str(slot) if layer.op.variadic else layer.op.slot(slot).name: port
        for slot, port in enumerate(layer.inputs)
        if port and stored_constant(network, port)
    }


def export_weights(
    network: Network, layer_id: LayerId, slot: str, path: str | os.PathLike[str], real: bool = False
) -> None:
    """Write an ``.npy`` file of the stored values, or with ``real`` the dequantized ones."""
    port, constant = _find(network, layer_id, slot)
    value = real_values(network, port) if real else constant_info(constant).value
    with replacing(Path(path)) as staged:
        staged.write_bytes(_format_npy(np.asarray(value)))


def read_array(path: str | os.PathLike[str]) -> Array:
    with naming(path):
        try:
            return _parse_npy(Path(path).read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error


@edit
def import_weights(network: Network, layer_id: LayerId, slot: str, array: Array) -> Network:
    """Replace a layer's weights; other layers that share them keep the old ones.

    Values of the stored type are taken as they are. Floats for quantized weights are quantized.
    """
    _, constant = _find(network, layer_id, slot)
    old, layer = constant_info(constant), network[layer_id]
    try:
        value, quantization = _as_stored(array, old, f"its {slot}")
    except ModelError as error:
        raise network.error(layer_id, error.reason) from None
    builder = Builder(network)
    tensor = replace(constant.outputs[0], dtype=value.dtype, quantization=quantization)
    if constant is layer:
        builder.update(layer_id, op=Constant(value), outputs=(tensor,))
    else:
        _replace_input(builder, Use(layer_id, slot_index(network, layer, slot)), value, tensor)
    result = builder.finish()
    if layer_id in network.analysis.resolved and layer_id not in result.analysis.resolved:
        raise network.error(
            layer_id,
            f"an array of {format_shape(array.shape)} does not fit its {slot}, "
            f"which is {format_shape(old.shape)}",
        )
    if x := result.info(layer.input(0)):
        rescale_bias(builder, builder[layer_id], x, result.info(result[layer_id].input(1)))
    return builder.finish()


def encode_array(array: Array) -> str:
    return base64.b64encode(_format_npy(array)).decode()


def decode_array(text: str) -> Array:
    try:
        return _parse_npy(base64.b64decode(text, validate=True))
    except ValueError:
        raise ModelError("its array is damaged") from None


def _format_npy(array: Array) -> memoryview:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getbuffer()


def _parse_npy(data: bytes) -> Array:
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(data))
    except (ValueError, MemoryError, OverflowError):
        raise ModelError("it is no .npy file of numbers, or is cut short") from None
    if array.dtype.kind not in "biuf":
        raise ModelError(f"it holds {array.dtype.name} values, not real numbers")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _find(network: Network, layer_id: LayerId, slot: str) -> tuple[Port, Layer]:
    slots, layer = weight_slots(network, layer_id), network[layer_id]
    if slot.isdecimal() and layer.inputs and not layer.op.variadic:
        slot = layer.op.slot(slot_index(network, layer, slot)).name
    constant = stored_constant(network, slots.get(slot))
    if constant is None:
        known = ", ".join(slots) or "none"
        raise network.error(layer_id, f"it has no constant '{slot}'; it has {known}")
    return slots[slot], constant


def _as_stored(array: Array, old: TensorInfo, what: str) -> tuple[Array, Quantization | None]:
    if not np.isfinite(array).all():
        raise ModelError(f"{what} cannot take values that are infinite or not a number")
    if array.dtype.kind == "f" and old.quantization:
        axis = old.quantization.axis
        if old.dtype.itemsize > 2 and array.shape == old.shape:  # a bias, whose scale is given
            return old.from_real(array), old.quantization
        return stored_weights(array, old.dtype, axis if array.ndim == old.rank else None)
    with np.errstate(all="ignore"):
        value = array.astype(old.dtype)
    if not (np.isfinite(value) if old.dtype.kind == "f" else value == array).all():
        raise ModelError(f"{what} is {old.dtype.name}, which cannot hold these values")
    return value, old.quantization


def _replace_input(builder: Builder, use: Use, value: Array, tensor: Tensor) -> None:
    old = builder[use.layer].inputs[use.slot]
    assert old
    port = builder.add(Constant(value), name=tensor.name, tensor=tensor, before=use.layer)
    if not isinstance((widening := builder[old.layer]).op, Constant):
        tensor = widening.outputs[0]
        port = builder.add(widening.op, port, name=widening.name, tensor=tensor, before=use.layer)
    builder.connect(use, port)
    builder.prune([old])
