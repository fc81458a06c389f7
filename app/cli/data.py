"""What the commands that take ``--data`` share."""

import argparse
from pathlib import Path

from atrous.engine.accuracy import TASKS, AccuracyChange, Evaluation, Samples
from atrous.schema import Network

_NAMED_FILES = 10


def add_arguments(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    """Add ``--data``, ``--task`` and ``--labels``."""
    parser.add_argument(
        "--data",
        type=Path,
        required=required,
        metavar="FOLDER",
        help="labelled samples: a folder for each class, or images/ with masks/ or labels/",
    )
    parser.add_argument("--task", choices=TASKS, help="default: what the outputs suggest")
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="class names; default: the model's metadata"
    )


def given_samples(network: Network, arguments: argparse.Namespace) -> Samples:
    """What ``--data`` holds."""
    return Samples(arguments.data, network, arguments.normalise, arguments.resize)


def notes(*evaluations: Evaluation) -> list[str]:
    """What was assumed, doubted and skipped, each once."""
    skipped = [message for each in evaluations for message in each.skipped.values()]
    skipped = list(dict.fromkeys(skipped))
    lines = [
        *(f"assumed {guess}" for each in evaluations for guess in each.assumed),
        *(warning for each in evaluations for warning in each.warnings),
        *(f"skipped {message}" for message in skipped[:_NAMED_FILES]),
    ]
    if len(skipped) > _NAMED_FILES:
        lines.append(f"skipped {len(skipped) - _NAMED_FILES:,} more files")
    return list(dict.fromkeys(lines))


def evaluation_record(evaluation: Evaluation) -> dict[str, object]:
    """The record of ``evaluate --json``."""
    return {
        "task": evaluation.task,
        "count": evaluation.count,
        "skipped": list(evaluation.skipped),
        "reasons": evaluation.skipped,
        "metrics": evaluation.metrics,
        "interval": evaluation.interval,
        "assumed": evaluation.assumed,
        "warnings": evaluation.warnings,
        "classes": [
            {"index": index, "name": evaluation.names.name(index), **each._asdict()}
            for index, each in sorted(evaluation.classes.items())
        ],
    }


def accuracy_record(change: AccuracyChange) -> dict[str, object]:
    """The ``accuracy`` of ``compare --json``, and of a sweep's point."""
    return {
        "metric": change.after.title,
        "count": change.after.count,
        "a": change.before.metrics,
        "b": change.after.metrics,
        "drop": change.drop,
        "interval": [change.low, change.high],
        "verdict": change.verdict,
        "changed": [each.name for each, _ in change.changed],
        "skipped": list(change.before.skipped | change.after.skipped),
        "assumed": list(dict.fromkeys(change.before.assumed + change.after.assumed)),
    }
