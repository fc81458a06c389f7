"""The rarer operators, from ONNX to every format, each judged by its own runtime."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.export import export
from atrous.schema import ModelError, apply_recipe, load, save
from atrous.schema.errors import RefusalError
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from support import onnx_models, tflite_models
from support.armnn_files import assert_armnn_agrees, assert_same
from support.compare import assert_outputs_close
from support.operator_cases import CASES, Case
from support.shared import needs_shared

TOLERANCE = {"float32": 2e-5, "steps": 0}


@pytest.fixture(params=CASES, ids=str)
def case(request, tmp_path):
    return request.param.opened(tmp_path)


def test_an_operator_is_one_layer_and_runs_as_in_onnx_runtime(case):
    graph, network = case.model.graph, case.network
    assert all(problem.runs for problem in network.analysis.problems)
    if len(graph.node) == 1:  # as when it was opaque, which recipes count on
        values = (*graph.input, *graph.initializer, *graph.node, *graph.output)
        assert len(network.listed) == len(values)
    for backend in ("reference", "cpu"):
        outputs = Session(network, backend, 1).run(case.inputs)
        assert_outputs_close(outputs, case.expected, **TOLERANCE)


def test_onnx_is_written_afresh(case, tmp_path):
    network, path = replace(case.network, source=None), tmp_path / "afresh.onnx"
    onnx_models.assert_written_rightly(network, path, case.inputs, case.expected, **TOLERANCE)


def test_tflite_is_written_or_refused_for_a_known_lack(case, tmp_path):
    if "tflite" in case.refused:
        with pytest.raises(RefusalError, match=case.refused["tflite"]):
            save(case.network, tmp_path / "refused.tflite")
    else:
        arguments = case.network, tmp_path, case.inputs, case.expected
        tflite_models.assert_written_rightly(*arguments, **TOLERANCE)


def narrowed(arrays):
    return [each.astype(np.int32) if each.dtype == np.int64 else each for each in arrays]


def test_armnn_is_written_or_refused_for_a_known_lack(case, tmp_path):
    path = tmp_path / "written.armnn"
    if "armnn" in case.refused:
        with pytest.raises(RefusalError, match=case.refused["armnn"]):
            save(case.network, path)
    else:
        save(case.network, path)
        outputs = onnx_models.run(load(path), narrowed(case.inputs))
        assert_same(outputs, narrowed(case.expected), **TOLERANCE)


@needs_shared
def test_real_armnn_agrees(tmp_path):
    cases = [each.opened(tmp_path) for each in CASES if "armnn" not in each.refused]
    jobs = [
        (each.name, each.network, narrowed(each.inputs), narrowed(each.expected)) for each in cases
    ]
    assert_armnn_agrees(jobs, "23.08", tmp_path, **TOLERANCE)


@pytest.mark.parametrize(
    ("text", "mean", "deviation"),
    [
        ("y = RandomNormal <shape=[4000], mean=3.0, scale=2.0> ()", 3, 2),
        ("y = RandomUniformLike <low=-1.0, high=5.0, seed=4.0> (x)", 2, 3**0.5),
        ("y = Bernoulli(x)", 0.2, 0.4),
        ("y = Multinomial <sample_size=4000> (odds)", 0.75, 0.433),
    ],
)
def test_random_operators_draw_from_their_distributions(text, mean, deviation, tmp_path):
    arrays = {"x": np.full(4000, 0.2, np.float32), "odds": np.log(np.float32([[1, 3]]))}
    case = Case(text, arrays).opened(tmp_path)
    session = Session(apply_recipe(case.network, "atrous recipe 1\nfold\n"), "cpu", 1)
    (first,), (second,) = session.run(case.inputs), session.run(case.inputs)
    assert np.array_equal(first, second) == ("seed" in text)
    network, draws = replace(case.network, source=None), [first]
    for name, run in (
        ("drawn.onnx", onnx_models.run_in_onnxruntime),
        ("drawn.tflite", tflite_models.run_in_litert),
    ):
        assert not export(network, tmp_path / name).verified
        draws += run(tmp_path / name, case.inputs) + onnx_models.run(
            load(tmp_path / name), case.inputs
        )
    for drawn in draws:
        assert (drawn.shape, drawn.dtype) == (case.expected[0].shape, case.expected[0].dtype)
        assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=deviation / 8)


def test_no_pass_relies_on_a_size_that_depends_on_data(tmp_path):
    text = "p = Relu(x) n = NonZero(p) s = Shape(n) y = Min(s, most)"
    case = Case(text, {"x": np.ones(40, np.float32), "most": [9]}).opened(tmp_path)
    folded = apply_recipe(case.network, "atrous recipe 1\nfold\n")
    assert export(folded, tmp_path / "found.tflite").verified
    session = Session(folded, "cpu", 1, keep=[port for each in folded.order for port in each.ports])
    for count in (0, 3, 40):
        x = np.float32(np.arange(40) < count)
        (found,) = tflite_models.run_in_litert(tmp_path / "found.tflite", [x])
        assert session.run([x])[0].tolist() == found.tolist() == [1, min(count, 9)]
        assert session.tensor(folded.listed[2].port()).shape == (1, count)


def test_a_shape_from_an_input_is_inferred_at_run_time(tmp_path):
    arrays = {"x": onnx_models.normal(6), "xs": np.int64([2, 3])}
    session = Session(Case("y = Reshape(x, xs)", arrays).opened(tmp_path).network, "cpu", 1)
    assert session.run([arrays["x"], np.int64([-1, 2])])[0].shape == (3, 2)
    with pytest.raises(ModelError, match="Reshape"):
        session.run([arrays["x"], np.int64([4, 2])])


def test_an_opaque_layer_keeps_its_stored_shapes_while_its_input_keeps_its_own(tmp_path):
    graph = """(float[n,2,4,4] x) => (float[n,3,4,4] y) <float[n,5,4,4] m> {
        m = custom.Magic(x)  c = Conv(m, w)  y = Mul(c, two) }"""
    model = onnx_models.model_of(graph, w=onnx_models.normal(3, 5, 1, 1), two=2.0)
    lite = tflite_models.Model()
    magic = lite.tensor((1, 4, 4, 5), shapeSignature=(-1, 4, 4, 5))
    lite.add("Magic", [lite.input((-1, 4, 4, 2))], to=magic)
    scaled = lite.add("MUL", [lite.conv(magic, onnx_models.normal(3, 1, 1, 5)), np.float32(2)])
    for path in (onnx_models.stored(tmp_path, model), lite.saved(tmp_path, scaled)):
        network = load(path)
        folded = apply_recipe(network, "atrous recipe 1\nfold\n")
        assert onnx_models.layer_types(folded) == ["Magic", "Convolution2d"]
        shape = network.inputs[0].shape
        assert bind_to_shapes(folded, [(7, *shape[1:])]).outputs[0].shape[0] == 7
        resized = apply_recipe(network, "atrous recipe 1\ninput-shape 1,2,2,2\n")
        assert resized.outputs[0].shape is None


def test_an_edit_behind_a_size_that_depends_on_data_is_saved(tmp_path):
    arrays = {"x": onnx_models.normal(4, 2, 3, 3), "xc": np.array([True, False, True, True])}
    arrays["w"] = onnx_models.normal(3, 2, 2, 2)
    case = Case("k = Compress <axis=0> (x, xc) y = Conv(k, w)", arrays).opened(tmp_path)
    edited = apply_recipe(case.network, "atrous recipe 1\nlayout NHWC\n")
    for backend in ("cpu", "onnxruntime", "litert"):
        assert_outputs_close(Session(edited, backend, 1).run(case.inputs), case.expected)
