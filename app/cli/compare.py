"""``atrous compare``: time two models against each other, and compare their values."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from atrous.app.cli import data, measurement, options, records
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.engine import BACKENDS, Progress, Workload
from atrous.engine.accuracy import (
    AccuracyChange,
    Agreement,
    Drift,
    Samples,
    compare_accuracy,
    evaluate,
    inputs_for_both,
    measure_agreement,
    measure_drift,
    with_inputs_like,
    worst,
)
from atrous.engine.profiling import ProfileComparison, Verdict, compare, write_report
from atrous.schema import ModelError, Network, naming, total_macs

EXAMPLES = """
  atrous compare model.tflite edited.armnn
  atrous compare float.onnx int8.tflite --inputs photos/ --min-agreement 95
  atrous compare float.onnx int8.tflite --data val/ --labels labels.txt --max-drop 1
  atrous compare main.onnx branch.onnx --max-slowdown 10 --max-drift 0.1
  atrous compare model.onnx model.onnx --backend-b onnxruntime
"""
_NAMED = 3  # layers, in a line that stands for many
_NOTABLE_SATURATION = 0.01


def percent(text: str) -> float:
    """A percentage as typed, as a fraction."""
    share = float(text.strip().removesuffix("%")) / 100
    if not 0 <= share < math.inf:
        raise ValueError(text)
    return share


def points(text: str) -> float:
    """Points of accuracy as typed."""
    return round(100 * percent(text), 9)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=Path, metavar="A", help="the baseline, in any format")
    parser.add_argument("b", type=Path, metavar="B", help="the model to judge")
    measurement.add_arguments(parser)
    measurement.add_report(parser)
    parser.add_argument(
        "--inputs", type=Path, metavar="FOLDER", help="how far do the answers agree on these?"
    )
    data.add_arguments(parser)
    other = parser.add_argument_group("running B differently")
    other.add_argument("--backend-b", choices=BACKENDS)
    other.add_argument("--threads-b", type=options.positive, metavar="N")
    other.add_argument("--device-b", metavar="DEVICE")
    limits = parser.add_argument_group("limits, past which the exit status is 1")
    for name, meaning in (
        ("--max-slowdown", "B is slower, beyond noise, by more than this"),
        ("--max-drift", "an output moves by more than this share of its largest value"),
        ("--min-agreement", "with --inputs: fewer answers than this agree"),
    ):
        limits.add_argument(name, type=percent, metavar="PERCENT", help=meaning)
    limits.add_argument(
        "--max-drop", type=points, metavar="POINTS", help="with --data: B loses more accuracy"
    )
    parser.set_defaults(refuse=parser.error)


def run(arguments: argparse.Namespace) -> int:
    if arguments.min_agreement is not None and arguments.inputs is None:
        arguments.refuse("--min-agreement needs --inputs")
    if arguments.max_drop is not None and arguments.data is None:
        arguments.refuse("--max-drop needs --data")
    old, new = _open_networks(arguments)
    before, after, mismatch = _workloads(old, new, arguments)
    # A wrong folder is refused before the long work.
    resizing = arguments.resize or "stretch"
    inputs = arguments.inputs and Samples(arguments.inputs, old, arguments.normalise, resizing)
    drift = agreement = accuracy = None
    with progress_bar() as progress:
        if arguments.data:
            sides = Workload(old, before.config), Workload(new, after.config)
            accuracy = _measure_accuracy(*sides, arguments, progress)
        comparison = compare(before, after, measurement.budget(arguments), progress)
        if not mismatch:
            drift = measure_drift(before, after, progress)
        if inputs:
            agreement = measure_agreement(before, after, inputs, progress=progress)
    exceeded = list(_exceeded_limits(arguments, comparison, drift, agreement))
    if accuracy and (limit := arguments.max_drop) is not None and accuracy.drop > limit:
        lost = f"{accuracy.drop:.3g} points of {accuracy.after.title}"
        exceeded.append(f"B loses {lost}, and the limit is {limit:g}")
    if arguments.json:
        print_json(
            records.comparison_record(comparison)
            | {
                "drift": drift and records.drift_record(after.network, drift),
                "agreement": agreement and records.agreement_record(after.network, agreement),
                "accuracy": accuracy and data.accuracy_record(accuracy),
                "exceeded": exceeded,
            }
        )
    else:
        _print_steps(comparison)
        _print_changes(comparison)
        if drift:
            _print_drift(after.network, drift, arguments.input)
        if agreement:
            _print_agreement(after.network, agreement)
        if accuracy:
            _print_losses(accuracy)
        _print_verdict(comparison, arguments)
        if accuracy:
            print_line(f"Accuracy over {accuracy.after.count:,} samples: {accuracy}.")
    notes = [*comparison.warnings, *filter(None, [mismatch])]
    if agreement:
        notes += (f"assumed {each}" for each in inputs.assumed)
        notes += (f"skipped {each}" for each in agreement.skipped)
    if accuracy:
        notes += data.notes(accuracy.before, accuracy.after)
    print_notes(dict.fromkeys([*notes, *exceeded]))
    if arguments.report:
        title = f"{arguments.b.name} against {arguments.a.name}"
        write_report(comparison, arguments.report, title, accuracy)
    return 1 if exceeded else 0


def _measure_accuracy(
    before: Workload, after: Workload, arguments: argparse.Namespace, progress: Progress
) -> AccuracyChange:
    samples = data.given_samples(before.network, arguments)
    with naming(arguments.a):
        old = evaluate(before, samples, arguments.task, arguments.labels, progress)
    with naming(arguments.b):
        return compare_accuracy(old, evaluate(after, samples, old.task, arguments.labels, progress))


def _open_networks(arguments: argparse.Namespace) -> tuple[Network, Network]:
    old = measurement.read_network(arguments.a, arguments)
    old, new = measurement.runnable(old, arguments.a), options.load_second(arguments.b, old)
    if arguments.input_shape:
        with naming(arguments.b):
            new = measurement.repaired(with_inputs_like(new, old), arguments.b)
    return old, measurement.runnable(new, arguments.b)


def _workloads(
    old: Network, new: Network, arguments: argparse.Namespace
) -> tuple[Workload, Workload, str | None]:
    """Both workloads and, if they cannot be given the same input, why."""
    first = measurement.config(arguments)
    second = replace(
        first,
        backend=arguments.backend_b or first.backend,
        threads=arguments.threads_b or first.threads,
        device=arguments.device_b or first.device,
    )
    first, second = (
        each if BACKENDS[each.backend].exports else replace(each, board=None)
        for each in (first, second)
    )
    try:
        given = inputs_for_both(old, new, arguments.input, *options.picture_options(old, arguments))
    except ModelError as error:
        if arguments.input:
            raise
        return Workload(old, first), Workload(new, second), f"outputs were not compared: {error}"
    return Workload(old, first, given[0]), Workload(new, second, given[1]), None


def _exceeded_limits(
    arguments: argparse.Namespace,
    comparison: ProfileComparison,
    drift: Drift | None,
    agreement: Agreement | None,
) -> Iterator[str]:
    slowdown, limit = comparison.difference.ratio - 1, arguments.max_slowdown
    is_real = comparison.difference.verdict in (Verdict.SLOWER, Verdict.NONE)
    if limit is not None and not comparison.difference.is_comparable:
        yield "the times cannot be compared, so the limit on slowdown is not met"
    elif limit is not None and slowdown > limit and is_real:
        yield f"B is {slowdown:.1%} slower, and the limit is {limit * 100:g}%"
    if (limit := arguments.max_drift) is not None:
        found = agreement.worst.drift if agreement else worst(drift.outputs) if drift else None
        if found is None or found.resampled:
            yield "the outputs' shapes differ, so the limit on drift is not met"
        elif found.relative > limit:
            yield f"the outputs drift by {found}, and the limit is {limit * 100:g}%"
    if agreement and (limit := arguments.min_agreement) is not None:
        if agreement.share is None:
            yield "the outputs are no labels, map or boxes, so the limit on agreement is not met"
        elif agreement.share < limit:
            yield f"{agreement.share:.1%} of the answers agree, and the limit is {limit * 100:g}%"


def _print_steps(comparison: ProfileComparison) -> None:
    rows = []
    for row in comparison.rows:
        network = (comparison.after if row.after else comparison.before).network
        layers, one_sided = row.after or row.before, bool(row.after) != bool(row.before)
        rows.append(
            (
                measurement.positions(network, row.after),
                measurement.titles(network, layers) or f"({row.kernel})",
                f"{row.before_ms:.3f}",
                f"{row.after_ms:.3f}",
                row.change,
                f"only in {'B' if row.after else 'A'}" if one_sided else row.difference.verdict,
            )
        )
    if rows:
        print_table(
            ("@", "Layers", "A ms", "B ms", "Change", "Verdict"), rows, ("A ms", "B ms", "Change")
        )
        print_line()


def _print_changes(comparison: ProfileComparison) -> None:
    by_text = defaultdict(list)
    for change in comparison.changes:
        network = (comparison.after if change.after else comparison.before).network
        if layer_id := change.after or change.before:
            by_text[change.text].append(measurement.title(network, layer_id))
    print_line("Changes from A to B:" if by_text else "No layer differs between A and B.")
    for text, names in by_text.items():
        print_line(f"  {text}: {measurement.some(names, _NAMED)}")
    print_line()


def _print_drift(network: Network, drift: Drift, source: Path | None) -> None:
    found = worst(drift.outputs) or "their shapes cannot be compared"
    print_line(f"Drift of the outputs, on {source.name if source else 'a random input'}: {found}")
    if first := drift.first_diverging:
        amount = first.deviation or "its shape differs"
        print_line(f"First to diverge: {network.label(first.after.layer)}: {amount}")


def _print_agreement(network: Network, agreement: Agreement) -> None:
    inputs = f"{len(agreement.files)} input{'s' * (len(agreement.files) != 1)}"
    if agreement.share is not None:
        print_line(f"Agreement ({agreement.measure}) over {inputs}: {agreement.share:.1%}")
    most = agreement.worst
    print_line(f"Worst drift over {inputs}: {most.drift or 'the shapes differ'}, on {most.name}")
    notable = (each for each in agreement.saturated if each.after >= _NOTABLE_SATURATION)
    for each in sorted(notable, key=lambda each: (each.before or 0) - each.after)[:_NAMED]:
        was = "" if each.before is None else f" (A: {each.before:.1%})"
        print_line(f"Saturated: {each.after:.1%}{was} of {network.label(each.port.layer)}")


def _print_losses(accuracy: AccuracyChange) -> None:
    for each in accuracy.classes[:_NAMED]:
        if each.after < each.before:
            figures = f"{each.before:.1%} to {each.after:.1%} over {each.samples:,} samples"
            print_line(f"Lost most: {each.name}: {figures}")
    if worse := [old.name for old, new in accuracy.changed if new.score < old.score]:
        print_line(f"Worse on {measurement.some(worse, _NAMED)}")


def _print_verdict(comparison: ProfileComparison, arguments: argparse.Namespace) -> None:
    print_line()
    for side, path, profile in (
        ("A", arguments.a, comparison.before),
        ("B", arguments.b, comparison.after),
    ):
        print_line(f"{side}: {path.name}, {total_macs(profile.network) / 1e6:,.2f} MMAC")
        print_line(f"   {measurement.describe(profile)}; {profile.whose}")
        measurement.print_fallbacks(profile, "   ")
    found = comparison.difference
    if not found.is_comparable:
        print_line(f"Verdict: {found.verdict}. The times cannot be compared.")
        return
    interval = "" if found.verdict is Verdict.NONE else f" ({found.low:.3f} to {found.high:.3f})"
    print_line(f"Verdict: {found.verdict}. B takes {found.ratio:.3f} times A's time{interval}.")
