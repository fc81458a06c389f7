"""A TFLite file's metadata and operators, for people to read."""

import re
from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite.container import names_of
from atrous.schema.formats.tflite.origin import OperatorOrigin, file_origin
from atrous.schema.formats.tflite.records import TYPE_NAMES, text
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network

# The generated classes hold an enumeration as a bare number.
_ENUMERATIONS = {
    "padding": names_of(schema.Padding),
    "fusedActivationFunction": names_of(schema.ActivationFunctionType),
    "weightsFormat": names_of(schema.FullyConnectedOptionsWeightsFormat),
    **dict.fromkeys(("inDataType", "outDataType", "outType", "outputType"), TYPE_NAMES),
}


def metadata(network: Network) -> Iterator[tuple[str, object]]:
    """The model's own fields, and each metadata buffer as its text or its size."""
    if origin := file_origin(network):
        model = origin.container.model
        yield "Description", model.description
        yield "Schema version", model.version
        yield "Signatures", ", ".join(text(each.signatureKey) for each in model.signatureDefs or ())
        yield "Appended files", ", ".join(origin.container.attachments or ())
        for entry in model.metadata or ():
            data = model.buffers[entry.buffer].data if entry.buffer < len(model.buffers) else None
            content = b"" if data is None else bytes(data)
            words = text(content.rstrip(b"\0"))
            is_text = words.isascii() and words.isprintable()
            yield text(entry.name), words if is_text else f"{len(content):,} bytes"


def operators(network: Network, layer: Layer) -> Iterator[tuple[str, dict[str, object]]]:
    """The operator that became the layer, with its options under the schema's names."""
    if isinstance(origin := layer.origin, OperatorOrigin):
        record = origin.record
        attributes: dict[str, object] = {"version": origin.code.version}
        options = record.builtinOptions or record.builtinOptions2
        for name, value in vars(options).items() if options else ():
            shown = _ENUMERATIONS[name].get(value, value) if _is_named(name, value) else value
            attributes[re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)] = shown
        if record.customOptions is not None:
            attributes["custom_options"] = f"{len(record.customOptions):,} bytes"
        yield origin.name, attributes


def _is_named(name: str, value: object) -> bool:
    return name in _ENUMERATIONS and isinstance(value, int)
