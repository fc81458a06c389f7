"""Colours that stay apart for colour-blind readers, as ``#rrggbb``."""

import numpy as np

from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.operation import Operation

NEUTRAL = "#8c939d"
OTHER = ("Other", NEUTRAL)
# Hues from Okabe and Ito's palette, by the module that declares the layer.
_FAMILIES = {
    "convolution": ("Convolution", "#0072b2"),
    "dense": ("Dense", "#d55e00"),
    "recurrent": ("Dense", "#d55e00"),
    "pooling": ("Pool, resize", "#009e73"),
    "reduction": ("Pool, resize", "#009e73"),
    "resize": ("Pool, resize", "#009e73"),
    "activation": ("Activation", "#e69f00"),
    "normalization": ("Normalization", "#c9bd22"),
    "elementwise": ("Element-wise", "#cc79a7"),
}
# From light to dark as well as from yellow to red, so that it reads without hue.
_RAMP = np.array([(250, 222, 130), (245, 165, 60), (226, 95, 40), (178, 24, 66)])


def family(op: Operation) -> tuple[str, str]:
    """The name and colour of the group that a layer belongs to."""
    if isinstance(op, DepthwiseConvolution2d):
        return "Depthwise", "#56b4e9"
    return _FAMILIES.get(type(op).__module__.rpartition(".")[2], OTHER)


def heat(share: float) -> str:
    """The colour of a value from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return "#" + "".join(f"{round(np.interp(share, stops, each)):02x}" for each in _RAMP.T)


def blend(base: str, colour: str, share: float) -> str:
    pairs = zip(bytes.fromhex(base[1:]), bytes.fromhex(colour[1:]), strict=True)
    return "#" + bytes(round(old + (new - old) * share) for old, new in pairs).hex()
