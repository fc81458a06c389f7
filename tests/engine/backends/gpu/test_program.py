"""Steps, times, memory, kept tensors and cancelling."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from atrous.engine import Cancelled, Session, choose_method
from atrous.engine.backends.gpu import clock, program
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.engine.profiling.sources.local import LocalSource
from atrous.engine.profiling.sources.source import Budget
from atrous.engine.program import StepKind, no_progress
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import ModelError
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.normalization import Normalization
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import INT32, Symbol
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier

BUILDERS = {"opencl": "_build", "gles": "_link"}


def run_both(backend, network, **options):
    session, inputs = Session(network, backend, **options), sample_inputs(network)
    assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
    return session


def named_steps(session):
    steps = session.program.steps
    return [[session.network[each].name for each in step.layers] or step.kind for step in steps]


def with_a_layer_on_the_host():
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 4), name="x"), 4, 8, name="before")
    x = net.add(Normalization(), x, name="norm")
    return net.returning(net.conv(x, 8, 4, name="after"))


def test_fused_steps_lie_between_one_upload_and_one_download(backend):
    session = run_both(backend, small_classifier())
    assert named_steps(session) == [
        StepKind.UPLOAD,
        ["stem", "stem_relu"],
        ["expand", "expand_relu"],
        ["depthwise", "depthwise_relu"],
        ["project", "add"],
        ["reduce", "reduce_relu"],
        ["pool"],
        ["dense"],
        ["softmax"],
        StepKind.DOWNLOAD,
        StepKind.GAP,
    ]
    assert session.program.removed == {find_layer(session.network, "flatten").id}


def test_a_layer_without_a_kernel_shows_with_its_transfers(backend):
    session = run_both(backend, with_a_layer_on_the_host())
    up, down = StepKind.UPLOAD, StepKind.DOWNLOAD
    assert named_steps(session)[:-1] == [up, ["before"], down, ["norm"], up, ["after"], down]
    assert session.program.steps[3].kind is StepKind.NUMPY


@pytest.mark.parametrize("make", [small_classifier, with_a_layer_on_the_host])
def test_steps_are_timed_and_add_up_to_no_more_than_the_run(backend, make):
    session = Session(make(), backend)
    assert not session.program.step_seconds().any()
    session.run(sample_inputs(session.network))
    start = time.perf_counter()
    seconds = session.program.step_seconds()
    elapsed = time.perf_counter() - start
    assert len(seconds) == len(session.program.steps)
    assert seconds.min() >= 0
    assert seconds.sum() <= elapsed
    assert all(
        each > 0 for each, step in zip(seconds, session.program.steps, strict=True) if step.layers
    )


def test_times_asked_for_afterwards_leave_the_outputs_alone(backend):
    session = Session(small_classifier(), backend)
    inputs = sample_inputs(session.network)
    (output,) = session.run(inputs)
    before = output.copy()
    inputs[0][:] = 0
    assert session.program.step_seconds()[1] > 0
    np.testing.assert_array_equal(output, before)


def test_gaps_leave_out_the_time_in_numpy(backend, device, monkeypatch):
    session = run_both(backend, with_a_layer_on_the_host())
    session.program.step_seconds()
    starts = iter(range(0, 10**9, 10**7))  # each command takes 1 ms, 10 ms after the last began
    monkeypatch.setattr(
        type(device.queue(timed=True)), "interval", lambda *_: (t := next(starts), t + 10**6)
    )
    *others, gaps = session.program.step_seconds()
    on_host = others.pop(3)
    assert others == pytest.approx([1e-3] * 6)
    assert gaps == pytest.approx(5 * 9e-3 - min(on_host, 9e-3))


@pytest.mark.parametrize("nanoseconds", [1, 125 / 3])
def test_the_clocks_unit_is_checked_against_the_hosts(device, nanoseconds, monkeypatch):
    now = itertools.count(step=1e-5)
    monkeypatch.setattr(
        clock,
        "time",
        SimpleNamespace(perf_counter=lambda: next(now) + sum(slept), sleep=(slept := []).append),
    )
    reading = lambda *_: (0, int(clock.time.perf_counter() * 1e9 / nanoseconds))  # noqa: E731
    monkeypatch.setattr(type(device.queue(timed=True)), "interval", reading)
    assert clock.tick_seconds.__wrapped__(device) == pytest.approx(nanoseconds * 1e-9, rel=0.01)


def test_a_clock_that_stands_still_is_reported(device, monkeypatch):
    monkeypatch.setattr(type(device.queue(timed=True)), "interval", lambda *_: (7, 7))
    with pytest.raises(ModelError, match="does not run, so it cannot time steps"):
        clock.tick_seconds.__wrapped__(device)


def test_totals_come_from_runs_without_events(backend, device, monkeypatch):
    workload = Workload(small_classifier(), RunConfig(backend))
    session, traced = workload.session, []
    run, trace = session.run, session.program._seconds
    monkeypatch.setattr(session.program, "_seconds", lambda each: traced.append(1) or trace(each))

    def plain_run(inputs):
        before, outputs = len(traced), run(inputs)
        assert len(traced) == before
        return outputs

    monkeypatch.setattr(session, "run", plain_run)
    (measured,) = LocalSource().measure([workload], Budget(runs=6), no_progress)
    assert traced
    assert measured.profile.total.runs == 6
    assert all(step.timing.median_ms > 0 for step in measured.profile.steps if step.layers)
    assert "plain runs" in measured.profile.notes[0]


def test_outputs_stay_the_callers(backend):
    network = small_classifier()
    session, reference = Session(network, backend), Session(network, "reference")
    batches = [sample_inputs(network, seed) for seed in range(6)]
    views = [session.run(inputs)[0][0, 2:] for inputs in batches]
    assert_outputs_close(views, [reference.run(inputs)[0][0, 2:] for inputs in batches])


def test_outputs_that_repeat_or_need_no_work(backend):
    net = SeededBuilder()
    x = net.input((1, 4, 4, 4))
    y = net.conv(x, 4, 4)
    session = run_both(backend, net.returning(y, y, net.add(Reshape((-1,)), y), x, net.weights(3)))
    inputs = sample_inputs(session.network)
    arrays = [*inputs, *session.run(inputs)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable for array in arrays)


def test_inputs_need_not_be_contiguous(backend):
    session = Session(small_classifier(), backend)
    (image,) = sample_inputs(session.network)
    assert_outputs_close(session.run([np.asfortranarray(image)]), session.run([image]), float32=0)


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("make", [small_classifier, with_a_layer_on_the_host])
def test_any_tensor_can_be_kept(backend, make, layout):
    network = convert_layout(make(), layout)
    ports = [port for layer in network.order for port in layer.ports]
    sessions = [Session(network, backend, keep=ports) for backend in (backend, "reference")]
    for session in sessions:
        inputs = sample_inputs(network)
        session.run(inputs)
        inputs[0][:] = 0
    assert_outputs_close(*([session.tensor(port) for port in ports] for session in sessions))


def test_a_symbolic_batch_follows_the_input(backend):
    net = SeededBuilder()
    network = net.returning(net.conv(net.input((Symbol("batch"), 6, 6, 4)), 4, 4))
    session = Session(network, backend)
    for batch in (3, 1):
        inputs = [net.random.standard_normal((batch, 6, 6, 4), np.float32)]
        assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))


def test_sessions_run_from_several_threads(backend):
    network = small_classifier()
    sessions = [Session(network, backend) for _ in range(2)]
    batches = [sample_inputs(network, seed) for seed in range(12)]
    expected = [sessions[0].run(inputs)[0] for inputs in batches]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda i: sessions[i % 2].run(batches[i])[0], range(12)))
    assert_outputs_close(outputs, expected, float32=0)


def test_a_fault_on_the_host_names_its_layer_and_spoils_nothing(backend):
    net = SeededBuilder()
    x, indices = net.relu6(net.input((4, 3))), net.input((1,), INT32)
    session = Session(net.returning(net.add(Gather(), x, indices, name="pick")), backend)
    with pytest.raises(ModelError, match=r"'pick'.*index is outside"):
        session.run([np.ones((4, 3)), [9]])
    assert session.run([np.ones((4, 3)), [1]])[0].tolist() == [[1, 1, 1]]


def test_cancelling_stops_before_the_remaining_steps(backend, device, monkeypatch):
    monkeypatch.setattr(program, "_WORK_BETWEEN_PAUSES", 1)
    session = Session(small_classifier(), backend)
    inputs = sample_inputs(session.network)
    kind = type(device.queue(timed=False))
    waits, finish = [], kind.finish

    def cancel_while_waiting(queue):
        waits.append(queue)
        other = threading.Thread(target=session.cancel)
        other.start()
        other.join()
        finish(queue)

    with monkeypatch.context() as patched:
        patched.setattr(kind, "finish", cancel_while_waiting)
        with pytest.raises(Cancelled):
            session.run(inputs)
    assert len(waits) == 2  # the first pause, and the one on leaving
    assert_outputs_close(session.run(inputs), Session(session.network, "reference").run(inputs))


def test_an_edit_builds_nothing_and_uploads_no_weights_again(backend, device, monkeypatch):
    net = SeededBuilder()
    x = net.conv(net.input((1, 9, 9, 32)), 32, 32, name="conv")
    network = net.returning(net.depthwise(x, 32, name="depthwise"))
    baseline, uploaded = run_both(backend, network), []
    constant = device.constant
    monkeypatch.setattr(device, BUILDERS[backend], lambda *_: pytest.fail("it built a library"))
    monkeypatch.setattr(device, "constant", lambda array: uploaded.append(array) or constant(array))
    layer = find_layer(network, "depthwise").id
    run_both(backend, apply_settings(network, layer, ["dilation=3,2"]), methods={"conv": "gemm"})
    assert sum(array.nbytes for array in uploaded) < weight_bytes(baseline.network) / 10


def test_a_part_of_a_network_does_not_hold_the_weights_of_the_rest(backend):
    net = SeededBuilder()
    x = net.conv(net.input((1, 4, 4, 8)), 8, 8)
    part = net.returning(x)
    whole = run_both(backend, net.returning(net.conv(x, 8, 512)))
    assert run_both(backend, part).program.device_bytes < whole.program.device_bytes / 10


def test_device_memory_is_near_the_least_possible(backend):
    net = SeededBuilder()
    x = net.input((1, 24, 24, 32))
    for _ in range(12):
        x = net.relu6(net.conv(x, 32, 32))
    network = net.returning(x)
    least = weight_bytes(network) + max(live_bytes(network).values())
    assert least <= run_both(backend, network).program.device_bytes <= 1.25 * least


def test_the_method_is_known_without_building_or_running(backend, device, monkeypatch):
    monkeypatch.setattr(device, "queue", None)
    network = small_classifier()
    choices = {layer.name: choose_method(network, layer.id, backend) for layer in network.listed}
    assert choices["stem"].alternatives == choices["dense"].alternatives == ("direct", "gemm")
    methods = [choices[name].method for name in ("depthwise", "add", "flatten", "softmax")]
    assert methods == ["depthwise", "fused", "removed", "softmax"]
    assert all(choice.supported and choice.reason for choice in choices.values())
    refused = choose_method(with_a_layer_on_the_host(), "norm", backend)
    assert not refused.supported
    assert "no kernel for Normalization" in refused.reason


def test_a_method_that_does_not_apply_is_refused(backend):
    with pytest.raises(ModelError, match=r"'stem'.*no method 'winograd'.*direct, gemm"):
        Session(small_classifier(), backend, methods={"stem": "winograd"})
