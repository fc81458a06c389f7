"""``atrous evaluate``: a model's accuracy on a labelled folder."""

import argparse

from atrous.app.cli import data, measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.engine import RunConfig, Workload
from atrous.engine.accuracy import Evaluation, Samples, better_normalization, evaluate
from atrous.schema import naming

EXAMPLES = """
  atrous evaluate model.onnx --data val/ --labels labels.txt --normalise imagenet
  atrous evaluate model.tflite --data val/ --normalise 0.5,0.5,0.5/0.25,0.25,0.25 --resize crop
  atrous evaluate yolov8n.tflite --data coco/ --backend litert --json
"""
_WEAKEST = 10  # classes in the table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    data.add_arguments(parser, required=True)
    options.add_preprocessing(parser)
    options.add_input_shape(parser)
    options.add_backend(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    network = measurement.read_network(arguments.model, arguments)
    config = RunConfig(arguments.backend, arguments.threads, arguments.device)
    workload = Workload(measurement.runnable(network, arguments.model), config)
    # Each file is read once, so a cache would only cost memory.
    samples = Samples(arguments.data, network, arguments.normalise, arguments.resize, cache_bytes=0)
    with naming(arguments.model), progress_bar() as progress:
        found = evaluate(workload, samples, arguments.task, arguments.labels, progress)
        better = better_normalization(workload, samples, found, arguments.labels, progress)
    hints = [f"--normalise {better} scores far higher than the one assumed"] if better else []
    if config.runnable.backend != config.backend:
        hints.append(f"{config.backend} only times: {config.runnable.backend} computed the values")
    if arguments.json:
        record = data.evaluation_record(found)
        record["preprocessing"] = str(samples.preprocessing) if samples.has_pictures else None
        print_json(record | {"warnings": [*found.warnings, *hints]})
    else:
        _print_classes(found)
        if samples.has_pictures:
            print_line(f"Pictures: {samples.preprocessing}")
        low, high = found.interval
        print_line(f"Over {found.count:,} samples: {found}")
        print_line(f"The 95% interval of {found.title} is {low:.1%} to {high:.1%}.")
    print_notes([*data.notes(found), *hints])
    return 0


def _print_classes(found: Evaluation) -> None:
    ranked = sorted(found.classes.items(), key=lambda each: (each[1].score, -each[1].samples))
    rows = (
        (found.names.name(index), each.samples, f"{each.score:.1%}")
        for index, each in ranked[:_WEAKEST]
    )
    first = "Weakest classes" if len(ranked) > _WEAKEST else "Class"
    print_table((first, "Samples", found.title), rows, ("Samples", found.title))
    print_line()
