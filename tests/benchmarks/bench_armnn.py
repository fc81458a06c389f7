"""Opening and saving .armnn files: a heavy one, and long ones."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from atrous.schema import load, save
from benchmarks.targets import report
from support.networks import SeededBuilder, small_classifier


def heavy():
    net = SeededBuilder()
    x = net.input((1, 8, 8, 528))
    for number in range(10):
        x = net.relu6(net.conv(x, 528, 528, name=f"conv{number}"))
    return net.returning(x)


def chain(layers):
    """Convolutions and activations in turn. Their weights do not count as layers."""
    net = SeededBuilder()
    x = net.input((1, 8, 8, 4))
    for number in range(layers // 2 - 1):
        x = net.relu6(net.conv(x, 4, 4, name=f"conv{number}"), f"relu{number}")
    return net.returning(x)


def peak_bytes():
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the peak of the process that started this one
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(path, saves):
    """In a fresh process, which is idle once a small file has imported the format."""
    load(path.with_name("small.armnn"))
    idle, start = peak_bytes(), time.perf_counter()
    network = load(path)
    network.require_valid()
    opened = time.perf_counter()
    if saves:
        save(network, path.with_name("saved.armnn"))
    print(json.dumps([opened - start, time.perf_counter() - opened, peak_bytes() - idle]))


def best_of_three(path, *options):
    command = [sys.executable, "-m", __spec__.name, "--measure", path, *options]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
    return [min(figures) for figures in zip(*runs, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.armnn")
        save(small_classifier(), path.with_name("small.armnn"))
        for release in ("20.08", "23.08"):
            save(heavy(), path, release)
            size = path.stat().st_size
            opening, saving, peak = best_of_three(path, "--save")
            tell = partial(report, column=f"Arm NN {release}")
            tell(f"Opening {size / 1e6:.0f} MB", opening, "s", at_most=0.5)
            tell("Saving it", saving, "s", at_most=1)
            tell("Peak memory over the file's size", peak / size, "×", at_most=2.5)
            seconds = {}
            for layers in (2_000, 20_000):
                save(chain(layers), path, release)
                seconds[layers] = best_of_three(path)[0]
            tell("Opening 20,000 layers", seconds[20_000], "s", at_most=5)
            tell("That over 2,000 layers", seconds[20_000] / seconds[2_000], "×", at_most=12)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(Path(sys.argv[2]), "--save" in sys.argv)
    else:
        main()
