"""The metadata entries that describe the file itself, which a save must keep true."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.versions import oldest_runtime, parse_release

_RUNTIME_VERSION = "min_runtime_version"
_VERSION_BYTES = 16  # padded with zeros, since TensorFlow's tools update it in place
_BUFFER_LOCATION = "buffer_location"  # is there only if weights lie after the FlatBuffer
_MEMORY_PLAN = "OfflineMemoryAllocation"  # TFLite Micro's: an offset for each tensor
# What means nothing to another format.
BOOKKEEPING = {_RUNTIME_VERSION, _BUFFER_LOCATION, "CONVERSION_METADATA"}


def drop_memory_plan(model: Any) -> list[str]:
    """Remove TFLite Micro's memory plan, which an edit outdates. Returns the note on that."""
    if _find(model, _MEMORY_PLAN) is None:
        return []
    _drop(model, _MEMORY_PLAN)
    return [f"Dropped the metadata '{_MEMORY_PLAN}', which was planned for the unedited model."]


def update_runtime_version(model: Any, as_read: Any) -> None:
    """Where the file states the oldest runtime that can load it, follow its new operators."""
    entry, codes = _find(model, _RUNTIME_VERSION), _builtin_codes(model)
    if entry is None or codes == _builtin_codes(as_read):
        return
    stated = records.text(bytes(records.numbers(model.buffers[entry.buffer].data)))
    release = oldest_runtime(codes, parse_release(stated.rstrip("\0")))
    text = ".".join(map(str, release)).encode()
    _put(model, _RUNTIME_VERSION, text.ljust(_VERSION_BYTES, b"\0"))


def update_buffer_location(model: Any, *, outside: bool) -> None:
    """Say whether weights lie after the FlatBuffer. Loaders then map the whole file."""
    if not outside:
        _drop(model, _BUFFER_LOCATION)
    elif _find(model, _BUFFER_LOCATION) is None:
        _put(model, _BUFFER_LOCATION, b"outside flatbuffers")


def _builtin_codes(model: Any) -> set[tuple[str, int]]:
    builtin = (code for code in model.operatorCodes or () if not code.customCode)
    return {(records.operator_name(code), code.version) for code in builtin}


def _find(model: Any, name: str) -> Any:
    return next((each for each in model.metadata or () if records.text(each.name) == name), None)


def _drop(model: Any, name: str) -> None:
    if _find(model, name):
        model.metadata = [each for each in model.metadata if records.text(each.name) != name]


def _put(model: Any, name: str, content: bytes) -> None:
    """The entry gets a new buffer, since converters share equal ones."""
    old, entry, buffer = _find(model, name), schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = name, len(model.buffers)
    buffer.data = np.frombuffer(content, np.uint8)
    model.buffers.append(buffer)
    entries = model.metadata or []
    model.metadata = [entry if each is old else each for each in entries] + [entry] * (old is None)
