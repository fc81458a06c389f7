import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.engine.profiling.reports import write_report
from atrous.engine.timings.imported import import_profile, looks_like_profile
from atrous.schema import ModelError, load, save
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.boundary import Opaque
from atrous.schema.layers.elementwise import ElementwiseBinary
from support.foreign_profiles import (
    armnn_profile,
    litert_log,
    litert_table,
    onnxruntime_trace,
    step_names,
    working_layers,
)
from support.networks import SeededBuilder, small_classifier
from support.shared import ARMNN, CORPUS, MODELS, SHARED, needs_shared, stored_arrays

NETWORK = small_classifier()
CONV = "RefConvolution2dWorkload_Execute"
FUSED = [
    *("stem+stem_relu", "expand+expand_relu", "depthwise+depthwise_relu", "project", "add"),
    *("reduce+reduce_relu", "pool", "flatten", "dense", "softmax"),
]
BUILTINS = "CONV_2D CONV_2D DEPTHWISE_CONV_2D CONV_2D ADD CONV_2D AVERAGE_POOL_2D RESHAPE"
LITERT_ROWS = [
    (kind, 0.125 * (index + 1), f"[{names.split('+')[-1]}]:{index}")
    for index, (kind, names) in enumerate(
        zip([*BUILTINS.split(), "FULLY_CONNECTED", "SOFTMAX"], FUSED, strict=True)
    )
]
XNNPACK = [
    *("Convolution (NHWC, F32) IGEMM", "Fully Connected (NC, F32) GEMM"),
    *("Convolution (NHWC, F32) DWConv", "Convolution (NHWC, F32) GEMM", "Add (ND, F32)"),
    "Convolution (NHWC, F32) IGEMM",
]
XNNPACK_ROWS = [(kind, 0.5, f"Delegate/{kind}:{index}") for index, kind in enumerate(XNNPACK)]
DELEGATE_ROW = ("TfLiteXNNPackDelegate", 3.1, "[reduce_relu]:10")


@pytest.fixture
def imported(tmp_path):
    def run(text, network=NETWORK):
        path = tmp_path / "board.log"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return import_profile(network, path)

    return run


def convolutions(*names):
    net = SeededBuilder()
    x = net.input((1, 8, 8, 2))
    for name in names:
        x = net.conv(x, 2, 2, name=name)
    return net.returning(x)


def medians(profile):
    return pytest.approx([step.timing.median_ms for step in profile.steps])


@pytest.mark.parametrize("numbered", [True, False])
def test_three_convolutions_with_one_key_no_names_and_invalid_bytes(imported, numbered):
    kernels = ["OpenClKernelTimer/0: im2col GWS[1,3,2]", "OpenClKernelTimer/1: gemm_BAD"]
    key = "ClConvolution2dWorkload_Execute"
    text = armnn_profile([(key, [time], kernels) for time in (300, 100, 200)], numbered=numbered)
    profile = imported(text.encode().replace(b"BAD", b"\xff\xfe\x80", 1), convolutions(*"abc"))
    assert step_names(profile) == ["a", "b", "c"]
    assert medians(profile) == [0.3, 0.1, 0.2]
    assert all(step.guessed for step in profile.steps)
    assert profile.total.median_ms == pytest.approx(0.615)
    assert profile.whose == "Arm NN, imported from board.log: GpuAcc"


def test_arm_nn_names_are_not_escaped_and_win_over_order(imported):
    names = ['say "hi"', "back\\slash_1", "c"]
    workloads = [(f"{name}_{CONV}", [9, 1, 2], ()) for name in reversed(names)]
    profile = imported(armnn_profile(workloads), convolutions(*names))
    assert step_names(profile) == names[::-1]
    assert not any(step.guessed for step in profile.steps)
    assert (profile.steps[0].timing.min_ms, profile.total.runs) == (0.001, 3)
    assert medians(profile) == [0.002] * 3


def test_arm_nn_events_keep_their_order_in_json_whose_keys_were_sorted(imported):
    text = armnn_profile([(CONV, [time], ()) for time in range(1, 9)])
    profile = imported(json.dumps(json.loads(text), sort_keys=True), convolutions(*"abcdefgh"))
    assert medians(profile) == [time / 1000 for time in range(1, 9)]


def test_arm_nn_runs_branches_by_depth_and_names_its_fusions(imported):
    net = SeededBuilder()
    x = net.input((1, 8, 8, 2))
    long = net.conv(net.relu6(net.conv(x, 2, 2, name="first"), "relu"), 2, 2, name="second")
    network = net.returning(
        net.add(ElementwiseBinary(), long, net.conv(x, 2, 2, name="short"), name="add")
    )
    keys = [CONV, CONV, "RefActivationWorkload_Execute", CONV, "RefAdditionWorkload_Execute"]
    profile = imported(armnn_profile([(key, [1], ()) for key in keys]), network)
    assert step_names(profile) == ["first", "short", "relu", "second", "add"]
    names = ["fused-relu-into-first", "short", "second"]
    keys = [f"{name}_NeonConvolution2dWorkload_Execute" for name in names]
    keys.append("add_NeonAdditionWorkload_Execute")
    profile = imported(armnn_profile([(key, [1], ()) for key in keys]), network)
    assert step_names(profile) == ["first+relu", "short", "second", "add"]


def test_a_log_with_several_profiles_gives_the_runs_of_this_network(imported):
    ours = [armnn_profile([(CONV, [time], ())]) for time in (10, 20, 90)]
    other = armnn_profile([(CONV, [7], ())] * 2)
    log = "Info: ArmNN v33 {start}\n" + "Info: next [run]\n".join([*ours, other]) + "Info: } done"
    profile = imported(log.replace("\n", "\r\n"), convolutions("a"))
    assert (medians(profile), profile.total.runs) == ([0.02], 3)


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (convolutions("a"), "its kernel 2, RefConvolution2dWorkload, matches no layer"),
        (convolutions(*"abc"), r"it has no kernel for layer 'c' \(Convolution2d, @3\)"),
    ],
)
def test_a_profile_of_another_model_is_refused(imported, network, reason):
    with pytest.raises(ModelError, match=f"board.log: it is a profile of another model: {reason}"):
        imported(armnn_profile([(CONV, [1], ())] * 2), network)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no profile of Arm NN"),
        ('{"traceEvents": []}', "no profile of Arm NN"),
        ('{"ArmNN": {}}', "no inference"),
        (armnn_profile([(CONV, [1], ())])[:400], "cut or damaged at line"),
        (armnn_profile([(CONV, [1], ())]).replace('"us"', "3"), "damaged"),
        (armnn_profile([(CONV, [-1], ())]), "negative"),
        (armnn_profile([(CONV, [1], ())]).encode("utf-16"), "UTF-16"),
        ('[{"cat": "Session", "name": "model_loading_uri"}]', "times no node"),
        (litert_log([]).partition("INFO: Profiling")[0], "enable_op_profiling"),
    ],
    ids=range(9),
)
def test_a_damaged_profile_is_refused(imported, text, message):
    with pytest.raises(ModelError, match=f"board.log: .*{message}"):
        imported(text, convolutions("a"))


def test_corrupted_profiles_raise_nothing_else(imported):
    random, refused = np.random.default_rng(0), 0
    for text in [armnn_profile([(CONV, [1, 2], ())]), litert_log([("CONV_2D", 1, "[a]:0")])] * 150:
        start = random.integers(len(text))
        damage = random.choice(["", "[]", '"', "null", "{}", "-", "1e999", "\n"])
        try:
            imported(text[:start] + damage + text[start + random.integers(12) :], convolutions("a"))
        except ModelError:
            refused += 1
    assert 50 < refused < 300


def logcat(text):
    return re.sub("(?m)^", "05-31 10:31:13.022 21767 21767 I tflite  : ", text)


def spreadsheet(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(", ", ";")).replace("8000,5", "8000.5")


@pytest.mark.parametrize(
    ("form", "resave"),
    [
        ({}, str),
        ({"start_column": True}, str.expandtabs),
        ({}, logcat),
        ({"csv": True}, lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ({"csv": True, "start_column": True}, spreadsheet),
    ],
)
def test_litert_tables_give_each_operator_once(imported, form, resave):
    profile = imported(resave(litert_log(LITERT_ROWS, **form)))
    assert step_names(profile) == FUSED
    assert medians(profile) == [row[1] for row in LITERT_ROWS]
    assert not any(step.guessed for step in profile.steps)
    assert (profile.total.min_ms, profile.total.median_ms, profile.threads) == (7.5, 8.0005, 4)


def test_a_bare_litert_table_sums_its_rows(imported):
    assert imported(litert_table(LITERT_ROWS, csv=True)).total.median_ms == 6.875


def test_a_delegate_takes_the_layers_that_lead_to_its_outputs(imported):
    profile = imported(litert_log([DELEGATE_ROW, *LITERT_ROWS[6:]]))
    assert step_names(profile) == ["+".join(FUSED[:6]), *FUSED[6:]]


@pytest.mark.parametrize("place", ["alone", "beside the delegate", "in a table of their own"])
def test_kernels_inside_a_delegate_are_guessed_and_counted_once(imported, place):
    inner = [("DelegateOpInvoke", *row[1:]) for row in XNNPACK_ROWS]
    rows, after = {
        "alone": (XNNPACK_ROWS, ""),
        "beside the delegate": ([*XNNPACK_ROWS, DELEGATE_ROW], ""),
        "in a table of their own": ([DELEGATE_ROW], "Delegate internal: \n" + litert_table(inner)),
    }[place]
    profile = imported(litert_log([*rows, *LITERT_ROWS[6:]], after=after))
    assert step_names(profile) == FUSED
    assert [step.guessed for step in profile.steps] == [True] * 6 + [False] * 4
    assert medians(profile) == [0.5] * 6 + [row[1] for row in LITERT_ROWS[6:]]


def test_litert_2_names_nothing_and_splits_fused_operators(imported):
    kinds = [*XNNPACK, "Clamp (NC)", "Mean (ND) Reduce", *["Static Reshape (NC)"] * 2, XNNPACK[1]]
    rows = [(f"Delegate/{kind}", 0.5, f"[Delegate]:{index}") for index, kind in enumerate(kinds)]
    profile = imported(litert_table([*rows, ("SOFTMAX", 1, "[Builtin]:9")], start_column=True))
    split = ["reduce", "reduce_relu", "pool", "flatten", "", "dense", "softmax"]
    assert step_names(profile) == FUSED[:5] + split


def test_a_merged_litert_row_counts_each_call(imported):
    rows = [(*XNNPACK_ROWS[0], 2), ("CONV_2D", 1, "[b]:1")]
    profile = imported(litert_log(rows), convolutions(*"abc"))
    assert (step_names(profile), medians(profile)) == (["a+c", "b"], [1, 1])


def test_a_gpu_is_timed_by_its_own_clock_and_not_by_the_queue(imported):
    key, kernels = "ClConvolution2dWorkload_Execute", [f"OpenClKernelTimer/{n}: k" for n in (0, 1)]
    text = armnn_profile([(key, [time], kernels) for time in (1000, 9000)])
    queued = text.replace("[1000]", "[40]").replace("[9000]", "[40]")
    assert medians(imported(queued, convolutions(*"ab"))) == [1, 9]
    untimed = imported(re.sub(r"\[4?500.0\]", "[0]", queued), convolutions(*"ab"))
    assert "time to enqueue" in " ".join(untimed.notes)


def node_event(name, start, length, operator="Conv", provider="CUDAExecutionProvider"):
    details = {"op_name": operator, "provider": provider}
    return {
        "cat": "Node",
        "name": f"{name}_kernel_time",
        "ts": start,
        "dur": length,
        "args": details,
    }


@pytest.mark.parametrize("names_parents", [True, False])
def test_cuda_kernels_give_their_node_its_time_in_each_run(imported, names_parents):
    events = []
    for run, start in enumerate((0, 50_000, 100_000)):
        for offset, name, length in ((0, "a", 500), (40, "b", 4500)):
            details = {"parent_name": f"{name}_kernel_time"} if names_parents else {}
            kernel = {"cat": "Kernel", "name": "k", "ts": start + 99, "dur": length * (run + 1)}
            events += [node_event(name, start + offset, 30), *[kernel | {"args": details}] * 2]
    profile = imported(json.dumps(events), convolutions(*"ab"))
    assert (medians(profile), profile.notes) == ([2, 18], ())
    nodes = [each for each in events if each["cat"] == "Node"]
    assert "time to enqueue" in imported(json.dumps(nodes), convolutions(*"ab")).notes[0]


@pytest.mark.parametrize("count", [1, 2])
def test_compiled_parts_that_name_no_layer_are_one_row(imported, count):
    names = [f"DmlFusedNode_0_{number}" for number in range(count)]
    events = [node_event(name, 0, 600 // count, name, "DmlExecutionProvider") for name in names]
    profile = imported(json.dumps(events), convolutions(*"abc"))
    assert (step_names(profile), medians(profile)) == (["a+b+c"], [0.6])


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("", 0.75),
        ("Inference (avg): 0.80 ms (50 runs)\n", 0.8),
        (
            "count=3 first=9000 curr=900 min=900 max=9000 avg=3200 std=4101\n"
            "count=50 first=810 curr=800 min=790 max=830 avg=810 std=9\n",
            0.81,
        ),
    ],
)
def test_litert_2_has_the_total_of_one_measured_run(imported, log, expected):
    rows = [(f"Delegate/{XNNPACK[0]}", 0.25, f"[Delegate]:{index}", 4) for index in range(3)]
    text = log + litert_table(rows, start_column=True) + "Timings (microseconds): count=3 curr=3000"
    profile = imported(text, convolutions(*"abc"))
    assert (profile.total.median_ms, medians(profile)) == (expected, [0.25] * 3)


def in_delegate(label, number, time=1, calls=1):
    return label, time, f"Delegate/{label}:{number}", calls


def test_each_partition_numbers_its_kernels_anew(imported):
    conv = XNNPACK[0]
    rows = [in_delegate(conv, 0, 1, 2), in_delegate(conv, 1, 2, 2), ("CONV_2D", 3, "[c]:2")]
    profile = imported(litert_log([*rows, in_delegate(conv, 2, 5)]), convolutions(*"abcdef"))
    assert (step_names(profile), medians(profile)) == (["a+d", "b+e", "c", "f"], [2, 4, 3, 5])


@pytest.mark.parametrize("form", [{}, {"csv": True}, {"start_column": True}])
def test_the_gpu_delegate_fuses_layers_and_splits_them(imported, form):
    labels = [
        *("convolution_2d 0 -> relu 1", "conv1x1->dw_conv2d->conv1x1 -> add 7"),
        *(
            "winograd_4x4_to_36 8",
            "convolution_winograd_4x4_6x6 8",
            "winograd_36_to_4x4 8 -> relu 9",
        ),
        *("pooling_2d 10", "reshape 11", "fully_connected 12", "softmax 13"),
    ]
    profile = imported(litert_log([in_delegate(x, n) for n, x in enumerate(labels)], **form))
    assert step_names(profile) == [FUSED[0], "+".join(FUSED[1:5]), *FUSED[5:]]
    assert medians(profile) == [1, 1, 3, 1, 1, 1, 1]


def test_a_kernel_that_missed_a_run_is_kept(imported):
    rows = [in_delegate(XNNPACK[0], number, calls=number % 2) for number in range(3)]
    profile = imported(litert_log(rows), convolutions(*"abc"))
    assert medians(profile) == [1, 1, 1]
    assert "missing for 2 of the kernels" in " ".join(profile.notes)


def test_a_cut_table_names_what_is_missing_and_a_whole_one_is_another_models(imported):
    text = litert_table([in_delegate(XNNPACK[0], 0)]).partition("\n\n")[0]
    profile = imported(logcat(text.replace("50%", "12.5%") + "\n\tConvolu"), convolutions(*"abc"))
    assert (step_names(profile), profile.removed) == (["a"], frozenset())
    assert "2 layers have no time, from layer 'b'" in profile.notes[-1]
    with pytest.raises(ModelError, match="another model"):
        imported(re.sub(r"[0-9.]+%", "100%", text), convolutions(*"abc"))


@needs_shared
@pytest.mark.parametrize(
    ("name", "model", "steps"),
    [
        ("armnn-gpu.json", "three.armnn", 3),
        ("ort-cuda.json", "three.onnx", 3),
        ("ort-directml.json", "three.onnx", 1),
        ("litert2-log.txt", MODELS / "tiny_resnet8_f32.tflite", 20),
        ("two-parts.txt", "two-parts.tflite", 25),
        ("gpu-fused.txt", MODELS / "mobilenet_v1_025_f32.tflite", 30),
        ("gpu-winograd.txt", MODELS / "resnet18_f32_onnx.onnx", 25),
        ("zero-calls.txt", MODELS / "mobilenet_v1_025_f32.tflite", 31),
        ("logcat-cut.txt", MODELS / "mobilenet_v1_025_f32.tflite", 10),
    ],
)
def test_the_collected_profiles(name, model, steps):
    folder = SHARED / "cases" / "profiles"
    assert len(import_profile(load(folder / model), folder / name).steps) == steps


def test_labels_do_not_look_like_a_profile(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\nnode type\n")
    (tmp_path / "board.txt").write_text(litert_log(LITERT_ROWS))
    assert [looks_like_profile(each) for each in sorted(tmp_path.iterdir())] == [True, False]


def assert_each_layer_once(profile):
    timed = [each for step in profile.steps for each in step.layers]
    products = [
        x.id
        for x in working_layers(profile.network)
        if profile.network.analysis.resolved[x.id].macs
    ]
    assert all(timed.count(each) == 1 for each in products)
    assert all(sum(each in products for each in step.layers) <= 1 for step in profile.steps)
    assert sum(step.timing.min_ms for step in profile.steps) <= profile.total.min_ms


@pytest.mark.parametrize("optimised", [True, False])
@pytest.mark.parametrize("named", [True, False])
def test_a_real_onnx_runtime_trace(tmp_path, optimised, named):
    save(NETWORK, model := tmp_path / "model.onnx")
    if not named:
        proto = onnx.load(model)
        for node in proto.graph.node:
            node.name = ""
        onnx.save(proto, model)
    trace = onnxruntime_trace(
        model, sample_inputs(NETWORK), tmp_path / "trace", optimised=optimised
    )
    profile = import_profile(load(model), trace)
    assert_each_layer_once(profile)
    assert (profile.backend, profile.total.runs) == ("ONNX Runtime", 3)
    heads = [step.layers[0] for step in profile.steps if profile.macs(step)]
    assert heads == sorted(heads, key=profile.network.positions.get)


def test_a_trace_from_before_an_edit_or_of_other_layers_is_refused(tmp_path):
    save(convolutions("a", "b"), model := tmp_path / "model.onnx")
    network = load(model)
    trace = onnxruntime_trace(model, sample_inputs(network), tmp_path / "trace")
    with pytest.raises(ModelError, match=r"layer 'b' .* gave 1×\d+×8×8 there, and gives 1×2×4×4"):
        import_profile(set_parameters(network, find_layer(network, "b").id, stride=(2, 2)), trace)
    with pytest.raises(ModelError, match="2 of its 2 named kernels match no layer"):
        import_profile(replace(convolutions("x", "y"), source=network.source), trace)


def test_the_body_of_a_loop_is_not_counted_again(imported):
    def event(name, operator, start, length):
        details = {"op_name": operator, "node_index": "0"}
        return {
            "cat": "Node",
            "name": f"{name}_kernel_time",
            "ts": start,
            "dur": length,
            "args": details,
        }

    events = [event("a", "Conv", 0, 9), event("in", "Conv", 12, 5), event("if", "If", 10, 20)]
    assert medians(imported(json.dumps(events), convolutions("a"))) == [0.009, 0.02]


@needs_shared
@pytest.mark.parametrize("name", ["mobilenet_v2_f32", "resnet18_f32", "tiny_vww_int8"])
def test_real_models_map_by_name(tmp_path, name):
    network = load(model := MODELS / f"{name}_onnx.onnx")
    trace = onnxruntime_trace(model, stored_arrays(model, "in", network.inputs), tmp_path / "trace")
    profile = import_profile(network, trace)
    assert_each_layer_once(profile)
    assert not profile.removed
    assert not any(step.guessed for step in profile.steps)


@needs_shared
def test_each_arm_nn_sample_fits_its_own_model_alone():
    for path in (ARMNN / "profiles").iterdir():
        network = load(CORPUS / f"{path.stem}.armnn")
        profile = import_profile(network, path)
        assert sorted(step.layers for step in profile.steps) == sorted(
            (layer.id,) for layer in working_layers(network)
        )
        assert profile.steps_ms < profile.total.median_ms
        with pytest.raises(ModelError, match="another model"):
            import_profile(load(MODELS / "tiny_resnet8_f32-armnn.armnn"), path)


@needs_shared
def test_guesses_for_the_old_arm_nn_are_what_the_new_one_names(tmp_path):
    network = load(model := MODELS / "tiny_resnet8_f32-armnn.armnn")
    found = {}
    for release in ("old", "new"):
        files = ["--inputs", model.with_suffix(".in.npz"), "--outputs", tmp_path / "out.npz"]
        oracle = [sys.executable, ARMNN / "oracle", "--release", release, "run", model, *files]
        subprocess.run([*oracle, "--profile", tmp_path / release], check=True, capture_output=True)
        profile = import_profile(network, tmp_path / release)
        found[release] = [
            (step.layers, step.guessed) for step in profile.steps if profile.macs(step)
        ]
    assert found["old"] == [(layers, True) for layers, guessed in found["new"] if not guessed]


def test_nodes_that_became_one_layer_are_one_step(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 13]> dense (float[1,3,2] x) => (float[1,3,2] y)
        <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
        { [product] p = MatMul(x, w)  [bias] y = Add(p, b) }"""
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "model.onnx")
    network = load(model)
    trace = onnxruntime_trace(model, sample_inputs(network), tmp_path / "trace", optimised=False)
    (step,) = import_profile(network, trace).steps
    assert (step.kernel, len(step.layers), step.guessed) == ("MatMul + Add", 1, False)


def test_a_network_that_cannot_run_takes_a_profile_and_reports_it(imported, tmp_path):
    net = SeededBuilder()
    custom = net.add(Opaque("MyOp"), net.conv(net.input((1, 8, 8, 2)), 2, 2, name="a"), name="b")
    network = net.returning(net.conv(custom, 2, 2, name="c"))
    rows = [("CONV_2D", 1, "[a]:0"), ("MyOp", 2, "[b]:1"), ("CONV_2D", 3, "[c]:2")]
    profile = imported(litert_log(rows), network)
    assert step_names(profile) == ["a", "b", "c"]
    write_report(profile, tmp_path / "report.html")
    assert "MyOp" in (tmp_path / "report.html").read_text("utf-8")
