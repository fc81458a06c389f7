"""A stale, corrupt or read-only kernel cache never gives a wrong result."""

import ctypes
import os
import subprocess
import sys
import time

import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu.kernels import cache, elementwise
from atrous.engine.backends.cpu.warmup import warmup_command
from support.networks import small_classifier


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "kernels")
    return tmp_path / "kernels" / "lookup"


def compile_and_try():
    """Whether the kernel came from the cache."""
    kernel = cache.compile_cached("lookup", elementwise.lookup())
    table, data = (ctypes.create_string_buffer(each) for each in (b"xyz", b"\2\0\1"))
    arguments = (ctypes.c_int64 * 4)(3, *map(ctypes.addressof, (data, data, table)))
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
    assert warmup_command(network) is None
    monkeypatch.setenv("ATROUS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "cache_folder", cache.cache_folder.__wrapped__)
    command = warmup_command(network)
    assert command[0] == sys.executable
    done = subprocess.run([*command[:3], "clock"], capture_output=True, text=True, check=True)
    assert done.stdout == "1 1\n"
    assert set(command) - set(warmup_command(network)) == {"clock"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_a_terminated_child_leaves_no_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATROUS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "cache_folder", cache.cache_folder.__wrapped__)
    with subprocess.Popen(warmup_command(small_classifier())) as child:
        while child.poll() is None and not any(tmp_path.glob("kernels/*/tmp*/*")):
            time.sleep(0.01)
        child.terminate()
    assert child.returncode
    assert not any(tmp_path.glob("kernels/*/tmp*"))
