"""`python -m benchmarks [NAME [ARGUMENTS]]`: every bench_*.py here, each in its own process."""

import subprocess
import sys
from pathlib import Path

from atrous.engine.host import cpu_name, usable_cores

names = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
print(f"{cpu_name()}, {usable_cores()} cores")
failed = []
for name in sys.argv[1:2] or names:
    print(f"\n== {name}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.bench_{name}", *sys.argv[2:]]
    if subprocess.run(command).returncode:
        failed.append(name)
sys.exit(f"Failed to run: {', '.join(failed)}" if failed else 0)
