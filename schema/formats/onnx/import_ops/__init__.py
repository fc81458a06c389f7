"""The import of each ONNX operator as layers. Each module registers a family."""

from atrous.schema.formats.onnx.import_ops import (  # noqa: F401
    arithmetic,
    conversions,
    detection,
    functions,
    matmul,
    movement,
    normalization,
    recurrent,
    resizing,
    selection,
    sequences,
    windows,
)
