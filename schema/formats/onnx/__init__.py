"""ONNX models: ``lift`` turns nodes into layers, and ``lower`` layers into nodes."""

from atrous.schema.formats.onnx.reader import read
from atrous.schema.formats.onnx.writer import write

__all__ = ["read", "write"]
