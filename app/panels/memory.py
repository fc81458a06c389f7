"""The activations alive along the run, their peak, and the weights."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from atrous.app import units
from atrous.app.graph.colourings import weight_bytes_of
from atrous.app.inspector.fixes import with_brief_names
from atrous.app.panels.block_level import BlockLevel, Part
from atrous.app.panels.panel import Panel, side_by_side
from atrous.app.panels.plots import Plot, select_by_click
from atrous.app.panels.table import Column, Table
from atrous.app.profiler import Profiler
from atrous.app.theme import mix, theme
from atrous.app.widgets import Chooser, short_name
from atrous.engine.memory import Footprint, footprint
from atrous.schema.analysis.blocks import Block
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


class MemoryRow(NamedTuple):
    """The memory in use while one layer runs, or the most while a block does."""

    layers: tuple[LayerId, ...]
    position: int
    title: str
    live: int
    before: int | None
    output: int
    weights: int
    held: int  # of its output, at the peak
    block: Block | None = None


_COLUMNS: list[Column[MemoryRow]] = [
    Column("@", lambda row: row.position, "000", str),
    Column("Layer", lambda row: row.title, "x" * 18, stretches=True),
    Column("Live", lambda row: row.live, "0.00 MB", units.size),
    Column("Output", lambda row: row.output or None, "0.00 MB", units.size, optional=True),
    Column(
        "At peak",
        lambda row: row.held or None,
        "0.00 MB",
        units.size,
        lambda _: theme().colours.worse,
    ),
    Column("Weights", lambda row: row.weights or None, "0.00 MB", units.size),
]


class MemoryPanel(Panel):
    """The plot and table of memory along the run."""

    title = "Memory"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler)
        self.rows: list[MemoryRow] = []
        self.grouping, self.level = (
            Chooser("A bar for each layer or block"),
            BlockLevel(self.document),
        )
        self.grouping.addItems(["By layer", "By block"])
        self.grouping.currentIndexChanged.connect(self.level.leave_all)
        self.level.changed.connect(self.invalidate)
        self.add_controls(self.grouping, self.level)
        self.level.hide()
        profiler.result_changed.connect(self.invalidate)
        profiler.limits_changed.connect(self.invalidate)

    def build(self) -> QWidget:
        self.plot, self.table = Plot("Live activations"), Table("Memory of each layer")
        self.plot.clicked.connect(self._click)
        self.table.chosen.connect(self._choose)
        self.table.confirmed.connect(self._enter)
        return side_by_side([self.plot, self.table], [1, 1])

    def refresh(self) -> None:
        profiler, network = self.profiler, self.document.network
        result = profiler.result if profiler.is_current else None
        if not all(problem.warning for problem in network.analysis.problems):
            reason = with_brief_names(network, profiler.obstacle)
            self.show_hint(f"Memory shows once every shape is known. Mend {reason}")
            return
        now, baseline = footprint(network), profiler.baseline
        if not now.peak_bytes:
            self.show_hint("Add layers to see the memory that their tensors need.")
            return
        old = footprint(baseline.network) if baseline and baseline.network is not network else None
        self.rows = _rows(network, now, old)
        if self.grouping.currentIndex():
            by_layer = {row.layers[0]: row for row in self.rows}
            self.rows = [_row_of(part, by_layer) for part in self.level.parts(network)]
        self.table.show_rows(_COLUMNS, self.rows, self._describe)
        self._draw(now, old)
        parts = [f"Peak {units.size(now.peak_bytes)}", f"weights {units.size(now.weight_bytes)}"]
        if old:
            parts[0] += f" (baseline {units.size(old.peak_bytes)})"
        if result and (planned := result.profile.activation_bytes):
            parts.append(f"the {result.profile.backend} plan holds {units.size(planned)}")
        if result and (needed := result.profile.memory_bytes):
            parts.append(f"{result.profile.backend} needs {units.size(needed)} of RAM")
        self.show_content(" · ".join([*parts, "as if each layer ran alone, with its activation"]))

    def mark_selection(self) -> None:
        selected = set(self.document.selection)
        marks = [at for at, row in enumerate(self.rows) if not selected.isdisjoint(row.layers)]
        self.plot.highlight(marks)
        self.table.highlight(marks)

    def _draw(self, now: Footprint, old: Footprint | None) -> None:
        rows, plot, colours = self.rows, self.plot, theme().colours
        scale, unit = (1e6, "MB") if now.peak_bytes >= 1e6 else (1e3, "kB")
        plot.start(len(rows), self._describe, unit)
        live = np.array([row.live for row in rows]) / scale
        key = {"Live activations": mix(colours.base, colours.accent, 0.6).name()}
        key["Held at the peak"] = mix(colours.base, colours.worse, 0.7).name()
        inks = [key["Held at the peak" if row.held else "Live activations"] for row in rows]
        plot.add_bars(live, inks, 0.8 if self.grouping.currentIndex() else 1.0)
        top, edges = live.max(), np.arange(len(rows) + 1) - 0.5
        if old:
            before = np.array([row.before for row in rows], float) / scale
            outline = np.repeat(edges, 2)[1:-1], np.repeat(before, 2)
            plot.addItem(pg.PlotCurveItem(*outline, pen=colours.muted, connect="finite"))
            top, key["Baseline"] = max(top, old.peak_bytes / scale), colours.muted
        peak = int(live.argmax())
        plot.add_points([peak], [live[peak]], colours.worse, "d", 9)
        anchor = (-0.08 if peak < len(rows) / 2 else 1.08, 0.8)
        plot.add_text(f"peak {units.size(rows[peak].live)}", peak, live[peak], anchor, colours.text)
        if 0 < (weights := now.weight_bytes / scale) <= 2 * top:  # else it would flatten the rest
            plot.add_level(weights, colours.series[1])
            key["Weights"] = colours.series[1]
            top = max(top, weights)
        if 0 < (limit := (self.profiler.limits.memory_bytes or 0) / scale) <= 2 * top:
            plot.add_level(limit, colours.error)
            key["Limit on RAM"], top = colours.error, max(top, limit)
        plot.add_key(key)
        plot.number_columns([row.position for row in rows])
        plot.frame(1.05 * top, keep_zoom=True)

    def _describe(self, number: int) -> str:
        row = self.rows[number]
        names = ("Live", "Live in the baseline", "Its output", "Its weights", "Held at the peak")
        sizes = (units.size(each) if each else "" for each in row[3:8])
        return units.tip(row.title, zip(names, sizes, strict=True))

    def _click(self, number: int) -> None:
        select_by_click(self.document, self.rows[number].layers)

    def _choose(self, numbers: list[int]) -> None:
        self.document.select(layer for number in numbers for layer in self.rows[number].layers)

    def _enter(self, number: int) -> None:
        self.level.enter(self.rows[number].block)


def _row_of(part: Part, by_layer: Mapping[LayerId, MemoryRow]) -> MemoryRow:
    rows = [by_layer[layer] for layer in part.layers]
    if part.block is None:
        return rows[0]
    return MemoryRow(
        part.layers,
        rows[0].position,
        part.title,
        max(row.live for row in rows),
        max((row.before for row in rows if row.before is not None), default=None),
        rows[-1].output,
        sum(row.weights for row in rows),
        sum(row.held for row in rows),
        part.block,
    )


def _rows(network: Network, now: Footprint, old: Footprint | None) -> list[MemoryRow]:
    return [
        MemoryRow(
            (layer,),
            position,
            short_name(network[layer]),
            live,
            old.live.get(layer) if old else None,
            sum(info.nbytes for info in map(network.info, network[layer].ports) if info),
            weight_bytes_of(network, layer),
            now.held_at_peak.get(layer, 0),
        )
        for position, (layer, live) in enumerate(now.live.items())
    ]
