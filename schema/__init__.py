"""What a network is, and its files."""

from atrous.schema.errors import ModelError
from atrous.schema.formats import load, save
from atrous.schema.ir.network import Network

__all__ = ["ModelError", "Network", "load", "save"]
