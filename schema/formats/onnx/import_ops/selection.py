"""Operators that pick elements by their values."""

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.sorting import TopK
from atrous.schema.tensors import INT64

_INDICES = Tensor("", INT64)


@imports("TopK")
def _top_k(node: ImportContext) -> list[Port]:
    k = int(node.known_number(1, "k")) if node.static(1) else node.integer("k", 1)
    function = Extreme.MAX if node.flag("largest", True) else Extreme.MIN
    op = TopK(k, node.integer("axis", -1), function)
    return node.add_layer(op, (node.input(), node.optional(1)), (Tensor(), _INDICES)).ports
