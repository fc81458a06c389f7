"""Fourier transforms. The last axis of a tensor holds a real part, or that and an imaginary one."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from atrous.schema.layers.axes import AxisMap, Effect, mixing
from atrous.schema.layers.operation import (
    Operation,
    Shapes,
    Slot,
    axis_index,
    dynamic,
    require,
    require_rank,
    with_size,
)
from atrous.schema.layers.parameters import NOT_NEGATIVE, Count
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, TensorInfo, format_shape


@dataclass(frozen=True)
class _Fourier(Operation):
    abstract = True
    permutable = False
    category = Category.DENSE
    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    length: Annotated[int, NOT_NEGATIVE] = 0  # 0 follows the input
    one_sided: bool = False  # of a real signal's spectrum, only the half that is not redundant

    def _bins(self, x: TensorInfo) -> int:
        require(x.shape[-1] in (1, 2), f"its input of {format_shape(x.shape)} is not complex")
        require(self.length > 0, "its signal is empty")
        return self.length // 2 + 1 if self.one_sided else self.length


@dataclass(frozen=True)
class Dft(_Fourier):
    """The discrete Fourier transform along ``axis``, or its inverse.

    The last axis holds a real part, or a real and an imaginary one. The signal is cut or padded to
    ``length``.
    """

    slots = (Slot("x"), dynamic("length"), dynamic("axis"))
    axis: int = -2
    inverse: bool = False

    def resolve(self, x: TensorInfo) -> Self:
        axis = axis_index(self.axis, x.rank)
        require(axis < x.rank - 1, "its last axis is that of the real and imaginary parts")
        whole = 2 * (x.shape[axis] - 1) if self.inverse and self.one_sided else x.shape[axis]
        return replace(self, axis=axis, length=self.length or int(whole))

    def infer(self, x: TensorInfo) -> TensorInfo:
        bins = self._bins(x)
        size, parts = (self.length, 1) if self.inverse and self.one_sided else (bins, 2)
        return x.with_shape((*with_size(x.shape, self.axis, size)[:-1], parts))

    def evaluate(self, x: Array) -> Array:
        signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
        if self.inverse and self.one_sided:
            return np.fft.irfft(signal, self.length, self.axis)[..., None]
        result = (np.fft.ifft if self.inverse else np.fft.fft)(signal, self.length, self.axis)
        if self.one_sided:
            result = result.take(range(self.length // 2 + 1), self.axis)
        return np.stack([result.real, result.imag], -1)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), [self.axis, -1])


@dataclass(frozen=True)
class Stft(_Fourier):
    """The spectra of frames of [batch, samples, 1 or 2], as [batch, frames, bins, 2].

    Frames have ``length`` samples, or as many as the window, and begin ``step`` apart.
    """

    slots = (Slot("x"), Slot("window", optional=True), dynamic("step"), dynamic("length"))
    step: Count = 1

    @property
    def of_frames(self) -> Dft:
        """The transform of [batch, frames, samples, 1 or 2]."""
        return Dft(self.length, self.one_sided, 2)

    def resolve(self, x: TensorInfo, window: TensorInfo | None) -> Self:
        require(x.rank in (2, 3), f"its input must have rank 3, but is {format_shape(x.shape)}")
        return replace(self, length=self.length or int(window.size if window else x.shape[1]))

    def infer(self, x: TensorInfo, window: TensorInfo | None) -> TensorInfo:
        if window:
            require_rank(window, 1, "window")
            require(window.size == self.length, f"its window is not {self.length} long")
        require(x.shape[1] >= self.length, f"its signal is shorter than a frame of {self.length}")
        frames = (x.shape[1] - self.length) // self.step + 1
        bins = self._bins(x.with_shape((*x.shape, 1)[:3]))  # PyTorch leaves out a last axis of 1
        return x.with_shape((x.shape[0], frames, bins, 2))

    def evaluate(self, x: Array, window: Array | None) -> Array:
        frames = sliding_window_view(np.atleast_3d(x), self.length, 1)[:, :: self.step]
        return self.of_frames.evaluate((frames * (1 if window is None else window)).swapaxes(2, 3))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps = [AxisMap(0, 0), AxisMap(1, 1, Effect.WINDOW, self.length, self.step)]
        return [*maps, AxisMap(2, 3, Effect.MIXED)][: len(inputs[0])]
