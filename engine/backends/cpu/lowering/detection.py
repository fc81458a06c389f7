"""DetectionPostProcess, in the form that SSD models use."""

from atrous.engine.backends.cpu.kernels import address
from atrous.engine.backends.cpu.kernels.detection import Detector, detect
from atrous.engine.backends.cpu.lowering.codes import as_float32, is_float, is_number
from atrous.engine.backends.cpu.lowering.elementwise import in_floats
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.schema.layers.detection import DetectionPostProcess


def supports(node: Node) -> bool:
    op = node.op
    assert isinstance(op, DetectionPostProcess)
    return (
        not op.regular_nms
        and op.max_classes_per_detection == 1
        and all(map(is_number, node.operands))
        and all(map(is_float, node.outputs))
    )


def lower(schedule: Schedule, node: Node) -> None:
    op = node.op
    assert isinstance(op, DetectionPostProcess)
    encodings, scores, anchors = (in_floats(schedule, each) for each in node.operands)
    _, boxes, score_length = scores.shape
    found_boxes, found_classes, found_scores, found_count = map(schedule.address, node.outputs)
    detector = Detector(
        boxes,
        schedule.address(encodings),
        encodings.shape[2],
        schedule.address(anchors),
        schedule.address(scores) + (score_length - op.classes) * 4,
        score_length,
        op.classes,
        schedule.temporary(boxes * 8),
        op.max_detections,
        found_boxes,
        found_classes,
        found_scores,
        found_count,
        *map(as_float32, (op.score_threshold, op.iou_threshold, *op.scales)),
    )
    schedule.stage([[schedule.call(address(detect), detector)]])
