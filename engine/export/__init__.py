"""Export: saving a network, with the written file verified before it replaces anything."""

from atrous.engine.export.report import Check, ExportReport
from atrous.engine.export.verify import export

__all__ = ["Check", "ExportReport", "export"]
