"""A real sshd as a board, reached through pipes. No port is opened, and nothing is installed.

Debian's packages are unpacked under build/. Samba's wrappers give sshd one made-up user whose home
is a temporary folder, so it reads no real account's files, and needs none of root's set-up.
"""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from atrous.engine.backends.runtimes.board import disconnect_boards

UNPACKED = Path(__file__).resolve().parents[2] / "build" / "sshd"
_PACKAGES = ["openssh-server", "libnss-wrapper", "libuid-wrapper"]
_USER_ID = 54321


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{shlex.join(map(str, command))} failed: {done.stderr}"
    return done.stdout


def _download(folder, *apt_options):
    apt = ["apt-get", *apt_options]
    plan = _run(*apt, "install", "--simulate", "--no-install-recommends", *_PACKAGES)
    libraries = re.findall(r"^Inst (lib\S+) \(", plan, re.MULTILINE)
    _run(*apt, "download", *{*_PACKAGES, *libraries}, cwd=folder)


def unpack():
    """Unpack sshd, and the libraries that this machine lacks, unless that has been done."""
    UNPACKED.parent.mkdir(exist_ok=True)
    with UNPACKED.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if UNPACKED.exists():
            return
        with tempfile.TemporaryDirectory(dir=UNPACKED.parent) as folder:
            try:
                _download(folder)
            except AssertionError:  # the system's lists are missing or stale
                Path(folder, "lists/partial").mkdir(parents=True)
                own = ["-o", f"Dir::State::lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
                _run("apt-get", *own, "update")
                _download(folder, *own)
            for package in Path(folder).glob("*.deb"):
                _run("dpkg", "--extract", package, Path(folder, "root"))
            Path(folder, "root").rename(UNPACKED)


class SshBoard:
    """`command` is for $ATROUS_SSH. The host "board" works; "stranger" has a key not yet known."""

    def __init__(self, folder):
        unpack()
        self.home, self.scratch = Path(folder, "home"), Path(folder, "tmp")
        self.folder, self.command = Path(folder), f"ssh -F {shlex.quote(f'{folder}/ssh_config')}"
        self.home.mkdir()
        self.scratch.mkdir()
        for key in ("host_key", "user_key", "other_key"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        self.script("python3", "")
        self._write_server()
        self._write(
            "ssh_config",
            "Host stranger\n HostKeyAlias stranger",
            f"Host locked\n IdentityFile {folder}/other_key",
            f"Host !locked *\n IdentityFile {folder}/user_key",
            "Host *\n HostKeyAlias board\n User tester\n IdentitiesOnly yes\n IdentityAgent none",
            f" UserKnownHostsFile {folder}/known_hosts\n GlobalKnownHostsFile /dev/null",
            f" UpdateHostKeys no\n ProxyCommand /bin/sh {folder}/serve",
        )
        self._write("known_hosts", f"board {(self.folder / 'host_key.pub').read_text()}")

    def script(self, name, before):
        """A Python on the board, which first runs these shell commands."""
        path = self.home / name
        path.write_text(f'#!/bin/sh\n{before}\nexec {shlex.quote(sys.executable)} "$@"\n')
        path.chmod(0o755)
        return f"~/{name}"

    @property
    def logins(self):
        log = self.folder / "sshd.log"
        return log.read_text().count("Accepted publickey") if log.exists() else 0

    def processes(self):
        """The probe's server and worker, the worker last."""
        found = []
        for each in psutil.process_iter(["environ", "status"]):
            if (each.info["environ"] or {}).get("TMPDIR") == str(self.scratch):
                found += [each] * (each.info["status"] != psutil.STATUS_ZOMBIE)
        return sorted(found, key=lambda each: each.ppid() in {x.pid for x in found})

    def _write_server(self):
        folder, user_id = self.folder, os.getuid() or _USER_ID
        helpers = [
            f"Sshd{path.name[5:].title()}Path {path}"  # since OpenSSH 9.8
            for name in ("sshd-session", "sshd-auth")
            for path in UNPACKED.rglob(name)
        ]
        self._write(
            "sshd_config",
            f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub",
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none",
            "KbdInteractiveAuthentication no\nDisableForwarding yes\nPermitUserRC no",
            f"SetEnv PATH={self.home}:/usr/bin:/bin TMPDIR={self.scratch}",
            *helpers,
        )
        self._write("passwd", f"tester:x:{user_id}:{user_id}::{self.home}:/bin/sh")
        self._write("group", f"tester:x:{user_id}:")
        libraries = {str(path.parent) for path in UNPACKED.rglob("lib*.so*")}
        settings = {
            "LD_LIBRARY_PATH": ":".join(libraries),
            "LD_PRELOAD": "libuid_wrapper.so:libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": folder / "passwd",
            "NSS_WRAPPER_GROUP": folder / "group",
            "UID_WRAPPER": 1,
            **{f"UID_WRAPPER_INITIAL_{x}{y}ID": user_id for x in "RES" for y in "UG"},
        }
        server = [UNPACKED / "usr/sbin/sshd", "-i", "-f", folder / "sshd_config"]
        words = [*(f"{name}={value}" for name, value in settings.items()), *map(str, server)]
        self._write("serve", f"exec env {shlex.join(words)} -E {folder}/sshd.log")

    def _write(self, name, *lines):
        (self.folder / name).write_text("\n".join(lines) + "\n")


@pytest.fixture
def ssh_board(tmp_path_factory, monkeypatch):
    if not shutil.which("apt-get"):
        pytest.skip("the tests' sshd comes from Debian's or Ubuntu's packages")
    board = SshBoard(tmp_path_factory.mktemp("board"))
    monkeypatch.setenv("ATROUS_SSH", board.command)
    yield board
    disconnect_boards()
