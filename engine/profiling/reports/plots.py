"""The page's plots, as SVG. Their colours come from the page's style sheet."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from atrous.engine.profiling.roofline import Roofline
from atrous.schema.analysis.summary import layer_title
from atrous.schema.ir.network import Network

_WIDTH, _HEIGHT = 760, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 750, 12, 176
_TYPE_ROW = 20
_MOST_TYPES = 12


class Bar(NamedTuple):
    """One bar, with the layers that it stands for."""

    value: float
    behind: float | None
    positions: Sequence[int]
    tip: str


def marked(positions: Iterable[int]) -> str:
    """The attribute by which a click selects the same layers everywhere on the page."""
    return f'data-position="{" ".join(map(str, positions))}"'


def bars(series: Sequence[Bar], unit: str, along: str) -> str:
    """A bar chart."""
    tallest = max((max(bar.value, bar.behind or 0) for bar in series), default=0) or 1
    tick = _round_step(tallest / 4)
    ticks = math.ceil(tallest / tick)
    scale, pitch = (_BOTTOM - _TOP) / (ticks * tick), (_RIGHT - _LEFT) / max(len(series), 1)
    parts = [_level(_BOTTOM - each * tick * scale, each * tick) for each in range(ticks + 1)]

    def rectangle(kind: str, index: int, share: float, value: float) -> str:
        left, height = _LEFT + (index + (1 - share) / 2) * pitch, value * scale
        return (
            f'<rect class="{kind}" x="{left:.2f}" y="{_BOTTOM - height:.2f}" '
            f'width="{share * pitch:.2f}" height="{height:.2f}"/>'
        )

    for index, bar in enumerate(series):
        behind = "" if bar.behind is None else rectangle("behind", index, 0.92, bar.behind)
        parts.append(
            f"<g {marked(bar.positions)}><title>{escape(bar.tip)}</title>"
            f"{rectangle('reach', index, 1, ticks * tick)}{behind}"
            f"{rectangle('value', index, 0.55 if behind else 0.8, bar.value)}</g>"
        )
    return _figure([*parts, *_axis_titles(along, unit)])


def by_type(times: Mapping[str, float]) -> str:
    """A chart of the time by layer type."""
    shown = list(times.items())[:_MOST_TYPES]
    longest, whole = max(times.values(), default=0) or 1, sum(times.values()) or 1
    parts = []
    for index, (name, milliseconds) in enumerate(shown):
        y, length = index * _TYPE_ROW, 440 * milliseconds / longest
        parts.append(
            f'<text x="180" y="{y + 14}" text-anchor="end">{escape(name[:28])}</text>'
            f'<rect class="value" x="188" y="{y + 3}" width="{length:.1f}" height="14"/>'
            f'<text x="{194 + length:.1f}" y="{y + 14}">'
            f"{milliseconds:.3f} ms, {milliseconds / whole:.0%}</text>"
        )
    return _figure(parts, len(shown) * _TYPE_ROW)


def roofline_plot(network: Network, roofline: Roofline) -> str:
    """A roofline plot, on logarithmic axes."""
    peaks, points = roofline.peaks, roofline.points
    kinds = {point.quantized for point in points}
    roofs = [
        peaks.int8_macs_per_second if each else peaks.macs_per_second for each in kinds if peaks
    ]
    ridges = [roof / peaks.bytes_per_second for roof in roofs if peaks]
    across = _decades([*(point.macs_per_byte for point in points), *ridges])
    up = _decades([*(point.macs_per_second for point in points), *roofs])

    def x(intensity: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log10(intensity) - across[0]) / (len(across) - 1)

    def y(speed: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(speed) - up[0]) / (len(up) - 1)

    parts = [_level(y(10**each), 10 ** (each - 9)) for each in up]
    parts += (
        f'<text x="{x(10**each):.1f}" y="{_BOTTOM + 14}" text-anchor="middle">{10**each:g}</text>'
        for each in across
    )
    for roof, ridge in zip(roofs, ridges, strict=True):
        start = max(10 ** across[0], 10 ** up[0] * ridge / roof)
        slope = f"M{x(start):.1f},{y(start * roof / ridge):.1f}L{x(ridge):.1f},{y(roof):.1f}"
        parts.append(f'<path class="roof" d="{slope}H{_RIGHT}"/>')
    for point in points:
        layers = [each for each in point.step.layers if each in network.positions]
        names = " + ".join(layer_title(network, each) for each in layers)
        parts.append(
            f"<g {marked(network.positions[each] for each in layers)}>"
            f"<title>{escape(names)}: {point.macs_per_second / 1e9:.1f} GMAC/s</title>"
            f'<circle class="value" cx="{x(point.macs_per_byte):.1f}" '
            f'cy="{y(point.macs_per_second):.1f}" r="4"/></g>'
        )
    return _figure([*parts, *_axis_titles("MACs per byte", "GMAC/s")])


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)


def _round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * each for each in (1, 2, 5, 10) if power * each >= rough)


def _level(y: float, value: float) -> str:
    return (
        f'<path class="grid" d="M{_LEFT},{y:.1f}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{value:g}</text>'
    )


def _axis_titles(across: str, up: str) -> Iterator[str]:
    yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{across}</text>'
    upright = f"translate(11,{_BOTTOM / 2})rotate(-90)"
    yield f'<text transform="{upright}" text-anchor="middle">{up}</text>'


def _figure(parts: Iterable[str], height: int = _HEIGHT) -> str:
    return f'<svg class="plot" viewBox="0 0 {_WIDTH} {height}">{"".join(parts)}</svg>'
