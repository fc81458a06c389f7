"""ONNX models: ``lift`` turns nodes into layers, and ``lower`` layers into nodes."""

from atrous.schema.formats.onnx.reader import read

__all__ = ["read"]
