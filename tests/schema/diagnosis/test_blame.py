import numpy as np
import pytest

from atrous.schema import ModelError
from atrous.schema.diagnosis import apply_fix, find_problems, fix_all, require_sound
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.indexing import Slice, StridedSlice
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import Symbol
from support.editing import (
    assert_same_results,
    edited,
    op_of,
    problems_by_name,
    residual_network,
    segmenter,
    shape_of,
)
from support.networks import SeededBuilder


def resized(network, *shape):
    return set_input_shapes(network, [",".join(map(str, shape))])


def one_layer(op, shape):
    net = SeededBuilder()
    return net.returning(net.add(op, net.input(shape, name="input"), name="subject"))


def labels(network):
    return {name: each.fix and each.fix.label for name, each in problems_by_name(network).items()}


@pytest.mark.parametrize("layout", Layout)
def test_the_baked_in_sizes_are_blamed_and_not_the_layer_where_shapes_collide(layout):
    larger = resized(convert_layout(segmenter(), layout), 1, 25, 33, 3)
    assert [larger[each.layer].name for each in larger.analysis.problems] == ["concat"]
    assert labels(larger) == {
        "pool": "Cover the whole 7×9 map",
        "spread": "Resize to 7×9",
        "upsample": "Resize to 25×33",
    }
    with pytest.raises(ModelError, match=r"'pool'.*5×5.*7×9"):
        require_sound(larger)
    fixed = fix_all(larger)
    assert (find_problems(fixed), fixed.outputs[0].shape) == ([], (1, 25, 33, 2))


def test_fixes_can_be_accepted_one_by_one_in_any_order():
    network = resized(segmenter(), 1, 33, 33, 3)
    for left in (3, 2, 1):
        problems = find_problems(network)
        assert len(problems) == left
        network = apply_fix(network, problems[-1].fix)
    assert network.outputs[0].shape == (1, 33, 33, 2)


def test_sizes_can_change_again_and_return():
    network = segmenter()
    assert not find_problems(resized(resized(network, 1, 2, 2, 3), 1, 17, 17, 3))
    changed = network
    for size in (41, 9, 17):
        changed = fix_all(resized(changed, 1, size, size, 3))
        assert changed.outputs[0].shape == (1, size, size, 2)
    assert_same_results(network, changed)


def test_a_pool_that_still_gives_one_pixel_is_only_a_warning():
    problem = problems_by_name(resized(residual_network(), 1, 20, 20, 3))["pool"]
    assert (problem.warning, problem.fix.label) == (True, "Cover the whole 5×5 map")


def test_a_small_pool_that_may_have_covered_the_map_by_chance_is_only_a_warning():
    [problem] = find_problems(resized(one_layer(Pooling2d(), (1, 2, 2, 3)), 1, 8, 8, 3))
    assert problem.warning


@pytest.mark.parametrize("size", [8, 16])
def test_a_pool_whose_pixels_would_spill_into_the_batch_is_an_error(size):
    larger = resized(residual_network(size), 1, 32, 32, 3)
    assert not larger.analysis.problems
    assert list(problems_by_name(larger)) == ["pool"]
    assert not problems_by_name(larger)["pool"].warning
    assert fix_all(larger).outputs[0].shape == (1, 3)


def test_other_edits_are_blamed_alike_and_a_chosen_size_is_not():
    assert "pool" in labels(edited(residual_network(), "set b_down b_shortcut stride=1"))
    assert not labels(edited(segmenter(), "set upsample size=40,40"))


@pytest.mark.parametrize(
    ("given", "shape", "new", "expected"),
    [
        ((1, 19, 19, 12), (1, 1083, 1, 4), (1, 20, 10, 12), (1, 600, 1, 4)),
        ((1, 1, 1, 24), (1, 6, 1, 4), (1, 2, 2, 24), (1, 24, 1, 4)),
        ((1, 6, 4, 5), (1, 3, 2, 4, 5), (1, 6, 7, 9), (1, 3, 2, 7, 9)),
        ((1, 4, 6, 6), (1, 4, 6, 2, 3), (1, 6, 4, 6), (1, 6, 4, 2, 3)),
        ((1, 4, 4, 8), (1, 16, 8), (3, 4, 4, 8), (3, 16, 8)),
        ((1, 4, 4, 8), (1, -1, 8), (3, 4, 4, 8), (3, 16, 8)),
        ((1, 4, 4, 8), (-1, 16, 8), (1, 8, 4, 8), (1, 32, 8)),
        ((1, 8, 8, 3), (1, 2, 4, 2, 4, 3), (1, 12, 8, 3), (1, 3, 4, 2, 4, 3)),
    ],
    ids=str,
)
def test_a_reshape_follows_the_axes_that_changed(given, shape, new, expected):
    changed = resized(one_layer(Reshape(shape), given), *new)
    assert list(labels(changed)) == ["subject"]
    assert fix_all(changed).outputs[0].shape == expected


@pytest.mark.parametrize("shape", [(1, -1, 8), (-1, 8)], ids=str)
def test_a_reshape_that_follows_by_itself_is_left_alone(shape):
    assert not find_problems(resized(one_layer(Reshape(shape), (1, 4, 4, 8)), 1, 6, 5, 8))


def test_a_network_that_was_broken_from_the_start_gets_fixes_too():
    assert labels(one_layer(Reshape((1, 256, 4)), (1, 12, 12, 4))) == {
        "subject": "Reshape to [1,144,4]"
    }
    assert fix_all(one_layer(Slice((0, 2), (1, 9)), (1, 6))).outputs[0].shape == (1, 4)
    assert labels(edited(segmenter(), "set spread size=3,3")) == {"spread": "Resize to 5×5"}


def test_a_long_chain_of_reshapes_is_mended_at_once():
    net = SeededBuilder()
    x = net.input((1, 4, 4, 2))
    for _ in range(300):
        x = net.add(Reshape((1, 4, 4, 2)), net.add(Reshape((1, 16, 2)), x))
    larger = resized(net.returning(x), 1, 8, 4, 2)
    assert len(find_problems(larger)) == 600
    assert fix_all(larger).outputs[0].shape == (1, 8, 4, 2)


@pytest.mark.parametrize(
    "crop",
    [Slice((0, 1, 0, 0), (1, 6, 8, 2)), StridedSlice((0, 1, 0, 0), (1, 7, 8, 2))],
    ids=str,
)
def test_a_crop_keeps_its_margins(crop):
    network = one_layer(crop, (1, 8, 8, 4))
    assert fix_all(resized(network, 1, 12, 5, 4)).outputs[0].shape == (1, 10, 5, 2)


def test_a_crop_of_one_row_is_meant():
    network = one_layer(Slice((0, 0, 0), (1, 1, 4)), (1, 9, 4))
    assert not find_problems(resized(network, 1, 17, 4))


def test_a_centre_crop_follows_the_tensor_that_it_joins():
    net = SeededBuilder()
    x = net.input((1, 12, 12, 3))
    inner = net.conv(net.conv(x, 3, 3, stride=(2, 2)), 3, 3, padding=NamedPadding.VALID)
    crop = net.add(Slice((0, 4, 4, 0), (1, 4, 4, 3)), x, name="crop")
    larger = resized(net.returning(net.add(Concat(3), crop, inner)), 1, 20, 20, 3)
    assert list(labels(larger)) == ["crop"]
    assert op_of(fix_all(larger), "crop") == Slice((0, 6, 6, 0), (1, 8, 8, 3))


def test_joins_that_were_never_meant_to_match_are_not_questioned():
    net = SeededBuilder()
    x = net.input((1, 8, 8, 6))
    half = net.conv(net.add(Slice((0, 0, 0, 0), (1, -1, -1, 2)), x), 2, 6)
    gated = net.add(ElementwiseBinary(), net.add(Resize((1, 1)), x), x)
    y = net.add(Reshape((1, 64, 6)), net.add(ElementwiseBinary(), half, gated), name="rows")
    assert list(labels(resized(net.returning(y), 1, 9, 9, 6))) == ["rows"]


def test_a_computed_shape_with_a_baked_size_keeps_its_batch_open():
    net = SeededBuilder()
    x = net.input((Symbol("batch"), 4, 4, 2))
    batch = net.add(Slice((0,), (1,)), net.add(Shape(), x))
    shape = net.add(Concat(0), batch, net.constant(np.int32([16, 2])))
    network = net.returning(net.add(Reshape(), x, shape, name="rows"))
    assert labels(resized(network, -1, 5, 5, 2)) == {"rows": "Reshape to [-1,25,2]"}


def test_a_resize_keeps_its_factor_but_one_that_prepares_the_input_stays():
    assert labels(resized(one_layer(Resize((16, 16)), (1, 8, 8, 3)), 1, 5, 6, 3)) == {
        "subject": "Resize to 10×12"
    }
    assert not labels(resized(one_layer(Resize((6, 6)), (1, 8, 8, 3)), 1, 20, 20, 3))


def test_a_fixed_resize_that_a_dense_layer_needs_is_not_questioned():
    net = SeededBuilder()
    x = net.add(Resize((4, 4)), net.input((1, 4, 4, 1)))
    network = net.returning(net.add(FullyConnected(), x, net.weights(2, 16)))
    assert not find_problems(resized(network, 1, 9, 9, 1))


def test_space_to_batch_pads_to_whole_blocks():
    net = SeededBuilder()
    x = net.add(SpaceToBatchNd(block=(3, 3), pads=(3, 3, 3, 3)), net.input((1, 9, 9, 3)), name="in")
    x = net.add(BatchToSpaceNd(block=(3, 3)), net.conv(x, 3, 2, padding=NamedPadding.VALID))
    larger = resized(net.returning(x), 1, 10, 11, 3)
    assert list(labels(larger)) == ["in"]
    assert fix_all(larger).outputs[0].shape == (1, 10, 11, 2)


@pytest.mark.parametrize("batch", [1, -1])
def test_a_dense_layer_that_needs_retraining_is_called_out_at_once(batch):
    net = SeededBuilder()
    x = net.add(Reshape((batch, 32)), net.input((1, 4, 4, 2)), name="flatten")
    network = net.returning(net.add(FullyConnected(), x, net.weights(3, 32), name="dense"))
    larger = resized(network, 1, 8, 8, 2)
    assert labels(larger)["dense"] is None
    for each in (larger, fix_all(larger)):
        with pytest.raises(ModelError, match=r"'dense'.*128 features.*take 32.*retraining"):
            require_sound(each)


def test_a_table_that_no_rule_gives_and_that_cannot_be_interpolated_is_called_out():
    net = SeededBuilder()
    x = net.input((1, 3, 3), np.dtype(np.int32))
    table = net.constant(np.int32([[4, 1, 7], [0, 9, 2], [5, 3, 8]]))
    network = net.returning(net.add(ElementwiseBinary(), x, table, name="add"))
    [problem] = find_problems(resized(network, 1, 4, 4))
    assert (problem.warning, problem.fix) == (False, None)
    assert "no rule gives one of 4×4" in problem.message


@pytest.mark.parametrize(
    ("lines", "culprit"),
    [
        (["set a_down stride=1", "set a_mix dilation=2"], "a_down"),
        (["set a_mix padding=valid"], "a_mix"),
        (["insert MaxPool a_relu name=new"], "new"),
        (["remove a_down"], "a_add"),
    ],
)
def test_a_collision_is_shown_at_the_layer_whose_edit_caused_it(lines, culprit):
    problems = problems_by_name(edited(residual_network(), *lines))
    assert list(problems) == [culprit]
    assert "'a_shortcut' (Convolution2d, @" in problems[culprit].message
    assert culprit == "a_add" or "'a_add'" in problems[culprit].message


def test_values_out_of_range_and_kernels_that_do_not_fit_have_fixes():
    network = edited(
        residual_network(), "set stem dilation=0", "set b_mix dilation=9 padding=valid"
    )
    assert labels(network) == {"stem": "Set dilation to 1,1"}
    assert shape_of(fix_all(network), "b_mix") == (1, 4, 4, 4)


def test_an_open_batch_stays_open_with_minus_one():
    network = one_layer(Reshape((0, 16), zero_copies=True), (Symbol("batch"), 4, 4))
    fixed = fix_all(set_input_shapes(network, ["input=-1x5x5"]))
    assert op_of(fixed, "subject").shape == (0, 25)
    assert fixed.inputs[0].shape[0].name == "batch"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("320,320", "is 1×17×17×3: give 4 sizes"),
        ("1,0,4,3", "at least 1"),
        ("1,3,40,50", "channels last; did you mean 1,40,50,3"),
        ("1,2.5,4,3", "whole number or a name"),
        ("image=1,4,4,3", "no input 'image': it has 'input'"),
        ("stem=1,4,4,3", "'stem'.* is no input"),
    ],
)
def test_a_bad_shape_is_explained(text, message):
    with pytest.raises(ModelError, match=message):
        set_input_shapes(segmenter(), [text])


def test_a_repeated_binding_id_is_offered_a_free_one():
    net = SeededBuilder()
    first, second = net.input((1, 2)), net.input((1, 2))
    net.update(second.layer, op=net[first.layer].op)
    network = net.returning(first, second)
    assert [problem.fix.label for problem in find_problems(network)] == ["Use binding id 1"]
    assert [each.binding_id for each in fix_all(network).inputs] == [0, 1]
