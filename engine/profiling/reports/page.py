"""One HTML page that needs no other file: the graph, the plots and the table."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.memory import footprint
from atrous.engine.profiling.comparison import ProfileComparison
from atrous.engine.profiling.reports import plots
from atrous.engine.profiling.reports.table import Cell, ReportRow, rows_of
from atrous.engine.profiling.roofline import measure_roofline
from atrous.engine.timings.profile import Profile
from atrous.schema.analysis.blocks import block_tree, find_blocks
from atrous.schema.analysis.summary import layer_title, total_macs
from atrous.schema.drawing.svg import to_svg
from atrous.schema.ir.graph import LayerId

_LOSING_CLASSES = 5
_COLUMNS = {
    "baseline_ms": ("Baseline ms", "{:.3f}"),
    "median_ms": ("Median ms", "{:.3f}"),
    "min_ms": ("Min ms", "{:.3f}"),
    "spread_ms": ("Spread ms", "{:.3f}"),
    "share": ("Share", "{:.1%}"),
    "macs": ("MACs", "{:,}"),
    "cycles": ("Cycles", "{:,}"),
    "ratio": ("Ratio", "{:.2f}"),
    "verdict": ("Verdict", ""),
    "guessed": ("Guessed", ""),
}


def html_page(
    result: Profile | ProfileComparison,
    title: str,
    accuracy: Evaluation | AccuracyChange | None = None,
) -> str:
    """A report as one HTML page."""
    profile, rows = result if isinstance(result, Profile) else result.after, rows_of(result)
    style, script, page = (
        (files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("css", "js", "html")
    )
    seconds = {layer_id: ms / 1e3 for layer_id, ms in profile.layer_ms.items() if ms}
    figures, sections = list(_figures(result)), list(_sections(result, profile, rows))
    if accuracy:
        scored = accuracy if isinstance(accuracy, Evaluation) else accuracy.after
        figures.append((scored.title, f"{scored.score:.1%}"))
        sections.insert(0, ("Accuracy", _accuracy(accuracy, scored)))
    return Template(page).substitute(
        title=escape(title),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        figures="".join(
            f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in figures
        ),
        whose=escape(profile.whose),
        warnings="".join(f'<p class="warning">{escape(each)}</p>' for each in result.warnings),
        graph=to_svg(profile.network, seconds),
        sections="\n".join(
            f"<section><h2>{heading}</h2>{body}</section>" for heading, body in sections
        ),
    )


def _figures(result: Profile | ProfileComparison) -> Iterator[tuple[str, str]]:
    profile = result if isinstance(result, Profile) else result.after
    memory = footprint(profile.network)
    if isinstance(result, ProfileComparison):
        yield "Verdict", str(result.difference)
        if result.before.time_ms is not None:
            yield "Baseline", f"{result.before.time_ms:.3f} ms"
    if profile.time_ms is not None:
        yield "Estimate" if profile.estimated else "Median", f"{profile.time_ms:.3f} ms"
    if profile.time_ms is not None and not profile.estimated:
        yield "Minimum", f"{profile.total.min_ms:.3f} ms"
        yield "Spread", f"{profile.total.spread_ms:.3f} ms"
        yield "Runs", f"{profile.total.runs:,}"
    for name, figure in profile.device_figures.items():
        yield name, f"{figure:,}"
    yield "Work", f"{total_macs(profile.network) / 1e6:,.1f} MMAC"
    yield "Peak activations", f"{memory.peak_bytes / 1e6:,.2f} MB"
    yield "Weights", f"{memory.weight_bytes / 1e6:,.2f} MB"


def _sections(
    result: Profile | ProfileComparison, profile: Profile, rows: Sequence[ReportRow]
) -> Iterator[tuple[str, str]]:
    network = profile.network
    if isinstance(result, ProfileComparison):
        yield "Changes", _changes(result)
    if profile.fallbacks:
        yield "Fallbacks", _fallbacks(profile)
    if rows:
        steps = [
            plots.Bar(row.median_ms, row.baseline_ms, row.positions, _tip(row)) for row in rows
        ]
        behind = ", with the baseline behind" * isinstance(result, ProfileComparison)
        yield f"Time by step{behind}", plots.bars(steps, "ms", "steps, in order")
        yield "Time by layer type", plots.by_type(profile.type_ms)
    if rows and find_blocks(network):
        yield "Time and peak activations by block", _blocks(profile)
    if (found := measure_roofline(profile)).points:
        yield "Roofline" if found.peaks else "Speed", plots.roofline_plot(network, found)
    live = [
        plots.Bar(size / 1e6, None, [position], f"{layer_title(network, each)}: {size:,} bytes")
        for position, (each, size) in enumerate(footprint(network).live.items())
    ]
    yield "Live activations", plots.bars(live, "MB", "layers, in order")
    if rows:
        yield "Steps", _table(rows)


def _tip(row: ReportRow) -> str:
    baseline = "" if row.baseline_ms is None else f" (baseline {row.baseline_ms:.3f})"
    return f"{row.layers or row.kernel}: {row.median_ms:.3f} ms{baseline}"


def _blocks(profile: Profile) -> str:
    """The tree of blocks as lists that open, down to the layers that take time."""
    network, whole = profile.network, profile.steps_ms or 1
    tree, live = block_tree(network), footprint(network).live

    def line(tag: str, title: str, layers: Sequence[LayerId]) -> str:
        ms = sum(profile.layer_ms.get(layer, 0.0) for layer in layers)
        peak = max(live.get(layer, 0) for layer in layers)
        figures = f"{ms:.3f} ms", f"{ms / whole:.1%}", f"{peak / 1e6:,.2f} MB"
        cells = "".join(f"<span>{each}</span>" for each in reversed(figures))
        mark = plots.marked(network.positions[layer] for layer in layers)
        return f"<{tag} {mark}>{cells}{escape(title)}</{tag}>"

    def level(layers: Iterable[LayerId], depth: int) -> Iterator[str]:
        seen = set()
        for layer in layers:
            path = tree.paths.get(layer, ())[depth:]
            if not path and profile.layer_ms.get(layer):
                yield line("p", layer_title(network, layer).partition(";")[0], [layer])
            elif path and path[0] not in seen:
                seen.add(path[0])
                block = tree.blocks[path[0]]
                yield f"<details>{line('summary', f'{block.title} ({block.kind})', block.layers)}"
                yield from level(block.layers, depth + 1)
                yield "</details>"

    return f'<div class="blocks">{"".join(level(network.positions, 0))}</div>'


def _changes(comparison: ProfileComparison) -> str:
    items = []
    for change in comparison.changes:
        network = (comparison.after if change.after else comparison.before).network
        if layer_id := change.after or change.before:
            mark = plots.marked([network.positions[layer_id]] if change.after else [])
            items.append(
                f"<li {mark}>{escape(f'{layer_title(network, layer_id)}: {change.text}')}</li>"
            )
    return f"<ul>{''.join(items)}</ul>" if items else "<p>No layer differs.</p>"


def _fallbacks(profile: Profile) -> str:
    network = profile.network
    items = (
        f"<li {plots.marked([network.positions[each.layer]])}>"
        f"{escape(f'{layer_title(network, each.layer)}: {profile.explain(each)}')}</li>"
        for each in profile.fallbacks
    )
    return f"<ul>{''.join(items)}</ul>"


def _accuracy(accuracy: Evaluation | AccuracyChange, scored: Evaluation) -> str:
    lines = [f"Over {scored.count:,} samples: {accuracy}"]
    if isinstance(accuracy, AccuracyChange):
        lines += (
            f"{each.name}: {each.before:.1%} to {each.after:.1%} over {each.samples:,} samples"
            for each in accuracy.classes[:_LOSING_CLASSES]
            if each.after < each.before
        )
    lines += (*(f"Assumed {each}" for each in scored.assumed), *scored.warnings)
    lines += [f"Skipped {len(scored.skipped):,} files"] if scored.skipped else []
    return f"<ul>{''.join(f'<li>{escape(each)}</li>' for each in lines)}</ul>"


def _table(rows: Sequence[ReportRow]) -> str:
    headers = ("Step", "Layers", "Types", "Kernel", *(_COLUMNS[key][0] for key in rows[0].figures))
    lines = [
        f"<tr {plots.marked(row.positions)}>{_cell(number, '{}')}"
        + "".join(_cell(text, "") for text in (row.layers, row.types, row.kernel))
        + "".join(_cell(value, _COLUMNS[key][1]) for key, value in row.figures.items())
        + "</tr>"
        for number, row in enumerate(rows, start=1)
    ]
    head = "".join(f"<th><button>{each}</button></th>" for each in headers)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"


def _cell(value: Cell, form: str) -> str:
    if isinstance(value, str):
        return f'<td title="{escape(value)}">{escape(value)}</td>'
    return f'<td data-number="{value}">{form.format(value)}</td>'
