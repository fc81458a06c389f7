"""``atrous diff``: list what differs between two models, without running either."""

import argparse
import math
from pathlib import Path

from atrous.app.cli import options
from atrous.app.cli.output import json_value, print_json, print_line, print_table
from atrous.schema import Change, Diff, LayerId, Network, diff_networks, layer_title, load

EXAMPLES = """
  atrous diff model.tflite edited.tflite
  atrous diff float.onnx int8.tflite --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=Path, metavar="A", help="the old model, in any format")
    parser.add_argument("b", type=Path, metavar="B", help="the new model")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    before = load(arguments.a, arguments.signature)
    after = options.load_second(arguments.b, before)
    diff = diff_networks(before, after)
    if arguments.json:
        print_json(_record(before, after, diff))
        return 0
    rows = []
    for change in diff.changes:
        network = after if change.after else before
        if layer := change.after or change.before:
            places = before.positions.get(change.before or layer), after.positions.get(layer)
            cells = ("" if each is None else f"@{each}" for each in places)
            rows.append((*cells, layer_title(network, layer).partition(";")[0], change.text))
    if rows:
        print_table(("A", "B", "Layer", "Change"), rows)
        print_line()
    print_line(f"From {arguments.a.name} to {arguments.b.name}: {diff}")
    return 0


def _record(before: Network, after: Network, diff: Diff) -> dict[str, object]:
    pairs: dict[tuple[LayerId, LayerId], list[Change]] = {}
    for change in diff.changes:
        if change.before and change.after:
            pairs.setdefault((change.before, change.after), []).append(change)
    changed = [
        {
            "name": layer_title(after, new),
            "position": after.positions[new],
            "old_name": layer_title(before, old),
            "old_position": before.positions[old],
            "params": {k: json_value(pair) for x in changes for k, pair in x.params.items()},
            "weights": {
                slot: moved if math.isfinite(moved) else None
                for each in changes
                for slot, moved in each.weights.items()
            },
            "changes": [each.text for each in changes],
        }
        for (old, new), changes in pairs.items()
    ]
    return {
        "added": [layer_title(after, layer) for layer in diff.added],
        "removed": [layer_title(before, layer) for layer in diff.removed],
        "changed": changed,
    }
