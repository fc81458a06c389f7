"""What the network says about its input: top labels, a segmentation overlay or detection boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from atrous.app import units
from atrous.app.jobs import Job
from atrous.app.panels.panel import side_by_side
from atrous.app.panels.table import Column, Table
from atrous.app.panels.tensors.images import ArrayImage, class_colour, input_picture, overlay
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import TensorView
from atrous.app.profiler import Profiler
from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import output_deviations, output_port, worst
from atrous.engine.accuracy.labels import Labels, embedded_labels
from atrous.engine.accuracy.postprocess import (
    CONFIDENT,
    Box,
    Detections,
    Entry,
    Prediction,
    Segmentation,
    agreement,
    decode_outputs,
)
from atrous.engine.accuracy.tensors import tensor_info
from atrous.engine.workload import Workload
from atrous.schema.tensors import Array


@dataclass(frozen=True, eq=False)
class SideOutputs:
    """One side's answer, ready to be shown."""

    title: str
    prediction: Prediction | None
    pixels: Array
    outputs: list[tuple[str, str]]  # the name of each, and the range of its values


@dataclass(frozen=True, eq=False)
class OutputsAnswer:
    """What the Outputs view shows."""

    sides: list[SideOutputs]
    drift: Deviation | None
    feed_name: str
    is_random: bool
    assumed: list[str]


class OutputsView(TensorView):
    """The view of each side's prediction."""

    title = "Outputs"

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(profiler.document)
        self._profiler = profiler
        self.pictures = [ArrayImage(), ArrayImage()]
        self.tables = [Table("Outputs before"), Table("Outputs now")]
        parts = [self.pictures[0], self.tables[0], self.pictures[1], self.tables[1]]
        self.row.addWidget(side_by_side(parts, [5, 4, 5, 4]))

    def question(self) -> tuple[str, ...]:
        """The class names that scoring found in the test folder, if nothing else gives any."""
        profiler, document = self._profiler, self.document
        if not (profiler.data.labels or embedded_labels(document.network)):
            for network in (document.network, document.original):
                if found := profiler.scores.of(profiler.subject(network)).evaluation:
                    return found.names.lines if any(found.names.lines) else ()
        return ()

    def work(self, sides: Sides) -> Callable[[Job], OutputsAnswer]:
        names = self.question()
        labels = Labels("the test folder", (dict(enumerate(names)),)) if names else sides.labels

        def run(job: Job) -> OutputsAnswer:
            workloads = sides.workloads(job)
            job(0, 0, "Running")
            results = [workload.run() for workload in workloads]
            drift = None
            if sides.before:
                old, new = (workload.network for workload in workloads)
                drift = worst(output_deviations(old, results[0], new, results[1]))
            shown = [
                _side_outputs(side.title if sides.before else "", workload, outputs, labels)
                for side, workload, outputs in zip(sides.both, workloads, results, strict=True)
            ]
            assumed = ["the test folder's class names"] if names else []
            if sides.feed.path:
                sides.feed.arrays_for(sides.after.network, assumed.append)
            assumed += shown[-1].prediction.assumed if shown[-1].prediction else ()
            return OutputsAnswer(shown, drift, sides.feed.name, sides.feed.path is None, assumed)

        return run

    def present(self, answer: OutputsAnswer) -> str:
        paired = len(answer.sides) == 2
        self.pictures[0].setVisible(paired)
        self.tables[0].setVisible(paired)
        for side, picture, table in zip(
            answer.sides[::-1], self.pictures[::-1], self.tables[::-1], strict=False
        ):
            _show_picture(picture, side)
            _show_findings(table, side)
        return " · ".join(_summary(answer))


def _summary(answer: OutputsAnswer) -> list[str]:
    predictions, parts = [side.prediction for side in answer.sides], []
    if len(predictions) == 2:
        if predictions[0] and (share := agreement(*predictions)) is not None:
            parts.append(f"{units.percent(share)} {predictions[0].measure} agreement")
        parts.append(f"drift {answer.drift}" if answer.drift else "the outputs' shapes differ")
    parts += dict.fromkeys(f"⚠ {each.note}" for each in predictions if each and each.note)
    on = "on random values: drop an input here" if answer.is_random else f"on {answer.feed_name}"
    return [*parts, on, *(f"assumed {each}" for each in answer.assumed)]


def _side_outputs(
    title: str, workload: Workload, outputs: Sequence[Array], labels: Labels | None
) -> SideOutputs:
    network = workload.network
    prediction = decode_outputs(network, outputs, labels)
    pixels = input_picture(network, workload.inputs)
    if isinstance(prediction, Segmentation):
        pixels = overlay(pixels, prediction.classes)
    ranges = []
    for position, (layer, stored) in enumerate(zip(network.output_layers, outputs, strict=True)):
        info = tensor_info(network, output_port(network, position))
        real = info.to_real(stored)
        span = f", {real.min():.4g} to {real.max():.4g}" if real.size else ""
        ranges.append((layer.name or f"output {position}", f"{info}{span}"))
    return SideOutputs(title, prediction, pixels, ranges)


def _strong_boxes(prediction: Detections) -> list[Box]:
    return [box for box in prediction.boxes if box.score >= CONFIDENT]


def _show_picture(picture: ArrayImage, side: SideOutputs) -> None:
    prediction, (height, width) = side.prediction, side.pixels.shape[:2]

    def describe(row: int, column: int) -> str:
        if not isinstance(prediction, Segmentation):
            return ""
        classes = prediction.classes
        found = classes[row * len(classes) // height, column * classes.shape[1] // width]
        entry = next(each for each in prediction.entries if each.index == found)
        return units.tip(
            entry.label, [("Class", str(found)), ("Pixels", units.percent(entry.score))]
        )

    boxes = _strong_boxes(prediction) if isinstance(prediction, Detections) else ()
    picture.show_pixels(side.title, side.pixels, describe, boxes)


def _show_findings(table: Table, side: SideOutputs) -> None:
    prediction = side.prediction
    if prediction is None:
        plain: list[Column[tuple[str, str]]] = [
            Column("Output", lambda row: row[0], "x" * 10),
            Column("Values", lambda row: row[1], "x" * 12, stretches=True),
        ]
        table.show_rows(
            plain,
            side.outputs,
            lambda at: units.tip(side.outputs[at][0], [("", side.outputs[at][1])]),
        )
        return
    rows: Sequence[Box | Entry] = (
        prediction.boxes if isinstance(prediction, Detections) else prediction.entries
    )
    figure = "Pixels" if isinstance(prediction, Segmentation) else "Score"
    columns: list[Column[Box | Entry]] = [
        Column("Class", lambda row: row.label, "x" * 10, stretches=True),
        Column(figure, lambda row: row.score, "100.0%", units.percent),
    ]
    if isinstance(prediction, Segmentation | Detections):
        shift = isinstance(prediction, Detections)
        columns.insert(
            0, Column("", lambda _: "■", "■", ink=lambda x: class_colour(x.index + shift))
        )

    def describe(at: int) -> str:
        row = rows[at]
        return units.tip(row.label, [("Class", str(row.index)), (figure, units.percent(row.score))])

    table.show_rows(columns, rows, describe)
