"""Layers that move, pick or resample elements, or deal in shapes."""

import numpy as np
import pytest

from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather, GatherNd, Scatter, ScatterNd, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    ExpandDims,
    Flatten,
    Identity,
    Permute,
    Reshape,
    ReverseV2,
    Squeeze,
    Transpose,
)
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Rank, Shape, Tile
from atrous.schema.tensors import UINT8, Quantization, Symbol, TensorInfo
from support.layer_cases import counting, fault, floats, outcome, result, results, shape_of

X, LINE = counting(2, 3, 4), floats([1, 2, 3])

CASES = [
    (Identity(), [X], X),
    (Reshape((0, -1), zero_copies=True), [X], X.reshape(2, 12)),
    (Reshape(), [X, np.int64([4, 6])], X.reshape(4, 6)),
    (Flatten(-1), [X], X.reshape(6, 4)),
    (Squeeze(), [X[:1, :, :1]], X[0, :, 0]),
    (ExpandDims((0, -1)), [X], X[None, ..., None]),
    (Transpose((2, 0, 1)), [X], X.transpose(2, 0, 1)),
    (Permute((2, 0, 1)), [X], X.transpose(1, 2, 0)),
    (ChannelShuffle(2), [counting(6)], [0, 3, 1, 4, 2, 5]),
    (ReverseV2((0, -1)), [X], X[::-1, :, ::-1]),
    (Slice((1, 0, 1), (1, -1, 2)), [X], X[1:, :, 1:3]),
    (StridedSlice((-1,), (-99,), (-2,), axes=(2,)), [X], X[:, :, ::-2]),
    (StridedSlice((1, 1), (0, 0), end_mask=2, shrink_axis_mask=1), [X], X[1, 1:]),
    (StridedSlice((0, 0, 1), (0, 0, 3), ellipsis_mask=1, new_axis_mask=2), [X], X[..., None, 1:3]),
    (Gather(1), [X, np.int32([[-1, 0]])], X[:, [[2, 0]]]),
    (GatherNd(), [X, np.int32([[1, 2], [0, 0]])], X[[1, 0], [2, 0]]),
    (ScatterNd(), [LINE, np.int32([[2]]), floats([9])], [1, 2, 9]),
    (ScatterNd(Scatter.ADD), [LINE, np.int32([[0], [0]]), floats([4, 5])], [10, 2, 3]),
    (Concat(1), [X, X[:, :1]], X[:, [0, 1, 2, 0]]),
    (Stack(-1), [LINE, LINE * 2], [[1, 2], [2, 4], [3, 6]]),
    (Pad((1, 2), 7), [LINE], [7, 1, 2, 3, 7, 7]),
    (Pad((-1, 1)), [LINE], [2, 3, 0]),
    (Pad((2, 1), mode=PadMode.REFLECT), [LINE], [3, 2, 1, 2, 3, 2]),
    (Pad((2, 1), mode=PadMode.SYMMETRIC), [LINE], [2, 1, 1, 2, 3, 3]),
    (Pad((2, 1), mode=PadMode.EDGE), [LINE], [1, 1, 1, 2, 3, 3]),
    (Pad((2, 1), mode=PadMode.WRAP), [LINE], [2, 3, 1, 2, 3, 1]),
    (SpaceToDepth(), [counting(1, 2, 2, 2)], counting(1, 1, 1, 8)),
    (
        DepthToSpace(channel_major=True),
        [counting(1, 1, 1, 8)],
        [[[[0, 4], [1, 5]], [[2, 6], [3, 7]]]],
    ),
    (
        SpaceToBatchNd(block=(1, 2), pads=(0, 0, 1, 0)),
        [LINE.reshape(1, 1, 3, 1)],
        floats([0, 2, 1, 3], 2, 1, 2, 1),
    ),
    (Shape(), [X], [2, 3, 4]),
    (Rank(), [X], 3),
    (Fill((2,), 5), [], [5, 5]),
    (Range(5, 0, -2), [], [5, 3, 1]),
    (BroadcastTo((2, 1)), [LINE], [[1, 2, 3]] * 2),
    (Tile((2,)), [LINE], [1, 2, 3] * 2),
]


@pytest.mark.parametrize(("op", "inputs", "expected"), CASES, ids=[str(case[0]) for case in CASES])
def test_values(op, inputs, expected):
    assert result(op, *inputs).tolist() == np.asarray(expected).tolist()


@pytest.mark.parametrize(
    ("op", "sizes"), [(Splitter(sizes=(1, -1, 2)), [1, 4, 2]), (Splitter(parts=3), [3, 3, 1])]
)
def test_a_splitters_pieces_fill_the_axis(op, sizes):
    pieces = results(op, counting(7), outputs=(Tensor(),) * 3)
    assert [len(piece) for piece in pieces] == sizes
    assert np.concatenate(pieces).tolist() == list(range(7))


@pytest.mark.parametrize("layout", Layout)
def test_block_moves_undo_each_other(layout):
    x, margins = counting(2, 5, 5, 5), (1, 0, 3, 1)
    batched = result(SpaceToBatchNd(layout, (2, 3), margins), x)
    assert np.array_equal(result(BatchToSpaceNd(layout, (2, 3), margins), batched), x)
    x = counting(1, 4, 4, 4)
    assert np.array_equal(result(DepthToSpace(layout), result(SpaceToDepth(layout), x)), x)


def test_batch_to_space_expands_before_it_crops():
    assert shape_of(BatchToSpaceNd(crops=(0, 1, 0, 1)), (4, 5, 5, 3)) == (1, 9, 9, 3)


def test_a_quantized_border_is_the_zero_point():
    resolved = outcome(
        Pad((1, 0)), TensorInfo((1,), UINT8, Quantization.per_tensor(0.5, 9))
    ).resolved
    assert resolved.evaluate([np.uint8([200])])[0].tolist() == [9, 200]


def test_per_axis_scales_follow_a_transpose():
    info = TensorInfo((2, 3), UINT8, Quantization((1.0, 2.0), (0, 0), axis=0))
    assert outcome(Transpose((1, 0)), info).outputs[0].quantization.axis == 1


def test_whole_axes_keep_their_symbols():
    shape = (Symbol("N", 2), 6)
    for op in (Flatten(), Pad((0, 0, 1, 1)), Tile((1, 2)), Slice((0, 1), (-1, 2))):
        assert shape_of(op, shape)[0].name == "N"


NEAREST = {"method": Interpolation.NEAREST}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 2, 4, 4]),
        ({"coordinates": Coordinates.HALF_PIXEL}, [0, 1, 3, 4]),
        ({"coordinates": Coordinates.ALIGN_CORNERS}, [0, 4 / 3, 8 / 3, 4]),
        ({"scale": (1, 1.5)}, [0, 8 / 3, 4]),
        ({"method": Interpolation.BICUBIC}, [0, 2, 4, 4.375]),
        (NEAREST, [0, 0, 4, 4]),
        (NEAREST | {"nearest": Nearest.ROUND_PREFER_CEIL}, [0, 4, 4, 4]),
        (NEAREST | {"nearest": Nearest.ROUND_PREFER_FLOOR}, [0, 0, 4, 4]),
    ],
    ids=str,
)
def test_resizing_a_row_of_0_and_4(settings, expected):
    got = result(Resize((1, 4), **settings), floats([0, 4], 1, 1, 2, 1))
    np.testing.assert_allclose(got.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (Reshape((5, -1)), [X], "has 24 elements, which do not fit the shape 5,-1"),
        (Reshape((-1, -1)), [X], "-1 twice"),
        (Squeeze((0,)), [X], "which must be 1"),
        (Transpose((0, 0, 1)), [X], "no order of the axes"),
        (Slice((0, 0, 3), (1, 1, 2)), [X], "does not fit in 2×3×4"),
        (StridedSlice(stride=(0,)), [X], "a stride is 0"),
        (Gather(), [X, np.int32([2])], "an index is outside"),
        (Gather(), [X, LINE], "not integers"),
        (Concat(0), [X, X[:, :2]], "cannot be joined on axis 0"),
        (Splitter(sizes=(1, 1)), [X], "do not fill axis 2"),
        (Pad((1, 1)), [X], "it has 2 pads, but 2×3×4 takes 6"),
        (SpaceToDepth(), [(1, 3, 4, 1)], "does not divide into blocks"),
        (Range(0, 1, 0), [], "never ends"),
        (Resize(), [(1, 2, 2, 1)], "it resizes 2×2 to 0×0"),
    ],
)
def test_faults_name_their_cause(op, inputs, message):
    assert message in fault(op, *inputs)
