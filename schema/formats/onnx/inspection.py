"""An ONNX file's metadata and nodes, for people to read."""

from collections.abc import Iterator

from onnx import AttributeProto, helper

from atrous.schema.formats.onnx.origin import record_of
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network

_KINDS = AttributeProto
_PLAIN = {_KINDS.FLOAT, _KINDS.INT, _KINDS.STRING, _KINDS.FLOATS, _KINDS.INTS, _KINDS.STRINGS}


def metadata(network: Network) -> Iterator[tuple[str, object]]:
    """The model's own fields, and then its properties."""
    if record := record_of(network):
        model = record.model
        yield "Producer", f"{model.producer_name} {model.producer_version}".strip()
        yield "IR version", model.ir_version
        yield (
            "Opsets",
            ", ".join(f"{x.domain or 'ai.onnx'} {x.version}" for x in model.opset_import),
        )
        yield "Domain", model.domain
        yield "Model version", model.model_version or None
        yield "Graph", model.graph.name
        yield "Description", model.doc_string or model.graph.doc_string
        yield from ((each.key, each.value) for each in model.metadata_props)


def operators(network: Network, layer: Layer) -> Iterator[tuple[str, dict[str, object]]]:
    """The nodes that became the layer, or a group of layers that it is in."""
    record = record_of(network)
    if record and layer.id in record.groups:
        for index in sorted(record.groups[layer.id].nodes):
            node = record.model.graph.node[index]
            name = ".".join(filter(None, (node.domain, node.op_type)))
            yield name, {each.name: _value(each) for each in node.attribute}


def _value(attribute: AttributeProto) -> object:
    if attribute.type in _PLAIN and not attribute.ref_attr_name:
        return helper.get_attribute_value(attribute)
    return f"({AttributeProto.AttributeType.Name(attribute.type).lower()})"
