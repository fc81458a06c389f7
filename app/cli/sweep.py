"""``atrous sweep``: time several values of a setting."""

import argparse
from collections.abc import Sequence

from atrous.app.cli import data, measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.app.cli.records import layers_record, sweep_record
from atrous.engine.accuracy import Scorer
from atrous.engine.profiling import SweepPoint, needs_layer, sweep
from atrous.schema import find_layers, format_shape, naming

EXAMPLES = """
  atrous sweep model.tflite @12 dilation=1 dilation=2 dilation=4
  atrous sweep model.armnn conv1 stride=1 "stride=2 padding=valid" layout=NCHW
  atrous sweep model.onnx threads=1 threads=2 threads=4
  atrous sweep model.tflite input=1,160,160,3 input=1,320,320,3
  atrous sweep model.onnx @3 method=direct method=gemm --backend opencl
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "layer", metavar="LAYER", help="a name, a glob or @N; not needed for threads= and input="
    )
    parser.add_argument("values", nargs="*", metavar="PARAM=VALUE", help="one for each point")
    parser.add_argument("--fix", action="store_true", help="accept the fixes offered at each point")
    measurement.add_arguments(parser)
    data.add_arguments(parser)
    parser.set_defaults(refuse=parser.error, budget=1.0)


def run(arguments: argparse.Namespace) -> int:
    pattern, values = arguments.layer, arguments.values
    if "=" in pattern and not needs_layer(pattern):
        pattern, values = None, [pattern, *values]
    if not values or not all("=" in value for value in values):
        arguments.refuse("give a layer and then each value as PARAM=VALUE, as in: @3 dilation=2")
    baseline = measurement.open_workload(arguments.model, arguments)
    samples = arguments.data and data.given_samples(baseline.network, arguments)
    scorer = Scorer(samples, arguments.task, arguments.labels) if samples else None
    with naming(arguments.model), progress_bar() as progress:
        found = [] if pattern is None else find_layers(baseline.network, pattern)
        layers = [layer.id for layer in found]
        budget = measurement.budget(arguments)
        points = sweep(baseline, layers, values, budget, progress, fix=arguments.fix, scorer=scorer)
    if arguments.json:
        swept = layers_record(baseline.network, layers)
        print_json({**swept, "points": list(map(sweep_record, points))})
    else:
        _print_points(points)
    measured = (point.comparison for point in points if point.comparison)
    print_notes(dict.fromkeys(note for each in measured for note in each.warnings))
    print_notes(data.notes(*(each.accuracy.after for each in points if each.accuracy)))
    return 0


def _print_points(points: Sequence[SweepPoint]) -> None:
    rows = list(map(_row, points))
    headers = [*max(rows, key=lambda row: len(row))]
    cells = ([row.get(header, "") for header in headers] for row in rows)
    print_table(headers, cells, set(headers) - {"Value", "Verdict", "Drift", "Accuracy", "Outputs"})
    print_line()
    for point in points:
        if point.problem:
            print_line(f"{point.label} breaks the network: {point.problem}")
        elif point.comparison and point.comparison.fallbacks_differ:
            measurement.print_fallbacks(point.comparison.after, f"With {point.label}, ")
        for warning in () if point.problem else point.warnings:
            print_line(f"With {point.label}, warning: {warning}")
    if comparison := next((point.comparison for point in points if point.comparison), None):
        print_line(f"Unchanged: {measurement.describe(comparison.before)}")
        print_line(f"Timings of {comparison.before.whose}")


def _row(point: SweepPoint) -> dict[str, object]:
    if point.comparison is None:
        return {"Value": point.label, "Verdict": "broken"}
    after, difference = point.comparison.after, point.comparison.difference
    scored = point.accuracy
    bound = "≥" * bool(after.fallbacks)
    return {
        "Value": point.label,
        "Median ms": "" if after.time_ms is None else f"{bound}{after.time_ms:.3f}",
        "Min ms": "" if after.time_ms is None else f"{bound}{after.total.min_ms:.3f}",
        "Change": difference.change,
        "Verdict": difference.verdict,
        **{name: f"{figure:,}" for name, figure in after.device_figures.items()},
        "MMAC": f"{(point.macs or 0) / 1e6:,.2f}",
        "Drift": point.deviation or "shapes differ",
        **({"Accuracy": f"{scored.after.score:.1%}: {scored.summary}"} if scored else {}),
        "Outputs": ", ".join(format_shape(each.shape or ()) for each in point.network.outputs),
    }
