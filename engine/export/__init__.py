"""Saving a network only once the written file has proved itself."""

from atrous.engine.accuracy.tolerance import Check
from atrous.engine.export.report import ExportReport
from atrous.engine.export.verify import export

__all__ = ["Check", "ExportReport", "export"]
