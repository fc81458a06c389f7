"""The operators that choose among their inputs: TopK, Unique, suppression and detection."""

import struct
from typing import Any

from flatbuffers import flexbuffers

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext, imports, require
from atrous.schema.formats.tflite.operators import (
    DETECTION,
)
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.data_dependent import Unique
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.suppression import PaddedNonMaxSuppression

_MAX_DETECTION_OPTIONS = 4096  # bytes


@imports("TOPK_V2")
def _top_k(context: ImportContext) -> None:
    k = 1 if context.value(1) is None else context.integers(1, 1)[0]
    context.result(TopK(k), context.port(0), context.port(1), count=2)


@imports("UNIQUE")
def _unique(context: ImportContext) -> None:
    require(len(context.outputs) == 2, f"it has {len(context.outputs)} outputs")
    values, places = map(context.tensors.declared, context.outputs)
    outputs = values, Tensor(), places, Tensor()  # it gives neither first places nor counts
    layer = Layer(values.name, Unique(sorted=False), (context.port(0),), outputs, context.origin)
    context.layers.append(layer)
    context.results += layer.ports[::2]


@imports("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppress(context: ImportContext) -> None:
    with_scores = context.kind.endswith("V5")
    require(not (with_scores and context.real(5)), "its suppression is soft")
    op = PaddedNonMaxSuppression(with_scores=with_scores)
    context.result(op, *map(context.port, range(5 + with_scores)), count=2 + with_scores)


@imports(DETECTION)
def _detection(context: ImportContext) -> None:
    encoded = bytes(records.numbers(context.origin.record.customOptions))
    require(len(encoded) <= _MAX_DETECTION_OPTIONS, "its options are too long")
    try:
        stored = flexbuffers.GetRoot(encoded).AsMap
        y, x, height, width = (stored[f"{axis}_scale"].AsFloat for axis in "yxhw")
        op = DetectionPostProcess(
            max_detections=stored["max_detections"].AsInt,
            max_classes_per_detection=stored["max_classes_per_detection"].AsInt,
            detections_per_class=_integer_or(stored, "detections_per_class", 100),
            score_threshold=stored["nms_score_threshold"].AsFloat,
            iou_threshold=stored["nms_iou_threshold"].AsFloat,
            classes=stored["num_classes"].AsInt,
            regular_nms=bool(_integer_or(stored, "use_regular_nms", 0)),
            scales=(y, x, height, width),
        )
    except (LookupError, ValueError, TypeError, OverflowError, struct.error) as error:
        raise UnsupportedError("its options are incomplete") from error
    context.result(op, context.port(0), context.port(1), context.port(2), count=4)


def _integer_or(options: Any, key: str, default: int) -> int:
    try:
        return int(options[key].AsInt)
    except KeyError:
        return default
