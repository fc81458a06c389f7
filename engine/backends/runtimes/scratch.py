"""A network written to a scratch folder for a device or a tool, with static shapes."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from atrous.schema.errors import ModelError
from atrous.schema.formats import save
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.network import Network

if TYPE_CHECKING:
    from atrous.schema.formats.tflite.writer import WrittenOperator


@contextmanager
def scratch_export(
    network: Network, format_name: str
) -> Iterator[tuple[Path, Sequence["WrittenOperator"]]]:
    """Yield the file, alone in its folder with any side files, and a TFLite file's operators."""
    network.require_valid()
    static = bind(network, dynamic_dims(network), fix=True)
    try:
        with tempfile.TemporaryDirectory(prefix="atrous-") as folder:
            path = Path(folder, f"model.{format_name}")
            yield path, _write(static, path)
    except OSError as error:
        raise ModelError(f"cannot write a temporary file: {error.strerror}") from error


def _write(network: Network, path: Path) -> Sequence["WrittenOperator"]:
    if path.suffix == ".tflite":
        from atrous.schema.formats.tflite.writer import write_mapped  # imports LiteRT's schema

        return write_mapped(network, path)
    try:
        save(network, path)
    except ModelError as error:
        error.path = None  # a name that the user never saw
        raise
    return ()
