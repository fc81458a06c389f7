"""Choosing a device, and living within its limits."""

import pytest

from atrous.engine import Session, choose_method, list_devices
from atrous.engine.memory import live_bytes
from atrous.schema import ModelError
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.layers.joining import Pad
from atrous.schema.tensors import UINT8, Quantization
from support.gpu import check, convolution, on_backends
from support.networks import SeededBuilder, small_classifier


def test_a_device_is_chosen_by_name_part_or_position(backend):
    names = list_devices(backend)
    for wanted in (None, names[0], names[0][:6].swapcase(), "0"):
        assert Session(small_classifier(), backend, device=wanted).program.device == names[0]
    with pytest.raises(ModelError, match="device 'abacus': choose from 0: "):
        Session(small_classifier(), backend, device="abacus")


def test_a_wide_device_gets_gemm_only_when_the_tiles_fill_it(backend, limit):
    limit(compute_units=100, has_local_memory=True, group_size=256)
    small, large = (
        choose_method(convolution((size, size), 64, 64), "conv", backend) for size in (16, 256)
    )
    assert (small.method, large.method) == ("direct", "gemm")
    assert "2 tiles for 100 compute units" in small.reason


def test_partial_sums_stay_within_the_memory_target(backend, limit):
    limit(compute_units=132, has_local_memory=True)
    network = convolution((7, 7), 512, 512)
    session = Session(network, backend, methods={"conv": "gemm"})
    live = max(live_bytes(network).values())
    assert session.program.activation_bytes > 5 * live
    assert session.program.device_bytes <= 1.25 * (weight_bytes(network) + live)


def test_work_groups_too_small_for_the_kernels(backend, limit):
    limit(group_size=1)
    with pytest.raises(ModelError, match="allows work-groups of 1, and the kernels need 16"):
        Session(small_classifier(), backend)


def test_tensors_spread_over_buffers_when_one_cannot_hold_them_all(backend, limit):
    limit(largest_buffer=30_000)
    assert Session(small_classifier(), backend).program.activation_bytes > 30_000
    assert not check(backend, small_classifier())


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"largest_buffer": 2**20}, r"'conv'.*1×256×256×8 float32 takes 2.0 MiB.*allows 1.0 MiB"),
        ({"memory": 3 * 2**20}, r"weights and tensors take 4.0 MiB.*has 3.0 MiB"),
    ],
)
def test_a_network_too_large_for_the_device(backend, limit, limits, message):
    limit(**limits)
    with pytest.raises(ModelError, match=f"{message}.*Make the input smaller"):
        Session(convolution((256, 256), 8, 8), backend)


@on_backends("opencl")  # no buffer of gles is as large
def test_more_elements_than_the_kernels_can_index(backend):
    net = SeededBuilder()
    x = net.input((3, 2**30), UINT8, Quantization.per_tensor(0.1))
    with pytest.raises(ModelError, match=r"'clamp'.*elements that kernels can index"):
        Session(net.returning(net.relu6(x, "clamp")), backend)


def test_a_table_of_offsets_must_fit_a_buffer_too(backend, limit):
    limit(largest_buffer=6000)
    net = SeededBuilder()
    network = net.returning(net.add(Pad((1, 1)), net.input((1000,)), name="pad"))
    with pytest.raises(ModelError, match=r"'pad'.*the device allows"):
        Session(network, backend)


def test_weights_spread_over_buffers_too(backend, limit):
    limit(largest_buffer=12_000)
    net = SeededBuilder()
    x = net.input((1, 4, 4, 16))
    for _ in range(3):
        x = net.conv(x, 16, 16)
    assert not check(backend, net.returning(x))
