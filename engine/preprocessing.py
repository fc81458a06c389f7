"""How a picture becomes an input: its resizing and normalization, given or assumed."""

import functools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from atrous.engine.detectors import find_head
from atrous.engine.pictures import picture_layout, pixel_values
from atrous.schema.analysis.pixels import NORMALIZATIONS as NORMALIZATIONS
from atrous.schema.analysis.pixels import WHITE, folded_normalization
from atrous.schema.analysis.pixels import Normalization as Normalization
from atrous.schema.errors import ModelError
from atrous.schema.formats.metadata import read_metadata
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array, DType, Quantization, TensorInfo

RESIZINGS = ("stretch", "crop", "letterbox")
_YOLO_GREY = 114


class Placement(NamedTuple):
    """Where a whole picture lies in an input, in shares of the input's height and width.

    A letterboxed picture lies inside 0 to 1, and a cropped one reaches beyond.
    """

    top: float = 0
    left: float = 0
    height: float = 1
    width: float = 1


@dataclass(frozen=True)
class Preprocessing:
    """The way from a picture to real values. It stays the same through a network's edits."""

    normalization: Normalization
    resizing: str = "stretch"
    like_yolo: bool = False  # a letterbox has grey bars, and the odd pixel goes to the second
    bytes_are_pixels: bool = False  # for 8-bit inputs without a scale
    normalization_origin: str = "given"  # or "metadata", or "assumed"
    resizing_origin: str = "given"

    @classmethod
    def of(
        cls,
        network: Network,
        normalization: str | Normalization | None = None,
        resizing: str | None = None,
    ) -> Self:
        """What is given; the rest from the network's metadata, or assumed from its form."""
        if resizing is not None and resizing not in RESIZINGS:
            raise ModelError(f"'{resizing}' is no resizing: choose from {', '.join(RESIZINGS)}")
        task, head = read_metadata(network).ultralytics_task, find_head(network)
        is_yolo = bool(task or (head and head.is_yolo))
        if isinstance(normalization, str):
            normalization = Normalization.parse(normalization)
        chosen, origin = (normalization, "given") if normalization else _default(network, is_yolo)
        return cls(
            chosen,
            resizing or ("crop" if task == "classify" else "letterbox" if is_yolo else "stretch"),
            is_yolo,
            normalization is None,
            origin,
            "given" if resizing else "metadata" if task else "assumed",
        ).for_network(network)

    def for_network(self, network: Network) -> Self:
        """The same, but for a network that an edit has made normalize its pixels itself."""
        if any(map(folded_normalization, network.input_layers)):
            return replace(self, normalization=NORMALIZATIONS["raw"], normalization_origin="given")
        return self

    @property
    def assumed(self) -> list[str]:
        """What nobody stated."""
        return [text for text, origin in self._parts() if origin == "assumed"]

    def __str__(self) -> str:
        origins = {"given": "", "metadata": " (from the metadata)", "assumed": " (assumed)"}
        return "; ".join(text + origins[origin] for text, origin in self._parts())

    def resize(self, decoded: Image.Image, size: tuple[int, int]) -> Image.Image:
        """A decoded picture at this width and height."""
        if self.resizing == "letterbox":
            grey = _YOLO_GREY * self.like_yolo
            fill = (grey, grey, grey, 0) if decoded.mode.startswith("RGB") else grey
            boxed = Image.new(decoded.mode, size, fill)
            start, extent = (each.astype(int).tolist() for each in self._box(decoded.size, size))
            boxed.paste(decoded.resize(tuple(extent), Image.Resampling.BILINEAR), tuple(start))
            return boxed
        if self.resizing == "crop":
            return ImageOps.fit(decoded, size, Image.Resampling.BILINEAR)
        return decoded.resize(size, Image.Resampling.BILINEAR)

    def placement(self, picture: tuple[int, int], size: tuple[int, int]) -> Placement:
        """Where ``resize`` puts a picture. Both sizes are a width and a height."""
        if self.resizing == "stretch":
            return Placement()
        start, extent = ((each / size)[::-1].tolist() for each in self._box(picture, size))
        return Placement(*start, *extent)

    def to_input(self, resized: Image.Image, info: TensorInfo) -> Array:
        """A picture of the input's size as its stored values, once for each item of the batch."""
        layout = picture_layout(info.shape)
        assert layout
        batch, _, channels = layout.sizes(info.shape)
        mean, deviation = self.normalization.mean, self.normalization.deviation
        if resized.mode == "F":
            stored = self._stored(pixel_values(resized, channels), info)
        elif info.dtype == np.float32 and len(mean) == len(deviation) == 1:
            stored = pixel_values(resized, channels)
            stored -= mean[0]
            stored /= deviation[0]
        else:  # 256 values are quicker to look up than to compute
            tables = _tables(self, info.dtype, info.quantization, channels)
            pixels = np.atleast_3d(np.asarray(resized))
            if len(tables) == 1:
                stored = tables[0].take(pixels, mode="clip")
            else:
                stored = np.stack([x.take(pixels[..., at]) for at, x in enumerate(tables)], -1)
        stored = stored[np.newaxis] if batch == 1 else stored[np.newaxis].repeat(batch, 0)
        return np.ascontiguousarray(layout.from_channels_last(stored))

    def _stored(self, pixels: Array, info: TensorInfo) -> Array:
        """The stored values of pixels from 0 to 255, whose last axis is the channels."""
        if self.bytes_are_pixels and _is_8_bit(info) and not info.quantization:
            return np.asarray(np.rint(pixels).clip(0, WHITE) + np.iinfo(info.dtype).min, info.dtype)
        mean, deviation = (
            np.resize(each, pixels.shape[-1])
            for each in (self.normalization.mean, self.normalization.deviation)
        )
        return info.from_real(((pixels - mean) / deviation).astype(np.float32))

    def _box(self, picture: tuple[int, int], size: tuple[int, int]) -> tuple[Array, Array]:
        """The start and extent in pixels, x first, of a picture that keeps its aspect ratio."""
        scales = np.divide(size, picture)
        if self.resizing == "crop":
            extent = scales.max() * np.array(picture)
            return (size - extent) / 2, extent
        extent = np.rint(scales.min() * np.array(picture)).clip(1)
        return (np.floor if self.like_yolo else np.rint)((size - extent) / 2), extent

    def _parts(self) -> list[tuple[str, str]]:
        grey = f" on grey {_YOLO_GREY}" * (self.resizing == "letterbox" and self.like_yolo)
        return [
            (f"normalization: {self.normalization.description}", self.normalization_origin),
            (f"resizing: {self.resizing}{grey}", self.resizing_origin),
        ]


@functools.lru_cache(16)
def _tables(
    preprocessing: Preprocessing, dtype: DType, quantization: Quantization | None, channels: int
) -> Array:
    """The stored value of each byte: a row for each channel, or one if they are all alike."""
    pixels = np.arange(WHITE + 1.0)[:, np.newaxis].repeat(channels, 1)
    if quantization and quantization.axis is not None:
        quantization = replace(quantization, axis=1)
    tables = preprocessing._stored(pixels, TensorInfo(pixels.shape, dtype, quantization)).T
    return np.ascontiguousarray(tables[:1] if (tables == tables[0]).all() else tables)


def _is_8_bit(info: TensorInfo) -> bool:
    return info.dtype.itemsize == 1 and info.dtype.kind in "iu"


def _default(network: Network, is_yolo: bool) -> tuple[Normalization, str]:
    metadata, stated = read_metadata(network), None
    with suppress(ModelError):
        stated = Normalization.of(metadata.mean, metadata.deviation)
    if metadata.ultralytics_task:
        stated = NORMALIZATIONS["unit"]
    info = network.info(network.input_layers[0].port()) if network.input_layers else None
    per_channel = stated and max(len(set(stated.mean)), len(set(stated.deviation))) > 1
    # TFLite's own libraries feed pixels to an 8-bit input, whatever mean its metadata has.
    if info and _is_8_bit(info) and not (per_channel and info.quantization):
        name, whole = "the pixels over the input's whole range", NORMALIZATIONS["signed"]
        mean, deviation = whole.mean, whole.deviation
        if (steps := info.quantization) and steps.scale > 0:
            mean, deviation = (steps.zero_point - np.iinfo(info.dtype).min,), (1 / steps.scale,)
        return Normalization(name, mean, deviation), "metadata" if stated else "assumed"
    if stated:
        return stated, "metadata"
    return NORMALIZATIONS["unit" if is_yolo else "signed"], "assumed"
