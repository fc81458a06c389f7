"""Export: saving a network, with the written file verified before it replaces anything."""

from atrous.engine.export.firmware import C_SUFFIXES, export_firmware
from atrous.engine.export.report import Check, ExportReport
from atrous.engine.export.verify import export

__all__ = ["C_SUFFIXES", "Check", "ExportReport", "export", "export_firmware"]
