"""Running a network on a folder's samples, for one task."""

import os

import numpy as np

from atrous.engine.accuracy.folders import subfolder
from atrous.engine.accuracy.labels import Labels, embedded_labels, folder_labels, read_labels
from atrous.engine.accuracy.postprocess import TASKS, Prediction, decode_outputs
from atrous.engine.accuracy.samples import SampleReader, Samples
from atrous.engine.accuracy.tasks import TASK_TYPES
from atrous.engine.accuracy.tasks.task import AnyTask
from atrous.engine.preprocessing import Placement
from atrous.engine.workload import Workload
from atrous.schema.errors import ModelError
from atrous.schema.tensors import format_shape

_NEEDS = {"classify": "class scores", "segment": "map of classes", "detect": "boxes"}


class Predictor:
    """Runs a network on a folder's samples, and decodes its answers for one task."""

    def __init__(
        self,
        workload: Workload,
        samples: Samples,
        task: str | None = None,
        labels: Labels | str | os.PathLike[str] | None = None,
    ) -> None:
        if task not in (None, *TASKS):
            raise ModelError(f"'{task}' is no task: choose from {', '.join(TASKS)}")
        self.workload, self.samples, self.failures = workload, samples, 0
        given = labels if labels is None or isinstance(labels, Labels) else read_labels(labels)
        self.labels = given or embedded_labels(workload.network) or embedded_labels(samples.network)
        session, self._read = workload.session, SampleReader(samples, workload.network)
        _, outputs = next(samples.map(lambda x: session.run(self._read(x).inputs), skipped={}))
        first = decode_outputs(session.network, outputs, self.labels, task)
        # A shape that says nothing is a detector's, if the folder is.
        if first is None and task is None and _has_boxes(samples):
            first = decode_outputs(session.network, outputs, self.labels, "detect")
        if first is None:
            shapes = ", ".join(format_shape(each.shape) for each in outputs)
            needed = _NEEDS[task] if task else "class scores, map of classes or boxes"
            advice = "" if task else "; if they are, choose the task"
            raise ModelError(f"the network's outputs ({shapes}) are no {needed}{advice}")
        if given and first.note:
            raise ModelError(first.note)
        self.task, self.names = first.task, first.names
        if self.task != "detect" and not any(self.names.lines):
            self.labels = samples.cached("labels", lambda: folder_labels(samples.folder))
            first = decode_outputs(session.network, outputs, self.labels, self.task) or first
            self.names = first.names
        self.assumed = dict.fromkeys(first.assumed)

    def judge(self, *, labelled: bool) -> AnyTask:
        """The task, which has read the folder's labels if it is to use them."""

        def make() -> AnyTask:
            judge = TASK_TYPES[self.task](self.samples.borrowed(), self.names)
            if labelled:
                judge.read_folder()
            return judge

        key = self.task, self.names.lines, self.names.shift, labelled
        return self.samples.cached(key, make)

    def predict(self, name: str) -> tuple[Prediction | None, Placement]:
        """The answer for a sample, or None if the outputs hold a NaN; and where its picture lay."""
        sample, session = self._read(name), self.workload.session
        outputs = session.run(sample.inputs)
        if any(each.dtype.kind == "f" and np.isnan(each).any() for each in outputs):
            self.failures += 1
            return None, sample.placement
        prediction = decode_outputs(session.network, outputs, self.labels, self.task)
        self.assumed |= dict.fromkeys(prediction.assumed if prediction else ())
        return prediction, sample.placement


def _has_boxes(samples: Samples) -> bool:
    folders = (subfolder(samples.folder, name) for name in ("labels", "annotations"))
    return any(folders) or any(samples.folder.glob("*.json"))
