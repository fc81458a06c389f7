"""From layers to ONNX's nodes. Each module registers the layers of a family."""

from atrous.schema.formats.onnx.export_ops import (  # noqa: F401
    arithmetic,
    detection,
    movement,
    normalization,
    recurrent,
    windows,
)
