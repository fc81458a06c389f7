"""The whole graph as a PNG or SVG file."""

import math
from pathlib import Path

from PySide6.QtCore import QBuffer, QSize
from PySide6.QtGui import QColor, QImage, QImageWriter, QPainter

from atrous.app.graph.picture import DETAIL_ZOOM, Marks, Picture
from atrous.app.theme import theme
from atrous.schema.drawing.svg import to_svg
from atrous.schema.errors import ModelError
from atrous.schema.files import replacing

_LONGEST_SIDE = 32_000  # Qt paints no further
_MOST_PIXELS = 40_000_000
_MARGIN = 24


def export_graph(picture: Picture, path: Path) -> None:
    if path.suffix.lower() == ".svg":
        colours = {node: picture.shading.colour(node) for node in picture.geometry.nodes}
        drawing = picture.geometry.drawing
        text = to_svg(
            picture.network,
            picture.seconds,
            drawing=drawing,
            colours=colours,
            captions=picture.caption,
        )
        with replacing(path) as staged:
            staged.write_text(text, "utf-8")
    elif path.suffix.lower() == ".png":
        save_png(_render(picture), path)
    else:
        raise ModelError("its suffix is neither .png nor .svg", path=path)


def save_png(image: QImage, path: Path) -> None:
    """Write a PNG file. It is encoded in memory, since Qt ignores a failed last flush."""
    buffer = QBuffer()
    if not QImageWriter(buffer, b"png").write(image):
        raise ModelError("the picture is empty, or too large for a PNG", path=path)
    with replacing(path) as staged:
        staged.write_bytes(buffer.data().data())


def _render(picture: Picture) -> QImage:
    area = picture.geometry.bounds.adjusted(-_MARGIN, -_MARGIN, _MARGIN, _MARGIN)
    width, height = area.width(), area.height()
    zoom = min(2.0, _LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / width / height))
    size = QSize(math.ceil(width * zoom), math.ceil(height * zoom))
    image = QImage(size, QImage.Format.Format_RGB32)
    image.fill(QColor(theme().colours.canvas))
    with QPainter(image) as painter:
        painter.scale(zoom, zoom)
        painter.translate(-area.topLeft())
        if zoom < DETAIL_ZOOM:
            picture.paint(painter, area, zoom, Marks())
        else:
            picture.paint_in_full(painter, area, Marks())
    return image
