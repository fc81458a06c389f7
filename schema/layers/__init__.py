"""The layer types: a module for each family. ``operation.py`` lists what each declares."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from atrous.schema.layers.operation import Operation


@functools.cache
def catalogue() -> Mapping[str, type[Operation]]:
    """Every declared layer type, by name. Declaring one in this folder is enough to list it."""
    found = {}
    for module_info in pkgutil.iter_modules(__path__, f"{__name__}."):
        for name, member in vars(importlib.import_module(module_info.name)).items():
            if (
                isinstance(member, type)
                and issubclass(member, Operation)
                and member.__module__ == module_info.name
                and not vars(member).get("abstract")
            ):
                found[name] = member
    return found
