"""Profiles as Arm NN, LiteRT's benchmark_model and ONNX Runtime write them."""

import itertools
import shutil

from atrous.schema.layers.boundary import Constant


def armnn_profile(workloads, *, numbered=True):
    """`workloads` holds (key, microseconds of each run, kernels). Nothing is escaped."""
    numbers = itertools.count(1)

    def measurement(name, raw):
        values = ", ".join(map(str, raw))
        return f'"{name}": {{\n"type": "Measurement",\n"raw": [{values}],\n"unit": "us"\n}}'

    def event(name, raw, kernels=(), children=()):
        suffix = f"_#{next(numbers)}" if numbered else ""
        members = ['"type": "Event"', measurement(f"Wall clock time{suffix}", raw)]
        members += [measurement(f"Wall clock time (Start){suffix}", [1e9] * len(raw))]
        members += [measurement(each + suffix, [time / 2 for time in raw]) for each in kernels]
        return f'"{name}{suffix}": {{\n' + ",\n".join([*members, *children]) + "\n}"

    runs = len(workloads[0][1])
    copy = event(
        "CopyMemGeneric_Execute", [5] * runs, (), [event("Synchronize buffers", [2] * runs)]
    )
    layers = [copy, *(event(*each) for each in workloads)]
    whole = [5 + sum(each[1][run] for each in workloads) for run in range(runs)]
    execute = event("Execute", whole, (), layers)
    inference = event("inference_measurements", [time + 10 for time in whole], (), [execute])
    return f'{{\n"ArmNN": {{\n{inference}\n}}\n}}\n'


def litert_table(rows, *, csv=False, start_column=False):
    """`rows` holds (type, milliseconds, name) and perhaps the times called."""

    def table(title, rows):
        columns = ["node type", *["start"] * start_column, "first", "avg_ms" if csv else "avg ms"]
        columns += ["%", "cdf%", "mem KB", "times called", "name" if csv else "Name"]
        lines = [", ".join(columns) if csv else "".join(f"\t{f'[{c}]':>12}" for c in columns)]
        for kind, time, name, calls in ((*row, 1)[:4] for row in rows):
            times = [f"{each:g}" if csv else f"{each:.3f}" for each in (0, 9 * time, time)]
            cells = [kind, *times[not start_column :], "12.5%", "50%", "0", str(calls)]
            if csv:
                lines.append(", ".join([*cells, name.replace(",", "\t")]))
            else:
                lines.append("".join(f"\t{each:>12}" for each in cells) + f"\t{name}")
        return f"{'=' * 30} {title} {'=' * 30}\n" + "\n".join(lines) + "\n\n"

    return table("Run Order", rows) + table("Top by Computation Time", sorted(rows)[:10])


def litert_log(rows, *, after="", **form):
    return (
        "INFO: STARTING!\nINFO: Num threads: [4]\n"
        "INFO: count=9 first=90000 curr=9100 min=9000 max=90000 avg=18000 std=4065\n\n"
        "INFO: count=50 first=8154 curr=8009 min=7500 max=9727 avg=8000.5 std=100\n\n"
        "INFO: Inference timings in us: Init: 18777, First inference: 90000, "
        "Warmup (avg): 18000, Inference (avg): 8000.5\n"
        "INFO: Profiling Info for Benchmark Initialization:\n"
        + litert_table([("AllocateTensors", 5.0, "AllocateTensors/0")], **form)
        + "Timings (microseconds): count=1 curr=5000\n\n"
        "INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n"
        + litert_table(rows, **form)
        + "Timings (microseconds): count=50 first=8100 curr=7900 min=7400 max=9600 avg=7900 std=9\n"
        + after
    )


def onnxruntime_trace(model, inputs, path, *, optimised=True):
    """Run the real ONNX Runtime three times, with its profiler on."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    for _ in range(3):
        session.run(None, {x.name: y for x, y in zip(session.get_inputs(), inputs, strict=True)})
    return shutil.move(session.end_profiling(), path)


def step_names(profile):
    return ["+".join(profile.network[each].name for each in step.layers) for step in profile.steps]


def working_layers(network):
    return [x for x in network.listed if x.inputs and x.outputs and not isinstance(x.op, Constant)]
