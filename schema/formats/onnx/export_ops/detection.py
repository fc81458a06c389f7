"""The post-processing of SSD detectors."""

from atrous.schema.formats.onnx import detection
from atrous.schema.formats.onnx.export_context import Place, lowers
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import FLOAT32


@lowers(DetectionPostProcess)
def _detect(place: Place) -> list[str]:
    place.graph.need(detection.FIRST_OPSET)
    place.dtype, function = FLOAT32, detection.function_for(place.op, place.opset)
    place.graph.functions[function.name] = function
    attributes = detection.attributes_of(place.op)
    return place.several(function.name, place.xs(), 4, attributes, detection.DOMAIN)
