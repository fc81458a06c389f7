"""Every layer type declares its traits, and they agree with what it computes."""

import inspect
import itertools
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest

from atrous.schema.ir.graph import Tensor
from atrous.schema.layers import catalogue
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.operation import Elementwise, Operation, Role
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import INT8, INT16, UINT8, Quantization
from support.layer_cases import outcome

X = (2, 3, 4, 5)
LSTM_WEIGHTS = (*[(3, 5)] * 4, *[(3, 3)] * 4, *[(3,)] * 4)
# "Type parameter=value ...", then each input as a shape or an array.
CASES = [
    *((f"Activation function={name}", X) for name in ("Sigmoid", "TanH", "LeakyReLu")),
    ("Activation function=TanH a=3", X),
    ("ArgMinMax axis=1", X),
    ("ArgMinMax axis=-2 keep_dims=true", X),
    ("Atan2", X, (5,)),
    ("BatchGather axis=2", X, np.array([[3, 0, 1], [1, 1, 2]])),
    ("BatchMatMul", (2, 1, 3, 4), (3, 4, 5)),
    ("BatchMatMul transpose_x=true transpose_y=true", (2, 4, 3), (5, 4)),
    ("BatchNormalization", X, *[(5,)] * 4),
    ("BatchNormalization layout=NCHW", X, *[(1, 3)] * 4),
    ("BatchToSpaceNd", (4, 2, 3, 2)),
    ("Bitwise", np.arange(6).reshape(2, 3), np.array([1, 2, 7])),
    ("BitwiseNot", np.arange(6).reshape(2, 3)),
    ("BroadcastTo shape=2,3,4", (3, 1)),
    ("ChannelShuffle axis=2", X),
    ("Comparison operation=Less", X, (4, 1)),
    ("Concat axis=1", X, (2, 2, 4, 5)),
    ("Convolution2d stride=2,1 dilation=1,2 padding=same", (2, 5, 6, 3), (4, 3, 2, 3), (4,)),
    ("Convolution2d groups=2 layout=NCHW", (1, 4, 4, 5), (6, 2, 2, 2)),
    ("Convolution3d", (1, 3, 4, 3, 2), (2, 2, 1, 2, 3), (3,)),
    ("Convolution3d groups=2", (1, 3, 4, 3, 4), (2, 2, 1, 2, 6)),
    ("Cumulative axis=1 reverse=true", X),
    ("Dft axis=1 one_sided=true", (2, 6, 3, 1)),
    ("DepthToSpace", (1, 2, 3, 8)),
    ("DepthwiseConvolution2d", X, (1, 2, 2, 5), (5,)),
    ("DepthwiseConvolution2d layout=NCHW", X, (1, 2, 2, 6)),
    *((f"ElementwiseBinary operation={name}", X, (5,)) for name in ("Add", "Sub", "Mul", "Div")),
    *((f"ElementwiseBinary operation={name}", (3, 1, 1), X) for name in ("Sub", "Div", "Maximum")),
    ("ElementwiseUnary operation=Exp", X),
    ("ExpandDims axes=1", X),
    ("Flatten", X),
    ("FullyConnected", (2, 3, 2), (4, 6), (4,)),
    ("FullyConnected keep_dims=true", X, (2, 5)),
    ("Gather axis=2", X, np.array([3, 0, 1])),
    ("Gather axis=1", X, np.array(2)),
    ("Gather axis=1", X, np.array([[2, 0], [1, 1]])),
    ("GatherNd", X, np.array([[1, 2], [0, 1], [1, 0]])),
    ("GridSample", X, (2, 3, 6, 2)),
    ("Gru direction=bidirectional", (4, 2, 5), (2, 9, 5), (2, 9, 3), (2, 18)),
    ("InstanceNormalization layout=NCHW", X),
    ("LayerNormalization axis=2", X, (4, 5), (5,)),
    ("LogicalBinary", np.arange(6).reshape(2, 3) > 1, np.array([True, False, True])),
    ("Mean axes=1,2", X),
    ("Multinomial seed=1 samples=3", (2, 5)),
    ("Normalization neighbourhood=Within", X),
    ("Pad pads=0,0,1,2,-1,0,0,1", X),
    ("Pad mode=Reflect", X),
    ("Permute", X),
    ("Pooling2d kind=Average padding=same", X),
    ("Pooling2d whole_map=true layout=NCHW", X),
    ("Pooling3d", (1, 4, 4, 2, 2)),
    ("Prelu", X, (5,)),
    ("Random seed=1", X),
    ("Reduce operation=Max axes=-1 keep_dims=true", X),
    ("Reshape shape=2,12,5", X),
    ("Resize size=6,7 coordinates=align_corners", X),
    ("Resize size=3,8 method=NearestNeighbor", X),
    ("Resize size=2,3 antialias=true", (1, 8, 9, 1)),
    ("ReverseV2 axes=1,-1", X),
    ("ReverseSequence", X, np.array([3, 2])),
    ("RoiAlign size=2,2", X, (3, 4), np.array([1, 0, 1])),
    ("ScatterElements", (4, 3), np.array([[2, 0, 1]]), (1, 3)),
    ("Rnn time_major=false", (2, 4, 5), (1, 3, 5), (1, 3, 3)),
    ("ScatterNd", (4, 3), np.array([[2]]), (1, 3)),
    ("Select", np.arange(5) > 1, X, (4, 1)),
    ("SequenceLstm direction=reverse", (4, 2, 5), (1, 12, 5), (1, 12, 3)),
    ("Slice begin=0,1,0,2 size=-1,2,3,-1", X),
    ("Softmax axis=1", X),
    ("SpaceToBatchNd", (1, 4, 6, 2)),
    ("SpaceToDepth layout=NCHW", (1, 2, 4, 6)),
    ("Splitter axis=2 sizes=1,3", X),
    ("Squeeze", (2, 1, 4, 1)),
    ("Squeeze axes=-3", (2, 1, 4, 1)),
    ("Stack axis=1", (2, 3), (2, 3)),
    ("Stft length=4 step=3", (2, 12, 1)),
    ("StridedSlice begin=0,1,3 end=2,2,0 stride=1,1,-2 shrink_axis_mask=2", X),
    ("StridedSlice begin=1,0 end=5,2 stride=2,1 axes=-1,1", X),
    ("StridedSlice begin=0,1 end=0,2 new_axis_mask=1", X),
    ("Tile multiples=1,2,1,3", X),
    ("TopK k=2 axis=1", X),
    ("TransposeConvolution2d stride=2,2", (1, 3, 4, 2), (3, 3, 3, 2), (3,)),
    ("TransposeConvolution3d stride=2,1,2", (1, 2, 3, 2, 2), (3, 2, 2, 3, 2), (3,)),
    ("Transcendental", X),
    ("UnidirectionalSequenceLstm", (2, 4, 5), (2, 3), (2, 3), *LSTM_WEIGHTS),
    ("ViewConcat origins=0,2,0,0", (3, 1), (3, 2)),
    ("ViewSplitter origins=1,0 sizes=2,2", (3, 4)),
    *((name, X) for name in ("Cast", "Dequantize", "Floor", "Identity", "L2Normalization")),
    *((name, X) for name in ("LogSoftmax", "Normalization", "Rank", "Shape", "Transpose")),
]
# Those that map no axes, and those that are defined on stored numbers only.
WITHOUT_CASES = {
    *("Call", "If", "Loop", "Scan", "While"),
    *("AssignVariable", "CallOnce", "ReadVariable", "Variable"),
    *("Constant", "DetectionPostProcess", "Fill", "Input", "Opaque", "Output", "Range"),
    *("Compress", "NonMaxSuppression", "NonZero", "PaddedNonMaxSuppression", "Unique"),
    *("DynamicQuantizedLstm", "Lstm", "QLstm", "QuantizedLstm", "Quantize", "StoredCast"),
}


def undeclared(kind):
    def lacks(name):
        return inspect.getattr_static(kind, name, None) is vars(Operation).get(name)

    required = ["category", "scale_rule", "axis_maps", "permutable"]
    required += ["permute"] * getattr(kind, "permutable", False)
    required += ["depth_axis"] * issubclass(kind, Weighted)
    required += ["neutral_weights"] * (kind.initializable and not issubclass(kind, Weighted))
    return [name for name in required if lacks(name)]


@pytest.mark.parametrize("name", catalogue())
def test_every_layer_declares_its_traits_and_has_a_case(name):
    kind = catalogue()[name]
    assert undeclared(kind) == []
    assert (kind().scale_rule is ScaleRule.FIXED) == (kind().fixed_range is not None)
    assert name in WITHOUT_CASES | {text.split()[0] for text, *_ in CASES}


def test_a_forgotten_trait_is_noticed():
    @dataclass(frozen=True)
    class Bare(Operation):
        pass

    @dataclass(frozen=True)
    class Softsign(Elementwise):
        pass

    assert undeclared(Bare) == ["category", "scale_rule", "axis_maps", "permutable"]
    assert undeclared(Softsign) == ["scale_rule"]


class Case:
    def __init__(self, text, *inputs):
        name, *settings = text.split()
        kind, pairs = catalogue()[name], (each.split("=") for each in settings)
        self.random = np.random.default_rng(zlib.crc32(text.encode()))
        self.tensors = (Tensor(),) * kind.output_count
        self.arrays = [self.noise(each) if isinstance(each, tuple) else each for each in inputs]
        if name == "BatchNormalization":
            self.arrays[2] = np.abs(self.arrays[2])
        op = kind(**{key: parameters_of(kind)[key].parse(value) for key, value in pairs})
        self.resolved = self.resolve(op, self.arrays)
        self.op, self.results = self.resolved.op, self.run(self.arrays)
        self.shapes = [info.shape if info else () for info in self.resolved.inputs]
        self.maps = self.op.axis_maps(self.shapes, [each.shape for each in self.results])

    def noise(self, shape):
        return self.random.standard_normal(shape, np.float32)

    def resolve(self, op, arrays):
        found = outcome(op, *arrays, outputs=self.tensors)
        assert found.problem is None, found.problem.message
        return found.resolved

    def run(self, arrays, resolved=None):
        resolved = resolved or self.resolved
        return resolved.evaluate([*arrays, *[None] * (len(resolved.inputs) - len(arrays))])

    def reached(self, each, position):
        """The positions of the map's target that change with this one of its source."""
        arrays = list(self.arrays)
        x = arrays[each.slot] = arrays[each.slot].copy()
        line = (*[slice(None)] * each.source, position)
        x[line] = np.abs(x[line]) * 3 + 5
        changed = ~np.isclose(self.run(arrays)[each.output], self.results[each.output], 1e-5, 1e-5)
        return set(np.nonzero(changed)[each.target].tolist())


@pytest.fixture(params=CASES, ids=lambda case: case[0])
def case(request):
    return Case(*request.param)


def may_read(each, output, size):
    """The positions of the source that the map lets this position of the target read."""
    start = output * each.step + each.offset
    match each.effect:
        case Effect.KEPT | Effect.REPEATED:
            return {output % size}
        case Effect.SHIFTED if not 0 <= start < size:  # a border may mirror the input
            return range(size)
        case Effect.SHIFTED | Effect.PIECE | Effect.WINDOW:
            return range(start, start + each.span)
        case Effect.GROUPED:
            return range(start // each.span * each.span, (start // each.span + 1) * each.span)
        case Effect.UPSAMPLED | Effect.INTERPOLATED | Effect.INTERLEAVED:
            reach = max(each.span - 1, each.step - 1)
            return range(math.floor(start - reach), math.ceil(start + reach) + 1)
    return range(size)


def test_outputs_read_only_what_the_axis_maps_say(case):
    for each in case.maps:
        size = case.shapes[each.slot][each.source]
        if each.target is None:
            continue
        length = case.results[each.output].shape[each.target]
        assert each.effect is not Effect.KEPT or length == size
        assert each.effect is not Effect.REDUCED or length == 1
        for position in range(size) if case.arrays[each.slot].dtype.kind == "f" else ():
            for output in case.reached(each, position):
                assert position in may_read(each, output, size), (each, output)


def test_every_axis_of_the_first_input_is_mapped(case):
    mapped = {each.source for each in case.maps if each.slot == 0}
    longer = {axis for axis, size in enumerate(case.shapes[0]) if size > 1}
    assert mapped >= longer or case.op.type_name in ("Shape", "Rank")


def test_contracted_axes_of_two_inputs_have_as_many_elements(case):
    sizes = {}
    for each in case.maps:
        if each.effect is Effect.CONTRACTED:
            sizes[each.slot] = sizes.get(each.slot, 1) * case.shapes[each.slot][each.source]
    assert len(set(sizes.values())) <= 1


def test_a_permuted_layer_gives_permuted_results(case):
    if not case.op.permutable:
        return
    count = len(case.arrays) if case.op.joins_inputs else 1
    rank = max(map(len, case.shapes[:count]))
    for order in itertools.permutations(range(rank)):
        found = case.op.permute(order, case.shapes)
        if found is None:
            assert case.results[0].ndim > rank  # nothing says where new axes should go
            continue
        wide = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in case.arrays[:count])
        arrays = [*(x.transpose(order) for x in wide), *case.arrays[count:]]
        results = case.run(arrays, case.resolve(replace(case.op, **found.parameters), arrays))
        for result, expected in zip(results, case.results, strict=True):
            wanted = expected.transpose(found.order or range(expected.ndim))
            np.testing.assert_allclose(result, wanted, 1e-5, 1e-6, strict=True)


def test_affine_layers_say_so_and_compute_their_scale_and_shift(case):
    for slot, x in enumerate(case.arrays):
        if x.shape != case.results[0].shape or case.op.slot(slot).role is not Role.DATA:
            continue

        def at(value, slot=slot):
            return case.run([*case.arrays[:slot], value, *case.arrays[slot + 1 :]])[0]

        constants = [None if each is x else each for each in case.arrays]
        if affine := case.op.as_affine(constants, x.ndim):
            np.testing.assert_allclose(x * affine.scale + affine.shift, at(x), 1e-4, 1e-5)
        elif len(constants) > 1 and case.results[0].dtype.kind == "f":
            shift, scale = at(np.zeros_like(x)), at(np.ones_like(x))
            selects = any(each.is_index for each in case.op.slots)
            with np.errstate(all="ignore"):
                assert selects or not np.allclose(x * (scale - shift) + shift, at(x), 1e-4, 1e-5)


def test_an_affine_form_is_per_channel_only_along_its_axis():
    case = Case("ElementwiseBinary operation=Mul", X, (3, 1, 1))
    affine = case.op.as_affine([None, case.arrays[1]], 4)
    scale, shift = affine.per_channel(X, 1)
    assert (scale.tolist(), shift.tolist()) == (case.arrays[1].ravel().tolist(), [0, 0, 0])
    assert affine.per_channel(X, -1) is None
    assert affine.per_channel((2, 1, 4, 5), 1) is None


def test_outputs_fit_the_scale_rule(case):
    x = case.arrays[case.op.slots[0].is_index]
    if x.dtype.kind != "f":
        return
    indices = [index for index, each in enumerate(case.results) if each.dtype.kind != "f"]
    assert tuple(indices) == case.op.index_outputs
    if case.op.scale_rule is ScaleRule.KEPT:
        values = np.concatenate([[0], *(a.ravel() for a in case.arrays if a.dtype.kind == "f")])
        low, high = values.min(), values.max()
    else:
        low, high = case.op.fixed_range or (-np.inf, np.inf)
    assert all(low <= each.min() and each.max() <= high for each in case.results)


@pytest.mark.parametrize(
    ("name", "dtype", "scale", "zero_point"),
    [  # LiteRT's quantization specification
        ("Softmax", INT8, 1 / 256, -128),
        ("Softmax", UINT8, 1 / 256, 0),
        ("Softmax", INT16, 1 / 32768, 0),
        ("LogSoftmax", INT8, 16 / 256, 127),
        ("L2Normalization", INT8, 1 / 128, 0),
        ("Activation function=TanH", UINT8, 1 / 128, 128),
    ],
)
def test_fixed_scales_are_the_prescribed_ones(name, dtype, scale, zero_point):
    assert Case(name, X).op.fixed_quantization(dtype) == Quantization.per_tensor(scale, zero_point)
