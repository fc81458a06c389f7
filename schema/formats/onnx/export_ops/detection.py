"""The post-processing of SSD detectors."""

from atrous.schema.formats.onnx import detection
from atrous.schema.formats.onnx.export_context import ExportContext, exports
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import FLOAT32


@exports
def _detect(context: ExportContext[DetectionPostProcess]) -> list[str]:
    context.graph.need(detection.FIRST_OPSET)
    context.dtype, function = FLOAT32, detection.function_for(context.op, context.opset)
    context.graph.functions[function.name] = function
    attributes = detection.attributes_of(context.op)
    return context.several(function.name, context.xs(), 4, attributes, detection.DOMAIN)
