"""From ONNX's nodes to layers. Each module registers the operators of a family."""

from atrous.schema.formats.onnx.lift import (  # noqa: F401
    arithmetic,
    conversions,
    detection,
    movement,
    normalization,
    products,
    recurrent,
    resizing,
    windows,
)
