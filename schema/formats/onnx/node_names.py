"""The file's node names, by which ONNX Runtime's profiles know the layers."""

from atrous.schema.formats.onnx.origin import FileRecord
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network


def layers_by_node_name(network: Network) -> dict[str, LayerId]:
    """Several nodes may have become one layer, as a MatMul and an Add do."""
    record = network.source.origin if network.source else None
    if not isinstance(record, FileRecord):
        return {}
    nodes = record.model.graph.node
    return {
        nodes[index].name: layer.id
        for layer in reversed(network.listed)
        if layer.inputs and layer.outputs and layer.id in record.groups
        for index in record.groups[layer.id].nodes
        if nodes[index].name
    }
