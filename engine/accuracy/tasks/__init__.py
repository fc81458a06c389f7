"""The tasks that accuracy is measured for. Each knows its folder's layout and its metrics."""

from atrous.engine.accuracy.tasks.classification import ClassificationTask
from atrous.engine.accuracy.tasks.detection import DetectionTask
from atrous.engine.accuracy.tasks.segmentation import SegmentationTask
from atrous.engine.accuracy.tasks.task import AnyTask

TASK_TYPES: dict[str, type[AnyTask]] = {
    "classify": ClassificationTask,
    "segment": SegmentationTask,
    "detect": DetectionTask,
}
