"""The export of each layer type as ONNX nodes. Each module registers a family."""

from atrous.schema.formats.onnx.export_ops import (  # noqa: F401
    arithmetic,
    detection,
    functions,
    movement,
    normalization,
    recurrent,
    selection,
    sequences,
    windows,
)
