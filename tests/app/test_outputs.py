"""Every file that Atrous writes, against every fault of the place that it goes to."""

import errno
import os
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from atrous.app import settings
from atrous.app.cli import main
from atrous.app.panels.panel import Panel
from atrous.app.window import desktop
from atrous.app.window.recovery import Journal, Store
from atrous.engine.export import export
from atrous.engine.profiling.measuring import Budget, profile
from atrous.engine.profiling.reports import write_report
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import ModelError, load, save
from atrous.schema.edits.recipes import write_recipe
from atrous.schema.edits.weights import export_weights
from atrous.schema.ir.selection import find_layer
from support.networks import small_classifier
from support.onnx_models import model_of, normal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made as on Linux")


class Output(NamedTuple):
    name: str
    write: Callable  # given the path, and the things that can be written
    in_window: bool = False


def write_run(path, have):
    words = ["run", have.model, "--input", have.input, "--backend", "reference", "-o", path]
    if main(list(map(str, words))):
        raise ModelError(have.stderr())


def write_weights(path, have):
    export_weights(have.network, find_layer(have.network, "dense").id, "weights", path)


def write_settings(path, have):
    have.patch.setenv("ATROUS_HOME", str(path.parent))
    have.patch.setattr(settings, "suppress", lambda *_: nullcontext())  # to see what it would hide
    settings.remember(theme="dark")


def write_journal(path, have):
    store = Store(path.parent)
    have.patch.setattr(store, "claim", lambda: True)  # its lock file is no output
    store.write(Journal("name", None, None, []))


def write_menu_entry(path, have):
    have.patch.setattr(desktop.platformdirs, "user_data_path", lambda: path.parents[4])
    desktop.install_desktop_entry()


OUTPUTS = [
    *(
        Output(f"model.{suffix}", lambda path, have: save(have.network, path))
        for suffix in ("armnn", "tflite", "onnx")
    ),
    Output("exported.armnn", lambda path, have: export(have.network, path, verify=False)),
    Output("external.onnx", lambda path, have: save(have.external, path)),
    Output("weights.npy", write_weights),
    Output("outputs.npz", write_run),
    Output("edits.recipe", lambda path, have: write_recipe([], path)),
    *(
        Output(f"report.{suffix}", lambda path, have: write_report(have.profile, path))
        for suffix in ("html", "csv", "json")
    ),
    Output("settings.json", write_settings),
    Output("journal.json", write_journal),
    Output("atrous.svg", write_menu_entry),
    *(
        Output(f"graph.{suffix}", lambda path, have: have.window.graph.export_image(path), True)
        for suffix in ("png", "svg")
    ),
    Output("panel.png", lambda path, have: have.panel.export_image(path), True),
]


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("things"), small_classifier()
    model = model_of("(float[1,32] x) => (float[1,32] y) { y = MatMul (x, w) }", w=normal(32, 32))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights")
    np.save(folder / "x.npy", normal(1, 32))
    return {
        "network": network,
        "external": load(folder / "m.onnx"),
        "model": folder / "m.onnx",
        "input": folder / "x.npy",
        "profile": profile(Workload(network, RunConfig("reference")), Budget(runs=2)),
    }


@pytest.fixture(params=OUTPUTS, ids=lambda each: each.name)
def output(request, things, tmp_path, monkeypatch, capsys):
    """The path of an output in an empty folder, and a function that writes it."""
    have = SimpleNamespace(**things, patch=monkeypatch, stderr=lambda: capsys.readouterr().err)
    if request.param.in_window:
        have.window = request.getfixturevalue("user").window
        have.panel = have.window.findChild(Panel)
    path = tmp_path / "icons/hicolor/scalable/apps" / request.param.name
    path.parent.mkdir(parents=True)
    return path, lambda: request.param.write(path, have)


@contextmanager
def room_for(size):
    import resource

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def failing_with(error):
    def fail(*_):
        raise error

    return fail


def clear(folder):
    for each in folder.iterdir():
        each.unlink()


def names(folder):
    return [each.name for each in folder.iterdir()]


def test_a_failed_write_is_reported_and_leaves_the_old_file(output):
    path, write = output
    write()
    size = max(each.stat().st_size for each in path.parent.iterdir())
    clear(path.parent)
    path.write_text("old")
    for room in (0, size // 2, size - 1):  # the last is met only when the file is closed
        with pytest.raises(ModelError, match=f"{path.name}: cannot write it"), room_for(room):
            write()
        assert (names(path.parent), path.read_text()) == ([path.name], "old")
    for step, error, raised in (
        ("fsync", OSError(errno.EIO, "Input/output error"), ModelError),
        ("replace", PermissionError(errno.EACCES, "Permission denied"), ModelError),
        ("fsync", SystemExit(), SystemExit),
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, step, failing_with(error))
            with pytest.raises(raised):
                write()
        assert (names(path.parent), path.read_text()) == ([path.name], "old")


def test_mode_owner_and_other_hard_links_are_kept(output, tmp_path):
    path, write = output
    path.write_text("old")
    path.chmod(0o640)
    with suppress(PermissionError):
        os.chown(path, 1234, 4321)
    os.link(path, tmp_path / "backup")
    old = path.stat()
    write()
    for each in map(Path.stat, path.parent.iterdir()):
        assert (each.st_mode, each.st_uid, each.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert path.read_bytes() != (tmp_path / "backup").read_bytes() == b"old"
    with pytest.MonkeyPatch.context() as patch:  # an owner that cannot be kept stops nothing
        patch.setattr(os, "chown", failing_with(PermissionError()))
        write()
    assert path.stat().st_mode == old.st_mode


def test_a_fifo_is_written_through_or_refused(output, monkeypatch):
    import fcntl

    path, write = output
    monkeypatch.setattr(settings, "_read", dict)
    os.mkfifo(path)
    with pytest.raises(ModelError, match=r"nothing is reading|external data"):
        write()
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 2**20)
        if path.name == "external.onnx":
            with pytest.raises(ModelError, match="external data"):
                write()
            return
        write()
        received = reader.read()
    assert (names(path.parent), path.is_fifo()) == ([path.name], True)
    path.unlink()
    write()
    assert len(received) == path.stat().st_size


def test_a_folder_or_socket_is_refused(output, monkeypatch):
    path, write = output
    path.mkdir()
    with pytest.raises(ModelError, match="it is a folder"):
        write()
    path.rmdir()
    monkeypatch.chdir(path.parent)  # a socket's name must be short
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(path.name)
    with pytest.raises(ModelError, match="or a socket"):
        write()
    assert (names(path.parent), path.is_socket()) == ([path.name], True)


def test_a_device_stays_a_device(output, monkeypatch):
    path, write = output
    monkeypatch.setattr(settings, "_read", dict)
    try:
        os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(1, 7))  # like /dev/full: it has no room
    except PermissionError:
        pytest.skip("this user cannot make device nodes")
    with pytest.raises(ModelError, match="cannot write it"):
        write()
    assert (names(path.parent), path.is_char_device()) == ([path.name], True)
