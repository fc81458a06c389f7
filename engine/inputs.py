"""A network's inputs, from files, from pictures or made up; and its outputs, to a file."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from atrous.engine.pictures import decode_picture, pixel_values
from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replacing
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.geometry import Layout
from atrous.schema.tensors import Array, Dimensions, Symbol, TensorInfo, format_shape

ARRAY_SUFFIXES = (".npy", ".npz")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
_CHANNELS = (1, 3, 4)
_SIZE_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Normalization:
    """``(pixel - mean) / deviation``, for pixels from 0 to 255."""

    description: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


NORMALIZATIONS = {
    "signed": Normalization("-1 to 1", (127.5,), (127.5,)),
    "unit": Normalization("0 to 1", (0,), (255,)),
    "imagenet": Normalization("ImageNet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "raw": Normalization("0 to 255", (0,), (1,)),
}
RESIZINGS: dict[str, Callable[[Image.Image, tuple[int, int], Image.Resampling], Image.Image]] = {
    "stretch": Image.Image.resize,
    "crop": ImageOps.fit,
    "letterbox": ImageOps.pad,
}


def sample_inputs(network: Network, seed: int = 0) -> list[Array]:
    """Random inputs of the right shapes and types. Plain integers are 0 or 1: often indices."""
    random = np.random.default_rng(seed)
    arrays = []
    for binding in network.inputs:
        info = _info(network, binding)
        values: Array
        if info.quantization:
            limits = np.iinfo(info.dtype)
            values = random.integers(limits.min, limits.max, info.shape, endpoint=True)
        elif info.dtype.kind == "f":
            values = random.uniform(-1, 1, info.shape)
        else:
            values = random.integers(0, 2, info.shape)
        arrays.append(np.asarray(values).astype(info.dtype))
    return arrays


def read_inputs(
    network: Network,
    path: str | os.PathLike[str],
    normalization: str | None = None,
    resizing: str = "stretch",
) -> list[Array]:
    """The network's inputs from an ``.npz`` (keyed by name or binding id), ``.npy`` or picture."""
    with naming(path):
        try:
            if Path(path).suffix.lower() in ARRAY_SUFFIXES:
                arrays = _read_arrays(network, Path(path))
            else:
                # Given a name, Pillow maps the file, and garbles a TIFF that is stored turned.
                with Path(path).open("rb") as file, Image.open(file) as picture:
                    ImageOps.exif_transpose(picture, in_place=True)
                    info = _sized_for(network, picture.size)
                    arrays = [picture_to_input(picture, info, normalization, resizing)]
        except UnidentifiedImageError:
            raise ModelError("it is neither a picture nor an .npy or .npz file") from None
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error
        except (
            ValueError,
            EOFError,
            MemoryError,
            RuntimeError,  # an encrypted archive
            SyntaxError,  # Pillow's word for a broken chunk
            tokenize.TokenError,
            zipfile.BadZipFile,
            zlib.error,
            Image.DecompressionBombError,
        ) as error:
            raise ModelError(
                f"it is damaged, too large or holds no plain arrays: {error}"
            ) from None
        bind_to_shapes(network, [array.shape for array in arrays])
        return arrays


def write_outputs(network: Network, outputs: Sequence[Array], path: str | os.PathLike[str]) -> None:
    """Write a run's outputs to an ``.npz`` file, keyed by binding id."""
    keys = (str(each.binding_id) for each in network.outputs)
    arrays: dict[str, Any] = dict(zip(keys, outputs, strict=True))
    with replacing(Path(path)) as staged, staged.open("wb") as file:
        np.savez(file, **arrays)


def picture_layout(shape: Dimensions) -> Layout | None:
    """The layout in which a tensor of this shape holds pictures, if it can."""
    fitting = [each for each in Layout if len(shape) == 4 and shape[each.channel_axis] in _CHANNELS]
    return min(fitting, key=lambda each: isinstance(shape[each.channel_axis], Symbol), default=None)


def picture_to_input(
    picture: Image.Image,
    info: TensorInfo,
    normalization: str | None = None,
    resizing: str = "stretch",
) -> Array:
    """With no normalization, floats span -1 to 1 and 8-bit inputs their whole range."""
    layout = picture_layout(info.shape)
    if layout is None:
        raise ModelError(f"a picture does not fit an input of {format_shape(info.shape)}")
    batch, (height, width), channels = layout.sizes(info.shape)
    resize = RESIZINGS[resizing]
    resized = resize(decode_picture(picture, channels), (width, height), Image.Resampling.BILINEAR)
    pixels = pixel_values(resized, channels)[np.newaxis]
    if normalization is None and info.dtype.itemsize == 1 and info.dtype.kind in "iu":
        stored = (np.rint(pixels).clip(0, 255) + np.iinfo(info.dtype).min).astype(info.dtype)
    else:
        preset = NORMALIZATIONS[normalization or "signed"]
        mean, deviation = (np.resize(each, channels) for each in (preset.mean, preset.deviation))
        stored = info.from_real(((pixels - mean) / deviation).astype(np.float32))
    return np.ascontiguousarray(layout.from_channels_last(stored.repeat(batch, 0)))


def _sized_for(network: Network, size: tuple[int, int]) -> TensorInfo:
    """The only input, with its dynamic height and width as near a picture's as will work."""
    info = _info(network, _only_input(network))
    for shape in dict.fromkeys(_shapes_near(info.shape, *size)):
        if len(bind_to_shapes(network, [shape]).analysis.problems) <= len(
            network.analysis.problems
        ):
            return replace(info, shape=shape)
    return info


def _shapes_near(shape: Dimensions, width: int, height: int) -> Iterator[Dimensions]:
    """At the picture's size, then rounded ever more coarsely, as joins across strides need."""
    if (layout := picture_layout(shape)) is None:
        return
    batch, (rows, columns), channels = layout.sizes(shape)
    if not isinstance(rows, Symbol):
        width = round(width * rows / height)
    elif not isinstance(columns, Symbol):
        height = round(height * columns / width)
    elif rows.name == columns.name:
        width = height = min(width, height)

    def near(size: int, wanted: int, step: int) -> int:
        if not isinstance(size, Symbol):
            return size
        return Symbol(size.name, max(round(wanted / step), 1) * step)

    for step in _SIZE_MULTIPLES:
        yield layout.shape(batch, (near(rows, height, step), near(columns, width, step)), channels)


def _read_arrays(network: Network, path: Path) -> list[Array]:
    with path.open("rb") as file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            _only_input(network)
            return [loaded]
        with loaded:
            members = loaded.zip.namelist()
            keys = [each.removesuffix(".npy") for each in members if each.endswith(".npy")]
            arrays = [loaded[key] for key in _keys_of_inputs(network, keys)]
    if not all(isinstance(each, np.ndarray) for each in arrays):
        raise ModelError("it is damaged: one of its .npy members is no array")
    return arrays


def _keys_of_inputs(network: Network, keys: Collection[str]) -> list[str]:
    """All by name if possible, else all by binding id, else each by whichever is there."""
    names = [each.name for each in network.inputs]
    ids = [str(each.binding_id) for each in network.inputs]
    if names and not keys:
        raise ModelError("it holds no arrays")
    for chosen in (names, ids, list(keys) if len(keys) == 1 else []):
        if len(set(chosen).intersection(keys)) == len(names):
            return chosen
    mixed = []
    for binding, name, number in zip(network.inputs, names, ids, strict=True):
        if name in keys and names.count(name) == 1:
            mixed.append(name)
        elif number in keys and number not in names:
            mixed.append(number)
        else:
            raise ModelError(
                f"it has no array '{number}' or '{name}' for {network.label(binding.layer)}; "
                f"its keys are {', '.join(keys)}"
            )
    return mixed


def _only_input(network: Network) -> Binding:
    if len(network.inputs) != 1:
        raise ModelError(f"the network has {len(network.inputs)} inputs: give them in an .npz file")
    return network.inputs[0]


def _info(network: Network, binding: Binding) -> TensorInfo:
    info = network.info(network[binding.layer].port())
    if info is None:
        network.require_valid()
    assert info
    return info
