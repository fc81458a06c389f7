"""What the planner and the lowering make of a network."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends.cpu import kernels
from atrous.engine.backends.cpu.kernels.target import DOT_DEPTH, LANES
from atrous.engine.backends.cpu.lowering import dense
from atrous.engine.backends.cpu.peaks import measure_peaks
from atrous.engine.backends.cpu.threads import Crowding
from atrous.engine.inputs import sample_inputs
from atrous.engine.planner import weight_cache
from atrous.engine.planner.buffers import Lifetime, pack_buffers
from atrous.engine.program import StepKind
from atrous.schema import ModelError
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Prelu
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.layers.transcendental import Curve, Transcendental
from atrous.schema.passes.layout.convert import convert_layout
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier


def checked_steps(network, *, uses_numpy=False):
    """The names of each step's layers, once the plan has proved right."""
    session, inputs = Session(network), sample_inputs(network)
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
    steps = [step for step in session.program.steps if step.kind is not StepKind.GAP]
    assert any(step.kind is StepKind.NUMPY for step in steps) == uses_numpy
    removed = {network[each].name for each in session.program.removed}
    return [[network[each].name for each in step.layers] for step in steps], removed


def test_a_deep_product_takes_a_tile_whose_weights_fit_the_cache():
    for steps in (576, 2304, 4608):
        assert dense.best_tile(49, 512, steps).width * steps * 4 <= dense._LARGEST_PANEL


def test_activations_and_residuals_fuse():
    steps, removed = checked_steps(small_classifier())
    assert ["stem", "stem_relu"] in steps
    assert ["project", "add"] in steps
    assert removed == {"flatten"}


def test_pads_batch_norm_and_prelu_fuse():
    net = SeededBuilder()
    x = net.input((1, 9, 9, 5))
    y = net.add(Pad((0, 0, 1, 1, 1, 1, 0, 0)), x, name="border")
    y = net.conv(y, 5, 12, name="conv", padding=NamedPadding.VALID)
    statistics = (
        net.weights(12),
        net.constant(np.full(12, 2, "f")),
        net.weights(12),
        net.weights(12),
    )
    y = net.add(BatchNormalization(), y, *statistics, name="norm")
    wider = net.add(Pad((0,) * 7 + (7,)), x, name="channels")
    y = net.add(ElementwiseBinary(), wider, y, name="add")
    steps, _ = checked_steps(net.returning(net.add(Prelu(), y, net.weights(12), name="prelu")))
    assert list(map(set, steps)) == [{"conv", "border", "norm", "add", "channels", "prelu"}]


def test_concatenation_is_done_in_place():
    net = SeededBuilder()
    x = net.input((1, 6, 6, 4))
    parts = net.conv(x, 4, 5, name="a"), net.conv(x, 4, 11, name="b")
    network = net.returning(net.add(Concat(), *parts, name="concat"))
    assert checked_steps(network) == ([["a"], ["b"]], {"concat"})


def test_transposes_around_nchw_layers_are_removed():
    network = convert_layout(small_classifier(), Layout.NCHW)
    transposes = {each.name for each in network.order if isinstance(each.op, Transpose)}
    assert transposes
    assert transposes <= checked_steps(network)[1]


def test_an_nchw_network_is_converted_only_at_its_ends():
    net = SeededBuilder()
    x = net.conv(net.input((1, 3, 8, 8)), 3, 6, name="a", layout=Layout.NCHW)
    x = net.conv(net.relu6(x, "relu"), 6, 6, name="b", layout=Layout.NCHW)
    assert checked_steps(net.returning(x))[0] == [[], ["a", "relu"], ["b"], []]


def test_a_layer_without_a_kernel_runs_in_numpy_and_is_marked():
    net = SeededBuilder()
    x = net.add(Transcendental(Curve.ATAN), net.conv(net.input((1, 5, 5, 3)), 3, 8), name="angle")
    network = net.returning(net.conv(x, 8, 4))
    assert checked_steps(network, uses_numpy=True)[0] == [[""], ["angle"], [""]]
    assert Session(network).program.steps[1].kind is StepKind.NUMPY
    assert not choose_method(network, "angle").supported


def test_any_tensor_can_be_kept():
    network = convert_layout(small_classifier(), Layout.NCHW)
    ports, inputs = [port for each in network.order for port in each.ports], sample_inputs(network)
    found = []
    for backend in ("cpu", "reference"):
        session = Session(network, backend, keep=ports)
        session.run(inputs)
        found.append([session.tensor(port) for port in ports])
    assert_outputs_close(*found)


def test_methods_can_be_asked_for_and_forced():
    net = SeededBuilder()
    network = net.returning(net.relu6(net.conv(net.input((1, 28, 28, 64)), 64, 64, name="c"), "r"))
    choice = choose_method(network, "c")
    assert (choice.method, choice.alternatives) == ("winograd", ("direct", "gemm", "winograd"))
    assert choose_method(network, "r").method == "fused"
    assert Session(network, methods={"c": "gemm"}).program.steps[0].kernel == "gemm"
    with pytest.raises(ModelError, match=r"'c'.*cannot use the method 'depthwise'"):
        Session(network, methods={"c": "depthwise"})


def test_an_edit_compiles_nothing():
    network = small_classifier()
    Session(network)
    compiled = kernels.compiled.cache_info().misses
    layer = find_layer(network, "depthwise")
    for rate in range(2, 9):
        edited = network.with_layers(replace(layer, op=replace(layer.op, dilation=(rate, 1))))
        Session(edited, threads=rate).run(sample_inputs(edited))
    assert kernels.compiled.cache_info().misses == compiled


def test_packed_weights_are_shared_and_die_with_the_network():
    gc.collect()
    before = set(weight_cache._cache)
    network = small_classifier()
    Session(network)
    packed = set(weight_cache._cache) - before
    Session(network.with_layers())
    assert packed
    assert set(weight_cache._cache) - before == packed
    del network
    gc.collect()
    assert not packed & set(weight_cache._cache)


def test_buffers_that_are_alive_together_never_overlap():
    random = np.random.default_rng(0)
    firsts = random.integers(0, 50, 200)
    buffers = [Lifetime(random.integers(1, 999), at, at + random.integers(0, 6)) for at in firsts]
    offsets, size = pack_buffers(buffers, 64)
    for moment in range(56):
        alive = [
            (at, at + each.size)
            for at, each in zip(offsets, buffers, strict=True)
            if each.first <= moment <= each.last
        ]
        edges = [edge for span in sorted(alive) for edge in span]
        assert edges == sorted(edges)
    assert size < sum(each.size for each in buffers) / 4


def packed_by_trying_every_gap(buffers):
    offsets = {}
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].size):
        size, first, last = buffers[index]
        taken = [
            (at, at + buffers[other].size)
            for other, at in offsets.items()
            if buffers[other].first <= last and first <= buffers[other].last
        ]
        offsets[index] = min(
            at
            for at in [0, *(end for _, end in taken)]
            if not any(start < at + size and at < end for start, end in taken)
        )
    return [offsets[index] for index in range(len(buffers))]


@pytest.mark.parametrize("longest", [1, 3, 20, 100])
def test_each_buffer_takes_the_lowest_gap(longest):
    rows = np.random.default_rng(longest).integers(0, [40, 70, longest], (90, 3)).tolist()
    buffers = [Lifetime(size, first, first + life) for size, first, life in rows]
    assert pack_buffers(buffers, 1)[0] == packed_by_trying_every_gap(buffers)


def test_many_kept_buffers_are_packed_without_gaps():
    sizes = np.random.default_rng(0).integers(1, 999, 600)
    offsets, total = pack_buffers([Lifetime(size, at, 600) for at, size in enumerate(sizes)], 1)
    assert sorted(offsets + sizes) == [*sorted(offsets)[1:], total]


def test_peaks_are_what_one_core_can_reach():
    """A probe that LLVM has optimized away, or a miscounted one, is outside these bounds."""
    peaks = measure_peaks(1)
    # From one vector product in ten cycles at 2 GHz, to four in each cycle at 6 GHz.
    assert 2e8 < peaks.macs_per_second / LANES < 2.4e10
    assert 1e8 < peaks.int8_macs_per_second / (LANES * DOT_DEPTH) < 2.4e10
    assert 5e8 < peaks.bytes_per_second < 2e11


@pytest.mark.parametrize("method", list(Interpolation))
def test_an_image_is_enlarged_straight_into_nchw(method):
    net = SeededBuilder()
    small = net.conv(net.input((2, 5, 7, 3)), 3, 11, name="conv")
    large = net.add(Resize((23, 19), method=method), small, name="resize")
    network = net.returning(net.add(Transpose((0, 3, 1, 2)), large, name="planes"))
    assert checked_steps(network)[0] == [["conv"], ["resize", "planes"]]


def test_a_crowded_machine_gets_one_thread_for_a_while():
    crowding = Crowding()
    crowding.note(working=0.001, waiting=0.01, now=0)
    assert crowding.threads(4, now=0) == 4  # once is chance
    crowding.note(working=0.001, waiting=0.01, now=1)
    assert [crowding.threads(4, now) for now in (1.1, 1.3)] == [1, 4]
    crowding.note(working=0.05, waiting=0.01, now=2)
    assert crowding.threads(4, now=2) == 4


def test_a_split_that_is_still_needed_keeps_the_transpose_before_it():
    """As in YOLOv10's attention, where the values also go to a convolution."""
    net = SeededBuilder()
    x = net.add(Reshape((2, 12, 5)), net.add(Transpose((1, 0)), net.input((5, 24))))
    q, k, v = net.put(Layer("", Splitter(1, (4, 4, 4)), (x,), (Tensor(),) * 3)).ports
    scores = net.add(BatchMatMul(transpose_x=True), q, k)
    network = net.returning(scores, net.add(ElementwiseBinary(), v, v))
    inputs = sample_inputs(network)
    assert_outputs_close(Session(network).run(inputs), Session(network, "reference").run(inputs))
