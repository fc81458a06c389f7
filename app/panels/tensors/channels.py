"""The selected layer's tensor: its channels as pictures, and its histogram."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from PIL import ImageColor
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSpinBox

from atrous.app import units
from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.panels.panel import side_by_side
from atrous.app.panels.plots import Plot
from atrous.app.panels.tensors.images import ArrayImage
from atrous.app.panels.tensors.sides import Sides
from atrous.app.panels.tensors.view import TensorView
from atrous.app.theme import theme
from atrous.app.widgets import short_name
from atrous.engine.accuracy.drift import comparable_ports, deviation
from atrous.engine.accuracy.tensors import as_channels, capture, saturation, tensor_info
from atrous.schema.analysis.matching import match_layers
from atrous.schema.ir.graph import Port
from atrous.schema.layers.boundary import Constant
from atrous.schema.tensors import Array, TensorInfo

_BINS = 64
_LARGEST_SIDE = 900  # of a mosaic, in pixels; larger channels are thinned
_MOST_TILES = 4096


@dataclass(frozen=True, eq=False)
class Captured:
    """One side's value of the selected tensor."""

    title: str
    info: TensorInfo
    planes: Array  # real values, as [channels, height, width]
    saturated: float | None
    counts: Array

    @property
    def saturation(self) -> list[str]:
        return [] if self.saturated is None else [f"{units.percent(self.saturated)} saturated"]

    @property
    def caption(self) -> str:
        return " · ".join(filter(None, [self.title, str(self.info), *self.saturation]))


@dataclass(frozen=True, eq=False)
class ChannelsAnswer:
    """What the Channels view shows."""

    name: str
    sides: list[Captured]
    edges: Array  # of the histogram's bins, which both sides share
    span: tuple[float, float]  # the values at the ends of the colour scale
    figures: str
    drift: str  # empty if there is none to give


class ChannelsView(TensorView):
    """The view of a tensor's channels and histogram."""

    title = "Layer"

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.answer: ChannelsAnswer | None = None
        self.pictures = [ArrayImage(), ArrayImage()]
        self.histogram = Plot("Histogram")
        self.row.addWidget(side_by_side([*self.pictures, self.histogram], [3, 3, 2]))
        self.channel = QSpinBox(minimum=-1, maximum=-1, prefix="Channel ")
        self.channel.setSpecialValueText("All channels")
        self.channel.setToolTip("The channel to show; a click on the picture chooses one too")
        self.channel.valueChanged.connect(self._draw_pictures)
        self.controls = [self.channel]
        self._drawn_for = 1.0  # the shape of the room that the mosaics were made for
        self._tiles: dict[ArrayImage, Callable[[int, int], tuple[int, int, int]]] = {}
        for picture in self.pictures:
            picture.clicked.connect(self._toggle_channel)

    def question(self) -> Port | None:
        layer = self.document.current
        return layer.input(0) if layer and not layer.outputs else self.document.selected_port

    def missing(self, sides: Sides) -> str:
        return (
            ""
            if self.question()
            else "Select a layer or an edge to see its channels and histogram."
        )

    def work(self, sides: Sides) -> Callable[[Job], ChannelsAnswer]:
        port = self.question()
        assert port
        return functools.partial(_capture_both, sides, port)

    def present(self, answer: ChannelsAnswer) -> str:
        self.answer, now = answer, answer.sides[-1]
        self.pictures[0].setVisible(len(answer.sides) == 2)
        self.channel.setMaximum(len(now.planes) - 1)
        self._draw_pictures()
        self._draw_histogram(answer)
        return " · ".join(
            filter(None, [answer.drift, *now.saturation, answer.figures, answer.name])
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        if not 0.8 < self._room / self._drawn_for < 1.25:
            self._draw_pictures()

    @property
    def _room(self) -> float:
        """The width over the height that a mosaic has."""
        return max(self.width() * 0.35, 1) / max(self.height() - 20, 1)

    def _draw_pictures(self) -> None:
        self._drawn_for = self._room
        if answer := self.answer:
            for side, picture in zip(answer.sides[::-1], self.pictures[::-1], strict=False):
                self._draw_mosaic(picture, side, answer.span)

    def _draw_mosaic(self, picture: ArrayImage, side: Captured, span: tuple[float, float]) -> None:
        first = max(self.channel.value(), 0)
        planes = side.planes[first : first + (1 if self.channel.value() >= 0 else _MOST_TILES)]
        pixels, locate = _mosaic(planes, span, self._room)

        def place(row: int, column: int) -> tuple[int, int, int]:
            tile, y, x = locate(row, column)
            return first + tile, y, x

        def describe(row: int, column: int) -> str:
            channel, y, x = place(row, column)
            value = f"{side.planes[channel, y, x]:.6g}"
            return units.tip(f"Channel {channel}", [("At", f"{y}, {x}"), ("Value", value)])

        self._tiles[picture] = place
        picture.show_pixels(side.caption, pixels, describe)

    def _toggle_channel(self, row: int, column: int) -> None:
        picture = self.sender()
        assert isinstance(picture, ArrayImage)
        is_one = self.channel.value() >= 0
        self.channel.setValue(-1 if is_one else self._tiles[picture](row, column)[0])

    def _draw_histogram(self, answer: ChannelsAnswer) -> None:
        plot, colours, edges = self.histogram, theme().colours, answer.edges

        def describe(at: int) -> str:
            counts = [(side.title or "Values", f"{side.counts[at]:,}") for side in answer.sides]
            return units.tip(f"{edges[at]:.4g} to {edges[at + 1]:.4g}", counts)

        plot.start(_BINS, describe, "values")
        # On a logarithmic scale, since a ReLU's zeros would flatten everything else.
        heights = [np.log10(side.counts.clip(0.1)) + 0.3 for side in answer.sides]
        if len(heights) == 2:
            plot.add_bars(heights[0].clip(0), colours.baseline, 1.0)
        plot.add_bars(heights[-1].clip(0), colours.accent, 0.6 if len(heights) == 2 else 0.9)
        top = max(each.max() for each in heights)
        powers = range(0, int(top) + 1, 1 + int(top) // 4)
        plot.plotItem.getAxis("left").setTicks([[(x + 0.3, f"{10**x:,}") for x in powers], []])
        plot.name_columns([(at, f"{(edges[at] + edges[at + 1]) / 2:.3g}") for at in (6, 32, 57)])
        plot.frame(max(top, 1))


def _capture_both(sides: Sides, port: Port, job: Job) -> ChannelsAnswer:
    workloads, titles = sides.workloads(job), [side.title for side in sides.both]
    network, ports = workloads[-1].network, [port]
    if len(workloads) == 2:
        old = workloads[0].network
        match = match_layers(old, network).get(port.layer)
        if match is not None and port.output < len(old[match].outputs):
            ports.insert(0, Port(match, port.output))
    workloads, titles = workloads[-len(ports) :], titles if len(ports) == 2 else [""]
    job(0, 0, "Running")
    found = []
    for workload, each in zip(workloads, ports, strict=True):
        op = workload.network[each.layer].op
        stored = op.value if isinstance(op, Constant) else capture(workload, [each])[each]
        found.append((workload.network, each, stored))
    planes = [as_channels(*each) for each in found]
    finite = [each[np.isfinite(each)] for each in planes]
    together = np.concatenate(finite).astype(np.float64) if any(map(len, finite)) else np.zeros(1)
    low, high = float(together.min()), float(together.max())
    edges = np.linspace(low, max(high, low + max(abs(low), 1) * 1e-3), _BINS + 1)
    captured = []
    for title, (owner, each, stored), real, values in zip(
        titles, found, planes, finite, strict=True
    ):
        info, counts = tensor_info(owner, each), np.histogram(values, edges)[0]
        captured.append(Captured(title, info, real, saturation(info, stored), counts))
    darkest, brightest = np.percentile(together[:: 1 + len(together) // 200_000], (0.5, 99.5))
    span = (float(darkest), float(brightest)) if brightest > darkest else (edges[0], edges[-1])
    drift = ""
    if len(found) == 2:
        if comparable_ports(*found[0][:2], *found[1][:2]) != tuple(ports):
            drift = "its range clamps already, so its activation has the drift"
        elif apart := deviation(*found[0], *found[1]):
            drift = f"drift {apart}"
    name = short_name(network[port.layer])
    return ChannelsAnswer(name, captured, edges, span, _figures(finite[-1], planes[-1].size), drift)


def _figures(finite: Array, count: int) -> str:
    if not finite.size:
        return "no finite values"
    broken = f", {count - finite.size:,} not finite" if finite.size < count else ""
    mean = finite.mean(dtype=np.float64)
    return f"{finite.min():.3g} to {finite.max():.3g}, mean {mean:.3g}{broken}"


def _mosaic(
    planes: Array, span: tuple[float, float], shape: float
) -> tuple[Array, Callable[[int, int], tuple[int, int, int]]]:
    """The planes side by side, about ``shape`` times as wide as high, and a way back to them."""
    if not planes.size:
        return np.zeros((0, 0, 3), np.uint8), lambda row, column: (0, 0, 0)
    count, height, width = planes.shape
    across = min(count, max(1, round(math.sqrt(count * shape * height / width))))
    down = -(-count // across)
    thin = max(1, -(-max(across * width, down * height) // _LARGEST_SIDE))
    shown = np.nan_to_num(planes[:, ::thin, ::thin]).clip(*span).astype(np.float64)
    gap = int(count > 1 and min(shown.shape[1:]) > 2)
    tall, wide = shown.shape[1] + gap, shown.shape[2] + gap
    levels = np.full((across * down, tall, wide), 256, np.int16)
    levels[:count, : tall - gap, : wide - gap] = (shown - span[0]) * (255 / (span[1] - span[0]))
    grid = levels.reshape(down, across, tall, wide).swapaxes(1, 2).reshape(down * tall, -1)
    inks = np.vstack([_viridis(), ImageColor.getrgb(theme().colours.base)]).astype(np.uint8)

    def locate(row: int, column: int) -> tuple[int, int, int]:
        tile = min(row // tall * across + column // wide, count - 1)
        return tile, min(row % tall * thin, height - 1), min(column % wide * thin, width - 1)

    return inks[grid], locate


@functools.cache
def _viridis() -> Array:
    table: Array = pg.colormap.get("viridis").getLookupTable(nPts=256, alpha=False)
    return table
