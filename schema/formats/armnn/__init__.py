"""Arm NN's serialized networks. docs/armnn.md describes what is read and written."""

from atrous.schema.formats.armnn.reader import read

__all__ = ["read"]
