"""From ONNX's nodes to layers. Each module registers the operators of a family."""

from atrous.schema.formats.onnx.import_ops import (  # noqa: F401
    arithmetic,
    conversions,
    detection,
    matmul,
    movement,
    normalization,
    recurrent,
    resizing,
    windows,
)
