"""Weights in a file: the fields that embed them, and the order of their axes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn.operators import LSTM_FLAGS
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.layers.convolution import Convolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import NCHW_TO_NHWC
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.recurrent import GATES, Recurrent
from atrous.schema.tensors import Array, Dimensions, Quantization, TensorInfo, format_shape

_LSTM_FIELDS = {
    **{
        f"{source}_to_{gate}": f"{source}To{gate.title()}Weights"
        for source in ("input", "recurrent", "cell")
        for gate in GATES
    },
    **{f"{gate}_bias": f"{gate}GateBias" for gate in GATES},
    **{f"{gate}_norm": f"{gate}LayerNormWeights" for gate in GATES},
    "cell_bias": "cellBias",
    "projection": "projectionWeights",
    "projection_bias": "projectionBias",
}
_FIELDS = {"bias": "biases", **_LSTM_FIELDS}
_NEVER_EMBED = ("Prelu", "Convolution3d")


def embeddable(op: Operation) -> Mapping[int, str]:
    """By slot, the field of the layer's table that can hold that input."""
    if op.type_name in _NEVER_EMBED:
        return {}
    weights = (each for each in enumerate(op.slots) if each[1].role is Role.WEIGHT)
    return {index: _FIELDS.get(slot.name, slot.name) for index, slot in weights}


def is_enabled(op: Operation, index: int, descriptor: Values) -> bool:
    """Whether the descriptor lets the layer use this slot. Arm NN ignores a tensor otherwise."""
    name = op.slot(index).name
    if not isinstance(op, Recurrent) or not descriptor:
        return name != "bias" or bool(descriptor["biasEnabled"])
    if descriptor["cifgEnabled"] and (
        name.endswith("_to_input") or name in ("input_bias", "input_norm")
    ):
        return False
    marks = ("cell_to_", "projection", "_norm")
    return all(
        descriptor[flag] for flag, mark in zip(LSTM_FLAGS, marks, strict=True) if mark in name
    )


def to_canonical(op: Operation, descriptor: Values) -> Dimensions | None:
    """The transposition that takes the stored weights to ours, unless they are the same."""
    if isinstance(op, Convolution2d | TransposeConvolution2d) and op.layout.channels_first:
        return NCHW_TO_NHWC
    if isinstance(op, FullyConnected) and not descriptor["transposeWeightsMatrix"]:
        return 1, 0
    return None


def transposed(
    value: Array, quantization: Quantization | None, order: Dimensions
) -> tuple[Array, Quantization | None]:
    """Weights and their quantization, with the axes in this order."""
    _require_rank(value, len(order))
    if quantization and quantization.axis in order:
        quantization = quantization.transposed(order)
    return value.transpose(order), quantization


def from_old_depthwise(
    value: Array, quantization: Quantization | None
) -> tuple[Array, Quantization | None]:
    """Our depthwise weights from 20.08's, which say axis 0 but have a scale for each output."""
    _require_rank(value, 4)
    ours = value.transpose(2, 3, 1, 0).reshape(1, *value.shape[2:], -1)
    return ours, _on_axis(quantization, 3)


def to_old_depthwise(info: TensorInfo, channels: int) -> tuple[Array, Quantization | None]:
    """Depthwise weights as 20.08 has them: [multiplier, inputs, height, width]."""
    assert info.value is not None
    split = np.reshape(info.value, (*info.shape[1:3], channels, -1))
    return split.transpose(3, 2, 0, 1), _on_axis(info.quantization, 0)


def _on_axis(quantization: Quantization | None, axis: int) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    return replace(quantization, axis=axis)


def _require_rank(value: Array, rank: int) -> None:
    if value.ndim != rank:
        raise ModelError(f"its weights must have rank {rank}, but are {format_shape(value.shape)}")
