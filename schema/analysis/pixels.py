"""How a picture's pixels become the real values of an input."""

import math
import re
from dataclasses import dataclass
from typing import Self

from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer
from atrous.schema.layers.boundary import Input

WHITE = 255


@dataclass(frozen=True)
class Normalization:
    """``(pixel - mean) / deviation``, for pixels from 0 to 255: one value, or one per channel."""

    description: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Self:
        """From stated values. Deviations below 1 are for pixels from 0 to 1, as in torchvision."""
        if not all(len(each) in (1, 3, 4) for each in (mean, deviation)):
            raise ModelError("a mean and a deviation have one value each, or one for each channel")
        if not all(map(math.isfinite, mean + deviation)) or min(deviation) <= 0:
            raise ModelError("a mean must be finite, and a deviation above 0")
        scale = WHITE if max(deviation) < 1 else 1
        stated = [", ".join(f"{each:g}" for each in values) for values in (mean, deviation)]
        return cls(
            f"mean {stated[0]} and deviation {stated[1]}, of pixels from 0 to {WHITE // scale}",
            tuple(each * scale for each in mean),
            tuple(each * scale for each in deviation),
        )

    @staticmethod
    def parse(text: str) -> "Normalization":
        """The one with this name, or one typed as ``MEAN/DEVIATION``."""
        if preset := NORMALIZATIONS.get(text.strip().lower()):
            return preset
        try:
            mean, deviation = (
                tuple(map(float, re.findall(r"[^\s,;()\[\]]+", part))) for part in text.split("/")
            )
        except ValueError:
            raise ModelError(
                f"'{text}' is no normalization: choose from {', '.join(NORMALIZATIONS)}, "
                "or give MEAN/DEVIATION, as in 127.5/127.5 or 0.5,0.4,0.4/0.2,0.2,0.2"
            ) from None
        return Normalization.of(mean, deviation)


NORMALIZATIONS = {
    "signed": Normalization("-1 to 1", (127.5,), (127.5,)),
    "unit": Normalization("0 to 1", (0,), (255,)),
    "imagenet": Normalization("ImageNet", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "raw": Normalization("0 to 255", (0,), (1,)),
}


def folded_normalization(layer: Layer) -> Normalization | None:
    """For an input that an edit has made take pixels, the normalization that it took before."""
    if isinstance(layer.op, Input) and layer.op.folded_deviation:
        return Normalization("folded", layer.op.folded_mean, layer.op.folded_deviation)
    return None
