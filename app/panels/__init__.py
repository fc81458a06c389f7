"""The docked views: layers, history, and the panels under the graph."""

from PySide6.QtWidgets import QWidget

from atrous.app.panels.accuracy.panel import AccuracyPanel
from atrous.app.panels.changes import ChangesPanel
from atrous.app.panels.fit import FitPanel
from atrous.app.panels.memory import MemoryPanel
from atrous.app.panels.problems import Problems
from atrous.app.panels.roofline import RooflinePanel
from atrous.app.panels.sweep import SweepPanel
from atrous.app.panels.tabs import TABS
from atrous.app.panels.timings import TimingsPanel
from atrous.app.profiler import Profiler


def create_panels(profiler: Profiler) -> dict[str, QWidget]:
    """The panel for each view's title. They draw only while in sight."""
    kinds = TimingsPanel, RooflinePanel, MemoryPanel, FitPanel, SweepPanel, ChangesPanel
    return {
        **{kind.title: kind(profiler) for kind in kinds},
        **dict.fromkeys(TABS["Accuracy"], AccuracyPanel(profiler)),
        "Problems": Problems(profiler.document),
    }
