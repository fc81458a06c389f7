"""Models on which ONNX Runtime and the standard part ways, judged in a default session."""

import numpy as np
import onnx
import pytest

from atrous.schema import ModelError, load, save
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.formats.onnx import legalize
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Slice, StridedSlice
from atrous.schema.layers.joining import Pad, PadMode, Splitter, Stack
from atrous.schema.layers.pooling import Pooling2d, PoolKind, Rounding
from atrous.schema.layers.recurrent import GATES, UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.shapes import Fill, Shape
from atrous.schema.passes.fold import fold
from atrous.schema.tensors import FLOAT32, INT8, INT16, Quantization, Symbol
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.onnx_models import (
    assert_read_rightly,
    assert_written_rightly,
    integers,
    layer_named,
    layer_types,
    model_of,
    normal,
    operators,
    run,
    run_in_onnxruntime,
    stored,
)

SIZES = [(1, 1), (4, 7), (9, 10), (16, 12), (13, 5)]
GRID = Quantization.per_tensor(0.05, -3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "written.onnx"


def assert_runs_by_default(network, path, *runs, **tolerances):
    model = assert_written_rightly(network, path, runs[0], **tolerances)
    for inputs in runs:
        found = run_in_onnxruntime(path, inputs, optimised=True)
        assert_outputs_close(found, run(network, inputs), **tolerances)
    return model


def dynamic_image(net, *kind):
    return net.input((Symbol("batch"), Symbol("height"), Symbol("width"), 2), *kind)


def images(sizes=SIZES):
    return [[normal(2, *size, 2)] for size in sizes]


WINDOWS = [  # size, stride, dilation
    ((1, 1), (4, 4), (1, 1)),
    ((2, 3), (5, 4), (1, 1)),
    ((3, 3), (2, 2), (1, 1)),
    ((3, 3), (2, 3), (2, 2)),
    ((3, 2), (1, 1), (4, 1)),
]


@pytest.mark.parametrize("padding", [NamedPadding.SAME, NamedPadding.SAME_LOWER])
@pytest.mark.parametrize(("size", "stride", "dilation"), WINDOWS)
def test_same_padding_holds_at_every_size(size, stride, dilation, padding, out):
    net = SeededBuilder()
    x = dynamic_image(net)
    results = [net.add(Convolution2d(stride, dilation, padding), x, net.weights(3, *size, 2))]
    for kind, counts in [*((kind, False) for kind in PoolKind), (PoolKind.AVERAGE, True)]:
        op = Pooling2d(stride, dilation, padding, kind=kind, size=size, count_padding=counts)
        results.append(net.add(op, x))
    assert_runs_by_default(net.returning(*results), out, *images())


@pytest.mark.parametrize("kind", [PoolKind.MAX, PoolKind.AVERAGE])
def test_a_quantized_pool_follows_the_size_too(kind, out):
    net = SeededBuilder()
    op = Pooling2d((4, 4), padding=NamedPadding.SAME, kind=kind, size=(3, 3))
    network = net.returning(net.add(op, dynamic_image(net, INT8, GRID)))
    assert_runs_by_default(network, out, *([integers(np.int8, 1, *size, 2)] for size in SIZES))


@pytest.mark.parametrize("kind", PoolKind)
def test_a_widely_padded_pool_rounds_up_at_every_size(kind, out):
    net = SeededBuilder()
    op = Pooling2d((2, 3), (2, 2), (3, 3, 1, 3), kind=kind, size=(3, 3), rounding=Rounding.CEILING)
    network = net.returning(net.add(op, dynamic_image(net)))
    assert_runs_by_default(network, out, *images(SIZES[2:]))


def test_a_size_behind_strides_is_still_dynamic(out):
    net = SeededBuilder()
    y = net.conv(net.conv(dynamic_image(net), 2, 3, stride=(4, 4)), 3, 3, stride=(2, 2))
    model = assert_runs_by_default(net.returning(y), out, *images())
    assert [size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim] == [
        0,
        0,
        0,
        3,
    ]


def test_an_edit_drops_an_auto_pad_that_would_be_misread(tmp_path, out):
    graph = '(float[1,2,8,8] x) => (float[1,2,?,?] y) { y = Conv <auto_pad="SAME_UPPER"> (x, w) }'
    network = load(stored(tmp_path, model_of(graph, w=normal(2, 2, 1, 1))))
    edited = set_parameters(network, layer_named(network, "y").id, stride=(4, 4))
    assert_runs_by_default(edited, out, [normal(1, 2, 8, 8)])
    assert not network.source.notes


def test_an_auto_pad_that_is_misread_gets_a_note(tmp_path):
    graph = """(float[1,1,8,8] x) => (float[1,1,?,?] y) {
        y = MaxPool <auto_pad="SAME_UPPER", kernel_shape=[3,3], dilations=[2,2]> (x) }"""
    (note,) = load(stored(tmp_path, model_of(graph))).source.notes
    assert "auto_pad of layer 'y'" in note


@pytest.mark.parametrize("block", [(2, 2), (3, 2)])
def test_space_to_batch_takes_computed_pads(block, out):
    net = SeededBuilder()
    x, blocks = dynamic_image(net), net.constant(np.int32(block))

    def arithmetic(operation, *operands):
        return net.add(ElementwiseBinary(operation), *operands)

    size = net.add(StridedSlice((1,), (3,)), net.add(Shape(), x))
    spare = arithmetic(Binary.FLOOR_MOD, arithmetic(Binary.SUB, blocks, size), blocks)
    pads = net.add(Stack(1), blocks, arithmetic(Binary.ADD, spare, blocks))
    crops = net.add(Stack(1), net.constant(np.int32([0, 0])), spare)
    cells = net.add(SpaceToBatchNd(block=block), x, None, pads)
    filtered = net.add(Convolution2d(), cells, net.weights(3, 3, 3, 2))
    y = net.add(BatchToSpaceNd(block=block), filtered, None, crops)
    assert_runs_by_default(net.returning(y), out, *images())


def test_slices_and_mirrors_follow_the_size(out):
    net = SeededBuilder()
    x = dynamic_image(net)
    halves = net.add(ElementwiseBinary(Binary.DIV), net.add(Shape(), x), net.constant(np.int32(2)))
    results = (
        net.add(Slice(size=(-1, 1, -1, 1)), x, halves),
        net.add(
            StridedSlice((0,) * 4, (0,) * 4, (1, -1, 1, 1), begin_mask=9, end_mask=15), x, halves
        ),
        net.add(Pad(mode=PadMode.REFLECT), x),
    )
    save(network := net.returning(*results), out)
    for inputs in images(SIZES[1:]):
        assert_outputs_close(run_in_onnxruntime(out, inputs), run(network, inputs))


def test_a_dynamic_axis_splits_unevenly_too(out):
    net = SeededBuilder()
    layer = Layer("", Splitter(0, (), 2), (net.input((Symbol("n", 4), 2)),), (Tensor(),) * 2)
    assert_runs_by_default(net.returning(*net.put(layer).ports), out, [normal(5, 2)])


def test_a_dynamic_pool_that_may_drop_a_window_is_refused(out):
    net = SeededBuilder()
    network = net.returning(net.add(Pooling2d(padding=(1, 4, 1, 4)), dynamic_image(net)))
    with pytest.raises(ModelError, match="--input-shape"):
        save(network, out)


def test_an_empty_backward_slice_stays_empty(out):
    net = SeededBuilder()
    y = net.add(StridedSlice((-9,), (-99,), (-1,)), net.input((4,)))
    save(net.returning(y), out)
    assert run_in_onnxruntime(out, [normal(4)])[0].shape == (0,)


def lstm_of_int8_weights(net, op, x, *states):
    given = dict(zip(("x", "output_state", "cell_state"), (x, *states), strict=True))
    for seed, gate in enumerate(GATES):
        grid = Quantization.per_tensor(0.002 * (seed + 1))
        for name, inputs in ((f"input_to_{gate}", 3), (f"recurrent_to_{gate}", 4)):
            given[name] = net.constant(integers(np.int8, 4, inputs, seed=seed), grid)
        given[f"{gate}_bias"] = net.weights(4)
    inputs = tuple(given.get(slot.name) for slot in op.slots)
    return net.returning(net.put(Layer("lstm", op, inputs, (Tensor(),) * 3)).port(2))


def test_an_int8_lstm_loads_in_a_default_session(out):
    net = SeededBuilder()
    grids = (INT8, Quantization.per_tensor(1 / 128)), (INT16, Quantization.per_tensor(2**-11))
    states = (net.add(Fill((1, 4)), tensor=Tensor("", *grid)) for grid in grids)
    op = UnidirectionalSequenceLstm(cell_clip=10)
    network = lstm_of_int8_weights(net, op, net.input((1, 5, 3), INT8, GRID), *states)
    assert_runs_by_default(network, out, [integers(np.int8, 1, 5, 3)])
    assert any("'lstm'" in note and "float32" in note for note in save(network, out))


def test_an_lstms_weights_stay_int8(out):
    net = SeededBuilder()
    inputs = (net.input(shape) for shape in ((1, 5, 3), (1, 4), (1, 4)))
    network = lstm_of_int8_weights(net, UnidirectionalSequenceLstm(), *inputs)
    model = assert_written_rightly(network, out)
    types = {tuple(each.dims): each.data_type for each in model.graph.initializer}
    assert types[1, 16, 3] == types[1, 16, 4] == onnx.TensorProto.INT8


def test_a_dense_layer_on_int8_tokens_loads_in_opset_21(out):
    net = SeededBuilder()
    weights = net.constant(integers(np.int8, 4, 3), Quantization.per_tensor(0.002))
    x = net.input((2, 5, 3), INT8, GRID)
    y = net.add(FullyConnected(keep_dims=True), x, weights, net.weights(4))
    wide = net.add(Quantize(), y, tensor=Tensor("", INT16, Quantization.per_tensor(0.05)))
    assert_runs_by_default(net.returning(wide), out, [integers(np.int8, 2, 5, 3)])


def test_float_weights_between_conversions_are_not_rounded(out):
    net = SeededBuilder()
    fine = Quantization.per_tensor(0.0005)
    x = net.add(Dequantize(), net.input((1, 6, 6, 2), INT16, fine), tensor=Tensor("", FLOAT32))
    y = net.add(Quantize(), net.conv(x, 2, 4), tensor=Tensor("", INT16, fine))
    assert_runs_by_default(net.returning(y), out, [integers(np.int16, 1, 6, 6, 2)])


@pytest.mark.parametrize("shape", [(5, 64), (2, 5, 64)])
def test_the_input_of_a_16x8_product_is_not_rounded(shape, out):
    net, fine = SeededBuilder(), Quantization.per_tensor(0.0005)
    weights = net.constant(integers(np.int8, 4, 64), Quantization.per_tensor(0.002))
    y = net.add(FullyConnected(keep_dims=True), net.input(shape, INT16, fine), weights)
    assert_runs_by_default(net.returning(y), out, [integers(np.int16, *shape)])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_conv_integer_has_any_rank_and_keeps_its_type(axes, dtype, tmp_path, out):
    graph = f"""({dtype}[1,3{",6" * axes}] x, {dtype} z) => (int32[1,4{",?" * axes}] y) {{
        y = ConvInteger (x, w, z, wz) }}"""
    weights = integers(dtype, 4, 3, *[3] * axes)
    path = stored(tmp_path, model_of(graph, w=weights, wz=np.array(108, dtype)))
    inputs = [integers(dtype, 1, 3, *[6] * axes), np.array(7, dtype)]
    network = assert_read_rightly(path, inputs)
    edited = set_parameters(network, layer_named(network, "y").id, stride=(1, 2, 2)[: max(axes, 2)])
    assert "ConvInteger" in operators(assert_runs_by_default(edited, out, inputs))


def test_integers_that_are_computed_in_floats_get_a_note(out):
    net = SeededBuilder()
    weights = net.constant(integers(np.int32, 2, 1, 1, 2))
    y = net.add(Convolution2d(), net.input((1, 4, 4, 2), np.dtype("int32")), weights, name="wide")
    assert any("'wide'" in note and "float32" in note for note in save(net.returning(y), out))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float64"])
def test_types_that_lack_a_kernel_still_run(dtype, out):
    net = SeededBuilder()
    x = net.input((1, 3, 3, 2), np.dtype(dtype))
    turned = net.add(Transpose((0, 1, 3, 2)), x)
    results = (
        net.add(FullyConnected(keep_dims=True), turned, net.constant(np.float32([[0.5, 1.5, 2]]))),
        net.add(Convolution2d(), x, net.constant(np.float32([[[[0.5, 2]]]]))),
        net.add(Pad(), x),
    )
    inputs = [np.arange(18).reshape(1, 3, 3, 2).astype(dtype)]
    assert_runs_by_default(net.returning(*results), out, inputs)


BYTES = {"s": 0.05, "z": np.uint8(100), "t": 1 / 256, "u": np.uint8(0), "r": 0.07}


@pytest.mark.parametrize(
    ("shape", "node", "types"),
    [
        ("2,3,8", "QLinearConv (x, s, z, w1, t, z, s, z)", None),
        ("1,3,4,4,4", "QLinearConv (x, s, z, w3, t, z, s, z)", None),
        ("2,4,5,7", "QLinearSoftmax <axis=1, opset=11> (x, s, z, t, u)", None),
        ("2,4,1,1", "QLinearSoftmax <axis=1, opset=11> (x, s, z, t, u)", ["Softmax"]),
        ("2,4,5,7", "QLinearSoftmax <axis=1, opset=13> (x, s, z, t, u)", ["Softmax"]),
        ("2,4,5,7", "QLinearGlobalAveragePool <channels_last=1> (x, s, z, r, z)", ["Pooling2d"]),
        ("2,4,7", "QLinearGlobalAveragePool <channels_last=1> (x, s, z, r, z)", ["Reduce"]),
        (
            "2,4,5,7",
            "QLinearAveragePool <channels_last=1, kernel_shape=[2,3]> (x, s, z, r, z)",
            ["Pooling2d"],
        ),
        ("2,5,7", "QLinearAveragePool <channels_last=1, kernel_shape=[2]> (x, s, z, r, z)", None),
    ],
)
def test_qlinear_forms(shape, node, types, tmp_path):
    domain, sizes = (
        "" if "Conv" in node else "com.microsoft.",
        ",".join("?" * len(shape.split(","))),
    )
    graph = f"(uint8[{shape}] x) => (uint8[{sizes}] y) {{ y = {domain}{node} }}"
    weights = {"w1": integers(np.uint8, 2, 3, 3), "w3": integers(np.uint8, 2, 3, 2, 2, 2)}
    network = assert_read_rightly(stored(tmp_path, model_of(graph, 13, **BYTES, **weights)))
    assert types is None or layer_types(network) == types


@pytest.mark.parametrize("counts", [0, 1])
@pytest.mark.parametrize(
    "geometry",
    [
        "kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1]",
        "kernel_shape=[2,4], strides=[3,2], pads=[0,1,1,0]",
        'kernel_shape=[3,2], strides=[2,2], auto_pad="VALID"',
        'kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER"',
    ],
)
def test_a_qlinear_pool_counts_its_overhang_with_its_padding(geometry, counts, tmp_path):
    graph = f"""(uint8[1,2,h,w] x) => (uint8[1,2,?,?] y) {{ y = com.microsoft.QLinearAveragePool
        <ceil_mode=1, count_include_pad={counts}, {geometry}> (x, s, z, r, z) }}"""
    path = stored(tmp_path, model_of(graph, 13, **BYTES))
    for size in SIZES[1:]:
        assert_read_rightly(path, [integers(np.uint8, 1, 2, *size)])


def test_a_quantized_pool_does_not_count_its_overhang(out):
    net = SeededBuilder()
    op = Pooling2d(kind=PoolKind.AVERAGE, rounding=Rounding.CEILING, count_padding=True)
    x = dynamic_image(net, np.dtype(np.uint8), Quantization.per_tensor(0.05, 100))
    runs = ([integers(np.uint8, 1, *size, 2)] for size in SIZES[1:])
    network = net.returning(net.add(op, x))
    assert_runs_by_default(network, out, *runs)


def test_a_qlinear_node_of_constants_keeps_its_scale(tmp_path, out):
    graph = """(float[4] x) => (float[4] y) {
        q = com.microsoft.QLinearAdd (c, s, z, c, s, z, r, z)
        f = DequantizeLinear (q, r, z)  y = Add (x, f) }"""
    path = stored(tmp_path, model_of(graph, c=np.uint8([90, 100, 114, 135]), **BYTES))
    assert_written_rightly(fold(assert_read_rightly(path)), out)


@pytest.mark.parametrize("size", ["4", "n"])
@pytest.mark.parametrize(("start", "end"), [(-300, -999), (-2, -999), (2, 2**63 - 1), (-300, 1)])
def test_a_backward_slice(start, end, size, tmp_path):
    graph = f"(float[1,{size}] x) => (float[1,?] y) {{ y = Slice (x, s, e, a, t) }}"
    path = stored(tmp_path, model_of(graph, s=[start], e=[end], a=[1], t=[-1]))
    network = assert_read_rightly(path, [normal(1, 4)])
    assert layer_types(network) == ["StridedSlice"] or (size, start) == ("n", -300)


@pytest.mark.parametrize(
    "scales", [(1, 1, 1.7, 0.6), (1, 1, 0.6, 1.7), (1, 0.6, 1.7, 0.6), (1, 1, 0.6, 1)]
)
def test_opset_10_rounds_each_axis_by_its_own_scale(scales, tmp_path):
    graph = '(float[2,4,5,7] x) => (float[?,?,?,?] y) { y = Resize <mode="nearest"> (x, s) }'
    assert_read_rightly(stored(tmp_path, model_of(graph, 10, s=np.float32(scales))))


CEIL_POOL = """(float[1,2,5,5] x) => (float[1,2,4,4] y) {
    p = MaxPool <ceil_mode=1, kernel_shape=[2,2], pads=[1,1,1,1], strides=[2,2]> (x)
    y = LeakyRelu (p) }"""


def test_shapes_that_onnx_inferred_wrongly_block_nothing(tmp_path, out):
    path = stored(tmp_path, onnx.shape_inference.infer_shapes(model_of(CEIL_POOL, 12)))
    network = assert_read_rightly(path)
    save(network, out)
    assert out.read_bytes() == path.read_bytes()
    assert_written_rightly(set_parameters(network, layer_named(network, "y").id, a=0.5), out)


def test_legalize_finds_every_refusal():
    net = SeededBuilder()
    x = dynamic_image(net)
    mirror = net.add(Pad(mode=PadMode.SYMMETRIC), x, name="mirror")
    custom = net.add(Opaque("StandIn"), x, name="custom")
    refusals = legalize(net.returning(mirror, custom)).refusals
    assert "--input-shape" in refusals[mirror.layer]
    assert "another format" in refusals[custom.layer]


def test_sizes_too_large_to_exist_do_not_stand_in_for_a_volume(tmp_path):
    graph = "(float[1,2,h,w,d] x) => (float[2,27] y) { y = Reshape (x, s) }"
    network = assert_read_rightly(stored(tmp_path, model_of(graph, s=[2, 27])))
    assert network.inputs[0].shape == (1, 2, 3, 3, 3)


def test_float_weights_between_reshaped_conversions_are_not_rounded(out):
    net, fine = SeededBuilder(), Tensor("", INT16, Quantization.per_tensor(1e-3))
    x = net.add(Dequantize(), net.add(Quantize(), net.input((2, 3, 16)), tensor=fine))
    y = net.add(FullyConnected(), net.add(Reshape((6, 16)), x), net.weights(5, 16))
    y = net.add(Dequantize(), net.add(Quantize(), net.add(Reshape((2, 3, 5)), y), tensor=fine))
    network, inputs = net.returning(y), [normal(2, 3, 16)]
    save(network, out)
    [found] = run_in_onnxruntime(out, inputs, optimised=True)
    np.testing.assert_allclose(found, run(network, inputs)[0], atol=1.5e-3)


def test_an_edited_integer_product_behind_a_size_from_data_keeps_its_type(tmp_path, out):
    graph = """(uint8[3,4] x, bool[3] keep) => (int32[?,2] y) {
        rows = Compress <axis=0> (x, keep)  p = MatMulInteger (rows, w, z)  y = Reshape (p, s) }"""
    constants = {"w": integers(np.uint8, 4, 2), "z": np.uint8(3), "s": [2, 2]}
    path = stored(tmp_path, model_of(graph, **constants))
    inputs = [integers(np.uint8, 3, 4), np.array([True, False, True])]
    save(fold(load(path)), out)
    assert_outputs_close(run_in_onnxruntime(out, inputs), run_in_onnxruntime(path, inputs))
