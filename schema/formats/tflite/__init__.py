"""TFLite files, through the object API that LiteRT generates from its schema."""

import importlib
from pathlib import Path

from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network


def read(path: Path) -> Network:
    _require_litert()
    from atrous.schema.formats.tflite.reader import read_network

    return read_network(path)


def write(network: Network, path: Path, release: str | None) -> list[str]:
    _require_litert()
    from atrous.schema.formats.tflite.writer import write_network

    return write_network(network, path)


def _require_litert() -> None:
    try:
        importlib.import_module("ai_edge_litert.schema_py_generated")
    except (ImportError, OSError) as error:
        raise ModelError(
            "TFLite files need the ai-edge-litert package, which is published only for Linux, "
            f"64-bit Windows and Apple silicon, and cannot be imported here: {error}"
        ) from error
