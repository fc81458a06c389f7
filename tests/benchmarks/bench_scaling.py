"""How the time of `atrous compare` grows with the number of layers. `[SMALL LARGE]` sets them."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from atrous.schema import save
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import ElementwiseBinary
from benchmarks.targets import report
from support.networks import SeededBuilder


def residual_chain(layers):
    """Blocks of four layers, whose tensors have several sizes."""
    net = SeededBuilder()
    x = net.input((1, 4, 4, 8), name="input")
    for block in range(layers // 4):
        width = 8 * (1 + block % 5)
        y = net.add(Activation(Function.TANH), net.conv(x, 8, width, 1))
        x = net.add(ElementwiseBinary(), x, net.conv(y, width, 8, 1))
    return net.returning(x)


def seconds_to_compare(layers, folder):
    path = Path(folder, f"{layers}.onnx")
    save(residual_chain(layers), path)
    command = [sys.executable, "-m", "atrous.app", "compare", path, path, "--threads", "1"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main(small=2_000, large=20_000):
    with tempfile.TemporaryDirectory() as folder:
        seconds_to_compare(4, folder)  # fills the kernel cache
        few, many = (seconds_to_compare(layers, folder) for layers in (small, large))
    report(f"`compare` on {small:,} layers", few, "s")
    report(f"`compare` on {large:,} layers", many, "s")
    report("The larger over the smaller", many / few, "×", at_most=1.2 * large / small)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
