"""The values in which a layer type declares its traits. ``Operation`` lists the traits."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from atrous.schema.tensors import Array, Dimensions


class Category(StrEnum):
    """The group that a layer type is listed and coloured with."""

    BOUNDARY = "Inputs, outputs and constants"
    CONVOLUTION = "Convolution"
    DEPTHWISE = "Depthwise"
    DENSE = "Dense"
    RECURRENT = "Recurrent"
    POOLING = "Pool, resize"
    ACTIVATION = "Activation"
    NORMALIZATION = "Normalization"
    ELEMENTWISE = "Element-wise"
    CONVERSION = "Type conversion"
    MOVEMENT = "Data movement"
    SHAPE = "Shapes and ranges"
    DETECTION = "Detection"
    CONTROL = "Control flow and state"


class ScaleRule(Enum):
    """Where the scale and zero point of a quantized layer's outputs come from."""

    KEPT = auto()  # from its inputs: runtimes want one scale on both sides
    FIXED = auto()  # from ``fixed_range``, as runtimes prescribe for a bounded function
    FREE = auto()  # from calibration
    DECLARED = auto()  # from nowhere else: the output's type is a setting, as a Cast's is


class Affine(NamedTuple):
    """``x * scale + shift``. Both broadcast against ``x``, the layer's one computed input."""

    scale: Array
    shift: Array

    def per_channel(self, shape: Dimensions, axis: int) -> "Affine | None":
        """Both as vectors along this axis of an ``x`` of ``shape``; None if they vary elsewhere."""
        for factor in self:
            sizes = (1,) * (len(shape) - factor.ndim) + factor.shape
            if factor.ndim > len(shape) or not shape or factor.size != sizes[axis]:
                return None
            if factor.size not in (1, shape[axis]):
                return None
        return Affine(*(np.broadcast_to(factor.ravel(), shape[axis]) for factor in self))
