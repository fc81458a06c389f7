import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from support.onnx_models import integers, model_of, normal, stored

ENDS = "(float[2] x) => (float[2] y)"
VARIED = """(float[N,2,6,6] x) => (float[?,?] y, int8[?,?,?,?] q) {
    c = Conv <pads=[1,1,1,1], strides=[1,1], group=1, kernel_shape=[3,3]> (x, w, b)
    t = ConvTranspose <strides=[2,2], group=2, output_shape=[13,13]> (c, w)
    p = AveragePool <kernel_shape=[2,2], ceil_mode=1> (t)
    r = Resize <mode="linear"> (p, "", scales)
    d = Pad <mode="edge"> (r, pads)
    first, second = Split <axis=1> (d)
    k = Concat <axis=1> (first, second)
    l = LRN <size=3> (k)
    i = InstanceNormalization (l, four, four)
    s = Slice (i, one, three, three)
    u = Transpose <perm=[0,2,3,1]> (s)
    m = ReduceMean <axes=[1,2], keepdims=0> (u)
    g = Gemm <transB=1, alpha=0.5> (m, dense, b)
    e = Einsum <equation="ab,cb->ac"> (g, g)
    sizes = Shape (e)
    h = Reshape (e, sizes)
    a = Gather <axis=1> (h, zero)
    y = Softsign (a)
    xq = QuantizeLinear (x, scale, point)
    q = QLinearConv (xq, scale, point, wq, scale, point, scale, point)
}"""


def varied():
    return model_of(
        VARIED,
        w=normal(2, 2, 3, 3),
        wq=integers(np.int8, 2, 2, 1, 1),
        b=normal(2),
        four=normal(4),
        dense=normal(2, 4),
        scales=np.float32([1, 1, 0.5, 0.5]),
        pads=[0, 0, 1, 0, 0, 0, 0, 1],
        zero=[0],
        one=[1],
        three=[3],
        scale=0.1,
        point=np.int8(1),
    )


def use(path):
    """Open, run and save it, as far as that goes. Only ModelError may stand in the way."""
    with contextlib.suppress(ModelError):
        network = load(path)
        with contextlib.suppress(ModelError):
            save(network, path.with_name("saved.onnx"))
        if sum(info.size for info in network.analysis.tensors.values()) < 100_000:
            network.require_valid()
            Session(network, "reference").run(sample_inputs(network))
            return True
    return False


def test_the_model_to_damage_is_sound(tmp_path):
    assert use(stored(tmp_path, varied()))


def damaged_bytes(data, dice):
    damaged = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        damaged[dice.randrange(len(data))] = dice.choice([0, 1, 127, 255, dice.randrange(256)])
    return bytes(damaged)


def damage_a_field(model, dice):
    """Changes that leave the protobuf well formed, which flipped bytes seldom do."""
    graph, odd = model.graph, dice.choice([0, -1, 1, 2, 5, -7, 2**20, 2**31, -(2**63), 2**63 - 1])
    node, tensor = dice.choice(graph.node), dice.choice(graph.initializer)
    attribute = dice.choice(node.attribute) if node.attribute else AttributeProto()
    names = ["", "x", *(each.name for each in graph.initializer)]
    match dice.randrange(10):
        case 0 if attribute.ints:
            attribute.ints[dice.randrange(len(attribute.ints))] = odd
        case 1 | 0:
            attribute.i, attribute.f = odd, dice.choice([0, np.nan, np.inf])
        case 2:
            attribute.ints[:] = [*attribute.ints, 1][: dice.randrange(6)]
        case 3 if node.input:
            node.input[dice.randrange(len(node.input))] = dice.choice(names)
        case 4:
            node.input[:] = [*node.input, dice.choice(names)][: dice.randrange(5)]
        case 5:
            node.op_type = dice.choice(onnx.defs.get_all_schemas()).name
        case 6:
            tensor.data_type = dice.randrange(20)
        case 7:
            value = onnx.numpy_helper.to_array(tensor) if tensor.data_type in (1, 7) else np.ones(1)
            with np.errstate(all="ignore"):
                value = dice.choice(
                    [value.ravel(), value[None], value * 0, value * odd, value.ravel()[:0]]
                )
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(value), tensor.name))
        case 8:
            dice.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = odd
        case _:
            model.opset_import[0].version = dice.randrange(1, 32)


@pytest.mark.parametrize("seed", range(4))
def test_damage_only_ever_raises_model_error(seed, tmp_path):
    dice, path, data = random.Random(seed), tmp_path / "damaged.onnx", varied().SerializeToString()
    for _ in range(40):
        path.write_bytes(damaged_bytes(data, dice))
        use(path)
        model = varied()
        damage_a_field(model, dice)
        use(stored(tmp_path, model))


def test_a_file_cut_short_is_refused(tmp_path):
    data, path = varied().SerializeToString(), tmp_path / "short.onnx"
    for length in range(0, len(data), 37):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"short\.onnx: "):
            load(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu (ghost)", r"node 'y' \(Relu\) reads tensor 'ghost', which does not exist"),
        ("a = Relu (y)  y = Relu (a)", "depends on its own output"),
        ("y = Relu (x)  y = Neg (x)", "writes tensor 'y', which already exists"),
        ("a = Relu (x)", "nothing produces its output 'y'"),
        ("y = Concat (x, x)", "lacks the attribute 'axis'"),
        ("y = Softmax <axis=1.5> (x)", "attribute 'axis' has the wrong type"),
        ("y = Add (x)", "its input 1 is missing"),
    ],
)
def test_a_malformed_graph_names_its_fault(body, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        load(stored(tmp_path, model_of(f"{ENDS} {{ {body} }}")))


def test_a_function_that_calls_itself_is_opaque(tmp_path):
    function = """<domain: "custom", opset_import: ["": 17, "custom": 1]>
        Loop (a) => (c) { b = custom.Loop (a)  c = custom.Loop (b) }"""
    network = load(stored(tmp_path, model_of(f"{ENDS} {{ y = custom.Loop (x) }}", 17, function)))
    assert "nested" in network.analysis.problems[0].message


def test_a_huge_constant_is_not_computed_while_opening(tmp_path):
    graph = "(float[1] x) => (y) { big = ConstantOfShape (shape)  y = Add (x, big) }"
    network = load(stored(tmp_path, model_of(graph, shape=[2**19, 2**19])))
    assert network.outputs[0].shape == (2**19, 2**19)


def test_a_long_chain_needs_no_recursion(tmp_path):
    body = " ".join(f"t{index + 1} = Neg (t{index})" for index in reversed(range(3000)))
    network = load(stored(tmp_path, model_of(f"(float[2] t0) => (float[2] t3000) {{ {body} }}")))
    save(network, tmp_path / "saved.onnx")
    assert len(onnx.load(tmp_path / "saved.onnx").graph.node) == 3000


def pointing_at(folder, location, **entries):
    model = model_of(f"{ENDS} {{ y = Add (x, w) }}", w=normal(2))
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    outside.write_bytes(bytes(8))
    folder.mkdir()
    (folder / "link.bin").symlink_to(outside)
    for location in ("../outside.bin", outside, "link.bin"):
        with pytest.raises(ModelError, match="outside the model's own folder"):
            load(pointing_at(folder, location))


@pytest.mark.parametrize(
    ("contents", "entries", "message"),
    [
        (None, {}, r"'weights\.bin', which is missing"),
        (bytes(5), {}, "is cut short"),
        (bytes(8), {"offset": 4, "length": 8}, "is cut short"),
        (bytes(8), {"offset": "four"}, "damaged offset"),
        (bytes(12), {"length": 12}, "does not fit its shape"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
    ],
)
def test_faults_of_external_data_are_named(contents, entries, message, tmp_path):
    if contents:
        (tmp_path / "weights.bin").write_bytes(contents)
    with pytest.raises(ModelError, match=message):
        load(pointing_at(tmp_path, "weights.bin", **entries))


def test_a_model_and_its_data_may_both_be_links_into_a_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(pointing_at(blobs, "weights.bin"))
    (blobs / "0123").write_bytes(np.float32([1, 2]).tobytes())
    (snapshot / "weights.bin").symlink_to(blobs / "0123")
    (y,) = Session(load(snapshot / "model.onnx"), "reference").run([np.zeros(2, np.float32)])
    assert y.tolist() == [1, 2]
