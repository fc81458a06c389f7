"""The function as which the writer stores DetectionPostProcess."""

from typing import Any

from onnx import AttributeProto

from atrous.schema.formats.onnx.detection import COUNTS, DOMAIN, OPERATORS, THRESHOLDS
from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.detection import DetectionPostProcess


@imports(*(f"{DOMAIN}.{name}" for name in OPERATORS.values()))
def _detect(node: ImportContext) -> list[Port]:
    settings: dict[str, Any] = {
        **{name: node.integer(name) for name in COUNTS},
        **{name: node.number(name) for name in THRESHOLDS},
        "scales": tuple(node.attribute("scales", AttributeProto.FLOATS, None)),
    }
    op = DetectionPostProcess(**settings, regular_nms=node.operator == OPERATORS[True])
    return node.add_layer(op, list(map(node.input, range(3))), (Tensor(),) * 4).ports
