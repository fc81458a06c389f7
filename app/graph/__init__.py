"""The canvas: the layer graph, and everything that is done on it by mouse and keyboard."""

from atrous.app.graph.colourings import COLOURINGS
from atrous.app.graph.view import GraphView

__all__ = ["COLOURINGS", "GraphView"]
