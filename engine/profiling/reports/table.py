"""A row for each step, and those rows as CSV."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.profiling.comparison import ProfileComparison
from atrous.engine.timings.profile import Profile
from atrous.schema.analysis.summary import layer_title
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

Cell = str | int | float
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class ReportRow:
    """The cells of one step."""

    positions: tuple[int, ...]  # in the later network
    layers: str
    types: str
    kernel: str
    median_ms: float
    baseline_ms: float | None
    figures: dict[str, Cell]  # the remaining columns, by their headers


def rows_of(result: Profile | ProfileComparison) -> list[ReportRow]:
    """A row for each step."""
    if isinstance(result, Profile):
        whole = result.steps_ms or 1
        return [
            ReportRow(
                *_describe(result.network, step.layers),
                step.kernel,
                step.timing.median_ms,
                None,
                {
                    "median_ms": step.timing.median_ms,
                    "min_ms": step.timing.min_ms,
                    "spread_ms": step.timing.spread_ms,
                    "share": step.timing.median_ms / whole,
                    "macs": result.macs(step),
                    **({} if step.cycles is None else {"cycles": step.cycles}),
                    **(
                        {"guessed": "yes" if step.guessed else "no"} if result.imported_from else {}
                    ),
                },
            )
            for step in result.steps
        ]
    return [
        ReportRow(
            _describe(result.after.network, row.after)[0],
            *_describe(
                (result.after if row.after else result.before).network, row.after or row.before
            )[1:],
            row.kernel,
            row.after_ms,
            row.before_ms,
            {
                "baseline_ms": row.before_ms,
                "median_ms": row.after_ms,
                "ratio": row.difference.ratio if row.change else "",
                "verdict": str(row.difference.verdict),
            },
        )
        for row in result.rows
    ]


def _describe(network: Network, layers: Sequence[LayerId]) -> tuple[tuple[int, ...], str, str]:
    return (
        tuple(network.positions[each] for each in layers if each in network.positions),
        " + ".join(layer_title(network, each) for each in layers),
        " + ".join(network[each].op.type_name for each in layers),
    )


def csv_table(
    result: Profile | ProfileComparison, accuracy: Evaluation | AccuracyChange | None = None
) -> str:
    """A report as CSV. The whole network's accuracy stands in each row."""
    rows, text = rows_of(result), io.StringIO()
    if not rows:  # a runtime that gives only a total
        profile = result if isinstance(result, Profile) else result.after
        before = {} if isinstance(result, Profile) else {"baseline_ms": result.before.time_ms}
        sizes = {"memory_bytes": profile.memory_bytes, "flash_bytes": profile.flash_bytes}
        given = {**before, "median_ms": profile.time_ms, **sizes}
        figures: dict[str, Cell] = {key: each for key, each in given.items() if each is not None}
        rows = [
            ReportRow(
                (), "(whole run)", "", profile.backend, profile.total.median_ms, None, figures
            )
        ]
    scores = accuracy.metrics if isinstance(accuracy, Evaluation) else {}
    if isinstance(accuracy, AccuracyChange):
        scores = {f"baseline_{key}": value for key, value in accuracy.before.metrics.items()}
        scores |= accuracy.after.metrics
    writer = csv.writer(text)
    writer.writerow(["layers", "positions", "types", "kernel", *rows[0].figures, *scores])
    for row in rows:
        positions = " ".join(map(str, row.positions))
        cells = (row.layers, positions, row.types, row.kernel, *row.figures.values())
        writer.writerow(map(_inert, (*cells, *scores.values())))
    return text.getvalue()


def _inert(cell: Cell) -> Cell:
    """A cell that a spreadsheet will not run as a formula: an apostrophe goes before it."""
    if isinstance(cell, float):
        return round(cell, 6)
    if isinstance(cell, str) and (cell[:1].isspace() or cell.startswith(_FORMULA_STARTS)):
        return f"'{cell}"
    return cell
