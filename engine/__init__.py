"""Runs and measures a network."""

from atrous.engine.backends import choose_method, list_devices
from atrous.engine.program import Cancelled
from atrous.engine.session import Session

__all__ = ["Cancelled", "Session", "choose_method", "list_devices"]
