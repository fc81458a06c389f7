"""Reading and writing model files. The suffix picks the format.

Each format is a package, imported on first use, with three functions:

    read(path: Path) -> Network
    legalize(network: Network, release: str | None) -> Legalization
    write(network: Network, path: Path, release: str | None) -> list[str]

They raise ModelError without the file's name, which is added here. ``write`` gets a valid network
and a scratch path, and returns what the user should be told.
"""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replaces_link, replacing
from atrous.schema.formats.file_types import explain_unreadable
from atrous.schema.ir.network import Network
from atrous.schema.passes.legalization import Legalization

FORMATS = {"armnn": "Arm NN", "tflite": "TFLite", "onnx": "ONNX"}
RELEASES = ("20.08", "23.08")


def format_of(path: str | os.PathLike[str]) -> str:
    """The format that a path's suffix names: a key of FORMATS."""
    name = Path(path).suffix.lower().removeprefix(".")
    if name not in FORMATS:
        raise ModelError(f"its suffix is none of .{', .'.join(FORMATS)}", path=path)
    return name


def load(path: str | os.PathLike[str], signature: str | None = None) -> Network:
    """Read a model. It may have problems; a file that cannot be read raises ModelError.

    ``signature`` picks one of a TFLite file's. By default the network is its first subgraph.
    """
    name = format_of(path)
    if signature is not None and name != "tflite":
        raise ModelError("only a .tflite file has signatures to choose from", path=path)
    chosen = () if signature is None else (signature,)
    with naming(path):
        try:
            try:
                network: Network = _package(name).read(Path(path), *chosen)
            except ModelError as error:
                if other_kind := explain_unreadable(Path(path), name):
                    raise ModelError(other_kind) from error
                raise
        except OSError as error:
            raise ModelError(f"cannot read it: {error.strerror or error}") from error
    source = network.source and replace(network.source, path=Path(path).absolute())
    return replace(network, source=source)


def save(network: Network, path: str | os.PathLike[str], release: str | None = None) -> list[str]:
    """Write a model, atomically, and return notes on whatever changed or was dropped on the way.

    ``release`` picks the Arm NN runtime to write for. A network with problems is refused.
    """
    with saving(network, path, release) as (_, notes):
        return notes


@contextmanager
def saving(
    network: Network, path: str | os.PathLike[str], release: str | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Yield the written file and its notes. It replaces ``path`` only if the block succeeds."""
    name = format_of(path)
    with replacing(Path(path)) as staged, naming(path):
        if release is not None and release not in RELEASES:
            raise ModelError(f"the release must be {' or '.join(RELEASES)}, not '{release}'")
        if release is not None and name != "armnn":
            raise ModelError("only an .armnn file is written for a release")
        network.require_valid()
        notes: list[str] = _package(name).write(network, staged, release)
        if network.source and network.source.format != name:
            notes += [f"Dropped {extra}." for extra in network.source.extras]
        if replaces_link(staged):
            notes.append(
                f"{staged.name} is no longer a link; the file that it led to is unchanged."
            )
        yield staged, notes


def signature_in(path: str | os.PathLike[str], network: Network) -> str | None:
    """The signature with which ``load`` finds the network in a file that it was saved to."""
    return network.source.signature if network.source and format_of(path) == "tflite" else None


def make_default(path: Path, signature: str, copy: Path) -> None:
    """Copy a TFLite file so that a tool which runs its first subgraph runs this signature."""
    _package("tflite").make_default(path, signature, copy)


def legalize(network: Network, name: str, release: str | None = None) -> Legalization:
    """What a save in this format would refuse, decompose and note. No file is written."""
    legalization: Legalization = _package(name).legalize(network, release)
    return legalization


def _package(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
