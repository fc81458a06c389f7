"""A stale, corrupt or read-only kernel cache never gives a wrong result."""

import ctypes
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import time

import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu import kernels
from atrous.engine.backends.cpu.kernels import EVERY_KERNEL, ON_DEMAND, bytewise, cache
from atrous.engine.backends.cpu.warmup import background_command, warmup_command
from atrous.schema.layers.reduction import ArgMinMax
from support.networks import SeededBuilder, small_classifier


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "kernels")
    return tmp_path / "kernels" / "lookup"


def command_for(network):
    return warmup_command(network, lambda: Session(network))


def compile_and_try():
    """Whether the kernel came from the cache."""
    kernel = cache.compile_cached("lookup", bytewise.lookup())
    table, data = (ctypes.create_string_buffer(each) for each in (b"xyz", b"\2\0\1"))
    arguments = (ctypes.c_int64 * 7)(3, *map(ctypes.addressof, (data, data, table)), 1)
    kernel.ctypes(ctypes.addressof(arguments), 0)
    assert data.value == b"zxy"
    return bool(kernel.cache_hits)


def test_the_second_use_loads_from_the_cache(folder):
    assert [compile_and_try(), compile_and_try()] == [False, True]


@pytest.mark.parametrize("pattern", ["*/*.nbc", "*/*.nbi", "sha256"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:40] + b"\xcc" + b[41:]]
)
def test_a_damaged_entry_is_compiled_again(folder, pattern, damage):
    compile_and_try()
    (file,) = folder.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert [compile_and_try(), compile_and_try()] == [False, True]


def test_a_read_only_cache_is_still_used(folder, monkeypatch):
    compile_and_try()
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    assert compile_and_try()


def test_a_cache_that_cannot_be_made_is_done_without(folder):
    folder.parent.write_text("a file in the folder's place")
    assert [compile_and_try(), compile_and_try()] == [False, False]


def test_another_source_or_cpu_gets_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "cache.py"))
    folders = set()
    for text in ("one", "two"):
        (tmp_path / "simd.py").write_text(text)
        folders.add(cache.cache_folder.__wrapped__())
    monkeypatch.setattr(cache, "FEATURES", {"+other"})
    assert len(folders | {cache.cache_folder.__wrapped__()}) == 3


def test_the_child_process_compiles_what_is_missing(tmp_path, monkeypatch):
    network = small_classifier()
    Session(network)
    assert command_for(network) is None
    monkeypatch.setenv("ATROUS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "cache_folder", cache.cache_folder.__wrapped__)
    command = command_for(network)
    assert command[0] == sys.executable
    done = subprocess.run([*command[:3], "clock"], capture_output=True, text=True, check=True)
    assert done.stdout == "1 1\n"
    assert set(command) - set(command_for(network)) == {"clock"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_a_terminated_child_leaves_no_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATROUS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "cache_folder", cache.cache_folder.__wrapped__)
    with subprocess.Popen(command_for(small_classifier())) as child:
        while child.poll() is None and not any(tmp_path.glob("kernels/*/tmp*/*")):
            time.sleep(0.01)
        child.terminate()
    assert child.returncode
    assert not any(tmp_path.glob("kernels/*/tmp*"))


def test_rarer_kernels_wait_until_a_network_needs_them(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    net = SeededBuilder()
    finder = net.returning(net.add(ArgMinMax(), net.input((5, 9))))
    usual = set(command_for(small_classifier()))
    assert not usual & {kernel.name for kernel in ON_DEMAND}
    assert set(command_for(finder)) - usual == {"locate"}
    assert set(background_command()) >= usual | {kernel.name for kernel in ON_DEMAND}
    assert not any(tmp_path.iterdir())


def test_every_kernel_is_listed_for_the_background():
    """A kernel's factory is a public function that returns a Body."""
    modules = (
        importlib.import_module(f"{kernels.__name__}.{each.name}")
        for each in pkgutil.iter_modules(kernels.__path__)
    )
    factories = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__annotations__.get("return") == cache.Body and not name.startswith("_")
    }
    assert len(factories) > 20
    assert factories <= {kernel.factory for kernel in EVERY_KERNEL}
