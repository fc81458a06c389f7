"""The import of each TFLite operator as layers. Each module registers a family."""

from atrous.schema.formats.tflite.import_ops import (  # noqa: F401
    arithmetic,
    movement,
    recurrent,
    selection,
    windows,
)
