"""What PyTorch bakes into a model, made dynamic: it must be the model built at any size."""

import numpy as np
import pytest

from atrous.schema import find_problems, load, save
from support.compare import assert_outputs_close
from support.editing import edited, run, run_in_own_runtime, through, types
from support.onnx_models import model_of, normal, run_in_onnxruntime, stored

C = 4


def rotary(n, h, w):
    angles = np.arange(h * w)[:, None] * [1, 0.1, 1, 0.1]
    nodes = "r = Reshape (x, s)  t = Transpose <perm=[0,2,1]> (r)  y = Mul (t, waves)"
    return nodes, {"s": [n, C, h * w], "waves": np.float32(np.cos(angles))}


def one_turn(n, h, w):
    rows, columns = (np.mgrid[:h, :w] + 1) * 2 * np.pi / np.reshape([h, w], (2, 1, 1))
    waves = [np.sin(rows), np.cos(rows / 10), np.sin(columns), np.cos(columns / 10)]
    return "y = Add (x, waves)", {"waves": np.float32(waves)}


def causal(n, h, w):
    nodes = """t = Transpose <perm=[0,1,3,2]> (x)  scores = MatMul (x, t)
        masked = Where (later, far, scores)  y = Softmax (masked)"""
    return nodes, {"later": np.triu(np.ones((h, h), bool), 1), "far": -1e9}


def last_row_and_column(n, h, w):
    mask = np.zeros((h, w), np.float32)
    mask[-1], mask[:, -1], mask[-1, -1] = -1, -2, -3
    return "y = Add (x, mask)", {"mask": mask}


def strips(n, h, w):
    nodes = f"""rows = AveragePool <kernel_shape=[1,{w}], strides=[1,{w}]> (x)
        columns = MaxPool <kernel_shape=[{h},1]> (x)  y = Mul (rows, columns)"""
    return nodes, {}


def rows_and_columns(n, h, w):
    nodes = """a = ReduceMean <axes=[3], keepdims=0> (x)  b = ReduceMean <axes=[2], keepdims=0> (x)
        both = Concat <axis=2> (a, b)  s = Softmax (both)  y = Slice (s, start, stop, axis)"""
    return nodes, {"start": [h], "stop": [h + w], "axis": [2]}


def peak_row(n, h, w):
    nodes = """r = Reshape (x, s)  at = ArgMax <axis=2> (r)  real = Cast <to=1> (at)
        q = Div (real, width)  size = Abs (q)  row = Floor (size)  y = Mul (row, share)"""
    return nodes, {"s": [n, C, h * w], "width": float(w), "share": 1 / h}


def unfolded(n, h, w):
    nodes = """a = Gather <axis=2> (x, rows)  b = Gather <axis=4> (a, columns)
        t = Transpose <perm=[0,1,2,4,3,5]> (b)  y = Reshape (t, s)"""
    rows, columns = (np.arange(3)[:, None] + np.arange(0, size - 2, 2) for size in (h, w))
    return nodes, {"rows": rows, "columns": columns, "s": [n, 9 * C, -1]}


def padded_windows(n, h, w):
    nodes = """p = Pad (x, pads)  b = Reshape (p, blocks)  s = Softmax (b)  m = Reshape (s, image)
        c = Slice (m, start, stop, axis)  y = Add (x, c)"""
    sizes = {"blocks": [n, C, h, -(-w // 7), 7], "image": [n, C, h, -(-w // 7) * 7]}
    return nodes, {"pads": [0] * 7 + [-w % 7], "start": [0], "stop": [w], "axis": [3], **sizes}


def skip_connection(n, h, w):
    nodes = """a = MaxPool <kernel_shape=[4,4], strides=[4,4]> (x)  b = Resize (a, , four)
        p = Pad (b, pads)  y = Add (x, p)"""
    rows, columns = h % 4, w % 4
    pads = [0, 0, rows // 2, columns // 2, 0, 0, rows - rows // 2, columns - columns // 2]
    return nodes, {"four": np.float32([1, 1, 4, 4]), "pads": pads}


def resized_to_a_size(n, h, w):
    return "y = Resize (x, , , sizes)", {"sizes": [n, C, 5, 5]}


def repeated_for_the_batch(n, h, w):
    nodes = """size = Shape (x)  count = Gather (size, first)  shape = Concat <axis=0> (count, rest)
        one = ReduceMean <axes=[0]> (x)  all = Expand (one, shape)  y = Reshape (all, rows)"""
    return nodes, {"first": [0], "rest": [1, 1, 1], "rows": [-1, w]}


def first_item(n, h, w):
    return "first = Gather (x, zero)  y = Sub (x, first)", {"zero": np.int64(0)}


def full_mask(n, h, w):
    nodes = """size = Shape (x)  count = Gather (size, zero)  items = Range (zero, count, one)
        firsts = Mul (items, width)  column = Unsqueeze (firsts, last)  at = Add (column, places)
        kept = Gather (mask, at)  rows = ReduceMean <axes=[1,2], keepdims=0> (x)
        y = Mul (rows, kept)"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "width": np.int64(w), "last": [1]}
    return nodes, {"mask": np.ones(n * w, np.float32), "places": np.arange(w), **numbers}


def in_a_branch(n, h, w):
    nodes = f"""total = ReduceSum <keepdims=0> (x)  holds = Less (total, far)
        b = If (holds) <
            then_branch = pooled () => (float[] a) {{
                p = AveragePool <kernel_shape=[{h},{w}]> (x)  a = Mul (x, p) }},
            else_branch = same () => (float[] c) {{ c = Neg (x) }}>
        y = Reshape (b, s)"""
    return nodes, {"far": 1e9, "s": [n, C, h * w]}


def behind_a_branch(n, h, w):
    nodes = """total = ReduceSum <keepdims=0> (x)  holds = Less (total, far)
        b = If (holds) <
            then_branch = largest () => (float[] a) {
                a = MaxPool <kernel_shape=[1,1], strides=[2,2]> (x) },
            else_branch = mean () => (float[] c) {
                c = AveragePool <kernel_shape=[1,1], strides=[2,2]> (x) }>
        y = Reshape (b, s)"""
    return nodes, {"far": 1e9, "s": [n, C, -(-h // 2) * -(-w // 2)]}


def in_a_loop(n, h, w):
    nodes = """y = Loop (count, , x)
        <body = step (int64 i, bool go, float[] v) => (bool on, float[] u) {
        on = Identity (go)  r = Reshape (v, flat)  s = Softmax (r)  m = Reshape (s, image)
        u = Add (m, rows) }>"""
    rows = np.arange(h, dtype=np.float32)[:, None]
    return nodes, {"count": np.int64(2), "flat": [n, C, h * w], "image": [n, C, h, w], "rows": rows}


def recurrent(operator, gates, states):
    def model(n, h, w):
        nodes = f"""m = ReduceMean <axes=[3], keepdims=0> (x)  t = Transpose <perm=[2,0,1]> (m)
            y = {operator} <hidden_size=3> (t, W, R, , {", state" * states})"""
        weights = {"W": normal(1, 3 * gates, C), "R": normal(1, 3 * gates, 3)}
        return nodes, {"state": np.tile(normal(1, 1, 3), (1, n, 1)), **weights}

    model.__name__ = operator
    return model


MODELS = [rotary, one_turn, causal, last_row_and_column, strips, rows_and_columns, peak_row]
MODELS += [unfolded, padded_windows, skip_connection, resized_to_a_size, full_mask]
MODELS += [
    first_item,
    in_a_branch,
    behind_a_branch,
    in_a_loop,
    recurrent("GRU", 3, 1),
    recurrent("LSTM", 4, 2),
]
MODELS += [repeated_for_the_batch]
FIRST, OTHERS = (1, 11, 18), [(2, 14, 23), (3, 20, 7)]


def written(model, size, folder):
    (nodes, constants), (n, h, w) = model(*size), size
    graph = f"(float[{n},{C},{h},{w}] x) => (float[] y) {{ {nodes} }}"
    proto = model_of(graph, **constants)
    return stored(folder, proto, f"{n}_{h}_{w}.onnx")


def case(model, size, folder):
    x = [normal(size[0], C, *size[1:])]
    return x, run_in_onnxruntime(written(model, size, folder), x)


@pytest.mark.parametrize("model", MODELS)
def test_a_dynamic_model_is_the_one_built_at_each_size(model, tmp_path):
    network = edited(load(written(model, FIRST, tmp_path)), f"input-shape n,{C},h,w", "fix")
    assert not [each.message for each in find_problems(network) if each.fix or not each.warning]
    paths = [tmp_path / "dynamic.onnx", tmp_path / "dynamic.tflite"]
    for path in paths:
        save(network, path)
    for size in (FIRST, *OTHERS):
        x, expected = case(model, size, tmp_path)
        for results in (run(network, x), *(run_in_own_runtime(path, x) for path in paths)):
            assert_outputs_close(results, expected, float32=1e-4)


@pytest.mark.parametrize("first", ["", f"input-shape n,{C},h,w"], ids=["directly", "once dynamic"])
@pytest.mark.parametrize("model", MODELS)
def test_a_resized_model_is_the_one_built_at_that_size(model, first, tmp_path):
    network, (n, h, w) = load(written(model, FIRST, tmp_path)), OTHERS[0]
    network = edited(network, first, "fix") if first else network
    network = edited(network, f"input-shape {n},{C},{h},{w}", "fix")
    x, expected = case(model, OTHERS[0], tmp_path)
    assert_outputs_close(run(network, x), expected, float32=1e-4)


def test_a_size_that_cannot_vary_after_all_is_a_warning(tmp_path):
    def dense(n, h, w):
        return "p = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (x)  y = MatMul (p, weights)", {
            "weights": normal(w, 3)
        }

    network = load(written(dense, FIRST, tmp_path))
    assert not find_problems(edited(network, f"input-shape n,{C},h,18", "fix"))
    [problem] = find_problems(edited(network, f"input-shape n,{C},h,w", "fix"))
    assert problem.warning
    assert "fails at twice the old size (n=2, h=22, w=36)" in problem.message


def test_sizes_behind_an_opaque_layer_are_not_passed_over_in_silence(tmp_path):
    graph = """(float[1,4,6] x) => (float[1,24] y) <float[1,4,6] odd> {
        odd = custom.Odd (x)  y = Reshape (odd, s) }"""
    network = load(stored(tmp_path, model_of(graph, s=[1, 24])))
    for shape in ("1,4,8", "n,4,6"):
        problems = find_problems(edited(network, f"input-shape {shape}", "fix"))
        assert any("later layers are not checked" in each.message for each in problems)


def test_a_tflite_branch_follows_the_size(tmp_path):
    network = through(load(written(in_a_branch, FIRST, tmp_path)), tmp_path / "first.tflite")
    assert "If" in types(network)
    resized = edited(network, f"input-shape 1,{C},14,23", "fix")
    save(resized, tmp_path / "second.tflite")
    x, expected = case(in_a_branch, (1, 14, 23), tmp_path)
    assert_outputs_close(run_in_own_runtime(tmp_path / "second.tflite", x), expected, float32=1e-4)
    assert not find_problems(edited(resized, f"input-shape 1,{C},11,18", "fix"))


def test_a_loop_that_counted_rows_warns(tmp_path):
    def rows(n, h, w):
        nodes, constants = in_a_loop(n, h, w)
        return nodes, constants | {"count": np.int64(h)}

    network = edited(load(written(rows, FIRST, tmp_path)), f"input-shape 1,{C},14,18", "fix")
    [problem] = find_problems(network)
    assert "its count of 11 stays" in problem.message
