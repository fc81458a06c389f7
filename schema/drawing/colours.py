"""Colours that stay apart for colour-blind readers, as ``#rrggbb``."""

import numpy as np

from atrous.schema.layers.operation import Operation
from atrous.schema.layers.traits import Category

NEUTRAL = "#8c939d"
OTHER = ("Other", NEUTRAL)
# Hues from Okabe and Ito's palette.
_COLOURS = {
    Category.CONVOLUTION: "#0072b2",
    Category.DEPTHWISE: "#56b4e9",
    Category.DENSE: "#d55e00",
    Category.POOLING: "#009e73",
    Category.ACTIVATION: "#e69f00",
    Category.NORMALIZATION: "#c9bd22",
    Category.ELEMENTWISE: "#cc79a7",
}
# From light to dark as well as from yellow to red, so that it reads without hue.
_RAMP = np.array([(250, 222, 130), (245, 165, 60), (226, 95, 40), (178, 24, 66)])


def family(op: Operation) -> tuple[str, str]:
    """The name and colour of the group that a layer belongs to."""
    shown = Category.DENSE if op.category is Category.RECURRENT else op.category
    return (shown.value, _COLOURS[shown]) if shown in _COLOURS else OTHER


def heat(share: float) -> str:
    """The colour of a value from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, each)):02x}" for each in _RAMP.T)


def blend(base: str, colour: str, share: float) -> str:
    """The colour that lies this share of the way from ``base`` to ``colour``."""
    pairs = zip(bytes.fromhex(base[1:]), bytes.fromhex(colour[1:]), strict=True)
    return "#" + bytes(round(old + (new - old) * share) for old, new in pairs).hex()
