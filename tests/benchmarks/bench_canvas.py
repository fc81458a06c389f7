"""The graph at 2,000 and 20,000 layers: opening, frame rate, memory, edits and blocks."""

import os
import resource
import statistics
import time
from functools import partial

from pyqtgraph.util.garbage_collector import GarbageCollector
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QApplication

from atrous.app.document import Document
from atrous.app.graph import GraphView
from atrous.app.theme import theme
from atrous.schema import Network, load
from atrous.schema.edits import commands
from benchmarks.targets import report
from support.graphs import FAMILIES
from support.shared import SHARED

ZOOMS = (1.0, 0.65, 0.4, 0.2, 0.05, 0.01, None)  # None: the whole graph
ZOO = (
    "yolov8n.onnx",
    "yolov8n_int8_224.tflite",
    "yolov10n_end2end.onnx",
    "mobilevit_xxs.onnx",
    "deit_tiny.onnx",
)


def seconds(action):
    start = time.perf_counter()
    action()
    QApplication.processEvents()
    return time.perf_counter() - start


def slowest_frame(graph):
    """The median frame, of panning and of zooming, at whichever zoom is slowest."""

    def pan(frame):
        graph.scroll_by(QPoint(0, 40))

    def zoom(frame):
        graph.zoom_to(graph.zoom * (1.02 if frame % 4 < 2 else 1 / 1.02))

    medians = []
    for level in ZOOMS:
        for move in (pan, zoom):
            graph.look_at(graph.content.center(), level or graph.fitting_zoom)
            frames = [seconds(lambda: move(frame)) for frame in range(12)]  # noqa: B023
            medians.append(statistics.median(frames))
    return max(medians)


def time_edits(graph):
    document = graph.document
    graph.jump_to(document.network.listed[3].id)
    resizing = [commands.SetInputShapes((f"1,{size},{size},4",)) for size in (20, 24, 28)]
    edits = {
        "a dilation": [commands.SetParameters(("layer2",), (f"dilation={n}",)) for n in (2, 3, 4)],
        "every shape changes": resizing,
        "a layer is inserted": [commands.Insert("Activation", f"layer{n}") for n in (1, 2, 3)],
    }
    return {
        name: statistics.median(seconds(lambda: document.apply(step)) for step in group)  # noqa: B023
        for name, group in edits.items()
    }


def slowest_opening(graph):
    """The longest that it takes to open a block, on the way down to a layer in the middle."""
    listed, folding = graph.document.network.listed, graph.folding
    path = folding.outline.path_to(listed[len(listed) // 2].id)
    closed = [name for name in path if name in folding.closed]
    return max(seconds(lambda: folding.toggle(name)) for name in closed)  # noqa: B023


def count_first_nodes(graph):
    for name in ZOO if SHARED.is_dir() else ():
        graph.document.open(load(SHARED / "zoo" / name))
        row, picture = f"`{name}`", graph.picture
        report(row, len(picture.geometry.nodes), column="Nodes at first", at_most=40)
        report(row, graph.fitting_zoom, column="Zoom that fits", at_least=picture.detail_zoom)


def main():
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    application = QApplication([])
    collector = GarbageCollector(interval=1.0)  # as the application has
    theme().set_mode("light")
    document = Document()
    graph = GraphView(document)
    graph.resize(1600, 1000)
    graph.show()
    application.processEvents()
    count_first_nodes(graph)
    for layers, limit in ((2000, 1.5), (20_000, 10)):
        for name, make in FAMILIES.items():
            network = Network(make(layers).layers)  # with nothing derived yet
            what, tell = f"{layers:,} layers", partial(report, column=name.capitalize())
            opening = seconds(lambda: document.open(network))  # noqa: B023
            tell(f"{what}: on screen", opening, "s", at_most=limit)
            tell(f"{what}: a block opens", slowest_opening(graph) * 1e3, "ms", at_most=100)
            graph.folding.open_all()  # the hardest case for the rest
            tell(f"{what}: pan and zoom, at worst", 1 / slowest_frame(graph), "fps", at_least=30)
            for edit, took in time_edits(graph).items() if layers == 2000 else ():
                tell(f"{what}: {edit}", took * 1e3, "ms", at_most=100)
    collector.timer.stop()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    report("Peak memory", peak, "MB", at_most=1000)


if __name__ == "__main__":
    main()
