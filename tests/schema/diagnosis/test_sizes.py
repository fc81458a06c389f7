"""Resizing: single rules, dynamic sizes, metadata, and the shared models."""

import numpy as np
import onnx
import pytest

from atrous.schema import find_problems, load, save
from atrous.schema.formats.size_metadata import resized_entry
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Gather, Slice
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.random import Random
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Fill, Shape
from atrous.schema.tensors import Symbol, symbol_names
from support.compare import assert_outputs_close
from support.editing import (
    assert_same_results,
    edited,
    op_of,
    problems_by_name,
    run,
    run_in_own_runtime,
    segmenter,
    types,
)
from support.networks import SeededBuilder
from support.onnx_models import model_of, stored
from support.shared import SHARED, needs_shared


def resized(network, shape):
    return edited(network, f"input-shape {shape}", "fix")


def warned(network):
    problems = problems_by_name(network)
    assert all(each.warning for each in problems.values())
    return {name: each.message for name, each in problems.items()}


def test_a_batch_joins_the_heads_and_not_the_sequence():
    def attention(batch):
        net = SeededBuilder()
        x = net.add(Transpose((1, 0, 2)), net.input((batch, 5, 8)))
        x = net.add(Transpose((1, 0, 2)), net.add(Reshape((5, 2 * batch, 4)), x))
        scores = net.add(Softmax(), net.add(BatchMatMul(transpose_y=True), x, x))
        x = net.add(Transpose((1, 0, 2)), net.add(BatchMatMul(), scores, x))
        x = net.add(FullyConnected(), net.add(Reshape((5 * batch, 8)), x), net.weights(8, 8))
        return net.returning(net.add(Reshape((5, batch, 8)), x))

    network = resized(attention(1), "3,5,8")
    assert not warned(network)
    assert_same_results(attention(3), network)


def test_a_baked_reshape_behind_dynamic_sizes_shows_the_size_that_it_was_made_for():
    def shuffle(height, width, shape):
        net = SeededBuilder()
        x = net.add(Reshape((-1, height, width, 2, 2)), net.conv(net.input(shape), 3, 4))
        x = net.add(Transpose((0, 1, 3, 2, 4)), x)
        return net.returning(net.add(Reshape((-1, 2 * height, 2 * width)), x))

    network = resized(shuffle(8, 4, (1, Symbol("h", 32), Symbol("w", 32), 3)), "1,10,12,3")
    assert not warned(network)
    assert_same_results(shuffle(10, 12, (1, 10, 12, 3)), network)


def test_the_pools_of_a_pyramid_keep_their_bins_and_say_so():
    def pyramid(height, width):
        net = SeededBuilder()
        parts = [x := net.input((1, height, width, 2))]
        for bins in (1, 2, 6):
            size = height // bins, width // bins
            pool = net.add(Pooling2d(size, size=size, kind=PoolKind.AVERAGE), x, name=f"pool{bins}")
            parts.append(net.add(Resize((height, width)), pool))
        return net.returning(net.add(Concat(3), *parts))

    network = resized(pyramid(12, 12), "1,18,24,2")
    assert list(warned(network)) == ["pool2", "pool6"]
    assert_same_results(pyramid(18, 24), network)


@pytest.mark.parametrize("size", [2, 6])
def test_a_head_that_covered_its_map_warns_at_any_other_size(size):
    net = SeededBuilder()
    head = net.conv(net.input((1, 4, 4, 3)), 3, 5, 4, name="head", padding=NamedPadding.VALID)
    network = resized(net.returning(head), f"1,{size},{size},3")
    assert "computes something else" in warned(network)["head"]
    assert "head" in warned(edited(network, "layout NCHW"))
    restored = resized(network, "1,4,4,3")
    assert (warned(restored), op_of(restored, "head").padding) == ({}, NamedPadding.VALID)


def test_a_pool_beside_a_strided_convolution_is_padded_at_an_odd_size():
    net = SeededBuilder()
    x = net.input((1, 4, 4, 3))
    pool = net.add(Pooling2d(), x, name="pool")
    network = net.returning(net.add(ElementwiseBinary(), pool, net.conv(x, 3, 3, stride=(2, 2))))
    odd = resized(network, "1,3,3,3")  # one pixel would broadcast in silence
    assert (list(warned(odd)), op_of(odd, "pool").padding) == (["pool"], NamedPadding.SAME)


@pytest.mark.parametrize("shape", ["1,21,13,3", "1,h,w,3"])
def test_a_fraction_that_restored_the_input_size_is_not_kept(shape):
    net = SeededBuilder()
    x = net.conv(net.input((1, 9, 9, 3)), 3, 2, stride=(2, 2))
    network = resized(net.returning(net.add(Resize(scale=(1.8001, 1.8001)), x)), shape)
    assert run(network, [np.zeros((1, 21, 13, 3), np.float32)])[0].shape == (1, 21, 13, 2)


@pytest.mark.parametrize("shape", ["2,6,3", "n,length,3"])
@pytest.mark.parametrize("op", [Fill((1, 4, 3)), Random(shape=(1, 4, 3))], ids=["fill", "random"])
def test_a_tensor_made_from_a_shape_matches_the_one_that_it_joins(op, shape):
    net = SeededBuilder()
    network = resized(net.returning(net.add(Concat(2), net.add(op), net.input((1, 4, 3)))), shape)
    assert run(network, [np.zeros((2, 6, 3), np.float32)])[0].shape == (2, 6, 6)


def test_a_padding_that_a_tiny_size_needed_is_still_named_at_a_later_size():
    net = SeededBuilder()
    network = net.returning(net.add(Pooling2d(), net.input((1, 8, 8, 2)), name="pool"))
    assert "`same` padding" in warned(resized(resized(network, "1,8,1,2"), "1,9,9,2"))["pool"]


def test_fixed_and_dynamic_sizes_can_follow_each_other():
    network = segmenter()
    for shape, given in (("2,h,25,3", 33), ("2,h,41,3", 9), ("1,17,17,3", 17)):
        network = resized(network, shape)
        x = np.zeros((network.inputs[0].shape[0], given, network.inputs[0].shape[2], 3), np.float32)
        assert (warned(network), run(network, [x])[0].shape[:3]) == ({}, x.shape[:3])
    assert_same_results(segmenter(), network)


def test_a_state_follows_the_map_that_it_joins():
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 3), name="image"), 3, 2, stride=(2, 2))
    network = net.returning(net.add(Concat(3), net.input((1, 4, 4, 2), name="state"), x))
    assert resized(network, "image=2,12,6,3").inputs[1].shape == (2, 6, 3, 2)


def test_the_last_token_stays_the_last():
    net = SeededBuilder()
    network = net.returning(
        net.add(Gather(axis=1), net.input((1, 9, 2)), net.constant(np.int32(8)))
    )
    x = np.arange(26, dtype=np.float32).reshape(1, 13, 2)
    for shape in ("1,13,2", "1,length,2"):
        assert run(resized(network, shape), [x])[0].tolist() == [[24, 25]]


def test_a_size_that_does_not_make_whole_windows_is_refused_by_name():
    net = SeededBuilder()
    x = net.add(Reshape((1, 2, 7, 3)), net.input((1, 14, 3)), name="windows")
    network = net.returning(net.add(ElementwiseBinary(), x, net.weights(7, 3)))
    problem = problems_by_name(resized(network, "1,16,3"))["windows"]
    assert not problem.warning
    assert "no multiple of 7" in problem.message


@pytest.mark.parametrize("text", ["n,h,w,3", "n×h×w×3", "nxhxwx3", "[n;h;w;3]"])
def test_words_make_sizes_dynamic(text):
    network = resized(segmenter(), text)
    assert symbol_names(network.inputs[0].shape) == ("n", "h", "w", None)
    assert not warned(network)
    x = [np.random.default_rng(0).standard_normal((2, 25, 33, 3), np.float32)]
    assert_outputs_close(run(network, x), run(resized(segmenter(), "2,25,33,3"), x))


@pytest.mark.parametrize(("last", "inputs"), [("spread", 1), ("upsample", 2)])
def test_dynamic_sizes_survive_an_extraction(last, inputs):
    net = SeededBuilder()
    image = net.input((Symbol("n"), Symbol("h", 16), Symbol("w", 16), 3), name="image")
    x = net.conv(image, 3, 3, stride=(2, 2), name="stem")
    y = net.conv(x, 3, 3, stride=(2, 2), name="inner")
    for name, like in (("spread", x), ("upsample", image)):
        size = net.add(Slice((1,), (2,)), net.add(Shape(), like))
        y = net.add(Resize(), y, size, name=name)
    network = net.returning(y)
    part = edited(network, f"extract inner {last}")
    assert len(part.inputs) == inputs
    shapes = {each.name: symbol_names(each.shape) for each in part.inputs}
    assert shapes["stem"] == ("n", "stem_1", "stem_2", None)
    given = {
        "stem": np.ones((2, 5, 7, 3), np.float32),
        "image": np.ones((2, 10, 14, 3), np.float32),
    }
    [result] = run(part, [given[each.name] for each in part.inputs])
    assert result.shape == (2, 5 * inputs, 7 * inputs, 3)


def test_indices_that_only_reshape_follow_the_batch():
    def view(batch):
        net = SeededBuilder()
        x = net.add(Reshape((-1,)), net.input((batch, 6)))
        indices = net.constant(np.arange(6 * batch, dtype=np.int32).reshape(batch, 6, 1))
        return net.returning(net.add(Reshape((batch, 6)), net.add(Gather(), x, indices)))

    assert_same_results(view(3), resized(view(1), "3,6"))


def test_a_1d_space_to_batch_folds():
    net = SeededBuilder()
    x = net.add(ExpandDims((1,)), net.input((1, 15, 3)))
    x = net.add(Squeeze((1,)), net.add(SpaceToBatchNd(block=(1, 2), pads=(0, 0, 0, 1)), x))
    x = net.conv(net.add(ExpandDims((1,)), x), 3, 4, 1, name="conv", padding=NamedPadding.VALID)
    net.update(x.layer, inputs=(net[x.layer].inputs[0], net.weights(4, 1, 3, 3)))
    x = net.add(ElementwiseBinary(), net.add(Reshape((2, 6, 4)), x), net.weights(4))
    x = net.add(BatchToSpaceNd(block=(1, 2), crops=(0, 0, 0, 1)), net.add(ExpandDims((1,)), x))
    network = net.returning(net.add(Squeeze((1,)), x))
    folded = edited(network, "fold")
    assert op_of(folded, "conv").dilation == (1, 2)
    assert not {"SpaceToBatchNd", "BatchToSpaceNd", "Reshape"} & set(types(folded))
    assert_same_results(network, folded)


@pytest.mark.parametrize(
    ("key", "text", "new", "says"),
    [
        ("imgsz", "[64, 64]", "[32, 48]", "Updated"),
        ("input_shape", "1x3x64x64", "2x3x32x48", "Updated"),
        ("image_width", "64", "48", "Updated"),
        ("batch", "1", "2", "Updated"),
        ("image_size", "64", "64", "may still"),
        ("hidden_size", "64", "64", "may still"),
        ("stride", "64", "64", ""),
        ("kpt_shape", "[17, 3]", "[17, 3]", ""),
    ],
)
def test_metadata_that_records_the_size_is_updated_or_named(key, text, new, says):
    updated, note = resized_entry(key, text, (1, 3, 64, 64), (2, 3, 32, 48))
    assert (updated, bool(note), says in note) == (new, bool(says), True)


def test_a_saved_file_has_its_new_size_in_its_metadata(tmp_path):
    model = model_of("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
    onnx.helper.set_model_props(model, {"imgsz": "[8, 8]"})
    network, out = load(stored(tmp_path, model)), tmp_path / "out.onnx"
    assert save(resized(network, "1,3,6,10"), out) == [
        "Updated the metadata 'imgsz' to the new input size."
    ]
    assert onnx.load(out).metadata_props[0].value == "[6, 10]"
    assert (save(network, out), onnx.load(out).metadata_props[0].value) == ([], "[8, 8]")


@needs_shared
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("swapped-size-reshape.onnx", ["input-shape 1,3,10,6", "fix"]),
        ("open-input-baked-reshape.onnx", ["input-shape 1,1,10,12", "fix"]),
        ("pyramid-pools.onnx", ["input-shape 1,3,18,24", "fix"]),
        ("batch-attention.onnx", ["input-shape 3,5,8", "fix"]),
        ("open-the-batch.onnx", ["input-shape n,3,4,4", "fix"]),
        ("fold-dilated-conv1d.tflite", ["fold"]),
    ],
)
def test_a_case_gives_its_stored_outputs(name, lines, tmp_path):
    path = SHARED / f"cases/models/{name}"
    network = edited(load(path), *lines)
    save(network, tmp_path / name)
    inputs, outputs = (
        list(np.load(path.with_suffix(f".{end}.npz")).values()) for end in ("in", "out")
    )
    assert_outputs_close(run_in_own_runtime(tmp_path / name, inputs), outputs)
    assert "SpaceToBatchNd" not in types(network)


@needs_shared
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["yolov8n", "mobilevit_xxs"])
def test_a_zoo_model_gives_what_pytorch_does_at_a_second_size(name, dynamic, tmp_path):
    second = np.load(SHARED / f"zoo/{name}.second.npz")
    shape = "n,3,h,w" if dynamic else ",".join(map(str, second["x"].shape))
    save(resized(load(SHARED / f"zoo/{name}.onnx"), shape), tmp_path / "out.onnx")
    assert_outputs_close(run_in_own_runtime(tmp_path / "out.onnx", [second["x"]]), [second["0"]])


@needs_shared
@pytest.mark.parametrize(
    ("name", "shape", "warnings"),
    [
        ("coral_automl_traffic.tflite", "@0=1,320,320,3", 1),
        ("coral_movenet_lightning.tflite", "1,256,320,3", 1),
        ("deit_tiny.onnx", "1,3,160,192", 1),
        ("mp_pose_landmark_full.tflite", "1,224,224,3", 1),
        ("portrait_sinet.onnx", "1,3,256,192", 0),
        ("yolov8n_int8_416.tflite", "1,224,224,3", 0),
    ],
)
def test_a_picture_model_of_the_zoo_resizes(name, shape, warnings):
    problems = find_problems(resized(load(SHARED / f"zoo/{name}"), shape))
    assert [each.warning for each in problems] == [True] * warnings
