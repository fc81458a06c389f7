"""Arrays to feed a network: from files, from pictures, or made up."""

import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from atrous.schema.errors import ModelError
from atrous.schema.formats import naming
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.geometry import Layout
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape

ARRAY_SUFFIXES = (".npy", ".npz")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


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
    """The network's inputs from an ``.npz`` (keyed by binding id or name), ``.npy`` or picture."""
    with naming(path):
        try:
            if Path(path).suffix.lower() in ARRAY_SUFFIXES:
                arrays = _read_arrays(network, Path(path))
            else:
                with Image.open(path) as picture:
                    info = _info(network, _only_input(network))
                    arrays = [picture_to_input(picture, info, normalization, resizing)]
        except UnidentifiedImageError:
            raise ModelError("it is neither a picture nor an .npy or .npz file") from None
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error
        except (
            ValueError,
            EOFError,
            MemoryError,
            zipfile.BadZipFile,
            zlib.error,
            Image.DecompressionBombError,
        ) as error:
            raise ModelError(
                f"it is damaged, too large or holds no plain arrays: {error}"
            ) from None
        bind_to_shapes(network, [array.shape for array in arrays])
        return arrays


def picture_layout(shape: Dimensions) -> Layout | None:
    """The layout in which a tensor of this shape holds pictures, if it can."""
    fitting = (each for each in Layout if len(shape) == 4 and shape[each.channel_axis] in _MODES)
    return next(fitting, None)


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
    upright = ImageOps.exif_transpose(picture).convert(_MODES[channels])
    resized = RESIZINGS[resizing](upright, (width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(resized, np.float32).reshape(1, height, width, channels)
    if normalization is None and info.dtype.itemsize == 1 and info.dtype.kind in "iu":
        stored = (pixels + np.iinfo(info.dtype).min).astype(info.dtype)
    else:
        preset = NORMALIZATIONS[normalization or "signed"]
        mean, deviation = (np.resize(each, channels) for each in (preset.mean, preset.deviation))
        stored = info.from_real(((pixels - mean) / deviation).astype(np.float32))
    return np.ascontiguousarray(layout.from_channels_last(stored.repeat(batch, 0)))


def _read_arrays(network: Network, path: Path) -> list[Array]:
    with path.open("rb") as file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            _only_input(network)
            return [loaded]
        with loaded:
            return [_pick(network, loaded, binding) for binding in network.inputs]


def _pick(network: Network, arrays: Mapping[str, Array], binding: Binding) -> Array:
    for key in (str(binding.binding_id), binding.name):
        if key in arrays:
            return arrays[key]
    if len(arrays) == len(network.inputs) == 1:
        return next(iter(arrays.values()))
    raise ModelError(
        f"it has no array '{binding.binding_id}' or '{binding.name}' for "
        f"{network.label(binding.layer)}; its keys are {', '.join(arrays) or 'none'}"
    )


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
