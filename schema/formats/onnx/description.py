"""Class names and preprocessing, from an ONNX model's ``metadata_props``."""

from atrous.schema.formats.metadata import Metadata, from_properties, parse_literal
from atrous.schema.formats.onnx.origin import FileRecord


def describe(origin: FileRecord) -> Metadata:
    """What the file states."""
    properties = {str(each.key): str(each.value) for each in origin.model.metadata_props}
    return from_properties({key: parse_literal(text) or text for key, text in properties.items()})
