"""Choosing a device, living within its limits, and the messages for what is missing."""

import ctypes
import os
import subprocess
import sys
from dataclasses import replace

import pyopencl
import pytest

from atrous.engine import Session, choose_method, list_devices
from atrous.engine.backends.opencl import driver, find_device, native
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.schema import ModelError
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.tensors import UINT8, Quantization
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier
from support.opencl import sessions_by_method


@pytest.fixture
def limit(monkeypatch):
    """Make the default device claim other limits."""
    device = find_device(None)
    return lambda **changes: monkeypatch.setattr(
        device, "limits", replace(device.limits, **changes)
    )


def assert_correct(network):
    inputs = sample_inputs(network)
    for session in sessions_by_method(network):
        assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))


def convolution(size, channels, kernel=3):
    net = SeededBuilder()
    x = net.input((1, size, size, channels), name="image")
    return net.returning(net.conv(x, channels, channels, kernel, name="conv"))


def test_a_device_is_chosen_by_name_part_or_position():
    names = list_devices("opencl")
    for wanted in (None, names[0], names[0][:6].swapcase(), "0"):
        assert Session(small_classifier(), "opencl", device=wanted).program.device == names[0]
    with pytest.raises(ModelError, match="no OpenCL device 'abacus': choose from 0: "):
        Session(small_classifier(), "opencl", device="abacus")


def test_devices_of_one_name_can_be_told_apart(monkeypatch):
    platforms = pyopencl.get_platforms()
    monkeypatch.setattr(pyopencl, "get_platforms", lambda: platforms * 2)
    names = [device.name for device in driver.all_devices.__wrapped__()]
    assert len(set(names)) == len(names) == 2 * len(list_devices("opencl"))


def test_a_wide_device_gets_gemm_only_when_the_tiles_fill_it(limit):
    limit(compute_units=100, has_local_memory=True, group_size=256)
    small, large = (choose_method(convolution(size, 64), "conv", "opencl") for size in (16, 256))
    assert (small.method, large.method) == ("direct", "gemm")
    assert "2 tiles for 100 compute units" in small.reason


def test_partial_sums_stay_within_the_memory_target(limit):
    limit(compute_units=132, has_local_memory=True)
    network = convolution(7, 512)
    session = Session(network, "opencl", methods={"conv": "gemm"})
    live = max(live_bytes(network).values())
    assert session.program.activation_bytes > 5 * live
    assert session.program.device_bytes <= 1.25 * (weight_bytes(network) + live)


def test_kernels_that_allow_smaller_work_groups_get_them(limit, monkeypatch):
    """As on Mali and Adreno, where the limit depends on a kernel's registers."""
    device = find_device(None)
    limit()
    monkeypatch.setattr(device, "_programs", {})
    monkeypatch.setattr(pyopencl.Kernel, "get_work_group_info", lambda *_: 48)
    assert_correct(small_classifier())
    assert device.limits.group_size == 32


def test_work_groups_too_small_for_the_kernels(limit):
    limit(group_size=1)
    with pytest.raises(ModelError, match="allows work-groups of 1, and the kernels need 16"):
        Session(small_classifier(), "opencl")


def test_tensors_spread_over_buffers_when_one_cannot_hold_them_all(limit):
    limit(largest_buffer=30_000)
    assert Session(small_classifier(), "opencl").program.activation_bytes > 30_000
    assert_correct(small_classifier())


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"largest_buffer": 2**20}, r"'conv'.*1×256×256×8 float32 takes 2.0 MiB.*allows 1.0 MiB"),
        ({"memory": 3 * 2**20}, r"weights and tensors take 4.0 MiB.*has 3.0 MiB"),
    ],
)
def test_a_network_too_large_for_the_device(limit, limits, message):
    limit(**limits)
    with pytest.raises(ModelError, match=f"{message}.*Make the input smaller"):
        Session(convolution(256, 8), "opencl")


def test_more_elements_than_the_kernels_can_index():
    net = SeededBuilder()
    x = net.input((3, 2**30), UINT8, Quantization.per_tensor(0.1))
    with pytest.raises(ModelError, match=r"'clamp'.*elements that kernels can index"):
        Session(net.returning(net.relu6(x, "clamp")), "opencl")


def test_weights_spread_over_buffers_too(limit):
    limit(largest_buffer=12_000)
    net = SeededBuilder()
    x = net.input((1, 4, 4, 16))
    for _ in range(3):
        x = net.conv(x, 16, 16)
    assert_correct(net.returning(x))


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
    assert_correct(convolution(4, 8))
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
