"""Every layer type and many neighbourhoods, written for each release."""

import functools
import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from atrous.schema.formats.armnn import legalize
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers import catalogue
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.traits import Category
from atrous.schema.tensors import (
    FLOAT32,
    INT8,
    INT32,
    INT64,
    UINT8,
    Quantization,
    Symbol,
    TensorInfo,
)
from support.armnn_cases import CASES, build, ints, lstm_weights, operation
from support.armnn_files import assert_armnn_agrees, assert_same, records_of
from support.networks import SeededBuilder, small_classifier
from support.random_networks import KINDS, random_case
from support.shared import needs_shared

RELEASES = ("20.08", "23.08")
_NEVER = r"ScatterNd function=(?!Update)|Select"  # this Select's condition is an input
REFUSED = {
    "20.08": _NEVER
    + r"|=(Log|Sin|Cos|Power)$|Logical|NCHW computed|Convolution3d|adjoint|Detection",
    "23.08": _NEVER,
}
SIZES = [2**31, 70000, 300, 1, 255, 2**24, 2**31]
GRID = Quantization.per_tensor(1 / 64, 3)


def then(net, x, *steps):
    """Apply layers given as text, each perhaps in a tuple with further inputs."""
    for step in steps:
        text, *others = (step,) if isinstance(step, str) else step
        x = net.add(operation(text), x, *others, name=text.split()[0].lower())
    return x


def image(net, channels=2):
    return net.input((1, 4, 4, channels))


def stored(net, shape, dtype, quantization=GRID):
    return net.constant(net.random.integers(0, 100, shape).astype(dtype), quantization)


def by_axis(count, axis=0, zero_point=0):
    return Quantization(tuple(2.0**-7 * (1 + k) for k in range(count)), (zero_point,) * count, axis)


def quantized(net, text, x, *others):
    return net.add(
        operation(text), x, *others, tensor=Tensor("", INT8, Quantization((0.125,), (0,)))
    )


def padded_convolution(pad, channels=2):
    return lambda net: net.conv(then(net, image(net), f"Pad {pad}"), channels, 3)


def shared_weights_before_a_normalization(net):
    weights, statistics = net.weights(2, 1, 1, 2), [net.constant(np.float32([2, 3]))] * 4
    convolution = "Convolution2d", weights
    return then(net, image(net), convolution, ("BatchNormalization", *statistics), convolution)


def unread_piece(net):
    op = operation("Splitter axis=2 sizes=1,3")
    return then(net, net.put(Layer("", op, (image(net),), (Tensor(),) * 2)).port(1), "Floor")


def empty_pieces(net):
    x, op = image(net), operation("Splitter axis=2 sizes=1,0,3 parts=3")
    first, empty, last = net.put(Layer("", op, (x,), (Tensor(),) * 3)).ports
    nothing = then(net, x, "StridedSlice begin=2 end=2 axes=2", "Floor")
    return then(net, last, ("Concat axis=2", empty, nothing, first))


def second_piece(*steps):
    def make(net):
        op = operation("Splitter axis=2 sizes=1,3")
        first, second = net.put(Layer("", op, (image(net),), (Tensor(),) * 2)).ports
        return [first, then(net, second, *steps)]

    return make


def stacked_sequence(net):
    x, states = net.input((5, 2, 3)), [net.weights(2, 4), net.weights(2, 4)]
    weights = [each and net.weights(*each.shape) for each in lstm_weights()]
    op = operation("UnidirectionalSequenceLstm time_major=true")
    lstm = net.put(Layer("", op, (x, *states, *weights), (Tensor(),) * 3))
    return then(net, lstm.port(2), "Stack axis=1")


def integers_as_floats(net):
    """Every digit of an int32, with both signs."""
    offsets = net.constant(ints(-(2**31), -70000, -300, 0, 255, 2**24 + 512, 2**31 - 1000))
    x = then(net, net.input((7,), INT32), ("ElementwiseBinary", offsets))
    real = net.add(operation("Cast"), x, tensor=Tensor(dtype=FLOAT32))
    return then(net, real, ("ElementwiseBinary operation=Div", net.constant(np.float32(SIZES))))


def of_integers(function):
    centred = "ElementwiseBinary operation=Sub"
    return lambda net: then(
        net,
        net.input((4,), INT32),
        (centred, net.constant(ints(1000, -1000, 0, 1))),
        f"ElementwiseUnary operation={function}",
    )


def selection(net):
    x = image(net)
    below = then(net, x, ("Comparison operation=LessOrEqual", net.weights(2)))
    odd = net.constant(np.array([True, False]))
    chosen = then(net, below, ("LogicalBinary operation=LogicalOr", odd), "Transpose axes=0,2,1,3")
    return then(net, chosen, ("Select", x, net.constant(np.float32(-2))))


def computed_shape(net):
    x = image(net)
    sizes = net.add(operation("Shape"), x, tensor=Tensor(dtype=INT64))
    rows = then(net, sizes, ("Gather", net.constant(ints(1, dtype=np.int64))))
    return then(net, x, ("Reshape", then(net, rows, ("Concat", net.constant(np.int64([-1]))))))


def in_rank_six(*steps):
    return lambda net: then(
        net, image(net, 8), "Reshape shape=2,2,2,2,2,4", *steps, "Reshape shape=-1"
    )


NEIGHBOURHOODS = {
    "several outputs": lambda net: [x := image(net), y := net.relu6(x), then(net, y, "Mean"), y],
    "pad with a value": padded_convolution("value=1.5"),
    "pad of channels": padded_convolution("pads=0,0,1,1,1,1,1,0", 3),
    "pad before a padding": padded_convolution("value=0"),
    "mirror pad": padded_convolution("mode=Reflect"),
    "shared weights": shared_weights_before_a_normalization,
    "unread piece": unread_piece,
    "stack of a second output": second_piece("Stack axis=1"),
    "reshape of a second output": second_piece("Reshape shape=2,-1"),
    "stack of a sequence": stacked_sequence,
    "integers as floats": integers_as_floats,
    **{f"{name} of integers": of_integers(name) for name in ("Sign", "Neg", "Ceil", "Round")},
    "pad with a value beyond the input's range": lambda net: quantized(
        net, "Pad pads=0,0,0,2 value=-9", net.input((1, 3), INT8, GRID)
    ),
    "selection": selection,
    "computed shape": computed_shape,
    "cast to Boolean and back": lambda net: net.add(
        operation("Cast"),
        net.add(operation("Cast"), net.relu6(image(net)), tensor=Tensor(dtype=np.dtype(bool))),
        tensor=Tensor(dtype=FLOAT32),
    ),
    "empty part": lambda net: then(net, image(net), ("Concat", net.weights(1, 4, 4, 0))),
    "computed empty parts": empty_pieces,
    "rank 6 transpose": in_rank_six("Transpose axes=5,0,3,4,1,2"),
    "rank 6 arithmetic": in_rank_six("Floor", "Softmax axis=2", "Mean axes=1,4 keep_dims=true"),
    "rank 6 movers": in_rank_six("ReverseV2 axes=1,5", "Tile multiples=1,2,1,1,1,1"),
    "rank 6 product": lambda net: in_rank_six(("BatchMatMul", net.weights(4, 3)))(net),
    "compressed weights": lambda net: then(
        net,
        net.input((1, 32, 2, 2)),
        (
            "Convolution2d layout=NCHW",
            then(net, stored(net, (32, 1, 1, 32), "f2", None), "Dequantize"),
        ),
        ("Convolution2d layout=NCHW", then(net, stored(net, (32, 1, 1, 32), "u1"), "Dequantize")),
    ),
    "hybrid dense": lambda net: then(
        net, image(net), ("FullyConnected", stored(net, (40, 32), "i1"))
    ),
    "per-axis dense": lambda net: quantized(
        net, "FullyConnected", net.input((2, 4), INT8, GRID), stored(net, (3, 4), "i1", by_axis(3))
    ),
    "per-axis zero points": lambda net: quantized(
        net,
        "Convolution2d",
        net.input((1, 2, 2, 2), INT8, GRID),
        stored(net, (3, 1, 1, 2), "u1", by_axis(3, zero_point=50)),
    ),
    "float bias": lambda net: quantized(
        net,
        "DepthwiseConvolution2d",
        net.input((1, 2, 2, 2), INT8, GRID),
        stored(net, (1, 1, 1, 4), "i1", by_axis(4, 3)),
        net.weights(4),
    ),
    "requantizing move": lambda net: quantized(
        net, "Transpose axes=1,0", net.input((2, 3), INT8, GRID)
    ),
    "mixed signs": lambda net: quantized(
        net, "ElementwiseBinary", net.input((5,), UINT8, GRID), net.input((5,), INT8, GRID)
    ),
    "integer remainder": lambda net: then(
        net,
        net.input((4,), INT32),
        ("ElementwiseBinary operation=Sub", net.constant(ints(7, -7, 7, -7))),
        ("ElementwiseBinary operation=FloorMod", net.constant(ints(3, 3, -4, -4))),
    ),
}


@functools.cache
def job(name, dtype="f4"):
    if name in CASES:
        network, inputs = build(name, dtype)
    else:
        net = SeededBuilder()
        results = NEIGHBOURHOODS[name](net)
        network = net.returning(*(results if isinstance(results, list) else [results]))
        inputs = sample_inputs(network)
    return f"{name} in {dtype}", network, inputs, Session(network, "reference").run(inputs)


@pytest.mark.parametrize("name", [*CASES, *NEIGHBOURHOODS])
def test_network_reads_back_with_the_same_results_or_is_refused(name, tmp_path):
    _, network, inputs, expected = job(name)
    for release in RELEASES:
        path = tmp_path / f"{release}.armnn"
        if re.search(REFUSED[release], name):
            with pytest.raises(ModelError, match=f"layer 'subject' .* as Arm NN {release}: "):
                save(network, path, release)
            assert not path.exists()
            continue
        save(network, path, release)
        written = load(path)
        assert written.source.generation == f"Arm NN {release}"
        fed = [array.reshape(array.shape or 1) for array in inputs]
        assert_same(Session(written, "reference").run(fed), expected)


@needs_shared
@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("release", RELEASES)
def test_armnn_gives_the_same_results(release, dtype, tmp_path):
    names = [*CASES, *NEIGHBOURHOODS] if dtype == "f4" else CASES
    jobs = [job(name, dtype) for name in names if not re.search(REFUSED[release], name)]
    assert_armnn_agrees(jobs, release, tmp_path)


def test_cases_cover_the_vocabulary():
    elsewhere = {"Input", "Output", "Constant", "Opaque", "QLstm", "QuantizedLstm"}
    elsewhere |= {"Cast", "StoredCast", "Quantize", "Dequantize"}
    # The rarer operators, which Arm NN lacks, are in test_operators.py.
    elsewhere |= {name for name, kind in catalogue().items() if kind().lists_constants}
    # Those of test_control_flow.py.
    elsewhere |= {name for name, kind in catalogue().items() if kind.category is Category.CONTROL}
    assert {case.split()[0] for case in CASES} == catalogue().keys() - elsewhere


def test_weights_are_embedded_for_20_08_and_inputs_for_23_08(tmp_path):
    for release, slots, fields in (("20.08", 1, {"weights", "biases"}), ("23.08", 3, set())):
        assert save(small_classifier(), tmp_path / "net.armnn", release) == []
        records = {record.name: record for record in records_of(tmp_path / "net.armnn")}
        for name in (b"stem", b"depthwise", b"dense"):
            assert (len(records[name].inputs), set(records[name].tensors)) == (slots, fields)


def test_dynamic_batch_becomes_one_and_other_dynamic_dimensions_are_refused(tmp_path):
    net = SeededBuilder()
    batched = net.returning(net.relu6(net.input((Symbol("n", 4), 3))))
    assert save(batched, tmp_path / "net.armnn") == ["The dynamic batch size is fixed at 1."]
    assert load(tmp_path / "net.armnn").outputs[0].shape == (1, 3)
    net = SeededBuilder()
    with pytest.raises(ModelError, match=r"layer 'x' .*--input-shape"):
        save(net.returning(net.input((1, Symbol("w")), name="x")), tmp_path / "dynamic.armnn")


def test_unread_input_is_reported(tmp_path):
    net = SeededBuilder()
    net.input((1,), name="spare")
    [note] = save(net.returning(net.relu6(image(net))), tmp_path / "net.armnn")
    assert "drops layer 'spare'" in note


@pytest.mark.parametrize(
    ("make", "release", "cause"),
    [
        (lambda net: net.input((1,) * 6, name="x"), "23.08", "'x' .* cannot hold"),
        (lambda net: net.input((2,), np.dtype("u4"), name="x"), "23.08", "'x' .* cannot hold"),
        (
            lambda net: net.conv(net.input((1, 2, 2, 1), INT8), 1, 1, name="conv"),
            "23.08",
            "'conv' .* gives int8 without a scale",
        ),
        (
            lambda net: net.add(Opaque("Foo", (TensorInfo((1,)),)), image(net), name="foo"),
            "23.08",
            "'foo' .* unsupported",
        ),
        (
            lambda net: [then(net, image(net), "ArgMinMax") for _ in range(2)],
            "20.08",
            "'output1' .* only one output of integers",
        ),
    ],
)
def test_refusal_names_the_layer_and_keeps_the_old_file(make, release, cause, tmp_path):
    net, path = SeededBuilder(), tmp_path / "net.armnn"
    results = make(net)
    path.write_bytes(b"old")
    with pytest.raises(ModelError, match=cause):
        save(net.returning(*(results if isinstance(results, list) else [results])), path, release)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(("wide", "narrow"), [("int64", "int32"), ("float64", "float32")])
def test_wide_inputs_and_outputs_are_narrowed_with_a_note(wide, narrow, release, tmp_path):
    net = SeededBuilder()
    x, step = net.input((3,), np.dtype(wide), name="x"), net.constant(np.array(5, wide))
    network, path = net.returning(then(net, x, ("ElementwiseBinary", step))), tmp_path / "net.armnn"
    notes = save(network, path, release)
    assert notes == [
        f"Arm NN computes in 32 bits, so layer {label} is {narrow}, not {wide}."
        for label in ("'x' (Input, @0)", "'output' (Output, @3)")
    ]
    [y] = Session(load(path), "reference").run([np.array([-7, 0, 7], narrow)])
    assert (y.dtype, y.tolist()) == (narrow, [-2, 5, 12])


def test_constant_that_narrowing_clips_is_reported(tmp_path):
    net = SeededBuilder()
    huge = net.constant(np.int64([2**40]), name="huge")
    total = then(net, net.input((1,), INT64), ("ElementwiseBinary", huge))
    notes = save(net.returning(total), tmp_path / "net.armnn")
    assert any(re.match("The values of layer 'huge' .* are clipped", note) for note in notes)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_indices_that_may_be_negative_are_wrapped(shape, release, tmp_path):
    net = SeededBuilder()
    table, at = net.weights(2, 5), net.input(shape, INT32)
    network = net.returning(then(net, table, ("Gather axis=1 negative_indices=true", at)))
    save(network, tmp_path / "net.armnn", release)
    written = load(tmp_path / "net.armnn")
    [gather] = [layer for layer in written.order if layer.op.type_name == "Gather"]
    probe = Builder(written)
    probe.output(gather.input(1))
    taken, indices = Session(probe.finish(), "reference").run([np.full(shape or 1, -2, INT32)])
    assert (indices == 3).all()
    assert (network.info(table).value[:, 3] == taken.T).all()


def test_faithful_save_blames_the_edited_layer_for_a_constant_that_it_adds(tmp_path):
    net = SeededBuilder()
    save(net.returning(net.relu6(image(net), "subject")), tmp_path / "old.armnn", "20.08")
    network = load(tmp_path / "old.armnn")
    reciprocal = replace(network.listed[1], op=operation("ElementwiseUnary operation=Reciprocal"))
    [note] = save(network.with_layers(reciprocal), tmp_path / "edited.armnn")
    assert "misreads Constant layers in a 20.08 file: layer 'subject' (Elem" in note


def test_legalize_finds_every_refusal():
    net = SeededBuilder()
    x = net.add(operation("ElementwiseUnary operation=Log"), image(net), name="log")
    x = net.add(operation("ElementwiseUnary operation=Cos"), net.relu6(x), name="cos")
    network = net.returning(x)
    refusals = legalize(network, "20.08").refusals
    assert [network[each].name for each in refusals] == ["log", "cos"]
    assert not legalize(network, "23.08").refusals


@pytest.mark.parametrize("text", ["ElementwiseBinary operation=Div", "Mean axes=1"])
def test_plain_narrow_integers_drop_their_fractions(text, tmp_path):
    net, path = SeededBuilder(), tmp_path / "net.armnn"
    divisor = [net.constant(np.int8([3]))] if "Div" in text else []
    network = net.returning(then(net, net.input((2, 3), INT8), (text, *divisor)))
    [note] = save(network, path)
    assert "overflows is clamped" in note
    inputs = [np.int8([[5, 0, 0], [-8, 0, 0]])]
    [result] = Session(load(path), "reference").run(inputs)
    assert result.reshape(2, -1)[:, 0].tolist() == [1, -2]


@needs_shared
def test_int64_class_indices_survive_in_23_08(tmp_path):
    net = SeededBuilder()
    best = net.add(operation("ArgMinMax keep_dims=true"), image(net, 5), tensor=Tensor(dtype=INT64))
    network = net.returning(best, then(net, net.weights(5, 3), ("Gather", best)))
    inputs = sample_inputs(network)
    expected = Session(network, "reference").run(inputs)
    assert_armnn_agrees([("indices", network, inputs, expected)], "23.08", tmp_path)


@needs_shared
@pytest.mark.parametrize("release", RELEASES)
def test_random_geometries_run_the_same_in_armnn(release, tmp_path):
    jobs = []
    for kind, seed in itertools.product(KINDS, range(9)):
        network, inputs = random_case(kind, seed)
        jobs.append((f"{kind} {seed}", network, inputs, Session(network, "reference").run(inputs)))
    assert_armnn_agrees(jobs, release, tmp_path)
