"""What is particular to OpenGL ES, and the messages for what is missing."""

import gc
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session, choose_method, list_devices
from atrous.engine.backends.gles import context, driver, queue
from atrous.engine.backends.gles.sources import sources
from atrous.engine.backends.gpu.device import Library
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema import ModelError
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.normalization import LayerNormalization, Softmax
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import ArgMinMax, Mean
from support.compare import assert_outputs_close
from support.gpu import check, default_device
from support.networks import SeededBuilder, small_classifier
from support.random_networks import random_case


@pytest.fixture
def backend():
    return "gles"


@pytest.mark.parametrize("group_size", [128, 256])
@pytest.mark.parametrize("library", [each for each in Library if each is not Library.BYTES])
def test_khronos_accepts_the_shaders_within_the_minimum_limits(
    device, library, group_size, tmp_path
):
    limits = replace(device.limits, group_size=group_size, bindings=4 + (group_size > 128))
    for name, text in sources(library, limits).items():
        (tmp_path / f"{name}.comp").write_text(text)
        assert "mediump" not in text
        assert "precision highp float;\nprecision highp int;" in text
    done = subprocess.run(["glslangValidator", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (done.returncode, "WARNING" in done.stdout) == (0, False), done.stdout


def test_the_minimum_shaders_link_to_four_storage_blocks(device, limit):
    limit(group_size=128, bindings=4)
    gl = driver.GLES3

    def blocks(program):
        count = np.zeros(1, np.int32)
        gl.glGetProgramInterfaceiv(
            program, gl.GL_SHADER_STORAGE_BLOCK, gl.GL_ACTIVE_RESOURCES, count
        )
        return count.item()

    for library in (Library.LAYERS, Library.FLOAT32):
        programs = [device._program(library, name) for name in sources(library, device.limits)]
        assert max(device.context.call(lambda: list(map(blocks, programs)))) == 4  # noqa: B023


AVERAGE = {"kind": PoolKind.AVERAGE, "stride": (1, 1)}
# Each would take an invocation through more than llvmpipe's 65,535 turns of its loops, or comes as
# close as the backend lets it: the layer, the shapes of its input and weights, and where it runs.
LONG_LOOPS = [
    (FullyConnected(), (1, 600_000), (3, 600_000), "device"),
    (FullyConnected(), (260, 32_000), (32, 32_000), "device"),
    (FullyConnected(), (1, 1_100_000), (1, 1_100_000), "host"),
    (Convolution2d(), (1, 8001, 1, 4), (2, 8000, 1, 4), "device"),
    (Convolution2d(), (1, 300, 300, 1), (1, 300, 300, 1), "host"),
    (DepthwiseConvolution2d(), (1, 8001, 1, 3), (1, 8000, 1, 3), "device"),
    (Pooling2d(size=(8000, 1), **AVERAGE), (1, 8001, 1, 2), None, "device"),
    (Pooling2d(size=(299, 300), **AVERAGE), (1, 300, 300, 1), None, "host"),
    (Pooling2d(size=(300, 300), **AVERAGE), (1, 300, 300, 3), None, "device"),
    (Mean((1,)), (2, 1_024_000), None, "device"),
    (Mean((1,)), (1, 1_100_000), None, "host"),
    (Softmax(), (2, 1_024_000), None, "device"),
    (LayerNormalization(), (2, 1_024_000), (1,), "device"),
    (ArgMinMax(axis=1), (2, 70_000), None, "host"),
    (BatchMatMul(), (2, 8000), (8000, 2), "device"),
    (BatchMatMul(), (2, 70_000), (70_000, 2), "host"),
]


@pytest.mark.parametrize(("op", "shape", "weights", "place"), LONG_LOOPS)
def test_no_loop_is_cut_short(limit, op, shape, weights, place):
    limit(group_size=128, bindings=4, compute_units=1)
    net = SeededBuilder()
    constants = [net.constant(net.random.random(weights, np.float32))] if weights else []
    network = net.returning(net.add(op, net.input(shape), *constants))
    x = np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    assert bool(check("gles", network, [x], float32=5e-5)) == (place == "host")


def test_a_launch_of_too_many_work_groups_takes_several_dispatches(monkeypatch):
    monkeypatch.setattr(queue, "_MOST_GROUPS", 3)
    assert not check("gles", small_classifier())


def test_eight_bit_layers_run_on_the_cpu_between_transfers():
    network, inputs = random_case("three_by_three", 0, "int8")
    assert "Convolution2d" in check("gles", network, inputs)
    choice = choose_method(network, "subject", "gles")
    assert (choice.supported, "do not take int8" in choice.reason) == (False, True)


def test_without_timer_queries_the_hosts_clock_is_used_and_named(device, monkeypatch):
    monkeypatch.setattr(device, "has_clock", False)
    session = Session(small_classifier(), "gles")
    session.run(sample_inputs(session.network))
    timed = zip(session.program.steps, session.program.step_seconds(), strict=True)
    assert all(seconds > 0 for step, seconds in timed if step.kind is not StepKind.GAP)
    assert "host's clock" in session.program.notes[0]


def test_without_pinned_memory(device, monkeypatch):
    monkeypatch.setattr(device.context, "extensions", set())
    assert not check("gles", small_classifier())


def test_an_output_outlives_its_session(device):
    network = small_classifier()
    inputs = sample_inputs(network)
    outputs = Session(network, "gles").run(inputs)
    gc.collect()
    check("gles", small_classifier(seed=1))
    assert_outputs_close(outputs, Session(network, "reference").run(inputs))


def test_buffers_are_deleted_with_their_last_reference(device):
    name = device.allocate(256).name
    assert not device.context.call(lambda: driver.GLES3.glIsBuffer(name))


def test_a_lost_context_is_reported_and_replaced(monkeypatch):
    fresh = driver.GlesDevice(context.Context(default_device("gles").context.display))
    monkeypatch.setattr(driver, "_opened", [fresh])
    net = SeededBuilder()
    network = net.returning(net.relu6(net.input((4,))))
    session = Session(network, "gles")
    fresh.context._reset_status = lambda: 0x8253  # GL_GUILTY_CONTEXT_RESET
    for _ in range(2):
        with pytest.raises(ModelError, match=r"lost its context.*cpu backend"):
            session.run(sample_inputs(network))
    assert not check("gles", network)


def test_a_failed_compile_quotes_the_compiler(device, monkeypatch):
    monkeypatch.setattr(device, "_programs", {})
    text = "#version 310 es\nvoid main() { undeclared = 1; }"
    monkeypatch.setattr(driver, "sources", lambda *_: {"direct": text})
    with pytest.raises(ModelError, match=r"(?s)could not build.*Update its driver.*undeclared"):
        Session(small_classifier(), "gles")


def test_a_dispatch_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(queue, "_after_dispatch", context.unchecked("glUseProgram", 2**30))
    session = Session(small_classifier(), "gles")
    with pytest.raises(ModelError, match=r"OpenGL ES failed on .*cpu backend"):
        session.run(sample_inputs(session.network))


def test_a_forked_process_is_told_and_does_not_hang(device, monkeypatch):
    monkeypatch.setattr(device.context, "_process", os.getpid() + 1)
    with pytest.raises(ModelError, match="after a fork"):
        Session(small_classifier(), "gles")


def test_without_pyopengl(monkeypatch):
    monkeypatch.setitem(sys.modules, "OpenGL", None)
    with pytest.raises(ModelError, match="pip install 'PyOpenGL"):
        Session(small_classifier(), "gles")


def test_without_egl(monkeypatch):
    monkeypatch.setattr("OpenGL.platform.PLATFORM.EGL", None)
    with pytest.raises(ModelError, match="install libegl1 and libgles2"):
        list_devices("gles")


def test_without_version_3_1(monkeypatch):
    monkeypatch.setattr(driver, "_opened", [])
    monkeypatch.setattr(context, "_VERSION", (*context._VERSION[:-1], 9))
    with pytest.raises(ModelError, match=r"no device with OpenGL ES 3.1 \(eglCreateContext.*Mesa"):
        list_devices("gles")


def test_without_a_driver(tmp_path):
    script = "from atrous.engine import list_devices; list_devices('gles')"
    environment = os.environ | {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"ModelError: EGL finds no device" in done.stderr
