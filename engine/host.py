"""The machine that Atrous runs on."""

import functools
import os
import platform
import re
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def cpu_name() -> str:
    """The processor's model name."""
    linux = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", linux.read_text()) if linux.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
