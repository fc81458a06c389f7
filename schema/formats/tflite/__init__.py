"""TFLite files, through the object API that LiteRT generates from its schema."""

import importlib

from atrous.schema.errors import ModelError

try:
    importlib.import_module("ai_edge_litert.schema_py_generated")
except (ImportError, OSError) as error:
    raise ModelError(
        "TFLite files need the ai-edge-litert package, which is published only for Linux, "
        f"64-bit Windows and Apple silicon, and cannot be imported here: {error}"
    ) from error

from atrous.schema.formats.tflite.reader import read
from atrous.schema.formats.tflite.subgraphs import make_default
from atrous.schema.formats.tflite.writer import legalize, write

__all__ = ["legalize", "make_default", "read", "write"]
