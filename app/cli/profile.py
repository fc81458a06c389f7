"""``atrous profile``: time each layer."""

import argparse
from pathlib import Path

from atrous.app.cli import measurement, options
from atrous.app.cli.output import print_json, print_line, print_notes, print_table, progress_bar
from atrous.app.cli.records import Record, profile_record
from atrous.engine import footprint, profiling
from atrous.engine.profiling import Limits, Profile, import_profile, write_report
from atrous.schema import find_blocks, format_shape, naming, total_macs

EXAMPLES = """
  atrous profile model.tflite
  atrous profile model.onnx --threads 1 --input-shape 1,3,320,320 --report profile.html
  atrous profile model.tflite --backend ethos-u --device u55-128 --max-memory 256KiB
  atrous profile model.armnn --import board.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    measurement.add_arguments(parser)
    measurement.add_report(parser)
    parser.add_argument(
        "--by", choices=("layer", "block"), default="layer", help="what to list the times of"
    )
    parser.add_argument(
        "--import",
        dest="imported",
        type=Path,
        metavar="PROFILE",
        help="show a profile made by Arm NN, LiteRT or ONNX Runtime instead of measuring",
    )
    budget = parser.add_argument_group("the device's budget, past which the exit status is 1")
    budget.add_argument("--max-time", metavar="TIME", help="of a run, as in 3ms")
    budget.add_argument("--max-memory", metavar="SIZE", help="RAM, as in 256KiB")
    budget.add_argument("--max-size", metavar="SIZE", help="flash, as in 4MB")


def run(arguments: argparse.Namespace) -> int:
    limits = Limits.parse(arguments.max_time, arguments.max_memory, arguments.max_size)
    with progress_bar() as progress:
        if arguments.imported:
            network = measurement.read_network(arguments.model, arguments)
            profile = import_profile(network, arguments.imported)
        else:
            workload = measurement.open_workload(arguments.model, arguments)
            with naming(arguments.model):
                profile = profiling.profile(workload, measurement.budget(arguments), progress)
    exceeded = [str(each) for each in limits.check(profile) if not each.met and profile.runnable]
    by_block = arguments.by == "block"
    if arguments.json:
        record = profile_record(profile) | {"fits": limits.fits(profile), "exceeded": exceeded}
        print_json(record | ({"blocks": _block_records(profile)} if by_block else {}))
    else:
        (_print_blocks if by_block else _print_steps)(profile)
        _print_summary(profile)
    print_notes([*profile.warnings, *exceeded])
    if arguments.report:
        write_report(profile, arguments.report, arguments.model.name)
    if not profile.runnable:
        first = profile.fallbacks[0]
        with naming(arguments.model):
            raise profile.network.error(first.layer, profile.explain(first))
    return 1 if exceeded else 0


def _block_records(profile: Profile) -> list[Record]:
    return [
        {
            "name": block.name,
            "kind": block.kind,
            "parent": block.parent,
            "median_ms": profile.block_ms[block.name] if profile.steps else None,
        }
        for block in find_blocks(profile.network)
    ]


def _print_blocks(profile: Profile) -> None:
    if not profile.steps:
        return
    network, whole = profile.network, profile.steps_ms or 1
    blocks = find_blocks(network)
    rows = [
        (
            "  " * block.depth + block.title,
            block.kind,
            f"{network.positions[block.layers[0]]}-{network.positions[block.layers[-1]]}",
            profile.block_ms[block.name],
        )
        for block in blocks
    ]
    inside = sum(profile.block_ms[block.name] for block in blocks if block.parent is None)
    rows.append(("(in no block)", "", "", max(profile.steps_ms - inside, 0.0)))
    figures = ("Median ms", "Share")
    cells = [(*texts, f"{ms:.3f}", f"{ms / whole:.1%}") for *texts, ms in rows]
    print_table(("Block", "Kind", "@", *figures), cells, figures)
    print_line()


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
            f"{step.timing.min_ms:.3f}" if step.cycles is None else f"{step.cycles:,}",
            f"{step.timing.median_ms / whole:.1%}",
            f"{profile.macs(step) / 1e6:,.2f}" if profile.macs(step) else "",
        )
        for step in profile.steps
    ]
    figures = ("Median ms", "Min ms" if profile.cycles is None else "Cycles", "Share", "MMAC")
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
    measurement.print_fallbacks(profile)
    print_line(f"Inputs: {', '.join(format_shape(each.shape or ()) for each in network.inputs)}")
    memory = footprint(network)
    print_line(
        f"Memory: {memory.peak_bytes / 1e6:,.2f} MB of activations at the peak, "
        f"{memory.weight_bytes / 1e6:,.2f} MB of weights"
    )
    held = [f"@{measurement.positions(network, [each])}" for each in memory.held_at_peak]
    print_line(f"Held at the peak: the outputs of {measurement.some(held, 8)}")
    print_line(f"Total: {measurement.describe(profile)}")
    steps = f"; the steps add up to {profile.steps_ms:.3f} ms" if profile.steps else ""
    print_line(f"Work: {total_macs(network) / 1e6:,.2f} MMAC{steps}")
    print_line(f"Timings of {profile.whose}")
