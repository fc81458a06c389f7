"""Keeps an error in a method that Qt calls from ending the process.

Before Python 3.12, an exception that C code raises is only a message until something catches it.
If it leaves an override of a Qt method, PySide takes that message for an object, and crashes.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from shiboken6 import Shiboken


def survive_override_errors() -> None:
    """Let errors in the overrides of all classes so far reach ``sys.excepthook``."""
    if sys.version_info >= (3, 12):
        return
    for kind in set(_descendants(Shiboken.Object)):
        of_qt = [each for each in kind.__mro__ if each.__module__.startswith("PySide6.")]
        for owner in set(kind.__mro__).difference(of_qt):  # a mixin may hold the override
            for name, method in list(vars(owner).items()):
                is_new = inspect.isfunction(method) and not hasattr(method, "is_caught")
                if is_new and name[0] != "_" and any(name in vars(each) for each in of_qt):
                    setattr(owner, name, _caught(method))


def _descendants(kind: type[Any]) -> Iterator[type[Any]]:
    for each in type.__subclasses__(kind):
        yield each
        yield from _descendants(each)


def _caught(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return method(*arguments, **named)
        except Exception:  # catching it makes the object
            raise

    vars(call)["is_caught"] = True
    return call
