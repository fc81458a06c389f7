"""Arm NN's serialized networks. docs/armnn.md describes what is read and written."""

from pathlib import Path

from atrous.schema.formats.armnn.container import pack
from atrous.schema.formats.armnn.legalize import prepare
from atrous.schema.formats.armnn.origin import FileOrigin
from atrous.schema.formats.armnn.reader import read
from atrous.schema.formats.armnn.records import NEW, Target
from atrous.schema.formats.armnn.writer import to_records
from atrous.schema.ir.network import Network

__all__ = ["read", "write"]


def write(network: Network, path: Path, release: str | None) -> list[str]:
    origin = network.source.origin if network.source else None
    notes: list[str] = []
    if isinstance(origin, FileOrigin):
        target = Target(release or origin.release, strict=release is not None)
        notes += origin.notes
        if origin.generation != origin.release and release is None:
            notes.append(f"The Arm NN {origin.generation} file was saved as {origin.release}.")
    else:
        target = Target(release or NEW, strict=True)
    prepared, warnings = prepare(network, target)
    path.write_bytes(pack(to_records(prepared, target), target.release))
    return notes + warnings
