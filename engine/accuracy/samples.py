"""A folder of pictures or arrays, as inputs for a network and for any edit of it."""

import copy
import hashlib
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar, cast
from weakref import WeakKeyDictionary, proxy

import numpy as np
from PIL import Image

from atrous.engine.accuracy.folders import input_files, subfolder
from atrous.engine.accuracy.input_adaptation import adapt_inputs
from atrous.engine.accuracy.tensors import tensor_info
from atrous.engine.host import usable_cores
from atrous.engine.inputs import (
    is_picture,
    open_picture,
    read_arrays,
    reading,
    size_and_channels,
    sized_for,
)
from atrous.engine.pictures import decode_picture, pixel_values
from atrous.engine.preprocessing import Normalization, Placement, Preprocessing
from atrous.engine.program import Progress, no_progress
from atrous.schema.errors import ModelError, naming
from atrous.schema.formats.metadata import read_metadata
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array, Symbol, TensorInfo, format_shape

CACHE_BYTES = 256 * 2**20
_KEPT_WHOLE = 512 * 512  # pixels; a larger picture is cached at the input's size
_LONGEST_SIDE = 640  # of a dynamic input
_SHOWN_SIDE = 1024
_MOST_READERS = 4  # each holds a whole picture
_FILES_PER_READER = 3
_WORTH_A_THREAD = 100 * 2**10  # bytes of a file; with smaller ones, threads gain nothing

T = TypeVar("T")
_PictureInput = tuple[TensorInfo, tuple[int, int], int]  # with its size and channels


@dataclass(frozen=True)
class Sample:
    """One file, as a network's inputs."""

    name: str  # its path within the folder
    inputs: list[Array]  # stored values, ready for ``Session.run``
    placement: Placement


class NoUsableFileError(ModelError):
    """Every one of some samples is unfit."""

    def __init__(self, faults: dict[str, str], folder: Path) -> None:
        first = next(iter(faults.values()))
        super().__init__(f"none of its {len(faults)} files can be used: {first}", path=folder)
        self.faults = faults


class _Cache:
    """Keeps what comes first, until it is full: passes in order would defeat any eviction."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.kept: dict[Hashable, object] = {}
        self._lock = threading.Lock()

    def keep(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            if size <= self.room and key not in self.kept:
                self.kept[key] = value
                self.room -= size


class Samples:
    """The pictures, ``.npy`` and ``.npz`` files in a folder and below it, or in its ``images/``.

    ``network`` settles the preprocessing and the meaning of stored arrays. Any edit of it gets the
    same real values, in its own size, layout and type. Files are decoded once while they fit in
    ``cache_bytes``, and the rest on each use. Any thread may read.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        network: Network,
        normalization: str | Normalization | None = None,
        resizing: str | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.folder, self.network = Path(folder), network
        self.preprocessing = Preprocessing.of(network, normalization, resizing)
        files = input_files(subfolder(self.folder, "images") or self.folder)
        self.names = tuple(each.relative_to(self.folder).as_posix() for each in files)
        self.all_names = self.names  # a part has the whole folder's
        self._cache = _Cache(cache_bytes)
        self._guesses: dict[str, None] = {}
        self._inputs: WeakKeyDictionary[Network, _PictureInput] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_pictures(self) -> bool:
        """Whether the preprocessing applies to any file."""
        return any(map(is_picture, self.names))

    @property
    def assumed(self) -> list[str]:
        """What was guessed about the preprocessing, and about the files read so far."""
        return [*(self.preprocessing.assumed if self.has_pictures else ()), *self._guesses]

    def only(self, names: Iterable[str]) -> Self:
        """These files, in this order. The cache is shared."""
        part = copy.copy(self)
        part.names = tuple(names)
        return part

    def borrowed(self) -> Self:
        """The same, for an object in the cache to hold: a cycle would delay freeing all of it."""
        other = copy.copy(self)
        other._cache = proxy(self._cache)
        return other

    def normalized(self, normalization: Normalization) -> Self:
        """These files with another normalization. The cache is shared."""
        other = copy.copy(self)
        other.preprocessing = replace(
            self.preprocessing,
            normalization=normalization,
            bytes_are_pixels=False,
            normalization_origin="given",
        )
        return other

    def split(self, count: int, seed: int = 0) -> tuple[Self, Self]:
        """``count`` files at random, and the rest. A larger count takes the same ones and more."""

        def rank(name: str) -> bytes:
            return hashlib.sha256(os.fsencode(f"{seed} {name}")).digest()

        shuffled = sorted(self.names, key=rank)
        return self.only(shuffled[:count]), self.only(shuffled[count:])

    def read(self, network: Network, name: str) -> Sample:
        """One file as this network's inputs; ModelError, naming the file, if it is unfit."""
        with naming(self.folder / name):
            if not is_picture(name):
                stored = self.cached(name, lambda: self._read_arrays(name), _bytes_of)
                return Sample(name, adapt_inputs(stored, self.network, network), Placement())
            info, size, channels = self._picture_input(network)
            resized, placement = self._resized(name, size, channels)
            preprocessing = self.preprocessing.for_network(network)
            return Sample(name, [preprocessing.to_input(resized, info)], placement)

    def stream(
        self,
        network: Network,
        progress: Progress = no_progress,
        doing: str = "Reading",
        skipped: dict[str, str] | None = None,
    ) -> Iterator[Sample]:
        """Each file in turn, as this network's inputs. The rest is as for ``map``."""
        found = self.map(SampleReader(self, network), progress, doing, skipped)
        return (sample for _, sample in found)

    def map(
        self,
        work: Callable[[str], T],
        progress: Progress = no_progress,
        doing: str = "Reading",
        skipped: dict[str, str] | None = None,
    ) -> Iterator[tuple[str, T]]:
        """Each name, with what ``work`` makes of it. ``progress`` may cancel before each.

        An unfit file raises ModelError or, given ``skipped``, leaves its message there by its name.
        It is an error all the same if no file is fit.
        """
        faults = {}
        for done, name in enumerate(self.names):
            progress(done, len(self), doing)
            try:
                with naming(self.folder / name):
                    result = work(name)
            except ModelError as error:
                if skipped is None:
                    raise
                skipped[name] = faults[name] = str(error)
            else:
                yield name, result
        if faults and len(faults) == len(self):
            raise NoUsableFileError(faults, self.folder)

    def picture(self, name: str) -> Array:
        """A picture to be shown, whole: rows of red, green and blue bytes."""
        with open_picture(self.folder / name) as picture:
            decoded = decode_picture(picture, 3, self._assume)
        decoded.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        return pixel_values(decoded, 3).clip(0, 255).astype(np.uint8)

    def cached(
        self, key: Hashable, make: Callable[[], T], size: Callable[[T], int] = lambda _: 0
    ) -> T:
        """What ``make`` returns. With a ``size``, it is kept only within the cache's limit."""
        if key in self._cache.kept:
            return cast(T, self._cache.kept[key])
        value = make()
        self._cache.keep(key, value, size(value))
        return value

    def _assume(self, guess: str) -> None:
        self._guesses[guess] = None

    def _resized(
        self, name: str, size: tuple[int, int], channels: int
    ) -> tuple[Image.Image, Placement]:
        kept = self._cache.kept
        if found := kept.get((name, channels, size)):
            return cast(tuple[Image.Image, Placement], found)
        decoded = kept.get((name, channels))
        if not isinstance(decoded, Image.Image):
            with open_picture(self.folder / name) as picture:
                decoded = decode_picture(picture, channels, self._assume)
        with reading(self.folder / name):
            resized = self.preprocessing.resize(decoded, size)
        result = resized, self.preprocessing.placement(decoded.size, size)
        # Pillow stores four bytes for a pixel.
        if (pixels := decoded.width * decoded.height) <= _KEPT_WHOLE:
            self._cache.keep((name, channels), decoded, 4 * pixels)
        else:
            self._cache.keep((name, channels, size), result, 4 * size[0] * size[1])
        return result

    def _picture_input(self, network: Network) -> _PictureInput:
        """The input, with one size for all pictures if it is dynamic: each size needs a plan."""
        if network not in self._inputs:
            network.require_valid()
            shape = network.inputs[0].shape if network.inputs else None
            is_dynamic = shape and any(isinstance(size, Symbol) for size in shape[1:])
            info = sized_for(network, self._usual_size() if is_dynamic else (1, 1), lambda _: None)
            if is_dynamic:
                self._assume(f"the dynamic input is {format_shape(info.shape)} for all pictures")
            self._inputs[network] = info, *size_and_channels(info)
        return self._inputs[network]

    def _usual_size(self) -> tuple[int, int]:
        if stated := read_metadata(self.network).picture_size:
            return stated[1], stated[0]

        def size_of(name: str) -> tuple[int, int]:
            with open_picture(self.folder / name) as picture:
                return picture.size

        _, size = next(self.only(filter(is_picture, self.all_names)).map(size_of, skipped={}))
        scale = min(1, _LONGEST_SIDE / max(size))
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)

    def _read_arrays(self, name: str) -> list[Array]:
        network = self.network
        with reading(self.folder / name):
            arrays = read_arrays(network, self.folder / name)
        for position, layer in enumerate(network.input_layers):
            try:
                arrays[position] = self._fitted(
                    arrays[position], tensor_info(network, layer.port())
                )
            except ModelError as error:
                raise network.error(layer.id, error.reason) from None
        bind_to_shapes(network, [each.shape for each in arrays])
        return arrays

    def _fitted(self, array: Array, info: TensorInfo) -> Array:
        """Real values as float32, or stored ones."""
        if array.dtype.kind == "f" and (info.quantization or info.dtype.kind == "f"):
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
            if not np.isfinite(array).all():
                raise ModelError("its array holds a NaN or an infinity")
        elif array.dtype != info.dtype:
            whole = array.dtype.kind in "biu" and info.dtype.kind in "biu"
            if not whole or not np.array_equal(array.astype(info.dtype), array):
                raise ModelError(f"it takes {info.dtype.name} values, not {array.dtype.name}")
            array = array.astype(info.dtype)
        return array


class SampleReader:
    """Reads samples that are asked for in their order, several large files at a time.

    The caller waits for each batch. Reading beside a run would stall the run's threads instead.
    """

    def __init__(self, samples: Samples, network: Network) -> None:
        self._samples, self._network = samples, network
        self._places = {name: place for place, name in enumerate(samples.names)}
        self._ready: dict[str, Future[Sample]] = {}

    def __call__(self, name: str) -> Sample:
        start = self._places[name]
        if start and name not in self._ready and self._threads > 1:  # many want only the first
            batch = self._samples.names[start : start + self._threads * _FILES_PER_READER]
            with ThreadPoolExecutor(self._threads, "atrous-reader") as pool:
                self._ready = {x: pool.submit(self._samples.read, self._network, x) for x in batch}
        future = self._ready.pop(name, None)
        return future.result() if future else self._samples.read(self._network, name)

    @cached_property
    def _threads(self) -> int:
        """The first few files stand for all."""
        paths = (self._samples.folder / name for name in self._samples.names[:_MOST_READERS])
        is_large = any(x.is_file() and x.stat().st_size >= _WORTH_A_THREAD for x in paths)
        return min(usable_cores(), _MOST_READERS) if is_large else 1


def _bytes_of(arrays: list[Array]) -> int:
    return sum(each.nbytes for each in arrays)
