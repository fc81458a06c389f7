"""Installs the Debian or Ubuntu packages that a make target needs, saying so first.

Usage: python scripts/system_packages.py venv|run|test
"""

import importlib.util
import os
import shutil
import subprocess
import sys

QT = [
    "fonts-dejavu-core",
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libglib2.0-0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-keysyms1",
    "libxcb-shape0",
    "libxkbcommon-x11-0",
    "libxkbcommon0",
]
TEST_TOOLS = [
    "chromium",
    "flatbuffers-compiler",
    "gcc",
    "libc6-dev",
    "openssh-client",
    "xauth",
    "xvfb",
]
# PoCL and Mesa's llvmpipe run the GPU backends on the CPU.
GPU_TOOLS = ["glslang-tools", "libegl-mesa0", "libgl1-mesa-dri", "libgles2", "pocl-opencl-icd"]


def needed(target: str) -> list[str]:
    if target == "venv":
        has_pip = importlib.util.find_spec("ensurepip")
        return [] if has_pip else [f"python3.{sys.version_info.minor}-venv"]
    return QT + TEST_TOOLS + GPU_TOOLS if target == "test" else QT


def installed() -> set[str]:
    """With the names that packages provide, since newer releases have renamed some."""
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Provides}\n"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = (line.replace(",", " ").split() for line in lines)
    return {name for status, *names in rows if status == "installed" for name in names}


def install(packages: list[str]) -> bool:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if sudo and not shutil.which("sudo"):
        return False
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], check=False)
    command = [*apt, "install", "--yes", "--no-install-recommends", *packages]
    return subprocess.run(command, check=False).returncode == 0


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything else checks
        sys.exit("Atrous needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 run")
    if not shutil.which("apt-get"):
        return
    missing = sorted(set(needed(sys.argv[1])) - installed())
    if missing:
        print(f"Installing missing system packages with apt-get: {' '.join(missing)}", flush=True)
        if not install(missing):
            print(f"That failed. Ask an administrator to run: apt-get install {' '.join(missing)}")


if __name__ == "__main__":
    main()
