"""Measuring the open document in the background, for the panels, the graph and the history."""

from atrous.app.profiler.profiler import Profiler

__all__ = ["Profiler"]
