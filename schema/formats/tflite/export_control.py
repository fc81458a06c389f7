"""The export of IF and WHILE, whose subgraphs are exported as networks of their own."""

from collections.abc import Callable

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite.export_tensors import TensorExporter
from atrous.schema.formats.tflite.subgraphs import adopt
from atrous.schema.formats.tflite.tables import Tables
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.control import If, present
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.loops import for_export, require_exported
from atrous.schema.passes.rewriter import UnsupportedLayerError

Export = Callable[[Network], tuple[Legalization, Tables]]


def write_control_flow(tensors: TensorExporter, layer: Layer, export: Export) -> None:
    """Add the operator of an If or a While, and its subgraphs."""
    tables, indices, bodies = tensors.tables, [], for_export(tensors.network, layer.id)
    for name, (network, _) in bodies:
        legalization, inner = export(network)
        require_exported(name, legalization)
        if dynamic_dims(legalization.network).keys() != dynamic_dims(network).keys():
            raise UnsupportedLayerError(
                f"its subgraph '{name}' cannot follow dynamic dimensions: "
                "set the input's shape, as with --input-shape"
            )
        indices.append(adopt(tables, inner, name))
    record, operands = schema.OperatorT(), present(layer.inputs)
    if isinstance(layer.op, If):
        operands[1:] = [operands[1 + slot] for slot in bodies[0][1].slots]
        name, options = "IF", schema.IfOptionsT()
        options.thenSubgraphIndex, options.elseSubgraphIndex = indices
    else:
        name, options = "WHILE", schema.WhileOptionsT()
        options.condSubgraphIndex, options.bodySubgraphIndex = indices
    record.opcodeIndex, record.builtinOptions = tables.code(name, 1), options
    record.builtinOptionsType = getattr(schema.BuiltinOptions, f"{name.title()}Options")
    tables.add_operator(record, [*map(tensors.index, operands)], [*map(tensors.index, layer.ports)])
