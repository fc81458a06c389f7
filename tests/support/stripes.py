"""A task on which a smaller input really costs accuracy, and a network with channels to spare."""

import numpy as np
from PIL import Image

from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reshaping import Reshape
from support.networks import SeededBuilder


def stripe_classifier(size=32):
    """Whether a picture changes more from row to row (class 0) or from column to column."""
    net = SeededBuilder()
    edges = np.zeros((4, 2, 2, 3), np.float32)
    edges[:, 0, 0], edges[:2, 1, 0], edges[2:, 0, 1] = 1, -1, -1
    edges[1::2] *= -1
    copies = (
        np.tile(edges, (4, 1, 1, 1))
        * np.linspace(0.2, 0.4, 4, dtype=np.float32).repeat(4)[:, None, None, None]
    )
    x = net.input((1, size, size, 3), name="image")
    x = net.relu6(net.add(Convolution2d(), x, net.constant(copies), name="edges"), "edges_relu")
    sums = np.tile(np.eye(2, dtype=np.float32).repeat(2, 1), (8, 4)).reshape(16, 1, 1, 16) / 4
    mix = Convolution2d(padding=NamedPadding.SAME)
    x = net.relu6(net.add(mix, x, net.constant(sums), name="mix"), "mix_relu")
    x = net.add(Pooling2d(kind=PoolKind.AVERAGE, size=(size - 1,) * 2), x, name="pool")
    x = net.add(Reshape((1, 16)), x, name="flatten")
    totals = net.constant(np.tile(np.eye(2, dtype=np.float32), 8) * 4)
    return net.returning(net.add(FullyConnected(), x, totals, name="dense"))


def write_stripes(folder, count, *, labelled=True, seed=0, classes=(0, 1)):
    """Fine stripes of the class's direction, across coarse ones that outlast any shrinking."""
    random, places = np.random.default_rng(seed), np.arange(32)
    for number in range(count):
        kind = classes[number % len(classes)]
        fine = random.uniform(30, 60) * np.sin(places * 2 * np.pi / 3 + random.uniform(0, 6))
        coarse = random.uniform(30, 60) * np.sin(places * 2 * np.pi / 16 + random.uniform(0, 6))
        grey = 128 + fine[:, None] + coarse
        path = folder / (str(kind) if labelled else "") / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(grey.T if kind else grey)).convert("RGB").save(path)
    return folder
