"""Saving a network only once the written file has proved itself."""

from atrous.engine.export.report import Check, ExportReport
from atrous.engine.export.verifying import export

__all__ = ["Check", "ExportReport", "export"]
