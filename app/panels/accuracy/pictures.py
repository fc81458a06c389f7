"""One sample, with its truth and each network's answer drawn over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QGridLayout, QWidget

from atrous.app import units
from atrous.app.messages import present
from atrous.app.panels.tensors.images import ArrayImage, input_picture, overlay
from atrous.engine.accuracy.labels import ClassNames
from atrous.engine.accuracy.postprocess import Box
from atrous.engine.accuracy.scorer import Scorer
from atrous.engine.accuracy.tasks.segmentation import IGNORED
from atrous.engine.accuracy.tensors import resample
from atrous.engine.inputs import is_picture
from atrous.engine.workload import Workload
from atrous.schema.tensors import Array

_LOST, _WON, _OTHER = (213, 94, 0), (86, 180, 233), (240, 228, 66)
_MOST_PICTURES = 4


@dataclass(frozen=True, eq=False)
class Picture:
    """A picture to be shown, with the boxes or the classes of pixels that lie over it."""

    title: str
    pixels: Array
    boxes: Sequence[Box] = ()
    mask: Array | None = None
    names: ClassNames | None = None
    note: str = ""

    def describe(self, row: int, column: int) -> str:
        """The tooltip of a pixel."""
        if self.mask is None or self.names is None:
            return units.tip(self.note or self.title, [])
        found = int(self.mask[row, column])
        return units.tip("ignored" if found == IGNORED else self.names.name(found), [])


def draw_sample(
    scorer: Scorer, name: str, sides: dict[str, Workload], names: ClassNames, *, labelled: bool
) -> list[Picture]:
    """The pictures for one sample. ``sides`` has a network by its title, or two."""
    samples, network = scorer.samples, next(iter(sides.values())).network
    if is_picture(name):
        pixels = samples.picture(name)
    else:
        pixels = input_picture(network, samples.read(network, name).inputs)
    looks = [scorer.look(each, name, with_truth=labelled) for each in sides.values()]
    shown = {"Label": looks[0][0]} | dict(zip(sides, (each[1] for each in looks), strict=True))
    pictures = []
    for title, found in shown.items():
        if isinstance(found, list):
            boxes = [
                Box(x.top, x.left, x.bottom, x.right, x.category, names.name(x.category), x.score)
                for x in found
            ]
            pictures.append(Picture(title, pixels, boxes))
        elif isinstance(found, np.ndarray):
            mask = resample(found[np.newaxis], pixels.shape[:2])[0]
            tinted = np.where((mask == IGNORED)[..., np.newaxis], pixels, overlay(pixels, mask))
            pictures.append(Picture(title, tinted, mask=mask, names=names))
    masks = [each.mask for each in pictures if each.mask is not None]
    if len(masks) > 1:
        pictures.append(_difference(pixels, masks, labelled))
    return pictures or [Picture(name, pixels)]


def _difference(pixels: Array, masks: list[Array], labelled: bool) -> Picture:
    """Where the last two masks differ; with a label before them, whether for better or worse."""
    before, after = masks[-2:]
    marked = (pixels.mean(-1, keepdims=True) / 2).repeat(3, -1).astype(np.uint8)
    differs = (before != after) & (masks[0] != IGNORED) & (after != IGNORED)
    marked[differs] = _OTHER
    title = f"{'Errors' if labelled and len(masks) == 2 else 'Changed'}: {differs.mean():.1%}"
    note = ""
    if len(masks) == 3:
        marked[differs & (before == masks[0])] = _LOST
        marked[differs & (after == masks[0])] = _WON
        note = "Red was lost, and blue won"
    return Picture(title, marked, note=note)


class Gallery(QWidget):
    """A few pictures in a grid. A click enlarges them, unless they are enlarged."""

    def __init__(self, *, enlarged: bool = False) -> None:
        super().__init__()
        self.pictures: Sequence[Picture] = ()
        self.images = [ArrayImage() for _ in range(_MOST_PICTURES)]
        grid, columns = QGridLayout(self), 2 if enlarged else _MOST_PICTURES
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        for place, image in enumerate(self.images):
            grid.addWidget(image, *divmod(place, columns))
            if not enlarged:
                image.setCursor(Qt.CursorShape.PointingHandCursor)
                image.clicked.connect(self._enlarge)

    def show_pictures(self, pictures: Sequence[Picture]) -> None:
        self.pictures = pictures
        for place, image in enumerate(self.images):
            image.setVisible(place < len(pictures))
        for image, each in zip(self.images, pictures, strict=False):
            image.show_pixels(each.title, each.pixels, each.describe, each.boxes)

    def _enlarge(self) -> None:
        dialog, large = QDialog(self.window()), Gallery(enlarged=True)
        dialog.setWindowTitle("Sample")
        layout = QGridLayout(dialog)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(large)
        large.show_pictures(self.pictures)
        dialog.resize(self.window().size() * 0.9)
        present(dialog)
