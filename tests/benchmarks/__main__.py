"""`python -m benchmarks [NAME [ARGUMENTS]]`: every bench_*.py here, each in its own process.

One that runs whole, with no arguments, rewrites its tables in docs/performance.md.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding

from atrous.engine.host import cpu_name, usable_cores
from benchmarks import manual
from benchmarks.targets import FIGURES_FILE, read_figures


def run(name, arguments, machine):
    """Whether the benchmark ran to its end."""
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "figures.jsonl")
        command = [sys.executable, "-m", f"benchmarks.bench_{name}", *arguments]
        if subprocess.run(command, env=os.environ | {FIGURES_FILE: str(kept)}).returncode:
            return False
        if kept.exists() and not arguments:
            manual.write(name, *read_figures(kept, machine))
    return True


def main():
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    machine = f"{cpu_name()} ({llvmlite.binding.get_host_cpu_name()}), {usable_cores()} cores"
    print(machine)
    failed = []
    for name in sys.argv[1:2] or [each.stem.removeprefix("bench_") for each in files]:
        print(f"\n== {name}", flush=True)
        if not run(name, sys.argv[2:], machine):
            failed.append(name)
    sys.exit(f"Failed to run: {', '.join(failed)}" if failed else 0)


main()
