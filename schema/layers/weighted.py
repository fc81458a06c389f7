"""The base of convolutions and dense layers."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    per_channel,
)
from atrous.schema.layers.operation import LayerError, Operation, Shapes, Slot, weight
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.tensors import FLOAT32, Dimensions, Quantization, TensorInfo, format_shape


@dataclass(frozen=True)
class Weighted(Operation):
    """A layer that applies one filter, and adds one bias, for each output channel."""

    abstract = True
    permutable = False
    slots = (Slot("x"), weight("weights"), weight("bias", optional=True))
    scale_rule = ScaleRule.FREE
    initializable = True
    # The axis of the weights that counts the filters. Per-channel scales lie along it.
    filter_axis: ClassVar[int] = 0
    depth_axis: ClassVar[int]  # the one that counts the features which a filter reads
    kernel_axes: ClassVar[Dimensions] = ()

    @property
    def channel_axis(self) -> int:
        """The axis of the output that counts the filters: 1 or -1."""
        return -1

    def features(self, shape: Dimensions) -> int:
        """How many channels or features an input of this shape offers the filters."""
        raise NotImplementedError

    def group_count(self, shape: Dimensions) -> int:
        """Into how many equal runs the filters fall, each of which reads its own channels."""
        return 1

    def _weight_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        channels = self.channel_axis % len(outputs[0])
        return [
            AxisMap(self.filter_axis, channels, slot=1),
            AxisMap(self.depth_axis, None, Effect.CONTRACTED, slot=1),
            *per_channel(inputs[2], channels, 2),
        ]


def bias_quantization(x: Quantization, weights: Quantization) -> Quantization:
    """The quantization of a bias: that of the products, since runtimes add it as it is stored."""
    scales = np.float32(x.scale) * np.array(weights.scales, FLOAT32)
    axis = None if weights.axis is None else 0
    return Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)


def check_bias(bias: TensorInfo | None, channels: int) -> None:
    """Raise LayerError unless the bias has one number for each output channel."""
    if bias and bias.size != channels:
        raise LayerError(f"its bias is {format_shape(bias.shape)}, but it has {channels} outputs")
