"""Arm NN's serialized networks. docs/armnn.md describes what is read and written."""

from atrous.schema.formats.armnn.legalize import legalize
from atrous.schema.formats.armnn.reader import read
from atrous.schema.formats.armnn.writer import write

__all__ = ["legalize", "read", "write"]
