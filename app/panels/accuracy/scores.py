"""The scores: the classes that lost most, and the samples that changed, before and after."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout

from atrous.app import units
from atrous.app.jobs import Job
from atrous.app.panels.accuracy.pictures import Gallery, Picture, draw_sample
from atrous.app.panels.panel import side_by_side
from atrous.app.panels.table import Column, Table
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import TensorView
from atrous.app.profiler import Profiler
from atrous.app.profiler.data import SHARED_FOLDER, Data
from atrous.app.profiler.scores import Score, Subject
from atrous.app.theme import theme
from atrous.app.widgets import Line, button, counted, sentence
from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.preprocessing import NORMALIZATIONS
from atrous.schema.errors import ModelError

_WITHOUT_SCORES = "Agreement shows how far an edit moves the outputs of any network."


class ClassRow(NamedTuple):
    """A class's score now, and before if there is a before."""

    name: str
    before: float | None
    after: float
    samples: int


class SampleRow(NamedTuple):
    """A sample's score and answer now, and before if there is a before."""

    name: str
    truth: str
    before: float | None
    after: float
    answer_before: str | None
    answer: str


def _ink(row: ClassRow | SampleRow) -> str | None:
    if row.before is None or units.percent(row.before) == units.percent(row.after):
        return None
    return theme().colours.worse if row.after < row.before else theme().colours.better


_SCORES: list[Column[ClassRow | SampleRow]] = [
    Column("Before", lambda row: row.before, "100.0%", units.percent),
    Column("Now", lambda row: row.after, "100.0%", units.percent, _ink),
]
_CLASSES: list[Column[ClassRow]] = [
    Column("Class", lambda row: _first_name(row.name), "x" * 9, stretches=True),
    Column("Samples", lambda row: row.samples, "000", str, optional=True),
]
_SAMPLE: Column[SampleRow] = Column("Sample", lambda row: row.name, "x" * 9, stretches=True)
_ANSWERS: list[Column[SampleRow]] = [
    Column("Label", lambda row: _first_name(row.truth), "x" * 8, stretches=True),
    Column("Before", lambda row: _first_name(row.answer_before), "x" * 8, stretches=True),
    Column("Now", lambda row: _first_name(row.answer), "x" * 8, ink=_ink, stretches=True),
]


def _first_name(label: str | None) -> str:
    return (label or "").partition(",")[0]


def verdict_ink(change: AccuracyChange) -> str:
    """The colour that a change in accuracy is written in."""
    colours = theme().colours
    return {"worse": colours.worse, "better": colours.better}.get(change.verdict, colours.muted)


def missing_data(data: Data) -> str:
    """Why there is no test folder to use, if there is none."""
    if data.scorer or data.failure:
        return data.failure
    if data.choice.folder:
        return "Reading the folder…"
    return "Drop a folder of test samples here, or choose one with Data in the toolbar."


class ScoresView(TensorView):
    """The view of the scores. They come from the profiler; its own work draws one sample."""

    title = "Scores"
    input_chosen = Signal(Path)

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler.document)
        self._profiler, self._data, self._scores = profiler, profiler.data, profiler.scores
        self.classes, self.samples = Table("Classes"), Table("Samples")
        self.gallery, self.notes = Gallery(), Line()
        self.notes.setContentsMargins(0, 0, 0, 2)
        self._subjects: dict[str, Subject] = {}
        self._listed: object = None
        self._rows: list[SampleRow] = []
        self._chosen: str | None = None
        self._summary = ""
        self._better: str | None = None
        self.adopt = button("Use It", "Use the normalization that scores higher", self._adopt)
        column, top = QVBoxLayout(), QHBoxLayout()
        top.setContentsMargins(6, 0, 6, 0)
        top.setSpacing(6)
        top.addWidget(self.adopt)
        top.addWidget(self.notes, 1)
        column.addLayout(top)
        column.addWidget(side_by_side([self.classes, self.samples, self.gallery], [3, 4, 5]), 1)
        column.setSpacing(0)
        self.row.addLayout(column)
        self.samples.chosen.connect(self._choose)
        self.samples.confirmed.connect(self._look_at)
        self.classes.setTextElideMode(Qt.TextElideMode.ElideRight)

    def missing(self, sides: Sides) -> str:
        return missing_data(self._data) or self._follow_scores(sides)

    def _follow_scores(self, sides: Sides) -> str:
        """Fill the tables, or return why there are no scores."""
        subjects = [Subject.of(side.network, side.config) for side in sides.both]
        self._subjects = dict(zip(("Before", "Now")[-len(subjects) :], subjects, strict=True))
        before, after = self._subjects.get("Before"), subjects[-1]
        if not self._profiler.busy:  # the time comes first
            self._scores.want(panel=(before, after))
        score = self._scores.of(after)
        if score.evaluation is None:
            failure = score.failure and f"{sentence(score.failure)}.\n{_WITHOUT_SCORES}"
            return failure or ("Cancelled." if self._scores.paused else "Measuring…")
        change = before and self._scores.change(before, after)
        if not change:
            self._subjects.pop("Before", None)
        if self._listed != (score, change, theme().colours):
            self._listed = score, change, theme().colours
            self._list(score.evaluation, change or None)
        self._sum_up(score, score.evaluation, change or None, before and self._scores.of(before))
        return ""

    def question(self) -> Hashable:
        return self._data.scorer, self._shown_name, len(self._subjects)

    def work(self, sides: Sides) -> Callable[[Job], list[Picture]]:
        scorer, name, subjects = self._data.scorer, self._shown_name, dict(self._subjects)
        found = self._scores.of(subjects["Now"]).evaluation
        assert scorer
        assert found

        def run(job: Job) -> list[Picture]:
            if name is None:
                return []
            workloads = {
                title: self._scores.workload(job, each, scorer.samples)
                for title, each in subjects.items()
            }
            try:
                labelled = not found.is_agreement
                return draw_sample(scorer, name, workloads, found.names, labelled=labelled)
            except ModelError:  # the file has gone since it was scored
                return []

        return run

    def present(self, answer: list[Picture]) -> str:
        self.gallery.show_pictures(answer)
        return self._summary

    def meanwhile(self, summary: str) -> str:
        return self._summary

    @property
    def _shown_name(self) -> str | None:
        names = [row.name for row in self._rows]
        return self._chosen if self._chosen in names else next(iter(names), None)

    def _list(self, found: Evaluation, change: AccuracyChange | None) -> None:
        if change:
            classes = [ClassRow(*each) for each in change.classes]
            rows = [
                SampleRow(new.name, new.truth, old.score, new.score, old.answer, new.answer)
                for old, new in change.changed
            ]
        else:
            weakest = sorted(found.classes.items(), key=lambda x: (x[1].score, -x[1].samples))
            classes = [ClassRow(found.names.name(key), None, *each) for key, each in weakest]
            worst = sorted(found.samples, key=lambda each: each.score)
            rows = [SampleRow(x.name, x.truth, None, x.score, None, x.answer) for x in worst]
        self._rows = rows
        cut = Qt.TextElideMode  # a label is known by its start, and a file by its end
        self.samples.setTextElideMode(cut.ElideRight if found.task == "classify" else cut.ElideLeft)
        figures: list[Column[Any]] = _ANSWERS if found.task == "classify" else [*_SCORES]

        def in_use(columns: list[Column[Any]]) -> list[Column[Any]]:
            return [each for each in columns if change or each.title != "Before"]

        self.classes.show_rows(
            in_use([*_CLASSES, *_SCORES]),
            classes,
            lambda at: units.tip(classes[at].name, [("Samples", str(classes[at].samples))]),
        )
        self.samples.show_rows(in_use([_SAMPLE, *figures]), rows, self._describe)
        shown = self._shown_name
        self.samples.highlight([at for at, row in enumerate(rows) if row.name == shown])

    def _sum_up(
        self, score: Score, found: Evaluation, change: AccuracyChange | None, before: Score | None
    ) -> None:
        first, *others = str(found).split(", ")
        low, high = map(units.percent, score.interval)
        count = (change.after if change else found).count
        over = counted(count, "sample")
        if score.tried < self._scores.total:
            over = f"{count:,} of {self._scores.total:,} samples"
        parts = [str(change) if change else f"{first} ({low} to {high})", over, *others]
        self._summary = " · ".join(parts) + "…" * self._scores.busy
        warnings = found.warnings + (
            [f"before: {before.failure}"] if before and before.failure else []
        )
        self._better = score.better_normalization or (before or score).better_normalization
        self.adopt.setVisible(bool(self._better))
        if self._better:
            name = NORMALIZATIONS[self._better].description
            warnings.insert(0, f"the normalization {name} scores far higher")
        if change and self._data.choice.shares_a_folder:
            warnings.append(SHARED_FOLDER)
        if found.skipped:
            warnings.append(f"skipped {len(found.skipped):,}: {next(iter(found.skipped.values()))}")
        notes = [f"⚠ {sentence(each)}." for each in warnings]
        if found.is_agreement:
            notes.append("The folder has no labels, so the model as it was opened stands in.")
        if found.assumed:
            notes.append(f"Assumed {'; '.join(found.assumed)}.")
        self.notes.setText("\n".join(notes))
        self.notes.setVisible(bool(notes))

    def _adopt(self) -> None:
        self._data.choose(replace(self._data.choice, normalization=self._better))

    def _describe(self, number: int) -> str:
        row = self._rows[number]
        answers = [("Label", row.truth), ("Before", row.answer_before), ("Now", row.answer)]
        return units.tip(row.name, [(title, text) for title, text in answers if text])

    def _choose(self, numbers: list[int]) -> None:
        if numbers:
            self._chosen = self._rows[numbers[-1]].name
            self.changed.emit()

    def _look_at(self, number: int) -> None:
        if scorer := self._data.scorer:
            self.input_chosen.emit(scorer.samples.folder / self._rows[number].name)
