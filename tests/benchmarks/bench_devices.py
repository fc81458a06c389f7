"""tiny_vww_int8 on devices: the wait for a figure in the window, and whose figures they are.

The board is this machine, through a real sshd. An argument sets the number of edits.
"""

import csv
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from atrous.app.launch import start_qt
from atrous.app.window.main import MainWindow
from atrous.engine import BACKENDS, Board, RunConfig, Workload
from atrous.engine.profiling import Budget, profile
from atrous.schema import load
from benchmarks.bench_live import edit, wait_for_result
from benchmarks.targets import report
from support.shared import MODELS
from support.sshd import SshBoard

MODEL = MODELS / "tiny_vww_int8.tflite"
U55, BOARD = RunConfig("ethos-u", device="u55-128"), Board("board")


def time_edits(edits):
    application, window = start_qt(), MainWindow()
    window.show()
    window.profiler.set_config(U55)
    window.start(MODEL)
    for what, config, target in (
        ("its Ethos-U55 figure", U55, 2),
        ("a verdict over ssh, LiteRT", RunConfig("litert", 1, board=BOARD), 3),
        ("a verdict over ssh, ONNX Runtime", RunConfig("onnxruntime", 1, board=BOARD), 3),
    ):
        window.profiler.set_config(config)
        wait_for_result(window)
        longest = max(edit(window, number) for number in range(edits))
        report(f"From an edit to {what}, longest of {edits}", longest, "s", at_most=target)
    window.close_without_asking()
    window.document.jobs.close()
    application.quit()


def compare_with_the_tools(folder):
    words = "--accelerator-config ethos-u55-128 --config Arm/vela.ini --memory-mode Shared_Sram"
    words += f" --system-config Ethos_U55_High_End_Embedded --output-dir {folder}"
    vela = [sys.executable, "-m", "ethosu.vela", MODEL, *words.split()]
    subprocess.run(vela, check=True, capture_output=True)
    (summary,) = csv.DictReader(next(Path(folder).glob("*_summary_*")).read_text().splitlines())
    ours = profile(Workload(load(MODEL), U55)).cycles
    report("Cycles, off Vela's own by", abs(ours - int(summary["cycles_total"])), at_most=0)
    if BACKENDS["tflite-micro"].is_installed:
        script = "import sys; from tflite_micro import runtime;"
        script += "runtime.Interpreter.from_file(sys.argv[1], arena_size=2**20).print_allocations()"
        log = subprocess.run([sys.executable, "-c", script, MODEL], capture_output=True, text=True)
        theirs = int(re.search(r"total (\d+) bytes", log.stderr)[1])
        ours = profile(Workload(load(MODEL), RunConfig("tflite-micro"))).memory_bytes
        report("The arena, off tflite-micro's own by", abs(ours - theirs), "bytes", at_most=0)


def compare_with_local_runs(rounds):
    for backend in ("litert", "onnxruntime"):
        pair = [Workload(load(MODEL), RunConfig(backend, 1, board=each)) for each in (BOARD, None)]
        times = ([profile(each, Budget(0.5)).time_ms for each in pair] for _ in range(rounds))
        ratio = statistics.median(remote / local for remote, local in times)
        what = f"The total through ssh against the local one, `{backend}`"
        report(what, 100 * (ratio - 1), "%", at_most=10, at_least=-10)


def main():
    if not MODELS.is_dir() or not BACKENDS["ethos-u"].is_installed:
        sys.exit("This benchmark needs the published models, and Vela.")
    count = int(sys.argv[1]) if sys.argv[1:] else 10
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ATROUS_HOME=home, ATROUS_SSH=SshBoard(home).command)
        compare_with_the_tools(home)
        compare_with_local_runs(count)
        time_edits(count)


if __name__ == "__main__":
    main()
