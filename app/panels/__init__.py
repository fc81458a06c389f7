"""The docked views: layers, problems, history, and the profiler's panels."""

from atrous.app.panels.accuracy.panel import AccuracyPanel
from atrous.app.panels.fit import FitPanel
from atrous.app.panels.memory import MemoryPanel
from atrous.app.panels.panel import Panel
from atrous.app.panels.roofline import RooflinePanel
from atrous.app.panels.sweep import SweepPanel
from atrous.app.panels.tensors.panel import TensorsPanel
from atrous.app.panels.timings import TimingsPanel
from atrous.app.profiler import Profiler


def create_panels(profiler: Profiler) -> dict[str, Panel]:
    """The profiler's panels by title. They draw only while in sight."""
    kinds = (
        TimingsPanel,
        RooflinePanel,
        MemoryPanel,
        TensorsPanel,
        SweepPanel,
        AccuracyPanel,
        FitPanel,
    )
    return {kind.title: kind(profiler) for kind in kinds}
