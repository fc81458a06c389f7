"""Channels-last images in symbolic memory, and the tables of offsets that kernels read them by."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import Sliding, Window
from atrous.schema.tensors import Array

OUTSIDE = -(1 << 60)  # still negative after a valid offset is added
_LONGEST_COLUMN = 512  # threads share rows, so a longer one stays as it is


class Image(NamedTuple):
    """The rows of all batch items, one after another. They may wrap around in a ring buffer."""

    address: int
    rows: Array  # offsets
    width: int
    pitch: int

    @classmethod
    def dense(cls, address: int, rows: int, width: int, pitch: int) -> "Image":
        return cls(address, np.arange(rows) * (width * pitch), width, pitch)


@dataclass(frozen=True)
class Geometry:
    """A convolution or a dense layer, as a window over an image."""

    batch: int
    window: Window
    inputs: int  # channels
    outputs: int
    groups: int

    @classmethod
    def of(cls, node: Node) -> "Geometry":
        weights, channels = node.operand(1), node.y.shape[-1]
        if isinstance(node.op, FullyConnected):
            row, one, none = (1, node.y.info.size // channels), (1, 1), (0, 0)
            return cls(
                1, Window(row, one, one, one, none, none, row), weights.shape[1], channels, 1
            )
        assert isinstance(node.op, Sliding)
        window = node.op.window(node.x.shape, weights.shape)
        if isinstance(node.op, DepthwiseConvolution2d) and _is_short_column(window):
            window = Window(*(pair[::-1] for pair in astuple(window)))
        groups = getattr(node.op, "groups", 1)
        return cls(node.x.shape[0], window, node.x.shape[3], channels, groups)

    @property
    def rows(self) -> int:
        """Of the output, over the whole batch."""
        return self.batch * self.window.output[0]

    @property
    def pixels(self) -> int:
        return self.rows * self.window.output[1]

    def source(self, schedule: Schedule, x: Value) -> Image:
        height, width = self.window.image
        is_pixels = x.shape[-1:] == (self.inputs,)
        pitch = schedule.pitch(x) if is_pixels else self.inputs * x.info.dtype.itemsize
        return Image.dense(schedule.address(x), self.batch * height, width, pitch)

    def target(self, schedule: Schedule, y: Value) -> Image:
        return Image.dense(schedule.address(y), self.rows, self.window.output[1], schedule.pitch(y))

    def input_rows(self) -> Array:
        """The numbers [output row, kernel row] of the rows that a plain convolution reads."""
        return self.row_numbers(self.window.positions(0), self.window.image[0])

    def row_numbers(self, positions: Array, height: int) -> Array:
        """Positions within one image of that height, for each batch item; OUTSIDE beyond it."""
        starts = np.arange(self.batch).reshape(-1, *[1] * positions.ndim) * height
        numbers = np.where((positions >= 0) & (positions < height), starts + positions, OUTSIDE)
        return numbers.reshape(self.batch * len(positions), *positions.shape[1:])


def _is_short_column(window: Window) -> bool:
    """One pixel wide, and so the same in memory as one row, which strips can slide along."""
    is_column = window.image[1] == window.kernel[1] == window.output[1] == 1
    return is_column and not window.before[1] and window.output[0] <= _LONGEST_COLUMN


def row_offsets(image: Image, numbers: Array) -> Array:
    return np.where(numbers >= 0, image.rows[np.maximum(numbers, 0)], OUTSIDE)


def column_offsets(positions: Array, width: int, pitch: int) -> Array:
    return np.where((positions >= 0) & (positions < width), positions * pitch, OUTSIDE)


def transposed_positions(window: Window, axis: int) -> Array:
    """A transposed convolution's input for each output and tap; OUTSIDE between two inputs."""
    outputs, taps = np.arange(window.output[axis]), np.arange(window.kernel[axis])
    distances = outputs[:, None] + window.before[axis] - taps * window.dilation[axis]
    positions, remainders = np.divmod(distances, window.stride[axis])
    return np.where(remainders, OUTSIDE, positions)


def inside(window: Window, axis: int) -> Array:
    """For each output and tap along an axis, whether it reads the image and not the padding."""
    positions = window.positions(axis)
    return (positions >= 0) & (positions < window.image[axis])


def share_inside(window: Window, axis: int) -> float:
    return float(inside(window, axis).mean())


def by_phase(window: Window, axis: int, *, alternate: bool = False) -> tuple[Array, Array]:
    """Positions of inputs and outputs, in an order that makes a dilated kernel a plain one.

    At stride 1, output i of the sequence reads inputs i, i + 1 and so on. The phases follow each
    other and share their padding; the few outputs that straddle two of them are -1. The first
    phases may be one longer than the last; ``alternate`` takes them from both ends in turn.
    """
    size, rate, reach = window.image[axis], window.dilation[axis], window.kernel[axis] - 1
    inputs: list[int] = []
    outputs: list[int] = []
    phases = list(range(min(rate, window.output[axis])))
    if alternate:
        phases.sort(key=lambda phase: min(phase, rate - 1 - phase))
    for phase in phases:
        wanted = range(phase, window.output[axis], rate)
        positions = (phase - window.before[axis] + i * rate for i in range(len(wanted) + reach))
        read = [position if 0 <= position < size else -1 for position in positions]
        shared = 0
        while inputs and shared < reach and inputs[-1 - shared] == read[shared] == -1:
            shared += 1
        outputs += [-1] * (len(inputs) - shared - len(outputs)) + list(wanted)
        inputs += read[shared:]
    return np.array(inputs), np.array(outputs)


def extended(positions: Array, length: int) -> Array:
    longer = np.full(max(length, len(positions)), -1)
    longer[: len(positions)] = positions
    return longer[:length]
