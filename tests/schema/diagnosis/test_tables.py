"""Tables and constants that follow the input's size."""

import numpy as np
import pytest

from atrous.schema import find_problems
from atrous.schema.diagnosis import fix_all
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Concat, Stack
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.tensors import FLOAT32, Quantization
from support.compare import assert_outputs_close
from support.editing import assert_same_results, edited, run, run_in_own_runtime, through
from support.networks import SeededBuilder

STRIDES = (2, 4, 8)


def cells(height, width):
    """[position, (x, y)] and the stride of each position, for three maps one after the other."""
    grids = [np.mgrid[: height // s, : width // s][::-1].reshape(2, -1).T for s in STRIDES]
    strides = np.repeat(STRIDES, [len(each) for each in grids])
    return np.concatenate(grids), strides[:, None]


def sinusoids(height, width):
    angles = cells(height, width)[0][..., None] * [1, 1e-3]
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, 8)


def corners(height, width):
    grid, strides = cells(height, width)
    return np.hstack([grid * strides - 1.5 * strides, grid * strides + 2.5 * strides])


def priors(height, width):
    grid, strides = cells(height, width)
    return np.hstack([(grid + 0.5) * strides, strides * [3, 5]]) / ([width, height] * 2)


TABLES = {
    "centres": lambda *size: cells(*size)[0] + 0.5,
    "yolov5": lambda *size: cells(*size)[0] - 0.5,
    "strides": lambda *size: cells(*size)[1].repeat(2, 1),
    "pixels": lambda *size: (cells(*size)[0] + 0.5) * cells(*size)[1],
    "shares": lambda h, w: (cells(h, w)[0] + 0.5) * cells(h, w)[1] / [w, h],
    "relative strides": lambda h, w: cells(h, w)[1] / [w, h, w, h],
    "linspace": lambda h, w: 2 * cells(h, w)[0] / ([w, h] // cells(h, w)[1] - 1) - 1,
    "corners": corners,
    "priors": priors,
    "sinusoids": sinusoids,
}


def heads(net, height, width, depth):
    x, rows = net.input((1, height, width, 3), name="input"), []
    for index, stride in enumerate(STRIDES):
        x = net.conv(x, depth if index else 3, depth, stride=(2, 2))
        rows.append(net.add(Reshape((1, height * width // stride**2, depth)), x))
    return net.add(Concat(1), *rows)


def detector(table, height, width, quantization=None):
    net, values = SeededBuilder(), np.float32(table(height, width))
    x = heads(net, height, width, values.shape[1])
    if quantization:
        values = quantization.quantize(values, np.dtype(np.uint8))
    return net.returning(net.add(ElementwiseBinary(), x, net.constant(values, quantization)))


def resized(network, shape):
    return edited(network, f"input-shape {shape}", "fix")


def warnings(network):
    problems = find_problems(network)
    assert all(each.warning for each in problems)
    return [each.message for each in problems]


@pytest.mark.parametrize("size", [(48, 32), (24, 64)], ids=str)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_made_anew_by_its_rule(name, size):
    network = resized(detector(TABLES[name], 32, 48), "1,{},{},3".format(*size))
    assert_same_results(detector(TABLES[name], *size), network)
    assert len(warnings(network)) == (name == "priors")
    restored = resized(network, "1,32,48,3")
    assert_same_results(detector(TABLES[name], 32, 48), restored)
    assert not warnings(restored)


def test_a_stale_table_of_the_same_shape_is_an_error():
    swapped = edited(detector(TABLES["centres"], 32, 48), "input-shape 1,48,32,3")
    assert not swapped.has_errors
    assert [each.warning for each in find_problems(swapped)] == [False]


def test_a_quantized_table_gets_the_range_that_it_needs():
    quantization = Quantization.per_tensor(23.5 / 255)
    network = resized(detector(TABLES["centres"], 32, 48, quantization), "1,64,96,3")
    np.testing.assert_allclose(run(network), run(detector(TABLES["centres"], 64, 96)), atol=0.1)


@pytest.mark.parametrize("name", ["centres", "strides", "shares", "priors"])
def test_a_finer_output_stride_keeps_the_old_boxes_among_the_new(name):
    network = detector(TABLES[name], 32, 48)
    finer = edited(network, "output-stride 4")
    old, new = run(network)[0][0, -4 * 6 :], run(finer)[0][0, -8 * 12 :]
    np.testing.assert_allclose(new.reshape(8, 12, -1)[::2, ::2], old.reshape(4, 6, -1), atol=1e-5)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize("name", TABLES)
def test_a_grid_is_computed_at_run_time_for_dynamic_sizes(name, suffix, tmp_path):
    dynamic = resized(detector(TABLES[name], 32, 48), "1,h,w,3")
    through(dynamic, tmp_path / f"dynamic{suffix}")
    x = [np.random.default_rng(0).standard_normal((1, 56, 24, 3), np.float32)]
    results = run_in_own_runtime(tmp_path / f"dynamic{suffix}", x)
    assert_outputs_close(results, run(detector(TABLES[name], 56, 24), x))
    assert len(warnings(dynamic)) == (name in ("shares", "priors", "relative strides"))
    assert_same_results(detector(TABLES[name], 24, 40), resized(dynamic, "1,24,40,3"))


@pytest.mark.parametrize(("name", "largest"), [("centres", 23.5), ("relative strides", 0.25)])
def test_a_quantized_table_whose_range_follows_the_size_cannot_be_dynamic(name, largest):
    network = detector(TABLES[name], 32, 48, Quantization.per_tensor(largest / 255))
    [problem] = find_problems(resized(network, "1,h,w,3"))
    assert not problem.warning
    assert "cannot be dynamic: its quantized range holds no larger" in problem.message


def test_a_head_with_a_grid_for_each_map_follows_size_and_batch():
    def yolov5(batch, height, width):
        net, rows = SeededBuilder(), []
        x = net.input((batch, height, width, 3))
        for stride in (2, 4):
            x, size = net.conv(x, 3, 3, stride=(2, 2)), (height // stride, width // stride)
            y = net.add(Transpose((0, 3, 1, 2)), net.conv(x, 3, 6, 1))
            y = net.add(Transpose((0, 1, 3, 4, 2)), net.add(Reshape((batch, 3, 2, *size)), y))
            grid = np.mgrid[: size[0], : size[1]][::-1].transpose(1, 2, 0) - 0.5
            anchors = np.reshape([10, 13, 16, 30, 33, 23], (3, 1, 1, 2)) * stride
            for operation, table in ((Binary.ADD, grid), (Binary.MUL, anchors)):
                values = np.float32(np.broadcast_to(table, (1, 3, *size, 2)))
                y = net.add(ElementwiseBinary(operation), y, net.constant(values))
            rows.append(net.add(Reshape((batch, 3 * size[0] * size[1], 2)), y))
        return net.returning(net.add(Concat(1), *rows))

    network = resized(yolov5(1, 16, 16), "2,12,24,3")
    assert_same_results(yolov5(2, 12, 24), network)
    assert not warnings(network)


@pytest.mark.parametrize(
    "mask",
    [
        lambda n: np.triu(np.full((n, n), -np.inf), 1),
        lambda n: np.pad(np.zeros((n - 1,) * 2), (0, 1), constant_values=-100),
    ],
    ids=["causal", "border"],
)
def test_a_mask_is_made_anew(mask):
    def scores(length):
        net = SeededBuilder()
        x = net.input((1, length, 2))
        x = net.add(BatchMatMul(transpose_y=True), x, x)
        x = net.add(ElementwiseBinary(), x, net.constant(np.float32(mask(length))))
        return net.returning(net.add(Softmax(), x))

    network = resized(scores(5), "1,8,2")
    assert_same_results(scores(8), network)
    assert not warnings(network)


def test_the_anchors_of_a_detection_layer_follow():
    def ssd(height, width):
        net = SeededBuilder()
        x = heads(net, height, width, 4)
        inputs = x, x, net.constant(np.float32(priors(height, width)[:, [1, 0, 3, 2]]))
        layer = net.put(Layer("detect", DetectionPostProcess(classes=3), inputs, (Tensor(),) * 4))
        return net.returning(*layer.ports)

    network = resized(ssd(32, 32), "1,24,64,3")
    assert_same_results(ssd(24, 64), network)
    assert "keep their size in pixels" in warnings(network)[0]


def transformer(height, width, table):
    net = SeededBuilder()
    x = net.add(Reshape((1, height * width, 4)), net.input((1, height, width, 4)))
    x = net.add(Concat(1), net.weights(1, 1, 4), x)
    return net.returning(net.add(ElementwiseBinary(), x, net.constant(table)))


@pytest.mark.parametrize("shape", ["2,7,3,4", "n,h,w,4"])
def test_a_learnt_table_is_interpolated_and_stays_marked(shape):
    table = np.random.default_rng(1).standard_normal((1, 21, 4), np.float32)
    bicubic = Resize((7, 3), method=Interpolation.BICUBIC, coordinates=Coordinates.HALF_PIXEL)
    grid = bicubic.evaluate(table[:, 1:].reshape(1, 4, 5, 4)).reshape(1, -1, 4)
    wanted = transformer(7, 3, np.hstack([table[:, :1], grid]))
    network = resized(transformer(4, 5, table), shape)
    x = np.random.default_rng(2).standard_normal((2, 7, 3, 4), np.float32)
    np.testing.assert_allclose(run(network, [x])[0][1:], run(wanted, [x[1:]])[0], atol=1e-5)
    for later in (network, edited(network, "layout NCHW"), edited(network, "fold")):
        assert ["inexact" in each for each in warnings(later)] == [True]


def test_a_flat_index_is_parted_by_the_new_width():
    def peak(height, width):
        net = SeededBuilder()
        x = net.add(Reshape((1, -1, 3)), net.input((1, height, width, 3)))
        index, columns = net.add(ArgMinMax(axis=1), x), net.constant(np.int32(width))
        row = net.add(ElementwiseBinary(Binary.FLOOR_DIV), index, columns)
        start = net.add(ElementwiseBinary(Binary.MUL), row, columns)
        both = net.add(Stack(2), row, net.add(ElementwiseBinary(Binary.SUB), index, start))
        both = net.add(Cast(), both, tensor=Tensor(dtype=FLOAT32))
        shares = net.constant(1 / np.float32([height, width]))
        return net.returning(net.add(ElementwiseBinary(Binary.MUL), both, shares))

    network = fix_all(edited(peak(6, 6), "input-shape 1,5,9,3"))
    assert_same_results(peak(5, 9), network)
    assert not warnings(network)
    assert_same_results(peak(6, 6), resized(network, "1,6,6,3"))
