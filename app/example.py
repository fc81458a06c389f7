"""The embedded example, and the generated samples that go with it."""

import io
import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

from atrous.resources.scenes import random_scene
from atrous.schema import ModelError
from atrous.schema.files import replacing
from atrous.schema.progress import Progress
from atrous.schema.tensors import Array

EXAMPLE = Path(str(resources.files("atrous.resources")), "example.armnn")
PICTURE = EXAMPLE.with_suffix(".png")
LABELS = EXAMPLE.with_name("example_labels.txt")
SAMPLES = 100  # to calibrate on, and as many to judge by
_SEED = 2  # training drew from seed 0, and the picture from 1


def write_example(folder: Path, progress: Progress) -> None:
    """Write ``model.armnn``, ``photos/`` without labels, and ``val/`` with masks.

    A file that is there stays as it is, so this also completes a run that was stopped.
    """
    for name, content in _missing_files(folder, progress):
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ModelError(f"cannot make it: {error.strerror}", path=path.parent) from error
        with replacing(path) as staged:
            staged.write_bytes(content)


def _missing_files(folder: Path, progress: Progress) -> Iterator[tuple[str, bytes]]:
    def is_missing(name: str) -> bool:
        return not os.path.lexists(folder / name)

    for name, source in {"model.armnn": EXAMPLE, "val/labels.txt": LABELS}.items():
        if is_missing(name):
            yield name, source.read_bytes()
    for number in range(2 * SAMPLES):
        progress(number, 2 * SAMPLES, "")
        places = ("photos",) if number < SAMPLES else ("val/images", "val/masks")
        names = [f"{place}/{number:03}.png" for place in places]
        if any(map(is_missing, names)):
            scene = zip(names, random_scene(np.random.default_rng([_SEED, number])), strict=False)
            yield from ((name, _png(pixels)) for name, pixels in scene if is_missing(name))


def _png(pixels: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
