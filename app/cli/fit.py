"""``atrous fit``: search for the best model within a budget, and save it."""

import argparse
from pathlib import Path

from atrous.app.cli import data, measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.engine.export import export
from atrous.engine.search import Candidate, Fit, FitLimits, FitSearch
from atrous.schema import ModelError, format_of, load, naming
from atrous.schema.edits import write_recipe

EXAMPLES = """
  atrous fit model.tflite -o fast.tflite --calibration pictures/ --data val/ --max-drop 1
  atrous fit model.onnx -o small.tflite --calibration pictures/ --max-time 50% --max-size 4MB
  atrous fit model.tflite -o npu.tflite --calibration pictures/ --backend ethos-u --max-memory 75%
"""
_LIMITS = {"time": "3ms", "size": "4MB", "memory": "256KiB", "macs": "150M"}
_FIGURES = ("ms", "File", "RAM", "MACs", "Accuracy", "Drop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="its suffix is the format"
    )
    parser.add_argument(
        "--calibration", type=Path, required=True, metavar="FOLDER", help="typical inputs"
    )
    data.add_arguments(parser)
    options.add_preprocessing(parser)
    group = parser.add_argument_group("limits; a percentage is of the given model's figure")
    for name, example in _LIMITS.items():
        group.add_argument(f"--max-{name}", metavar="LIMIT", help=f"such as {example} or 50%%")
    group.add_argument("--max-drop", type=float, metavar="POINTS", help="of accuracy")
    parser.add_argument("--save-recipe", type=Path, metavar="FILE", help="the chosen edits")
    parser.add_argument("--seed", type=int, default=0, help="for dividing the data (default: 0)")
    options.add_json(parser)
    measurement.add_device(parser)
    parser.set_defaults(usage_error=parser.error)


def run(arguments: argparse.Namespace) -> int:
    limits, file_format = _limits(arguments), format_of(arguments.output)
    for path in filter(None, (arguments.output, arguments.save_recipe)):
        if not path.absolute().parent.is_dir():  # not to be found only after minutes of work
            raise ModelError("its folder does not exist", path=path)
    network = load(arguments.model, arguments.signature)
    with progress_bar() as progress, naming(arguments.model):
        found = FitSearch(
            network,
            limits,
            arguments.calibration,
            arguments.data,
            labels=arguments.labels,
            task=arguments.task,
            normalization=arguments.normalise,
            resizing=arguments.resize,
            config=measurement.config(arguments),
            file_format=file_format,
            seed=arguments.seed,
            progress=progress,
        ).run(progress, lambda so_far: print_notes([_news(so_far.candidates[-1])]))
    print_notes(found.notes)
    if not arguments.json:
        _print_candidates(found)
    say = print_notes if arguments.json or not found.chosen else _print_lines
    say(found.lines())
    if chosen := found.chosen:
        if arguments.save_recipe:  # first, so that the search outlasts a failed export
            write_recipe(chosen.commands, arguments.save_recipe)
        with progress_bar() as progress:
            report = export(chosen.network, arguments.output, progress=progress)
        say(report.lines())
    if arguments.json:
        print_json(_fit_record(found))
    return 0 if chosen else 1


def _limits(arguments: argparse.Namespace) -> FitLimits:
    sizes = arguments.max_memory, arguments.max_size
    try:
        limits = FitLimits.parse(arguments.max_time, *sizes, arguments.max_macs, arguments.max_drop)
    except ModelError as error:
        arguments.usage_error(error.reason)
    if limits == FitLimits():
        arguments.usage_error(f"give a limit: --max-{', --max-'.join(_LIMITS)} or --max-drop")
    return limits


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print_line(line)


def _news(candidate: Candidate) -> str:
    verdict = "fits" if candidate.fits else "does not fit"
    return f"{candidate.label}: {0 - candidate.accuracy.drop:+.1f} points, {verdict}"


def _print_candidates(found: Fit) -> None:
    def row(each: Candidate) -> list[str]:
        cost = each.cost
        time = "" if cost.time_ms is None else f"{'≥ ' * bool(cost.fallbacks)}{cost.time_ms:.3f}"
        counts = (f"{count:,}" for count in (cost.file_bytes, cost.memory_bytes, cost.macs))
        accuracy = f"{each.accuracy.after.score:.1%}", f"{each.accuracy.drop:.1f}"
        fits = "chosen" if each is found.chosen else "yes" if each.fits else "no"
        return [each.label, time, *counts, *accuracy, fits]

    rows = map(row, (found.baseline, *found.candidates))
    print_table(("Candidate", *_FIGURES, "Fits"), rows, numeric=_FIGURES)


def _fit_record(found: Fit) -> dict[str, object]:
    scored = found.baseline.accuracy.after
    return {
        "baseline": _record(found.baseline),
        "chosen": found.chosen and _record(found.chosen),
        "nearest": None if found.chosen else _record(found.nearest),
        "candidates": [_record(each) for each in (found.baseline, *found.candidates)],
        "metric": scored.title,
        "count": scored.count,
        "agreement": scored.is_agreement,
        "notes": found.notes,
    }


def _record(candidate: Candidate) -> dict[str, object]:
    cost, change = candidate.cost, candidate.accuracy
    return {
        "label": candidate.label,
        "recipe": candidate.recipe,
        "median_ms": cost.time_ms,
        "file_bytes": cost.file_bytes,
        "flash_bytes": cost.flash_bytes,
        "memory_bytes": cost.memory_bytes,
        "macs": cost.macs,
        "fallbacks": cost.fallbacks,
        "accuracy": change.after.score,
        "interval": change.after.interval,
        "drop": change.drop,
        "drop_interval": [change.low, change.high],
        "fits": candidate.fits,
        "unmet": [each.resource for each in candidate.checks if not each.met],
    }
