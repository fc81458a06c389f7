"""Small networks that can really answer, and generated folders for them to answer."""

import numpy as np
from PIL import Image

from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import Reshape
from support.networks import SeededBuilder

COLOURS = ["red", "lime", "blue"]


def _pick(net, order, size):
    weights = net.constant(np.eye(3, dtype=np.float32)[list(order)].reshape(-1, 1, 1, 3))
    return net.add(Convolution2d(), net.input((1, *size, 3)), weights, name="pick")


def colour_segmenter(size=(16, 16), order=(0, 1, 2)):
    """Each pixel's class is its strongest channel, in this order."""
    net = SeededBuilder()
    return net.returning(_pick(net, order, size))


def colour_classifier(order=(0, 1, 2)):
    """A picture's class is its strongest channel, in this order."""
    net = SeededBuilder()
    pooled = net.add(Pooling2d(size=(8, 8)), _pick(net, order, (8, 8)), name="pool")
    return net.returning(net.add(Reshape((1, len(order))), pooled))


def constant_outputs(*arrays, size=(64, 64)):
    """A network that takes a picture, and always returns these."""
    net = SeededBuilder()
    net.input((1, *size, 3))
    return net.returning(*(net.constant(np.asarray(each, np.float32)) for each in arrays))


def picture(path, colour, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, "PNG")


def class_folders(root, names=COLOURS, count=2):
    """A folder of plain pictures for each colour, and the colours' label file beside them."""
    for name, colour in zip(names, COLOURS, strict=False):
        for number in range(count):
            picture(root / "data" / name / f"{number}.png", colour)
    (root / "labels.txt").write_text("\n".join(COLOURS))
    return root / "data"


def flags(root, count=2):
    """Wide pictures, red on the left and blue on the right, with their masks."""
    mask = np.tile(np.uint8([0, 2]).repeat(16), (16, 1))
    for folder, pixels in (("images", np.eye(3, dtype=np.uint8)[mask] * 255), ("masks", mask)):
        (root / folder).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(pixels).save(root / folder / f"{number}.png")
    return root
