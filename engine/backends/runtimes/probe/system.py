"""What the probe can tell of the machine that it is on, from Linux's own files."""

from __future__ import annotations

import os
import platform
import re
import time
from pathlib import Path

_ARM_CORES = {
    **{0xC07: "A7", 0xC09: "A9", 0xD03: "A53", 0xD04: "A35", 0xD05: "A55", 0xD07: "A57"},
    **{0xD08: "A72", 0xD09: "A73", 0xD0B: "A76", 0xD41: "A78", 0xD42: "A78AE"},
}
_PI_FLAGS = {1: "its supply voltage is too low", 14: "its firmware has lowered the clock"}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def usable_cores() -> set[int]:
    """The numbers of the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cpu_name(root: Path = Path("/")) -> str:
    """The processor's name, after the board's if it has one."""
    text = _read(root / "proc/cpuinfo")
    parts = re.findall(r"implementer\s*: 0x41\n(?:.+\n)*?CPU part\s*: (0x\w+)", text)
    cores = (
        f"Cortex-{_ARM_CORES[part]}" for part in (int(x, 16) for x in parts) if part in _ARM_CORES
    )
    named = re.search(r"model name\s*: (.+)", text)
    cpu = " + ".join(dict.fromkeys(cores)) or (named[1] if named else platform.machine())
    return ", ".join(filter(None, (_read(root / "proc/device-tree/model"), cpu)))


def spare_core_seconds() -> float:
    """Processor time, since some moment, that this process either used or could have had."""
    rows = re.findall(r"^cpu([0-9]+)(?: [0-9]+){3} ([0-9]+)", _read(Path("/proc/stat")), re.M)
    cores = usable_cores()
    ticks = sum(int(idle) for core, idle in rows if int(core) in cores)
    return time.process_time() + (ticks / os.sysconf("SC_CLK_TCK") if rows else 0)


def throttling(root: Path = Path("/")) -> str:
    """Why the processor is being held below its speed; empty if it is not."""
    for path in root.glob("sys/devices/platform/soc*/*firmware/get_throttled"):
        for mask, reason in _PI_FLAGS.items():
            if int(_read(path) or "0", 16) & mask:
                return reason
    for cooler in root.glob("sys/class/thermal/cooling_device*"):
        if "cpufreq" in _read(cooler / "type") and _read(cooler / "cur_state") not in ("", "0"):
            return "it is too hot"
    for policy in root.glob("sys/devices/system/cpu/cpufreq/policy*"):
        allowed, most = (_read(policy / f"{each}_max_freq") for each in ("scaling", "cpuinfo"))
        if allowed.isdecimal() and most.isdecimal() and int(allowed) < 0.9 * int(most):
            return f"its clock is limited to {int(allowed) // 1000} of {int(most) // 1000} MHz"
    return ""
