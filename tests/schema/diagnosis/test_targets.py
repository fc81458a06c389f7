import numpy as np
import pytest

from atrous.schema import ModelError, save
from atrous.schema.diagnosis import TARGETS, find_problems
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.convolution import Convolution3d, TransposeConvolution2d
from atrous.schema.layers.geometry import Layout
from atrous.schema.tensors import INT8, TensorInfo
from support.editing import edited, problems_by_name, residual_network
from support.networks import SeededBuilder
from support.random_networks import quantized

RUNTIMES = {
    "armnn-20.08": "armnn",
    "armnn-23.08": "armnn",
    "litert": "tflite",
    "onnxruntime": "onnx",
}


def convolution(channels=16, filters=16, kernel=3, size=12, *, depthwise=False, **parameters):
    net = SeededBuilder()
    x = net.input(parameters.get("layout", Layout.NHWC).shape(1, (size, size), channels))
    if depthwise:
        return net.returning(net.depthwise(x, filters, kernel, "conv", **parameters))
    return net.returning(net.conv(x, channels, filters, kernel, "conv", **parameters))


@pytest.mark.parametrize(
    ("target", "parameters", "expected"),
    [
        ("neon", {}, None),
        ("neon", {"kernel": 9, "filters": 4}, None),
        ("neon", {"dilation": (2, 2)}, "GEMM: dilation rules out the direct, FFT and Winograd"),
        ("neon", {"groups": 2}, "20.08 on NEON would refuse it"),
        ("neon", {"depthwise": True, "dilation": (2, 2)}, None),
        ("neon", {"depthwise": True, "dilation": (2, 3)}, "not use its assembly kernel"),
        ("neon", {"depthwise": True, "filters": 32}, "without its assembly kernel"),
        ("neon-current", {}, None),
        ("neon-current", {"dilation": (2, 2)}, "rules out the direct, indirect and Winograd"),
        ("neon-current", {"groups": 2}, "refuse it"),
        ("neon-current", {"depthwise": True, "dilation": (2, 3)}, None),
        ("opencl", {"dilation": (1, 2)}, "dilation rules out"),
        ("opencl", {"groups": 2}, "groups need NCHW"),
        ("opencl", {"groups": 2, "layout": Layout.NCHW}, None),
        ("opencl", {"depthwise": True, "kernel": 5}, None),
        ("opencl-current", {"groups": 2}, "groups need NCHW (ClConv2d.cpp)"),
        ("gles", {"layout": Layout.NCHW}, None),
        ("gles", {"dilation": (2, 2)}, "the direct method does not dilate"),
        ("gles", {"depthwise": True, "dilation": (2, 2)}, "refuse it: its depthwise convolution"),
        ("gles", {"depthwise": True, "kernel": 5}, "refuse it"),
        ("gles", {"depthwise": True}, "only in float16"),
    ],
    ids=str,
)
def test_compute_library_warns_only_of_bad_news(target, parameters, expected):
    problems = find_problems(convolution(**parameters), target)
    assert [each.warning and expected in each.message for each in problems] == [True] * bool(
        expected
    )


def test_quantized_convolutions():
    network = quantized(convolution(), INT8)
    assert not find_problems(network, "neon")
    assert "only floats" in problems_by_name(network, "gles")["conv"].message


def single(op, x, weights):
    net = SeededBuilder()
    return net.returning(net.add(op, net.input(x), net.weights(*weights)))


def test_the_current_compute_library_takes_more_than_the_old_one():
    volume = (1, 6, 6, 6, 2), (2, 2, 2, 2, 2)
    networks = [
        single(Convolution3d(), *volume),
        single(TransposeConvolution2d(), (1, 6, 6, 2), (2, 1, 3, 2)),
        quantized(convolution(depthwise=True), INT8),
    ]
    assert [len(find_problems(each, "neon")) for each in networks] == [1, 1, 1]
    assert not any(find_problems(each, "neon-current") for each in networks)
    [problem] = find_problems(single(Convolution3d(dilation=(1, 2, 2)), *volume), "opencl-current")
    assert "does not dilate" in problem.message


def test_refusals_come_first():
    network = edited(residual_network(), "set b_mix dilation=2")
    assert list(problems_by_name(network, "gles"))[:2] == ["b_mix", "stem"]


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_runtime_warns_of_each_layer_that_its_writer_refuses(target, tmp_path):
    assert not find_problems(residual_network(), target)
    net = SeededBuilder()
    x = net.input((1, 4, 4, 3))
    for name in ("first", "second"):
        unknown = Opaque("Custom", (TensorInfo((1, 4, 4, 3), np.dtype(np.float32)),))
        x = net.conv(net.add(unknown, x, name=name), 3, 3)
    network = net.returning(x)
    added = find_problems(network, target)[len(find_problems(network)) :]
    assert [network[each.layer].name for each in added] == ["first", "second"]
    assert all(each.message.startswith(f"{TARGETS[target]} would refuse it: ") for each in added)
    with pytest.raises(ModelError, match="first"):
        save(network, tmp_path / f"out.{RUNTIMES[target]}")


@pytest.mark.parametrize(
    ("target", "expected"),
    [("litert", ["a_down", "wide"]), ("armnn-23.08", ["wide"]), ("onnxruntime", [])],
)
def test_a_layer_that_needs_an_equivalent_is_named(target, expected):
    pool = "insert MaxPool stem name=wide stride=1 dilation=2 padding=same"
    network = edited(residual_network(), pool, "set a_down padding=centred")
    problems = problems_by_name(network, target)
    assert sorted(problems) == expected
    assert all("would be written as" in each.message for each in problems.values())


def test_one_release_refuses_what_the_other_takes():
    network = edited(residual_network(), "insert Sin stem name=wave")
    assert (
        "Arm NN 20.08 would refuse it" in problems_by_name(network, "armnn-20.08")["wave"].message
    )
    assert not find_problems(network, "armnn-23.08")


def test_an_unknown_target_is_named():
    with pytest.raises(ModelError, match="no target 'tpu'"):
        find_problems(residual_network(), "tpu")
