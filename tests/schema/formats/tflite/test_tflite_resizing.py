"""Dynamic dimensions become a file that LiteRT can resize, and that agrees with ONNX Runtime."""

import numpy as np
import pytest

from atrous.schema import ModelError, load, save
from atrous.schema.formats.tflite import legalize
from support.compare import assert_outputs_close
from support.onnx_models import model_of, run_in_onnxruntime, stored
from support.tflite_models import (
    Model,
    assert_written_rightly,
    edited,
    normal,
    record,
    run_in_litert,
    unpacked,
)

SIZES = ((1, 4, 12, 9), (2, 4, 7, 16), (3, 4, 11, 10))
CONSTANTS = {
    "w": normal(4, 4, 3, 3),
    "line": normal(4, 4, 3),
    "ones": np.ones(4, np.float32),
    "twice": np.float32([1, 1, 2, 2]),
    "uneven": np.float32([1, 1, 0.5, 1.5]),
    "fixed": [5, 6],
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "minus": [-1],
    "back": [-3],
    "far": [2**63 - 1],
    "ends": [0, 3],
    "copies": [0, 0, -1],
    "border": [0, 0, 1, 2, 0, 0, 3, 0],
    "crop": [0, 0, -1, 2, 0, 0, -2, 0],
    "seven": [0, 0, 1, 2, 0, 0, 1],
    "rows": [0, 0, 1, 0, 0, 0, 2, 0],
    "start": np.int64(0),
    "step": np.int64(1),
    "last": np.int64(-1),
}
HALF = "s = Shape<start=3>(x)  half = Div(s, two)"
TO_FIXED = "n = Shape<end=2>(x)  s = Concat<axis=0>(n, fixed)"
CASES = {
    "strided convolution": "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)",
    "same upper": 'y = Conv<auto_pad="SAME_UPPER", strides=[2,3]>(x, w)',
    "same lower": 'y = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w)',
    "1-D convolution": "r = Reshape(x, copies)  y = Conv<pads=[2,0]>(r, line)",
    "transposed": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)",
    "grouped": "t = Slice(w, zero, two, one)  y = Conv<group=2>(x, t)",
    "maximum": "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "maximum rounding up": "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x)",
    "average": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "average rounding up": """y = AveragePool<kernel_shape=[3,3], strides=[3,2], pads=[1,1,1,1],
        ceil_mode=1, count_include_pad=1>(x)""",
    "average same lower": """y = AveragePool<kernel_shape=[3,3], strides=[2,2],
        auto_pad="SAME_LOWER">(x)""",
    "dilated maximum": "y = MaxPool<kernel_shape=[2,3], dilations=[2,2], strides=[2,1]>(x)",
    "3-D average": """u = Unsqueeze(x, two)
        y = AveragePool<kernel_shape=[1,3,2], strides=[1,2,2], pads=[0,1,0,0,1,1]>(u)""",
    "L2": "y = LpPool<kernel_shape=[2,3], strides=[2,2], pads=[0,1,1,1]>(x)",
    "global": "g = GlobalAveragePool(x)  y = Mul(x, g)",
    "pixel shuffle": 'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
    **{
        f"{mode} {scale} {coordinates}": f"""y = Resize<mode="{mode}",
            coordinate_transformation_mode="{coordinates}">(x, , {scale})"""
        for mode in ("nearest", "linear", "cubic")
        for scale in ("twice", "uneven")
        for coordinates in ("asymmetric", "pytorch_half_pixel", "align_corners")
    },
    "resize to a fixed size": f'{TO_FIXED}  y = Resize<mode="linear">(x, , , s)',
    "resize back": """c = Conv<strides=[2,2]>(x, w)  s = Shape(x)
        r = Resize<mode="linear">(c, , , s)  y = Add(r, x)""",
    "tokens and back": """t = Reshape(x, copies)  e = Softmax(t)  s = Shape(x)  r = Reshape(e, s)
        y = Conv(r, w)""",
    "flatten": "y = Flatten<axis=3>(x)",
    "identity": "y = Identity(x)",
    "unsqueeze": "y = Unsqueeze(x, ends)",
    "slice from the end": "y = Slice(x, back, minus, three)",
    "slice to the end": "y = Slice(x, one, far, two, two)",
    "computed slice": f"{HALF}  y = Slice(x, half, far, three)",
    "computed split": f"""{HALF}  rest = Sub(s, half)  both = Concat<axis=0>(half, rest)
        a, b = Split<axis=3>(x, both)  y = Concat<axis=3>(b, a)""",
    "equal split": "a, b = Split<axis=2, num_outputs=2>(x)  y = Concat<axis=2>(b, a)",
    "last column": "y = Gather<axis=3>(x, last)",
    **{f"{mode} pad": f'y = Pad<mode="{mode}">(x, border)' for mode in ("reflect", "edge", "wrap")},
    "edge pad of rows": 'y = Pad<mode="edge">(x, rows)',
    "1-D resize": """r = Reshape(x, copies)  n = Shape<end=2>(x)  s = Concat<axis=0>(n, three)
        y = Resize<mode="linear">(r, , , s)""",
    "crop": "y = Pad(x, crop)",
    "computed pad": f"{HALF}  p = Concat<axis=0>(seven, half)  y = Pad(x, p)",
    "expand": "s = Shape(x)  g = GlobalMaxPool(x)  y = Expand(g, s)",
    "expand by ones": "t = Concat<axis=0>(two, one, one, one, one)  y = Expand(x, t)",
    "tile": f"{HALF}  t = Concat<axis=0>(one, one, half, one)  y = Tile(x, t)",
    "fill": "s = Shape(x)  f = ConstantOfShape<value=float[1]{2}>(s)  y = Sub(f, x)",
    "range": """s = Shape(x)  n = Gather(s, last)  r = Range(start, n, step)  f = Cast<to=1>(r)
        y = Add(x, f)""",
    "five axes": """u = Unsqueeze(x, zero)  m = ReduceMean(x, two)  g = Greater(u, m)
        y = Where(g, u, m)""",
    "scatter": """at = Unsqueeze(zero, one)  t = Slice(x, minus, far, zero)  n = Neg(t)
        y = ScatterND(x, at, n)""",
    "arg max": "a = ArgMax<axis=1>(x)  y = Cast<to=1>(a)",
    "normalization": "y = InstanceNormalization(x, ones, ones)",
}


def with_dynamic_image(folder, body):
    used = {name: value for name, value in CONSTANTS.items() if name in body}
    graph = f"(float[N,4,H,W] x) => (float[] y) {{ {body} }}"
    return stored(folder, model_of(graph, opset=19, **used))


@pytest.mark.parametrize("case", CASES)
def test_the_file_is_right_at_other_sizes(case, tmp_path):
    source, saved = with_dynamic_image(tmp_path, CASES[case]), tmp_path / "saved.tflite"
    assert "LiteRT can resize" in " ".join(save(load(source), saved))
    for size in SIZES:
        inputs = [normal(*size)]
        expected = run_in_onnxruntime(source, inputs)
        assert_outputs_close(run_in_litert(saved, inputs), expected, float32=1e-4)
    inputs = [normal(*SIZES[0])]
    assert_written_rightly(
        load(saved), tmp_path, inputs, run_in_onnxruntime(source, inputs), float32=1e-4
    )


def test_what_depends_on_the_size_is_refused_by_layer(tmp_path):
    body = """[shrink] r = Resize<mode="linear", antialias=1>(x, , uneven)
        u = Unsqueeze(r, ends)  [wide] y = Slice(u, one, far, minus)"""
    network = load(with_dynamic_image(tmp_path, body))
    assert {network[at].name for at in legalize(network).refusals} == {"wide", "shrink"}
    with pytest.raises(ModelError, match=r"cannot be written as TFLite: .*dynamic dimension"):
        save(network, tmp_path / "refused.tflite")


def test_a_dimension_that_the_network_pins_is_fixed_and_the_others_are_not(tmp_path):
    graph = "(float[N,4,H,W] x) => (float[] y) { g = GlobalMaxPool(x)  y = Reshape(g, to) }"
    network, saved = load(stored(tmp_path, model_of(graph, to=[1, 4]))), tmp_path / "saved.tflite"
    assert "'N' is fixed at 1" in " ".join(save(network, saved))
    main = unpacked(saved).subgraphs[0]
    assert main.tensors[main.inputs[0]].shapeSignature.tolist() == [1, 4, -1, -1]


def test_a_size_that_differs_only_at_the_stored_batch_fixes_that(tmp_path):
    graph = '(float[N,4] x) => (float[] y) { s = Slice(x, zero, two)  y = Pad<mode="edge">(s, by) }'
    network = load(stored(tmp_path, model_of(graph, zero=[0], two=[2], by=[1, 0, 2, 0])))
    assert "'N' is fixed at 1" in " ".join(legalize(network).notes)
    assert_written_rightly(network, tmp_path)


def test_an_edit_of_a_resizable_file_holds_at_other_sizes(tmp_path):
    model = Model()
    options = record("Pool2DOptions", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
    y = model.tensor(name="pool")
    model.add(
        "AVERAGE_POOL_2D",
        [model.input((1, 8, 8, 3), shapeSignature=(-1, -1, -1, 3))],
        options,
        to=y,
    )
    network = edited(load(model.saved(tmp_path, y)), "pool", "padding=1,0,2,1")
    for size in ((1, 8, 8, 3), (2, 9, 13, 3)):
        assert_written_rightly(network, tmp_path, [normal(*size)])
