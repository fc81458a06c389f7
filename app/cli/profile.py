"""``atrous profile``: time each layer."""

import argparse
from pathlib import Path

from atrous.app.cli import measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.app.cli.records import profile_record
from atrous.engine import footprint, profiling
from atrous.engine.profiling import Profile, import_profile, write_report
from atrous.schema import format_shape, total_macs

EXAMPLES = """
  atrous profile model.tflite
  atrous profile model.onnx --threads 1 --input-shape 1,3,320,320 --report profile.html
  atrous profile model.armnn --import board.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    measurement.add_arguments(parser)
    measurement.add_report(parser)
    parser.add_argument(
        "--import",
        dest="imported",
        type=Path,
        metavar="PROFILE",
        help="show a profile made by Arm NN, LiteRT or ONNX Runtime instead of measuring",
    )


def run(arguments: argparse.Namespace) -> int:
    with progress_bar() as progress:
        if arguments.imported:
            network = measurement.read_network(arguments.model, arguments.input_shape)
            profile = import_profile(network, arguments.imported)
        else:
            workload = measurement.open_workload(arguments.model, arguments)
            profile = profiling.profile(workload, measurement.budget(arguments), progress)
    if arguments.json:
        print_json(profile_record(profile))
    else:
        _print_steps(profile)
        _print_summary(profile)
    print_notes(profile.warnings)
    if arguments.report:
        write_report(profile, arguments.report, arguments.model.name)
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
        names = [measurement.title(network, each) for each in removed]
        why = (
            "Without a kernel in the profile" if profile.imported_from else "Removed from the plan"
        )
        print_line(f"{why}: {measurement.some(names, 3)}")
    print_line(f"Inputs: {', '.join(format_shape(each.shape or ()) for each in network.inputs)}")
    memory = footprint(network)
    print_line(
        f"Memory: {memory.peak_bytes / 1e6:,.2f} MB of activations at the peak, "
        f"{memory.weight_bytes / 1e6:,.2f} MB of weights"
    )
    print_line(f"Total: {measurement.describe(profile.total)}")
    steps = f"; the steps add up to {profile.steps_ms:.3f} ms" if profile.steps else ""
    print_line(f"Work: {total_macs(network) / 1e6:,.2f} MMAC{steps}")
    print_line(f"Timings of {profile.whose}")
