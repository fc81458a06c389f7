"""A drawing as SVG, for a file or to go inside an HTML page."""

from collections.abc import Callable, Iterator, Mapping
from html import escape

from atrous.schema.drawing.captions import Caption, caption, one_line, shape_anchor, shape_text
from atrous.schema.drawing.colours import NEUTRAL, blend, family, heat
from atrous.schema.drawing.drawing import ARROW, NODE_HEIGHT, NODE_WIDTH, Box, Drawing, Point, Wire
from atrous.schema.drawing.layered import lay_out
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_MARGIN = 24
_PAPER, _INK, _FAINT, _WIRE = "#ffffff", "#1c2026", "#555d68", "#7d8590"
_LETTERS_IN_A_LINE = 37  # of the small type; an SVG cannot measure its text


def to_svg(
    network: Network,
    seconds: Mapping[LayerId, float] | None = None,
    *,
    drawing: Drawing | None = None,
    colours: Mapping[LayerId, str] | None = None,
    captions: Callable[[LayerId], Caption] | None = None,
) -> str:
    """Nodes take the given colours, else those of their times, else those of their types."""
    drawing = drawing or lay_out(network)
    seconds = seconds or {}
    slowest = max(seconds.values(), default=0.0) or 1.0
    if colours is None and seconds:
        colours = {node: heat(time / slowest) for node, time in seconds.items()}
    elif colours is None:
        colours = {node: family(network[node].op)[1] for node in drawing.diagram.nodes}
    left, top, right, bottom = drawing.bounds
    left, top = left - _MARGIN, top - _MARGIN
    width, height = right + _MARGIN - left, bottom + _MARGIN - top
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}" font-family="sans-serif" '
        f'font-size="10" fill="{_FAINT}">',
        f'<rect x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}" '
        f'fill="{_PAPER}"/>',
        *(_frame(name, box) for name, box in drawing.frames.items()),
        *map(_wire, drawing.wires),
    ]
    labelled = {shape_anchor(drawing, link): link.port for link in drawing.diagram.links}
    for anchor, port in labelled.items():
        text = escape(shape_text(network, port))
        parts.append(f'<text x="{anchor.x:.1f}" y="{anchor.y:.1f}">{text}</text>')
    for node in drawing.diagram.nodes:
        colour = colours.get(node, NEUTRAL)
        words = captions(node) if captions else caption(network, node, drawing.diagram)
        position, place = network.positions[node], drawing.places[node]
        parts += _node(words, position, place, colour, seconds.get(node), slowest)
    return "\n".join([*parts, "</svg>\n"])


def _at(*points: Point) -> str:
    return " ".join(f"{point.x:.1f},{point.y:.1f}" for point in points)


def _frame(name: str, box: Box) -> str:
    left, top, right, bottom = box
    return (
        f'<rect x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
        f'height="{bottom - top:.1f}" rx="7" fill="none" stroke="{NEUTRAL}"/>'
        f'<text x="{left + 9:.1f}" y="{top + 15:.1f}">{escape(one_line(name)[-22:])}</text>'
    )


def _wire(wire: Wire) -> str:
    curves = "".join(f"C{_at(*curve[1:])}" for curve in wire.curves())
    return (
        f'<path d="M{_at(wire.points[0])}{curves}" fill="none" stroke="{_WIRE}"/>'
        f'<path d="M{_at(wire.points[-1])}l-3.5,-{ARROW:g}h7z" fill="{_WIRE}"/>'
    )


def _node(
    words: Caption, position: int, place: Point, colour: str, time: float | None, slowest: float
) -> Iterator[str]:
    title, detail, name = (
        " + ".join(filter(None, [words.title, words.tag])),
        words.detail,
        words.name,
    )
    corner = _at(Point(place.x - NODE_WIDTH / 2, place.y))
    yield (
        f'<g class="layer" data-position="{position}" '
        f'transform="translate({corner})"><title>{escape(name or title)}</title>'
        f'<rect width="{NODE_WIDTH:g}" height="{NODE_HEIGHT:g}" rx="5" stroke="{colour}" '
        f'fill="{blend(_PAPER, colour, 0.2)}"/>'
        f'<text x="9" y="16" font-size="11" font-weight="bold" fill="{_INK}">'
        f"{escape(title[:26])}</text>"
        f'<text x="9" y="31" fill="{_INK}">{escape(detail[:_LETTERS_IN_A_LINE])}</text>'
    )
    end = f'x="{NODE_WIDTH - 9:g}" text-anchor="end"'
    room = _LETTERS_IN_A_LINE - len(detail) - 2
    if name and room > 4:
        tail = name if len(name) <= room else "…" + name[1 - room :]
        yield f'<text {end} y="31">{escape(tail)}</text>'
    if time is not None:
        yield (
            f'<text {end} y="16">{time * 1e3:.3f} ms</text>'
            f'<rect x="5" y="{NODE_HEIGHT - 4.5:g}" height="3" fill="{colour}" '
            f'width="{(NODE_WIDTH - 10) * time / slowest:.1f}"/>'
        )
    yield "</g>"
