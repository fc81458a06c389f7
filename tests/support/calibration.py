"""Small networks and folders of samples, for the tests of compression."""

import numpy as np
from PIL import Image

from atrous.engine import Session
from atrous.engine.accuracy import Samples
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reshaping import Reshape
from support.networks import SeededBuilder


def write_arrays(folder, network, count=24, seed=0):
    """Seeded normal values, one .npy file for each sample. Returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for number in range(count):
        values = random.standard_normal(network.inputs[0].shape, np.float32)
        np.save(
            folder / f"{number:03}.npy",
            values + random.standard_normal(values.shape[-1], np.float32),
        )
    return folder


def write_pictures(folder, count=12, size=32):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(count):
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((size, size)).save(
            folder / f"{number:03}.png"
        )
    return folder


def samples_for(folder, network, count=24, seed=0):
    return Samples(write_arrays(folder, network, count, seed), network)


def real_outputs(network, samples, run=None):
    """The first output's real values for all samples. `run` stands in for Atrous's own session."""
    run, info = (
        run or Session(network, threads=1).run,
        network.info(network.output_layers[0].input(0)),
    )
    return np.array([info.to_real(run(each.inputs)[0]) for each in samples.stream(network)])


def sqnr(exact, other):
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.square(exact).sum() / np.square(other - exact).sum())


def small_detector(box_scale=640.0):
    """A SiLU trunk, and one output that holds 4 box numbers and then 3 scores for each cell."""
    net = SeededBuilder()
    x = net.conv(net.input((1, 16, 16, 3), name="image"), 3, 8, name="stem", stride=(2, 2))
    x = net.add(Activation(Function.SILU), x, name="silu")
    scale = net.constant(np.float32(box_scale / 4))
    boxes = net.add(
        ElementwiseBinary(Binary.MUL), net.conv(x, 8, 4, name="box"), scale, name="size"
    )
    scores = net.add(Activation(Function.SIGMOID), net.conv(x, 8, 3, name="class"), name="scores")
    joined = net.add(Concat(-1), boxes, scores, name="join")
    return net.returning(net.add(Reshape((1, 64, 7)), joined, name="rows"))
