"""Control flow, variables and fused operators: run, and converted, against their own runtimes."""

import pickle
import threading

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from atrous.engine import Cancelled, RunConfig, Session, Workload
from atrous.engine.export import export
from atrous.engine.profiling import Budget, profile
from atrous.schema import ModelError, apply_recipe, limits, load, save
from support import control_flow as models
from support import onnx_models, tflite_models
from support.compare import assert_outputs_close
from support.onnx_models import layer_types, model_of, normal, run_in_onnxruntime, stored
from support.tflite_models import run_in_litert

ROW = normal(1, 4)
BRANCHES = """then_branch = yes () => (float[] a) { m = MatMul(x, w) a = Relu(m) },
    else_branch = no () => (float[] b) { b = Sub(x, x2) }"""
STEP = """body = step (int64 i, bool c, float[1,4] s) => (bool d, float[1,4] t {}) {{
    m = MatMul(s, w) u = Add(m, x) t = Tanh(u) {} }}"""
STACKING = STEP.format(", float[1,4] r", "d = Identity(c) r = Neg(t)")
# A graph, the lists of inputs to try, and the operators that must be native in ONNX and TFLite.
ONNX_CASES = {
    "if": (
        f"(float[1,4] x, bool c) => (float[1,4] y) {{ x2 = Mul(x, x) y = If(c) <{BRANCHES}> }}",
        [[ROW, np.array(True)], [ROW, np.array(False)]],
        "IF",
    ),
    "if on a shape": (
        f"""(float[1,4] x) => (float[1,4] y) {{ x2 = Mul(x, x) s = Shape<end=1>(x)
            c = Equal(s, ones) y = If(c) <{BRANCHES}> }}""",
        [[ROW]],
        None,
    ),
    "fixed loop": (
        f"""(float[1,4] x) => (float[1,4] y, float[3,1,4] z) {{
            y, z = Loop(three, "", x) <{STACKING}> }}""",
        [[ROW]],
        None,
    ),
    "counted loop": (
        f"""(float[1,4] x, int64 n) => (float[1,4] y) {{
            y = Loop(n, "", x) <{STEP.format("", "d = Less(i, three)")}> }}""",
        [[ROW, np.array(count)] for count in (0, 2, 9)],
        "WHILE",
    ),
    "long loop": (
        f"""(float[1,4] x) => (float[1,4] y) {{
            y = Loop(many, "", x) <{STEP.format("", "d = Identity(c)")}> }}""",
        [[ROW]],
        "WHILE",
    ),
    "scan": (
        """(float[1,4] x, float[1,5,4] steps) => (float[1,4] y, float[1,4,5] z) {
            y, z = Scan(x, steps) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
                scan_input_directions=[1],
                body = step (float[1,4] s, float[1,4] e) => (float[1,4] t, float[1,4] r) {
                    m = MatMul(s, w) t = Add(m, e) r = Tanh(t) }> }""",
        [[ROW, normal(1, 5, 4)]],
        None,
    ),
    "nested": (
        f"""(float[1,4] x0, int64 n) => (float[1,4] y) {{ x2 = Mul(x0, x0) y = Loop(n, "", x0) <
            body = step (int64 i, bool c, float[1,4] x) => (bool d, float[1,4] t) {{
                d = Identity(c) early = Less(i, three) t = If(early) <{BRANCHES}> }}> }}""",
        [[ROW, np.array(5)]],
        "WHILE",
    ),
}
CONSTANTS = {"w": normal(4, 4) / 2, "ones": [1], "three": 3, "many": limits.MAX_UNROLLED + 9}


def assert_converts(network, runs, expected, folder, native):
    """To each format. `native` is the TFLite operator that remains, if it cannot be inlined."""
    foreign = type(network)(network.layers)
    for inputs, outputs in zip(runs, expected, strict=True):
        as_onnx = onnx_models.assert_written_rightly(foreign, folder / "a.onnx", inputs, outputs)
        as_tflite = tflite_models.assert_written_rightly(foreign, folder, inputs, outputs)
    assert {"IF", "WHILE"} & {*tflite_models.operators(as_tflite)} == {native} - {None}
    assert bool({"If", "Loop", "Scan"} & {*onnx_models.operators(as_onnx)}) == bool(native)
    if native:
        with pytest.raises(ModelError, match="Arm NN has no control flow"):
            save(network, folder / "a.armnn")
    else:
        export(network, folder / "a.armnn", inputs=runs[0])


def assert_runs(network, runs, expected):
    copy = pickle.loads(pickle.dumps(network))
    for session in (Session(network, "reference"), Session(copy, "cpu", 1)):
        for inputs, outputs in zip(runs, expected, strict=True):
            assert_outputs_close(session.run(inputs), outputs)
        assert {each for step in session.program.steps for each in step.layers} <= {*network.layers}


@pytest.mark.parametrize("name", ONNX_CASES)
def test_onnx_control_flow_runs_and_converts(tmp_path, name):
    graph, runs, native = ONNX_CASES[name]
    path = stored(tmp_path, model_of(graph, **CONSTANTS))
    network, expected = load(path), [run_in_onnxruntime(path, inputs) for inputs in runs]
    assert_runs(network, runs, expected)
    assert_converts(network, runs, expected, tmp_path, native)
    written = onnx_models.assert_written_rightly(network, tmp_path / "same.onnx", runs[0])
    assert written.graph.node == model_of(graph).graph.node


@pytest.mark.parametrize(
    ("make", "runs", "native"),
    [
        (lambda folder: models.counting_loop(folder, start=0), [[ROW]], None),
        (models.counting_loop, [[ROW, np.int32(start)] for start in (-2, 3)], "WHILE"),
        (models.branching, [[ROW, np.array([flag])] for flag in (True, False)], "IF"),
        (lambda folder: models.nested_composites(folder, limits.MAX_NESTING), [[ROW]], None),
    ],
    ids=["fixed while", "while", "if", "composite"],
)
def test_tflite_control_flow_runs_and_converts(tmp_path, make, runs, native):
    path = make(tmp_path)
    network, expected = load(path), [run_in_litert(path, inputs) for inputs in runs]
    assert_runs(network, runs, expected)
    assert_converts(network, runs, expected, tmp_path, native)
    written = tflite_models.assert_written_rightly(network, tmp_path, runs[0])
    assert tflite_models.tree(tflite_models.unpacked(written).subgraphs) == tflite_models.tree(
        tflite_models.unpacked(path).subgraphs
    )


def recurrent(node, gates, passes=1, x="float[t,n,4] x", rest=""):
    weights = {"w": normal(passes, gates * 3, 4), "r": normal(passes, gates * 3, 3) / 2}
    graph = f"({x}) => (float[] y, float[] h) {{ {rest} y, h = {node} }}"
    return model_of(graph, **weights, b=normal(passes, gates * 6), one=[1], two=[2])


OF_ANY_LENGTH = {
    "lstm": recurrent("LSTM<hidden_size=3>(x, w, r, b)", 4),
    "time alone": recurrent("RNN<hidden_size=3>(x, w, r, b)", 1, x="float[t,2,4] x"),
    "gru with lengths": recurrent(
        'GRU<hidden_size=3, direction="bidirectional">(x, w, r, b, lengths)',
        3,
        passes=2,
        x="float[t,2,4] x",
        rest="""s = Shape<end=1>(x) u = Sub(s, one) v = Concat<axis=0>(s, u)
            lengths = Cast<to=6>(v)""",
    ),
    "scan": model_of(
        """(float[t,n,4] x) => (float[] y, float[] z) { first = ReduceMax<axes=[0], keepdims=0>(x)
            y, z = Scan(first, x) <num_scan_inputs=1, scan_output_axes=[-1],
                scan_input_directions=[1], scan_output_directions=[1],
                body = step (float[n,4] s, float[n,4] e) => (float[n,4] u, float[n,4] r) {
                    m = MatMul(s, w) u = Add(m, e) r = Tanh(u) }> }""",
        17,
        w=CONSTANTS["w"] / 2,
    ),
}


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
def test_a_dynamic_length_becomes_a_while(tmp_path, name):
    path, out = stored(tmp_path, OF_ANY_LENGTH[name]), tmp_path / "a.tflite"
    save(load(path), out)
    assert "WHILE" in tflite_models.operators(out)
    free = "time" not in name and "lengths" not in name
    for x in normal(1, 2, 4), normal(7, 2 + free, 4):
        assert_outputs_close(run_in_litert(out, [x]), run_in_onnxruntime(path, [x]))
    save(apply_recipe(load(path), "atrous recipe 1\ninput-shape 3,2,4\n"), out)
    assert "WHILE" not in tflite_models.operators(out)
    inputs = [normal(3, 2, 4)]
    assert_outputs_close(run_in_litert(out, inputs), run_in_onnxruntime(path, inputs))


def test_a_long_loop_stacks_its_results_in_a_while(tmp_path):
    graph = ONNX_CASES["fixed loop"][0].replace("three", "many").replace("[3,", "[?,")
    path, out = stored(tmp_path, model_of(graph, **CONSTANTS)), tmp_path / "a.tflite"
    save(load(path), out)
    assert "WHILE" in tflite_models.operators(out)
    assert_outputs_close(run_in_litert(out, [ROW]), run_in_onnxruntime(path, [ROW]))


def test_a_branch_that_follows_a_dynamic_dimension_is_not_inlined(tmp_path):
    graph = ONNX_CASES["if on a shape"][0].replace("[1,4]", "[n,4]")
    path = stored(tmp_path, model_of(graph, **CONSTANTS))
    network, runs = load(path), [[ROW], [normal(3, 4)]]
    expected = [run_in_onnxruntime(path, inputs) for inputs in runs]
    assert_runs(network, runs, expected)
    for inputs, outputs in zip(runs, expected, strict=True):
        onnx_models.assert_written_rightly(type(network)(network.layers), path, inputs, outputs)


@pytest.mark.parametrize(
    "node",
    [
        'y = Loop(n, "", x) <body = grow (int64 i, bool c, float[?,4] s) => (bool d, float[?,4] t)'
        "{ d = Identity(c) t = Concat<axis=0>(s, x) }>",
        f'last, y = Loop(n, "", x) <{STACKING}>',
        """c = Less(n, three) y = If(c) <then_branch = yes () => (float[] a) { a = Relu(x) },
            else_branch = no () => (float[] b) { b = Concat<axis=0>(x, x) }>""",
    ],
    ids=["growing state", "stack", "branches"],
)
def test_sizes_may_depend_on_the_course(tmp_path, node):
    graph = f"(float[1,4] x, int64 n) => (float[] z) {{ {node} z = Tanh(y) }}"
    path, runs = (
        stored(tmp_path, model_of(graph, **CONSTANTS)),
        [[ROW, np.array(n)] for n in (1, 4)],
    )
    assert_runs(load(path), runs, [run_in_onnxruntime(path, inputs) for inputs in runs])
    assert len(export(load(path), tmp_path / "same.onnx", inputs=runs[1]).checks) == 2


def test_a_function_with_control_flow_is_one_layer(tmp_path):
    graph = "(float[2,2,3] x) => (float[2,3,4,2] y) { y = AffineGrid(x, size) }"
    path, runs = stored(tmp_path, model_of(graph, 20, size=[2, 1, 3, 4])), [[normal(2, 2, 3)]]
    network, expected = load(path), [run_in_onnxruntime(path, runs[0])]
    assert layer_types(network) == ["AffineGrid"]
    assert_runs(network, runs, expected)
    tflite_models.assert_written_rightly(network, tmp_path, runs[0], expected[0])


def test_an_edit_reaches_what_a_subgraph_captures(tmp_path):
    graph, runs, _ = ONNX_CASES["if"]
    network = load(stored(tmp_path, model_of(graph, **CONSTANTS)))
    edited = apply_recipe(network, "atrous recipe 1\ninsert Activation x2 function=TanH\n")
    expected = [ROW - np.tanh(ROW * ROW)]
    onnx_models.assert_written_rightly(edited, tmp_path / "a.onnx", runs[1], expected)


@pytest.mark.parametrize("backend", ["cpu", "reference", "litert", "onnxruntime"])
def test_variables_keep_their_state_until_reset(tmp_path, backend):
    path = models.accumulator(tmp_path)
    session, judge = Session(load(path), backend, 1), Interpreter(str(path))
    judge.allocate_tensors()
    expected = []
    for _ in range(3):
        judge.set_tensor(judge.get_input_details()[0]["index"], ROW)
        judge.invoke()
        expected.append([judge.get_tensor(each["index"]) for each in judge.get_output_details()])
        assert_outputs_close(session.run([ROW]), expected[-1])
    steps = profile(Workload(session.network, RunConfig(backend, 1)), Budget(runs=1)).steps
    assert {each for step in steps for each in step.layers} & {*session.network.layers}
    session.reset()
    assert_outputs_close(session.run([ROW]), expected[0])


@pytest.mark.parametrize("edit", ["extract {x} {y}", "remove-output {z}", "cut-after {y}"])
def test_a_part_of_a_streaming_model_keeps_its_state(tmp_path, edit):
    network = load(models.accumulator(tmp_path))
    ends = network.input_layers[0].id, *(each.inputs[0].layer for each in network.output_layers)
    x, z, y = (f"@{network.positions[each]}" for each in ends)
    save(
        apply_recipe(network, f"atrous recipe 1\n{edit.format(x=x, y=y, z=z)}\n"),
        tmp_path / "a.tflite",
    )
    whole, part = Session(network, "litert"), Session(load(tmp_path / "a.tflite"), "litert")
    for _ in range(3):
        assert_outputs_close(part.run([ROW]), whole.run([ROW])[1:])


def test_variables_survive_a_fold_and_only_tflite_has_them(tmp_path):
    network = load(models.accumulator(tmp_path))
    folded = apply_recipe(network, "atrous recipe 1\nfold\n")
    assert layer_types(folded) == layer_types(network)
    assert export(folded, tmp_path / "a.tflite").checks
    for suffix in ("onnx", "armnn"):
        with pytest.raises(ModelError, match="no state that lasts between runs"):
            save(network, tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_endless_loop_can_be_cancelled(tmp_path, backend):
    session, ended = Session(load(models.counting_loop(tmp_path, start=0, step=0)), backend, 1), []

    def run():
        with pytest.raises(Cancelled):
            session.run([ROW])
        ended.append(True)

    worker = threading.Thread(target=run, daemon=True)
    worker.start()
    for _ in range(600):
        worker.join(0.05)
        session.cancel()
        if ended:
            break
    assert ended


def test_an_export_of_an_endless_loop_can_be_cancelled(tmp_path):
    network, calls = load(models.counting_loop(tmp_path, start=0, step=0)), []

    def progress(*_):
        calls.append(None)
        if len(calls) > 6:
            raise Cancelled

    with pytest.raises(Cancelled):
        export(network, tmp_path / "a.tflite", progress=progress)


@pytest.mark.parametrize("recursive", [False, True])
def test_nesting_has_a_limit(tmp_path, recursive):
    depth = 2 if recursive else limits.MAX_NESTING + 1
    network = load(models.nested_composites(tmp_path, depth, recursive=recursive))
    with pytest.raises(ModelError, match=f"nested more than {limits.MAX_NESTING} deep"):
        Session(network, "reference")
    save(network, tmp_path / "same.tflite")


def test_a_signature_is_run_edited_and_verified(tmp_path):
    path = models.two_signatures(tmp_path)

    def judged(path, signature):
        return [Interpreter(str(path)).get_signature_runner(signature)(x=ROW)["y"]]

    network = load(path, signature="decode")
    assert network.source.signatures == ("encode", "decode")
    for backend in ("reference", "litert"):
        assert_outputs_close(Session(network, backend).run([ROW]), judged(path, "decode"))
    edited = apply_recipe(network, "atrous recipe 1\ninsert Activation @1 function=ReLu\n")
    out = tmp_path / "out.tflite"
    assert len(export(edited, out).checks) == 2
    assert_outputs_close(judged(out, "decode"), Session(edited, "reference").run([ROW]))
    assert_outputs_close(run_in_litert(out, [ROW]), judged(path, "encode"))
    with pytest.raises(ModelError, match="no signature 'other': choose from encode, decode"):
        load(path, signature="other")


TOKENS, FEATURES = normal(2, 3, 8), normal(8)
MASK = np.array([[1, 1, 0], [1, 0, 0]], np.int32)
CODES = onnx_models.integers(np.int8, 8, 4) // 2
PROJECTION = {"w": normal(8, 24) / 3, "b": normal(24)}
FUSED = [
    (
        'FusedConv<activation="Relu", pads=[1,1,1,1]>(x, w, b)',
        normal(1, 2, 4, 4),
        {"w": normal(3, 2, 3, 3), "b": normal(3)},
    ),
    (
        'FusedConv<activation="Clip", activation_params=[0.0, 0.5]>(x, w, "", x)',
        normal(1, 2, 4, 4),
        {"w": normal(2, 2, 1, 1)},
    ),
    (
        'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w)',
        normal(1, 2, 4, 4),
        {"w": normal(2, 2, 1, 1)},
    ),
    (
        'FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(x, w, b)',
        ROW,
        {"w": normal(3, 4), "b": normal(3)},
    ),
    ("FusedMatMul<alpha=0.5, transB=1>(x, x)", TOKENS, {}),
    ("FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)", TOKENS, {}),
    ("BiasGelu(x, b)", TOKENS, {"b": FEATURES}),
    ("FastGelu(x, b)", TOKENS, {"b": FEATURES}),
    ("QuickGelu<alpha=1.0>(x)", TOKENS, {}),
    ("SkipLayerNormalization<epsilon=0.01>(x, x, b, b, b)", TOKENS, {"b": FEATURES}),
    ("SkipSimplifiedLayerNormalization<epsilon=0.01>(x, x, b, b)", TOKENS, {"b": FEATURES}),
    ("Attention<num_heads=2>(x, w, b, m)", TOKENS, {**PROJECTION, "m": MASK}),
    (
        "Attention<num_heads=2, scale=0.2>(x, w, b, m)",
        TOKENS,
        {**PROJECTION, "m": np.int32([2, 3])},
    ),
    (
        "Attention<num_heads=2, unidirectional=1, qkv_hidden_sizes=[4,4,16]>(x, w, b)",
        TOKENS,
        PROJECTION,
    ),
    ("MultiHeadAttention<num_heads=2>(x, x, x, b, m)", TOKENS, {"b": normal(24), "m": MASK}),
    (
        "EmbedLayerNormalization(x, x, w, p, w, b, b)",
        MASK,
        {"w": normal(2, 8), "p": normal(5, 8), "b": FEATURES},
    ),
    ("DynamicQuantizeMatMul(x, w, s)", TOKENS, {"w": CODES, "s": np.abs(normal(4)) / 50}),
    ("MatMulIntegerToFloat(x, w, s, s)", np.uint8(np.abs(TOKENS) * 30), {"w": CODES, "s": 0.01}),
]


@pytest.mark.parametrize(("node", "x", "constants"), FUSED, ids=[each[0][:40] for each in FUSED])
def test_a_fused_operator_is_one_layer_that_runs_and_converts(tmp_path, node, x, constants):
    kind = {"float32": "float"}.get(x.dtype.name, x.dtype.name)
    outputs = "y, lengths" if node.startswith("Embed") else "y"
    graph = f"({kind}{list(x.shape)} x) => (float[] y) {{ {outputs} = com.microsoft.{node} }}"
    path = stored(tmp_path, model_of(graph, **constants))
    network, expected = load(path), run_in_onnxruntime(path, [x])
    assert layer_types(network) == [node.replace("<", "(").partition("(")[0]]
    assert len(network.listed) == len(constants) + 3
    assert_runs(network, [[x]], [expected])
    if x.dtype != np.uint8 and "Quantize" not in node:
        tflite_models.assert_written_rightly(network, tmp_path, [x], expected)


@pytest.mark.parametrize(
    ("geometry", "image", "block", "blocks"),
    [
        ("<strides=[2,2]>", [4, 6], [2, 2], 6),
        ("<strides=[2,3], pads=[1,0,1,2], dilations=[1,2]>", [6, 8], [3, 2], 9),
        ("", [7], [3], 5),
    ],
)
def test_col2im_is_one_layer_that_runs_and_converts(geometry, image, block, blocks, tmp_path):
    x = normal(2, 3 * int(np.prod(block)), blocks)
    graph = f"(float{list(x.shape)} x) => (float[] y) {{ y = Col2Im {geometry} (x, image, block) }}"
    path = stored(tmp_path, model_of(graph, 18, image=image, block=block))
    network, expected = load(path), run_in_onnxruntime(path, [x])
    assert layer_types(network) == ["Col2Im"]
    assert_runs(network, [[x]], [expected])
    tflite_models.assert_written_rightly(network, tmp_path, [x], expected)


def test_a_branch_that_a_setting_decides_runs_in_kernels(tmp_path):
    graph = f"""(float[1,4] x, int64 rate) => (float[1,4] y) {{
        x2 = Mul(x, x) c = Greater(rate, limit) y = If(c) <{BRANCHES}> }}"""
    path = stored(tmp_path, model_of(graph, w=normal(4, 4), limit=np.int64(8000)))
    session, plans = Session(load(path)), set()
    for rate in (16000, 8000, 44100, 0, 16000):
        inputs = [ROW * rate, np.array(rate)]
        assert_outputs_close(session.run(inputs), run_in_onnxruntime(path, inputs))
        steps = session.program.steps
        assert "numpy" not in {step.kind for step in steps}
        assert len(session.program.step_seconds()) == len(steps)
        plans.add(id(steps))
    assert len(plans) == 2
