"""Keeping the metadata that records an input's size true, after that size has changed."""

import re

from atrous.schema.tensors import Dimensions, Symbol

_SIZE_KEY = re.compile("imgsz|size|shape|height|width|resolution|batch|length", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\d.])\d{1,9}(?![\d.])")


def resized_entry(key: str, text: str, old: Dimensions, new: Dimensions) -> tuple[str, str]:
    """An entry's text for the new input shape, and a note if it records the old one.

    ``old`` has 0 for a dynamic size. The text changes only where it is clear which axes it means.
    """
    numbers = tuple(map(int, _NUMBER.findall(text))) if _SIZE_KEY.search(key) else ()
    if len(old) != len(new):
        return text, ""
    changed = {
        axis for axis, size in enumerate(new) if isinstance(size, Symbol) or size != old[axis]
    }
    changed = {axis for axis in changed if old[axis] and old[axis] in numbers}
    is_batch = "batch" in key.lower()
    if not (changed & {0} if is_batch else changed - {0} or (changed and numbers == old)):
        return text, ""
    runs = [
        tuple(range(first, first + len(numbers))) for first in range(len(old) - len(numbers) + 1)
    ]
    fitting = [run for run in runs if tuple(old[axis] for axis in run) == numbers]
    if len(fitting) == 2 and ("height" in key.lower()) != ("width" in key.lower()):
        fitting = [fitting["width" in key.lower()]]
    readings = {tuple(new[axis] for axis in run) for run in (fitting[:1] if is_batch else fitting)}
    is_clear = re.search("img|image|input|batch|^(height|width)$", key, re.IGNORECASE)
    values = readings.pop() if len(readings) == 1 and is_clear else ()
    if not values or any(isinstance(size, Symbol) for size in values):
        return text, f"The metadata '{key}' may still have the old input size."
    sizes = iter(values)
    updated = _NUMBER.sub(lambda _: str(next(sizes)), text)
    return updated, f"Updated the metadata '{key}' to the new input size."
