"""Opening ResNet-18, and converting it with verification. Each figure has a process of its own."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.targets import report
from support.shared import MODELS

MODEL = MODELS / "resnet18_f32_onnx.onnx"
SAMPLE_SECONDS = 0.005
IDLE = "import time, atrous.app.cli.convert; time.sleep(0.1)"
OPEN = """
import sys, time
from atrous.schema import load
start = time.perf_counter()
load(sys.argv[1]).require_valid()
print(time.perf_counter() - start)
"""


def resident_bytes(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def watch(*arguments):
    """Seconds, and the peak memory of the process with its child, the outside runtime."""
    start, peak, children = time.perf_counter(), 0, []
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Between fork and exec, a child shows its parent's memory as its own.
            children = children or [
                c for c in process.children() if c.cmdline() != process.cmdline()
            ]
        peak = max(peak, sum(map(resident_bytes, [process, *children])))
        time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, peak


def main():
    if not MODEL.exists():
        sys.exit("This needs ../shared.")
    opening = subprocess.check_output([sys.executable, "-c", OPEN, MODEL])
    report("Opening it, with the import of `onnx`", float(opening), "s", at_most=1)
    _, idle = watch("-c", IDLE)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("armnn", "tflite", "onnx"):
            seconds, peak = watch(
                "-m", "atrous.app", "convert", MODEL, Path(folder, f"out.{suffix}")
            )
            column = f"To `.{suffix}`"
            report("Converting and verifying", seconds, "s", column=column, at_most=10)
            share = (peak - idle) / MODEL.stat().st_size
            report("Peak memory above idle, over its size", share, "×", column=column, at_most=6)


if __name__ == "__main__":
    main()
