"""A network's inputs, from files, from pictures or made up; and its outputs, to a file."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from atrous.engine.pictures import decode_picture, picture_layout
from atrous.engine.preprocessing import Normalization, Preprocessing
from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replacing
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.network import Binding, Network
from atrous.schema.tensors import Array, Dimensions, Symbol, TensorInfo, format_shape

ARRAY_SUFFIXES = (".npy", ".npz")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
_SIZE_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)

Assume = Callable[[str], object]  # is told each guess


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
    normalization: str | Normalization | None = None,
    resizing: str | None = "stretch",
    assume: Assume = lambda guess: None,
) -> list[Array]:
    """The network's inputs from an ``.npz`` (keyed by name or binding id), ``.npy`` or picture.

    ``assume`` is told whatever had to be guessed about a picture.
    """
    if is_picture(path):
        preprocessing = Preprocessing.of(network, normalization, resizing)
        return [picture_input(network, Path(path), preprocessing, assume)]
    with reading(path):
        arrays = read_arrays(network, Path(path))
        bind_to_shapes(network, [array.shape for array in arrays])
        return arrays


def picture_input(
    network: Network, path: Path, preprocessing: Preprocessing, assume: Assume
) -> Array:
    """A picture as the network's only input, at its own size as far as the network allows."""
    with open_picture(path) as picture:
        info = sized_for(network, picture.size, assume)
        size, channels = size_and_channels(info)
        resized = preprocessing.resize(decode_picture(picture, channels, assume), size)
    for guess in preprocessing.assumed:
        assume(guess)
    return preprocessing.for_network(network).to_input(resized, info)


def is_picture(path: str | os.PathLike[str]) -> bool:
    """Whether an input file is read as a picture, and not as arrays."""
    return Path(path).suffix.lower() not in ARRAY_SUFFIXES


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """The picture in a file, upright."""
    # Given a name, Pillow maps the file, and garbles a TIFF that is stored turned.
    with reading(path), path.open("rb") as file, Image.open(file) as picture:
        ImageOps.exif_transpose(picture, in_place=True)
        yield picture


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever Pillow and NumPy raise about a file into a ModelError that names it."""
    with naming(path):
        try:
            yield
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


def write_outputs(network: Network, outputs: Sequence[Array], path: str | os.PathLike[str]) -> None:
    """Write a run's outputs to an ``.npz`` file, keyed by binding id."""
    keys = (str(each.binding_id) for each in network.outputs)
    arrays: dict[str, Any] = dict(zip(keys, outputs, strict=True))
    with replacing(Path(path)) as staged, staged.open("wb") as file:
        np.savez(file, **arrays)


def size_and_channels(info: TensorInfo) -> tuple[tuple[int, int], int]:
    """The width and height, and the channels, of the pictures that an input takes."""
    layout = picture_layout(info.shape)
    if layout is None:
        raise ModelError(f"a picture does not fit an input of {format_shape(info.shape)}")
    _, (height, width), channels = layout.sizes(info.shape)
    return (int(width), int(height)), channels


def sized_for(network: Network, size: tuple[int, int], assume: Assume) -> TensorInfo:
    """The only input, with its dynamic width and height as near to ``size`` as will work."""
    info = _info(network, _only_input(network))
    for tried, shape in enumerate(dict.fromkeys(_shapes_near(info.shape, *size))):
        if len(bind_to_shapes(network, [shape]).analysis.problems) <= len(
            network.analysis.problems
        ):
            if tried:
                assume(f"an input of {format_shape(shape)}, the nearest size that works")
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


def read_arrays(network: Network, path: Path) -> list[Array]:
    """An array for each input, from an ``.npy`` or ``.npz`` file. Axes of size 1 may be absent."""
    arrays = _stored_arrays(network, path)
    return [_with_axes(x, each.shape) for x, each in zip(arrays, network.inputs, strict=True)]


def _with_axes(array: Array, shape: Dimensions | None) -> Array:
    if shape is None:
        return array
    if array.ndim == len(shape) and all(
        isinstance(size, Symbol) or size == given
        for size, given in zip(shape, array.shape, strict=True)
    ):
        return array
    if array.squeeze().shape == tuple(size for size in shape if size != 1):
        return array.reshape(shape)
    return array[np.newaxis] if array.ndim == len(shape) - 1 else array


def _stored_arrays(network: Network, path: Path) -> list[Array]:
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
