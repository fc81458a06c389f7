"""What is particular to OpenCL, and the messages for what is missing."""

import ctypes
import os
import subprocess
import sys

import pyopencl
import pytest

from atrous.engine import Session, list_devices
from atrous.engine.backends.opencl import driver, find_device, native
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError
from support.gpu import check, convolution, on_backends
from support.networks import small_classifier


def test_devices_of_one_name_can_be_told_apart(monkeypatch):
    platforms = pyopencl.get_platforms()
    monkeypatch.setattr(pyopencl, "get_platforms", lambda: platforms * 2)
    names = [device.name for device in driver.all_devices.__wrapped__()]
    assert len(set(names)) == len(names) == 2 * len(list_devices("opencl"))


@on_backends("opencl")
def test_kernels_that_allow_smaller_work_groups_get_them(backend, limit, monkeypatch):
    """As on Mali and Adreno, where the limit depends on a kernel's registers."""
    device = find_device(None)
    limit()
    monkeypatch.setattr(device, "_programs", {})
    monkeypatch.setattr(pyopencl.Kernel, "get_work_group_info", lambda *_: 48)
    assert not check("opencl", small_classifier())
    assert device.limits.group_size == 32


def test_transfers_use_nvidias_host_buffers_where_the_device_offers_them(monkeypatch):
    device, asked = find_device(None), []

    @native._CreateBuffer
    def create(context, flags, location, size, *_):
        asked.append((context, location, size))
        buffers.append(pyopencl.Buffer(device.context, flags, size))
        native._loader.clRetainMemObject(ctypes.c_void_p(buffers[-1].int_ptr))
        return buffers[-1].int_ptr

    buffers, address = [], ctypes.cast(create, ctypes.c_void_p).value
    monkeypatch.setattr(
        native._loader, "clGetExtensionFunctionAddressForPlatform", lambda *_: address
    )
    monkeypatch.setattr(pyopencl.Device, "extensions", "cl_nv_create_buffer")
    assert not check("opencl", convolution((4, 4), 8, 8))
    assert set(asked) == {(device.context.int_ptr, 1, 4 * 4 * 8 * 4)}


def test_a_failed_build_quotes_the_compiler(monkeypatch):
    monkeypatch.setattr(find_device(None), "_programs", {})
    monkeypatch.setattr(driver, "source", lambda *_, **__: "kernel void k() { undeclared = 1; }")
    with pytest.raises(ModelError, match=r"(?s)could not build.*Update its driver.*undeclared"):
        Session(small_classifier(), "opencl")


def test_an_error_of_the_driver_becomes_a_message(monkeypatch):
    allocate = driver.OpenClDevice.allocate
    monkeypatch.setattr(driver.OpenClDevice, "allocate", lambda self, _: allocate(self, 0))
    with pytest.raises(ModelError, match=r"OpenCL failed on .*INVALID_BUFFER_SIZE.*cpu backend"):
        Session(small_classifier(), "opencl")


def test_a_launch_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(pyopencl.Kernel, "set_arg", lambda *_: None)
    session = Session(small_classifier(), "opencl")
    with pytest.raises(ModelError, match="INVALID_KERNEL_ARGS"):
        session.run(sample_inputs(session.network))


def test_without_pyopencl(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    monkeypatch.delitem(sys.modules, driver.__name__)
    with pytest.raises(ModelError, match="pip install pyopencl"):
        Session(small_classifier(), "opencl")


def test_without_a_platform(tmp_path):
    script = "from atrous.engine import list_devices; list_devices('opencl')"
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"ModelError: OpenCL lists no device" in done.stderr
    assert b"nvidia.icd" in done.stderr
