import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from atrous.engine import Session
from atrous.schema import ModelError, load
from atrous.schema.diagnosis import find_problems, fix_all
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.geometry import Layout, NamedPadding
from support.compare import assert_outputs_close
from support.onnx_models import (
    assert_read_rightly,
    layer_named,
    layer_types,
    model_of,
    normal,
    run,
    run_in_onnxruntime,
    stored,
)

IMAGE = "(float[1,4,9,8] x) => (float[?,?,?,?] y)"
ROW = "(float[2,4,9] x) => (float[?,?,?] y)"
CONV, SQUEEZED = ["Convolution2d"], lambda *types: ["ExpandDims", *types, "Squeeze"]

FORMS = {
    "grouped": (f"{IMAGE} {{ y = Conv <group=2, dilations=[2,1]> (x, w) }}", (6, 2, 3, 3), CONV),
    "depthwise": (
        f"{IMAGE} {{ y = Conv <group=4> (x, w) }}",
        (8, 1, 3, 2),
        ["DepthwiseConvolution2d"],
    ),
    "same lower": (f'{IMAGE} {{ y = Conv <auto_pad="SAME_LOWER"> (x, w) }}', (3, 4, 2, 2), CONV),
    "1-D": (f"{ROW} {{ y = Conv <pads=[2,1], dilations=[2]> (x, w) }}", (5, 4, 3), SQUEEZED(*CONV)),
    "1-D pool": (f"{ROW} {{ y = MaxPool <kernel_shape=[2]> (x) }}", (1,), SQUEEZED("Pooling2d")),
    "transposed in groups": (
        f"{IMAGE} {{ y = ConvTranspose <group=2, strides=[2,3], output_padding=[1,2]> (x, w) }}",
        (4, 3, 3, 3),
        ["TransposeConvolution2d"],
    ),
    "transposed 1-D": (
        f'{ROW} {{ y = ConvTranspose <strides=[2], auto_pad="SAME_UPPER"> (x, w) }}',
        (4, 3, 3),
        SQUEEZED("TransposeConvolution2d"),
    ),
    "matmul": (f"{ROW} {{ y = MatMul (x, w) }}", (9, 5), ["FullyConnected"]),
    "transposed weights": (
        f"{ROW} {{ t = Transpose (w)  y = MatMul (x, t) }}",
        (5, 9),
        ["FullyConnected"],
    ),
    "dropout": (f"{ROW} {{ y, unused = Dropout (x) }}", (1,), ["Identity"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_operators_become_their_layers(form, tmp_path):
    graph, weights, types = FORMS[form]
    network = assert_read_rightly(stored(tmp_path, model_of(graph, w=normal(*weights))))
    assert layer_types(network) == types


def test_weights_are_views_in_the_canonical_order(tmp_path):
    weights = normal(6, 4, 3, 2)
    network = load(stored(tmp_path, model_of(f"{IMAGE} {{ y = Conv (x, w) }}", w=weights)))
    convolution = layer_named(network, "y")
    value = network.info(convolution.inputs[1]).value
    assert convolution.op.layout is Layout.NCHW
    assert np.array_equal(value, weights.transpose(0, 2, 3, 1))
    assert not value.flags.owndata


@pytest.mark.parametrize(
    "body", ["p = MatMul (x, w)  y = Add (b, p)", "y = Gemm (x, w, b)", "y = Gemm (x, w, row)"]
)
def test_a_product_and_its_bias_are_one_dense_layer(body, tmp_path):
    graph = f"(float[3,7] x) => (float[3,5] y) {{ {body} }}"
    model = model_of(graph, w=normal(7, 5), b=normal(5), row=normal(1, 5))
    assert layer_types(assert_read_rightly(stored(tmp_path, model))) == ["FullyConnected"]


@pytest.mark.parametrize(
    "products",
    [
        "p = Mul (x, s)  y = Mul (p, half)",
        "p = Mul (x, half)  y = Mul (p, s)",
        "p = Mul (half, s)  y = Mul (x, p)",
    ],
)
def test_gelu_is_recognised_however_it_is_bracketed(products, tmp_path):
    graph = f"{ROW} {{ d = Div (x, root)  e = Erf (d)  s = Add (e, one)  {products} }}"
    network = assert_read_rightly(stored(tmp_path, model_of(graph, root=2**0.5, one=1.0, half=0.5)))
    assert [layer.op for layer in network.listed[1:-1]] == [Activation(Function.GELU)]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Clip <min=-0.25, max=0.5> (x)"),
        (9, "y = Slice <starts=[1], ends=[-1], axes=[2]> (x)"),
        (9, "y = Pad <pads=[0,0,1,2,0,0,3,0], value=2.0> (x)"),
        (9, "y = Softmax (x)"),
        (9, 'y = Upsample <mode="linear"> (x, scales)'),
        (10, "y = Resize (x, scales)"),
        (10, "y = Resize (x, shrink)"),
        (11, "y = LogSoftmax <axis=2> (x)"),
        (11, "u = Unsqueeze <axes=[-1]> (x)  y = Squeeze <axes=[0]> (u)"),
        (11, "y, rest = Split <axis=1, split=[1,3]> (x)"),
        (12, "y = ReduceSum <axes=[1]> (x)"),
    ],
)
def test_older_opsets_keep_their_meaning(opset, body, tmp_path):
    factors = {"scales": np.float32([1, 1, 2, 1.5]), "shrink": np.float32([1, 1, 0.6, 0.7])}
    assert_read_rightly(stored(tmp_path, model_of(f"{IMAGE} {{ {body} }}", opset, **factors)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_every_resize_mode_matches(mode, tmp_path):
    rules = (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    )
    roundings = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    amounts = [('"", sizes', [1, 4, *size]) for size in ((27, 3), (6, 20), (1, 14), (21, 6))]
    amounts += [("sizes", np.float32([1, 1, *scale])) for scale in ((2, 0.5), (1.7, 3))]
    for rule, rounding, (operands, sizes) in itertools.product(
        rules, roundings if mode == "nearest" else roundings[:1], amounts
    ):
        settings = (
            f'mode="{mode}", coordinate_transformation_mode="{rule}", nearest_mode="{rounding}"'
        )
        graph = f'{IMAGE} {{ y = Resize <{settings}> (x, "", {operands}) }}'
        path = stored(tmp_path, model_of(graph, 19, sizes=sizes))
        try:
            assert_read_rightly(path)
        except AssertionError:
            pytest.fail(f"{settings} to {sizes}")


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ("2,3,5", [2, 3, 8]),
        ("4,5", [7, 3]),
        ("1,5,4,3", [1, 8, 8, 3]),
        ("1,2,3,4,5", [1, 2, 5, 6, 3]),
    ],
)
def test_resizing_works_on_other_ranks_and_axes(shape, sizes, tmp_path):
    graph = f'(float[{shape}] x) => (y) {{ y = Resize <mode="linear"> (x, "", "", sizes) }}'
    assert_read_rightly(stored(tmp_path, model_of(graph, sizes=sizes)))


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ("pads=[1,1,1,1]", NamedPadding.CENTRED),
        ("pads=[0,0,0,0]", NamedPadding.VALID),
        ('auto_pad="SAME_UPPER"', NamedPadding.SAME),
        ("pads=[1,0,1,1], strides=[2,2]", NamedPadding.SAME),
        ("pads=[2,0,0,1]", (2, 0, 0, 1)),
    ],
)
def test_paddings_get_their_names(attributes, name, tmp_path):
    model = model_of(f"{IMAGE} {{ y = Conv <{attributes}> (x, w) }}", w=normal(2, 4, 3, 3))
    assert layer_named(load(stored(tmp_path, model)), "y").op.padding == name


COMPUTED = """(float[batch,3,height,width] x) => (float[batch,?] y) {
    pooled = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x)
    sizes = Shape (x)
    grown = Resize <mode="linear"> (pooled, "", "", sizes)
    sum = Add (x, grown)
    count = Gather (sizes, zero)
    rows = Unsqueeze (count, first)
    target = Concat <axis=0> (rows, rest)
    y = Reshape (sum, target)
}"""


def test_dynamic_dimensions_follow_the_arrays(tmp_path):
    path = stored(tmp_path, model_of(COMPUTED, zero=0, first=[0], rest=[-1]))
    network = load(path)
    assert dynamic_dims(network) == {"batch": 1, "height": 224, "width": 224}
    session = Session(network, "reference")
    for inputs in ([normal(2, 3, 7, 10)], [normal(3, 3, 4, 4)]):
        assert_outputs_close(session.run(inputs), run_in_onnxruntime(path, inputs))


def test_stand_ins_are_sizes_at_which_the_network_works(tmp_path):
    graph = (
        "(float[?,?,?,?] x) => (float[?,2] y) { c = Conv (x, k)  f = Flatten (c)  y = Gemm (f, w) }"
    )
    network = load(stored(tmp_path, model_of(graph, k=normal(1, 1, 3, 3), w=normal(26 * 26, 2))))
    assert network.inputs[0].shape == (1, 1, 28, 28)
    assert not network.analysis.problems


def test_constant_arithmetic_becomes_a_parameter(tmp_path):
    body = "twice = Concat <axis=0> (half, half)  pads = Mul (twice, two)  y = Pad (x, pads)"
    model = model_of(f"{IMAGE} {{ {body} }}", half=[0, 0, 1, 2], two=2)
    network = assert_read_rightly(stored(tmp_path, model))
    assert [layer.op.pads for layer in network.listed[1:-1]] == [(0, 0, 0, 0, 2, 2, 4, 4)]


def test_nodes_may_be_stored_in_any_order(tmp_path):
    model = model_of(f"{ROW} {{ y = Relu (n)  n = Neg (x) }}")
    assert layer_types(assert_read_rightly(stored(tmp_path, model))) == [
        "ElementwiseUnary",
        "Activation",
    ]


def test_a_models_own_functions_are_looked_into(tmp_path):
    function = """<domain: "custom", opset_import: ["": 17]>
        Block <slope> (a, b) => (c) { s = Add (a, b)  c = LeakyRelu <alpha: float = @slope> (s) }"""
    model = model_of(f"{ROW} {{ y = custom.Block <slope=0.25> (x, b) }}", 17, function, b=normal(9))
    network = assert_read_rightly(stored(tmp_path, model))
    assert network.listed[-2].op == Activation(Function.LEAKY_RELU, 0.25)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_lstm(direction, tmp_path):
    count = 1 + (direction == "bidirectional")
    graph = f"""(float[5,batch,3] x) => (y, h, c) {{
        y, h, c = LSTM <hidden_size=4, direction="{direction}"> (x, w, r, b)
    }}"""
    model = model_of(graph, w=normal(count, 16, 3), r=normal(count, 16, 4), b=normal(count, 32))
    network = assert_read_rightly(stored(tmp_path, model), [normal(5, 2, 3)])
    assert layer_types(network).count("UnidirectionalSequenceLstm") == count


def test_an_unknown_operator_is_opaque_and_shapes_carry_on_behind_it(tmp_path):
    graph = (
        f"{IMAGE} <float[1,4,9,8] m> {{ m = custom.Magic (x)  a = Hardmax (m)  y = Conv (a, w) }}"
    )
    network = load(stored(tmp_path, model_of(graph, w=normal(2, 4, 3, 3))))
    assert layer_types(network) == ["Magic", "Hardmax", "Convolution2d"]
    assert network.outputs[0].shape == (1, 2, 7, 6)
    with pytest.raises(ModelError, match=r"'m' .*Magic is unsupported"):
        run(network, [normal(1, 4, 9, 8)])


def test_a_subgraph_is_connected_to_what_it_captures(tmp_path):
    graph = """(float[2] x, bool c) => (float[2] y) {
        r = Relu (x)
        y = If (c) <then_branch = t () => (float[2] a) { a = Neg (r) },
                    else_branch = e () => (float[2] b) { b = Abs (r) }>
    }"""
    network = load(stored(tmp_path, model_of(graph)))
    assert [network[port.layer].name for port in layer_named(network, "y").inputs] == ["c", "r"]


def test_a_stored_shape_that_is_wrong_is_a_problem_with_a_fix(tmp_path):
    model = model_of("(float[1,4] x) => (float[1,4] y) { n = Neg (x)  y = Relu (n) }")
    model.graph.value_info.append(helper.make_tensor_value_info("n", TensorProto.FLOAT, [1, 5]))
    (problem,) = load(stored(tmp_path, model)).analysis.problems
    assert "1×5" in problem.message
    assert problem.fix


def test_a_window_past_the_padding_counts_as_in_onnx_runtime(tmp_path):
    settings = (
        "kernel_shape=[3,3], dilations=[2,2], strides=[3,3], ceil_mode=1, count_include_pad=1"
    )
    assert_read_rightly(
        stored(tmp_path, model_of(f"{IMAGE} {{ y = AveragePool <{settings}> (x) }}", 19))
    )


def test_an_operators_unused_results_are_no_problem_but_an_unused_operator_is(tmp_path):
    graph = """(float[5,1,3] x) => (float[?,?,?,?] y) {
        y, hidden, cell = LSTM <direction="bidirectional", hidden_size=4> (x, w, r)
        idle = Relu(x) }"""
    network = load(stored(tmp_path, model_of(graph, w=normal(2, 16, 3), r=normal(2, 16, 4))))
    assert [network[each.layer].name for each in find_problems(network)] == ["idle"]
    assert layer_types(network).count("Stack") - layer_types(fix_all(network)).count("Stack") == 2
