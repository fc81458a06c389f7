import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Cancelled, Session
from atrous.engine.inputs import sample_inputs
from atrous.engine.memory import live_bytes
from atrous.schema import ModelError, load
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import INT32, Symbol
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, manifest, needs_shared, stored_arrays

both_backends = pytest.mark.parametrize("backend", ["cpu", "reference"])


@needs_shared
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [entry["file"] for entry in manifest(MODELS)])
def test_real_models_give_their_runtimes_outputs_from_tuned_kernels(name, threads):
    network = load(MODELS / name)
    session = Session(network, threads=threads)
    outputs = session.run(stored_arrays(MODELS / name, "in", network.inputs))
    expected = stored_arrays(MODELS / name, "out", network.outputs)
    if name.startswith("ssd"):  # weaker detections change places between correct runtimes
        np.testing.assert_allclose(outputs[0][0, 0], expected[0][0, 0], atol=0.01)
        np.testing.assert_array_equal(outputs[1][0, :2], expected[1][0, :2])
    else:
        assert_outputs_close(outputs, expected, float32=1e-4, steps=5)
    assert "numpy" not in {step.kind for step in session.program.steps}
    if threads == 1:
        assert session.program.activation_bytes <= 1.25 * max(live_bytes(network).values())


@both_backends
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.zeros((1, 32, 31, 3), "f")], r"'input'.*takes shape 1×32×32×3, not 1×32×31×3"),
        ([np.zeros((32, 32, 3), "f")], "not 32×32×3"),
        ([np.zeros((1, 32, 32, 3), "u1")], "takes float32 values, not uint8"),
        ([np.full((1, 32, 32, 3), "a")], "takes float32 values"),
        ([], "takes 1 inputs, not 0"),
        (np.zeros((1, 32, 32, 3), "f"), "must be a list"),
    ],
)
def test_wrong_inputs_are_named(backend, inputs, message):
    with pytest.raises(ModelError, match=message):
        Session(small_classifier(), backend).run(inputs)


def test_inputs_may_be_strided_or_double():
    session, (x,) = Session(small_classifier()), sample_inputs(small_classifier())
    expected = session.run([x])
    for variant in (
        np.asfortranarray(x),
        x.astype(float),
        x[:, ::-1].copy()[:, ::-1],
        x.astype(">f4"),
    ):
        assert_outputs_close(session.run([variant]), expected, float32=0)


@both_backends
def test_outputs_belong_to_the_caller(backend):
    net = SeededBuilder()
    x = net.input((1, 4, 4, 3))
    y = net.conv(x, 3, 3)
    network = net.returning(y, y, x, net.weights(2))
    session, inputs = Session(network, backend), sample_inputs(network)
    first = session.run(inputs)
    arrays = [*inputs, *first, *session.run(inputs)]
    assert all(each.flags.writeable for each in first)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@both_backends
def test_symbolic_sizes_come_from_the_arrays(backend):
    net = SeededBuilder()
    x = net.input((Symbol("N"), Symbol("side", 8), Symbol("side", 8), 3))
    session = Session(net.returning(net.conv(x, 3, 5, stride=(2, 2))), backend)
    assert session.run([np.ones((3, 14, 14, 3), "f")])[0].shape == (3, 7, 7, 5)
    with pytest.raises(ModelError, match="takes shape"):
        session.run([np.ones((1, 6, 8, 3), "f")])
    assert session.run([np.ones((1, 6, 6, 3), "f")])[0].shape == (1, 3, 3, 5)


def test_what_cannot_run_is_refused_by_name():
    network = small_classifier()
    stem = find_layer(network, "stem")
    with pytest.raises(ModelError, match=r"'stem'.*stride is 0,1"):
        Session(network.with_layers(replace(stem, op=replace(stem.op, stride=(0, 1)))))
    with pytest.raises(ModelError, match=r"'stem'.*Mystery is unsupported"):
        Session(network.with_layers(replace(stem, op=Opaque("Mystery"))))
    with pytest.raises(ModelError, match="no backend 'gpu'"):
        Session(network, "gpu")
    with pytest.raises(ModelError, match="threads"):
        Session(network, threads=0)


def test_a_run_past_the_memory_limit_is_refused_at_once():
    net = SeededBuilder()
    huge = net.add(Resize((100_000, 100_000)), net.input((1, 2, 2, 8)), name="huge")
    with pytest.raises(ModelError, match=r"'huge'.*limit is 16 GiB"):
        Session(net.returning(huge))


@both_backends
def test_an_index_out_of_range_names_its_layer(backend):
    net = SeededBuilder()
    picked = net.add(Gather(), net.weights(4, 2), net.input((1,), INT32), name="table")
    with pytest.raises(ModelError, match=r"'table'.*outside"):
        Session(net.returning(picked), backend).run([np.array([4])])


def test_sessions_can_be_used_from_several_threads():
    networks = [small_classifier(96, seed) for seed in range(2)]
    sessions = [Session(network, threads=2) for network in networks]

    def work(job):
        inputs = sample_inputs(networks[0], job)
        expected = Session(networks[job % 2], "reference").run(inputs)
        for _ in range(50):
            assert_outputs_close(sessions[job % 2].run(inputs), expected, float32=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@both_backends
@pytest.mark.parametrize("threads", [1, 2])
def test_cancel_stops_a_run_and_the_next_one_works(backend, threads):
    network = small_classifier(256)
    session, inputs = Session(network, backend, threads), sample_inputs(network)
    expected, stopped = session.run(inputs), threading.Event()

    def keep_cancelling():
        while not stopped.wait(0.0002):
            session.cancel()

    canceller = threading.Thread(target=keep_cancelling)
    canceller.start()
    try:
        with pytest.raises(Cancelled):
            all(session.run(inputs) for _ in range(5000))
    finally:
        stopped.set()
        canceller.join()
    assert_outputs_close(session.run(inputs), expected, float32=0)
