"""``atrous profile``."""

import argparse

from atrous.app.cli import measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.engine.profiling.measuring import measure
from atrous.engine.profiling.profile import Profile, layer_title, total_macs
from atrous.engine.profiling.records import profile_record

EXAMPLES = """
  atrous profile model.tflite
  atrous profile model.onnx --threads 1 --input-shape 1,3,320,320 --report profile.html
  atrous profile model.armnn --import board.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    measurement.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    subject = measurement.open_subject(arguments.model, arguments)
    with progress_bar() as progress:
        profile = measure(subject, measurement.budget(arguments), progress)
    if arguments.json:
        print_json(profile_record(profile))
    else:
        _print_steps(profile)
        _print_summary(profile)
    print_notes(profile.warnings)
    return 0


def _print_steps(profile: Profile) -> None:
    if not profile.steps:
        return
    network, whole = profile.network, profile.steps_ms or 1
    rows = [
        (
            measurement.positions(network, step.layers),
            measurement.titles(network, step.layers) + " ?" * step.guessed or f"({step.kind})",
            step.kernel,
            f"{step.timing.median_ms:.3f}",
            f"{step.timing.min_ms:.3f}",
            f"{step.timing.median_ms / whole:.1%}",
            f"{profile.macs(step) / 1e6:,.2f}" if profile.macs(step) else "",
        )
        for step in profile.steps
    ]
    figures = ("Median ms", "Min ms", "Share", "MMAC")
    print_table(("@", "Layers", "Kernel", *figures), rows, figures)
    print_line()
    by_type = [(name, f"{ms:.3f}", f"{ms / whole:.1%}") for name, ms in profile.type_ms.items()]
    print_table(("Type", "Median ms", "Share"), by_type, figures)
    print_line()


def _print_summary(profile: Profile) -> None:
    network = profile.network
    if removed := [layer.id for layer in network.listed if layer.id in profile.removed]:
        names = ", ".join(layer_title(network, each) for each in removed[:5])
        more = f" and {len(removed) - 5} more" if len(removed) > 5 else ""
        print_line(f"Removed from the plan: {names}{more}")
    print_line(f"Total: {measurement.describe(profile.total)}")
    steps = f"; the steps add up to {profile.steps_ms:.3f} ms" if profile.steps else ""
    print_line(f"Work: {total_macs(network) / 1e6:,.2f} MMAC{steps}")
    print_line(f"Timings of {profile.whose}")
