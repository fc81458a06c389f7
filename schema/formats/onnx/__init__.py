"""The ONNX format."""

from atrous.schema.formats.onnx.legalize import legalize
from atrous.schema.formats.onnx.reader import read
from atrous.schema.formats.onnx.writer import write

__all__ = ["legalize", "read", "write"]
