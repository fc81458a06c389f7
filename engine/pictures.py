"""The pixels of a picture, from 0 to 255, whatever its depth, palette or transparency."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from atrous.schema.errors import ModelError
from atrous.schema.layers.geometry import Layout
from atrous.schema.tensors import Array, Dimensions, Symbol

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE = 255
_OVERSHOOT = 0.1  # of the range: filters leave a float picture a little outside it


def picture_layout(shape: Dimensions) -> Layout | None:
    """The layout in which a tensor of this shape holds pictures, if it can."""
    fitting = [each for each in Layout if len(shape) == 4 and shape[each.channel_axis] in _MODES]
    return min(fitting, key=lambda each: isinstance(shape[each.channel_axis], Symbol), default=None)


def decode_picture(
    picture: Image.Image, channels: int, assume: Callable[[str], object]
) -> Image.Image:
    """The picture with these channels; or as float grey, if it has more than 8 bits.

    Without a channel for it, transparency shows a white background.
    """
    if picture.mode[0] in "IF":
        stored = np.asarray(picture)
        grey = stored.astype(np.float32) * _WHITE / _full_scale(picture, stored, assume)
        if "transparency" in picture.info:
            grey[stored == picture.info["transparency"]] = _WHITE
        return Image.fromarray(grey)
    if picture.has_transparency_data and channels != 4:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    elif picture.mode == "LAB":  # Pillow converts it to nothing else
        picture = picture.convert("RGB")
    return picture.convert(_MODES[channels])


def pixel_values(decoded: Image.Image, channels: int) -> Array:
    """A decoded picture as floats: height, width and channels."""
    pixels = np.atleast_3d(np.asarray(decoded, np.float32))
    if decoded.mode == "F":
        pixels = pixels.repeat(channels, -1)
        pixels[..., 3:] = _WHITE  # opaque
    return pixels


def _full_scale(picture: Image.Image, stored: Array, assume: Callable[[str], object]) -> int:
    """The value of white. Floats and 32-bit integers do not declare it, so their values decide."""
    if picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format == "PPM"):
        return 2**16 - 1
    low, high = stored.min(), stored.max()
    scales = (1, _WHITE) if picture.mode == "F" else (_WHITE, 2**16 - 1)
    margin = _OVERSHOOT if picture.mode == "F" else 0
    for scale in scales:
        # Values from -1 to 1 must not pass for a black picture from 0 to 255.
        if high <= scale * (1 + margin):
            if low >= -scale * margin:
                assume(f"white is {scale} in a picture that does not declare its range")
                return scale
            break
    raise ModelError(
        f"its pixels run from {low:g} to {high:g}, which is neither 0 to {scales[0]} nor "
        f"0 to {scales[1]}: give the values in an .npy file"
    )
