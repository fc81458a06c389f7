"""Keeps an error in painting a plot from ending the process.

Before Python 3.12, an exception that C code raises is only a message until something catches it.
If it leaves a graphics item's method, PySide takes that message for an object, and crashes.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import pyqtgraph as pg

_CALLED_BY_QT = ("boundingRect", "itemChange", "paint", "shape")


def survive_paint_errors(kind: type[Any] = pg.GraphicsItem) -> None:
    """Let errors in this class, and its subclasses so far, reach ``sys.excepthook``."""
    if sys.version_info < (3, 12):
        for name in set(_CALLED_BY_QT) & set(vars(kind)):
            setattr(kind, name, _caught(getattr(kind, name)))
        for each in kind.__subclasses__():
            survive_paint_errors(each)


def _caught(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return method(*arguments, **named)
        except Exception:  # catching it makes the object
            raise

    return call
