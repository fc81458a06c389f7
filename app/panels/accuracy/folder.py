"""Agreement with the reference over the test folder, which needs no labels."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Signal

from atrous.app import units
from atrous.app.jobs import Job
from atrous.app.panels.accuracy.scores import missing_data
from atrous.app.panels.panel import side_by_side
from atrous.app.panels.plots import Plot
from atrous.app.panels.table import Column, Table
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import NOTHING_TO_COMPARE, TensorView
from atrous.app.profiler import Profiler
from atrous.app.profiler.feed import Feed
from atrous.app.theme import theme
from atrous.app.widgets import counted, short_name
from atrous.engine.accuracy.agreement import Agreement, FileAgreement, Saturated, measure_agreement


class Clipped(NamedTuple):
    """A tensor's share of saturated values."""

    title: str
    shares: Saturated


@dataclass(frozen=True, eq=False)
class FolderAnswer:
    """What the Folder view shows."""

    folder: Path
    agreement: Agreement
    clipped: list[Clipped]  # the layers whose saturation grew most come first


_FILES: list[Column[FileAgreement]] = [
    Column("Input", lambda file: file.name, "x" * 14, stretches=True),
    Column("Agrees", lambda file: file.share, "100.0%", units.percent),
    Column("Drift", lambda file: file.drift and file.drift.relative, "100.0%", units.percent),
]
_LAYERS: list[Column[Clipped]] = [
    Column("Layer", lambda layer: layer.title, "x" * 12, stretches=True),
    Column("Saturated", lambda layer: layer.shares.after, "100.0%", units.percent),
    Column("Before", lambda layer: layer.shares.before, "100.0%", units.percent),
]


class FolderView(TensorView):
    """The view of agreement over a folder."""

    title = "Agreement"
    input_chosen = Signal(Path)

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler.document)
        self._data, self._scores = profiler.data, profiler.scores
        self.answer: FolderAnswer | None = None
        self.plot = Plot("Drift of each input")
        self.files, self.layers = Table("Inputs"), Table("Saturated layers")
        self.row.addWidget(side_by_side([self.plot, self.files, self.layers], [1, 1, 1]))
        self.plot.clicked.connect(self._look_at)
        self.files.confirmed.connect(self._look_at)
        self.layers.chosen.connect(self._select)

    def question(self) -> Hashable:
        return self._data.scorer, self._scores.limit

    def missing(self, sides: Sides) -> str:
        alone = "" if sides.before else NOTHING_TO_COMPARE.format("how often the two agree")
        return missing_data(self._data) or alone

    def work(self, sides: Sides) -> Callable[[Job], FolderAnswer]:
        assert self._data.scorer
        samples, limit = self._data.scorer.samples, self._scores.limit

        def run(job: Job) -> FolderAnswer:
            before, after = replace(sides, feed=Feed()).workloads(job)
            part = samples.only(sorted(samples.split(limit)[0].names))
            found = measure_agreement(before, after, part, progress=job)
            grown = sorted(found.saturated, key=lambda each: (each.before or 0) - each.after)
            clipped = [Clipped(short_name(after.network[each.port.layer]), each) for each in grown]
            return FolderAnswer(samples.folder, found, clipped)

        return run

    def present(self, answer: FolderAnswer) -> str:
        self.answer, found = answer, answer.agreement
        self.files.show_rows(_FILES, found.files, self._describe)
        self.layers.show_rows(
            _LAYERS, answer.clipped, lambda at: units.tip(answer.clipped[at].title, [])
        )
        self.layers.setVisible(bool(answer.clipped))
        self.plot.setVisible(has_drift := any(file.drift for file in found.files))
        self._draw(found)
        parts = [f"over {counted(len(found.files), 'input')}"]
        if found.share is not None:
            parts[0] = f"{units.percent(found.share)} {found.measure} agreement {parts[0]}"
        if found.worst.drift:
            parts.append(f"worst drift {found.worst.drift}, on {found.worst.name}")
        if not has_drift:
            parts.append("the outputs' shapes differ")
        if found.skipped:
            parts.append(f"⚠ skipped {len(found.skipped)}: {found.skipped[0]}")
        return " · ".join(parts)

    def mark_selection(self) -> None:
        selected, clipped = set(self.document.selection), self.answer.clipped if self.answer else []
        self.layers.highlight(
            [at for at, x in enumerate(clipped) if x.shares.port.layer in selected]
        )

    def _draw(self, found: Agreement) -> None:
        colours, files = theme().colours, found.files
        heights = [min(100 * file.drift.relative, 1e6) if file.drift else 0.0 for file in files]
        inks = [colours.worse if file.share == 0 else colours.accent for file in files]
        self.plot.start(len(files), self._describe, "output drift, %")
        self.plot.add_bars(heights, inks, 0.7)
        self.plot.name_columns([(at, x.name[:10]) for at, x in enumerate(files) if len(files) <= 4])
        self.plot.frame(max(heights))

    def _describe(self, number: int) -> str:
        assert self.answer
        file = self.answer.agreement.files[number]
        figures = [
            ("Agreement", "" if file.share is None else units.percent(file.share)),
            ("Drift", str(file.drift or "the outputs' shapes differ")),
        ]
        return units.tip(file.name, figures)

    def _look_at(self, number: int) -> None:
        assert self.answer
        self.input_chosen.emit(self.answer.folder / self.answer.agreement.files[number].name)

    def _select(self, numbers: list[int]) -> None:
        assert self.answer
        self.document.select(self.answer.clipped[at].shares.port.layer for at in numbers)
